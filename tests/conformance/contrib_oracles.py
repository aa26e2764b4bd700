"""NumPy formulas for the operators of random_contrib_operators.py, written from ONNX Runtime's operator schemas."""

import math

import numpy as np


def get_float_input(step, index, default=None):
    return default if step.inputs[index] is None else step.inputs[index].astype(np.float64)


def compute_softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def compute_sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def compute_tanh_gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def unpack_fields(packed, bits, count):
    """Returns the first `count` bit fields along the last axis of `packed`."""
    fields = (packed[..., None] >> np.arange(0, 8, bits)) & (2**bits - 1)
    return fields.reshape(*packed.shape[:-1], -1)[..., :count].astype(np.float64)


def dequantise_rows(packed, scales, zero_points, bits, block_indices):
    if zero_points is None:
        zero_points = np.full(scales.shape, 2 ** (bits - 1))
    elif zero_points.dtype == np.uint8:
        zero_points = unpack_fields(zero_points, bits, scales.shape[-1])
    levels = unpack_fields(packed, bits, len(block_indices))
    return (levels - zero_points[..., block_indices]) * scales[..., block_indices]


def compute_n_bit_matmul(step):
    x, packed, scales, zero_points, block_indices = step.inputs[:5]
    if block_indices is None:
        block_indices = np.arange(step.get("K")) // step.get("block_size")
    weight = dequantise_rows(packed.reshape(len(packed), -1), scales, zero_points, step.get("bits"), block_indices)
    return [x @ weight.T + get_float_input(step, 5, 0)]


def compute_quantised_gather(step):
    table, indices, scales, zero_points = step.inputs[:4]
    axis, block_size, bits = step.get("quantize_axis"), step.get("block_size"), step.get("bits")
    if table.dtype == np.uint8:
        values = dequantise_rows(table, scales, zero_points, bits, np.arange(table.shape[-1] * 8 // bits) // block_size)
    else:
        block_indices = np.arange(table.shape[axis]) // block_size
        offsets = get_float_input(step, 3, np.zeros(scales.shape)).take(block_indices, axis)
        values = (get_float_input(step, 0) - offsets) * scales.take(block_indices, axis)
    return [values.take(indices, step.get("gather_axis"))]


def read_expert_projection(step, index):
    """Returns a function of an expert and a token, or None if projection `index` is absent."""
    is_quantised = step.op_type == "QMoE"
    input_index = 2 + index * (3 if is_quantised else 2)
    weights = step.inputs[input_index]
    if weights is None:
        return None
    if is_quantised:
        bits, scales, zero_points = (
            step.get("expert_weight_bits"),
            step.inputs[input_index + 1],
            step.inputs[11 + index],
        )
        column_count = weights.shape[2] * 8 // bits
        if scales.ndim == 2 and zero_points is not None:
            zero_points = unpack_fields(zero_points, bits, scales.shape[1])[..., None]
        block_indices = np.arange(column_count) // step.get("block_size", column_count)
        weights = dequantise_rows(weights, np.atleast_3d(scales), zero_points, bits, block_indices)
    biases = get_float_input(step, input_index + 1 + is_quantised, np.zeros(weights.shape[:2]))
    return lambda expert, token: weights[expert] @ token + biases[expert]


def route_token(step, logits):
    """Returns the selected experts and their weights."""
    experts = np.argsort(-logits)[: step.get("k")]
    if not step.get("use_sparse_mixer"):
        weights = compute_softmax(logits)[experts]
        return experts, weights / weights.sum() if step.get("normalize_routing_weights") else weights
    weights = []
    for rank, expert in enumerate(experts):
        is_excluded = (logits[expert] - logits) / np.maximum(np.abs(logits), logits[expert]) > 0.02
        is_excluded[experts[:rank]] = True
        weights.append(compute_softmax(np.where(is_excluded, -np.inf, logits))[expert])
    return experts, weights


def activate_expert(step, first, third):
    name = step.get("activation_type", "relu")
    if name != "swiglu":
        values = {
            "relu": np.maximum(first, 0),
            "gelu": compute_tanh_gelu(first),
            "silu": first * compute_sigmoid(first),
            "identity": first,
        }[name]
        return values if third is None else values * third
    fusion, limit = step.get("swiglu_fusion"), step.get("swiglu_limit", np.inf)
    gate, linear = (first, third) if fusion == 0 else first.reshape(-1, 2).T if fusion == 1 else first.reshape(2, -1)
    gate, linear = np.minimum(gate, limit), np.clip(linear, -limit, limit)
    return gate * compute_sigmoid(step.get("activation_alpha", 1) * gate) * (linear + step.get("activation_beta", 0))


def compute_experts(step):
    first, second, third = (read_expert_projection(step, index) for index in range(3))
    tokens = get_float_input(step, 0).reshape(-1, step.x.shape[-1])
    result = np.zeros(tokens.shape)
    for row, token, logits in zip(result, tokens, get_float_input(step, 1), strict=True):
        for expert, weight in zip(*route_token(step, logits), strict=True):
            row += weight * second(expert, activate_expert(step, first(expert, token), third and third(expert, token)))
    return [result.reshape(step.x.shape)]


def compute_quantised_mean(step):
    levels, scale, zero_point, output_scale, output_zero_point = (get_float_input(step, index) for index in range(5))
    means = ((levels - zero_point) * scale).mean(tuple(step.get("axes")), keepdims=bool(step.get("keepdims")))
    limits = np.iinfo(step.x.dtype)
    return [np.clip(np.rint(means / output_scale) + output_zero_point, limits.min, limits.max)]


def compute_channels_last_conv(step):
    weight = get_float_input(step, 1)
    weight = weight if step.op_type == "NhwcConv" else np.moveaxis(weight, 1, -1)
    pads, (row_stride, column_stride) = step.get("pads", [0] * 4), step.get("strides", [1, 1])
    dilations, group_count = step.get("dilations", [1, 1]), step.get("group")
    x = np.pad(get_float_input(step, 0), [(0, 0), pads[::2], pads[1::2], (0, 0)])
    extent = (np.array(weight.shape[1:3]) - 1) * dilations + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, extent, (1, 2))
    windows = windows[:, ::row_stride, ::column_stride, :, :: dilations[0], :: dilations[1]]
    groups = zip(np.split(windows, group_count, 3), np.split(weight, group_count), strict=True)
    y = np.concatenate([np.einsum("nhwcij,oijc->nhwo", *group) for group in groups], 3) + get_float_input(step, 2, 0)
    first, second = step.get("activation_params", (0, 0))
    activations = {
        None: y,
        "Relu": np.maximum(y, 0),
        "Sigmoid": compute_sigmoid(y),
        "Clip": np.clip(y, first, second),
        "HardSigmoid": np.clip(first * y + second, 0, 1),
    }
    return [activations[step.get("activation")]]


def compute_activated_group_norm(step):
    channel_axis = 3 if step.get("channels_last", 1) else 1
    x, skip = np.moveaxis(get_float_input(step, 0), channel_axis, 3), get_float_input(step, 3, np.zeros(()))
    x = x + (skip[:, None, None] if skip.ndim == 2 else skip) + get_float_input(step, 4, 0)
    groups = x.reshape(len(x), -1, step.get("groups"), x.shape[3] // step.get("groups"))
    centred = groups - groups.mean((1, 3), keepdims=True)
    y = (centred / np.sqrt(groups.var((1, 3), keepdims=True) + step.get("epsilon", 1e-5))).reshape(x.shape)
    y = y * step.inputs[1] + step.inputs[2]
    return [np.moveaxis(y * compute_sigmoid(y) if step.get("activation") else y, 3, channel_axis), x]


def compute_bias_add(step):
    return [get_float_input(step, 0) + step.inputs[1] + step.inputs[2]]


def compute_bias_split_gelu(step):
    values, gates = np.split(get_float_input(step, 0) + step.inputs[1], 2, -1)
    return [values * gates / 2 * (1 + np.vectorize(math.erf)(gates / math.sqrt(2)))]


def compute_bias_softmax(step):
    return [compute_softmax(get_float_input(step, 0) + step.inputs[1], tuple(range(step.get("axis"), step.x.ndim)))]


def compute_gemm_fast_gelu(step):
    return [compute_tanh_gelu(get_float_input(step, 0) @ step.inputs[1] + get_float_input(step, 2, 0))]


def compute_gated_add(step):
    return [step.x + get_float_input(step, 1) * step.inputs[2]]


def compute_scaled_silu(step):
    scaled = get_float_input(step, 0) * get_float_input(step, 1, step.get("alpha", 1))
    return [scaled * compute_sigmoid(scaled)]


CONTRIB_ORACLES = {
    "MatMulNBits": compute_n_bit_matmul,
    "GatherBlockQuantized": compute_quantised_gather,
    "MoE": compute_experts,
    "QMoE": compute_experts,
    "QLinearReduceMean": compute_quantised_mean,
    "NhwcConv": compute_channels_last_conv,
    "NhwcFusedConv": compute_channels_last_conv,
    "GroupNorm": compute_activated_group_norm,
    "SkipGroupNorm": compute_activated_group_norm,
    "BiasAdd": compute_bias_add,
    "BiasDropout": compute_bias_add,
    "BiasSplitGelu": compute_bias_split_gelu,
    "BiasSoftmax": compute_bias_softmax,
    "GemmFastGelu": compute_gemm_fast_gelu,
    "GatedAdd": compute_gated_add,
    "ScaledSiLU": compute_scaled_silu,
}
