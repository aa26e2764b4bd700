"""Times the jobs whose targets are not in passes: quantised models, a vocoder, Inductor and long attention.

The quantised models and the vocoder are those of converted.py. Missing ones are built first.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

import tool
from cases import INPUTS_FILE, add_model_arguments
from converted_pairs import get_pair
from converters import REFERENCE_FILE
from families import build_causal_attention_model
from measure import GIB, CommandError, measure_command, print_header, print_row

QUANTISED_PAIRS = (
    ("minilm", "dynamic"),
    ("minilm", "qdq"),
    ("minilm", "qoperator"),
    ("minilm", "int4"),
    ("resnet50", "qdq"),
    ("t5_small", "dynamic"),
    ("whisper_tiny", "qdq"),
    ("distilgpt2", "dynamic"),
    ("distilgpt2", "qdq"),
    ("wav2vec2", "qdq"),
)
MAX_QUANTISED_CPU_SECONDS = 10
MAX_VOCODER_RUN_COUNT = 5
MAX_COMPILATION_COUNT = 3
LONG_SEQUENCE_LENGTH = 32_768
MAX_ATTENTION_BYTES = 2 * GIB


def measure_quantised_models(executable: str, models: Path) -> bool:
    print_header("`diff` of a quantised model", "verdict", "seconds", "CPU seconds", "GiB")
    max_cpu_seconds = 0.0
    for model_name, converter_name in QUANTISED_PAIRS:
        directory = models / "converted" / model_name
        report, result = tool.run_diff(executable, directory, get_pair(directory, converter_name, None).case)
        figures = (result.seconds, result.cpu_seconds, result.peak_bytes / GIB)
        print_row([f"{model_name}/{converter_name}", report["verdict"], *(f"{figure:.2f}" for figure in figures)])
        max_cpu_seconds = max(max_cpu_seconds, result.cpu_seconds)
    return max_cpu_seconds <= MAX_QUANTISED_CPU_SECONDS


def measure_own_and_child_seconds(command: list[str | Path]) -> tuple[float, float]:
    """Returns the CPU seconds of the process itself, and those of its children. It must exit with 0."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # its statistics remain until it is reaped
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    if process.returncode != 0:
        raise CommandError(f"{command[0]} exited with {process.returncode}")
    user, system, child_user, child_system = (int(ticks) / os.sysconf("SC_CLK_TCK") for ticks in fields[11:15])
    return user + system, child_user + child_system


def measure_vocoder(executable: str, models: Path) -> bool:
    """Counts CPU time, because the runtime and tensorblame run concurrently."""
    directory = models / "converted/kokoro"
    get_pair(directory, "onnxslim", None)  # downloads the model
    run_seconds = tool.run_exact(executable, directory / REFERENCE_FILE).cpu_seconds
    options: list[str | Path] = [
        "--inputs",
        directory / INPUTS_FILE,
        "--runtime",
        "onnxruntime",
        "--python",
        sys.executable,
    ]
    own_seconds, runtime_seconds = measure_own_and_child_seconds(
        [executable, "check", directory / REFERENCE_FILE, *options]
    )
    print_header("CPU seconds of `check` on Kokoro", "of the runtime", "of `run --exact`", "times `run --exact`")
    print_row(f"{figure:.1f}" for figure in (own_seconds, runtime_seconds, run_seconds, own_seconds / run_seconds))
    return own_seconds <= MAX_VOCODER_RUN_COUNT * run_seconds


def measure_inductor(executable: str, _: Path) -> bool:
    """Both sides start with an empty cache, and are timed as whole processes."""
    import torch

    torch.manual_seed(0)
    module = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0, activation="gelu", batch_first=True).eval()
    print_header("`check` on Inductor", "verdict", "seconds", "one compilation", "times one compilation")
    max_ratio = 0.0
    with tempfile.TemporaryDirectory() as temp_directory:
        program_path = Path(temp_directory, "model.pt2")
        torch.export.save(torch.export.export(module, (torch.randn(2, 16, 64),)), program_path)
        os.environ.update(TMPDIR=temp_directory, XDG_CACHE_HOME=temp_directory)
        for cache_state in ("empty cache", "second run"):
            options = ("--runtime", "torch:backend=inductor", "--python", sys.executable)
            report, result = tool.run_with_report(executable, "check", program_path, *options)
            peer_command = [sys.executable, Path(__file__).with_name("peers.py"), "time_compilation", program_path]
            compile_seconds = measure_command([str(argument) for argument in peer_command]).seconds
            max_ratio = max(max_ratio, result.seconds / compile_seconds)
            figures = (result.seconds, compile_seconds, result.seconds / compile_seconds)
            print_row([cache_state, report["verdict"], *(f"{figure:.1f}" for figure in figures)])
        del os.environ["TMPDIR"], os.environ["XDG_CACHE_HOME"]
    return max_ratio <= MAX_COMPILATION_COUNT


def measure_long_attention(executable: str, _: Path) -> bool:
    print_header(f"causal attention over {LONG_SEQUENCE_LENGTH:,} tokens", "seconds", "GiB")
    max_bytes = 0
    with tempfile.TemporaryDirectory() as temp_directory:
        fused_path, written_path = (Path(temp_directory, f"{name}.onnx") for name in ("fused", "written"))
        for path in (fused_path, written_path):
            onnx.save(build_causal_attention_model(LONG_SEQUENCE_LENGTH, is_fused=path == fused_path), path)
        output_path = Path(temp_directory, "out.npz")
        jobs: dict[str, list[str | Path]] = {
            "`run --exact`, fused": ["run", fused_path, "--exact", "-o", output_path],
            "`run --exact`, written out": ["run", written_path, "--exact", "-o", output_path],
            "`diff` of the two": ["diff", fused_path, written_path],
        }
        for name, job_arguments in jobs.items():
            result = measure_command([executable, *job_arguments])
            print_row([name, f"{result.seconds:.1f}", f"{result.peak_bytes / GIB:.2f}"])
            max_bytes = max(max_bytes, result.peak_bytes)
    return max_bytes <= MAX_ATTENTION_BYTES


WORKLOADS = {
    "quantised": measure_quantised_models,
    "vocoder": measure_vocoder,
    "inductor": measure_inductor,
    "attention": measure_long_attention,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    tool.add_tool_option(parser)
    arguments = parser.parse_args()
    are_targets_met = True
    for name, measure_workload in WORKLOADS.items():
        if name.startswith(arguments.only):
            are_targets_met &= measure_workload(arguments.tool, arguments.models)
            print()
    return 0 if are_targets_met else 1


if __name__ == "__main__":
    sys.exit(main())
