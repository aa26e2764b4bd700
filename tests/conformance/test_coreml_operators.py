"""Each MIL operator against coremltools' constant folding or, if that is unavailable, ONNX Runtime or NumPy.

coremltools' builder validates each call, applies default arguments, and infers the output types and shapes.
"""

import re

import coremltools as ct
import numpy as np
import pytest
from coreml_operator_cases import CASES, X, Y, draw_codes, draw_floats, make_case
from coremltools.converters.mil.mil import Builder, Function, types
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry
from support.harness import ROOT, run_for_report, run_tensorblame, write_input_arguments


def to_list(values):
    return list(values) if isinstance(values, list | tuple) else [values]


def format_type(variable):
    sizes = ", ".join(str(size) if isinstance(size, int | np.integer) else "?" for size in variable.shape)
    return f"tensor<{types.builtin_to_string(variable.dtype)}, [{sizes}]>"


def format_literal(value):
    if isinstance(value, list):
        return f"[{', '.join(map(format_literal, value))}]"
    if isinstance(value, str):
        return f'"{value}"'
    return value.hex() if isinstance(value, float) else str(value).lower()


def format_operand(operand):
    if isinstance(operand, list | tuple):
        return f"({', '.join(map(format_operand, operand))})"
    if operand.op is None:
        return operand.name
    return f"{format_type(operand)}({format_literal(np.asarray(operand.val).tolist())})"


def build_operation(operator_case):
    # Constant folding fails on some valid calls. If the case has `expected`, a placeholder `x` disables folding.
    x = None if operator_case.expected is None else operator_case.arguments.get("x")
    placeholders = {} if x is None else {"x": Builder.placeholder(x.shape)}
    with Function(placeholders, opset_version=getattr(ct.target, f"iOS{operator_case.ios}")) as function:
        return to_list(getattr(Builder, operator_case.op)(**operator_case.arguments | function.inputs))[0].op


def run_operation(directory, operation, operator_case):
    """Runs a program that contains only `operation`, and writes the outputs to out.npz."""
    names = [f"out{index}" for index in range(len(operation.outputs))]
    results = ", ".join(f"{format_type(result)} {name}" for result, name in zip(operation.outputs, names, strict=True))
    arguments = ", ".join(f"{name} = {format_operand(value)}" for name, value in operation.inputs.items())
    body = f"{results} = {operation.op_type}({arguments});"
    inputs = operation.enclosing_block.inputs
    declared = ", ".join(f"{format_type(variable)} {name}" for name, variable in inputs.items())
    function = f"func main<ios{operator_case.ios}>({declared}) {{ {body} }} -> ({', '.join(names)});"
    (directory / "model.mil").write_text(f"program(1.0) {{ {function} }}")
    input_options = write_input_arguments(directory, {name: operator_case.arguments[name] for name in inputs})
    return run_tensorblame("run", directory / "model.mil", *input_options, "-o", directory / "out.npz")


def get_folded_values(operation):
    if hasattr(operation, "materialized_val_inference"):
        return operation.materialized_val_inference()
    return [result.val for result in operation.outputs]


@pytest.mark.parametrize("operator_case", CASES, ids=lambda operator_case: operator_case.op)
def test_operator_matches_oracle(tmp_path, operator_case):
    operation = build_operation(operator_case)
    expected = to_list(get_folded_values(operation) if operator_case.expected is None else operator_case.expected)
    process_result = run_operation(tmp_path, operation, operator_case)
    assert process_result.returncode == 0, process_result.stderr
    with np.load(tmp_path / "out.npz") as outputs:
        for index, (result, expected_value) in enumerate(zip(operation.outputs, expected, strict=True)):
            actual = outputs[f"out{index}"]
            assert expected_value is not None, "coremltools cannot fold this operator; set `expected` in the case"
            assert actual.shape == np.shape(expected_value)
            assert types.is_sub_byte(result.dtype) or actual.dtype == types.nptype_from_builtin(result.dtype)
            np.testing.assert_allclose(actual, expected_value, rtol=2e-5, atol=2e-6)


SAMPLE_COUNT = 4000
CLASS_WEIGHTS = np.float32([[1, 0, 5, 2]])
RNG = np.random.default_rng(0)
CLASS_DRAWS = RNG.choice(4, (1, SAMPLE_COUNT), p=[0.125, 0, 0.625, 0.25])
# `expected` is an independent sample of the distribution that MIL's documentation states.
RANDOM_CASES = [
    make_case("random_normal", RNG.normal(2, 3, SAMPLE_COUNT), shape=[SAMPLE_COUNT], mean=2.0, stddev=3.0),
    make_case("random_uniform", RNG.uniform(-1, 4, SAMPLE_COUNT), shape=[SAMPLE_COUNT], low=-1.0, high=4.0),
    make_case("random_bernoulli", RNG.binomial(1, 0.2, SAMPLE_COUNT), shape=[SAMPLE_COUNT], prob=0.2),
    make_case("random_categorical", CLASS_DRAWS, x=CLASS_WEIGHTS, mode="probs", size=SAMPLE_COUNT),
    make_case("random_categorical", CLASS_DRAWS, x=np.log(CLASS_WEIGHTS + 1e-9), size=SAMPLE_COUNT),
]


@pytest.mark.parametrize("operator_case", RANDOM_CASES, ids=lambda operator_case: operator_case.op)
def test_random_operator_has_documented_distribution(tmp_path, operator_case):
    process_result = run_operation(tmp_path, build_operation(operator_case), operator_case)
    assert process_result.returncode == 0, process_result.stderr
    with np.load(tmp_path / "out.npz") as outputs:
        actual, expected = outputs["out0"], operator_case.expected
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    for threshold in np.quantile(expected, np.linspace(0.05, 0.95, 19)):
        assert abs(np.mean(actual <= threshold) - np.mean(expected <= threshold)) < 0.05


def build_control_flow_program(x, s):
    """Computes cumulative row sums of `x` with a while loop and list operators."""
    rows = Builder.list_scatter(ls=Builder.make_list(init_length=4, elem_shape=(7,)), indices=[3, 2, 1, 0], value=x)

    def run_iteration(index, items):
        total = Builder.add(
            x=Builder.list_read(ls=items, index=Builder.sub(x=index, y=1)), y=Builder.list_read(ls=items, index=index)
        )
        return Builder.add(x=index, y=1), Builder.list_write(ls=items, index=index, value=total)

    def should_continue(index, items):
        return Builder.less(x=index, y=Builder.list_length(ls=items))

    _, sums = Builder.while_loop(_cond=should_continue, _body=run_iteration, loop_vars=(1, rows))
    stacked = Builder.list_gather(ls=sums, indices=[0, 1, 2, 3])
    is_positive = Builder.greater(x=Builder.reduce_sum(x=x), y=0.0)
    y = Builder.cond(
        pred=is_positive, _true_fn=lambda: Builder.abs(x=stacked), _false_fn=lambda: Builder.square(x=stacked)
    )
    total = Builder.add(x=Builder.read_state(input=s), y=Builder.cast(x=y, dtype="fp16"))
    return Builder.identity(x=Builder.coreml_update_state(state=s, value=total), name="y")


CONTROL_FLOW_OPS = {"cond", "while_loop", "make_list", "read_state", "write_state"}
CONTROL_FLOW_OPS |= {f"list_{verb}" for verb in ("gather", "length", "read", "scatter", "write")}


def test_blocks_lists_and_states_match_numpy(tmp_path):
    specs = [Builder.TensorSpec((4, 7)), Builder.StateTensorSpec((4, 7), types.fp16)]
    program = Builder.program(input_specs=specs, opset_version=ct.target.iOS18)(build_control_flow_program)
    model = tmp_path / "m.mlpackage"
    ct.convert(program, minimum_deployment_target=ct.target.iOS18, compute_precision=ct.precision.FLOAT32).save(
        str(model)
    )
    assert {
        operator["op_type"] for operator in run_for_report(tmp_path, "inspect", model)["operators"]
    } >= CONTROL_FLOW_OPS
    state = np.ones((4, 7), np.float16)
    for x in Y[:, 0], -Y[:, 0]:
        process_result = run_tensorblame(
            "run", model, *write_input_arguments(tmp_path, {"x": x, "s": state}), "-o", tmp_path / "out.npz"
        )
        assert process_result.returncode == 0, process_result.stderr
        expected = state + (np.abs if x.sum() > 0 else np.square)(x[::-1].cumsum(0)).astype(np.float16)
        with np.load(tmp_path / "out.npz") as outputs:
            np.testing.assert_array_equal([outputs["y"], outputs["s_updated"]], [expected, expected])


def test_every_coremltools_operator_is_supported_and_tested(tmp_path):
    table = [
        operator
        for operator in run_for_report(tmp_path, "inspect", "--operators")["operators"]
        if operator["domain"] == "coreml"
    ]
    names = {entry["op_type"] for entry in table}
    assert names == {operator_case.op for operator_case in CASES + RANDOM_CASES} | CONTROL_FLOW_OPS
    unsupported = set(SSAOpRegistry.core_ops) - names
    assert unsupported == {"const", "_const_symbolic", "classify"}  # handled by the reader


def test_every_operator_version_has_case():
    sources = [path for path in (ROOT / "src/formats/coreml/ops").glob("*.cpp") if path.name != "control.cpp"]
    entries = [entry for path in sources for entry in re.findall(r'\{(\d+),\s+\{"(\w+)"', path.read_text())]
    untested = {(int(since), op) for since, op in entries}
    versions = sorted(untested)
    for operator_case in CASES + RANDOM_CASES:
        untested.discard(
            [(since, op) for since, op in versions if op == operator_case.op and since <= operator_case.ios][-1]
        )
    assert not untested


@pytest.mark.parametrize(
    ("operator_case", "reason"),
    [
        (make_case("local_response_norm", x=X, size=2), "an even size"),
        (
            make_case(
                "resize",
                x=X,
                shape=[9],
                resized_dims=np.uint32(1),
                interpolation_mode="NEAREST_NEIGHBOR",
                sampling_mode="OFFSET_CORNERS",
            ),
            "OFFSET_CORNERS",
        ),
        *[
            (make_case(op, ios=17, **arguments), "index -1 is out of bounds from iOS 17")
            for op, arguments in {
                "gather": {"x": Y, "indices": [-1]},
                "gather_along_axis": {"x": Y[0, 0], "indices": [-1]},
                "gather_nd": {"x": Y, "indices": [[-1]]},
                "scatter": {"data": Y, "indices": [-1], "updates": Y[:1]},
                "scatter_along_axis": {"data": Y[0, 0], "indices": [-1], "updates": Y[0, 0, :1]},
                "scatter_nd": {"data": Y, "indices": [[-1]], "updates": Y[:1]},
            }.items()
        ],
        (make_case("crop_resize", x=X, boxes=Y[:2, 0, :4]), '"DEFAULT"'),
    ],
)
def test_unsupported_configuration_is_rejected(tmp_path, operator_case, reason):
    process_result = run_operation(tmp_path, build_operation(operator_case), operator_case)
    assert process_result.returncode != 0
    assert reason in process_result.stderr


@pytest.mark.parametrize("options", [[], ["--exact"]])
def test_large_weight_and_attention_paths_match_numpy(tmp_path, options):
    """A palette with scaled channels plus sparse outliers, and then attention in the Neural Engine's layout."""
    size = 1040
    indices, palettes = draw_codes(3, size, size), draw_floats(5, 1, 8, 1)
    scales, mask, bias = draw_floats(size, 2) / 30, draw_codes(1, size, size), draw_floats(1, size, 1, 1)
    outliers = draw_floats(int(mask.sum())) / 30
    inputs = {"x": draw_floats(8, size)}

    @Builder.program(input_specs=[Builder.TensorSpec((8, size))], opset_version=ct.target.iOS18)
    def build_program(x):
        codes = Builder.constexpr_lut_to_dense(indices=indices, lut=palettes)
        scaled = Builder.constexpr_blockwise_shift_scale(data=codes, scale=scales)
        weight = Builder.add(x=scaled, y=Builder.constexpr_sparse_to_dense(nonzero_data=outliers, mask=mask))
        q = Builder.reshape(x=Builder.matmul(x=x, y=weight, transpose_y=True), shape=[1, 8, 1, size])
        scores = Builder.einsum(values=(Builder.transpose(x=q, perm=[0, 3, 2, 1]), q), equation="nchw,nwhu->nchu")
        probabilities = Builder.softmax(x=Builder.add(x=Builder.mul(x=scores, y=0.25), y=bias), axis=1)
        return Builder.einsum(values=(q, probabilities), equation="nchw,nwhu->nchu", name="y")

    convert_options = {"compute_precision": ct.precision.FLOAT32, "pass_pipeline": ct.PassPipeline.EMPTY}
    ct.convert(build_program, minimum_deployment_target=ct.target.iOS18, **convert_options).save(
        str(tmp_path / "m.mlpackage")
    )
    weight = np.take_along_axis(palettes[:, 0, :, 0].repeat(size // 5, 0), np.int64(indices), 1).astype(np.float64)
    weight *= scales.repeat(size // 2, 1)
    weight[np.asarray(mask) == 1] += outliers
    q = inputs["x"] @ weight.T
    probabilities = np.exp(q.T @ q / 4 + bias[0, :, 0])
    input_options = write_input_arguments(tmp_path, inputs)
    process_result = run_tensorblame(
        "run", tmp_path / "m.mlpackage", *input_options, *options, "-o", tmp_path / "out.npz"
    )
    assert process_result.returncode == 0, process_result.stderr
    with np.load(tmp_path / "out.npz") as outputs:
        np.testing.assert_allclose(
            outputs["y"][0, :, 0], q @ (probabilities / probabilities.sum(0)), 0, 1e-11 if options else 1e-4
        )
