"""Fixtures shared by the tests of the runtimes."""

import os
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def select_default_python(monkeypatch):
    """Makes this interpreter, which has NumPy, the one that records llama.cpp."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
