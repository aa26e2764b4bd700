"""Report data for plots: the per-node error profile, error maps and graph neighbourhoods."""

import numpy as np
import pytest
from support.harness import run_diff, run_for_report, run_model, save_model
from support.networks import LENGTH, TOKENS, Builder, build_transformer

RNG = np.random.default_rng(3)
MATRIX_INPUTS = {"x": RNG.normal(size=(16, 16)).astype(np.float32)}  # small enough that sampling covers every element
WEIGHTS = RNG.normal(size=(3, 16, 16)) / 4


def build_chain(dtype=np.float32, gain=1.0):
    builder = Builder(dtype)
    x = builder.input("x", [16, 16])
    for layer, weight in enumerate(WEIGHTS):
        x = builder.Tanh(builder.MatMul(x, weight, name=f"product{layer}"), name=f"tanh{layer}")
        x = builder.Mul(x, 1.5 * (gain if layer == 1 else 1), name=f"gain{layer}")
    return builder.model(y=x)


def index_profile(report):
    return {point["node"]: point for point in report["profile"]}


def compute_relative_error(expected, actual):
    return np.linalg.norm(actual - expected.astype(np.float64)) / np.linalg.norm(expected)


def test_errors_are_relative_to_exact_reference(tmp_path):
    candidate = build_chain(np.float16, gain=1.25)
    exact, declared = (
        run_model(tmp_path, build_chain(), MATRIX_INPUTS, "--exact", "--all"),
        run_model(tmp_path, candidate, MATRIX_INPUTS, "--all"),
    )
    profile = index_profile(run_diff(tmp_path, build_chain(), candidate, MATRIX_INPUTS, "--rtol", "1e-3"))
    for node in ("product0", "tanh1", "gain1", "product2", "gain2"):
        assert profile[node]["error"] == pytest.approx(
            compute_relative_error(exact[f"{node}:0"], declared[f"{node}:0"]), rel=0.01
        )
    assert profile["gain1"]["caused"] == pytest.approx(0.25, rel=0.01)
    assert profile["product2"]["inherited"] == profile["gain1"]["error"]
    for node, point in profile.items():
        assert node == "gain1" or point["caused"] < 1e-3
        assert 1e-4 < point["floor"] < 3e-3
    assert profile["tanh0"]["largest"] == pytest.approx(np.abs(exact["tanh0:0"]).max(), rel=0.01)


def test_large_fault_is_measured_in_exact_mode(tmp_path):
    candidate = build_chain(np.float16, gain=1.25)
    ungated, gated = (
        run_diff(tmp_path, build_chain(), candidate, MATRIX_INPUTS, *gate) for gate in ((), ("--rtol", "1e-3"))
    )
    assert ungated["findings"] == gated["findings"]
    (output,), (declared,) = ungated["outputs"], gated["outputs"]
    assert output["relative_error"] == ungated["findings"][0]["damage"] != declared["relative_error"]
    assert output["relative_error"] == pytest.approx(declared["relative_error"], rel=2e-3)
    assert output["rounding_floor"] == declared["rounding_floor"]
    for node, point in index_profile(ungated).items():
        expected = (
            pytest.approx(index_profile(gated)[node]["error"], rel=0.01) if point["error"] > 0.01 else point["floor"]
        )
        assert point["error"] == expected


def test_small_fault_is_measured_in_declared_mode(tmp_path):
    candidate = build_chain(np.float16, gain=1.01)
    expected, actual = (run_model(tmp_path, model, MATRIX_INPUTS)["y"] for model in (build_chain(), candidate))
    report = run_diff(tmp_path, build_chain(), candidate, MATRIX_INPUTS)
    assert report["verdict"] == "defect"
    assert report["outputs"][0]["relative_error"] == pytest.approx(compute_relative_error(expected, actual))


def test_trace_profile_reports_observed_errors(tmp_path):
    trace = run_model(tmp_path, build_chain(gain=1.25), MATRIX_INPUTS, "--all")
    del trace["product2:0"]
    np.savez(tmp_path / "trace.npz", **trace)
    report = run_for_report(
        tmp_path,
        "check",
        save_model(tmp_path, "m.onnx", build_chain()),
        "--trace",
        tmp_path / "trace.npz",
        inputs=MATRIX_INPUTS,
    )
    profile = index_profile(report)
    assert profile["tanh1"]["error"] < 1e-6
    assert profile["gain1"]["caused"] == pytest.approx(0.25, rel=0.01)
    assert profile["product2"]["error"] is None
    assert profile["tanh2"]["caused"] < 1e-6 < 0.1 < profile["tanh2"]["error"]
    assert report["findings"][0]["error_map"]["shape"] == [16, 16]


def test_range_is_measured_after_overflow(tmp_path):
    builder = Builder(np.float16)
    scaled = builder.Mul(builder.Mul(builder.input("x", [16, 16]), 300.0), 300.0, name="big")
    model = builder.model(y=builder.Mul(scaled, 0.5, name="after"))
    profile = index_profile(
        run_for_report(tmp_path, "check", save_model(tmp_path, "m.onnx", model), inputs=MATRIX_INPUTS)
    )
    assert profile["big"]["caused"] == profile["after"]["error"] == "inf"
    assert profile["after"]["largest"] == pytest.approx(45000 * np.abs(MATRIX_INPUTS["x"]).max(), rel=0.01)


def encode_error_map(differences, maximum, *axes):
    """Returns the maximum difference in each bin of `axes`, scaled to a digit from 0 to 9."""
    bins = differences.max(axis=tuple(set(range(differences.ndim)) - set(axes)))
    for axis, size in enumerate(bins.shape):
        count = min(size, 64)
        bins = np.maximum.reduceat(bins, np.searchsorted(np.arange(size) * count // size, range(count)), axis=axis)
    return ["".join(str(round(9 * item / maximum)) for item in row) for row in np.atleast_2d(bins)]


@pytest.mark.parametrize("shape", [(5,), (3, 1, 70, 2), (2, 3, 4, 131), (1, 5000)])
def test_error_map_matches_numpy(tmp_path, shape):
    offset = RNG.uniform(size=shape) ** 30 + 1e-3

    def build_shift_model(shift):
        builder = Builder()
        return builder.model(y=builder.Add(builder.input("x", shape), shift))

    report = run_diff(
        tmp_path, build_shift_model(0 * offset), build_shift_model(offset), {"x": np.zeros(shape, np.float32)}
    )
    error_map, differences = report["outputs"][0]["error_map"], offset.squeeze()
    rank, maximum = differences.ndim, differences.max()
    assert (error_map["shape"], error_map["largest"]) == (list(shape), pytest.approx(maximum))
    assert error_map["axes"] == [encode_error_map(differences, maximum, axis)[0] for axis in range(rank)]
    assert error_map["rows"] == (encode_error_map(differences, maximum, rank - 2, rank - 1) if rank > 1 else [])


def test_finding_includes_neighbourhood_of_both_graphs(tmp_path):
    (finding,) = run_diff(tmp_path, build_transformer(), build_transformer(faults=[("mask", 1)]), TOKENS)["findings"]
    reference_nodes, candidate_nodes = (finding["neighbourhood"][side] for side in ("reference", "candidate"))
    assert {node["name"] for node in candidate_nodes if node["blamed"]} == set(finding["nodes"])
    assert {node["name"] for node in reference_nodes if node["blamed"]} == set(finding["reference_nodes"])
    assert [(node["name"], node["partner"]) for node in candidate_nodes if node["differs"]] == [
        ("softmax1", "softmax1")
    ]
    (softmax,) = (node for node in candidate_nodes if node["differs"])
    assert (softmax["inputs"], softmax["attributes"]) == (["scale1"], ["axis=-1"])
    assert {node["partner"] for node in candidate_nodes} <= {node["name"] for node in reference_nodes}
    assert finding["error_map"]["rows"][-1] == "0" * LENGTH  # the causal mask excludes no key for the last token
