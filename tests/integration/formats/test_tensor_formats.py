"""safetensors, ONNX test data, raw files and Polygraphy's JSON, each written or read by its own library."""

import json
import random

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors
import safetensors.numpy
from onnx import numpy_helper, parser
from polygraphy.comparator import IterationResult, RunResults
from polygraphy.json import save_json
from support.harness import run_tensorblame, save_model
from support.tensor_files import ARRAY, build_identity_model, round_trip_inputs, run_with_inputs

HEADER = '<ir_version: 10, opset_import: ["" : 18]>'
X = ARRAY.reshape(6, 4)


@pytest.fixture(autouse=True)
def model_in_work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g (float[N, 4] x, float[4] b) => (float[N, 4] sum, float[?, ?] y) { sum = Add(x, b) y = Abs(sum) }"
    save_model(tmp_path, "m.onnx", parser.parse_model(HEADER + text))


def get_json_report(command_line):
    process_result = run_tensorblame(*command_line.split(), "--json", "-")
    assert process_result.returncode != 2, process_result.stderr
    return json.loads(process_result.stdout)


def get_error_message(command_line):
    process_result = run_tensorblame(*command_line.split())
    assert process_result.returncode == 2, process_result.stdout
    return process_result.stderr


def write_results(path, **runners):
    results = RunResults()
    for name, iterations in runners.items():
        results.append((name, [IterationResult(outputs, 0.1, name) for outputs in iterations]))
    results.save(str(path))


def write_test_data(directory, x, fault=0):
    """Writes unnamed tensors. Both outputs have the same shape, so only the file indices distinguish them."""
    directory.mkdir(parents=True)
    arrays = {"input_0": x, "input_1": X[0], "output_0": x + X[0], "output_1": abs(x + X[0]) + fault}
    for name, array in arrays.items():
        onnx.save_tensor(numpy_helper.from_array(array), directory / f"{name}.pb")


TYPES = [
    np.float64,
    np.float16,
    np.int64,
    np.uint8,
    np.bool_,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
]


@pytest.mark.parametrize("dtype", TYPES)
def test_safetensors_round_trip_preserves_dtype(tmp_path, dtype):
    arrays = {"x": abs(ARRAY).astype(dtype), 'a "b"/重': np.zeros((2, 0), dtype), "one": np.ones((), dtype)}
    safetensors.numpy.save_file(arrays, "in.safetensors", metadata={"format": "pt"})
    path = save_model(tmp_path, "echo.onnx", build_identity_model(arrays, np.dtype(dtype)))
    process_result = run_tensorblame("run", path, "--inputs", "in.safetensors", "-o", "out.safetensors")
    assert process_result.returncode == 0, process_result.stderr
    input_tensors, output_tensors = (
        dict(safetensors.deserialize((tmp_path / f"{name}.safetensors").read_bytes())) for name in ("in", "out")
    )
    assert output_tensors == input_tensors


READERS = {
    "out.npy": np.load,
    "out.pb": lambda path: numpy_helper.to_array(onnx.load_tensor(path)),
    "out.bin": lambda path: np.fromfile(path, np.float32).reshape(-1, 7),
    "out.json": lambda path: RunResults.load(path)["tensorblame"][0]["x"],
    "out.safetensors": lambda path: safetensors.numpy.load_file(path)["x"],
    "out.npz": lambda path: np.load(path)["x"],
}


@pytest.mark.parametrize("name", READERS)
def test_output_format_follows_extension(tmp_path, name):
    array = np.random.default_rng(0).standard_normal((170_001, 7), np.float32)  # spans several write calls
    np.save("x.npy", array)
    assert (
        run_tensorblame(
            "run", save_model(tmp_path, "echo.onnx", build_identity_model()), "--inputs", "x.npy", "-o", name
        ).returncode
        == 0
    )
    np.testing.assert_array_equal(READERS[name](name), array, strict=True)


def test_single_tensor_format_rejects_multiple_outputs(tmp_path):
    assert "stores one tensor, but there are 2" in get_error_message("run m.onnx -o out.pb")
    assert not (tmp_path / "out.pb").exists()


@pytest.mark.parametrize("raw", [True, False])
def test_tensor_proto_with_different_name_is_accepted(tmp_path, raw):
    values = ARRAY.tobytes() if raw else ARRAY.ravel()
    onnx.save_tensor(onnx.helper.make_tensor("data", onnx.TensorProto.FLOAT, ARRAY.shape, values, raw), "in.pb")
    np.testing.assert_array_equal(round_trip_inputs(tmp_path, "in.pb")["x"], ARRAY, strict=True)


def test_onnx_test_data_sets_are_separate_samples(tmp_path):
    write_test_data(tmp_path / "zoo/test_data_set_0", X)
    write_test_data(tmp_path / "zoo/test_data_set_1", X[:2])
    samples = get_json_report("diff m.onnx m.onnx --inputs zoo")["samples"]
    assert [sample["inputs"][0]["shape"] for sample in samples] == [[6, 4], [2, 4]]
    assert "first of 2 samples" in run_tensorblame("run", "m.onnx", "--inputs", "zoo", "-o", "out.npz").stdout
    np.testing.assert_array_equal(np.load("out.npz")["sum"], X + X[0])
    assert "one of the inputs" in get_error_message("check m.onnx --trace zoo --json zoo/test_data_set_1/output_0.pb")


@pytest.mark.parametrize("command", ["check m.onnx --trace zoo", "diff zoo m.onnx"])
def test_fault_in_later_trace_sample_is_detected(tmp_path, command):
    write_test_data(tmp_path / "zoo/test_data_set_0", X)
    assert get_json_report(command)["verdict"] == "identical"
    write_test_data(tmp_path / "zoo/test_data_set_1", X[:2], fault=3)
    report = get_json_report(command)
    assert (report["command"], report["verdict"], report["simulated"]) == (command.split()[0], "defect", False)
    assert [(finding["nodes"], finding["sample"]) for finding in report["findings"]] == [(["y"], 1)]


def test_files_with_equal_tensor_names_are_separate_samples():
    for rows in (1, 2, 3):
        np.savez(f"{rows}.npz", x=X[:rows])
    np.save("b.npy", X[0])
    report = get_json_report("diff m.onnx m.onnx --inputs 1.npz --inputs b.npy --inputs 2.npz --inputs 3.npz")
    sources = [[input_entry["source"] for input_entry in sample["inputs"]] for sample in report["samples"]]
    assert sources == [[f"{rows}.npz", "b.npy"] for rows in (1, 2, 3)]
    assert '"b" has 2 samples' in get_error_message(
        "run m.onnx -o o.npz --inputs 1.npz" + " --inputs 2.npz --inputs b.npy" * 2
    )


def test_shark_run_directory_is_read(tmp_path):
    (tmp_path / "run").mkdir()
    arrays = {"input.0": X, "input.1": X[0], "golden_output.0": X + X[0], "golden_output.1": abs(X + X[0])}
    for name, array in arrays.items():
        array.tofile(f"run/{name}.bin")
    assert "contains no output_N.pb or output.N.bin" in get_error_message("compare run run --model m.onnx")
    (X + X[0]).tofile("run/output.0.bin")
    (X + X[0]).tofile("run/output.1.bin")
    outputs = get_json_report("compare run run --model m.onnx")["outputs"]
    assert [(output["name"], output["shape"], output["equal"] == 24) for output in outputs] == [
        ("sum", [6, 4], True),
        ("y", [24], False),
    ]
    assert get_json_report("diff run m.onnx")["verdict"] == "identical"
    assert get_json_report("check m.onnx --trace run")["findings"][0]["nodes"] == ["y"]


@pytest.mark.parametrize(
    ("content", "command_line", "message"),
    [
        (
            X[0].astype("f8"),
            "run m.onnx -o o.npz --inputs b=t.bin",
            'has 32 bytes, but float32 [4] (the input "b") takes 16; it may hold a 64-bit type',
        ),
        (
            X.ravel()[:5],
            "run m.onnx -o o.npz --inputs x=t.bin",
            'float32 [?, 4] (the input "x") takes a multiple of 16',
        ),
        (X, "run m.onnx -o o.npz --inputs t.bin", "give NAME=FILE"),
        (X, "run m.onnx -o o.npz --inputs x=t.bin --shape N=5", "takes 80"),
        (X, "check m.onnx --trace t.bin", "no tensor of that name"),
        (X, "compare t.bin t.bin", "give --model MODEL or --dtype TYPE"),
        (X, "compare t.bin t.bin --dtype float32 --shape 5x5", "has 96 bytes, but float32 [5, 5]"),
        (X, "compare t.bin t.bin --dtype f32", "such as float32"),
    ],
)
def test_incompatible_raw_files_are_rejected(content, command_line, message):
    content.tofile("t.bin")
    assert message in get_error_message(command_line)


@pytest.mark.parametrize("reencode", [lambda text: text, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")])
def test_polygraphy_inputs_are_read(tmp_path, reencode):
    save_json([{"x": X, "b": X[1]}, {"x": X[:1], "b": X[2]}], "in.json")
    (tmp_path / "in.json").write_bytes(reencode((tmp_path / "in.json").read_bytes()))
    (tmp_path / "IN.JSON").write_bytes((tmp_path / "in.json").read_bytes())
    assert len(get_json_report("diff m.onnx m.onnx --inputs IN.JSON")["samples"]) == 2
    assert run_tensorblame("run", "m.onnx", "--inputs", "in.json", "-o", "out.npz").returncode == 0
    np.testing.assert_array_equal(np.load("out.npz")["sum"], X + X[1])


def test_polygraphy_runner_is_selected_by_name():
    write_results("r.json", onnxrt_0=[{"y": X}, {"y": X}], trt_0=[{"y": X}, {"y": X + 2}])
    assert 'choose one of the runners "onnxrt_0", "trt_0"' in get_error_message("compare r.json r.json")
    outputs = get_json_report("compare r.json#onnxrt r.json#trt")["outputs"]
    assert [(output["name"], output["sample"], output["max_abs_diff"]) for output in outputs] == [
        ("y", 0, 0),
        ("y", 1, 2),
    ]


def encode_safetensors(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def make_header_entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"x": {"dtype": dtype, "shape": shape, "data_offsets": offsets}}


INVALID_FILES = [
    ("a.safetensors", b"abc", "not a safetensors file"),
    ("a.safetensors", encode_safetensors([1]), "the header is corrupt"),
    ("a.safetensors", encode_safetensors(make_header_entry(), bytes(5)), "truncated by 3 bytes"),
    ("a.safetensors", encode_safetensors(make_header_entry(offsets=(4, 8)), bytes(8)), "takes 8 bytes"),
    ("a.safetensors", encode_safetensors(make_header_entry(shape=(-2,)), bytes(8)), "non-negative integers"),
    ("a.safetensors", encode_safetensors(make_header_entry("C64"), bytes(8)), "C64 is not supported"),
    ("a.safetensors", encode_safetensors({}), "contains no tensor"),
    ("a.pb", build_identity_model().SerializeToString(), "not an ONNX tensor"),
    ("a.pb", b"", "not an ONNX tensor"),
    ("a.json", b'{"x": [1, 2]}', "contains no array"),
    ("a.json", b'[{"x": {"array": "', "not valid JSON"),
    ("a.json", b'[{"x": {"array": "???"}}]', "not in base64"),
    ("a.json", b'[{"x": {"tensor": ""}}]', "never loaded"),
    ("a.json", b"[" * 10_000, "nested"),
    ("a.csv", b"1,2", "not a tensor file"),
]


@pytest.mark.parametrize(("name", "content", "message"), INVALID_FILES, ids=[case[2] for case in INVALID_FILES])
def test_invalid_files_are_rejected(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    error = get_error_message(f"compare {name} {name}")
    assert name in error
    assert message in error


@pytest.mark.parametrize("name", ["x.safetensors", "x.pb", "x.json"])
def test_mutated_files_do_not_crash(tmp_path, name):
    safetensors.numpy.save_file({"x": X[0]}, "x.safetensors")
    onnx.save_tensor(numpy_helper.from_array(X[0], "x"), "x.pb")
    save_json([{"x": X[0]}], "x.json")
    original, rng = (tmp_path / name).read_bytes(), random.Random(1)
    for attempt in range(30):
        content = bytearray(original)
        content[rng.randrange(len(content))] = rng.choice([0, 255, ord("9"), rng.randrange(256)])
        (tmp_path / name).write_bytes(content)
        assert run_with_inputs(tmp_path, name, errors="replace").returncode in (0, 2, 3), f"attempt {attempt}"
