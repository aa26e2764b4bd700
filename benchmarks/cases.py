"""Layout of the model directory that models.py writes and the benchmarks read."""

import argparse
import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

INPUTS_FILE = "inputs.npz"
EXPECTED_FILE = "expected.npz"
MANIFEST_FILE = "cases.json"


@dataclass(frozen=True)
class Case:
    """Two model files in one directory. `culprits` names one faulty node per fault location; it is empty if there is no
    fault.
    """

    name: str
    reference: str
    candidate: str
    culprits: list[str]
    is_compressed: bool = False  # if true, `precision` is a valid verdict for a fault-free pair


def write_cases(directory: Path, cases: list[Case]) -> None:
    (directory / MANIFEST_FILE).write_text(json.dumps([asdict(case) for case in cases], indent=2) + "\n")


def read_cases(directory: Path) -> list[Case]:
    return [Case(**fields) for fields in json.loads((directory / MANIFEST_FILE).read_text())]


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", type=Path, help="the output directory of models.py")
    parser.add_argument("--only", default="", metavar="PREFIX", help="select the cases whose names start with PREFIX")


def select_cases(root_directory: Path, prefix: str) -> list[tuple[str, Path, Case]]:
    """Returns (label, directory, case) for each case whose label, DIRECTORY/NAME, starts with `prefix`."""
    selected_cases = [
        (label, manifest_path.parent, case)
        for manifest_path in sorted(root_directory.glob(f"*/{MANIFEST_FILE}"))
        for case in read_cases(manifest_path.parent)
        if (label := f"{manifest_path.parent.name}/{case.name}").startswith(prefix)
    ]
    if not selected_cases:
        sys.exit(f"no case matches {root_directory / prefix}*: check --only, or run models.py first")
    return selected_cases
