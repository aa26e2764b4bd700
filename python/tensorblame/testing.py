"""Assertions for test suites."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._commands import diff
from .results import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import DiffOptions


def assert_same_model(
    reference: object, candidate: object, inputs: object = None, **options: Unpack[DiffOptions]
) -> Report:
    """Fails with the diagnosis if the models differ beyond rounding error or the verdict is `inconclusive`."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = diff(reference, candidate, inputs, **options)
    if not report.passed:
        raise AssertionError(f"\n{report}")
    return report
