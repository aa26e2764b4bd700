"""Parses the code examples in a documentation page. The info string of a code fence selects the kind:

sh                 commands, each of which must exit with status 0
console            commands prefixed by "$ ", each followed by its expected output
python             code; a following `text` block is its expected output
json title=NAME    in any language: a file that a later example uses

In expected output, "..." matches any text and a number matches any number. All other text must match exactly.
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md"))]

BLOCK_PATTERN = re.compile(r"^( *)```(\w*)(?: title=(\S+))?[^\n]*\n(.*?)^\1```", re.M | re.S)
COMMAND_PATTERN = r"(?:.*\\\n)*.+"
NAME_OR_NUMBER_PATTERN = re.compile(r'("[^"\s]*")|(?<![\w.])-?\d+(?:[,.]\d+)*(?:e[-+]?\d+)?%?')
EXIT_STATUS_BY_PREFIX = {
    **dict.fromkeys(["identical", "rounding"], 0),
    **dict.fromkeys(["precision", "defect", "FAIL:", "FAILED"], 1),
    "tensorblame:": 2,
    "inconclusive": 3,
}


@dataclass
class Example:
    kind: str  # "command", "python", "file", or the language of any other block
    code: str
    expected_output: str = ""
    name: str = ""

    @property
    def expected_exit_status(self):
        """The exit status that corresponds to the first verdict in the expected output."""
        if self.kind != "command":
            return 0
        prefixes = (line.partition(" ")[0] for line in self.expected_output.splitlines())
        return next((EXIT_STATUS_BY_PREFIX[prefix] for prefix in prefixes if prefix in EXIT_STATUS_BY_PREFIX), 0)


def parse_examples(text):
    examples = []
    for _, language, name, body in BLOCK_PATTERN.findall(text):
        if name:
            examples.append(Example("file", body, name=name))
        elif language == "sh":
            examples += [Example("command", line) for line in re.findall(COMMAND_PATTERN, body)]
        elif language == "console" and body.startswith("$ "):
            examples += [
                Example("command", *pair)
                for pair in re.findall(rf"^\$ ({COMMAND_PATTERN})\n((?:(?!\$ ).*\n)*)", body, re.M)
            ]
        elif language == "text" and examples and examples[-1].kind == "python" and not examples[-1].expected_output:
            examples[-1].expected_output = body
        else:
            examples.append(Example(language, body))
    return examples


def mask_numbers(text):
    return " ".join(NAME_OR_NUMBER_PATTERN.sub(lambda match: match[1] or "#", text).split())


def find_missing_fragment(expected_output, actual_output):
    """Returns the first fragment of `expected_output` that is missing from `actual_output`, or None."""
    remaining = mask_numbers(actual_output)
    for fragment in filter(str.strip, expected_output.split("...")):
        _, matches, remaining = remaining.partition(mask_numbers(fragment))
        if not matches:
            return fragment
    return None
