"""Exported PyTorch programs: in-place mutation, dynamic shapes, control flow, training steps and ONNX comparison."""

import numpy as np
import onnx
import pytest
import torch
from programs import describe_mismatch, export_program, flatten_outputs, run_program
from support.assertions import DiagnosticPattern
from support.harness import run_for_report, run_tensorblame
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export.experimental import _export_forward_backward
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def draw_floats(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape)))


def assert_matches(path, program, module, inputs):
    expected = flatten_outputs(module(*(x.clone() for x in inputs)))
    for index, pair in enumerate(zip(run_program(path, program, inputs, "--exact"), expected, strict=True)):
        assert describe_mismatch(*pair, 1e-12) is None, f"output {index}"


def mutate_through_views(x):
    y = x.clone()
    row, before = y[1], y * 1
    y[:, 0] = 1
    y[0, 1:3].mul_(2)
    y.transpose(0, 2)[1].add_(5)
    y.chunk(2, -1)[1].neg_()
    y.diagonal(0, 1, 2).relu_()
    y.view(-1)[::5] += 3
    y[y > 6] = 0
    y.flatten(1).mul_(1.5)  # this statement and the next mutate views of `y`
    y.contiguous().to(y.dtype).sub_(1)
    copies = y.mT.reshape(-1).add_(1), y.mT.contiguous().add_(2), y.to(y.dtype, copy=True).add_(3)
    with torch.no_grad():
        y[..., -1].exp_()
    x.add_(y)
    return before, row * 1, y, x * 1, *copies


@pytest.mark.parametrize("decompose", [False, True])
def test_in_place_writes_through_views(tmp_path, decompose):
    inputs = [draw_floats(2, 3, 4)]
    assert_matches(
        tmp_path / "m.pt2",
        export_program(mutate_through_views, inputs, tmp_path / "m.pt2", decompose),
        mutate_through_views,
        inputs,
    )


def mutate_through_undeclared_views(x):
    """These operators return views that their schemas do not declare. Some have overlapping elements."""
    y, first, second = x.clone(), x[0, 0].clone(), x[1, :, 0].clone()
    torch.einsum("ijk->kji", y)[0].add_(1)
    torch.einsum("...ii->...i", y[..., 1:]).mul_(2)
    summed = torch.einsum("ijk->ji", y).neg_()
    rows, columns = torch.meshgrid(first, second, indexing="ij")
    rows[:, 0].add_(3)
    second.exp_()
    broadcast, _ = torch.broadcast_tensors(first, y)
    first.expand(5, 4)[1, 1:].sub_(7)
    return y, summed, first, rows * 1, columns * 1, broadcast * 1


def update_running_statistics(x):
    mean, variance = x[0, :, 0].clone(), x[0, :, 1].abs()
    functional.batch_norm(x, mean, variance, training=True, momentum=0.3)
    after_batch = functional.batch_norm(x, mean, variance)
    functional.instance_norm(x * 2, mean, variance, momentum=0.2)
    return after_batch, mean, variance


@pytest.mark.parametrize("function", [mutate_through_undeclared_views, update_running_statistics])
def test_undeclared_side_effects_match_pytorch(tmp_path, function):
    inputs = [draw_floats(2, 3, 4)]
    assert_matches(tmp_path / "m.pt2", export_program(function, inputs, tmp_path / "m.pt2"), function, inputs)


def apply_control_flow(x, w):
    selected = torch.cond(x.sum() > 0, lambda a: a @ w, lambda a: a.cos(), (x,))
    _, loop_output = while_loop(lambda i, a: i < 3, lambda i, a: (i + 1, (a @ w).tanh()), (torch.tensor(0), selected))
    final, sums = scan(lambda total, row: (total + row, total * row), w[0].clone(), loop_output)
    return final, sums, map_rows(lambda row, matrix: row @ matrix, loop_output, w)


def test_control_flow_matches_pytorch(tmp_path):
    program = export_program(apply_control_flow, [draw_floats(3, 4), draw_floats(4, 4)], tmp_path / "m.pt2")
    for sign in (1, -1):
        assert_matches(tmp_path / "m.pt2", program, apply_control_flow, [sign * draw_floats(3, 4), draw_floats(4, 4)])


class DynamicShapeModule(nn.Module):
    def forward(self, x, pairs):
        rows, length = x.shape
        positive = x[x > 0]
        scaled = pairs.view(rows, -1, 2).sum(-1) * length**-0.5 + torch.arange(length)
        return {
            "scaled": scaled,
            "rest": (positive.new_ones(positive.shape[0] + 1), functional.pad(x, (0, length // 2))),
        }


def test_dynamic_shapes_and_named_outputs(tmp_path):
    rows, length = torch.export.Dim("rows"), torch.export.Dim("length", min=4, max=12)
    shapes = {"x": (rows, length), "pairs": (rows, 2 * length)}
    program = export_program(
        DynamicShapeModule(), [draw_floats(2, 6), draw_floats(2, 12)], tmp_path / "m.pt2", dynamic_shapes=shapes
    )
    assert_matches(tmp_path / "m.pt2", program, DynamicShapeModule(), [draw_floats(3, 9), draw_floats(3, 18)])
    report = run_for_report(tmp_path, "check", tmp_path / "m.pt2")
    assert report["status"] == 0, report["text"]
    assert {output["name"] for output in report["outputs"]} == {"scaled", "rest.0", "rest.1"}


def test_autocast_matches_pytorch(tmp_path):
    def apply_autocast(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            y = functional.linear(x, w).relu()
            with torch.autocast("cpu", enabled=False):
                return y, y.float() @ w

    inputs = [draw_floats(3, 8).float(), draw_floats(8, 8).float()]
    program = export_program(apply_autocast, inputs, tmp_path / "m.pt2")
    for pair in zip(
        run_program(tmp_path / "m.pt2", program, inputs), flatten_outputs(apply_autocast(*inputs)), strict=True
    ):
        assert describe_mismatch(*pair, 1e-6) is None  # much smaller than the bfloat16 unit roundoff


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2))
        self.stem[1].running_var.uniform_(0.5, 2)
        self.words = nn.Embedding(11, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        self.head = nn.Linear(8, 11)
        self.head.weight = self.words.weight
        self.register_buffer("offset", torch.randn(8), persistent=False)

    def forward(self, image, ids):
        patches = self.stem(image).flatten(2).transpose(1, 2)
        return self.head(self.block(torch.cat([patches, self.words(ids) + self.offset], 1))).mean(1)


INPUTS = [draw_floats(2, 3, 4, 4), torch.tensor([[1, 5, 10], [0, 2, 2]])]


@pytest.mark.parametrize("decompose", [False, True])
def test_network_matches_pytorch(tmp_path, decompose):
    net = Net().double().eval()
    program = export_program(net, INPUTS, tmp_path / "m.pt2", decompose)
    assert_matches(tmp_path / "m.pt2", program, net, INPUTS)
    assert run_tensorblame("run", tmp_path / "m.pt2", "--exact", "-o", tmp_path / "sample.npz").returncode == 0
    (on_sample,) = np.load(tmp_path / "sample.npz").values()
    assert describe_mismatch(on_sample, flatten_outputs(net(*INPUTS))[0], 1e-12) is None


class TrainingStep(Net):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 11)

    def forward(self, image, ids):
        return functional.cross_entropy(super().forward(image, ids), ids[:, 0])


def test_training_step_gradients_match_pytorch(tmp_path):
    step = TrainingStep().double()
    with sdpa_kernel(SDPBackend.MATH):
        joint = _export_forward_backward(torch.export.export(step, tuple(INPUTS)))
    torch.export.save(joint, tmp_path / "m.pt2")
    run_program(tmp_path / "m.pt2", joint, INPUTS, "--exact")
    outputs = np.load(tmp_path / "m.npz")
    step(*INPUTS).backward()
    for name, parameter in step.named_parameters():
        assert describe_mismatch(outputs[f"{name}.grad"], parameter.grad.numpy(), 1e-11) is None, name


def test_diff_against_onnx_export(tmp_path):
    program = export_program(Net().eval(), [INPUTS[0].float(), INPUTS[1]], tmp_path / "m.pt2")
    torch.onnx.export(program, f=tmp_path / "m.onnx", external_data=False, verbose=False)
    assert run_for_report(tmp_path, "diff", tmp_path / "m.pt2", tmp_path / "m.onnx")["status"] == 0

    model = onnx.load(tmp_path / "m.onnx")
    norm = next(node for node in model.graph.node if node.op_type == "LayerNormalization")
    next(attribute for attribute in norm.attribute if attribute.name == "epsilon").f = 0.01
    onnx.save(model, tmp_path / "m.onnx")
    (finding,) = run_for_report(tmp_path, "diff", tmp_path / "m.pt2", tmp_path / "m.onnx")["findings"]
    assert (finding["nodes"], finding["scope"]) == ([norm.name], "block.norm1")
    assert finding["line"].startswith("test_exports.py:")


def apply_grouped_attention(query, key, value):
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)


def test_fault_inside_attention_is_localised(tmp_path):
    inputs = [draw_floats(1, 4, 5, 8).float(), draw_floats(1, 2, 6, 8).float(), draw_floats(1, 2, 6, 9).float()]
    program = export_program(apply_grouped_attention, inputs, tmp_path / "m.pt2")
    torch.onnx.export(program, f=tmp_path / "m.onnx", opset_version=18, external_data=False, verbose=False)
    assert run_for_report(tmp_path, "diff", tmp_path / "m.pt2", tmp_path / "m.onnx")["status"] == 0

    model = onnx.load(tmp_path / "m.onnx")
    softmax = next(node for node in model.graph.node if node.op_type == "Softmax")
    softmax.attribute[0].i = -2
    onnx.save(model, tmp_path / "m.onnx")
    (finding,) = run_for_report(tmp_path, "diff", tmp_path / "m.pt2", tmp_path / "m.onnx")["findings"]
    assert finding["nodes"] == [softmax.name]
    assert finding["diagnostics"]["summary"] == [
        DiagnosticPattern("attribute_mismatch", attribute="axis", candidate_value="-2", reference_value="-1")
    ]


def test_diff_against_coreml_conversion(tmp_path):
    import coremltools

    net = Net().eval()
    program = export_program(net, [INPUTS[0].float(), INPUTS[1].int()], tmp_path / "m.pt2")

    def diff_with(converted):
        model = coremltools.convert(converted.run_decompositions({}), skip_model_load=True)
        model.save(str(tmp_path / "m.mlpackage"))
        return run_for_report(tmp_path, "diff", tmp_path / "m.pt2", tmp_path / "m.mlpackage")

    report = diff_with(program)
    assert report["verdict"] == "rounding", report["text"]
    net.block.norm2.eps = 0.1
    report = diff_with(torch.export.export(net, (INPUTS[0].float(), INPUTS[1].int())))
    assert (report["verdict"], report["findings"][0]["scope"]) == ("defect", "block.norm2"), report["text"]
