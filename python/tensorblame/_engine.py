"""Converts Python arguments to option values, and executes a command in this process."""

import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from . import _native
from ._arrays import Sample, to_native_samples
from ._errors import Error
from ._models import is_path, is_path_or_paths, is_pytorch_model, save_model

OptionValue = bool | list[bytes] | list[Sample]
NativeResult = TypeVar("NativeResult")

_SUBPROCESS_COMMANDS = ("diff", "check", "ops", "suite", "run", "fix", "inspect")  # may start a runtime or a recorder


def find_executable() -> bytes:
    """Returns the path of the tensorblame executable, or an empty string if there is none."""
    scripts = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))]
    return os.fsencode(shutil.which("tensorblame", path=os.pathsep.join([*scripts, *os.get_exec_path()])) or "")


def encode_value(value: object) -> bytes:
    encoded = os.fsencode(value if isinstance(value, str | bytes | os.PathLike) else str(value))
    if b"\0" in encoded:
        raise ValueError(f"an argument must not contain a null character, got {value!r}")
    return encoded


def _format_mapping_value(value: Any) -> str:
    """Formats a tensor name, an axis size, or a shape as "1x512"."""
    return str(value) if isinstance(value, str) or not isinstance(value, Iterable) else "x".join(map(str, value))


def _convert_option(value: Any) -> bool | list[bytes]:
    """Converts `value` to a flag or a list of byte strings. The result is falsy if the option is not set."""
    if value is None or isinstance(value, bool):
        return bool(value)
    if isinstance(value, Mapping):
        value = [f"{key}={_format_mapping_value(item)}" for key, item in value.items()]
    return [encode_value(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _convert_options(
    options: Mapping[str, Any], tensors: Mapping[str, Any], *, is_traced: bool
) -> dict[str, OptionValue]:
    values: dict[str, OptionValue] = {name.rstrip("_"): _convert_option(value) for name, value in options.items()}
    if options.get("json") == "-":  # the JSON is always returned, so keep the text report as the output
        del values["json"]
    for name, source in tensors.items():
        is_in_memory = source is not None and not is_path_or_paths(source)
        values[name] = to_native_samples(source, is_traced=is_traced) if is_in_memory else _convert_option(source)
    return {name: value for name, value in values.items() if value}


def call_native(
    command: str,
    function: Callable[[dict[str, OptionValue], bytes], NativeResult],
    options: Mapping[str, Any],
    *,
    models: Mapping[str, Any],
    tensors: Mapping[str, Any],
    example_inputs: object = None,
) -> NativeResult:
    """Calls `function` with the option values and the path prefix to hide in reports.

    `options`, `models` and `tensors` are keyed by option name. The engine memory-maps model files, so a model in memory
    is saved to a temporary directory; an nn.Module or a callable is first traced or recorded on `example_inputs`.
    """
    with ExitStack() as stack:
        directory, paths = "", dict(models)
        for name, model in models.items():
            if not is_path(model):
                directory = directory or stack.enter_context(tempfile.TemporaryDirectory(prefix="tensorblame-"))
                role = "model" if name == "source" else name
                paths[name] = save_model(model, Path(directory, role), example_inputs)
        if command in _SUBPROCESS_COMMANDS and not options.get("python"):
            options = {**options, "python": sys.executable}
        values = _convert_options({**options, **paths}, tensors, is_traced=any(map(is_pytorch_model, models.values())))
        hidden_prefix = directory and f"{directory}/"
        try:
            return function(values, os.fsencode(hidden_prefix))
        except Error as error:
            raise type(error)(str(error).replace(hidden_prefix, "")) from None


def execute_command(
    command: str,
    options: Mapping[str, Any],
    *,
    models: Mapping[str, Any] | None = None,
    tensors: Mapping[str, Any] | None = None,
    example_inputs: object = None,
) -> tuple[bool, str, str]:
    """Returns whether the command passed, the text report and the JSON report."""
    executable = find_executable() if command == "suite" else b""
    passed, text, document = call_native(
        command,
        lambda values, hidden_prefix: _native.execute_command(command, values, hidden_prefix, executable),
        options,
        models=models or {},
        tensors=tensors or {},
        example_inputs=example_inputs,
    )
    return passed, text.decode(errors="replace"), document.decode(errors="replace")
