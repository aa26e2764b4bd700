"""Reading ONNX files: tensor encodings, local functions, and corrupt or non-ONNX files."""

import os
import random
import struct

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.harness import run_diff, run_model, run_tensorblame, save_model
from support.onnx_files import (
    LFS_POINTER,
    WEIGHT,
    build_initializer_model,
    build_sparse_model,
    encode_field,
    parse_onnx_text,
)


def serialise_external_model(location, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[3], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return build_initializer_model(tensor).SerializeToString()


def run_file(path, directory):
    return run_tensorblame("run", path, "-o", directory / "out.npz")


def read_output(path, directory):
    process_result = run_file(path, directory)
    assert process_result.returncode == 0, process_result.stderr
    with np.load(directory / "out.npz") as outputs:
        return outputs["y"]


def get_error_message(directory, content, status=2, name="model.onnx"):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    process_result = run_file(directory / name, directory)
    assert process_result.returncode == status, process_result.stderr
    assert name in process_result.stderr
    return process_result.stderr


FLOATS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz]
FLOATS += [ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz, ml_dtypes.float4_e2m1fn]
SIGNED = [np.int64, np.int32, np.int16, np.int8, ml_dtypes.int4]
UNSIGNED = [np.uint64, np.uint32, np.uint16, np.uint8, ml_dtypes.uint4]
ARRAYS = [WEIGHT.astype(dtype) for dtype in FLOATS] + [np.array([True, False, True])]
ARRAYS += [np.array([ml_dtypes.iinfo(dtype).min, 3, ml_dtypes.iinfo(dtype).max], dtype) for dtype in SIGNED + UNSIGNED]


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: array.dtype.name)
def test_all_element_types_are_read(tmp_path, array, raw):
    tensor = numpy_helper.from_array(array, "w")
    if not raw:
        tensor = helper.make_tensor("w", tensor.data_type, array.shape, array)
    assert run_model(tmp_path, build_initializer_model(tensor), {})["y"].tolist() == array.tolist()


@pytest.mark.parametrize(
    ("data_type", "elements"),
    [
        (TensorProto.FLOAT, b"".join(b"\x25" + struct.pack("<f", value) for value in (1, 2, 3))),
        (TensorProto.FLOAT, encode_field(4, struct.pack("<f", 1)) + encode_field(4, struct.pack("<2f", 2, 3))),
        (TensorProto.DOUBLE, b"".join(b"\x51" + struct.pack("<d", value) for value in (1, 2, 3))),
        (TensorProto.INT64, b"\x38\x01\x38\x02\x38\x03"),
    ],
    ids=["float", "float in two runs", "double", "int64"],
)
def test_unpacked_repeated_fields_are_read(tmp_path, data_type, elements):
    model = parse_onnx_text("g () => (float[] y) { y = Identity(w) }")
    model.graph.output[0].type.tensor_type.elem_type = data_type
    tensor = TensorProto(name="w", data_type=data_type, dims=[3]).SerializeToString() + elements
    graph = model.graph.SerializeToString() + encode_field(5, tensor)
    model.ClearField("graph")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString() + encode_field(7, graph))
    assert read_output(tmp_path / "model.onnx", tmp_path).tolist() == [1, 2, 3]


@pytest.mark.parametrize("indices", [[0, 2, 4], [[0, 0], [0, 2], [1, 1]]], ids=["flat", "coordinates"])
def test_sparse_initializer_is_read(tmp_path, indices):
    assert run_model(tmp_path, build_sparse_model(indices), {})["y"].tolist() == [[1.5, 0, -2], [0, 3, 0]]


def test_constant_nodes_and_input_initializers_are_read(tmp_path):
    model = parse_onnx_text("""g (float[2] w) => (float[2] y, int64[2] n) <float[2] w = {1, 2}> {
        a = Constant<value_float = 10.0>()
        b = Constant<value_floats = [1.0, 2.0]>()
        n = Constant<value_ints = [7, 8]>()
        c = Mul(w, a)
        y = Add(c, b) }""")
    outputs = run_model(tmp_path, model, {})
    assert (outputs["y"].tolist(), outputs["n"].tolist()) == ([11, 22], [7, 8])


def test_external_data_offset_beyond_4_gib(tmp_path):
    offset = (1 << 32) + 1
    (tmp_path / "data").mkdir()
    with open(tmp_path / "data/w.bin", "wb") as file:
        file.seek(offset)  # creates a sparse file
        file.write(WEIGHT.tobytes() + b"more")
    (tmp_path / "model.onnx").write_bytes(serialise_external_model("data/w.bin", offset=offset, length=12))
    assert read_output(tmp_path / "model.onnx", tmp_path).tolist() == WEIGHT.tolist()


@pytest.mark.parametrize("snapshot", ["snapshots/rev", "snapshots/rev/onnx"])
def test_hugging_face_cache_symlinks_are_resolved(tmp_path, snapshot):
    (tmp_path / "blobs").mkdir()
    (tmp_path / snapshot).mkdir(parents=True)
    for name, blob, content in [
        ("model.onnx", "a1", serialise_external_model("model.onnx_data")),
        ("model.onnx_data", "b2", WEIGHT),
    ]:
        (tmp_path / "blobs" / blob).write_bytes(bytes(content))
        (tmp_path / snapshot / name).symlink_to(os.path.relpath(tmp_path / "blobs" / blob, tmp_path / snapshot))
    assert read_output(tmp_path / snapshot / "model.onnx", tmp_path).tolist() == WEIGHT.tolist()


def test_external_data_is_resolved_relative_to_symlink_target(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/model.onnx").write_bytes(serialise_external_model("w.bin"))
    (tmp_path / "real/w.bin").write_bytes(WEIGHT.tobytes())
    (tmp_path / "link.onnx").symlink_to("real/model.onnx")
    assert read_output(tmp_path / "link.onnx", tmp_path).tolist() == WEIGHT.tolist()


@pytest.mark.parametrize("location", ["../outside.bin", "{root}/outside.bin", "link.bin", "up/outside.bin", ""])
def test_external_data_outside_model_directory_is_rejected(tmp_path, location):
    (tmp_path / "outside.bin").write_bytes(WEIGHT.tobytes())
    directory = tmp_path / "model"
    directory.mkdir()
    (directory / "link.bin").symlink_to("../outside.bin")
    (directory / "up").symlink_to("..")
    assert "the model's directory" in get_error_message(
        directory, serialise_external_model(location.format(root=tmp_path))
    )


@pytest.mark.parametrize(
    ("data", "entries", "message"),
    [
        (None, {}, "w.bin is missing"),
        (bytes(8), {}, "which has only 8"),
        (bytes(12), {"offset": 2**64 - 1}, "which has only 12"),
        (bytes(12), {"offset": -1}, "not a byte count"),
        (bytes(12), {"length": 8}, "takes 12 bytes, but has 8"),
        (LFS_POINTER, {}, "git lfs pull"),
    ],
)
def test_invalid_external_data_is_rejected(tmp_path, data, entries, message):
    if data is not None:
        (tmp_path / "w.bin").write_bytes(data)
    error = get_error_message(tmp_path, serialise_external_model("w.bin", **entries))
    assert message in error
    assert 'the tensor "w"' in error


SERIALISED_MODEL = build_initializer_model(numpy_helper.from_array(WEIGHT, "w")).SerializeToString()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.onnx", b"", "empty file"),
        ("model.onnx", SERIALISED_MODEL[:40], "at byte 2 of 40"),
        ("model.onnx", SERIALISED_MODEL[:2], "has no graph"),
        ("model.onnx", LFS_POINTER, "git lfs pull"),
        ("model.onnx", b"<!DOCTYPE html>", "web page"),
        ("model.onnx", b"Not found.\n", "not an ONNX model"),
        ("model.pt", b"PK\x03\x04", "truncated"),
        ("model.pth", b"\x80\x02\x8a\x0a", "pickle"),
        ("model.safetensors", struct.pack("<Q", 128) + b'{"w":', "safetensors file"),
        ("inputs.npz", b"PK\x03\x04", "--inputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_non_onnx_files_are_diagnosed(tmp_path, name, content, message):
    assert message in get_error_message(tmp_path, content, name=name)


def test_directory_and_missing_file_are_rejected(tmp_path):
    assert "is a directory" in run_file(tmp_path, tmp_path).stderr
    assert "No such file" in run_file(tmp_path / "absent.onnx", tmp_path).stderr


RECURSIVE_MODEL = """g (float[1] x) => (float[1] y) { y = local.F(x) }
    <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }"""

INVALID_MODELS = {
    "takes 12 bytes, but has 4": build_initializer_model(
        TensorProto(name="w", data_type=1, dims=[3], raw_data=bytes(4))
    ),
    "negative size": build_initializer_model(TensorProto(name="w", data_type=1, dims=[-1])),
    "past the limit of": build_initializer_model(TensorProto(name="w", data_type=1, dims=[1 << 40, 1 << 40])),
    "sparse index 6": build_sparse_model([0, 2, 6]),
    'reads "ghost"': parse_onnx_text("g () => (float[] y) { y = Neg(ghost) }"),
    "cycle": parse_onnx_text("g () => (float[] y) { y = Neg(a) a = Neg(y) }"),
    "may not call itself": parse_onnx_text(RECURSIVE_MODEL),
}


@pytest.mark.parametrize("message", INVALID_MODELS)
def test_invalid_models_are_rejected(tmp_path, message):
    assert message in get_error_message(tmp_path, INVALID_MODELS[message])


UNSUPPORTED_MODELS = {
    "opset 5": parse_onnx_text("g (float[1] x) => (float[1] y) { y = Neg(x) }", opset=5),
    "opset 99": parse_onnx_text("g (float[1] x) => (float[1] y) { y = Neg(x) }", opset=99),
    "Mystery": parse_onnx_text("g (float[1] x) => (float[1] y) { y = local.Mystery(x) }"),
    'Cast "y"': parse_onnx_text("g (float[1] x) => (string[1] y) { y = Cast<to = 8>(x) }"),
    'Constant "w"': build_initializer_model(helper.make_tensor("w", TensorProto.STRING, [1], [b"text"])),
}


@pytest.mark.parametrize("message", UNSUPPORTED_MODELS)
def test_unsupported_models_can_be_inspected_but_not_run(tmp_path, message):
    assert message in get_error_message(tmp_path, UNSUPPORTED_MODELS[message], status=3)
    assert "model.onnx" in run_tensorblame("inspect", tmp_path / "model.onnx").stdout


def test_local_functions_are_inlined(tmp_path):
    model = parse_onnx_text("""g (float[2] x)
        => (float[2] given, float[2] usual, float[2] nested, float[2] same, float[2] other) {
            given = local.Leak<slope = 0.5>(x)
            usual = local.Leak(x)
            nested, same = local.Twice<slope = 0.5>(x)
            other = local.Leak:old(x) }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
        <domain: "local", opset_import: ["local": 1]>
        Twice <slope> (x) => (y, x) { half = local.Leak<slope: float = @slope>(x) y = local.Leak(half) }
        <domain: "local", overload: "old", opset_import: ["": 9]>
        Leak (x) => (y) { y = Clip<min = -1.0>(x) }""")
    outputs = run_model(tmp_path, model, {"x": np.array([-8, 8], np.float32)})
    first_elements = {name: array[0] for name, array in outputs.items()}
    assert first_elements == {"given": -4, "usual": -2, "nested": -1, "same": -8, "other": -1}


def test_function_with_subgraph_and_omitted_input_is_inlined(tmp_path):
    model = parse_onnx_text("""g (float[1] x, bool c) => (float[1] y) { y = local.F<bias = 2.0>(c, x) }
        <domain: "local", opset_import: ["": 18]>
        F <bias> (c, x, low) => (y) {
            y = If(c) <then_branch = a () => (float[1] t) {
                           b = Constant<value_float: float = @bias>() s = Add(x, b) t = Clip(s, low) },
                       else_branch = b () => (float[1] e) { e = Neg(x) }> }""")
    assert run_model(tmp_path, model, {"x": np.array([-5], np.float32), "c": np.array(True)})["y"].tolist() == [-3]


def diff_sin_against_cos(directory, build_model):
    (finding,) = run_diff(directory, build_model("Sin"), build_model("Cos"))["findings"]
    return finding


def test_inlined_node_names_include_caller(tmp_path):
    def build_model(op):
        return parse_onnx_text(f"""g (float[8] x) => (float[8] y) {{ ["call"] y = local.F(x) }}
            <domain: "local", opset_import: ["": 18]> F (x) => (y) {{ ["inner"] y = {op}(x) }}""")

    assert diff_sin_against_cos(tmp_path, build_model)["nodes"] == ["call/inner"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [(["", "", ""], "b"), (["n", "n", "m"], "n#2"), (["n", "n", "n#2"], "n#3"), (["", "a", ""], "a")],
)
def test_unsorted_nodes_receive_unique_names(tmp_path, names, expected):
    def build_model(op):
        model = parse_onnx_text(f"g (float[8] x) => (float[8] y) {{ a = Exp(x) b = {op}(a) y = Tanh(b) }}")
        for node, name in zip(model.graph.node, names, strict=True):
            node.name = name
        model.graph.node.insert(0, model.graph.node.pop())
        return model

    assert diff_sin_against_cos(tmp_path, build_model)["nodes"] == [expected]


@pytest.mark.parametrize(
    ("name", "scopes"),
    [("/layer1/layer1.0/act/Cos", None), ("node_cos", "['', 'layer1', 'layer1.0', 'layer1.0.act', 'cos']")],
)
def test_module_path_is_extracted_from_name_or_metadata(tmp_path, name, scopes):
    def build_model(op):
        model = parse_onnx_text(f'g (float[8] x) => (float[8] y) {{ ["{name}"] y = {op}(x) }}')
        if scopes:
            model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
        return model

    assert diff_sin_against_cos(tmp_path, build_model)["scope"] == "layer1.0.act"


def test_many_duplicate_node_names_are_handled(tmp_path):
    count = 100_000
    model = parse_onnx_text(f"g (float[1] v0) => (float[1] v{count}) <float one = {{1}}> {{}}")
    for index in reversed(range(count)):
        model.graph.node.add(name="n", op_type="Add", input=[f"v{index}", "one"], output=[f"v{index + 1}"])
    assert run_model(tmp_path, model, {"v0": np.zeros(1, np.float32)})[f"v{count}"].tolist() == [count]


def test_mutated_models_do_not_crash(tmp_path):
    model = parse_onnx_text("""g (int64[B, S] ids, bool c) => (float[B, S, 2] y)
        <float[3, 2] table = {1, 2, 3, 4, 5, 6}> {
            e = Gather<axis = 0>(table, ids)
            y = If(c) <then_branch = a () => (float[B, S, 2] t) { t = local.F<slope = 0.5>(e) },
                       else_branch = b () => (float[B, S, 2] f) { f = MatMul(e, w) }> }
        <domain: "local", opset_import: ["": 18]>
        F <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""")
    model.graph.sparse_initializer.extend(build_sparse_model([0, 1, 3], shape=[2, 2]).graph.sparse_initializer)
    assert run_file(save_model(tmp_path, "model.onnx", model), tmp_path).returncode == 0
    rng = random.Random(1)
    for attempt in range(int(os.environ.get("TENSORBLAME_MUTATIONS", "300"))):
        content = bytearray(model.SerializeToString())
        for _ in range(rng.randint(1, 2)):
            index = rng.randrange(len(content))
            content[index] = rng.choice([0, 1, 127, 255, rng.randrange(256), content[index] ^ 1 << rng.randrange(8)])
        (tmp_path / "model.onnx").write_bytes(content)
        process_result = run_tensorblame("run", tmp_path / "model.onnx", "-o", tmp_path / "out.npz", errors="replace")
        assert process_result.returncode in (0, 2, 3), f"attempt {attempt}: {process_result.stderr}"
