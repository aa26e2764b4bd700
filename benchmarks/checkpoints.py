"""Records tiny checkpoints of many decoders, and compares their exact logits with those of transformers in float64.

The recorder runs in this process, so that transformers is imported once and not for each architecture.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from tensorblame._tracing import list_supported_targets
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

import tool
from architecture_models import DECODER_TYPES, build_model
from architectures import multiply_groups, widen_argument
from measure import print_header, print_row
from pytorch import MAX_RELATIVE_ERROR

DECODE_STEP_COUNT = 2
MIN_MATCH_COUNT = 20
ADAPTER_DIRECTORY = Path(__file__).parents[1] / "python/adapters"


class Float64Mode(TorchDispatchMode):
    """Computes in float64 where the model's code asks for float32."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func._schema.is_mutable:
            args, kwargs = tree_map(widen_argument, (args, kwargs))
        return multiply_groups(*args) if func is torch.ops.aten._grouped_mm.default else func(*args, **(kwargs or {}))


def record_checkpoint(directory: Path, prompt: torch.Tensor, targets: list[str]) -> Path:
    """Returns the directory of a saved recording."""
    from checkpoint_recorder import Recorder

    output_directory, weights_path = directory / "recording", directory / "model.safetensors"
    output_directory.mkdir()
    shutil.copy(weights_path, output_directory)
    save_file({"input_ids": prompt}, inputs_path := directory / "inputs.safetensors")
    Recorder(str(directory), [str(weights_path)], trust_remote_code=False, thread_count=0).handle_request(
        {
            "output_directory": str(output_directory),
            "targets": targets,
            "decode_step_count": DECODE_STEP_COUNT,
            "inputs_path": str(inputs_path),
            "input_names": ["input_ids"],
        }
    )
    return output_directory


def compute_expected_logits(directory: Path, tokens: torch.Tensor) -> np.ndarray:
    """Runs all the tokens in one pass with no cache, unlike the recording."""
    model = transformers.AutoModelForCausalLM.from_pretrained(directory, attn_implementation="eager").double()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), Float64Mode():
            logits = model(tokens, use_cache=False).logits
    finally:
        torch.set_default_dtype(torch.float32)
    return np.asarray(logits.numpy())


def measure_error(executable: str, model_type: str, targets: list[str], directory: Path) -> float:
    """Returns the maximum error of the logits of all steps, relative to their RMS."""
    model, inputs = build_model(f"transformers/{model_type}", "AutoModelForCausalLM")
    transformers.PreTrainedModel.save_pretrained(model, directory)
    prompt, output_path = inputs["input_ids"][:1], directory / "out.npz"
    command = [executable, "run", str(record_checkpoint(directory, prompt, targets)), "--exact", "-o", str(output_path)]
    if (process_result := subprocess.run(command, capture_output=True, text=True, check=False)).returncode != 0:
        raise RuntimeError(process_result.stderr.strip())
    actual = np.concatenate(list(np.load(output_path).values()), axis=1)
    continuation = torch.from_numpy(actual[:, prompt.shape[1] - 1 : -1].argmax(-1))
    expected = compute_expected_logits(directory, torch.cat([prompt, continuation], 1))
    return float(np.abs(actual - expected).max() / np.sqrt(np.mean(expected**2)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=DECODER_TYPES.split(), metavar="TYPE", help="model types")
    tool.add_tool_option(parser)
    arguments = parser.parse_args()
    sys.path.append(str(ADAPTER_DIRECTORY))

    targets, match_count = sorted(list_supported_targets()), 0
    print_header("architecture", "outcome", "max error / RMS, or reason")
    for model_type in arguments.only:
        try:
            with tempfile.TemporaryDirectory() as directory:
                error = measure_error(arguments.tool, model_type, targets, Path(directory))
            outcome, detail = "matches" if error <= MAX_RELATIVE_ERROR else "differs", f"{error:.1e}"
        except Exception as exception:
            outcome, detail = "failed", f"{type(exception).__name__}: {exception}".partition("\n")[0]
        match_count += outcome == "matches"
        print_row([model_type, outcome, detail])
    print(f"\n{match_count} of {len(arguments.only)} match")
    return 0 if match_count >= min(MIN_MATCH_COUNT, len(arguments.only)) else 1


if __name__ == "__main__":
    sys.exit(main())
