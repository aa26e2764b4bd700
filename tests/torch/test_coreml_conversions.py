"""Core ML conversions of PyTorch modules, compared with PyTorch.

tests/conformance covers operator semantics. These tests cover the operator calls that coremltools emits.
"""

import coremltools as ct
import numpy as np
import pytest
import torch
from support.harness import run_for_report, run_tensorblame, write_input_arguments
from torch import nn
from torch.nn import functional


class FunctionModule(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def apply_affine_warp(x):
    grid = functional.affine_grid(x[:, 0, :2, :3], [2, 4, 5, 6], align_corners=True)
    return functional.grid_sample(x, grid, align_corners=True)


def apply_attention(x):
    return functional.scaled_dot_product_attention(x, x.flip(2), x.cumsum(2), is_causal=True)


def make_interpolation(mode, **options):
    return FunctionModule(lambda x: functional.interpolate(x, mode=mode, **options))


def select_first_output(layer):
    return FunctionModule(lambda x, inner: inner(x)[0], layer)


torch.manual_seed(0)
IMAGE, SEQUENCE = torch.randn(2, 4, 9, 8), torch.randn(5, 2, 8)
# (operator that the converted program must contain, module, input)
CASES = [
    (
        "conv",
        nn.Sequential(nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.Hardswish(), nn.Conv2d(6, 2, 2, padding="same")),
        IMAGE,
    ),
    ("conv_transpose", nn.ConvTranspose2d(4, 3, 3, stride=2, padding=1, output_padding=1), IMAGE),
    ("max_pool", nn.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGE),
    (
        "avg_pool",
        nn.Sequential(nn.AvgPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(3, 1, 1, count_include_pad=False)),
        IMAGE,
    ),
    ("avg_pool", nn.AvgPool2d(2, 2, ceil_mode=True), IMAGE),
    ("pad", nn.Sequential(nn.ReflectionPad2d((1, 2, 3, 0)), nn.GroupNorm(2, 4), nn.PixelShuffle(2), nn.Mish()), IMAGE),
    ("instance_norm", nn.Sequential(nn.InstanceNorm2d(4, affine=True), nn.PReLU(4), nn.LocalResponseNorm(3)), IMAGE),
    ("upsample_bilinear", make_interpolation("bilinear", scale_factor=2), IMAGE),
    ("upsample_bilinear", make_interpolation("bilinear", size=(13, 5)), IMAGE),
    ("upsample_bilinear", make_interpolation("bilinear", size=(13, 5), align_corners=True), IMAGE),
    ("upsample_nearest_neighbor", make_interpolation("nearest", size=(18, 24)), IMAGE),
    ("affine", FunctionModule(apply_affine_warp), IMAGE),
    (
        "resample",
        FunctionModule(lambda x: functional.grid_sample(x, x[..., :2], padding_mode="reflection", align_corners=False)),
        IMAGE,
    ),
    ("scaled_dot_product_attention", FunctionModule(apply_attention), IMAGE),
    ("topk", FunctionModule(lambda x: x.gather(2, x.topk(3, 2).indices).roll(1, 3).tril()), IMAGE),
    ("lstm", select_first_output(nn.LSTM(8, 6, num_layers=2, bidirectional=True)), SEQUENCE),
    ("while_loop", select_first_output(nn.GRU(8, 6)), SEQUENCE),
    ("rnn", select_first_output(nn.RNN(8, 6)), SEQUENCE),
    (
        "layer_norm",
        nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU("tanh"), nn.GLU(), nn.LogSoftmax(0)),
        SEQUENCE,
    ),
]


@pytest.mark.parametrize(("op_type", "module", "x"), CASES, ids=[case[0] for case in CASES])
def test_converted_module_matches_pytorch(tmp_path, op_type, module, x):
    ct.convert(
        torch.jit.trace(module.eval(), x, check_trace=False),
        inputs=[ct.TensorType("x", x.shape)],
        outputs=[ct.TensorType("y")],
        minimum_deployment_target=ct.target.iOS18,
        compute_precision=ct.precision.FLOAT32,
    ).save(str(model := tmp_path / "m.mlpackage"))
    assert op_type in {operator["op_type"] for operator in run_for_report(tmp_path, "inspect", model)["operators"]}
    process_result = run_tensorblame(
        "run", model, *write_input_arguments(tmp_path, {"x": x.numpy()}), "-o", tmp_path / "out.npz"
    )
    assert process_result.returncode == 0, process_result.stderr
    with np.load(tmp_path / "out.npz") as outputs:
        np.testing.assert_allclose(outputs["y"], module(x).detach().numpy(), rtol=1e-4, atol=1e-4)
