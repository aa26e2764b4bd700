"""Compares pretrained checkpoints with their onnxruntime-genai and Optimum exports, with and without injected faults.

Exports that DIRECTORY lacks are built first. Optimum needs transformers 4, so install it apart from the rest:
`pip install --target OPTIMUM optimum-onnx`, and pass `--optimum-path OPTIMUM`.
"""

import argparse
import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import snapshot_download

from measure import GIB, print_header, print_row
from tool import Report, add_tool_option, run_with_report

PROMPT = "The ferry was late again"
CHECKPOINTS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilgpt2": "distilbert/distilgpt2",
    "whisper-tiny": "openai/whisper-tiny",
    "flan-t5-small": "google/flan-t5-small",
}
WRONG_ROTARY_BASE = 1e4


def set_attribute(graph: onnx.GraphProto, name: str, value: float) -> None:
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.name == name:
                attribute.CopyFrom(onnx.helper.make_attribute(name, value))


def set_rotary_base(graph: onnx.GraphProto) -> None:
    for table in graph.initializer:
        if function := {"cos_cache": np.cos, "sin_cache": np.sin}.get(table.name):
            position_count, frequency_count = table.dims
            frequencies = WRONG_ROTARY_BASE ** -(np.arange(frequency_count) / frequency_count)
            values = function(np.outer(np.arange(position_count), frequencies)).astype(np.float32)
            table.CopyFrom(onnx.numpy_helper.from_array(values, table.name))


@dataclass(frozen=True)
class Export:
    checkpoint: str
    variant: str  # "optimum", or a precision of onnxruntime-genai
    options: tuple[str, ...]  # of the exporter
    verdicts: tuple[str, ...] = ("rounding",)


@dataclass(frozen=True)
class Fault:
    name: str
    inject: Callable[[onnx.GraphProto], None]
    summary_parts: tuple[str, ...]  # the setting and both of its values


FLOAT_EXPORT = Export("smollm2", "fp32", ("-p", "fp32", "--extra_options"))
EXPORTS = [
    FLOAT_EXPORT,
    Export("smollm2", "int4", ("-p", "int4", "--extra_options"), ("rounding", "precision")),
    Export(
        "smollm2",
        "int4-unshared",
        ("-p", "int4", "--extra_options", "shared_embeddings=false"),
        ("rounding", "precision"),
    ),
    Export("distilgpt2", "optimum", ("--task", "text-generation-with-past")),
    Export("whisper-tiny", "optimum", ("--task", "automatic-speech-recognition-with-past")),
    Export("flan-t5-small", "optimum", ("--task", "text2text-generation-with-past")),
]
FAULTS = [
    Fault("rotary-base", set_rotary_base, ("base", "10000", "100000")),
    Fault("interleaved", lambda graph: set_attribute(graph, "rotary_interleaved", 1), ("rotary_interleaved", "1", "0")),
    Fault("epsilon", lambda graph: set_attribute(graph, "epsilon", 1e-6), ("epsilon", "1e-06", "1e-05")),
]


def download_checkpoint(directory: Path, name: str) -> Path:
    path = directory / name
    if not path.exists():
        path.symlink_to(
            snapshot_download(CHECKPOINTS[name], allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"])
        )
    return path


def build_export(directory: Path, export: Export, optimum_path: str) -> Path:
    output_directory = directory / f"{export.checkpoint}-{export.variant}"
    if output_directory.exists():
        return output_directory
    checkpoint = download_checkpoint(directory, export.checkpoint)
    arguments: list[str | Path]
    environment = dict(os.environ)
    if export.variant == "optimum":
        arguments = ["-m", "optimum.exporters.onnx", "--model", checkpoint, *export.options, output_directory]
        environment["PYTHONPATH"] = optimum_path
    else:
        # The builder runs as a script, which does not load the package's native library.
        package = importlib.util.find_spec("onnxruntime_genai")
        if package is None or package.origin is None:
            sys.exit("onnxruntime-genai is not installed; run `pip install onnxruntime-genai`")
        arguments = [Path(package.origin).parent / "models/builder.py", "-i", checkpoint, "-o", output_directory]
        arguments += ["-e", "cpu", "-c", directory / "cache", *export.options, "hf_token=false"]
    subprocess.run([sys.executable, *arguments], env=environment, check=True, stdout=sys.stderr)
    return output_directory


def write_faulty_model(export_directory: Path, fault: Fault) -> Path:
    """The result refers to the weight file of the export."""
    model = onnx.load(export_directory / "model.onnx", load_external_data=False)
    fault.inject(model.graph)
    path = export_directory / f"{fault.name}.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def validate_export_report(report: Report, export: Export) -> str | None:
    if report["verdict"] not in export.verdicts:
        return f"expected {' or '.join(export.verdicts)}"
    return "no layer is ranked" if report["verdict"] == "precision" and not report.get("layer_shares") else None


def validate_fault_report(report: Report, fault: Fault) -> str | None:
    if report["verdict"] != "defect" or len(report["findings"]) != 1:
        return f"{len(report['findings'])} findings instead of one defect"
    summary = report["findings"][0]["summary"]
    words = re.findall(r"\w+(?:[.-]\w+)*", summary.replace(",", ""))
    return None if set(fault.summary_parts) <= set(words) else summary


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds the checkpoints and their exports, about 3 GB")
    parser.add_argument("--optimum-path", default="", metavar="PATH", help="the PYTHONPATH of Optimum")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="run the rows whose name contains TEXT")
    add_tool_option(parser)
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    failure_count = 0
    print_header("export", "verdict", "seconds", "CPU seconds", "peak GiB", "result")
    for export, fault in [*((export, None) for export in EXPORTS), *((FLOAT_EXPORT, fault) for fault in FAULTS)]:
        name = f"{export.checkpoint}-{fault.name if fault else export.variant}"
        if not any(text in name for text in options.only):
            continue
        candidate = build_export(options.directory, export, options.optimum_path)
        if fault:
            candidate = write_faulty_model(candidate, fault)
        reference = download_checkpoint(options.directory, export.checkpoint)
        prompt = [] if export.checkpoint.startswith("whisper") else ["--prompt", PROMPT]
        report, cost = run_with_report(options.tool, "diff", reference, candidate, *prompt, "--decode-steps", "2")
        problem = validate_fault_report(report, fault) if fault else validate_export_report(report, export)
        failure_count += problem is not None
        costs = f"{cost.seconds:.1f}", f"{cost.cpu_seconds:.1f}", f"{cost.peak_bytes / GIB:.1f}"
        print_row(
            [name, report["verdict"], *costs, problem or (report["findings"][0]["summary"] if fault else "as expected")]
        )
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
