"""One function for each command.

A model is a path, an onnx.ModelProto, an nn.Module, a function of torch tensors, an ExportedProgram, an ONNXProgram or
a coremltools MLModel.
Tensors are a path, a mapping from names to arrays, a tuple of arrays in order, one array, or a list of such samples.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._arrays import to_native_array
from ._engine import call_native, execute_command
from ._result import Result, build_result
from .results import FixReport, Inspection, OpsReport, Report, RewriteReport, SuiteReport

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from . import _options
    from ._options import FilePath


def diff(
    reference: object, candidate: object, inputs: object = None, **options: Unpack[_options.DiffOptions]
) -> Report:
    """Reports whether two models differ, the faulty operator and the cause. `reference` may be a tensor dump."""
    models, tensors = {"reference": reference, "candidate": candidate}, {"inputs": inputs}
    if isinstance(reference, Mapping):
        tensors["reference"] = models.pop("reference")
    output = execute_command("diff", options, models=models, tensors=tensors, example_inputs=inputs)
    return build_result(Report, *output)


def check(
    model: object, inputs: object = None, *, trace: object = None, **options: Unpack[_options.CheckOptions]
) -> Report:
    """Verifies the number formats of `model`; or verifies a runtime or a device's `trace`, node by node."""
    tensors = {"inputs": inputs, "trace": trace}
    output = execute_command("check", options, models={"model": model}, tensors=tensors, example_inputs=inputs)
    return build_result(Report, *output)


def compare(expected: object, actual: object, **options: Unpack[_options.CompareOptions]) -> Report:
    """Computes the error of each tensor in `actual` relative to `expected`."""
    return build_result(Report, *execute_command("compare", options, tensors={"expected": expected, "actual": actual}))


def statistics(expected: object, actual: object, *, rtol: float = 1e-3, atol: float = 1e-3) -> _native.Statistics:
    """Compares two arrays of the same shape in one pass, with no verdict. Fast enough for use in a module hook."""
    return _native.compute_statistics(to_native_array(expected), to_native_array(actual), rtol, atol)


def run(
    model: object, inputs: object = None, **options: Unpack[_options.RunOptions]
) -> dict[str, np.ndarray[Any, Any]]:
    """Returns the outputs of `model` in their declared types, or in float64. Non-NumPy float types become float32."""
    outputs = call_native(
        "run",
        lambda values, _: _native.compute_outputs(values),
        {**options, "output": None},
        models={"model": model},
        tensors={"inputs": inputs},
        example_inputs=inputs,
    )
    return {
        name.decode(errors="replace"): np.frombuffer(elements, dtype).reshape(shape)
        for name, dtype, shape, elements in outputs
    }


def inspect(model: object, inputs: object = None, **options: Unpack[_options.RecordingOptions]) -> Inspection:
    """Lists the interface, operators, weights and unsupported nodes of `model`. Only an nn.Module needs `inputs`."""
    output = execute_command("inspect", options, models={"model": model}, example_inputs=inputs)
    return build_result(Inspection, *output)


def ops(source: object, inputs: object = None, **options: Unpack[_options.OpsOptions]) -> OpsReport:
    """Tests each variation of each operator in `source`, a model or table, in isolation against exact arithmetic."""
    models, tensors = {"source": source}, {"inputs": inputs}
    output = execute_command("ops", options, models=models, tensors=tensors, example_inputs=inputs)
    return build_result(OpsReport, *output)


def suite(*sources: FilePath, **options: Unpack[_options.SuiteOptions]) -> SuiteReport:
    """Checks each model in `sources` in a separate process, and groups the failures by cause."""
    return build_result(SuiteReport, *execute_command("suite", {**options, "source": sources}))


def fix(
    model: object,
    output: FilePath,
    inputs: object = None,
    *,
    reference: object = None,
    **options: Unpack[_options.FixOptions],
) -> FixReport:
    """Writes `model` to `output` with the fewest nodes kept in higher precision."""
    models = {"model": model} if reference is None else {"reference": reference, "model": model}
    keywords, tensors = {**options, "output": output}, {"inputs": inputs}
    result = execute_command("fix", keywords, models=models, tensors=tensors, example_inputs=inputs)
    return build_result(FixReport, *result)


def rewrite(
    model: object, output: FilePath, inputs: object = None, **options: Unpack[_options.RewriteOptions]
) -> RewriteReport:
    """Applies rewrite rules to an ONNX graph, writes the result to `output`, and diffs it against `model`."""
    keywords, tensors = {**options, "output": output}, {"inputs": inputs}
    result = execute_command("rewrite", keywords, models={"model": model}, tensors=tensors, example_inputs=inputs)
    return build_result(RewriteReport, *result)


def report(path: FilePath) -> Result:
    """Loads the stored JSON report of any command."""
    _, text, document = execute_command("report", {"report": path})
    fields = json.loads(document)
    result_types: dict[str, type[Result]] = {
        "ops": OpsReport,
        "suite": SuiteReport,
        "fix": FixReport,
        "rewrite": RewriteReport,
        "inspect": Inspection if "model" in fields else Result,
    }
    result_type = result_types.get(fields["command"], Report)
    return build_result(result_type, _native.is_passing_report(document), text, document)
