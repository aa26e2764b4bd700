"""Imports the support package and defines shared fixtures."""

import sys
from pathlib import Path

import numpy as np
import pytest

pytest.register_assert_rewrite("support")

from support.coreml_files import LINEAR_WEIGHT  # noqa: E402
from support.harness import save_model  # noqa: E402
from support.models import UNARY_INPUT, build_unary_model  # noqa: E402

# pytest adds tests/ to sys.path to load this file. Remove it, or `import torch` finds tests/torch when PyTorch is not
# installed. The support package stays importable through sys.modules.
sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent)]


@pytest.fixture
def work_directory(tmp_path, monkeypatch):
    """Changes to a temporary directory that contains a.onnx and x.npy."""
    save_model(tmp_path, "a.onnx", build_unary_model())
    np.save(tmp_path / "x.npy", UNARY_INPUT)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def linear_package(tmp_path_factory):
    """The path of an .mlpackage equivalent to LINEAR_PROGRAM."""
    # Imported here because the browser tests' environment has no coremltools.
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb

    @mb.program(input_specs=[mb.TensorSpec((1, 4))], opset_version=ct.target.iOS17)
    def build_program(x):
        x_fp16 = mb.cast(x=x, dtype="fp16")
        return mb.linear(x=x_fp16, weight=LINEAR_WEIGHT, bias=np.float16([0.5, -1, 2]), name="y")

    path = tmp_path_factory.mktemp("package") / "m.mlpackage"
    ct.convert(build_program, minimum_deployment_target=ct.target.iOS17, skip_model_load=True).save(str(path))
    return path
