"""PyTorch's random operators: their distributions against PyTorch, and shared draws across formats."""

import sys

import pytest
import torch
from aten_random_cases import RANDOM_CALLS, SHAPE
from programs import export_program, get_targets
from support.assertions import get_single_defect
from support.harness import run_for_report, write_input_arguments
from support.networks import Builder


def test_distributions_match_pytorch(tmp_path):
    probabilities = torch.linspace(0.05, 0.45, SHAPE[0] * SHAPE[1]).reshape(SHAPE)
    program = export_program(
        lambda x: [call(op, x) * 2 for op, call in RANDOM_CALLS], [probabilities], tmp_path / "m.pt2"
    )
    assert get_targets(program) >= {str(op) for op, _ in RANDOM_CALLS}
    inputs = write_input_arguments(tmp_path, {program.graph_signature.user_inputs[0]: probabilities.numpy()})
    report = run_for_report(
        tmp_path, "check", tmp_path / "m.pt2", *inputs, "--runtime", "torch", "--python", sys.executable
    )
    assert report["verdict"] in ("identical", "rounding"), report["text"]
    assert report["unchecked_nodes"] == 0


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_diff_shares_draw_with_onnx(tmp_path, scale):
    export_program(lambda x: torch.tanh(x + torch.randn_like(x)), [torch.zeros(SHAPE)], tmp_path / "m.pt2")
    builder = Builder()
    x = builder.input("x", SHAPE)
    model = builder.model(y=builder.Tanh(builder.Add(x, builder.RandomNormalLike(x, scale=scale, name="noise"))))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    report = run_for_report(tmp_path, "diff", tmp_path / "m.pt2", tmp_path / "m.onnx")
    if scale == 1:
        assert report["verdict"] in ("identical", "rounding"), report["text"]
    else:
        assert get_single_defect(report)["nodes"][0] == "noise"
