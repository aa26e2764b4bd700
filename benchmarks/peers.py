"""Runs one job of one baseline tool. speed.py starts a process per job, and parses the time from the last output line.

The time excludes interpreter start-up and imports. Each job imports only its own dependencies, so that other jobs do
not affect its peak memory.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tool import FAULT_SCALE

STATISTICS_ELEMENT_COUNT = 64 * 2**20


def _time_job(job: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    job()
    return time.perf_counter() - start_time


def time_forward_pass(name: str) -> float:
    """Times a float64 forward pass, after weight conversion and a warm-up run."""
    import torch

    from networks import NETWORK_FACTORIES

    network = NETWORK_FACTORIES[name]().to(torch.float64)
    network.forward()
    return _time_job(network.forward)


def time_compilation(program_path: str) -> float:
    """Times one compilation by Inductor, and one run."""
    import torch

    program = torch.export.load(program_path)
    with torch.no_grad():
        return _time_job(lambda: torch.compile(program.module(), fullgraph=True)(*program.example_inputs[0]))


def time_mark_all(reference_path: str, candidate_path: str, inputs_path: str) -> float:
    """Times `--onnx-outputs mark all` on two models. The Python API avoids the CLI's intermediate JSON file."""
    import onnxruntime  # noqa: F401 (Polygraphy's lazy import would be included in the time)
    from polygraphy import constants
    from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator

    def create_runner(path: str) -> OnnxrtRunner:
        model = ModifyOutputs(OnnxFromPath(path), outputs=constants.MARK_ALL)
        return OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(model)), name=path)

    def compare_models() -> None:
        results = Comparator.run(
            [create_runner(reference_path), create_runner(candidate_path)], data_loader=[dict(np.load(inputs_path))]
        )
        if Comparator.compare_accuracy(results):
            sys.exit("Polygraphy detected no difference")

    return _time_job(compare_models)


def time_debug_reduce(model_path: str, inputs_path: str, node_name: str) -> float:
    """Times `polygraphy debug reduce` in bisect mode, on a runtime with a fault in `node_name`."""
    import onnx

    shapes = [f"{name}:{list(array.shape)}".replace(" ", "") for name, array in np.load(inputs_path).items()]
    check_command = [sys.executable, __file__, "check_runtime_mismatch", "polygraphy_debug.onnx", node_name]
    command = [str(Path(sys.executable).with_name("polygraphy")), "debug", "reduce", model_path, "-o", "reduced.onnx"]
    command += ["--mode", "bisect", "--model-input-shapes", *shapes, "--check", *check_command]
    with tempfile.TemporaryDirectory() as directory:
        seconds = _time_job(lambda: subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL, check=True))
        if node_name not in [node.name for node in onnx.load(Path(directory, "reduced.onnx")).graph.node]:
            sys.exit("Polygraphy's reduced model does not contain the faulty node")
    return seconds


def check_runtime_mismatch(model_path: str, node_name: str) -> float:
    """The check command of `debug reduce`: exits with 1 if the faulty and the unmodified runtime differ."""
    root_directory = Path(__file__).parents[1]
    sys.path += [str(root_directory / "python/adapters"), str(root_directory / "examples")]
    import onnxruntime
    from faulty_adapter import Adapter

    session = onnxruntime.InferenceSession(model_path)
    rng = np.random.default_rng(0)
    numpy_dtypes = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": np.bool_}
    inputs = {x.name: (rng.random(x.shape) + 0.5).astype(numpy_dtypes[x.type]) for x in session.get_inputs()}
    output_names = [y.name for y in session.get_outputs()]
    observed = Adapter(node_name, FAULT_SCALE).run(model_path, inputs, output_names)
    for name, expected in zip(output_names, session.run(output_names, inputs), strict=True):
        if not np.allclose(observed[name], expected, rtol=1e-3, atol=1e-3):
            sys.exit(1)
    return 0


def time_side_by_side(program_path: str, model_path: str) -> float:
    """Times onnx-diagnostic's `sbs` with its CLI defaults. The Python API avoids writing the spreadsheet."""
    import onnx
    import torch
    from onnx_diagnostic.reference import OnnxruntimeEvaluator
    from onnx_diagnostic.torch_onnx.sbs import run_aligned

    def compare_models() -> None:
        exported_program = torch.export.load(program_path)
        options = {"atol": 1e-5, "rtol": 1e-5, "use_tensor": True, "exc": False}
        records = run_aligned(
            exported_program, onnx.load(model_path), OnnxruntimeEvaluator, exported_program.example_inputs[0], **options
        )
        if not [record for record in records if (record.err_abs or 0) > 0.1]:
            sys.exit("onnx-diagnostic detected no difference")

    return _time_job(compare_models)


def time_onnx_verifier(program_path: str, timeout_seconds: str) -> float:
    """Returns the CPU seconds of `verify_onnx_program` with intermediates, which is stopped at `timeout_seconds`."""
    import torch
    from torch.onnx.verification import verify_onnx_program

    class VerificationTimeout(BaseException):
        """Derives from BaseException because the verifier catches Exception."""

    onnx_program = torch.onnx.export(torch.export.load(program_path), verbose=False)
    compute_values, completed_count = onnx_program.compute_values, 0
    start_time = time.process_time()

    def compute_values_with_timeout(*arguments: object) -> object:
        nonlocal completed_count
        if time.process_time() - start_time > float(timeout_seconds):
            raise VerificationTimeout
        completed_count += 1
        return compute_values(*arguments)

    onnx_program.compute_values = compute_values_with_timeout
    with contextlib.suppress(VerificationTimeout):
        verify_onnx_program(onnx_program, compare_intermediates=True)
    seconds = time.process_time() - start_time
    value_names = {value.name for node in onnx_program.model.graph for value in node.outputs}
    print(
        f"{completed_count} of "
        f"{sum(node.name in value_names for node in onnx_program.exported_program.graph.nodes)} tensors"
    )
    return seconds


def _generate_similar_arrays() -> np.ndarray:
    pair = np.random.default_rng(0).standard_normal((2, STATISTICS_ELEMENT_COUNT), np.float32)
    pair[1] *= 1e-3
    pair[1] += pair[0]
    return pair


def time_tensorblame_statistics() -> float:
    """Times `tensorblame.statistics` in-process, in the same way as the baselines."""
    import tensorblame

    expected, actual = _generate_similar_arrays()
    tensorblame.statistics(expected, actual)
    return _time_job(lambda: tensorblame.statistics(expected, actual))


def time_torch_statistics() -> float:
    import torch
    from torch.onnx.verification import VerificationInfo

    expected, actual = torch.from_numpy(_generate_similar_arrays())
    VerificationInfo.from_tensors("warm-up", expected, actual)
    return _time_job(lambda: VerificationInfo.from_tensors("tensor", expected, actual))


def time_isclose(expected_path: str, actual_path: str) -> float:
    return _time_job(lambda: np.isclose(np.load(actual_path), np.load(expected_path), rtol=1e-3, atol=1e-3).sum())


JOBS: dict[str, Callable[..., float]] = {
    job.__name__: job
    for job in (
        time_forward_pass,
        time_mark_all,
        time_compilation,
        time_debug_reduce,
        check_runtime_mismatch,
        time_side_by_side,
        time_onnx_verifier,
        time_tensorblame_statistics,
        time_torch_statistics,
        time_isclose,
    )
}

if __name__ == "__main__":
    print(JOBS[sys.argv[1]](*sys.argv[2:]))
