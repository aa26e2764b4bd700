"""Tensor files that torch.save writes."""

import argparse
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from support.harness import run_for_report, run_tensorblame
from support.tensor_files import ARRAY, build_identity_model, round_trip_inputs

X = torch.from_numpy(ARRAY)
DTYPE_NAMES = (
    "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 int64 int32 int16 int8 uint32 uint16 uint8 bool"
)


def assert_same_tensors(directory, path, tensors):
    safetensors.torch.save_file(
        {name: tensor.detach().contiguous().clone() for name, tensor in tensors.items()},
        directory / "expected.safetensors",
    )
    report = run_for_report(directory, "compare", directory / "expected.safetensors", path)
    assert report["verdict"] == "identical", report["text"]
    assert sorted(output["name"] for output in report["outputs"]) == sorted(tensors)


@pytest.mark.parametrize("protocol", [2, 4])
def test_nested_tensors_are_named_by_path(protocol, tmp_path):
    typed = {name: X.abs().to(getattr(torch, name)) for name in DTYPE_NAMES.split()}
    state = torch.nn.Linear(3, 2).state_dict()
    views, spectrum = [X.permute(2, 0, 1), X[1, 1:, ::2]], torch.complex(X, -X)[1].T
    settings = {"step": 7, "loss": 0.5, "name": "a", "size": X.shape, "device": X.device, "dtype": X.dtype, "no": None}
    content = typed | settings | {"state": state, "views": views, 3: (torch.nn.Parameter(X),), "spectrum": spectrum}
    torch.save(content, tmp_path / "saved.pt", pickle_protocol=protocol)
    nested = {"state.weight": state["weight"], "state.bias": state["bias"], "views.0": views[0], "views.1": views[1]}
    assert_same_tensors(
        tmp_path, tmp_path / "saved.pt", typed | nested | {"3.0": X, "spectrum": torch.view_as_real(spectrum)}
    )


@pytest.mark.parametrize("content", [X, (X,), {"x": X, "unused": X.to(torch.complex64)}], ids=["bare", "tuple", "dict"])
def test_saved_tensors_are_inputs(content, tmp_path):
    torch.save(content, tmp_path / "batch.pt")
    np.testing.assert_array_equal(round_trip_inputs(tmp_path, tmp_path / "batch.pt")["x"], ARRAY, strict=True)


def test_directory_of_saved_tensors_is_read(tmp_path):
    (tmp_path / "in").mkdir()
    torch.save(X, tmp_path / "in/b.pt")
    torch.save(-X, tmp_path / "in/a.pth")
    outputs = round_trip_inputs(tmp_path, tmp_path / "in", build_identity_model(["b", "a"]))
    np.testing.assert_array_equal([outputs["a"], outputs["b"]], [-ARRAY, ARRAY])


def test_sharded_checkpoint_is_read(tmp_path):
    (tmp_path / "checkpoint").mkdir()
    weight_map = {"a": "pytorch_model-00001-of-00002.bin", "b": "pytorch_model-00002-of-00002.bin"}
    for name, shard_name in weight_map.items():
        torch.save({name: X + ord(name)}, tmp_path / "checkpoint" / shard_name)
    (tmp_path / "checkpoint/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert_same_tensors(tmp_path, tmp_path / "checkpoint", {name: X + ord(name) for name in weight_map})


def test_directory_of_bin_shards_is_read_without_index(tmp_path):
    (directory := tmp_path / "checkpoint").mkdir()
    for number, name in enumerate("ab", 1):
        torch.save({name: X + number}, directory / f"pytorch_model-0000{number}-of-00002.bin")
    assert_same_tensors(tmp_path, directory, {"a": X + 1, "b": X + 2})
    (directory / "pytorch_model-00002-of-00002.bin").unlink()
    assert "1 of 2 shards are missing" in run_tensorblame("compare", directory, directory).stderr


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ({"x": X, "options": argparse.Namespace()}, {}, "calls argparse.Namespace, and pickled code is never run"),
        (X._neg_view(), {}, "resolve_neg"),
        (X, {"_use_new_zipfile_serialization": False}, "before PyTorch 1.6"),
        ({"step": 1}, {}, "contains no tensor"),
    ],
    ids=["object", "negated", "legacy", "empty"],
)
def test_unreadable_content_is_named(content, options, message, tmp_path):
    torch.save(content, tmp_path / "saved.pt", **options)
    process_result = run_tensorblame("compare", tmp_path / "saved.pt", tmp_path / "saved.pt")
    assert process_result.returncode == 2
    assert message in process_result.stderr


def test_tensors_with_indistinguishable_keys_are_rejected(tmp_path):
    torch.save({(0, 1): X, (0, 2): -X}, tmp_path / "saved.pt")
    process_result = run_tensorblame("compare", tmp_path / "saved.pt", tmp_path / "saved.pt")
    assert process_result.returncode == 2
    assert "two tensors have the name" in process_result.stderr
