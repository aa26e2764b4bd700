"""Regenerates the tables in docs/diagnostics.md from the C++ sources: python tools/list_diagnostics.py"""

import re
from dataclasses import dataclass
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE = REPOSITORY_ROOT / "docs/diagnostics.md"
# The generated sections replace everything from this heading on.
TABLES_HEADING = "\n## Codes\n"
# The directories of src that declare diagnostics, in page order.
SECTION_TITLES = {
    "root_cause": "Graph and weight faults",
    "constants": "Wrong constants",
    "input_search": "Differences that the samples do not reach",
    "precision": "Precision",
    "runtime_verification": "Runtimes and traces",
    "activation_matching": "Output matching",
    "pipelines": "`diff`, `check` and `compare`",
    "generation": "Caches and decode steps",
    "graph": "Invalid nodes",
    "inputs": "Inputs",
    "core": "Gates, accepted differences and shared codes",
    "operator_tests": "`ops`",
    "mixed_precision": "`fix` and `check --precision`",
    "triage": "`suite`",
}

STRING_LITERAL = r'"(?:[^"\\]|\\.)*"'
SPEC_PATTERN = re.compile(r"constexpr\s+DiagnosticSpec<([^>]*)>\s+(k\w+)\s*\{([^}]*)\}")
TEMPLATE_PATTERN = re.compile(rf"\{{\s*(k\w+),((?:\s*{STRING_LITERAL})+)\s*\}}")


@dataclass
class DiagnosticSpec:
    constant_name: str
    code: str
    field_types: dict[str, str]


def parse_string_literals(source: str) -> list[str]:
    return [re.sub(r'\\(["\\])', r"\1", literal[1:-1]) for literal in re.findall(STRING_LITERAL, source)]


def parse_specs(source: str) -> list[DiagnosticSpec]:
    """Returns the `DiagnosticSpec` constants that the header `source` declares."""
    specs = []
    for type_list, constant_name, arguments in SPEC_PATTERN.findall(source):
        code, *field_names = parse_string_literals(arguments)
        type_names = re.findall(r"\w+", type_list.lower())
        specs.append(DiagnosticSpec(constant_name, code, dict(zip(field_names, type_names, strict=True))))
    return specs


def parse_templates(source: str) -> dict[str, str]:
    """Returns the message templates in `source`, keyed by the name of the `DiagnosticSpec` constant."""
    return {name: "".join(parse_string_literals(literals)) for name, literals in TEMPLATE_PATTERN.findall(source)}


def format_row(spec: DiagnosticSpec, template: str) -> str:
    fields = ", ".join(
        f"`{name}`" if type_name == "text" else f"`{name}` ({type_name})"
        for name, type_name in spec.field_types.items()
    )
    text = re.sub(r"\{(\w+):[^}]*\}", r"{\1}", template).replace("|", r"\|")  # omits the format specifiers
    return f"| `{spec.code}` | {fields} | {text} |"


def generate_page() -> str:
    specs_by_directory = {
        path.parent.name: parse_specs(path.read_text()) for path in (REPOSITORY_ROOT / "src").rglob("diagnostics.h")
    }
    if untitled_directories := specs_by_directory.keys() - SECTION_TITLES.keys():
        raise ValueError(f"SECTION_TITLES has no entry for {sorted(untitled_directories)}")
    template_paths = (REPOSITORY_ROOT / "src/report/messages").glob("*_messages.cpp")
    templates = parse_templates("".join(path.read_text() for path in template_paths))
    constant_names = {spec.constant_name for specs in specs_by_directory.values() for spec in specs}
    if unmatched_names := constant_names ^ templates.keys():
        raise ValueError(f"each of {sorted(unmatched_names)} must have both a DiagnosticSpec and a MessageTemplate")

    sections = [PAGE.read_text().partition(TABLES_HEADING)[0] + TABLES_HEADING]
    for directory, title in SECTION_TITLES.items():
        rows = "\n".join(format_row(spec, templates[spec.constant_name]) for spec in specs_by_directory[directory])
        sections.append(f"### {title}\n\n| code | fields | text |\n|---|---|---|\n{rows}\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(generate_page())
