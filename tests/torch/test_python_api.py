"""The Python API with PyTorch modules, exported programs and tensors."""

import numpy as np
import pytest
import tensorblame
import torch
from tensorblame.testing import assert_same_model
from torch import nn


class Block(nn.Module):
    def __init__(self, slope=0.01):
        super().__init__()
        torch.manual_seed(0)
        self.up, self.activation, self.down = nn.Linear(8, 16), nn.LeakyReLU(slope), nn.Linear(16, 8)
        self.eval()

    def forward(self, x, skip):
        return self.down(self.activation(self.up(x))) - skip


INPUTS = tuple(torch.randn(2, 3, 8, generator=torch.Generator().manual_seed(1)))


def test_module_matches_its_exports():
    exported = torch.onnx.export(Block(), INPUTS, dynamo=True, verbose=False)
    assert_same_model(Block(), exported, INPUTS)
    assert_same_model(torch.export.export(Block(), INPUTS), exported.model_proto, {"skip": INPUTS[1], "x": INPUTS[0]})
    finding = tensorblame.diff(Block(0.2), exported, {"x": INPUTS[0].numpy(), "skip": INPUTS[1]}).findings[0]
    assert (finding.op_type, finding.scope) == ("LeakyRelu", "activation")


def test_samples_may_differ_in_size():
    samples = [{"x": torch.randn(rows, 8), "skip": torch.randn(rows, 8)} for rows in (1, 5, 3)]
    report = assert_same_model(Block(), Block(), samples)
    assert [output.shape for output in report.outputs] == [[1, 8], [5, 8], [3, 8]]


@pytest.mark.parametrize("inputs", [None, "inputs.npz", ["first.npz", "second.npz"]])
def test_module_requires_inputs(inputs):
    with pytest.raises(TypeError, match="inputs must be arrays or tensors"):
        tensorblame.check(Block(), inputs)


def test_error_message_omits_temporary_directory():
    with pytest.raises(tensorblame.Error, match=r"[^/]model\.pt2 takes"):
        tensorblame.run(torch.export.export(Block(), INPUTS), {"x": torch.ones(2, 2)})


def test_bfloat16_and_tensors_with_gradients():
    module, inputs = Block().bfloat16(), tuple(x.bfloat16().requires_grad_() for x in INPUTS)
    (actual,) = tensorblame.run(module, inputs).values()
    expected = module(*inputs)
    np.testing.assert_allclose(actual, expected.detach().float(), atol=0.02)
    statistics = tensorblame.statistics(expected.T, expected.float().T)
    assert (statistics.expected_dtype, statistics.equal) == ("bfloat16", expected.numel())


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def test_module_dtypes_are_preserved():
    class Norm(Block):
        def forward(self, x):
            return (y := self.up(x)) / y.pow(2).mean(-1, keepdim=True).sqrt()

    for x in 1000 * INPUTS[0], 1000 * INPUTS[0].half():
        report = tensorblame.diff(Norm(), Norm().half(), x)
        assert (report.verdict, report.findings[0].in_reference) == ("precision", False)


def test_same_tensor_may_feed_two_inputs():
    x, y = INPUTS
    report = tensorblame.diff(Function(lambda a, b: a - 2 * b), Function(lambda a, b: b - 2 * b), [(x, x), (x, y)])
    assert report.verdict == "defect"


def test_named_inputs_bind_by_signature_or_kwargs():
    x, y = INPUTS
    positional = torch.export.export(Function(lambda p, q: p - 2 * q), (x, y.clone()))
    assert_same_model(Function(lambda a, b: a - 2 * b), positional, {"b": y, "a": x})
    (result,) = tensorblame.run(Function(lambda a, scale=1, **rest: a * scale - rest["b"]), {"a": x, "b": y}).values()
    np.testing.assert_array_equal(result, x - y)


@pytest.mark.parametrize("by_name", [False, True])
def test_nested_and_non_tensor_arguments(by_name):
    def forward(x, state, mask, doubles):
        return (x + state[0] - state[1]["c"]) * (2 if doubles and mask is None else 1)

    x, y = INPUTS
    inputs = {"x": x, "state": (y, {"c": x * y}), "mask": None, "doubles": True}
    (result,) = tensorblame.run(Function(forward), inputs if by_name else tuple(inputs.values())).values()
    np.testing.assert_allclose(result, forward(**inputs), rtol=1e-6)


class Branching(Block):
    def forward(self, x):
        y = self.up(x)
        return {"y": self.down(self.activation(y)) if y.abs().sum() > 0 else x}


def test_module_with_data_dependent_control_flow_is_recorded():
    assert_same_model(Branching(), Branching(), INPUTS[0])
    (finding,) = tensorblame.diff(Branching(), Branching(0.2), INPUTS[0]).findings
    assert (finding.op_type, finding.scope) == ("aten.leaky_relu.default", "activation")
    assert finding.line.startswith("test_python_api.py:")
    with pytest.raises(tensorblame.Error, match="valid for one sample, got 2"):
        tensorblame.check(Branching(), [INPUTS[:1], INPUTS[1:]])


def test_function_is_recorded():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()

    def function(x, scale):
        y = layer(x)
        y[:, 1:].mul_(scale[:, 1:])
        return y, torch.fft.rfft(y).abs()

    inputs = [x[None] for x in INPUTS]
    for actual, expected in zip(tensorblame.run(function, inputs).values(), function(*inputs), strict=True):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)
    assert tensorblame.diff(torch.tanh, lambda x: 2 * torch.sigmoid(2 * x) - 1, INPUTS[0]).passed
    assert tensorblame.diff(torch.tanh, torch.sigmoid, INPUTS[0]).verdict == "defect"


def test_recording_restores_the_module():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.cache = nn.BatchNorm1d(8), None

        def forward(self, x):
            self.cache = x
            return self.norm(x)

    module = Counter()
    state = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    tensorblame.run(lambda x: module(x), INPUTS[0])
    torch.testing.assert_close(dict(module.state_dict()), state)
    assert module.cache is None


def test_selection_that_python_reads_is_a_constant():
    def route(x):
        scores = x[0, :2] + torch.tensor([0, 1e-9])  # a tie in float32, but not in exact arithmetic
        expert = scores.argmax()
        return x * (1 + expert.tolist()) + expert

    x = torch.ones(2, 8)
    np.testing.assert_array_equal(tensorblame.run(route, x, exact=True)["output"], route(x))


@pytest.mark.parametrize(("function", "message"), [(lambda x: x @ x, "RuntimeError"), (len, "it returns no tensor")])
def test_failure_of_a_function_is_an_error(function, message):
    with pytest.raises(tensorblame.Error, match=f"model: cannot run .*{message}"):
        tensorblame.check(function, INPUTS[0])
