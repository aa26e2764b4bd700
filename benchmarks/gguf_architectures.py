"""Converts tiny checkpoints of many decoders to GGUF, and runs `diff` and `check` on each.

Each verdict is compared with the error of llama.cpp's logits against those of transformers, which no analysis of
tensorblame produces. Where they differ, one change to the checkpoint must remove both the error and the `defect`.
Architectures that are missing from the directory are converted first.
"""

import argparse
import json
import logging
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tool
from checkpoints import ADAPTER_DIRECTORY
from gguf_conversion import CHANGES, Change, convert_checkpoint, write_checkpoint
from measure import print_header, print_row

MODEL_TYPES = """llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 gpt2 gpt_neox gpt_bigcode bloom falcon mpt
olmo2 cohere cohere2 starcoder2 stablelm granite glm glm4 smollm3 nemotron mixtral qwen2_moe qwen3_moe olmoe granitemoe
gpt_oss deepseek_v2 deepseek_v3 llama4_text glm4_moe mamba falcon_mamba jamba bamba falcon_h1 granitemoehybrid
lfm2 qwen3_next"""
GGUF_FILE = "model.gguf"
PASSING_VERDICTS = ("identical", "rounding")
MAX_AGREEING_ERROR = 1e-5
MIN_ERROR_REDUCTION = 10


def prepare_model(executable: str, model_type: str, change: Change, directory: Path) -> None:
    if (directory / GGUF_FILE).exists():
        return
    listing = json.loads(subprocess.check_output([executable, "inspect", "--operators", "--json", "-"]))
    targets = [operator["op_type"] for operator in listing["operators"] if operator["domain"] == "aten"]
    shutil.rmtree(directory, ignore_errors=True)
    write_checkpoint(model_type, change, directory, targets)
    convert_checkpoint(model_type, directory, directory / GGUF_FILE)


def measure_logit_error(directory: Path) -> float:
    """Returns the relative error of llama.cpp's logits, from a run with no callback.

    It is the median over the positions, since a tie in the float16 table of GELU can flip at one of them.
    """
    from llama_cpp_recorder import PLAIN_OPTIONS, Recorder

    expected = np.load(directory / "expected.npz")
    request = {"steps": [expected["tokens"].tolist()], "is_complete": True, "prompt": "", "records_results": True}
    with tempfile.TemporaryDirectory() as output_directory:
        recorder = Recorder(str(directory / GGUF_FILE), PLAIN_OPTIONS)
        recorder.handle_request(request | {"output_directory": output_directory, "weight_names": []})
        offset, _ = json.loads(Path(output_directory, "ggml_recording.json").read_text())["steps"][0]["fused_logits"]
        logits = np.fromfile(Path(output_directory, "ggml_recording.bin"), np.float32, offset=offset)
    errors = np.linalg.norm(logits.reshape(expected["logits"].shape) - expected["logits"], axis=1)
    return float(np.median(errors / np.linalg.norm(expected["logits"], axis=1)))


def evaluate_model(executable: str, model_type: str, change: Change, directory: Path) -> tuple[list[str], float]:
    """Prints a row, and returns the verdicts of `diff` and `check`, and the error of the logits."""
    prepare_model(executable, model_type, change, directory)
    report, _ = tool.run_with_report(executable, "diff", directory / "recording", directory / GGUF_FILE)
    verdicts = [report["verdict"], tool.run_with_report(executable, "check", directory / GGUF_FILE)[0]["verdict"]]
    error = measure_logit_error(directory)
    nodes = ", ".join(finding["nodes"][0] for finding in report["findings"])
    print_row([model_type, change.description, f"{error:.1e}", *verdicts, nodes])
    return verdicts, error


def verify_architecture(executable: str, model_type: str, directory: Path) -> bool:
    verdicts, error = evaluate_model(executable, model_type, Change(""), directory / model_type)
    max_error = MAX_AGREEING_ERROR
    if model_type in CHANGES:
        if verdicts[0] != "defect" or verdicts[1] not in PASSING_VERDICTS:
            return False
        max_error = min(max_error, error / MIN_ERROR_REDUCTION)
        verdicts, error = evaluate_model(
            executable, model_type, CHANGES[model_type], directory / f"{model_type}-changed"
        )
    return error <= max_error and all(verdict in PASSING_VERDICTS for verdict in verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the directory for the checkpoints and the GGUF files")
    parser.add_argument("source", type=Path, help="a checkout of llama.cpp, for its converter")
    parser.add_argument("--only", nargs="+", default=MODEL_TYPES.split(), metavar="TYPE", help="model types")
    tool.add_tool_option(parser)
    arguments = parser.parse_args()
    sys.path[:0] = map(str, (arguments.source, arguments.source / "gguf-py", ADAPTER_DIRECTORY))
    logging.disable(logging.WARNING)

    pass_count = 0
    print_header("architecture", "change", "logit error", "diff", "check", "findings, or the reason for a failure")
    for model_type in arguments.only:
        try:
            pass_count += verify_architecture(arguments.tool, model_type, arguments.models / "gguf")
        except Exception as exception:
            print_row([model_type, "", "", "", "", f"{type(exception).__name__}: {exception}".partition("\n")[0]])
    print(f"\n{pass_count} of {len(arguments.only)} have the expected results")
    return 0 if pass_count == len(arguments.only) else 1


if __name__ == "__main__":
    sys.exit(main())
