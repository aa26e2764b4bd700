"""Times each command on a minimal model, and on synthetic models at scale 1 and scale 10."""

import argparse
import sys
from pathlib import Path

import onnx

from cases import add_model_arguments
from families import MODEL_FAMILIES, build_chain
from measure import GIB, Measurement, measure_command, print_header, print_row
from tool import add_tool_option

MAX_TIME_GROWTH = 11
MAX_STARTUP_SECONDS = 0.03
# The arguments and the expected exit codes of each command.
COMMANDS = {
    "diff": ("diff reference.onnx candidate.onnx --json report.json", (1,)),
    "report": ("report report.json --html report.html", (0, 1)),
    "check": ("check reference.onnx", (0,)),
    "run": ("run reference.onnx --exact -o out.npz", (0,)),
    "inspect": ("inspect reference.onnx", (0,)),
    "ops": ("ops reference.onnx", (0,)),
    "fix": ("fix reference.onnx --precision fp16 -o fixed.onnx", (0,)),
}


def measure_fastest_run(executable: str, command: str, directory: Path, repeat_count: int) -> Measurement:
    command_line, exit_codes = COMMANDS[command]
    arguments = [directory / argument if "." in argument else argument for argument in command_line.split()]
    return min(
        (measure_command([executable, *arguments], exit_codes) for _ in range(repeat_count)),
        key=lambda measurement: measurement.seconds,
    )


def check_startup_time(executable: str, directory: Path) -> bool:
    directory.mkdir(parents=True, exist_ok=True)
    onnx.save(build_chain(20), directory / "reference.onnx")
    onnx.save(build_chain(20, [2]), directory / "candidate.onnx")
    seconds = {"--help": min(measure_command([executable, "--help"]).seconds for _ in range(10))}
    seconds |= {command: measure_fastest_run(executable, command, directory, 10).seconds for command in COMMANDS}
    print_header("20 nodes", *(f"`{command}`" for command in seconds))
    print_row(["ms", *(f"{1e3 * duration:.0f}" for duration in seconds.values())])
    return max(seconds.values()) < MAX_STARTUP_SECONDS


def prepare_model_pair(family_name: str, scale: int, root_directory: Path) -> Path:
    directory = root_directory / f"{family_name}-{scale}"
    if not (directory / "candidate.onnx").exists():
        directory.mkdir(parents=True, exist_ok=True)
        for name in ("reference", "candidate"):
            onnx.save(MODEL_FAMILIES[family_name].build_model(scale, name == "candidate"), directory / f"{name}.onnx")
    return directory


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    add_tool_option(parser)
    parser.add_argument("--repeats", type=int, default=2, metavar="N", help="report the fastest of N runs")
    arguments = parser.parse_args()
    root_directory = arguments.models / "scale"

    passed = check_startup_time(arguments.tool, root_directory / "tiny")
    print("\nSeconds at the base size, and the time ratio at ten times that size:\n")
    print_header("model", "base size", *(f"`{command}`" for command in COMMANDS), "GiB of `diff`")
    for name, family in MODEL_FAMILIES.items():
        if not name.startswith(arguments.only):
            continue
        directories = [prepare_model_pair(name, scale, root_directory) for scale in (1, 10)]
        measurements = [
            [measure_fastest_run(arguments.tool, command, directory, arguments.repeats) for directory in directories]
            for command in COMMANDS
        ]
        cells = [
            f"{base_run.seconds:.2f}, {scaled_run.seconds / base_run.seconds:.1f}x"
            for base_run, scaled_run in measurements
        ]
        print_row(
            [
                name,
                family.base_size,
                *cells,
                " to ".join(f"{measurement.peak_bytes / GIB:.2f}" for measurement in measurements[0]),
            ]
        )
        passed &= all(scaled_run.seconds <= MAX_TIME_GROWTH * base_run.seconds for base_run, scaled_run in measurements)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
