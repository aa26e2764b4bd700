"""Regenerates the lists in docs/operators.md from the operator registry: python tools/list_operators.py [EXECUTABLE]"""

import json
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE = REPOSITORY_ROOT / "docs/operators.md"
DOMAIN_TITLES = {
    "ai.onnx": "ONNX",
    "com.microsoft": "ONNX Runtime's operators (`com.microsoft`)",
    "coreml": "Core ML (MIL)",
    "aten": "PyTorch (ATen)",
    "tflite": "TFLite",
    "ggml": "llama.cpp (ggml)",
}


def page(executable: str | Path) -> str:
    with tempfile.TemporaryDirectory() as temp_directory:
        json_path = Path(temp_directory) / "operators.json"
        subprocess.run([executable, "inspect", "--operators", "--json", json_path], check=True, capture_output=True)
        operators = json.loads(json_path.read_text())["operators"]
    op_types_by_domain: defaultdict[str, set[str]] = defaultdict(set)
    for operator in operators:
        op_types_by_domain[operator["domain"]].add(operator["op_type"])
    # Preserve the text before the first list.
    sections = [PAGE.read_text().partition(f"\n## {min(DOMAIN_TITLES.values())}")[0]]
    for domain in sorted(
        op_types_by_domain, key=lambda domain: (domain not in DOMAIN_TITLES, DOMAIN_TITLES.get(domain, domain))
    ):
        operator_list = " ".join(f"`{name}`" for name in sorted(op_types_by_domain[domain]))
        count_line = f"{len(op_types_by_domain[domain])} in all:"
        sections.append(
            f"## {DOMAIN_TITLES.get(domain, f'`{domain}`')}\n\n{count_line}\n\n{textwrap.fill(operator_list, 120)}\n"
        )
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(sys.argv[1] if len(sys.argv) > 1 else REPOSITORY_ROOT / "build/dev/tensorblame"))
