"""Known deviations of peer runtimes from the ONNX specification. Each entry is (operators, predicate, reason).

The entries apply to ONNX Runtime 1.24.2 and onnx.reference 1.21.
"""

import numpy as np
from attention_oracles import compute_multi_head_outputs, compute_self_attention_outputs
from numpy_oracles import compute_attention_scores, compute_kernel_extent, compute_skip_sum, has_same_padding

REDUCTIONS = (
    "ReduceSum ReduceMean ReduceProd ReduceMin ReduceMax ReduceSumSquare ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp"
)
NORMS = "LayerNormalization SkipLayerNormalization"
POOLS = "MaxPool AveragePool LpPool"


def find_reason(entries, step):
    return next(
        (reason for op_types, predicate, reason in entries if step.op_type in op_types.split() and predicate(step)),
        None,
    )


def has_stride_beyond_kernel(step):
    return has_same_padding(step) and any(
        compute_kernel_extent(step) + step.get("output_padding", 0) < step.get("strides", 1)
    )


def has_uneven_padding(step):
    ends = step.get("pads", [0])[step.x.ndim - 2 :]
    return has_same_padding(step) or any(end != other for end in ends for other in step.get("pads"))


def crops_without_resizing(step):
    is_cropped = step.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return is_cropped and any(np.equal(step.x.shape, step.results[0].shape)[2:])


def has_negative_axis(step):
    return min(step.get("axes", [step.get("axis", 0)]) if step.inputs[1] is None else step.inputs[1]) < 0


def has_unaligned_mixed_sign_matmul(step):
    weight = step.inputs[3 if step.op_type.startswith("QLinear") else 1]
    return step.x.dtype != weight.dtype and weight.shape[-1] > 16 and weight.shape[-1] % 16


def has_large_mean(step):
    """Returns whether any row's mean exceeds 10 times its standard deviation."""
    x = step.x if step.op_type == "LayerNormalization" else compute_skip_sum(step)
    rows = x.astype(np.float64).reshape(-1, np.prod(step.x.shape[step.get("axis", -1) :]))
    return np.any(rows.mean(1) ** 2 > 100 * rows.var(1))


def has_fully_masked_row(step):
    """Returns whether all keys are masked for any query."""
    return np.any(np.all(compute_attention_scores(step)[3] == 0, -1))


def has_fully_filtered_row(step):
    """Returns whether a com.microsoft attention adds its `mask_filter_value` to every visible key of any query."""
    mask_index = {"QAttention": 5, "MultiHeadAttention": 4}.get(step.op_type, 3)
    if step.inputs[mask_index] is None:
        return False
    compute_all_outputs = compute_multi_head_outputs if "MultiHead" in step.op_type else compute_self_attention_outputs
    return np.any(compute_all_outputs(step)[3].max(-1) < -5000)


def has_masked_score_output(step):
    return len(step.results) == 4 and np.isneginf(step.results[3].astype(float)).any()


# These nodes crash ONNX Runtime, so that runtime is skipped for them.
RUNTIME_CRASHES = [
    (
        "GroupQueryAttention",
        lambda step: step.inputs[1] is not None and step.inputs[1].size == 0,
        "It reads past the end of an empty key.",
    ),
    ("STFT", lambda step: step.x.shape[-1] == 2, "It reads past the end of a complex signal."),
    (
        "DFT",
        lambda step: step.inputs[1] is not None and step.inputs[1] < max(step.x.shape),
        "It overruns a buffer when it crops.",
    ),
    ("OneHot TopK", lambda step: step.x.size == 0, "It divides by the size of an empty axis."),
    ("Einsum", lambda step: step.x.size == 0, "It may read an empty tensor."),
    (
        "LpNormalization",
        lambda step: step.x.shape[step.get("axis", -1)] == 0,
        "It divides by the size of an empty axis.",
    ),
]

# The secondary oracle must agree with tensorblame on these nodes.
RUNTIME_FAULTS = [
    (
        "MatMulNBits",
        lambda step: step.inputs[4] is not None and step.inputs[3] is not None and step.inputs[3].dtype == np.uint8,
        "With g_idx, it ignores packed zero points.",
    ),
    (
        "GatherBlockQuantized",
        lambda step: (
            step.x.dtype == np.uint8
            and step.get("bits") == 4
            and step.inputs[3] is not None
            and step.inputs[2].shape[-1] % 2
        ),
        "It ignores the padding of an odd number of packed zero points.",
    ),
    (
        "QMoE",
        lambda step: step.get("expert_weight_bits") == 4 and not step.get("block_size") and step.inputs[11] is None,
        "With AVX-512, it repacks symmetric 4-bit weights without transposing them.",
    ),
    ("MoE QMoE", lambda step: step.get("use_sparse_mixer"), "On a CPU, it ignores use_sparse_mixer."),
    ("QMoE", lambda step: step.get("swiglu_fusion") == 2, "On a CPU, it always interleaves the gate."),
    ("QMoE", lambda step: not step.get("normalize_routing_weights"), "It always normalises the routing weights."),
    (
        REDUCTIONS + " ArgMax ArgMin",
        lambda step: step.x.size == 0 and has_negative_axis(step),
        "It skips negative axes of an empty tensor.",
    ),
    (
        REDUCTIONS,
        lambda step: step.x.size == 0 and step.get("noop_with_empty_axes"),
        "It reduces an empty tensor despite noop_with_empty_axes.",
    ),
    (
        "ReduceMax ReduceMin",
        lambda step: step.x.size == 0 and step.x.dtype == np.int64,
        "The extreme of no int64 values is 0, not the end of the range.",
    ),
    ("Gemm", lambda step: step.x.size == 0, "With nothing to sum, it leaves out beta."),
    ("MatMul", lambda step: step.x.shape == (0,), "With an empty vector, it leaves the result unwritten."),
    (
        "Cast CastLike",
        lambda step: step.results[0].dtype.name == "float8_e5m2" and np.isinf(step.results[0]).any(),
        "It gives NaN where float8_e5m2 has an infinity.",
    ),
    (
        POOLS,
        lambda step: has_same_padding(step) and step.get("dilations"),
        "Its SAME padding leaves out the dilations.",
    ),
    (
        "ConvTranspose",
        has_stride_beyond_kernel,
        "SAME gives less than input * stride for a kernel shorter than its stride.",
    ),
    ("QuantizeLinear", lambda step: step.x.dtype == np.float16, "It truncates float16 where it should round."),
    (
        "MatMulInteger QLinearMatMul",
        has_unaligned_mixed_sign_matmul,
        "On some processors, uint8 * int8 has a wrong last column.",
    ),
    (
        "Attention",
        lambda step: step.get("is_causal") and step.x.shape[-2] == 1,
        "It has no causal mask for a single query.",
    ),
    ("Attention", lambda step: step.inputs[6] is not None, "It ignores nonpad_kv_seqlen."),
    ("Attention", lambda step: step.get("softcap") and step.x.dtype == np.float64, "It has no soft cap in float64."),
    (
        "AveragePool",
        lambda step: step.opset >= 19 and step.get("count_include_pad") and has_uneven_padding(step),
        "It counts another axis's padding.",
    ),
    (
        "Mod",
        lambda step: step.get("fmod") and step.x.dtype.name.endswith("int64"),
        "Its fmod of 64-bit integers is in float64.",
    ),
    (
        "Resize",
        lambda step: step.get("mode", "nearest") == "nearest" and step.inputs[3] is not None,
        "It rounds the ratio of two sizes, and so picks another nearest input.",
    ),
    ("Attention", has_masked_score_output, "Its masked scores are the lowest finite number, not minus infinity."),
    ("Attention", has_fully_masked_row, "A row that is all masked gets equal weights."),
    (
        "AveragePool",
        lambda step: step.opset < 19 and step.get("ceil_mode") and step.get("count_include_pad"),
        "It counts what ceil mode adds as padding.",
    ),
    (
        "MeanVarianceNormalization",
        lambda step: np.any(step.x.var(tuple(step.get("axes", [0, 2, 3])), float) < 1e-9),
        "It has no epsilon, so equal values give NaN.",
    ),
    (
        "MaxPool",
        lambda step: (
            step.x.dtype.kind in "iu" and len(step.results) == 2 and np.iinfo(step.x.dtype).min in step.results[0]
        ),
        "A window of only the lowest integer gets a wrong index.",
    ),
    (
        "Resize Upsample",
        lambda step: step.x.shape == step.results[0].shape,
        "It copies the input when the shape stays, whatever the scales.",
    ),
    ("Resize", crops_without_resizing, "It does not crop an axis that keeps its size."),
    (NORMS, has_large_mean, "Its variance cancels, being the mean square less the squared mean."),
]

# `check` must accept ONNX Runtime's result for these nodes.
IMPLEMENTATION_DEFINED = [
    (
        "GroupQueryAttention",
        lambda step: step.get("sliding_window_cache") or np.any(step.inputs[5] + 1 < step.inputs[6]),
        "Rows and scores past the end of a sequence are unspecified.",
    ),
    (
        "com.microsoft.Attention QAttention MultiHeadAttention DecoderMaskedMultiHeadAttention",
        has_fully_filtered_row,
        "In float32, a large mask_filter_value absorbs the scores of a fully masked row.",
    ),
    (
        "Attention",
        lambda step: step.get("softcap") or step.get("qk_matmul_output_mode") in (1, 2),
        "ONNX has swapped the mask and the soft cap within one opset.",
    ),
    (
        "Attention",
        lambda step: step.get("is_causal") and step.inputs[6] is not None,
        "ONNX has moved the causal mask of a padded cache.",
    ),
    (POOLS, lambda step: step.get("ceil_mode") and step.get("auto_pad") == "VALID", "VALID may round up in ceil mode."),
    (
        POOLS,
        lambda step: has_same_padding(step) and any(compute_kernel_extent(step) < step.get("strides", 1)),
        "SAME padding may be negative.",
    ),
    ("QuantizeLinear", lambda step: step.x.itemsize == 2, "It may divide in float32."),
    ("Sign", lambda step: np.isnan(step.x).any(), "NaN has no stated sign."),
    ("ReduceMean", lambda step: step.x.size == 0, "The mean of nothing is undefined."),
]

# These nodes are unchecked if ONNX Runtime cannot run them.
REFERENCE_FAULTS = [
    (
        "Conv ConvInteger QLinearConv",
        lambda step: step.get("auto_pad"),
        "It misplaces SAME padding, and pads for VALID.",
    ),
    ("LpNormalization", lambda step: step.get("p") == 1, "It sums the values, not their magnitudes."),
    ("QLinearMatMul", lambda step: True, "It wraps where it should saturate."),
    ("Unique", lambda step: step.get("sorted") == 0 and len(step.node.output) == 1, "It always sorts a lone output."),
    ("Unique", lambda step: step.get("sorted") == 0 and step.get("axis"), "Unsorted, it picks along the first axis."),
]
