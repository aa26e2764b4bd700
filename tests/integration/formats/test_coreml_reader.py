"""Reading Core ML programs from MIL text and from packages written by coremltools."""

import json
import random
import re
import shutil

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from support.coreml_files import (
    BLOB_REFERENCE,
    CONTROL_FLOW_PROGRAM,
    LINEAR_PROGRAM,
    LINEAR_WEIGHT,
    write_compiled_model,
)
from support.harness import run_for_report, run_model_file, run_tensorblame

X = np.float32([[1, -2, 3, 4]])
EXPECTED = X @ LINEAR_WEIGHT.T + [0.5, -1, 2]


def get_error_message(*arguments):
    process_result = run_tensorblame(*arguments)
    assert process_result.returncode == 2
    return process_result.stderr


def test_mil_syntax_variants_match_package(tmp_path, linear_package):
    for text in LINEAR_PROGRAM, re.sub(r"\b(string|uint64)\(", r"tensor<\1, []>(", LINEAR_PROGRAM):
        np.testing.assert_array_equal(
            run_model_file(tmp_path, write_compiled_model(tmp_path, text), x=X)["y"], EXPECTED
        )
    np.testing.assert_array_equal(run_model_file(tmp_path, linear_package, x=X)["y"], EXPECTED)
    assert (
        run_for_report(tmp_path, "diff", write_compiled_model(tmp_path, LINEAR_PROGRAM), linear_package)["verdict"]
        == "identical"
    )


@pytest.mark.parametrize(("bits", "type_code"), [(1, 9), (2, 10), (3, 12), (4, 11), (6, 13)])
def test_sub_byte_integers_are_unpacked_from_bitstream(tmp_path, bits, type_code):
    values = np.random.default_rng(0).integers(0, 2**bits, 11)
    data = np.packbits((values[:, None] >> np.arange(bits)) & 1, bitorder="little").tobytes()
    type_name = f"tensor<uint{bits}, [11]>"
    text = f"func main<ios18>() {{ {type_name} y = const()[val = {type_name}({BLOB_REFERENCE})]; }} -> (y);"
    np.testing.assert_array_equal(
        run_model_file(tmp_path, write_compiled_model(tmp_path, text, data, type_code))["y"], values
    )


def test_loops_branches_and_states_execute(tmp_path):
    outputs = run_model_file(tmp_path, write_compiled_model(tmp_path, CONTROL_FLOW_PROGRAM), x=X, s=0 * X)
    np.testing.assert_array_equal([outputs["y"], outputs["s_updated"]], [4 * X, 4 * X])


def test_list_operations_execute(tmp_path):
    text = """func main<ios15>(tensor<fp32, [2]> x) {
        list<fp32, ?> a = make_list(dtype = string("fp32"), init_length = int32(1));
        list<fp32, ?> b = list_scatter(indices = tensor<int32, [2]>([1, 0]), ls = a, value = x);
        fp32 first = list_read(index = int32(0), ls = b);
        list<fp32, ?> c = list_write(index = int32(2), ls = b, value = first);
        int32 n = list_length(ls = c);
        tensor<fp32, [3]> y = list_gather(indices = tensor<int32, [3]>([0, 1, 2]), ls = c);
    } -> (n, y);"""
    outputs = run_model_file(tmp_path, write_compiled_model(tmp_path, text), x=np.float32([5, 7]))
    assert (outputs["n"], outputs["y"].tolist()) == (3, [7, 5, 7])


@pytest.mark.parametrize(("version", "verdict"), [(26, "rounding"), (27, "inconclusive")])
def test_ios_version_is_supported_up_to_26(tmp_path, version, verdict):
    bundle = write_compiled_model(tmp_path, LINEAR_PROGRAM.replace("ios18", f"ios{version}"))
    assert run_for_report(tmp_path, "check", bundle)["verdict"] == verdict


@pytest.mark.parametrize(("shape", "verdict"), [("1, 3", "rounding"), ("?, ?", "rounding"), ("1, 4", "inconclusive")])
def test_computed_shape_must_match_declared_shape(tmp_path, shape, verdict):
    bundle = write_compiled_model(tmp_path, LINEAR_PROGRAM.replace("[1, 3]> y", f"[{shape}]> y"))
    report = run_for_report(tmp_path, "check", bundle)
    assert report["verdict"] == verdict
    assert any("differs from its declared shape" in text for text in report["unchecked"]) == (verdict == "inconclusive")


def test_function_is_selected_by_name_or_default(tmp_path):
    bundle = write_compiled_model(tmp_path, LINEAR_PROGRAM + "func other<ios18>(tensor<fp32, [?, 4]> x) { } -> (x);")
    assert list(run_model_file(tmp_path, bundle, x=X)) == ["y"]
    assert list(run_model_file(tmp_path, f"{bundle}:other", x=X)) == ["x"]
    assert "main, other" in get_error_message("inspect", f"{bundle}:typo")
    (bundle / "metadata.json").write_text(json.dumps([{"defaultFunctionName": "other"}]))
    assert list(run_model_file(tmp_path, bundle, x=X)) == ["x"]


def test_only_inspect_accepts_missing_weights_or_types(tmp_path):
    bundle = write_compiled_model(tmp_path, LINEAR_PROGRAM)
    (bundle / "weights/weight.bin").unlink()
    encodings = run_for_report(tmp_path, "inspect", bundle)["encodings"]
    assert encodings == [{"name": "fp16", "tensors": 1, "elements": 12, "bytes": 24, "pruned": 0}]
    assert "weight.bin is missing" in get_error_message("check", bundle)
    untyped_path = tmp_path / "pasted.txt"
    untyped_path.write_text("@@ -" + re.sub(r"<\w[^>]*>", "", (bundle / "model.mil").read_text()).replace("\n", " - "))
    assert {operator["op_type"] for operator in run_for_report(tmp_path, "inspect", untyped_path)["operators"]} == {
        "cast",
        "linear",
    }
    assert "lost its types" in get_error_message("check", untyped_path)


def test_unknown_operator_is_inconclusive(tmp_path):
    bundle = write_compiled_model(tmp_path, LINEAR_PROGRAM.replace("linear(", "novel("))
    assert run_for_report(tmp_path, "inspect", bundle)["unsupported"][0]["nodes"] == ["y"]
    assert run_tensorblame("check", bundle).returncode == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x = h", "x = typo", 'model.mil:6: linear "y": undefined variable "typo"'),
        ("x = x);", "x = x)", "model.mil:6: expected `;`"),
        ("uint64(64)", "uint64(8)", "no blob record at offset 8"),
        ("uint64(64)", "uint64(6400)", "out of bounds for a weight file of 152 bytes"),
        ("[3, 4]>(", "[3, 5]>(", "takes 30 bytes, but has 24"),
        ("weights/", "../", "not inside the model's directory"),
        ("tensor<fp32, [1, 4]> x", "state<" * 99, "limit of 64"),
    ],
)
def test_malformed_program_error_names_cause(tmp_path, old, new, message):
    assert message in get_error_message("check", write_compiled_model(tmp_path, LINEAR_PROGRAM.replace(old, new)))


def test_unsupported_model_types_and_options_are_rejected(tmp_path, linear_package):
    for type_name, message in ("neuralNetwork", "legacy"), ("pipeline", "pipeline"):
        (tmp_path / "m.mlmodel").write_bytes(ct.proto.Model_pb2.Model(**{type_name: {}}).SerializeToString())
        assert message in get_error_message("inspect", tmp_path / "m.mlmodel")
    manifest = {"rootModelIdentifier": "a", "itemInfoEntries": {"a": {"path": "../../m.mlmodel"}}}
    (tmp_path / "Manifest.json").write_text(json.dumps(manifest))
    assert "not inside" in get_error_message("inspect", tmp_path)
    assert "needs an ONNX" in get_error_message("check", linear_package, "--runtime", "onnxruntime")
    assert "needs an ONNX" in get_error_message("diff", linear_package, linear_package, "--repro", tmp_path / "bug")


def test_package_component_or_archive_is_diagnosed(tmp_path, linear_package):
    for part in "Manifest.json", "Data", "Data/com.apple.CoreML/weights/weight.bin":
        assert f"only a part of a Core ML model; give {linear_package}\n" in get_error_message(
            "check", linear_package / part
        )
    archive = shutil.make_archive(tmp_path / "model", "zip", linear_package.parent, linear_package.name)
    assert "unpack it" in get_error_message("check", archive)


def test_bom_crlf_and_trailing_slash_are_accepted(tmp_path):
    bundle = write_compiled_model(tmp_path, LINEAR_PROGRAM)
    text = (bundle / "model.mil").read_text()
    (bundle / "model.mil").write_text(text, encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(run_model_file(tmp_path, f"{bundle}/", x=X)["y"], EXPECTED)
    (bundle / "model.mil").write_text(text, encoding="utf-16")
    assert "in UTF-8" in get_error_message("check", bundle)


def test_inspect_reports_truncated_weight_file(tmp_path):
    weights = write_compiled_model(tmp_path, LINEAR_PROGRAM) / "weights/weight.bin"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "weight file of 151 bytes" in run_for_report(tmp_path, "inspect", weights.parents[1])["notes"][0]


def test_compiled_inputs_preserve_source_order(tmp_path):
    bundle = write_compiled_model(tmp_path, "func main<ios18>(fp32 a, fp32 b) { } -> (a);")
    (bundle / "metadata.json").write_text(json.dumps([{"inputSchema": [{"name": "b"}, {"name": "a"}]}]))
    assert [input_entry["name"] for input_entry in run_for_report(tmp_path, "inspect", bundle)["inputs"]] == ["b", "a"]


def test_mutated_programs_do_not_crash(tmp_path, linear_package):
    generator = random.Random(0)
    sources = {"m.mlmodel": linear_package / "Data/com.apple.CoreML/model.mlmodel"}
    sources["m.mil"] = (
        write_compiled_model(tmp_path, LINEAR_PROGRAM + CONTROL_FLOW_PROGRAM.replace("main", "other")) / "model.mil"
    )
    for name, source in list(sources.items()) * 40:
        data = bytearray(source.read_bytes())
        data[generator.randrange(len(data))] = generator.choice(data)
        (tmp_path / name).write_bytes(data)
        assert run_tensorblame("inspect", tmp_path / name).returncode in (0, 2)


@pytest.mark.parametrize(
    ("encoding", "gain", "is_defect"), [("palette", 1, False), ("sparse", 1, False), ("palette", 1.3, True)]
)
def test_compressed_model_is_defect_only_if_weights_are_wrong(tmp_path, encoding, gain, is_defect):
    weight = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
    palette = np.quantile(weight, (np.arange(16) + 0.5) / 16).astype(np.float32)
    codes = np.abs(weight.reshape(-1, 1) - palette).argmin(axis=1).astype(np.uint8)
    is_nonzero = np.abs(weight) > 0.5
    shape = np.uint32(weight.shape)
    encodings = {
        "dense": lambda: weight,
        "palette": lambda: mb.constexpr_lut_to_dense(
            indices=codes[::2] | codes[1::2] << 4, lut=gain * palette, shape=shape
        ),
        "sparse": lambda: mb.constexpr_sparse_to_dense(
            nonzero_data=weight[is_nonzero], mask=np.packbits(is_nonzero, bitorder="little"), shape=shape
        ),
    }

    def save_package(name):
        @mb.program(input_specs=[mb.TensorSpec((8, 32))], opset_version=ct.target.iOS17)
        def build_program(x):
            return mb.tanh(x=mb.linear(x=x, weight=encodings[name]()), name="y")

        options = {"minimum_deployment_target": ct.target.iOS17, "compute_precision": ct.precision.FLOAT32}
        ct.convert(build_program, **options).save(str(tmp_path / f"{name}.mlpackage"))
        return tmp_path / f"{name}.mlpackage"

    report = run_for_report(tmp_path, "diff", save_package("dense"), save_package(encoding))
    assert report["verdict"] in (["defect"] if is_defect else ["rounding", "precision"]), report["text"]
