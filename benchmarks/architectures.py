"""Checks tiny exports of many architectures for unsupported operators, and against PyTorch in float64.

Architectures that are missing from the directory are exported first.
"""

import argparse
import collections
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import tool
from architecture_models import ARCHITECTURES, Inputs, build_model
from cases import EXPECTED_FILE, INPUTS_FILE, add_model_arguments
from measure import print_header, print_row
from pytorch import MAX_RELATIVE_ERROR, PROGRAM_FILE

MIN_PASS_FRACTION = 0.97
_WIDE_TYPES = {torch.float32: torch.float64, torch.complex64: torch.complex128}


def widen_argument(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return argument.detach().to(_WIDE_TYPES.get(argument.dtype, argument.dtype))
    return _WIDE_TYPES.get(argument, argument) if isinstance(argument, torch.dtype) else argument


def multiply_groups(rows: torch.Tensor, matrices: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    """Implements aten._grouped_mm, which has no float64 kernel."""
    groups = rows.tensor_split(offs[:-1].tolist())
    return torch.cat([group @ matrix for group, matrix in zip(groups, matrices, strict=True)])


def run_in_float64(program: torch.export.ExportedProgram, inputs: Inputs) -> list[torch.Tensor]:
    """Rewrites `program` so that its casts to float32 also give float64, and runs it."""
    for module in program.graph_module.modules():
        for node in list(module.graph.nodes):
            node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), widen_argument)
            if node.target is torch.ops.aten._grouped_mm.default:
                node.target = multiply_groups
            if node.target is torch.ops.aten._assert_tensor_metadata.default:
                module.graph.erase_node(node)
        module.recompile()
    weights = program.state_dict | program.constants
    arguments = [
        inputs[spec.arg.name] if spec.target is None else weights[spec.target]
        for spec in program.graph_signature.input_specs
    ]
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            return list(tree_leaves(program.graph_module(*map(widen_argument, arguments))))
    finally:
        torch.set_default_dtype(torch.float32)


def export_architecture(architecture: str, directory: Path) -> None:
    model, inputs = build_model(architecture)
    program = torch.export.export(model, (), inputs)
    directory.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, directory / PROGRAM_FILE)
    np.savez(directory / INPUTS_FILE, allow_pickle=False, **{name: x.numpy() for name, x in inputs.items()})
    # `run` writes a tensor once, even if it is several outputs.
    outputs = dict(zip(program.graph_signature.user_outputs, run_in_float64(program, inputs), strict=True))
    np.savez(directory / EXPECTED_FILE, *(output.numpy() for output in outputs.values() if output is not None))


def check_architecture(executable: str, directory: Path) -> tuple[str, str]:
    """Returns the outcome, and the maximum error relative to the RMS or the reason for a failure."""
    with tempfile.TemporaryDirectory() as temp_directory:
        output_path = Path(temp_directory) / "out.npz"
        process_result = subprocess.run(
            [executable, "run", PROGRAM_FILE, "--exact", "--inputs", INPUTS_FILE, "-o", output_path],
            cwd=directory,
            capture_output=True,
            text=True,
            check=False,
        )
        if process_result.returncode != 0:
            message = process_result.stderr.strip()
            return "unsupported" if "not supported" in message else "failed", message
        pairs = list(zip(np.load(output_path).values(), np.load(directory / EXPECTED_FILE).values(), strict=True))
    if any(actual.shape != expected.shape for actual, expected in pairs):
        return "differs", "an output has another shape"
    error = np.max([np.abs(actual - expected).max() / np.sqrt(np.mean(expected**2)) for actual, expected in pairs])
    return "matches" if error <= MAX_RELATIVE_ERROR else "differs", f"{error:.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    tool.add_tool_option(parser)
    arguments = parser.parse_args()

    architectures = [name for name in ARCHITECTURES if name.startswith(arguments.only)]
    if not architectures:
        parser.error("--only must be a prefix of an architecture, such as timm/ or transformers/llama")
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    print_header("architecture", "outcome", "max error / RMS, or reason")
    for architecture in architectures:
        directory = arguments.models / "architectures" / architecture
        try:
            if not (directory / EXPECTED_FILE).exists():
                export_architecture(architecture, directory)
        except Exception as error:
            outcome, detail = "not exported", f"{type(error).__name__}: {error}".partition("\n")[0]
        else:
            outcome, detail = check_architecture(arguments.tool, directory)
        counts[architecture.partition("/")[0], outcome] += 1
        print_row([architecture, outcome, detail])
    print()
    for (library, outcome), count in sorted(counts.items()):
        print(f"{library}, {outcome}: {count}")
    match_count = sum(count for (_, outcome), count in counts.items() if outcome == "matches")
    return 0 if match_count >= MIN_PASS_FRACTION * len(architectures) else 1


if __name__ == "__main__":
    sys.exit(main())
