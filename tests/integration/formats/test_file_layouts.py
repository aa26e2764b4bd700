"""Models and tensors in the directories, shards and caches that other tools write."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from polygraphy.comparator import IterationResult, RunResults
from polygraphy.json.serde import IterationWriter
from support.assertions import assert_has_diagnostic
from support.harness import run_for_report, run_tensorblame, save_model
from support.model_cache import create_snapshot_directory, move_to_blobs, replace_with_link, write_cached_model
from support.models import build_mlp, parse_model
from support.tensor_files import ARRAY, build_identity_model, round_trip_inputs, run_with_inputs

INDEX_NAME = "model.safetensors.index.json"
WEIGHT_MAP = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
WEIGHTS = {"a": ARRAY, "b": -ARRAY}


@pytest.fixture(autouse=True)
def change_to_work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_report(*arguments):
    return run_for_report(Path(), *arguments)


def get_error_message(*arguments):
    process_result = run_tensorblame(*arguments)
    assert process_result.returncode == 2, process_result.stdout
    return process_result.stderr


def write_checkpoint(directory, weight_map=WEIGHT_MAP):
    directory.mkdir(exist_ok=True)
    for name, shard_name in WEIGHT_MAP.items():
        safetensors.numpy.save_file({name: WEIGHTS[name]}, directory / shard_name)
    (directory / INDEX_NAME).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return directory


def test_sharded_checkpoint_is_read_through_index(tmp_path):
    directory = write_checkpoint(create_snapshot_directory(tmp_path))
    (directory / "training_args.bin").write_bytes(b"not a shard")
    move_to_blobs(directory)
    np.savez("expected.npz", **WEIGHTS)
    for path in (directory, directory / INDEX_NAME):
        report = get_report("compare", "expected.npz", path)
        assert (report["verdict"], len(report["outputs"])) == ("identical", 2)
    assert "one of the inputs" in get_error_message("compare", path, path, "--json", directory / WEIGHT_MAP["b"])


def test_files_outside_shard_index_are_listed(tmp_path):
    directory = write_checkpoint(Path("checkpoint"))
    (directory / "config.json").write_text("{}")
    assert get_report("compare", directory, directory)["notes"] == []
    safetensors.numpy.save_file({"c": ARRAY}, directory / "adapter.safetensors")
    model = save_model(tmp_path, "model.onnx", build_identity_model(["a", "b"]))
    for arguments in (["compare", directory, directory], ["check", model, "--inputs", directory]):
        notes = get_report(*arguments)["diagnostics"]["notes"]
        assert_has_diagnostic(notes, "files_outside_shard_index", files=["adapter.safetensors"])


def test_missing_shard_is_rejected_with_or_without_index():
    directory = write_checkpoint(Path("checkpoint"))
    (directory / WEIGHT_MAP["b"]).unlink()
    assert f"{WEIGHT_MAP['b']} is missing" in get_error_message("compare", directory, directory)
    (directory / INDEX_NAME).unlink()
    assert "1 of 2 shards are missing" in get_error_message("compare", directory, directory)


@pytest.mark.parametrize(
    ("weight_map", "message"),
    [
        (WEIGHT_MAP | {"c": WEIGHT_MAP["a"]}, 'does not contain "c"'),
        ({"a": "./" + WEIGHT_MAP["a"], "b": WEIGHT_MAP["a"]}, '"a" is in both'),
        ({"a": "../outside.safetensors"}, "not inside the model's directory"),
        ({"a": "link.safetensors"}, "links outside"),
        ({"a": 1}, "not the index of a sharded checkpoint"),
        ({}, "lists no tensor"),
    ],
    ids=["absent tensor", "duplicate", "parent", "link", "malformed", "empty"],
)
def test_invalid_index_is_rejected(weight_map, message):
    directory = write_checkpoint(Path("checkpoint"), weight_map)
    safetensors.numpy.save_file(WEIGHTS, "outside.safetensors")
    (directory / "link.safetensors").symlink_to("../outside.safetensors")
    assert message in get_error_message("compare", directory, directory)


def test_link_to_cached_model_is_followed(tmp_path):
    Path("alias.onnx").symlink_to(write_cached_model(tmp_path, build_mlp()))
    assert get_report("diff", save_model(tmp_path, "plain.onnx", build_mlp()), "alias.onnx")["verdict"] == "identical"


@pytest.mark.parametrize("change", ["unmarked store", "linked store", "link beside store"])
def test_link_out_of_cache_is_rejected(change, tmp_path):
    model = write_cached_model(tmp_path, build_mlp())
    if change == "unmarked store":
        Path("blobs/.huggingface-shared-blobs").unlink()
    elif change == "linked store":
        replace_with_link(tmp_path / "blobs", tmp_path / "other")
    else:
        replace_with_link(model.with_name("model.onnx_data").resolve(), tmp_path / "token")
    assert "links outside" in get_error_message("check", model)


def test_directory_with_one_model_stands_for_that_model():
    Path("exported").mkdir()
    Path("exported/config.json").write_text("{}")
    Path("exported/._model.onnx").write_text("metadata")
    save_model(Path("exported"), "model.onnx", build_mlp())
    assert get_report("diff", "exported", "exported")["candidate"]["path"] == "exported/model.onnx"
    assert run_tensorblame("inspect", "exported").returncode == 0
    shutil.copy("exported/model.onnx", "exported/model_fp16.onnx")
    assert "pass one of model.onnx, model_fp16.onnx" in get_error_message("check", "exported")


def test_polygraphy_iteration_directories_are_read(tmp_path):
    with IterationWriter("inputs") as input_writer, IterationWriter("outputs") as output_writer:
        for iteration in range(2):
            x = ARRAY + iteration
            input_writer.append({"x": x})
            results = RunResults()
            for name, output in {"onnxrt": x, "trt": x + iteration}.items():
                results.append((name, [IterationResult({"x": output}, 0.1, name)]))
            output_writer.append(results)
    model = save_model(tmp_path, "model.onnx", build_identity_model())
    report = get_report("check", model, "--inputs", "inputs", "--trace", "outputs#onnx")
    assert (report["verdict"], len(report["samples"])) == ("identical", 2)
    assert [output["max_abs_diff"] for output in get_report("compare", "inputs", "outputs#trt")["outputs"]] == [0, 1]


@pytest.mark.parametrize(
    "member", [np.array(["cat"]), np.complex64([1j]), np.array([{}])], ids=["text", "complex", "object"]
)
def test_non_real_member_is_rejected_only_as_model_input(member, tmp_path):
    np.savez("unused.npz", x=ARRAY, label=member)
    np.testing.assert_array_equal(round_trip_inputs(tmp_path, "unused.npz")["x"], ARRAY)
    assert get_report("check", "model.onnx", "--inputs", "unused.npz", "--trace", "unused.npz")["status"] == 0
    process_result = run_with_inputs(tmp_path, "unused.npz", build_identity_model(["x", "label"]))
    assert process_result.returncode == 2
    assert 'unused.npz: "label": the array' in process_result.stderr


def test_raw_byte_member_is_rejected_even_if_unused(tmp_path):
    """NumPy saves bfloat16 and float8 with a void dtype, so such a member may hold numbers."""
    np.savez("arrays.npz", x=ARRAY, hidden=np.zeros(4, "V2"))
    assert '"|V2" is not supported' in get_error_message("compare", "arrays.npz", "arrays.npz")
    assert '"|V2" is not supported' in run_with_inputs(tmp_path, "arrays.npz", build_identity_model()).stderr


def test_complex_array_is_input_with_axis_of_parts(tmp_path):
    model = save_model(tmp_path, "model.onnx", parse_model("g (float[2, 2] x) => (float[2, 2] y) { y = Neg (x) }"))
    np.save("x.npy", np.complex64([1 + 2j, 3 + 4j]))
    np.savez("trace.npz", y=np.complex64([-1 - 2j, -3 - 4j]))
    assert get_report("check", model, "--inputs", "x.npy", "--trace", "trace.npz")["verdict"] == "identical"


def test_compare_skips_text_with_note_and_compares_complex_members():
    spectrum = ARRAY + 2j * ARRAY[::-1]
    np.savez("expected.npz", spectrum=spectrum, label="a")
    np.savez("actual.npz", spectrum=np.asfortranarray(spectrum).astype(">c8"), label="b")
    for gate in ([], ["--atol", "1"]):
        report = get_report("compare", "expected.npz", "actual.npz", *gate)
        assert (report["status"], report["outputs"][0]["max_abs_diff"]) == (0, 0)
        assert_has_diagnostic(report["diagnostics"]["notes"], "text_array_skipped", tensor="label", source="actual.npz")
    np.savez("expected.npz", spectrum=spectrum)
    assert get_report("compare", "expected.npz", "expected.npz")["verdict"] == "identical"
    np.savez("actual.npz", spectrum=spectrum.conj())
    assert get_report("compare", "expected.npz", "actual.npz")["status"] != 0
    np.savez("actual.npz", spectrum=spectrum, ragged=np.array([{}]))
    assert "pickled" in get_error_message("compare", "expected.npz", "actual.npz")


FOREIGN_FILES = [
    ("m.ort", b"\x14\0\0\0ORTM", "an ONNX Runtime .ort file"),
    ("m.pte", b"\x1c\0\0\0ET12", "an ExecuTorch program"),
    ("m.h5", b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
    ("m.xml", b'<?xml version="1.0"?><net/>', "an XML file, such as an OpenVINO IR model"),
    ("m.keras", b"PK\x03\x04", "a Keras model"),
    ("m.tar.gz", b"\x1f\x8b\x08", "a gzip archive"),
]


@pytest.mark.parametrize(("name", "content", "description"), FOREIGN_FILES, ids=[case[0] for case in FOREIGN_FILES])
def test_foreign_format_is_named(name, content, description):
    Path(name).write_bytes(content)
    assert f"this is {description}" in get_error_message("check", name)
    assert f"this is {description}" in get_error_message("compare", name, name)


@pytest.mark.parametrize("producer_name", ["ORTModule", "ET12"])
def test_producer_name_is_not_taken_for_signature(producer_name, tmp_path):
    model = build_mlp()
    model.producer_name = producer_name
    assert run_tensorblame("inspect", save_model(tmp_path, "saved_model.pb", model)).returncode == 0
