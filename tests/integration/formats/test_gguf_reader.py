"""GGUF files and saved recordings, without llama.cpp."""

import json
import struct
import sys

import gguf
import numpy as np
import pytest
from support.assertions import Containing
from support.gguf_files import QuantType, describe_tensor, write_gguf, write_lookup_recording
from support.harness import run_for_report, run_model_file, run_tensorblame

DECODED_TYPES = [QuantType.F32, QuantType.F16, *gguf.quants._type_traits]
TENSORS = {"a": np.zeros((2, 64), np.float32), "b": (np.zeros((3, 36), np.uint8), QuantType.Q4_0)}


def generate_blocks(quant_type, row_count, block_count):
    return np.random.default_rng(0).integers(
        256, size=(row_count, block_count * gguf.GGML_QUANT_SIZES[quant_type][1]), dtype=np.uint8
    )


def assert_rows_are_decoded(tmp_path, table, quant_type, rows):
    logits = run_model_file(tmp_path, write_lookup_recording(tmp_path / "recording", table, quant_type, rows))["logits"]
    with np.errstate(all="ignore"):  # random bytes include scales that are not finite
        np.testing.assert_array_equal(logits[0], gguf.dequantize(table[rows], quant_type))


@pytest.mark.parametrize("quant_type", DECODED_TYPES, ids=lambda quant_type: quant_type.name)
def test_values_equal_those_of_gguf_package(quant_type, tmp_path):
    assert_rows_are_decoded(tmp_path, generate_blocks(quant_type, 64, 8), quant_type, list(range(64)))


def test_large_tensor_is_decoded_by_rows(tmp_path):
    assert_rows_are_decoded(tmp_path, generate_blocks(QuantType.Q6_K, 3000, 2), QuantType.Q6_K, [2999, 0, 1234])


def test_inspect_lists_types_and_hyperparameters(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", TENSORS, {".block_count": 7, ".sizes": [1, 2]})
    report = run_for_report(tmp_path, "inspect", path)
    assert report["text"] == Containing(
        "llama architecture", "llama.block_count = 7", "llama.sizes = [1, 2]", "q4_0", "4.50"
    )


def test_split_model_is_read_from_its_first_part(tmp_path):
    write_gguf(tmp_path / "m.gguf", TENSORS, split_max_tensors=1)
    first_part, second_part = sorted(tmp_path.glob("*.gguf"))
    assert run_tensorblame("inspect", first_part).stdout == Containing("f32", "q4_0")
    assert "pass the first part" in " ".join(run_tensorblame("inspect", second_part).stderr.split())
    second_part.unlink()
    assert run_tensorblame("inspect", first_part).stderr == Containing(second_part.name, "missing")


def patch_bytes(content, marker, offset, format_code, value):
    start = content.index(marker) + len(marker) + offset
    return content[:start] + struct.pack(format_code, value) + content[start + struct.calcsize(format_code) :]


LAST_TENSOR = struct.pack("<Q", 1) + b"b"
CORRUPTIONS = {
    "version 1 is not supported": lambda content: patch_bytes(content, b"GGUF", 0, "<I", 1),
    "big-endian": lambda content: patch_bytes(content, b"GGUF", 0, ">I", 3),
    "tensor count at byte 8": lambda content: patch_bytes(content, b"GGUF", 4, "<Q", 2**60),
    "value type 99": lambda content: patch_bytes(content, b"general.architecture", 0, "<I", 99),
    "exceeds the file's size": lambda content: content[:60],
    "has 5 axes": lambda content: patch_bytes(content, LAST_TENSOR, 0, "<I", 5),
    "not a multiple of the block size": lambda content: patch_bytes(content, LAST_TENSOR, 4, "<Q", 63),
    'tensor "b" has 108 bytes at offset': lambda content: content[:-64],
    'tensor "a" occurs twice': lambda content: content.replace(LAST_TENSOR, struct.pack("<Q", 1) + b"a"),
}


@pytest.mark.parametrize("message", CORRUPTIONS)
def test_corrupt_file_is_rejected(message, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", TENSORS)
    path.write_bytes(CORRUPTIONS[message](path.read_bytes()))
    process_result = run_tensorblame("inspect", path)
    assert process_result.returncode == 2
    assert " ".join(process_result.stderr.split()) == Containing("m.gguf", message)


@pytest.mark.parametrize(
    ("node_fields", "message"),
    [
        ({"op": "FUTURE_OP"}, "operator is not supported"),
        ({"params": [0, 7]}, "parameter word 1 is 7"),
        ({"src": [0, 1, 1]}, "it has 3 sources"),
        ({"src": [0, 2]}, 'tensor 2: "src" must contain integers from -1 to 1'),
        ({"data": [0, 4096]}, '"data" must contain integers'),
        ({"data": [0, 8]}, 'the "data" ranges overlap at the tensor "result_output"'),
        ({"data": [4, 4], "nb": [0, 0, 0, 0]}, 'the elements of the tensor "result_output" overlap'),
    ],
)
def test_unknown_or_invalid_node_is_not_run(node_fields, message, tmp_path):
    path = write_lookup_recording(tmp_path / "r", np.zeros((2, 18), np.uint8), QuantType.Q4_0, [1], **node_fields)
    process_result = run_tensorblame("run", path, "-o", tmp_path / "out.npz")
    assert process_result.returncode != 0
    assert message in " ".join(process_result.stderr.split())


def write_cache_recording(directory, cache_shape):
    """Writes a recording with results, whose logits are an empty cache after a write to its first element."""
    write_lookup_recording(directory, np.zeros((2, 18), np.uint8), QuantType.Q4_0, [1])
    tensors = [
        describe_tensor("cache", "f32", cache_shape),
        describe_tensor("entry", "f32", (1, 1), data=[0, 4]),
        describe_tensor("write", "f32", (1, 1), op="CPY", src=[1], view_src=0, data=[4, 4]),
        describe_tensor("result_output", "f32", (1, 2), op="VIEW", src=[0], view_src=0),
    ]
    manifest = directory / "ggml_recording.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"tensors": tensors, "has_results": True}))
    return directory


@pytest.mark.parametrize(
    ("cache_shape", "message"),
    [
        ((2**16, 2**16), f'the empty caches up to "cache" have {2**32} elements, but the limit is {2**31}'),
        ((2**15, 2**15), f"copy {2**30} elements, but the limit is {2**28}"),
        ((4, 4), ""),
    ],
)
def test_memory_of_recording_is_limited(cache_shape, message, tmp_path):
    process_result = run_tensorblame("inspect", write_cache_recording(tmp_path / "r", cache_shape))
    assert process_result.returncode == (2 if message else 0)
    assert message in " ".join(process_result.stderr.split())


def test_ops_rejects_gguf_model(tmp_path):
    process_result = run_tensorblame("ops", write_gguf(tmp_path / "m.gguf", TENSORS), "--runtime", "llama.cpp")
    assert process_result.returncode == 2
    assert " ".join(process_result.stderr.split()) == Containing("m.gguf", "only whole models; use check")


def test_recording_cannot_refer_outside_its_directory(tmp_path):
    path = write_lookup_recording(tmp_path / "r", np.zeros((2, 18), np.uint8), QuantType.Q4_0, [1])
    (path / "model.gguf").rename(tmp_path / "model.gguf")
    manifest = path / "ggml_recording.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"model": "../model.gguf"}))
    assert "not inside the model's directory" in " ".join(run_tensorblame("inspect", path).stderr.split())


def test_missing_library_error_says_how_to_install_one(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", TENSORS)
    process_result = run_tensorblame("check", path, "--python", sys.executable, env={"PATH": str(tmp_path)})
    assert process_result.returncode == 2
    assert " ".join(process_result.stderr.split()) == Containing("conda-forge llama.cpp", "library=PATH")


def test_suite_omits_only_later_parts_of_split_files(tmp_path):
    names = ["Llama-3-Chain-of-Thought", "m-00001-of-00002", "m-00002-of-three", "m-0000x-of-00002"]
    (models := tmp_path / "models").mkdir()
    for name in [*names, "m-00002-of-00002"]:
        (models / f"{name}.gguf").write_bytes(b"GGUF")
    report = run_for_report(tmp_path, "suite", models, "--store", tmp_path / "store", "--jobs", 1)
    assert sorted(model["name"] for model in report["models"]) == names
