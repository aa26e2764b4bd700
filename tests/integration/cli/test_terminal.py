"""Terminal output: colour, progress and escaping."""

import contextlib
import os
import pty
import subprocess

import pytest
from support.harness import EXECUTABLE, run_tensorblame, save_model
from support.models import build_long_running_model, build_unary_model

ESCAPE_SEQUENCE_NAME = "\x1b]0;title\x07\n"


@contextlib.contextmanager
def start_on_terminal(*args, **environment):
    """Yields the process and a function that reads its pseudoterminal until `marker` appears."""
    controller, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | environment

    def read_until(marker):
        received = b""
        while marker not in received:
            received += os.read(controller, 4096)  # raises once the process has exited
        return received

    with subprocess.Popen([EXECUTABLE, *args], stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        try:
            yield process, read_until
        finally:
            process.kill()
            os.close(controller)


@pytest.mark.parametrize(
    ("environment", "expects_colour"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_terminal_colour_follows_environment(work_directory, environment, expects_colour):
    with start_on_terminal("inspect", "a.onnx", **environment) as (_, read_until):
        assert (b"\x1b[" in read_until(b"supported")) == expects_colour


def test_long_run_shows_progress_on_terminal(work_directory):
    save_model(work_directory, "b.onnx", build_long_running_model())
    with start_on_terminal("run", "b.onnx", "-o", "out.npz", "--threads", "1") as (_, read_until):
        assert read_until(b"%  running").startswith(b"\r")


@pytest.mark.parametrize("command_line", ["inspect b.onnx", "run b.onnx -o out.npz", "diff a.onnx b.onnx"])
def test_control_characters_in_names_are_escaped(work_directory, command_line):
    model = build_unary_model("acme.Warp")
    model.graph.node[0].name = ESCAPE_SEQUENCE_NAME
    save_model(work_directory, "b.onnx", model)
    process_result = run_tensorblame(*command_line.split())
    assert r"\x1b]0;title\x07\x0a" in process_result.stdout + process_result.stderr
    assert "\x1b" not in process_result.stdout + process_result.stderr
