"""`fix` to 16-bit floats. Output models are verified with onnx.checker, ONNX Runtime and onnx.reference."""

import importlib.util

import coremltools as ct
import numpy as np
import onnx
import pytest
from coremltools.converters.mil import Builder as mb
from onnx import TensorProto, helper, numpy_helper, parser
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from support.assertions import DiagnosticPattern, assert_has_diagnostic, list_codes
from support.harness import run_for_report, run_tensorblame, save_model, write_input_arguments
from support.mixed_precision import (
    NORM_INPUTS,
    WIDTH,
    add_metadata_and_unknown_field,
    build_rms_norm_model,
    build_with_inferred_shapes,
    compute_relative_error,
    has_metadata_and_unknown_field,
    run_on_onnxruntime,
)
from support.networks import IMAGE, TOKENS, Builder, build_convnet, build_transformer
from support.onnx_operator_cases import CASES

NORM_NODES = ["square1", "mean1", "add1", "root1"]


def run_fix(directory, model, *options, inputs=NORM_INPUTS, reference=None):
    if reference is not None:
        options = (*options, "--reference", save_model(directory, "reference.onnx", reference))
    return run_for_report(
        directory, "fix", save_model(directory, "in.onnx", model), "-o", directory / "out.onnx", *options, inputs=inputs
    )


def get_high_precision_nodes(report):
    return [[node["name"] for node in region["nodes"]] for region in report["regions"]]


def get_output_verdict(directory, reference, inputs):
    return run_for_report(directory, "diff", directory / reference, directory / "out.onnx", inputs=inputs)["verdict"]


def list_casts(path):
    """Returns the input name and target type of each Cast node."""
    nodes = onnx.load(path).graph.node
    return [(node.input[0], node.attribute[0].i) for node in nodes if node.op_type == "Cast"]


def test_simulation_reports_overflowing_node(tmp_path):
    path = save_model(tmp_path, "m.onnx", build_rms_norm_model())
    assert run_for_report(tmp_path, "check", path, inputs=NORM_INPUTS)["verdict"] == "rounding"
    fp16_result = run_for_report(tmp_path, "check", path, "--precision", "fp16", inputs=NORM_INPUTS)
    assert (fp16_result["status"], fp16_result["findings"][0]["nodes"]) == (1, ["square1"])
    bf16_result = run_for_report(tmp_path, "check", path, "--precision", "bf16", inputs=NORM_INPUTS)
    assert bf16_result["verdict"] == "rounding"
    assert 0.002 < bf16_result["outputs"][0]["relative_error"] < 0.05


def test_simulation_attributes_constant_overflow_to_consumer(tmp_path):
    builder = Builder()
    model = builder.model(y=builder.Mul(builder.Mul(builder.input("x", [40, WIDTH]), 1e-2), 1e6, name="up"))
    (finding,) = run_for_report(tmp_path, "check", save_model(tmp_path, "m.onnx", model), "--precision", "fp16")[
        "findings"
    ]
    assert (finding["nodes"], finding["op_type"]) == (["up"], "Mul")
    assert_has_diagnostic(
        finding["diagnostics"]["summary"][0],
        "overflow",
        subject=[DiagnosticPattern("node_constant", tensor="c1")],
        dtype="float16",
    )


BRANCHING_MODEL = """<ir_version: 10, opset_import: ["": 20, "local": 1]>
    g (float[40, 16] x) => (float[40, 16] y) <float gain = {1000}, bool yes = {1}> {
        big = Mul(x, gain)
        [choose] squared = If(yes) <then_branch = a () => (float[40, 16] s) { s = Mul(big, big) },
                                    else_branch = b () => (float[40, 16] t) { t = Neg(big) }>
        root = local.Root(squared)
        y = Tanh(root)
    }
    <domain: "local", opset_import: ["": 20]> Root (a) => (c) { b = Sqrt(a)  c = Sqrt(b) }"""


def test_simulation_covers_subgraphs(tmp_path):
    model = parser.parse_model(BRANCHING_MODEL.replace("Tanh", "Neg"))
    report = run_for_report(
        tmp_path, "check", save_model(tmp_path, "m.onnx", model), "--precision", "fp16", inputs=NORM_INPUTS
    )
    assert report["findings"][0]["nodes"] == ["choose"]


def test_subgraphs_and_functions_are_unchanged(tmp_path):
    model = parser.parse_model(BRANCHING_MODEL)
    report = run_fix(tmp_path, model)
    assert sorted(list_codes(excluded["diagnostics"]["reason"]) for excluded in report["left"]) == [
        ["excluded_function_body"],
        ["excluded_subgraphs"],
    ]
    output_model = onnx.load(tmp_path / "out.onnx")
    assert model.graph.node[1] in output_model.graph.node
    assert output_model.functions == model.functions
    assert (
        compute_relative_error(
            run_on_onnxruntime(tmp_path / "out.onnx", NORM_INPUTS),
            run_on_onnxruntime(tmp_path / "in.onnx", NORM_INPUTS),
        )
        < 1e-3
    )


@pytest.mark.parametrize("is_converted", [False, True])
def test_only_overflowing_norm_stays_float32(tmp_path, is_converted):
    report = (
        run_fix(tmp_path, build_rms_norm_model(np.float16), reference=build_rms_norm_model())
        if is_converted
        else run_fix(tmp_path, build_rms_norm_model())
    )
    assert (report["outcome"], report["verified"], get_high_precision_nodes(report)) == ("repaired", True, [NORM_NODES])
    assert_has_diagnostic(report["regions"][0]["diagnostics"]["reason"], "region_overflow", dtype="float16")
    assert "overflows float16" in report["text"]
    expected = ReferenceEvaluator(build_rms_norm_model()).run(None, NORM_INPUTS)[0]
    fp16_output = ReferenceEvaluator(str(tmp_path / "out.onnx")).run(None, NORM_INPUTS)[0]
    assert compute_relative_error(fp16_output, expected) < 2 * report["outputs"][0]["budget"] < 0.02
    assert compute_relative_error(run_on_onnxruntime(tmp_path / "out.onnx", NORM_INPUTS), expected) < 0.01
    # One Cast at each boundary of the model and of the float32 region.
    assert [to for _, to in list_casts(tmp_path / "out.onnx")] == [TensorProto.FLOAT16, TensorProto.FLOAT] * 2
    assert (
        get_output_verdict(tmp_path, "reference.onnx" if is_converted else "in.onnx", {"x": -NORM_INPUTS["x"][::-1]})
        == "rounding"
    )


def test_benign_overflow_needs_no_float32_nodes(tmp_path):
    report = run_fix(tmp_path, build_transformer(decomposed=True), inputs=TOKENS)
    assert (report["status"], report["outcome"]) == (0, "unharmed")
    weights = onnx.load(tmp_path / "out.onnx").graph.initializer
    assert {weight.data_type for weight in weights} == {TensorProto.FLOAT16, TensorProto.INT64}


def test_extra_samples_and_headroom_extend_float32_region(tmp_path):
    model = build_rms_norm_model(gains=(40,))
    np.savez(tmp_path / "loud.npz", x=NORM_INPUTS["x"] * 3)
    small_input_report = run_fix(tmp_path, model)
    assert get_high_precision_nodes(small_input_report) == []
    assert_has_diagnostic(small_input_report["diagnostics"]["notes"][0], "low_headroom_tensors", dtype="float16")
    assert get_high_precision_nodes(run_fix(tmp_path, model, "--inputs", tmp_path / "loud.npz"))[0][:2] == [
        "square0",
        "mean0",
    ]
    assert get_high_precision_nodes(run_fix(tmp_path, model, "--headroom", 4)) == [["square0", "mean0"]]


def test_cancellation_is_isolated_from_rounding(tmp_path):
    builder = Builder()
    x = builder.input("x", [40, WIDTH])
    for layer in range(12):
        x = builder.Sub(builder.Add(x, 300.0, name="up"), 300.0, name="down") if layer == 7 else builder.Sin(x)
    report = run_fix(tmp_path, build_with_inferred_shapes(builder, y=x), "--budget", 0.003)
    assert get_high_precision_nodes(report) == [["up", "down"]]
    assert report["regions"][0]["error_without"] > 0.05


def test_float32_node_restores_reference_constant(tmp_path):
    def build_model(dtype):
        builder = Builder(dtype)
        return build_with_inferred_shapes(
            builder, y=builder.Mul(builder.Mul(builder.input("x", [40, WIDTH]), 1000.0), 1e-8, name="down")
        )

    assert get_high_precision_nodes(run_fix(tmp_path, build_model(np.float16), reference=build_model(np.float32))) == [
        ["down"]
    ]
    assert (
        compute_relative_error(run_on_onnxruntime(tmp_path / "out.onnx", NORM_INPUTS), NORM_INPUTS["x"] * 1e-5) < 1e-3
    )


def test_index_and_scale_computations_stay_float32(tmp_path):
    model = parser.parse_model("""<ir_version: 10, opset_import: ["": 20]>
        g (float[1, 1, 3, 3] x) => (float[1, 1, 3, 1] y) <float[4] scales = {1, 1, 1, 0.3334}, float one = {1}> {
            shape = Shape(x)
            [real] real = Cast<to = 1>(shape)
            [times] times = Mul(real, one)
            sizes = Cast<to = 7>(times)
            same = Reshape(x, sizes)
            y = Resize(same, "", scales)
        }""")
    assert [node["name"] for node in run_fix(tmp_path, model, inputs=None)["left"][0]["nodes"]] == ["real", "times"]
    assert run_on_onnxruntime(tmp_path / "out.onnx", {"x": np.ones((1, 1, 3, 3), np.float32)}).shape == (1, 1, 3, 1)


@pytest.mark.parametrize(("precision", "stride"), [("fp16", 5), ("bf16", 2)])
def test_output_types_satisfy_onnx_constraints(tmp_path, precision, stride):
    checked_count = 0
    for case in CASES[::stride]:
        model, inputs = case.build_model_and_inputs()
        try:
            model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        except onnx.shape_inference.InferenceError:
            continue
        arguments = (
            save_model(tmp_path, "in.onnx", model),
            *write_input_arguments(tmp_path, inputs),
            "--precision",
            precision,
        )
        process_result = run_tensorblame("fix", *arguments, "--budget", 1, "-o", tmp_path / "out.onnx")
        if process_result.returncode == 0:
            onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "out.onnx"), check_type=True, strict_mode=True)
            checked_count += 1
        else:
            assert (
                "no float32 node" in process_result.stderr
                or "has no bfloat16" in process_result.stderr
                or "NaN" in process_result.stderr
            )
    assert checked_count >= 10


def quantise_statically(directory, model, inputs, **options):
    class Calibration(quantization.CalibrationDataReader):
        samples = iter([inputs])

        def get_next(self):
            return next(self.samples, None)

    quantization.quantize_static(
        save_model(directory, "float.onnx", model), directory / "int8.onnx", Calibration(), **options
    )
    return onnx.load(directory / "int8.onnx")


def test_saturating_quantiser_is_replaced_by_relu(tmp_path):
    reference = onnx.shape_inference.infer_shapes(build_convnet(folded=True, layers=3))
    model = quantise_statically(tmp_path, reference, IMAGE, per_channel=True)
    assert "Relu" not in [node.op_type for node in model.graph.node]
    scale = next(weight for weight in model.graph.initializer if weight.name == "f/relu1:0_scale")
    scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) / 10, scale.name))
    report = run_fix(tmp_path, model, "--no-variations", reference=reference, inputs=IMAGE)
    assert get_high_precision_nodes(report) == [["f/relu1:0_QuantizeLinear", "f/relu1:0_DequantizeLinear"]]
    assert_has_diagnostic(report["regions"][0]["diagnostics"]["reason"], "region_saturation")
    output_model = onnx.load(tmp_path / "out.onnx").graph
    assert sum(node.op_type == "Relu" for node in output_model.node) == 1
    assert scale.name not in {weight.name for weight in output_model.initializer}
    assert (
        compute_relative_error(
            run_on_onnxruntime(tmp_path / "out.onnx", IMAGE), run_on_onnxruntime(tmp_path / "reference.onnx", IMAGE)
        )
        < 0.03
    )


def test_augmentation_exposes_saturating_quantiser(tmp_path):
    builder = Builder()
    x = builder.input("image", [1, 1, 8, 8])
    left = builder.Slice(x, [0], [4], [3])
    reference = build_with_inferred_shapes(builder, y=builder.Neg(left))
    quantised_left = builder.DequantizeLinear(
        builder.QuantizeLinear(left, 0.01, np.int8(0), name="q"), 0.01, np.int8(0)
    )
    builder.nodes = [node for node in builder.nodes if node.op_type not in ("Neg", "Cast")]
    model = build_with_inferred_shapes(builder, y=builder.Neg(quantised_left))
    image = np.random.default_rng(0).uniform(-1, 1, (1, 1, 8, 8)) * np.repeat([1, 10], 4)
    inputs = {"image": image.astype(np.float32)}
    assert (
        get_high_precision_nodes(run_fix(tmp_path, model, "--no-variations", reference=reference, inputs=inputs)) == []
    )
    report = run_fix(tmp_path, model, reference=reference, inputs=inputs)
    assert get_high_precision_nodes(report)[0][0] == "q"
    assert "rolled" in report["samples"][1]["inputs"][0]["source"]


def build_outlier_model():
    """Builds three MatMul layers. The second weight has an outlier in a column that does not affect the output."""
    rng = np.random.default_rng(0)
    builder = Builder()
    x = builder.input("x", [40, WIDTH])
    weights = rng.normal(size=(3, WIDTH, WIDTH)) / 4
    weights[1, 0, 0], weights[2, 0] = 100, 0
    for layer, weight in enumerate(weights):
        x = builder.Tanh(builder.MatMul(x, weight, name=f"product{layer}"))
    return build_with_inferred_shapes(builder, y=x)


def test_dynamically_quantised_matmul_restores_weights(tmp_path):
    quantization.quantize_dynamic(save_model(tmp_path, "float.onnx", build_outlier_model()), tmp_path / "int8.onnx")
    report = run_fix(tmp_path, onnx.load(tmp_path / "int8.onnx"), reference=build_outlier_model())
    assert [region[0] for region in get_high_precision_nodes(report)] == ["product1_quant"]
    operators = [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node]
    assert [operators.count(item) for item in ("MatMul", "MatMulInteger", "DynamicQuantizeLinear")] == [1, 2, 2]
    assert (
        compute_relative_error(
            run_on_onnxruntime(tmp_path / "out.onnx", NORM_INPUTS),
            run_on_onnxruntime(tmp_path / "reference.onnx", NORM_INPUTS),
        )
        < 0.05
    )


@pytest.mark.parametrize("outlier", [0.1, 9.0])
def test_quantised_embedding_table_is_restored_once(tmp_path, outlier):
    table = np.random.default_rng(0).normal(0, 0.05, (50, WIDTH))
    table[40, 0] = outlier
    builder = Builder()
    table_name = builder.constant(table)
    rows = [builder.Gather(table_name, builder.input(name, [12], np.int64), name=f"lookup_{name}") for name in "ab"]
    reference = build_with_inferred_shapes(builder, y=builder.Add(*rows))
    inputs = {"a": np.arange(12), "b": np.arange(12, 24)}
    quantization.quantize_dynamic(save_model(tmp_path, "float.onnx", reference), tmp_path / "int8.onnx")
    report = run_fix(tmp_path, onnx.load(tmp_path / "int8.onnx"), reference=reference, inputs=inputs)
    restored_nodes = [region[0] for region in get_high_precision_nodes(report)]
    assert restored_nodes == (["lookup_a", "lookup_b"] if outlier > 1 else [])
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    tables = [weight for weight in onnx.load(tmp_path / "out.onnx").graph.initializer if weight.dims]
    assert [weight.data_type for weight in tables] == [TensorProto.FLOAT if outlier > 1 else TensorProto.UINT8]
    assert compute_relative_error(run_on_onnxruntime(tmp_path / "out.onnx", inputs), table[:12] + table[12:24]) < 0.02


def test_packed_matmul_restores_weights(tmp_path):
    codes = np.random.default_rng(0).uniform(-7, 7, size=(WIDTH, WIDTH))
    packed_codes = np.rint(codes.T + 8).astype(np.uint8).reshape(WIDTH, 1, WIDTH // 2, 2)
    reference_builder, builder = Builder(), Builder()
    reference = build_with_inferred_shapes(
        reference_builder, y=reference_builder.MatMul(reference_builder.input("x", [40, WIDTH]), codes / 8)
    )
    sizes = {"K": WIDTH, "N": WIDTH, "block_size": WIDTH, "domain": "com.microsoft"}
    y = builder.MatMulNBits(
        builder.input("x", [40, WIDTH]),
        packed_codes[..., 0] | packed_codes[..., 1] << 4,
        np.full(WIDTH, 1 / 8),
        **sizes,
    )
    model = builder.model(y=y)
    model.graph.output[0].CopyFrom(reference.graph.output[0])
    assert run_fix(tmp_path, model, "--budget", 0.001, reference=reference)["outcome"] == "repaired"
    assert (
        compute_relative_error(run_on_onnxruntime(tmp_path / "out.onnx", NORM_INPUTS), NORM_INPUTS["x"] @ codes / 8)
        < 1e-5
    )


def test_no_output_is_written_if_budget_is_unreachable(tmp_path):
    (tmp_path / "out.onnx").write_text("mine")
    faulty = build_transformer(dtype=np.float16, faults=[("mask", 1)])
    report = run_fix(tmp_path, faulty, reference=build_transformer(), inputs=TOKENS)
    assert (report["status"], report["outcome"], report["output"]) == (1, "impossible", None)
    assert_has_diagnostic(report["diagnostics"]["notes"], "finding_after_correction", node="softmax1")
    assert (tmp_path / "out.onnx").read_text() == "mine"
    assert not list(tmp_path.glob(".*"))


def test_metadata_and_unknown_fields_are_preserved(tmp_path):
    model = add_metadata_and_unknown_field(build_rms_norm_model())
    run_fix(tmp_path, model)
    output_model = onnx.load(tmp_path / "out.onnx")
    names = {node.name for node in model.graph.node}
    nodes = [node for node in output_model.graph.node if node.name in names]
    messages = [output_model, output_model.graph, *nodes, *output_model.graph.initializer]
    assert [message for message in messages if not has_metadata_and_unknown_field(message)] == []
    assert [weight.name for weight in output_model.graph.initializer] == [
        weight.name for weight in model.graph.initializer
    ]
    assert (len(nodes), output_model.doc_string) == (len(names), model.doc_string)


def test_external_weights_are_written_to_output_directory(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    onnx.save(build_transformer(), tmp_path / "in.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    output = tmp_path / "elsewhere/out.onnx"
    assert run_tensorblame("fix", tmp_path / "in.onnx", "-o", output).returncode == 0
    assert sorted(path.name for path in output.parent.iterdir()) == ["out.onnx", "out.onnx.data"]
    expected = ReferenceEvaluator(build_transformer()).run(None, TOKENS)[0]
    assert compute_relative_error(ReferenceEvaluator(onnx.load(output)).run(None, TOKENS)[0], expected) < 0.01


def test_input_weight_file_is_never_overwritten(tmp_path):
    onnx.save(build_transformer(), tmp_path / "in.onnx", save_as_external_data=True, location="out.onnx.data")
    weights = (tmp_path / "out.onnx.data").read_bytes()
    process_result = run_tensorblame("fix", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx")
    assert process_result.returncode == 2
    assert "one of the inputs" in process_result.stderr
    assert (tmp_path / "out.onnx.data").read_bytes() == weights
    assert not (tmp_path / "out.onnx").exists()


def test_graph_output_may_be_input_weight_or_intermediate(tmp_path):
    values = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xwyzc"]
    nodes = [helper.make_node("Add", ["x", "w"], ["y"]), helper.make_node("Neg", ["y"], ["z"])]
    nodes.append(helper.make_node("Cast", ["z"], ["c"], to=TensorProto.FLOAT))
    graph = helper.make_graph(nodes, "g", values[:2], values, [numpy_helper.from_array(np.float32([1, 2]), "w")])
    run_fix(tmp_path, helper.make_model(graph, ir_version=3, opset_imports=[helper.make_opsetid("", 8)]), inputs=None)
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    results = ReferenceEvaluator(str(tmp_path / "out.onnx")).run(None, {"x": np.float32([3, 5])})
    assert np.array(results).tolist() == [[3, 5], [1, 2], [4, 7], [-4, -7], [-4, -7]]
    assert {result.dtype.name for result in results} == {"float32"}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (build_rms_norm_model(np.float16), [], "specify the original with --reference"),
        (build_rms_norm_model(), ["--precision", "int8"], "--precision must be one of fp16, bf16"),
        (build_rms_norm_model(), ["--budget", "0"], "--budget must be a number"),
        (build_rms_norm_model(), ["--json", "out.onnx"], "--output uses that path"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, model, options, message):
    process_result = run_tensorblame(
        "fix", save_model(tmp_path, "in.onnx", model), "-o", "out.onnx", *options, cwd=tmp_path
    )
    assert process_result.returncode == 2, process_result.stderr
    assert message in process_result.stderr


def test_generated_op_selector_works_with_coremltools(tmp_path):
    def convert_program(name, precision):
        @mb.program([mb.TensorSpec((40, WIDTH))], opset_version=ct.target.iOS17)
        def build_program(x):
            scaled = mb.mul(x=x, y=1000.0)
            mean = mb.reduce_mean(x=mb.square(x=scaled, name="45"), axes=[-1], keep_dims=True, name="mean.1")
            return mb.real_div(x=scaled, y=mb.sqrt(x=mean, name="state"), name="y")

        options = {"compute_precision": precision, "minimum_deployment_target": ct.target.iOS17}
        ct.convert(build_program, skip_model_load=True, **options).save(str(tmp_path / name))
        return tmp_path / name

    fp32_path, fp16_result = (
        convert_program("a.mlpackage", ct.precision.FLOAT32),
        convert_program("b.mlpackage", ct.precision.FLOAT16),
    )
    assert (
        run_for_report(tmp_path, "check", fp32_path, "--precision", "fp16", inputs=NORM_INPUTS)["verdict"]
        == "precision"
    )
    assert run_for_report(tmp_path, "diff", fp32_path, fp16_result, inputs=NORM_INPUTS)["verdict"] == "precision"
    assert "end the name in .py" in run_tensorblame("fix", fp32_path, "-o", tmp_path / "c.mlpackage").stderr
    for index, arguments in enumerate([[fp32_path], [fp16_result, "--reference", fp32_path]]):
        path = tmp_path / f"keep{index}.py"
        assert (
            len(
                get_high_precision_nodes(run_for_report(tmp_path, "fix", *arguments, "-o", path, inputs=NORM_INPUTS))[0]
            )
            == 3
        )
        specification = importlib.util.spec_from_file_location("keep", path)
        keep_module = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(keep_module)
        mixed_path = convert_program(
            f"mixed{index}.mlpackage", ct.transform.FP16ComputePrecision(op_selector=keep_module.op_selector)
        )
        report = run_for_report(tmp_path, "diff", fp32_path, mixed_path, inputs=NORM_INPUTS)
        assert report["verdict"] == "rounding"
        assert report["outputs"][0]["relative_error"] > 1e-4
