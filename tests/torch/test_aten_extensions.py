"""ATen calls that test_aten_operators.py cannot compare with a CPU kernel in float64, and their diagnostics."""

import sys

import pytest
import torch
import torch.nn.functional as F
from aten_extension_cases import DECOMPOSABLE_CALLS, DEVICE_ATTENTION_CALLS, QUANTISATION_CALLS
from programs import describe_mismatch, export_program, flatten_outputs, get_targets, run_program
from support.harness import ROOT, run_for_report, run_tensorblame
from torch.utils._pytree import tree_leaves, tree_map_only


def export_calls(calls, path):
    """Exports (operator, args, kwargs) calls. Returns the program and its inputs, which are the tensor arguments."""
    inputs = {id(leaf): leaf for leaf in tree_leaves(calls) if isinstance(leaf, torch.Tensor)}

    def run_calls(*traced_inputs):
        traced = dict(zip(inputs, traced_inputs, strict=True))
        traced_calls = tree_map_only(torch.Tensor, lambda x: traced[id(x)], calls)
        return [operator(*args, **kwargs) for operator, args, kwargs in traced_calls]

    return export_program(run_calls, inputs.values(), path), list(inputs.values())


def assert_outputs_match(actual_outputs, expected_results, labels):
    expected_outputs = [
        (label, output)
        for label, results in zip(labels, expected_results, strict=True)
        for output in flatten_outputs(results)
    ]
    mismatches = [
        f"{label} {message}"
        for actual, (label, expected) in zip(actual_outputs, expected_outputs, strict=True)
        if (message := describe_mismatch(actual, expected, 2e-6))
    ]
    assert not mismatches


def test_quantisers_match_pytorch(tmp_path):
    program, inputs = export_calls(QUANTISATION_CALLS, tmp_path / "m.pt2")
    operators = [operator for operator, _, _ in QUANTISATION_CALLS]
    assert set(map(str, operators)) <= get_targets(program)
    expected = [operator(*args, **kwargs) for operator, args, kwargs in QUANTISATION_CALLS]
    assert_outputs_match(run_program(tmp_path / "m.pt2", program, inputs), expected, operators)


def test_device_attention_matches_cpu_attention(tmp_path):
    def select_first_result(operator):
        return lambda *args, **kwargs: operator(*args, **kwargs)[0]

    calls = [(select_first_result(operator), args, kwargs) for operator, args, kwargs, _ in DEVICE_ATTENTION_CALLS]
    program, inputs = export_calls(calls, tmp_path / "m.pt2")
    operators = [call[0] for call in DEVICE_ATTENTION_CALLS]
    assert set(map(str, operators)) <= get_targets(program)
    expected = [
        F.scaled_dot_product_attention(*args[:3], mask, scale=kwargs.get("scale"))
        for _, args, kwargs, mask in DEVICE_ATTENTION_CALLS
    ]
    assert_outputs_match(run_program(tmp_path / "m.pt2", program, inputs), expected, operators)


def test_listed_operators_decompose_to_supported_operators(tmp_path):
    program, inputs = export_calls(DECOMPOSABLE_CALLS, tmp_path / "m.pt2")
    listed_targets = (ROOT / "src/formats/aten/decomposable.inc").read_text().splitlines()[1:-1]
    assert get_targets(program) >= set(listed_targets) == {str(operator) for operator, _, _ in DECOMPOSABLE_CALLS}
    decomposed_program = program.run_decompositions()
    torch.export.save(decomposed_program, tmp_path / "m.pt2")
    assert run_program(tmp_path / "m.pt2", decomposed_program, inputs)


@pytest.mark.parametrize(("function", "is_suggested"), [(torch.logit, True), (torch.lgamma, False)])
def test_decomposition_is_suggested_only_if_it_helps(tmp_path, function, is_suggested):
    export_program(function, [torch.rand(3)], tmp_path / "m.pt2")
    message = run_tensorblame("run", tmp_path / "m.pt2", "-o", tmp_path / "out.npz").stderr
    assert "this operator is not supported" in message
    assert ("run_decompositions()" in message) == is_suggested


@pytest.mark.parametrize(("position", "verdict"), [(70000, "precision"), (701, "rounding")])
@pytest.mark.parametrize("function", [torch.mul, lambda x, y: y.sum(0, dtype=torch.float16) * x])
def test_overflow_of_converted_operand_is_precision(tmp_path, function, position, verdict):
    inputs = [torch.tensor([0.01, 0.02]).half(), torch.tensor([[position, 3], [2 - position, 4]])]
    export_program(function, inputs, tmp_path / "m.pt2")
    report = run_for_report(tmp_path, "check", tmp_path / "m.pt2")
    assert report["verdict"] == verdict
    expected_nodes = [["mul" if function is torch.mul else "sum_1"]] if verdict == "precision" else []
    assert [finding["nodes"] for finding in report["findings"]] == expected_nodes


class SpectralFilter(torch.nn.Module):
    """Has a complex weight, and writes to views of a complex tensor."""

    def __init__(self, conjugates=False):
        super().__init__()
        self.conjugates = conjugates
        generator = torch.Generator().manual_seed(0)
        self.register_buffer("gain", torch.randn(3, 4, dtype=torch.complex64, generator=generator).T)

    def forward(self, x):
        spectrum = torch.fft.rfft(x)
        filtered = torch.zeros_like(spectrum)
        filtered[..., :3] = spectrum[..., :3] * (self.gain.conj() if self.conjugates else self.gain)
        filtered.mT[-1] += 2j
        filtered.imag[1] *= 3
        return torch.fft.irfft(filtered), filtered


def test_complex_weights_and_writes_match_pytorch(tmp_path):
    x = torch.randn(4, 10)
    program = export_program(SpectralFilter(), [x], tmp_path / "m.pt2")
    assert_outputs_match(run_program(tmp_path / "m.pt2", program, [x]), [SpectralFilter()(x)], ["filter"])
    export_program(SpectralFilter(conjugates=True), [x], tmp_path / "faulty.pt2")
    assert run_for_report(tmp_path, "diff", tmp_path / "m.pt2", tmp_path / "faulty.pt2")["verdict"] == "defect"


def test_complex_nodes_run_on_torch_runtime(tmp_path):
    def rotate(x, angles):
        rotated = torch.view_as_complex(x) * torch.polar(torch.ones_like(angles), angles).conj()
        return torch.view_as_real(torch.fft.fft(rotated * 1j).transpose(0, 1))

    export_program(rotate, [torch.randn(3, 4, 2), torch.randn(4)], tmp_path / "m.pt2")
    report = run_for_report(tmp_path, "check", tmp_path / "m.pt2", "--runtime", "torch", "--python", sys.executable)
    assert report["verdict"] == "rounding", report["text"]


def write_through_conjugate(x):
    z = torch.complex(x, x)
    z.conj().add_(1j)
    return z


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: torch.complex(x, x).tanh(), "complex operands of this operator are not supported"),
        (lambda x: x.clone().copy_(torch.complex(x, x)), "between real and complex tensors"),
        (write_through_conjugate, "a write through this view is not supported"),
    ],
)
def test_unsupported_complex_call_is_rejected(tmp_path, function, reason):
    export_program(function, [torch.rand(3)], tmp_path / "m.pt2")
    assert reason in run_tensorblame("run", tmp_path / "m.pt2", "-o", tmp_path / "out.npz").stderr
