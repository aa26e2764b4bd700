"""Reading and writing .npy and .npz files."""

import random
import resource
import signal
import zipfile

import numpy as np
import pytest
from support.harness import run_model
from support.tensor_files import ARRAY, build_identity_model, encode_npy, encode_npz, round_trip_inputs, run_with_inputs


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"])
def test_dtypes_round_trip(tmp_path, dtype):
    array = ARRAY.astype(np.int64).astype(dtype)
    np.testing.assert_array_equal(
        run_model(tmp_path, build_identity_model(dtype=array.dtype), {"x": array})["x"], array, strict=True
    )


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,), (3, 70_001)])
def test_shapes_round_trip(tmp_path, shape):
    array = np.random.default_rng(0).standard_normal(shape, np.float32)
    np.testing.assert_array_equal(run_model(tmp_path, build_identity_model(), {"x": array})["x"], array, strict=True)


LAYOUTS = {
    "plain.npy": encode_npy(ARRAY),
    "fortran.npy": encode_npy(np.asfortranarray(ARRAY)),
    "big-endian.npy": encode_npy(ARRAY.astype(">f4")),
    "version2.npy": encode_npy(ARRAY, (2, 0)),
    "version3.npy": encode_npy(ARRAY, (3, 0)),
    "stored.npz": encode_npz(encode_npy(ARRAY)),
    "deflated.npz": encode_npz(encode_npy(np.asfortranarray(ARRAY.astype(">f4"))), zipfile.ZIP_DEFLATED),
    "zip64.npz": encode_npz(encode_npy(ARRAY), zip64=True),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_npy_and_npz_layouts_are_read(tmp_path, name):
    (tmp_path / name).write_bytes(LAYOUTS[name])
    np.testing.assert_array_equal(round_trip_inputs(tmp_path, tmp_path / name)["x"], ARRAY, strict=True)


def test_input_directory_is_read(tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/b.npy", ARRAY)
    np.savez(tmp_path / "in/rest.npz", a=-ARRAY)
    (tmp_path / "in/notes.txt").write_text("not a tensor")
    outputs = round_trip_inputs(tmp_path, tmp_path / "in", build_identity_model(["a", "b"]))
    np.testing.assert_array_equal([outputs["a"], outputs["b"]], [-ARRAY, ARRAY])


def test_arbitrary_names_round_trip(tmp_path):
    names = ["/layers.0/Add_output_0", "onnx::MatMul_7", "../up", "ends/", "größe 重", "x.npy", "a\\b", "two\nlines"]
    outputs = run_model(
        tmp_path, build_identity_model(names), {name: ARRAY + index for index, name in enumerate(names)}
    )
    assert {name: array.min() + 5 for name, array in outputs.items()} == {name: i for i, name in enumerate(names)}


def flip_bit(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


INVALID_FILES = {
    "not a NumPy array": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "truncated by 4 bytes": encode_npy(ARRAY)[:-4],
    "truncated or corrupt": encode_npz(encode_npy(ARRAY))[:-30],
    "CRC error": flip_bit(encode_npz(encode_npy(ARRAY)), 200),
    "pickled": encode_npz(encode_npy(np.array([{}]))),
    "records": encode_npy(np.zeros(1, "f4,i4")),
    '"<c8" is not supported': encode_npy(ARRAY.astype(np.complex64)),
    "header is corrupt": encode_npy(ARRAY).replace(b"(2,", b"(?,"),
    "past the limit": encode_npy(ARRAY).replace(b"(2, 3, 4), }" + b" " * 12, b"(99999999, 99999999), } "),
    "bytes follow the array": encode_npz(encode_npy(ARRAY) + bytes(1 << 24), zipfile.ZIP_DEFLATED),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_files_are_rejected(tmp_path, message):
    (tmp_path / "bad.npz").write_bytes(INVALID_FILES[message])
    process_result = run_with_inputs(tmp_path, tmp_path / "bad.npz")
    assert process_result.returncode == 2
    assert "bad.npz" in process_result.stderr
    assert message in process_result.stderr


@pytest.mark.parametrize("name", ["fortran.npy", "stored.npz", "deflated.npz", "zip64.npz"])
def test_mutated_files_do_not_crash(tmp_path, name):
    rng = random.Random(1)
    for attempt in range(50):
        content = bytearray(LAYOUTS[name])
        content[rng.randrange(len(content))] = rng.choice([0, 255, ord("9"), rng.randrange(256)])
        (tmp_path / name).write_bytes(content)
        assert run_with_inputs(tmp_path, tmp_path / name, errors="replace").returncode in (0, 2), f"attempt {attempt}"


@pytest.mark.parametrize("elements", [300, 100_000], ids=["on closing", "midway"])
def test_write_failure_preserves_existing_output(tmp_path, elements):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    np.save(tmp_path / "x.npy", np.zeros(elements, np.float32))
    (tmp_path / "out.npz").write_text("old")
    process_result = run_with_inputs(tmp_path, tmp_path / "x.npy", preexec_fn=limit_file_size)
    assert process_result.returncode == 2
    assert f"cannot write {tmp_path}/out.npz" in process_result.stderr
    assert (tmp_path / "out.npz").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "out.npz", "x.npy"]
