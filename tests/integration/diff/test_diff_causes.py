"""`diff` names the parameter value that repairs a fault, although the graphs have no corresponding node."""

import resource

import numpy as np
import pytest
from support.assertions import DiagnosticPattern, assert_has_diagnostic, get_single_defect, get_single_finding
from support.harness import run_diff
from support.models import CHAIN_INPUTS, draw_matrix
from support.networks import Builder

IMAGE_INPUTS = {"x": np.random.default_rng(0).normal(size=(1, 2, 8, 8)).astype(np.float32)}


def build_layers(apply_function, layer_count=1):
    builder = Builder()
    x = builder.input("x", [6, 16])
    for layer in range(layer_count):
        x = apply_function(builder, builder.MatMul(x, draw_matrix(layer)), f"node{layer}")
    return builder.model(y=builder.MatMul(x, draw_matrix(99)))


def apply_tanh_gelu(builder, x, name):
    cubic = builder.Add(x, builder.Mul(builder.Pow(x, 3.0), 0.044715))
    gate = builder.Add(builder.Tanh(builder.Mul(cubic, np.sqrt(2 / np.pi))), 1.0)
    return builder.Mul(builder.Mul(x, gate), 0.5, name=name)


def test_enum_value_is_named_once_for_all_layers(tmp_path):
    def build_candidate(**attributes):
        return build_layers(lambda builder, x, name: builder.Gelu(x, name=name, **attributes), 3)

    reference = build_layers(apply_tanh_gelu, 3)
    assert run_diff(tmp_path, reference, build_candidate(approximate="tanh"), CHAIN_INPUTS)["status"] == 0
    finding = get_single_defect(run_diff(tmp_path, reference, build_candidate(), CHAIN_INPUTS))
    assert [location["nodes"] for location in [finding, *finding["repeats"]]] == [["node0"], ["node1"], ["node2"]]
    assert finding["diagnostics"]["summary"][0] == DiagnosticPattern(
        "inferred_attribute_mismatch", attribute="approximate", candidate_value="none", expected_value="tanh"
    )


def test_number_that_neither_graph_contains_is_fitted(tmp_path):
    def build_candidate(alpha):
        return build_layers(lambda builder, x, name: builder.LeakyRelu(x, alpha=alpha, name=name))

    reference = build_layers(lambda builder, x, name: builder.Max(x, builder.Div(x, 8.0)))
    assert run_diff(tmp_path, reference, build_candidate(0.125), CHAIN_INPUTS)["status"] == 0
    finding = get_single_defect(run_diff(tmp_path, reference, build_candidate(0.01), CHAIN_INPUTS))
    assert finding["nodes"] == ["node0"]
    assert_has_diagnostic(
        finding["diagnostics"], "inferred_attribute_mismatch", attribute="alpha", expected_value="0.125"
    )


def test_soft_cap_of_fused_attention_is_fitted(tmp_path):
    def build_model(apply_attention):
        builder = Builder()
        x = builder.Reshape(builder.input("x", [6, 16]), [1, 1, 6, 16])
        return builder.model(
            opset=23, y=apply_attention(builder, *(builder.MatMul(x, draw_matrix(n)) for n in range(3)))
        )

    def apply_decomposed_attention(builder, query, key, value):
        scores = builder.Mul(builder.MatMul(query, builder.Transpose(key, perm=[0, 1, 3, 2])), 0.25 / 50)
        return builder.MatMul(builder.Softmax(builder.Div(builder.Tanh(scores), 1 / 50)), value)

    reference = build_model(apply_decomposed_attention)
    healthy_candidate = build_model(lambda builder, *operands: builder.Attention(*operands, softcap=50.0))
    assert run_diff(tmp_path, reference, healthy_candidate, CHAIN_INPUTS)["status"] == 0
    candidate = build_model(lambda builder, *operands: builder.Attention(*operands))
    finding = get_single_defect(run_diff(tmp_path, reference, candidate, CHAIN_INPUTS))
    assert_has_diagnostic(
        finding["diagnostics"], "inferred_attribute_mismatch", attribute="softcap", expected_value="50"
    )


def test_two_attributes_are_repaired_together(tmp_path):
    def build_candidate(**attributes):
        return build_layers(lambda builder, x, name: builder.HardSigmoid(x, name=name, **attributes))

    reference = build_layers(lambda builder, x, name: builder.Div(builder.Clip(builder.Add(x, 3.0), 0.0, 8.0), 8.0))
    assert run_diff(tmp_path, reference, build_candidate(alpha=0.125, beta=0.375), CHAIN_INPUTS)["status"] == 0
    finding = get_single_defect(run_diff(tmp_path, reference, build_candidate(), CHAIN_INPUTS))
    for attribute, value in (("alpha", "0.125"), ("beta", "0.375")):
        assert_has_diagnostic(
            finding["diagnostics"], "inferred_attribute_mismatch", attribute=attribute, expected_value=value
        )


def test_ignored_reference_attribute_is_named(tmp_path):
    reference = build_layers(lambda builder, x, name: builder.LeakyRelu(x, alpha=0.3, name=name))
    candidate = build_layers(lambda builder, x, name: builder.Mul(x, builder.Sign(builder.Relu(x)), name=name))
    finding = get_single_defect(run_diff(tmp_path, reference, candidate, CHAIN_INPUTS))
    assert_has_diagnostic(
        finding["diagnostics"],
        "reference_attribute_mismatch",
        attribute="alpha",
        reference_value="0.3",
        effective_value="0",
    )


def test_attribute_that_replaces_reference_node_is_named(tmp_path):
    def build_model(pads=None, **attributes):
        builder = Builder()
        x = builder.input("x", [1, 2, 8, 8])
        x = x if pads else builder.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1])
        return builder.model(y=builder.AveragePool(x, kernel_shape=[3, 3], pads=pads, name="pool", **attributes))

    assert run_diff(tmp_path, build_model(), build_model([1] * 4, count_include_pad=1), IMAGE_INPUTS)["status"] == 0
    finding = get_single_defect(run_diff(tmp_path, build_model(), build_model([1] * 4), IMAGE_INPUTS))
    assert finding["nodes"] == ["pool"]
    assert_has_diagnostic(
        finding["diagnostics"], "inferred_attribute_mismatch", attribute="count_include_pad", expected_value="1"
    )


def test_lost_transposition_is_named(tmp_path):
    weight = np.random.default_rng(1).normal(size=(2, 2, 3, 3))

    def build_model(*, is_flipped, permutation=None):
        builder = Builder()
        x = builder.input("x", [1, 2, 8, 8])
        x = builder.Transpose(x, perm=permutation) if permutation else x
        x = builder.Conv(x, weight.swapaxes(2, 3) if is_flipped else weight, name="conv")
        return builder.model(y=builder.Transpose(x, perm=[0, 1, 3, 2]) if is_flipped else x)

    reference = build_model(is_flipped=False)
    healthy_candidate = build_model(is_flipped=True, permutation=[0, 1, 3, 2])
    assert run_diff(tmp_path, reference, healthy_candidate, IMAGE_INPUTS)["status"] == 0
    finding = get_single_defect(run_diff(tmp_path, reference, build_model(is_flipped=True), IMAGE_INPUTS))
    assert finding["nodes"] == ["conv"]
    assert_has_diagnostic(finding["diagnostics"], "permuted_input", input_index=0, axes=[0, 2, 1])


def test_node_is_not_extra_if_reference_has_it_as_no_op(tmp_path):
    def build_model(bound):
        return build_layers(
            lambda builder, x, name: builder.Mul(x, builder.Clip(builder.Abs(x), bound, bound, name=name), name="gate")
        )

    finding = get_single_defect(run_diff(tmp_path, build_model(1.0), build_model(0.5), CHAIN_INPUTS))
    assert finding["nodes"][0] == "node0"


def test_unexplained_region_has_differing_operators_and_examples(tmp_path):
    reference = build_layers(lambda builder, x, name: builder.Softsign(x))
    candidate = build_layers(lambda builder, x, name: builder.Sin(builder.Atan(x)))
    finding = get_single_defect(run_diff(tmp_path, reference, candidate, CHAIN_INPUTS))
    assert_has_diagnostic(finding["diagnostics"]["summary"], "operator_list", op_types=["Atan", "Sin"])
    (examples,) = (item for item in finding["diagnostics"]["evidence"] if item["code"] == "element_examples")
    for example in examples["fields"]["examples"]:
        (x,) = example["fields"]["inputs"]
        assert (example["fields"]["actual"], example["fields"]["expected"]) == pytest.approx(
            (np.sin(np.arctan(x)), x / (1 + abs(x)))
        )


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_integers_lose_precision_at_narrowing_cast(tmp_path, dtype):
    def build_model(float_type):
        builder = Builder()
        indices = builder.ArgMax(builder.input("x", [16, 20_000]), axis=1)
        floats = builder.Cast(indices, to=10 if float_type == np.float16 else 1, name="narrow")
        model = builder.model(y=builder.cast(floats, np.int64))
        model.graph.node[-1].attribute[0].i = model.graph.output[0].type.tensor_type.elem_type = 7
        return model

    report = run_diff(tmp_path, build_model(np.float32), build_model(dtype))
    if dtype == np.float32:
        assert report["verdict"] == "identical"
    else:
        assert get_single_finding(report, "precision")["nodes"] == ["narrow"]


def test_each_of_many_faulty_outputs_is_located(tmp_path):
    def build_model(op_type):
        builder = Builder()
        x = builder.input("x", [6, 16])
        return builder.model(**{f"y{n}": getattr(builder, op_type)(x, draw_matrix(n)[0]) for n in range(200)})

    finding = get_single_defect(run_diff(tmp_path, build_model("Add"), build_model("Sub"), CHAIN_INPUTS))
    assert len(finding["repeats"]) == 199


def test_time_for_faults_in_parallel_branches_is_linear(tmp_path):
    def build_model(op_type, count):
        builder = Builder()
        x = builder.input("x", [6, 16])
        biases = np.random.default_rng(0).normal(size=(count, 16))
        results = [getattr(builder, op_type)(x, bias, name=f"bias{index}") for index, bias in enumerate(biases)]
        return builder.model(**{f"y{index}": builder.Tanh(result) for index, result in enumerate(results)})

    def measure_cpu_seconds(count):
        start = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        models = build_model("Add", count), build_model("Sub", count)
        finding = get_single_defect(run_diff(tmp_path, *models, CHAIN_INPUTS, "--threads", "1"))
        assert (finding["nodes"][0], len(finding["repeats"])) == ("bias0", count - 1)
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - start

    # Quadratic growth gives a factor of 64.
    assert measure_cpu_seconds(800) < 32 * measure_cpu_seconds(100)
