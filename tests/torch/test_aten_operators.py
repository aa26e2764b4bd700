"""Every ATen operator against PyTorch itself. All cases share one exported program, since an export is slow."""

import json

import numpy as np
import pytest
import torch
from aten_cases import CASES
from aten_extension_cases import DEVICE_ATTENTION_CALLS, QUANTISATION_CALLS
from aten_random_cases import RANDOM_CALLS
from programs import describe_mismatch, export_program, flatten_outputs, get_overload, get_targets, run_program
from support.harness import ROOT, run_tensorblame
from support.pt2_archives import NUMBER_CASES
from torch.utils._pytree import tree_leaves, tree_map_only

TOLERANCES = {np.dtype(np.float64): 1e-12, np.dtype(np.float32): 2e-6, np.dtype(np.float16): 4e-3}


def call_operator(case, convert):
    operation = get_overload(case.target)
    args, kwargs = tree_map_only(torch.Tensor, convert, (case.args, case.kwargs))
    if operation._schema.is_mutable or "_norm" in case.target:  # norm schemas omit running statistics updates
        args = tree_map_only(torch.Tensor, torch.clone, args)
    results = [value for value in tree_leaves(operation(*args, **kwargs)) if value is not None][: case.output_count]
    return tree_map_only(torch.Tensor, torch.clone, results)  # cloned because `run` deduplicates outputs


class Batch:
    def __init__(self, dtype):
        self.cases = [case for case in CASES if case.supports_fp16 or dtype == torch.float64]
        leaves = tree_leaves([(case.args, case.kwargs) for case in self.cases])
        self.tensors = {id(leaf): leaf for leaf in leaves if isinstance(leaf, torch.Tensor)}
        self.inputs = [(x.to(dtype) if x.dtype == torch.float64 else x).contiguous() for x in self.tensors.values()]

    def __call__(self, *inputs):
        traced = dict(zip(self.tensors, inputs, strict=True))
        return [call_operator(case, lambda x: traced[id(x)]) for case in self.cases]


@pytest.fixture(scope="module")
def supported_operators():
    operator_entries = json.loads(run_tensorblame("inspect", "--operators", "--json", "-").stdout)["operators"]
    return {entry["op_type"] for entry in operator_entries if entry["domain"] == "aten"}


@pytest.mark.parametrize(("dtype", "options"), [(torch.float64, ["--exact"]), (torch.float16, [])])
def test_operators_match_pytorch(tmp_path, dtype, options):
    batch = Batch(dtype)
    program = export_program(batch, batch.inputs, tmp_path / "all.pt2")
    missing = {str(get_overload(case.target)) for case in batch.cases} - get_targets(program)
    assert not missing, "torch.export replaced these operators, so their cases do not test them"
    outputs = iter(run_program(tmp_path / "all.pt2", program, batch.inputs, *options))
    failures = []
    for case, results in zip(batch.cases, batch(*batch.inputs), strict=True):
        for index, expected in enumerate(flatten_outputs(results)):
            actual = next(outputs)
            mismatch_message = describe_mismatch(actual, expected, TOLERANCES.get(expected.dtype, 0))
            if actual.dtype != expected.dtype and not (options and expected.dtype.kind == "f"):
                mismatch_message = f"the type is {actual.dtype}, not {expected.dtype}"
            if mismatch_message:
                displayed_arguments = tree_map_only(
                    torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", (case.args, case.kwargs)
                )
                failures.append(f"{case.target}{displayed_arguments}, result {index}: {mismatch_message}")
    assert next(outputs, None) is None
    assert not failures, "\n".join(failures)


def test_every_operator_has_case(supported_operators):
    """Export constant-folds size arithmetic, so test_pt2_reader.py covers those operators with synthetic archives."""
    tested_operators = {str(get_overload(case.target)) for case in CASES} | {target for target, _, _ in NUMBER_CASES}
    tested_operators |= {str(call[0]) for call in DEVICE_ATTENTION_CALLS + QUANTISATION_CALLS + RANDOM_CALLS}
    assert {
        name for name in supported_operators if not name.startswith(("higher_order.", "transformers."))
    } == tested_operators


def test_core_aten_is_covered(supported_operators):
    names = (
        schema.name.removeprefix("aten::") + "." + schema.overload_name
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::")
    )
    core = set()
    for name in names:
        try:
            operation = get_overload(name)
        except AttributeError:
            continue
        if torch.Tag.core in operation.tags and not any(argument.is_out for argument in operation._schema.arguments):
            core.add(str(operation))
    assert len(core) > 150
    assert core - supported_operators == {"aten.randperm.default"}


def test_schemas_match_pytorch():
    lines = [line for line in (ROOT / "src/formats/aten/schemas.inc").read_text().splitlines() if "::" in line]
    assert lines
    names = [line.partition("(")[0].split("::") for line in lines]
    assert lines == [str(get_overload(target, namespace)._schema) for namespace, target in names]
