"""The conventional export test, as a baseline: run on ONNX Runtime and compare the output within a tolerance."""

from pathlib import Path

import numpy as np
import onnxruntime

from cases import EXPECTED_FILE, INPUTS_FILE

TOLERANCES = (1e-5, 1e-3)  # Polygraphy's default, and a common relaxed value


def run_model(model_path: Path) -> np.ndarray | None:
    """Returns the first output on ONNX Runtime, or None if the model fails to run."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(model_path, options)
        return np.asarray(session.run(None, dict(np.load(model_path.with_name(INPUTS_FILE))))[0], np.float64)
    except Exception:  # ONNX Runtime's exceptions have no more specific base class
        return None


def compare_with_polygraphy(directory: Path, actual: np.ndarray | None) -> list[bool]:
    """Returns whether `actual` matches PyTorch's output, for each of `TOLERANCES`."""
    from polygraphy.comparator import CompareFunc, IterationResult
    from polygraphy.logger import G_LOGGER

    if actual is None:
        return [False] * len(TOLERANCES)
    (expected,) = np.load(directory / EXPECTED_FILE).values()
    results = [IterationResult({"y": array}, runner_name=name) for name, array in (("a", actual), ("e", expected))]
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL):
        return [bool(CompareFunc.simple(rtol=tolerance, atol=tolerance)(*results)["y"]) for tolerance in TOLERANCES]
