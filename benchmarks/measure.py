"""Runs a command in a subprocess, and measures its wall time, CPU time and peak memory."""

import os
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

GIB = 2**30

# These variables force older OpenBLAS kernels, which would slow down any tool that uses OpenBLAS.
_BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_TIMEOUT_EXIT_CODE = 124


class CommandError(Exception):
    """A measured command failed, so its measurements are invalid."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    stdout: str
    cpu_seconds: float


def measure_command(
    command: Sequence[str | Path], exit_codes: Collection[int] = (0,), timeout_seconds: float | None = None
) -> Measurement:
    environment = {name: value for name, value in os.environ.items() if name not in _BLAS_OVERRIDES}
    environment["ORT_DISABLE_TELEMETRY"] = "1"
    # A child inherits its parent's peak RSS. With GNU time as the parent, the inherited value is negligible.
    with tempfile.NamedTemporaryFile("r") as usage_file:
        timed_command = ["/usr/bin/time", "--quiet", "--format=%M %U %S", f"--output={usage_file.name}", *command]
        if timeout_seconds is not None:
            # Unlike subprocess.run, GNU timeout terminates the whole process group.
            timed_command = ["timeout", f"{timeout_seconds:g}", *timed_command]
        start_time = time.perf_counter()
        process = subprocess.run(timed_command, env=environment, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start_time
        if timeout_seconds is not None and process.returncode == _TIMEOUT_EXIT_CODE:
            raise CommandError(f"{Path(command[0]).name} timed out after {timeout_seconds:g} s")
        if process.returncode not in exit_codes:
            last_line = process.stderr.strip().rpartition("\n")[2]
            raise CommandError(f"{Path(command[0]).name} exited with {process.returncode}: {last_line}")
        peak_kibibytes, user_seconds, system_seconds = usage_file.read().split()
        cpu_seconds = float(user_seconds) + float(system_seconds)
        return Measurement(seconds, int(peak_kibibytes) * 1024, process.stdout, cpu_seconds)


def print_header(*titles: str) -> None:
    print_row(titles)
    print_row("---" for _ in titles)


def print_row(cells: Iterable[str]) -> None:
    """Prints and flushes a Markdown table row, because the next row can take minutes to compute."""
    print("|", " | ".join(cells), "|", flush=True)
