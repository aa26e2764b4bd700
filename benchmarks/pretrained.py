"""Checks that correct exports of pretrained models pass `diff` against their .pt2 and `check` on ONNX Runtime.

Models that are missing from the directory are exported first, each with one of PyTorch's two exporters.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import tool
from cases import EXPECTED_FILE, MANIFEST_FILE, Case, add_model_arguments, read_cases, write_cases
from measure import CommandError, print_header, print_row
from pytorch import PROGRAM_FILE, save_program
from runtimes import validate_runtime_report
from tolerances import TOLERANCES, compare_with_polygraphy, run_model

# Model names, grouped by exporter.
DYNAMO_MODELS = ("minilm", "distilgpt2", "flan_t5", "smollm", "resnet18", "efficientnet", "dinov2", "detr", "whisper")
TORCHSCRIPT_MODELS = (
    *("mpnet", "e5", "reranker", "distilbert", "bert_trained", "roberta", "gpt2", "t5"),
    *("resnet50_trained", "resnet50_microsoft", "vit", "wav2vec2"),
)


def export_model(name: str, directory: Path) -> None:
    from models import export_network
    from networks import NETWORK_FACTORIES

    network = NETWORK_FACTORIES[name]()
    exporter = "dynamo" if name in DYNAMO_MODELS else "torchscript"
    input_names = save_program(network, directory).graph_signature.user_inputs
    export_network(network.with_input_names(input_names), exporter, directory / f"{exporter}.onnx")
    np.savez(directory / EXPECTED_FILE, network.forward().numpy())
    write_cases(directory, [Case(exporter, PROGRAM_FILE, f"{exporter}.onnx", [])])


def evaluate_model(executable: str, directory: Path) -> bool:
    (case,) = read_cases(directory)
    baseline_cells = [
        "passes" if passed else "fails"
        for passed in compare_with_polygraphy(directory, run_model(directory / case.candidate))
    ]
    try:
        diff_report, _ = tool.run_diff(executable, directory, case)
        runtime_options = ("--runtime", "onnxruntime", "--python", sys.executable)
        check_report, _ = tool.run_check(executable, directory / case.candidate, *runtime_options)
    except CommandError as error:
        print_row([directory.name, case.name, "", "", "", str(error), *baseline_cells])
        return False
    failure = tool.validate_report(diff_report, case) or validate_runtime_report(check_report, case, has_fault=False)
    coverage = f"{check_report['checked_nodes']} of {check_report['checked_nodes'] + check_report['unchecked_nodes']}"
    print_row(
        [
            directory.name,
            case.name,
            diff_report["verdict"],
            check_report["verdict"],
            coverage,
            failure or "passed",
            *baseline_cells,
        ]
    )
    return failure is None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    tool.add_tool_option(parser)
    arguments = parser.parse_args()

    model_names = [name for name in (*DYNAMO_MODELS, *TORCHSCRIPT_MODELS) if name.startswith(arguments.only)]
    if not model_names:
        parser.error("no model's name starts with --only")
    directories = [arguments.models / "pretrained" / name for name in model_names]
    for directory in directories:
        if not (directory / MANIFEST_FILE).exists():
            export_model(directory.name, directory)
    baseline_titles = [f"Polygraphy at {tolerance:g}" for tolerance in TOLERANCES]
    print_header("model", "exporter", "`diff`", "`check`", "nodes checked", "result", *baseline_titles)
    passed_count = sum(evaluate_model(arguments.tool, directory) for directory in directories)
    print(f"\n{passed_count} of {len(directories)} passed")
    return 0 if passed_count == len(directories) else 1


if __name__ == "__main__":
    sys.exit(main())
