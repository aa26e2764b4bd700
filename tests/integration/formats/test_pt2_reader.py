"""Reading synthetic torch.export archives. tests/torch covers archives written by PyTorch."""

import random
import zipfile

import numpy as np
import onnx
import pytest
from support.assertions import Containing, DiagnosticPattern, assert_has_diagnostic
from support.harness import run_for_report, run_tensorblame, save_model, write_input_arguments
from support.pt2_archives import (
    CONFIG_ENTRY,
    NUMBER_CASES,
    PROGRAM_ENTRY,
    STACK_TRACE,
    WEIGHT,
    SymbolName,
    TensorName,
    make_archive_entries,
    make_graph,
    make_linear_entries,
    make_nested_entries,
    make_node,
    make_tensor_meta,
    serialise_vector,
    write_archive,
    zip_entries,
)

X = np.arange(-2, 4, dtype=np.float32).reshape(2, 3)


def run_archive(directory, files, inputs=None, *options, **zip_options):
    path = write_archive(directory / "model.pt2", files, **zip_options)
    inputs = {"x": X} if inputs is None else inputs
    process_result = run_tensorblame(
        "run", path, *write_input_arguments(directory, inputs), "-o", directory / "out.npz", *options
    )
    assert process_result.returncode == 0, process_result.stderr
    with np.load(directory / "out.npz") as outputs:
        return list(outputs.values())


def make_single_input_entries(nodes, outputs, **options):
    return make_archive_entries({"x": make_tensor_meta([2, 3])}, nodes, outputs, **options)


def assert_unsupported(directory, files, reason):
    """Asserts that `check` is inconclusive, with an `unsupported` diagnostic whose message contains `reason`."""
    report = run_for_report(directory, "check", write_archive(directory / "model.pt2", files))
    assert report["verdict"] == "inconclusive"
    assert_has_diagnostic(report["diagnostics"]["unchecked"], "unsupported", message=Containing(reason))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_default_arguments_are_read_from_schema(tmp_path, compression):
    (y,) = run_archive(tmp_path, make_linear_entries(), root="renamed/", compression=compression)
    np.testing.assert_allclose(y, np.maximum(X @ WEIGHT.T, 0.01 * X @ WEIGHT.T), rtol=1e-6)


def test_weight_is_strided_view_of_storage(tmp_path):
    files = make_single_input_entries(
        [make_node("aten.mm.default", "y", self=TensorName("x"), mat2=TensorName("w"))], ["y"], weights={"w": WEIGHT}
    )
    files[CONFIG_ENTRY]["config"]["layer.w"]["tensor_meta"] = make_tensor_meta([3, 2], strides=[1, 3], offset=3)
    np.testing.assert_array_equal(run_archive(tmp_path, files)[0], X @ WEIGHT[1:3].T)


def test_symbolic_number_operators_match_python(tmp_path):
    nodes = [
        make_node(target, f"n{index}", **named_arguments)
        for index, (target, named_arguments, _) in enumerate(NUMBER_CASES)
    ]
    outputs = run_archive(tmp_path, make_single_input_entries(nodes, [f"n{index}" for index in range(len(nodes))]))
    for actual, (target, named_arguments, expected) in zip(outputs, NUMBER_CASES, strict=True):
        assert (type(actual.item()), actual.item()) == (type(expected), pytest.approx(expected)), (
            target,
            named_arguments,
        )


def test_grouped_matmul_fallback_matches_numpy(tmp_path):
    weights = {"w": WEIGHT.reshape(2, 3, 2), "ends": np.int32([1, 2])}
    nodes = [
        make_node(
            "transformers.grouped_mm_fallback.default",
            "y",
            input=TensorName("x"),
            weight=TensorName("w"),
            offs=TensorName("ends"),
        )
    ]
    (y,) = run_archive(tmp_path, make_single_input_entries(nodes, ["y"], weights=weights))
    np.testing.assert_array_equal(y, np.einsum("ri,rio->ro", X, weights["w"]))


def test_symbolic_sizes_are_computed_at_run_time(tmp_path):
    nodes = [
        make_node("aten.sym_size.int", "rows", self=TensorName("x"), dim=0),
        make_node("_operator.mul", "count", a=SymbolName("rows"), b=3),
        make_node("aten.view.default", "y", self=TensorName("x"), size=[1, SymbolName("count")]),
    ]
    files = make_archive_entries({"x": make_tensor_meta([("s7", 2), 3])}, nodes, ["y"])
    assert run_archive(tmp_path, files, {}, "--shape", "s7=5")[0].shape == (1, 15)


def test_in_place_writes_propagate_to_aliases(tmp_path):
    nodes = [
        make_node("aten.clone.default", "base", self=TensorName("x")),
        make_node("aten.neg.default", "before", self=TensorName("base")),
        make_node("aten.view.default", "flat", self=TensorName("base"), size=[6]),
        make_node("aten.t.default", "turned", self=TensorName("base")),
        make_node("aten.select.int", "column", self=TensorName("turned"), dim=0, index=1),
        make_node("aten.mul_.Tensor", "scaled", self=TensorName("column"), other=10),
        make_node("aten.slice.Tensor", "tail", self=TensorName("flat"), dim=0, start=4, end=2**63 - 1),
        make_node("aten.fill_.Scalar", "filled", self=TensorName("tail"), value={"as_float": "-Infinity"}),
    ]
    expected = X * [1, 10, 1]
    expected.reshape(-1)[4:] = -np.inf
    before, base, scaled = run_archive(tmp_path, make_single_input_entries(nodes, ["before", "base", "scaled"]))
    np.testing.assert_array_equal(before, -X)
    np.testing.assert_array_equal(base, expected)
    np.testing.assert_array_equal(scaled, expected[:, 1])


@pytest.mark.parametrize("sign", [1, -1])
def test_subgraph_names_are_scoped(tmp_path, sign):
    def make_subgraph(target):
        return {"as_graph": {"graph": make_graph(["y"], [make_node(target, "x", self=TensorName("y"))], ["x"])}}

    nodes = [
        make_node(
            "higher_order.wrap_with_set_grad_enabled",
            "negated",
            False,
            make_subgraph("aten.neg.default"),
            TensorName("x"),
        ),
        make_node("aten.sum.default", "total", self=TensorName("x")),
        make_node("aten.gt.Scalar", "test", self=TensorName("total"), other=0),
        make_node(
            "higher_order.cond",
            "y",
            TensorName("test"),
            make_subgraph("aten.relu.default"),
            make_subgraph("aten.abs.default"),
            [TensorName("negated")],
        ),
    ]
    (y,) = run_archive(tmp_path, make_single_input_entries(nodes, ["y"]), {"x": sign * X})
    np.testing.assert_array_equal(y, np.maximum(-X, 0) if sign > 0 else abs(X))


def test_finding_reports_module_and_source_line(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 18]> g (float[2, 3] x) => (float[2, 4] y) {
        linear = Gemm<transB = 1>(x, w)
        y = LeakyRelu<alpha = 0.2>(linear) }"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    paths = write_archive(tmp_path / "a.pt2", make_linear_entries()), save_model(tmp_path, "b.onnx", model)
    report = run_for_report(tmp_path, "diff", *paths, inputs={"x": X})
    (finding,) = report["findings"]
    assert (finding["nodes"], finding["scope"], finding["line"]) == (["y"], "block.act", "net.py:12")
    assert "block.act, net.py:12" in report["text"]

    model.graph.node[1].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=STACK_TRACE.replace("12", "40"))
    report = run_for_report(tmp_path, "diff", paths[0], save_model(tmp_path, "b.onnx", model), inputs={"x": X})
    assert report["findings"][0]["line"] == "net.py:40"


def test_changed_argument_is_reported(tmp_path):
    modified_entries = make_linear_entries()
    modified_entries[PROGRAM_ENTRY]["graph_module"]["graph"]["nodes"][1]["inputs"].append(
        {"name": "negative_slope", "arg": {"as_float": 0.5}}
    )
    paths = (
        write_archive(tmp_path / "a.pt2", make_linear_entries()),
        write_archive(tmp_path / "b.pt2", modified_entries),
    )
    (finding,) = run_for_report(tmp_path, "diff", *paths, inputs={"x": X})["findings"]
    assert finding["diagnostics"]["summary"] == [
        DiagnosticPattern(
            "attribute_mismatch", attribute="negative_slope", candidate_value="0.5", reference_value="0.01"
        )
    ]


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        (make_node("custom.scale.default", "", x=TensorName("x")), "custom.scale.default"),
        (make_node("aten.frobnicate_.default", "a", self=TensorName("x")), "not supported"),
        (make_node("aten.relu_.default", "a", self=TensorName("x"), novel=1), 'the argument "novel"'),
        (
            make_node("aten.add_.Tensor", "a", self=TensorName("x"), other={"as_complex": {"real": 0, "imag": 1}}),
            "between real and complex",
        ),
        (make_node("aten.add_.Tensor", "a", self=TensorName("x"), other={"as_operator": "f"}), "as_operator"),
        (make_node("aten.feature_dropout_.default", "a", self=TensorName("x"), p=0.5, train=True), "random"),
    ],
)
def test_values_mutated_by_unsupported_node_are_unchecked(tmp_path, first, reason):
    assert_unsupported(
        tmp_path,
        make_single_input_entries([first, make_node("aten.neg.default", "y", self=TensorName("x"))], ["y"]),
        reason,
    )


def test_as_strided_on_non_contiguous_input_is_unchecked(tmp_path):
    nodes = [make_node("aten.as_strided.default", "y", self=TensorName("x"), size=[2], stride=[2])]
    assert_unsupported(
        tmp_path, make_archive_entries({"x": make_tensor_meta([2, 3], strides=[8, 1])}, nodes, ["y"]), "not contiguous"
    )
    (y,) = run_archive(tmp_path, make_archive_entries({"x": make_tensor_meta([2, 3], strides=[1, 2])}, nodes, ["y"]))
    np.testing.assert_array_equal(y, X[0, :2])


def test_pickled_and_missing_weights_are_unchecked(tmp_path):
    files = make_linear_entries()
    assert_unsupported(tmp_path, files | {"data/weights/w": b""}, "no values")
    files[CONFIG_ENTRY]["config"]["layer.w"]["use_pickle"] = True
    assert_unsupported(tmp_path, files, "pickled")


def make_entries_with_sample(sample):
    files = make_archive_entries(
        {"x": make_tensor_meta([3])}, [make_node("aten.neg.default", "y", self=TensorName("x"))], ["y"]
    )
    return files | {"data/sample_inputs/model.pt": sample}


def test_sample_inputs_are_used_by_default(tmp_path):
    files = make_entries_with_sample(serialise_vector([1, 2, 3]))
    assert list(run_archive(tmp_path, files, {})[0]) == [-1, -2, -3]
    assert list(run_archive(tmp_path, files, {}, "--seed", "1")[0]) != [-1, -2, -3]


def test_unusable_sample_inputs_are_ignored(tmp_path):
    marker = tmp_path / "ran"
    executing_pickle = zip_entries(
        {"data.pkl": b"cos\nmkdir\nX" + len(bytes(marker)).to_bytes(4, "little") + bytes(marker) + b"\x85R."}
    )
    cycle = zip_entries({"data.pkl": b"]q\0h\0a."})
    generated = run_archive(tmp_path, make_entries_with_sample(b""), {})[0]
    for sample in (serialise_vector([0, 0, 0]), serialise_vector([1, 2]), executing_pickle, cycle, b"PK"):
        np.testing.assert_array_equal(run_archive(tmp_path, make_entries_with_sample(sample), {})[0], generated)
    assert not marker.exists()


def omit_entry(name):
    return {key: value for key, value in make_linear_entries().items() if key != name}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zip_entries({"serialized_exported_program.json": {}, "version": b"8.7"}, root=""), "PyTorch 2.9 or later"),
        (zip_entries(omit_entry(CONFIG_ENTRY) | {"data/weights/model.pt": b""}), "PyTorch 2.9 or later"),
        (zip_entries({"data.pkl": b"."}), "such as a PyTorch checkpoint"),
        (zip_entries({"data.pkl": b".", "code/__torch__.py": b""}), "TorchScript"),
        (zip_entries({"data/aotinductor/model/model.so": b""}), "AOTInductor"),
        (zip_entries(make_linear_entries())[:-30], "truncated"),
        (zip_entries(make_linear_entries() | {"byteorder": b"big"}), "big-endian"),
        (zip_entries(make_linear_entries() | {PROGRAM_ENTRY: b'{"graph_module": '}), "models/model.json: parse error"),
        (zip_entries(make_single_input_entries([], ["x"], schema_version={"major": 9})), "version 9"),
        (zip_entries(omit_entry("data/weights/w")), "has no entry data/weights/w"),
        (zip_entries(omit_entry(CONFIG_ENTRY)), 'does not contain the weight "layer.w"'),
        (
            zip_entries(make_linear_entries() | {"data/weights/w": bytes(44)}),
            "out of bounds for a storage of 11 elements",
        ),
        (
            zip_entries(make_single_input_entries([make_node("aten.neg.default", "y", self=TensorName("z"))], ["y"])),
            'value "z" has no producer',
        ),
        (
            zip_entries(make_single_input_entries([make_node("aten.mm.default", "y", self=TensorName("x"))], ["y"])),
            'the argument "mat2" is missing',
        ),
        (zip_entries(make_nested_entries(40)), "nested deeper"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_archives_are_rejected_with_reason(tmp_path, content, message):
    (tmp_path / "bad.pt2").write_bytes(content)
    process_result = run_tensorblame("run", tmp_path / "bad.pt2", "-o", tmp_path / "out.npz")
    assert process_result.returncode == 2
    assert message in process_result.stderr
    assert process_result.stderr.count("bad.pt2") == 1


def iterate_slots(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from iterate_slots(value)


def test_mutated_programs_do_not_crash(tmp_path):
    rng = random.Random(0)
    for _ in range(60):
        files = make_linear_entries()
        container, key = rng.choice([*iterate_slots(files[PROGRAM_ENTRY]), *iterate_slots(files[CONFIG_ENTRY])])
        container[key] = rng.choice([None, -1, 2**62, 1.5, "", "input 9", [], {}, {"as_ints": []}, {"as_none": True}])
        process_result = run_tensorblame("check", write_archive(tmp_path / "model.pt2", files))
        assert process_result.returncode in (0, 1, 2, 3), (container, process_result.stderr)
