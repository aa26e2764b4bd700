"""Reports are independent of the thread count, and verdicts are independent of the node order in a file."""

import numpy as np
import pytest
from support.harness import run_diff, run_for_report, run_model, save_model
from support.networks import IMAGE, TOKENS, Builder, build_convnet, build_transformer, shuffle_nodes

FEATURES = {"x": np.random.default_rng(0).normal(size=(2, 16, 48, 48)).astype(np.float32)}


def build_wide_model(dtype=np.float32, gain=1.0):
    """Builds a model with two independent branches and tensors large enough for multithreaded kernels."""
    rng = np.random.default_rng(1)
    builder = Builder(dtype)
    x = builder.input("x", FEATURES["x"].shape)
    left = builder.Gelu(builder.Conv(x, rng.normal(size=(16, 16, 3, 3)) / 12, pads=[1, 1, 1, 1]))
    right = builder.Mul(builder.AveragePool(x, kernel_shape=[3, 3], pads=[1, 1, 1, 1]), gain, name="gain")
    rows = builder.LayerNormalization(builder.Reshape(builder.Add(left, right), [288, 256]), rng.normal(size=256))
    probabilities = builder.Softmax(builder.MatMul(rows, rng.normal(size=(256, 200)) / 16))
    return builder.model(y=probabilities, total=builder.ReduceSum(builder.Mul(rows, rows)))


MODEL_PAIRS = {
    "identical": (build_wide_model(), build_wide_model(), FEATURES),
    "rounding": (build_transformer(), build_transformer(decomposed=True, dtype=np.float16), TOKENS),
    "precision": (build_wide_model(gain=6e4), build_wide_model(np.float16, gain=6e4), FEATURES),
    "defect": (build_wide_model(), build_wide_model(gain=1.1), FEATURES),
    "defect, folded": (
        build_convnet(),
        build_convnet(folded=True, dtype=np.float16, faults=[("element", 1), ("pads", 4)]),
        IMAGE,
    ),
}


def summarise_findings(report):
    return report["verdict"], sorted((finding["cause"], sorted(finding["nodes"])) for finding in report["findings"])


@pytest.mark.parametrize("name", MODEL_PAIRS)
def test_diff_is_independent_of_threads_and_node_order(name, tmp_path):
    reference, candidate, inputs = MODEL_PAIRS[name]
    single_threaded = run_diff(tmp_path, reference, candidate, inputs, "--threads", 1)
    assert name.startswith(single_threaded["verdict"])
    assert run_diff(tmp_path, reference, candidate, inputs, "--threads", 5) == single_threaded
    for seed in range(2):
        assert summarise_findings(
            run_diff(tmp_path, shuffle_nodes(reference, seed), shuffle_nodes(candidate, seed + 9), inputs)
        ) == summarise_findings(single_threaded)


def test_check_is_independent_of_threads_and_node_order(tmp_path):
    trace = tmp_path / "trace.npz"
    np.savez(trace, **run_model(tmp_path, build_wide_model(gain=1.1), FEATURES, "--all"))

    def check_model(model, threads):
        path = save_model(tmp_path, "model.onnx", model)
        return run_for_report(tmp_path, "check", path, "--trace", trace, "--threads", threads, inputs=FEATURES)

    single_threaded = check_model(build_wide_model(), 1)
    assert summarise_findings(single_threaded) == ("defect", [("runtime", ["gain"])])
    assert check_model(build_wide_model(), 5) == single_threaded
    assert summarise_findings(check_model(shuffle_nodes(build_wide_model(), 0), 2)) == summarise_findings(
        single_threaded
    )


@pytest.mark.parametrize("options", [["--all"], ["--all", "--exact"]])
def test_run_is_bitwise_deterministic(options, tmp_path):
    single_threaded = run_model(tmp_path, build_wide_model(), FEATURES, *options, "--threads", 1)
    multi_threaded = run_model(tmp_path, shuffle_nodes(build_wide_model(), 0), FEATURES, *options, "--threads", 5)
    assert {name: x.tobytes() for name, x in multi_threaded.items()} == {
        name: x.tobytes() for name, x in single_threaded.items()
    }
