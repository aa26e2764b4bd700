"""A wrong rotary embedding or window in a GGUF file is one finding, with the key and both values."""

import numpy as np
import onnx
import pytest
from support.assertions import Containing, DiagnosticPattern, flatten_diagnostics
from support.gguf_files import HEAD_SIZE, generate_decoder_weights, interleave_projections, write_decoder
from support.harness import run_for_report
from support.llama_onnx import build_llama, compute_frequencies

WEIGHTS = generate_decoder_weights()
FREQUENCIES = compute_frequencies()
DIVISORS = np.float32([1, 1, 1, 1, 2, 4, 4, 4])
# YaRN with a factor of 4 and an original context of 4,096 interpolates between pairs 2 and 6.
YARN_FREQUENCIES = FREQUENCIES * np.interp(range(HEAD_SIZE // 2), [2, 6], [1, 0.25])
YARN_REFERENCE = {"frequencies": YARN_FREQUENCIES, "amplitude": 1 + 0.1 * np.log(4)}
YARN_KEYS = {".rope.scaling.type": "yarn", ".rope.scaling.factor": 4.0, ".rope.scaling.original_context_length": 4096}
LINEAR_KEYS = {".rope.scaling.type": "linear", ".rope.scaling.factor": 2.0}


def diff_with_onnx(directory, reference_options, metadata, tensors=None, token_count=8):
    onnx.save(build_llama(WEIGHTS, **{"frequencies": FREQUENCIES} | reference_options), directory / "reference.onnx")
    weights = interleave_projections(WEIGHTS) | (tensors or {})
    candidate = write_decoder(directory / "candidate.gguf", weights, metadata=metadata)
    np.savez(directory / "inputs.npz", input_ids=np.arange(3, 3 + token_count)[None])
    options = "--inputs", directory / "inputs.npz", "--decode-steps", 2
    return run_for_report(directory, "diff", directory / "reference.onnx", candidate, *options)


def list_diagnostics_of_only_finding(report, op_type):
    assert report["verdict"] == "defect"
    (finding,) = report["findings"]
    assert (finding["cause"], finding["op_type"], len(finding["repeats"])) == ("graph", op_type, 1)
    return flatten_diagnostics(finding["diagnostics"])


@pytest.mark.parametrize(
    ("reference_options", "metadata", "tensors"),
    [(YARN_REFERENCE, YARN_KEYS, {}), ({"frequencies": FREQUENCIES / DIVISORS}, {}, {"rope_freqs.weight": DIVISORS})],
    ids=["yarn", "divisors"],
)
def test_equal_scaling_passes(reference_options, metadata, tensors, tmp_path):
    assert diff_with_onnx(tmp_path, reference_options, metadata, tensors)["verdict"] == "rounding"


ROTARY_FAULTS = {
    "base": (
        ({}, {".rope.freq_base": 1e6}),
        DiagnosticPattern("rotary_base", base=1e6),
        DiagnosticPattern("rotary_base", base=1e4),
        "llama.rope.freq_base = 1000000",
    ),
    "linear factor": (
        ({"frequencies": FREQUENCIES / 4}, LINEAR_KEYS),
        DiagnosticPattern("rotary_linear_scaling", divisor=2),
        DiagnosticPattern("rotary_linear_scaling", divisor=4),
        "llama.rope.scaling.factor = 2",
    ),
    "lost yarn": (
        (YARN_REFERENCE, {}),
        DiagnosticPattern("rotary_unscaled"),
        DiagnosticPattern("rotary_frequency_scaling", max_divisor=pytest.approx(4)),
        "llama.rope.scaling.factor (not set)",
    ),
    "scaling from the second pair": (
        ({"frequencies": FREQUENCIES / [1, 3, 8, 8, 8, 8, 8, 8]}, {}),
        DiagnosticPattern("rotary_unscaled"),
        DiagnosticPattern("rotary_frequency_scaling", min_divisor=pytest.approx(1), max_divisor=pytest.approx(8)),
        "llama.rope.scaling.factor (not set)",
    ),
    "divisors": (
        ({}, {}, {"rope_freqs.weight": DIVISORS}),
        DiagnosticPattern("rotary_frequency_scaling", max_divisor=pytest.approx(4)),
        DiagnosticPattern("rotary_unscaled"),
        "rope_freqs.weight",
    ),
}


@pytest.mark.parametrize(("arguments", "actual", "expected", "source"), ROTARY_FAULTS.values(), ids=ROTARY_FAULTS)
def test_wrong_rotary_embedding_is_one_finding(arguments, actual, expected, source, tmp_path):
    assert list_diagnostics_of_only_finding(diff_with_onnx(tmp_path, *arguments), "ROPE") == Containing(
        DiagnosticPattern("rotary_mismatch", parameters=Containing(actual), reference_parameters=Containing(expected)),
        DiagnosticPattern("gguf_sources", sources=Containing(source)),
    )


@pytest.mark.parametrize("token_count", [8, 5], ids=["in the prompt", "in a decode step"])
def test_lost_window_is_one_finding(token_count, tmp_path):
    report = diff_with_onnx(tmp_path, {"window_size": 5}, {}, token_count=token_count)
    assert list_diagnostics_of_only_finding(report, "SOFT_MAX") == Containing(
        DiagnosticPattern(
            "window_mismatch",
            window=[DiagnosticPattern("no_window")],
            reference_window=[DiagnosticPattern("sliding_window", window_size=5)],
        ),
        DiagnosticPattern("gguf_sources", sources=["llama.attention.sliding_window (not set)"]),
    )
