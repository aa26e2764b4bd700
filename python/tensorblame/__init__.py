"""Finds the operator at which two neural networks diverge. Each function runs the command of the same name."""

from . import testing
from ._commands import check, compare, diff, fix, inspect, ops, report, rewrite, run, statistics, suite
from ._errors import Error, UnsupportedError
from ._native import Statistics
from ._native import version as __version__
from .results import Finding, FixReport, Inspection, OpsReport, Report, RewriteReport, SuiteReport

__all__ = [
    "Error",
    "Finding",
    "FixReport",
    "Inspection",
    "OpsReport",
    "Report",
    "RewriteReport",
    "Statistics",
    "SuiteReport",
    "UnsupportedError",
    "__version__",
    "check",
    "compare",
    "diff",
    "fix",
    "inspect",
    "ops",
    "report",
    "rewrite",
    "run",
    "statistics",
    "suite",
    "testing",
]
