"""Saved recordings, and the errors of checkpoints that occur before transformers runs. These tests need no PyTorch."""

import json
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.assertions import assert_has_diagnostic, assert_no_diagnostic
from support.decoders import build_decoder
from support.harness import run_for_report, run_model_file, run_tensorblame, save_model
from support.model_cache import create_snapshot_directory, move_to_blobs, replace_with_link
from support.pt2_archives import TensorName, make_graph, make_node, make_tensor_meta

INPUT = np.float32([[1, -2, 0.5]])
STORED = {"a": np.arange(9, dtype=np.float16).reshape(3, 3), "b": -np.arange(3, dtype=np.float16)}
SEGMENTS = [["a", 3, 6], ["b", 0, 3]]
WEIGHT = np.float32([*STORED["a"][1:], STORED["b"]])


def write_recording(directory, weight_location=None, stored=STORED, row_count=3, **manifest_fields):
    """Records logits = linear(x, weight), and a random operator whose result is unused."""
    nodes = [
        make_node("aten.rand_like.default", "unused", self=TensorName("x")),
        make_node("aten.linear.default", "linear", input=TensorName("x"), weight=TensorName("weight")),
    ]
    metas = {"x": make_tensor_meta(INPUT.shape), "weight": make_tensor_meta([row_count, 3])}
    signature = {
        "input_specs": [{"user_input": {}}, {"parameter": {}}],
        "output_specs": [{"user_output": {"user_input_name": "logits"}}],
    }
    module = {"graph": make_graph(["x", "weight"], nodes, ["linear"], metas), "signature": signature}
    tensors = {"x": {"offset": 0}, "weight": weight_location or {"segments": SEGMENTS}}
    directory.mkdir()
    (directory / "program.json").write_text(json.dumps({"schema_version": {"major": 8}, "graph_module": module}))
    manifest = {"version": 1, "description": "a test", "tensors": tensors} | manifest_fields
    (directory / "pytorch_recording.json").write_text(json.dumps(manifest))
    (directory / "constants.bin").write_bytes(INPUT.tobytes())
    save_file(stored, directory / "weights-1.safetensors")
    return directory


def assert_usage_error(message, *arguments):
    process_result = run_tensorblame(*arguments)
    assert process_result.returncode == 2, process_result.stdout
    assert message in " ".join(process_result.stderr.split())


def test_recording_runs_on_its_own_inputs(tmp_path):
    recording = write_recording(tmp_path / "model")
    for inputs in ({}, {"x": INPUT}, {"x": np.float64(INPUT)}):
        np.testing.assert_array_equal(run_model_file(tmp_path, recording, **inputs)["logits"], INPUT @ WEIGHT.T)
    report = run_for_report(tmp_path, "check", recording, "--seed", 5)
    assert (report["status"], len(report["samples"])) == (0, 1)
    assert run_for_report(tmp_path, "inspect", recording)["unsupported"] == []


def test_large_weight_is_concatenated_on_demand(tmp_path):
    random = np.random.default_rng(0)
    stored = {name: random.integers(-8, 8, (200_001, 3)).astype(np.float16) for name in "ab"}
    segments = [["b", 0, 600_003], ["a", 3, 0], ["a", 3, 600_000]]
    recording = write_recording(tmp_path / "model", {"segments": segments}, stored, row_count=400_001)
    expected = INPUT @ np.concatenate([stored["b"], stored["a"][1:]]).T
    np.testing.assert_array_equal(run_model_file(tmp_path, recording)["logits"], expected)


def test_other_inputs_are_rejected(tmp_path):
    np.savez(tmp_path / "inputs.npz", x=INPUT + 1)
    arguments = ("check", write_recording(tmp_path / "model"), "--inputs", tmp_path / "inputs.npz")
    assert_usage_error('valid only for its own input "x"', *arguments)


def test_missing_weight_is_unchecked(tmp_path):
    incomplete = write_recording(tmp_path / "incomplete", {"is_missing": True})
    report = run_for_report(tmp_path, "diff", incomplete, write_recording(tmp_path / "model"))
    assert report["verdict"] == "inconclusive"
    assert "does not contain this weight" in " ".join(report["text"].split())


def test_unloaded_tensors_are_a_note(tmp_path):
    complete = write_recording(tmp_path / "complete")
    partial = write_recording(tmp_path / "partial", unloaded_tensors=["head.bias"])
    notes = run_for_report(tmp_path, "diff", complete, partial)["diagnostics"]["notes"]
    assert_has_diagnostic(notes, "tensors_not_loaded", model=str(partial), tensors=["head.bias"])
    assert_no_diagnostic(notes, "tensors_not_loaded", model=str(complete))
    assert_usage_error("type must be string", "check", write_recording(tmp_path / "corrupt", unloaded_tensors=[1]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight_location": {"segments": [["a", 3, 9]]}}, "18 bytes at offset 6 are out of bounds for 18 bytes"),
        ({"weight_location": {"segments": [["a", -1, 9]]}}, "negative size"),
        ({"weight_location": {"segments": [["a", 0, 6]]}}, "out of bounds for a storage of 6 elements"),
        ({"weight_location": {"segments": [["c", 0, 9]]}}, 'no safetensors file contains "c"'),
        ({"weight_location": {"segments": []}}, "the list of segments is empty"),
        ({"weight_location": {"offset": 4}}, "36 bytes at offset 4 are out of bounds"),
        ({"weight_location": {"offset": "0"}}, "pytorch_recording.json: type must be number"),
        ({"weight_location": {"offset": 1e300}}, "expected an integer, got 1e+300"),
        ({"weight_location": {"segments": [["a", 0.5, 9]]}}, "expected an integer, got 0.5"),
        ({"stored": STORED | {"b": np.int16([1, 2, 3])}}, 'expected float32 in "b", got int16'),
        ({"version": 2}, "recording version 2 is not supported"),
    ],
)
def test_corrupt_recording_is_rejected(tmp_path, options, message):
    assert_usage_error(message, "inspect", write_recording(tmp_path / "model", **options))


@pytest.fixture
def checkpoint(tmp_path):
    (directory := tmp_path / "checkpoint").mkdir()
    (directory / "config.json").write_text('{"model_type": "llama"}')
    save_file(STORED, directory / "model.safetensors")
    return directory


def test_weights_outside_the_directory_are_rejected(tmp_path, checkpoint):
    save_file(STORED, tmp_path / "outside.safetensors")
    for path in checkpoint / "model.safetensors", write_recording(tmp_path / "model") / "weights-1.safetensors":
        path.unlink()
        path.symlink_to(tmp_path / "outside.safetensors")
        assert_usage_error("links outside the model's directory", "inspect", path.parent)


# If this Python is reported as missing, the directory has passed validation.
ABSENT_PYTHON = ("--python", "absent-python")


@pytest.mark.parametrize(
    "name", ["config.json", "merges.txt", "spiece.model", "tokenizer.model.v3", "additional_chat_templates/a.jinja"]
)
def test_configuration_links_stay_inside_the_directory(tmp_path, checkpoint, name):
    (path := checkpoint / name).parent.mkdir(exist_ok=True)
    path.write_text("{}")
    (checkpoint / "logs").symlink_to(tmp_path)
    replace_with_link(path, target := checkpoint / "store/file")
    assert_usage_error("cannot start absent-python", "check", checkpoint, *ABSENT_PYTHON)
    replace_with_link(target, tmp_path / "outside")
    assert_usage_error(f"{name}: this file links outside the model's directory", "check", checkpoint, *ABSENT_PYTHON)


@pytest.mark.parametrize("moved_path", [None, "blobs", "blobs/etag2"])
def test_snapshot_links_only_to_its_own_blobs(tmp_path, checkpoint, moved_path):
    (checkpoint / "tokenizer.model").write_text("")
    snapshot = checkpoint.replace(create_snapshot_directory(tmp_path / "cache"))
    move_to_blobs(snapshot)
    if moved_path == "blobs":
        replace_with_link(snapshot.parents[1] / "blobs", tmp_path / "cache/models--other/blobs")
    elif moved_path:
        (snapshot.parents[1] / moved_path).unlink()
        (snapshot.parents[1] / moved_path).symlink_to(__file__)
    message = "links outside the model's directory" if moved_path else "cannot start absent-python"
    assert_usage_error(message, "check", snapshot, *ABSENT_PYTHON)


@pytest.mark.parametrize("name", ["tokenizer.json", "genai_config.json"])
def test_files_beside_an_export_stay_inside_its_directory(tmp_path, name):
    (directory := tmp_path / "export").mkdir()
    (directory / name).write_text("{}")
    replace_with_link(directory / name, tmp_path / "outside")
    arguments = ("check", save_model(directory, "model.onnx", build_decoder()), "--prompt", "text", *ABSENT_PYTHON)
    assert_usage_error(f"{name}: this file links outside the model's directory", *arguments)


def test_pickled_checkpoint_is_rejected(checkpoint):
    (checkpoint / "model.safetensors").rename(checkpoint / "pytorch_model.bin")
    assert_usage_error("the weights are pickled", "inspect", checkpoint)


@pytest.mark.parametrize(
    ("torch_source", "options", "message"),
    [
        ("raise ModuleNotFoundError('no torch')", [], "-m pip install torch 'transformers>=5' pillow`"),
        ("import os; print('last words', flush=True); os.abort()", [], "(signal 6); it last printed: last words"),
        ("import time; time.sleep(60)", ["--timeout", "0.5"], "the recorder did not finish within 0.5 s"),
    ],
)
def test_recorder_failure_is_reported(tmp_path, monkeypatch, checkpoint, torch_source, options, message):
    (tmp_path / "torch.py").write_text(torch_source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert_usage_error(message, "inspect", checkpoint, "--python", sys.executable, *options)


@pytest.mark.parametrize("option", ["--image", "--audio", "--save-recording"])
def test_checkpoint_option_needs_a_checkpoint(work_directory, option):
    assert_usage_error(f"{option} needs a Hugging Face checkpoint", "check", "a.onnx", option, "x.npy")


def test_rewrite_rejects_a_checkpoint(tmp_path, checkpoint):
    arguments = ("rewrite", checkpoint, "--rule", "Relu(x) => x", "-o", tmp_path / "out.onnx")
    assert_usage_error("does not accept a checkpoint", *arguments)
