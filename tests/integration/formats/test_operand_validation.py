"""Validation of operand types and counts against operator schemas, and each command's result for an invalid model."""

import collections
import itertools
import re
import runpy
import sys

import numpy as np
import onnx
import pytest
from coremltools.converters.mil.mil.ops.defs.iOS15.elementwise_binary import elementwise_binary
from onnx import TensorProto, helper
from support.assertions import DiagnosticPattern, assert_has_diagnostic, get_single_defect, list_codes
from support.coreml_files import write_compiled_model
from support.harness import ROOT, run_diff, run_for_report, run_tensorblame, save_model
from support.models import parse_model
from support.networks import Builder
from support.suites import get_verdicts, run_suite, write_models

PASSING_VERDICTS = ("identical", "rounding")
RUNTIME_OPTIONS = ["--runtime", "onnxruntime", "--python", sys.executable]


def build_biased_layers(dtype=np.float32, bias_dtype=None, layer_count=1):
    generator = np.random.default_rng(0)
    builder = Builder(dtype)
    x = builder.input("x", [4, 16])
    for layer in range(layer_count):
        bias = builder.constant(generator.normal(size=16), bias_dtype)
        x = builder.Add(builder.MatMul(x, generator.normal(size=(16, 16)) / 4), bias, name=f"bias{layer}")
    return builder.model(y=x)


def build_mixed_type_model(layer_count=1):
    return build_biased_layers(np.float16, np.float32, layer_count)


def assert_invalid_node(report, node_name, violation):
    finding = get_single_defect(report)
    assert (finding["cause"], finding["nodes"]) == ("graph", [node_name])
    assert list_codes(finding["diagnostics"]["summary"]) == ["invalid_node"]
    assert finding["diagnostics"]["evidence"] == [violation]


def test_schema_table_is_up_to_date():
    script = runpy.run_path(str(ROOT / "tools/list_onnx_schemas.py"))
    assert script["TABLE_PATH"].read_text() == script["generate_table"](), "run: python tools/list_onnx_schemas.py"


def list_input_variants(schema):
    """Returns lists of input type codes: a default list, and variants with one other type or another length."""
    type_codes = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}
    probe_types = [TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.INT64, TensorProto.UINT8]
    default_types = []
    for parameter in schema.inputs:
        allowed_types = {type_codes.get(name) for name in parameter.types}
        default_types.append(next((code for code in probe_types if code in allowed_types), TensorProto.BOOL))
    variants = [default_types[:count] for count in range(len(default_types))]
    for code in probe_types:
        variants += [[*default_types, code], [code if old == default_types[0] else old for old in default_types]]
        variants += [[*default_types[:index], code, *default_types[index + 1 :]] for index in range(len(default_types))]
    return sorted(set(map(tuple, variants)))


def satisfies_schema(schema, input_types):
    """Evaluates the input counts and type constraints of `schema`."""
    # Loop's two leading inputs are optional. ONNX requires empty names for them; we also accept omitting them.
    min_input_count = 0 if schema.name == "Loop" and schema.since_version > 1 else schema.min_input
    if not min_input_count <= len(input_types) <= schema.max_input:
        return False
    bindings, parameters = {}, itertools.chain(schema.inputs, itertools.repeat(schema.inputs[-1]))
    for code, parameter in zip(input_types, parameters, strict=False):
        if f"tensor({TensorProto.DataType.Name(code).lower()})" not in parameter.types:
            return False
        if parameter.is_homogeneous and bindings.setdefault(parameter.type_str, code) != code:
            return False
    return True


@pytest.mark.parametrize("opset", range(7, onnx.defs.onnx_opset_version() + 1))
def test_every_operator_follows_onnx_definitions(opset, tmp_path):
    """Each probe node has the inputs of one variant. No output depends on the probes, so none is executed."""
    op_types = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    schemas = [onnx.defs.get_schema(op_type, opset) for op_type in sorted(op_types) if onnx.defs.has(op_type, opset)]
    nodes, expected_names = [], collections.defaultdict(set)
    for schema in schemas:
        for input_types in list_input_variants(schema) if schema.inputs else []:
            name = f"{schema.name}_{'_'.join(map(str, input_types))}"
            outputs = [f"{name}:{index}" for index in range(max(schema.min_output, 1))]
            nodes.append(helper.make_node(schema.name, [f"x{code}" for code in input_types], outputs, name=name))
            expected_names[satisfies_schema(schema, input_types)].add(name)
    input_codes = sorted({int(name[1:]) for node in nodes for name in node.input})
    inputs = [helper.make_tensor_value_info(f"x{code}", code, [1]) for code in input_codes]
    graph = helper.make_graph(nodes, "probes", inputs, inputs[:1])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    report = run_for_report(tmp_path, "check", save_model(tmp_path, "model.onnx", model))
    locations = [location for finding in report["findings"] for location in (finding, *finding["repeats"])]
    assert expected_names[True]
    assert {location["nodes"][0] for location in locations} == expected_names[False]


def test_candidate_with_mixed_operand_types_is_a_defect(tmp_path):
    report = run_diff(tmp_path, build_biased_layers(), build_mixed_type_model())
    violation = DiagnosticPattern("operand_type_mismatch", dtype="float16", other_dtype="float32")
    assert_invalid_node(report, "bias0", violation)
    assert report["outputs"]
    assert run_diff(tmp_path, build_biased_layers(), build_biased_layers(np.float16))["verdict"] == "rounding"


def test_repeated_violations_are_one_finding(tmp_path):
    report = run_diff(tmp_path, build_biased_layers(layer_count=3), build_mixed_type_model(layer_count=3))
    assert [location["nodes"] for location in get_single_defect(report)["repeats"]] == [["bias1"], ["bias2"]]


def test_invalid_reference_is_inconclusive(tmp_path):
    report = run_diff(tmp_path, build_mixed_type_model(), build_biased_layers(np.float16))
    assert (report["verdict"], report["status"]) == ("inconclusive", 3)
    assert_has_diagnostic(report["diagnostics"]["unchecked"], "invalid_model", op_type="Add", node="bias0")


@pytest.mark.parametrize("options", [[], RUNTIME_OPTIONS])
def test_check_blames_the_model_and_not_the_runtime(options, tmp_path):
    report = run_for_report(tmp_path, "check", save_model(tmp_path, "model.onnx", build_mixed_type_model()), *options)
    assert_invalid_node(report, "bias0", DiagnosticPattern("operand_type_mismatch"))


SIGNATURE = "g (float[2, 4] x, bool c) => (float[2, 4] y)"
BRANCHES = """y = If <then_branch = t () => (float[2, 4] a) {{ a = {} }},
                      else_branch = e () => (float[2, 4] b) {{ b = Neg (x) }}> (c)"""


@pytest.mark.parametrize(
    ("template", "valid_text", "invalid_text", "node_name", "violation"),
    [
        ("y = Add ({})", "x, x", "x", "y", DiagnosticPattern("required_operand_missing", direction="input", index=1)),
        ("y = Relu ({})", "x", "x, x", "y", DiagnosticPattern("excess_operands", operand_count=2, max_operand_count=1)),
        ("{} = Relu (x)", "y", "y, z", "y", DiagnosticPattern("excess_operands", direction="output")),
        (
            "i = Cast <to = {}> (x) s = Sin (i) y = Cast <to = 1> (s)",
            TensorProto.FLOAT16,
            TensorProto.BFLOAT16,
            "s",
            DiagnosticPattern("operand_type_not_allowed", tensor="i", dtype="bfloat16"),
        ),
        (
            "y = Cast <to = {}> (x)",
            TensorProto.FLOAT,
            TensorProto.FLOAT16,
            "y",
            DiagnosticPattern("declared_type_mismatch", dtype="float16", declared_dtype="float32"),
        ),
        (
            "s = Shape (x) z = ConstantOfShape {} (s) y = Add (x, z)",
            "",
            "<value = double[1] {1}>",
            "y",
            DiagnosticPattern("operand_type_mismatch", other_tensor="z", other_dtype="float64"),
        ),
        (
            "h = Cast <to = 11> (x) " + BRANCHES,
            "Add (x, x)",
            "Add (x, h)",
            "a",
            DiagnosticPattern("operand_type_mismatch", other_dtype="float64"),
        ),
    ],
)
def test_violation_agrees_with_onnx_checker(template, valid_text, invalid_text, node_name, violation, tmp_path):
    valid_model, invalid_model = (
        parse_model(f"{SIGNATURE} {{ {template.format(text)} }}") for text in (valid_text, invalid_text)
    )
    onnx.checker.check_model(valid_model, full_check=True)
    with pytest.raises((onnx.checker.ValidationError, onnx.shape_inference.InferenceError)):
        onnx.checker.check_model(invalid_model, full_check=True)
    assert run_for_report(tmp_path, "check", save_model(tmp_path, "valid.onnx", valid_model))["status"] == 0
    report = run_for_report(tmp_path, "check", save_model(tmp_path, "invalid.onnx", invalid_model))
    assert_invalid_node(report, node_name, violation)


@pytest.mark.parametrize(("bias_dtype", "finding_count"), [(np.float32, 0), (np.float16, 1)])
def test_onnxruntime_operators_are_validated(bias_dtype, finding_count, tmp_path):
    builder = Builder()
    bias = builder.constant(np.ones(8), bias_dtype)
    model = builder.model(y=builder.BiasGelu(builder.input("x", [2, 8]), bias, name="gelu", domain="com.microsoft"))
    report = run_for_report(tmp_path, "check", save_model(tmp_path, "model.onnx", model))
    assert [finding["nodes"] for finding in report["findings"]] == [["gelu"]] * finding_count


@pytest.mark.parametrize(
    "arguments", [["run", "-o", "output.npz"], ["fix", "-o", "output.onnx"], ["ops", *RUNTIME_OPTIONS]]
)
def test_other_commands_reject_an_invalid_model(arguments, tmp_path):
    save_model(tmp_path, "model.onnx", build_mixed_type_model())
    process_result = run_tensorblame(arguments[0], "model.onnx", *arguments[1:], cwd=tmp_path)
    assert process_result.returncode == 2
    assert 'model.onnx: Add "bias0" violates the schema' in process_result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_inspect_and_suite_report_invalid_nodes(tmp_path):
    models = write_models(tmp_path, invalid=build_mixed_type_model(), valid=build_biased_layers(np.float16))
    (note,) = run_for_report(tmp_path, "inspect", models / "invalid.onnx")["notes"]
    assert 'Add "bias0" violates the schema' in note
    report = run_suite(tmp_path, models)
    assert get_verdicts(report) == {"invalid": "defect", "valid": "rounding"}
    assert [group["op_type"] for group in report["groups"] if group["kind"] == "graph"] == ["Add"]


@pytest.mark.parametrize(
    ("model", "rule", "expected_status"),
    [
        (build_biased_layers(), "Add(a, b) => Add(b, a)", 0),
        (build_biased_layers(), "Add(a, b) => Add(a, Cast(b, to=float16))", 2),
        (build_mixed_type_model(), "Add(a, b) => Add(a, Cast(b, to=float16))", 0),
        (build_mixed_type_model(), "Add(a, b) => Add(b, a)", 2),
    ],
)
def test_rewrite_writes_only_valid_models(model, rule, expected_status, tmp_path):
    output_path = tmp_path / "output.onnx"
    model_path = save_model(tmp_path, "model.onnx", model)
    process_result = run_tensorblame("rewrite", model_path, "--rule", rule, "-o", output_path)
    assert process_result.returncode == expected_status, process_result.stdout + process_result.stderr
    assert output_path.exists() == (expected_status == 0)
    if expected_status == 0:
        onnx.shape_inference.infer_shapes(onnx.load(output_path), check_type=True, strict_mode=True)
    else:
        assert re.search(r"cannot write an invalid model to \S+output.onnx: Add ", process_result.stderr)


@pytest.mark.parametrize("operand_type", ["fp32", "fp16"])
def test_coreml_operands_must_have_one_type(operand_type, tmp_path):
    op_types = [
        operator.__name__
        for operator in elementwise_binary.__subclasses__()
        if {operand.type_domain_id for operand in operator.input_spec.input_types.values()} == {"T"}
        and "logical" not in operator.__name__
    ]
    calls = {op_type: "x = x, y = h" for op_type in op_types} | {
        "select": "cond = bool(true), a = x, b = h",
        "concat": "values = (x, h), axis = int32(0), interleave = bool(false)",
        "stack": "values = (x, h), axis = int32(0)",
    }
    statements = [f"tensor<fp32, [4]> {op_type}_0 = {op_type}({arguments});" for op_type, arguments in calls.items()]
    program = f"""func main<ios18>(tensor<fp32, [4]> x) {{
        tensor<{operand_type}, [4]> h = cast(dtype = string("{operand_type}"), x = x);
        {" ".join(statements)}
    }} -> (add_0);"""
    report = run_for_report(tmp_path, "check", write_compiled_model(tmp_path, program))
    assert {finding["op_type"] for finding in report["findings"]} == (set(calls) if operand_type == "fp16" else set())
    assert (report["verdict"] in PASSING_VERDICTS) == (operand_type == "fp32")
