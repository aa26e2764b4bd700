"""The base classes of all results, which are deserialised and rendered from a JSON report."""

import dataclasses
import functools
import html
import json
import os
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from . import _native
from ._engine import encode_value

ResultType = TypeVar("ResultType", bound="Result")

_FORMAT_BY_SUFFIX = {".json": "json", ".html": "html", ".md": "markdown", ".xml": "junit", ".csv": "csv"}


@functools.cache
def _make_converter(hint: Any) -> Callable[[Any], Any]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is list:
        convert_item = _make_converter(arguments[0])
        return lambda values: [convert_item(value) for value in values or []]
    if origin in (types.UnionType, typing.Union):
        convert_value = _make_converter(arguments[0])
        return lambda value: None if value is None else convert_value(value)
    if dataclasses.is_dataclass(hint):
        hints = typing.get_type_hints(hint)
        names = [field.name for field in dataclasses.fields(hint) if field.init]
        fields = [(name.rstrip("_"), _make_converter(hints[name])) for name in names]
        constructor: Any = hint
        return lambda json_object: constructor(*[convert(json_object.get(key)) for key, convert in fields])
    return float if hint is float else lambda value: value  # JSON encodes infinity and NaN as strings


@dataclasses.dataclass(repr=False)
class Result:
    """A command's result. The fields match the JSON report, and `str()` returns the text report."""

    passed: bool = dataclasses.field(init=False, default=False)
    """Whether the command exits with 0."""
    text: str = dataclasses.field(init=False, default="")
    json: str = dataclasses.field(init=False, default="")

    def __repr__(self) -> str:
        return self.text.rstrip()

    def __bool__(self) -> bool:
        """Returns `passed`, so that `assert diff(a, b)` fails on a failing verdict."""
        return self.passed

    def _render_format(self, format_name: str, path: str | os.PathLike[str]) -> str:
        """Writes the report as `format_name` to `path`, or returns the rendered text if `path` is "-"."""
        return _native.render_report(self.json, {format_name: [encode_value(path)]}).decode(errors="replace")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the format that the suffix of `path` selects: .json, .html, .md, .xml (JUnit) or .csv."""
        if Path(path).suffix not in _FORMAT_BY_SUFFIX:
            raise ValueError(f"{path}: the suffix must be one of {', '.join(_FORMAT_BY_SUFFIX)}")
        self._render_format(_FORMAT_BY_SUFFIX[Path(path).suffix], path)


@dataclasses.dataclass(repr=False)
class HtmlResult(Result):
    """A result that a notebook displays as an HTML report."""

    def _repr_html_(self) -> str:
        page = html.escape(self._render_format("html", "-"))
        return f'<iframe sandbox="allow-scripts" style="width:100%;height:40em;border:0" srcdoc="{page}"></iframe>'


def build_result(result_type: type[ResultType], passed: bool, text: str, document: str) -> ResultType:
    result: ResultType = _make_converter(result_type)(json.loads(document))  # type: ignore[arg-type]
    result.passed, result.text, result.json = passed, text, document
    return result
