"""Encoders for .npy and .npz files, and an identity model that round-trips tensors."""

import io
import zipfile

import numpy as np
from onnx import helper

from support.harness import run_tensorblame, save_model

ARRAY = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 5


def build_identity_model(names=("x",), dtype=ARRAY.dtype):
    """Builds a model whose outputs are its inputs."""
    values = [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None) for name in names]
    return helper.make_model(helper.make_graph([], "g", values, values), opset_imports=[helper.make_opsetid("", 18)])


def run_with_inputs(directory, inputs, model=None, **options):
    path = save_model(directory, "model.onnx", model or build_identity_model())
    return run_tensorblame("run", path, "--inputs", inputs, "-o", directory / "out.npz", **options)


def round_trip_inputs(directory, inputs, model=None):
    process_result = run_with_inputs(directory, inputs, model)
    assert process_result.returncode == 0, process_result.stderr
    with np.load(directory / "out.npz") as outputs:
        return dict(outputs)


def encode_npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def encode_npz(content, compression=zipfile.ZIP_STORED, zip64=False):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive, archive.open("x.npy", "w", force_zip64=zip64) as entry:
        entry.write(content)
    return file.getvalue()
