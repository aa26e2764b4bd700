"""Runs the measurements of docs/benchmarks.md (speed) or docs/accuracy.md, one section at a time."""

import argparse
import shlex
import subprocess
import sys
import time
from pathlib import Path

from tool import add_tool_option

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]

# The commands of each section, in order. A section is skipped if an option that it references is not set.
SECTIONS_BY_PAGE = {
    "speed": {
        "passes": ["models.py {models} --only speed", "passes.py {models} --tool {tool}"],
        "workloads": ["workloads.py {models} --tool {tool}"],
        "peers": ["models.py {models} --only speed", "speed.py {models} --tool {tool}"],
        "pytorch": ["pytorch.py {models} --only bert --parts sbs verify --tool {tool}"],
        "llm": ["checkpoint_cost.py {models} --tool {tool}"],
        "scale": ["scale.py {models} --tool {tool}"],
        "python": ["models.py {models} --only speed", "bindings.py {models} --tool {tool}"],
        "html": ["pages.py --tool {tool}"],
        "repair": [
            "repair_models.py {models}",
            "repair.py {models} --only speed --tool {tool}",
            "repair.py {models} --only size --tool {tool}",
        ],
        "suite": ["suite.py --only overhead --tool {tool}"],
        "coreml": ["coreml_large.py {programs} --tool {tool}"],
        "tflite": [
            "converted.py {models} --only resnet18 minilm whisper_tiny --converters tflite_float32 --build-only",
            "tflite_cost.py {models} --tool {tool}",
        ],
    },
    "accuracy": {
        "conformance": ["../tests/conformance/onnx_conformance.py --tool {tool}"],
        "random": [
            "../tests/conformance/differential.py 10000 --tool {tool}",
            "../tests/torch/random_programs.py --count 1000 --tool {tool}",
            "../tests/torch/mixed_types.py --count 1500 --tool {tool}",
        ],
        "architectures": ["architectures.py {models} --tool {tool}"],
        "checkpoints": ["checkpoints.py --tool {tool}"],
        "pretrained": ["pretrained.py {models} --tool {tool}", "mutants.py {models} --tool {tool}"],
        "converted": ["converted.py {models} --split all --check --tool {tool}"],
        "exporters": ["models.py {models} --only accuracy", "accuracy.py {models} --tool {tool}"],
        "pytorch": ["pytorch.py {models} --parts exact diff --tool {tool}"],
        "coreml": ["coreml_models.py {models} --seed 2", "accuracy.py {models} --set coreml --tool {tool}"],
        "runtimes": ["models.py {models} --only runtimes", "runtimes.py {models} --python {runtimes} --tool {tool}"],
        "ops": ["ops.py {tables}/clip-train.pasted.txt {tables}/clip-train.markdown.md --tool {tool}"],
        "suite": ["suite.py --only planted resume dask --seed 2 --tool {tool}"],
        "repair": [
            "repair_models.py {models}",
            "repair.py {models} --only repairs --tool {tool}",
            "repair.py {models} --only rewrite --tool {tool}",
        ],
    },
}


def run_script(command_template: str, options: dict[str, object]) -> bool:
    script, *script_arguments = (argument.format_map(options) for argument in shlex.split(command_template))
    return (
        subprocess.run(
            [sys.executable, REPOSITORY_ROOT / "benchmarks" / script, *script_arguments], check=False
        ).returncode
        == 0
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", choices=SECTIONS_BY_PAGE)
    parser.add_argument("models", type=Path, help="the model directory; missing models are built")
    add_tool_option(parser)
    parser.add_argument("--only", nargs="+", metavar="SECTION", help="default: all")
    parser.add_argument("--programs", type=Path, metavar="DIR", help="large Core ML programs; see coreml_large.py")
    parser.add_argument("--tables", type=Path, metavar="DIR", help="directory with CLIP's two variation tables")
    parser.add_argument(
        "--runtimes", type=Path, metavar="PYTHON", help="interpreter with ONNX Runtime, OpenVINO and IREE"
    )
    options = vars(parser.parse_args())
    sections = SECTIONS_BY_PAGE[options["page"]]
    if unknown_sections := set(options["only"] or []) - sections.keys():
        parser.error(f"--only must be among {', '.join(sections)}, got {', '.join(sorted(unknown_sections))}")

    failed_sections = []
    for section_name in options["only"] or sections:
        print(f"\n## {section_name}\n", flush=True)
        command_templates, start_time = sections[section_name], time.perf_counter()
        if missing_options := [
            key for key, value in options.items() if value is None and f"{{{key}}}" in " ".join(command_templates)
        ]:
            print(f"Skipped: --{missing_options[0]} is not set.")
            continue
        if not all([run_script(command_template, options) for command_template in command_templates]):
            failed_sections.append(section_name)
        print(f"\nElapsed time: {time.perf_counter() - start_time:.0f} s.", flush=True)
    print(
        f"\nMissed a target: {', '.join(failed_sections)}."
        if failed_sections
        else "\nEvery section that ran met its targets."
    )
    return 1 if failed_sections else 0


if __name__ == "__main__":
    sys.exit(main())
