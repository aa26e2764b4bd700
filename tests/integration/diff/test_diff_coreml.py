"""An ONNX encoder against an equivalent model in the Neural Engine's layout, written and compressed by coremltools."""

import functools

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil.mil import Builder as mb
from support.assertions import (
    Containing,
    DiagnosticPattern,
    assert_has_diagnostic,
    assert_has_match,
    get_single_defect,
)
from support.coreml_files import write_compiled_model
from support.harness import run_for_report, save_model
from support.networks import Builder

WIDTH, HEADS, LENGTH, LAYERS = 48, 3, 10, 2
HEAD_SIZE = WIDTH // HEADS
RNG = np.random.default_rng(0)
INPUTS = {"x": RNG.normal(size=(1, LENGTH, WIDTH)).astype(np.float16).astype(np.float32)}
QKV_WEIGHTS = RNG.standard_t(5, size=(LAYERS, WIDTH, 3 * WIDTH)) / WIDTH**0.5
OUTPUT_WEIGHTS = RNG.standard_t(5, size=(LAYERS, WIDTH, WIDTH)) / WIDTH**0.5 / 2
GAIN, BIAS, FOLDED_GAIN = RNG.uniform(0.5, 1.5, (3, LAYERS, WIDTH))
MASK = np.triu(np.full((LENGTH, LENGTH), -1e4), 1)


def build_reference():
    builder = Builder()
    x = builder.input("x", [1, LENGTH, WIDTH])
    for layer in range(LAYERS):
        normalised_output = builder.LayerNormalization(x, GAIN[layer], BIAS[layer], epsilon=1e-12)
        parts = builder.Split(builder.MatMul(normalised_output, QKV_WEIGHTS[layer]), axis=-1, num_outputs=3, outputs=3)
        q, k, v = (
            builder.Transpose(builder.Reshape(part, [1, LENGTH, HEADS, HEAD_SIZE]), perm=[0, 2, 1, 3]) for part in parts
        )
        scores = builder.Add(
            builder.Mul(builder.MatMul(q, builder.Transpose(k, perm=[0, 1, 3, 2])), HEAD_SIZE**-0.5), MASK
        )
        context = builder.Reshape(
            builder.Transpose(builder.MatMul(builder.Softmax(scores), v), perm=[0, 2, 1, 3]), [1, LENGTH, WIDTH]
        )
        # A converter folds this gain into the weight.
        x = builder.LeakyRelu(
            builder.Add(x, builder.Mul(builder.MatMul(context, OUTPUT_WEIGHTS[layer]), FOLDED_GAIN[layer])), alpha=0.1
        )
    return builder.model(y=x)


def to_float16(values):
    return np.asarray(values, np.float16)


def add_dense_conv(x, weight, name):
    return mb.conv(x=x, weight=to_float16(weight), name=name)


def make_palettised_conv(bits, factor=1.0, transform=None):
    """`transform` corrupts the palettised weight, which is then stored with a 6-bit palette."""

    def add_conv(x, weight, name):
        centroids = np.quantile(weight, (np.arange(2**bits) + 0.5) / 2**bits)
        for _ in range(20):
            indices = np.abs(weight.reshape(-1, 1) - centroids).argmin(1)
            centroids = np.array([weight.ravel()[indices == index].mean() for index in range(2**bits)])
        width = bits
        if transform:
            centroids, indices = np.unique(
                transform(centroids[indices].reshape(weight.shape)).ravel(), return_inverse=True
            )
            centroids, width = np.resize(centroids, 64), 6
        table = mb.constexpr_lut_to_dense(
            indices=np.packbits(indices[:, None] >> np.arange(width) & 1, bitorder="little"),
            lut=to_float16(centroids * factor),
            shape=np.uint32(weight.shape),
            name=f"{name}_weight",
        )
        return mb.conv(x=x, weight=table, name=name)

    return add_conv


def make_sparse_constant(weight):
    mask = np.packbits(weight != 0, bitorder="little")
    return mb.constexpr_sparse_to_dense(
        nonzero_data=to_float16(weight[weight != 0]), mask=mask, shape=np.uint32(weight.shape)
    )


def make_pruned_conv(transform):
    def add_conv(x, weight, name):
        return mb.conv(
            x=x,
            weight=make_sparse_constant(transform(weight * (np.abs(weight) > np.median(np.abs(weight))))),
            name=name,
        )

    return add_conv


def add_conv_with_outliers(x, weight, name, dense=None):
    is_outlier = np.abs(weight) > 2.5 * weight.std()
    remaining = (dense or make_palettised_conv(4))(x, weight * ~is_outlier + 1e-3 * weight, name)
    return mb.add(x=remaining, y=mb.conv(x=x, weight=make_sparse_constant(weight * is_outlier)))


def add_attention(q, k, v, layer, fault):
    queries, values = (mb.split(x=x, num_splits=HEADS, axis=1) for x in (q, v))
    keys = mb.split(x=mb.transpose(x=k, perm=[0, 3, 2, 1]), num_splits=HEADS, axis=3)
    heads = []
    for head in range(HEADS):
        head_fault = fault if (layer, head) == (1, 2) or fault == "every mask" else None
        name = f"{layer}_{head}"
        operands = (keys[0 if head_fault == "key" else head], queries[head])
        scores = mb.einsum(values=operands, equation="bkhc,bchq->bkhq", name=f"scores{name}")
        scores = mb.mul(x=scores, y=to_float16(0.3 if head_fault == "scale" else HEAD_SIZE**-0.5), name=f"scale{name}")
        if head_fault not in ("mask", "every mask"):
            scores = mb.add(x=scores, y=to_float16(MASK.T[None, :, None, :]))
        probabilities = mb.softmax(x=scores, axis=3 if head_fault == "axis" else 1, name=f"softmax{name}")
        heads.append(mb.einsum(values=(values[head], probabilities), equation="bchk,bkhq->bchq"))
    return mb.concat(values=heads[::-1] if (layer, fault) == (1, "order") else heads, axis=1, name=f"heads{layer}")


def write_candidate(path, fault=None, convolve=add_dense_conv, target_layer=None):
    @mb.program(input_specs=[mb.TensorSpec((1, LENGTH, WIDTH))], opset_version=ct.target.iOS16)
    def build_program(x):
        def add_projection(x, weight, name):
            return (convolve if target_layer in (None, name) else add_dense_conv)(x, weight.T[:, :, None, None], name)

        x = mb.expand_dims(x=mb.transpose(x=mb.cast(x=x, dtype="fp16"), perm=[0, 2, 1]), axes=[2])
        for layer in range(LAYERS):
            # coremltools emits the norm's gain as a batch_norm with a separate epsilon.
            normalised_output = mb.batch_norm(
                x=mb.layer_norm(x=x, axes=[1], epsilon=to_float16(6e-8)),
                mean=to_float16(np.zeros(WIDTH)),
                variance=to_float16(np.ones(WIDTH)),
                gamma=to_float16(GAIN[layer]),
                beta=to_float16(BIAS[layer]),
                epsilon=to_float16(1e-5),
            )
            weights = zip(np.split(QKV_WEIGHTS[layer], 3, axis=1), "qkv", strict=True)
            context = add_attention(
                *(add_projection(normalised_output, weight, f"{name}{layer}") for weight, name in weights), layer, fault
            )
            x = mb.add(x=x, y=add_projection(context, OUTPUT_WEIGHTS[layer] * FOLDED_GAIN[layer], f"out{layer}"))
            x = mb.leaky_relu(
                x=x, alpha=to_float16(0.11 if (layer, fault) == (0, "slope") else 0.1), name=f"leaky{layer}"
            )
        return mb.transpose(x=mb.squeeze(x=x, axes=[2]), perm=[0, 2, 1], name="y")

    options = {"pass_pipeline": ct.PassPipeline.EMPTY, "skip_model_load": True}
    ct.convert(build_program, minimum_deployment_target=ct.target.iOS16, **options).save(str(path))
    return path


def diff_with_coreml(directory, **options):
    paths = (
        save_model(directory, "reference.onnx", build_reference()),
        write_candidate(directory / "candidate.mlpackage", **options),
    )
    return run_for_report(directory, "diff", *paths, inputs=INPUTS)


def test_correct_conversion_is_rounding(tmp_path):
    report = diff_with_coreml(tmp_path)
    assert (report["verdict"], report["notes"]) == ("rounding", [])


@pytest.mark.parametrize(
    "convolve", [add_dense_conv, make_palettised_conv(4), add_conv_with_outliers], ids=["plain", "palette", "outliers"]
)
@pytest.mark.parametrize(
    ("fault", "node", "expected_summary"),
    [
        (
            "axis",
            "softmax1_2",
            DiagnosticPattern("inferred_attribute_mismatch", attribute="axis", candidate_value="3", expected_value="1"),
        ),
        ("mask", "softmax1_2", DiagnosticPattern("missing_mask")),
        (
            "scale",
            "scale1_2",
            DiagnosticPattern("literal_mismatch", reference_value=[DiagnosticPattern("float_scalar", value=0.25)]),
        ),
        (
            "key",
            "scores1_2",
            DiagnosticPattern(
                "region_mismatch", operators=[DiagnosticPattern("operator_list", op_types=Containing("einsum"))]
            ),
        ),
        ("order", "heads1", DiagnosticPattern("permuted_tensor")),
        (
            "slope",
            "leaky0",
            DiagnosticPattern("attribute_mismatch", attribute="alpha", candidate_value=Containing("0.1099")),
        ),
    ],
)
def test_single_head_fault_is_localised_under_compression(tmp_path, convolve, fault, node, expected_summary):
    finding = get_single_defect(diff_with_coreml(tmp_path, fault=fault, convolve=convolve))
    assert finding["nodes"][0] == node
    assert_has_match(finding["diagnostics"]["summary"], expected_summary)


def test_fault_in_all_heads_is_single_finding(tmp_path):
    finding = get_single_defect(diff_with_coreml(tmp_path, fault="every mask"))
    assert finding["nodes"] == [f"softmax0_{head}" for head in range(HEADS)]
    assert len(finding["repeats"]) == LAYERS - 1


@pytest.mark.parametrize("name", ["v0", "out1"], ids=["part of a merged weight", "folded weight"])
def test_overcompressed_weight_is_precision_finding(tmp_path, name):
    report = diff_with_coreml(tmp_path, convolve=make_palettised_conv(1), target_layer=name)
    assert report["verdict"] == "precision"
    assert report["findings"][0]["nodes"] == [name]
    assert [layer["weights"] for layer in report["layer_shares"]] == [[f"{name}_weight"]]
    assert report["layer_shares"][0]["error"] == pytest.approx(report["outputs"][0]["relative_error"], rel=0.05)


def test_split_weights_are_ranked_as_one_layer(tmp_path):
    report = diff_with_coreml(tmp_path, convolve=add_conv_with_outliers)
    assert report["verdict"] in ("rounding", "precision")
    assert {layer["node"] for layer in report["layer_shares"]} == {
        f"{x}{n}" for x in ("q", "k", "v", "out") for n in "01"
    }
    assert report["layer_shares"][0]["error"] < report["outputs"][0]["relative_error"]


def test_palette_with_wrong_scale_is_defect(tmp_path):
    finding = get_single_defect(
        diff_with_coreml(tmp_path, convolve=make_palettised_conv(4, factor=1.5), target_layer="v1")
    )
    assert finding["nodes"] == ["v1", "v1_weight"]
    assert_has_diagnostic(
        finding["diagnostics"]["summary"], "scaled_tensor", baseline=[DiagnosticPattern("reference_baseline")]
    )


def make_channel_scaler(factor, channels):
    def transform_weight(weight):
        weight[channels] *= factor
        return weight

    return transform_weight


@pytest.mark.parametrize(
    "compress",
    [lambda transform: make_palettised_conv(4, transform=transform), make_pruned_conv],
    ids=["palette", "sparse"],
)
@pytest.mark.parametrize(
    ("factor", "channels"), [(0, np.s_[5]), (0, np.s_[16:32]), (0, np.s_[:, 47]), (1.5, np.s_[0]), (0.5, np.s_[:, 9])]
)
def test_corrupted_channel_is_not_treated_as_compression(tmp_path, compress, factor, channels):
    finding = get_single_defect(
        diff_with_coreml(tmp_path, convolve=compress(make_channel_scaler(factor, channels)), target_layer="v1")
    )
    assert (finding["cause"], finding["nodes"][0]) == ("weights", "v1")


def test_pruning_lowest_norm_channels_is_not_defect(tmp_path):
    def transform_weight(weight):
        lowest_norm_channels = np.linalg.norm(np.split(QKV_WEIGHTS[1], 3, axis=1)[2], axis=0).argsort()[:8]
        return make_channel_scaler(0, lowest_norm_channels)(weight)

    assert diff_with_coreml(tmp_path, convolve=make_pruned_conv(transform_weight), target_layer="v1")["verdict"] in (
        "rounding",
        "precision",
    )


@pytest.mark.parametrize(
    "dense",
    [
        make_palettised_conv(4, factor=1.15),
        make_palettised_conv(4, factor=2.0),
        make_palettised_conv(4, transform=lambda weight: weight[::-1]),
    ],
    ids=["slightly scaled", "doubled", "unrelated"],
)
def test_wrong_palette_with_sparse_outliers_is_reported(tmp_path, dense):
    finding = get_single_defect(
        diff_with_coreml(tmp_path, convolve=functools.partial(add_conv_with_outliers, dense=dense), target_layer="v1")
    )
    assert (finding["cause"], finding["nodes"][0]) == ("weights", "v1")


@pytest.mark.parametrize(("activation", "verdict"), [("tanh", "identical"), ("sigmoid", "defect")])
def test_order_of_coreml_outputs_is_ignored(tmp_path, activation, verdict):
    builder = Builder()
    x = builder.input("x", [2, 8])
    reference = save_model(tmp_path, "m.onnx", builder.model(a=builder.Relu(x), b=builder.Tanh(x)))
    candidate = write_compiled_model(
        tmp_path,
        f"""func main<ios18>(tensor<fp32, [2, 8]> x) {{
            tensor<fp32, [2, 8]> first = {activation}(x = x);
            tensor<fp32, [2, 8]> second = relu(x = x);
        }} -> (first, second);""",
    )
    assert run_for_report(tmp_path, "diff", reference, candidate)["verdict"] == verdict
