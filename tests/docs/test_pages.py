"""Runs every example in README.md and docs/ against the tensorblame package installed in this environment.

tools/test_manual.sh creates the environment. Each page's examples run in order, in a temporary directory with the files
from sample_files.py that the page references. Pages in docs/examples/ start with an empty directory.
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sample_files
import tensorblame
from code_blocks import PAGES, ROOT, Example, find_missing_fragment, parse_examples

BUILD_STEP_REASON = "It builds or installs the project, as CI has done already."
# Page -> {code prefixes of skipped examples: reason}.
SKIPPED_EXAMPLES = {
    "README.md": {
        ("tools/",): BUILD_STEP_REASON,
        ("tensorblame diff tiny-phi3",): "It needs llama.cpp's converter; benchmarks/gguf_architectures.py runs it.",
    },
    "docs/building.md": {("",): BUILD_STEP_REASON},
    "docs/examples/README.md": {("pip install", "sudo apt-get"): BUILD_STEP_REASON},
    "docs/accuracy.md": {("",): "The benchmarks take hours and gigabytes."},
    "docs/benchmarks.md": {("",): "The benchmarks take hours and gigabytes."},
    "docs/gguf.md": {("",): "It needs llama.cpp and a pretrained model; tests/runtimes runs the same commands."},
    "docs/llm.md": {("pip install", "tensorblame diff SmolLM2"): "It needs pretrained models and their exports."},
    "docs/python.md": {("find_package",): "It is a part of examples/cpp, which tests/integration/api builds."},
    "docs/runtimes.md": {('{"schema_version"',): "It is what an adapter receives; tests/torch runs such graphs."},
    "docs/suite.md": {
        ("pip install", "dask ", "tensorblame suite /shared"): "It needs a cluster; tests/runtimes has a local one."
    },
}


def load_examples(page):
    return parse_examples((ROOT / page).read_text())


def select_runnable_examples(page):
    skipped_prefixes = tuple(prefix for prefixes in SKIPPED_EXAMPLES.get(page, {}) for prefix in prefixes)
    return [example for example in load_examples(page) if not example.code.startswith(skipped_prefixes)]


@pytest.fixture
def clean_environment(tmp_path, monkeypatch):
    """Changes to an empty directory and activates the virtual environment."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin", prepend=os.pathsep)
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    yield
    for large_file in [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size > 1 << 20]:
        large_file.unlink()  # pytest retains recent temporary directories


def run_example(example, variables):
    """Runs `example` and returns its exit status and output."""
    if example.kind == "file":
        Path(example.name).write_text(example.code)
        return 0, ""
    if example.kind == "python":
        with contextlib.redirect_stdout(io.StringIO()) as actual_output:
            exec(example.code, variables)
        return 0, actual_output.getvalue()
    shell = ["bash", "-o", "pipefail", "-c", example.code]
    process_result = subprocess.run(
        shell, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600, check=False
    )
    return process_result.returncode, process_result.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if select_runnable_examples(page)])
def test_page_examples_produce_documented_output(page, clean_environment):
    examples = select_runnable_examples(page)
    if not page.startswith("docs/examples/"):
        sample_files.copy_referenced_files("\n".join(example.code for example in examples))
    variables = {"__name__": "__main__"}
    for example in examples:
        print(f"$ {example.code}")
        status, actual_output = run_example(example, variables)
        print(actual_output)
        assert status == example.expected_exit_status, example.code
        if missing := find_missing_fragment(example.expected_output, actual_output):
            pytest.fail(f"Expected fragment:\n{missing}\nActual output:\n{actual_output}", pytrace=False)


def test_installed_package_is_under_test(clean_environment):
    assert Path(tensorblame.__file__).is_relative_to(sys.prefix)
    assert shutil.which("tensorblame") == f"{sys.prefix}/bin/tensorblame"


def test_every_code_block_is_run_or_skipped():
    for page in PAGES:
        examples = select_runnable_examples(page)
        for index, example in enumerate(examples):
            is_used = example.kind == "file" and any(
                example.name in later_example.code for later_example in examples[index + 1 :]
            )
            assert example.kind in ("command", "python") or is_used, (
                f"{page}: code block is neither run nor skipped\n{example.code}"
            )


def test_skip_list_has_no_stale_entries():
    for page, reasons in SKIPPED_EXAMPLES.items():
        for prefix in (prefix for prefixes in reasons for prefix in prefixes):
            assert prefix in [example.code[: len(prefix)] for example in load_examples(page)], page


def test_changed_verdict_or_node_is_detected():
    expected_output = 'defect   off by 42%\n...\n1. graph   Softmax "softmax_1"   layers.0\n'
    actual_output = 'defect   off by 4.1e-05\nmore\n1. graph   Softmax\n "softmax_1"   layers.0, and more'
    assert find_missing_fragment(expected_output, actual_output) is None
    for old, new in [("defect", "rounding"), ("softmax_1", "softmax_2"), ("Softmax", "Add"), ("layers.0", "layers.1")]:
        assert find_missing_fragment(expected_output, actual_output.replace(old, new))
    assert Example("command", "", expected_output).expected_exit_status == 1
