"""Generators of random nodes for ONNX Runtime's quantised, fused and blocked operators other than attention.

contrib_oracles.py has the formulas of those that ONNX Runtime cannot run on a CPU, or computes incorrectly.
"""

import math

import numpy as np
from random_graphs import MICROSOFT_DOMAIN, make_call, register_generator
from random_operators import draw_conv_parameters, draw_window

CONTRIB_OPERATORS = []
BLOCK_SIZE = 16  # a multiple of the channel block size of every processor


def register_contrib_generator(op_types, ranks):
    """Registers generate(graph, x), where `x` is a non-empty float32 tensor."""
    qualified_op_types = [f"{MICROSOFT_DOMAIN}.{op_type}" for op_type in op_types.split()]
    CONTRIB_OPERATORS.extend(qualified_op_types)
    register = register_generator(" ".join(qualified_op_types), ranks, empty=False)

    def register_for_nonempty_operands(generate):
        register(lambda graph, x: x.size and generate(graph, x))
        return generate

    return register_for_nonempty_operands


def draw_bytes(graph, *shape):
    return graph.draw_int_tensor(shape, 0, 255, np.uint8)


def count_blocks(size, block_size):
    return -(-size // block_size)


def draw_rows(graph, x, size):
    return graph.draw_like(x, [*x.shape[:-1], size])


# Packed weights


@register_contrib_generator("MatMulNBits", (2, 3))
def generate_n_bit_matmul(graph, x):
    column_count, block_size, bits = graph.draw_size(False), graph.choose_one(16, 32), graph.choose_one(2, 4, 4, 4, 8)
    x = graph.choose_one(x, draw_rows(graph, x, graph.draw_int(17, 70)))
    block_count = count_blocks(x.shape[-1], block_size)
    zero_points = [None, draw_bytes(graph, column_count, count_blocks(block_count * bits, 8))]
    block_indices = None
    if bits == 4:
        zero_points.append(graph.draw_uniform([column_count, block_count], 0, 15))
        block_indices = graph.draw_optional(graph.draw_int_tensor(x.shape[-1:], 0, block_count - 1, np.int32))
    return make_call(
        x,
        draw_bytes(graph, column_count, block_count, block_size * bits // 8),
        graph.draw_uniform([column_count, block_count], 0.01, 0.1),
        graph.choose_one(*zero_points),
        block_indices,
        graph.draw_optional(graph.draw_like(x, [column_count])),
        K=x.shape[-1],
        N=column_count,
        bits=bits,
        block_size=block_size,
    )


@register_contrib_generator("MatMulBnb4", (2, 3))
def generate_codebook_matmul(graph, x):
    column_count, block_size = graph.draw_size(False), graph.choose_one(16, 32, 64)
    element_count = column_count * x.shape[-1]
    return make_call(
        x,
        draw_bytes(graph, count_blocks(element_count, 2)),
        graph.draw_uniform([count_blocks(element_count, block_size)], 0.1, 1),
        K=x.shape[-1],
        N=column_count,
        block_size=block_size,
        quant_type=graph.draw_int(0, 1),
    )


@register_contrib_generator("GatherBlockQuantized", (1, 3))
def generate_quantised_gather(graph, x):
    type_name, block_size = graph.choose_one("int4", "uint4", "uint8"), graph.choose_one(16, 32)
    shape = graph.draw_ints(graph.draw_int(2, 3), 1, 5)
    is_packed = type_name == "uint8"
    bits = graph.choose_one(4, 8) if is_packed else 4
    fields_per_element = 8 // bits if is_packed else 1
    gather_axis, axis = (0, -1) if is_packed else (graph.draw_axis(len(shape)), graph.draw_axis(len(shape)))
    shape[axis] = graph.draw_int(1, 50)
    scale_shape, zero_point_shape = list(shape), list(shape)
    scale_shape[axis] = count_blocks(shape[axis] * fields_per_element, block_size)
    zero_point_shape[axis] = count_blocks(scale_shape[axis], fields_per_element)
    low, high = {"int4": (-8, 7), "uint4": (0, 15), "uint8": (0, 255)}[type_name]
    size = shape[gather_axis]
    return make_call(
        graph.draw_int_tensor(shape, low, high, type_name),
        graph.draw_int_tensor(graph.draw_ints(x.ndim - 1, 1, 3), -size, size - 1, graph.choose_one(np.int32, np.int64)),
        graph.draw_uniform(scale_shape, -0.1, 0.1, graph.choose_one(np.float32, np.float16)),
        graph.draw_optional(graph.draw_int_tensor(zero_point_shape, low, high, type_name)),
        bits=bits,
        block_size=block_size,
        gather_axis=gather_axis,
        quantize_axis=axis,
    )


@register_contrib_generator("DynamicQuantizeLSTM", (3, 3))
def generate_quantised_lstm(graph, x):
    direction, size = graph.choose_one(None, "reverse", "bidirectional"), graph.draw_int(1, 4)
    count = 2 if direction == "bidirectional" else 1
    parameter_shape = graph.choose_one([count], [count, 4 * size])
    # Few steps and entries make a flipped tie in the quantised state improbable.
    x = graph.draw_uniform([min(len(x), 3), min(x.shape[1], 2), x.shape[2]], -2, 2)

    def draw_optional_floats(*shape):
        return graph.draw_optional(graph.draw_uniform([count, *shape], -0.7, 0.7))

    def draw_parameters():
        return graph.draw_uniform(parameter_shape, 0.002, 0.01), np.zeros(parameter_shape, np.int8)

    return make_call(
        x,
        # Larger levels saturate the 16-bit sums of some processors.
        *(graph.draw_int_tensor([count, features, 4 * size], -63, 63, np.int8) for features in (x.shape[2], size)),
        draw_optional_floats(8 * size),
        None,
        *(draw_optional_floats(x.shape[1], size) for _ in range(2)),
        draw_optional_floats(3 * size),
        *draw_parameters(),
        *draw_parameters(),
        outputs=3,
        direction=direction,
        hidden_size=size,
        input_forget=graph.draw_optional(1, 0.2),
        clip=graph.draw_float(0.3),
    )


@register_contrib_generator("MoE QMoE", (2, 3))
def generate_experts(graph, x):
    is_quantised = graph.op_type.endswith("QMoE")
    hidden_size, inner_size = (graph.choose_one(32, 64) if is_quantised else graph.draw_int(2, 9) for _ in range(2))
    x = graph.draw_uniform([*x.shape[:-1], hidden_size], -1, 1)
    expert_count = graph.draw_int(2, 5)
    activation = graph.choose_one(None, "gelu", "silu", "identity", *["swiglu"] * (12 if is_quantised else 3))
    fusion = graph.choose_one(0, 1, 1, 1, 1, 2) if activation == "swiglu" else 0
    has_third = fusion == 0 and (activation == "swiglu" or graph.draw_bool(0.2))
    uses_sparse_mixer = graph.draw_optional(1, 0.1)
    bits, block_size, has_zero_points = graph.choose_one(4, 8), graph.choose_one(None, 16), graph.draw_bool()

    def draw_projection(output_size, input_size):
        """Returns the consecutive inputs of one projection, and its zero points."""
        rows = [expert_count, output_size]
        bias = graph.draw_optional(graph.draw_uniform(rows, -1, 1))
        if not is_quantised:
            return [graph.draw_uniform([*rows, input_size], -1, 1), bias], None
        scale_shape = [*rows, input_size // block_size] if block_size else rows
        zero_points = draw_bytes(graph, *scale_shape[:-1], scale_shape[-1] * bits // 8) if has_zero_points else None
        scales = graph.draw_uniform(scale_shape, 0.2 / 2**bits, 1 / 2**bits)
        return [draw_bytes(graph, *rows, input_size * bits // 8), scales, bias], zero_points

    first, second = (
        draw_projection(inner_size * (2 if fusion else 1), hidden_size),
        draw_projection(hidden_size, inner_size),
    )
    third = draw_projection(inner_size, hidden_size) if has_third else ([None] * len(first[0]), None)
    logits = graph.draw_uniform([x.size // hidden_size, expert_count], 1.9 if uses_sparse_mixer else -2, 2)
    return make_call(
        x,
        logits,
        *first[0],
        *second[0],
        *third[0],
        *(zero_points for _, zero_points in (first, second, third)),
        k=2 if uses_sparse_mixer else graph.draw_int(1, expert_count),
        activation_type=activation,
        activation_alpha=graph.draw_float(0.5),
        activation_beta=graph.draw_float(),
        swiglu_fusion=fusion,
        swiglu_limit=graph.draw_float(0.5),
        normalize_routing_weights=graph.draw_flag(),
        use_sparse_mixer=uses_sparse_mixer,
        **({"expert_weight_bits": bits, "block_size": block_size} if is_quantised else {}),
    )


# Quantised activations


def draw_quantisation_parameters(graph, dtype):
    return graph.draw_uniform((), 0.02, 0.1), graph.draw_int_tensor((), np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)


def draw_quantised_operand(graph, shape, dtype):
    """Returns levels, their scale and their zero point."""
    levels = graph.draw_int_tensor(shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)
    return levels, *draw_quantisation_parameters(graph, dtype)


@register_contrib_generator("QLinearWhere", (1, 4))
def generate_quantised_where(graph, x):
    dtype = graph.choose_one(np.uint8, np.int8)
    return make_call(
        graph.draw_tensor(graph.draw_broadcastable_shape(x.shape), bool),
        *draw_quantised_operand(graph, x.shape, dtype),
        *draw_quantised_operand(graph, graph.draw_broadcastable_shape(x.shape), dtype),
        *draw_quantisation_parameters(graph, dtype),
    )


@register_contrib_generator("QLinearReduceMean", (1, 4))
def generate_quantised_mean(graph, x):
    dtype = graph.choose_one(np.uint8, np.int8)
    operands = *draw_quantised_operand(graph, x.shape, dtype), *draw_quantisation_parameters(graph, dtype)
    return make_call(*operands, axes=graph.draw_axes(x.ndim), keepdims=graph.draw_int(0, 1))


def draw_pool_attributes(graph, sizes, allow_dilation):
    kernel, attributes = draw_window(graph, sizes, allow_dilation, allow_auto_pad=False)
    return attributes | {"kernel_shape": kernel}


@register_contrib_generator("QLinearAveragePool NhwcMaxPool", (3, 5))
def generate_quantised_pool(graph, x):
    dtype, is_max_pool = graph.choose_one(np.uint8, np.int8), graph.op_type.endswith("MaxPool")
    is_channels_last = is_max_pool or graph.draw_flag()
    operands = draw_quantised_operand(graph, x.shape, dtype)
    attributes = draw_pool_attributes(graph, x.shape[1:-1] if is_channels_last else x.shape[2:], is_max_pool)
    if is_max_pool:
        return make_call(operands[0], ceil_mode=graph.draw_flag(), **attributes)
    return make_call(
        *operands,
        *draw_quantisation_parameters(graph, dtype),
        channels_last=is_channels_last,
        count_include_pad=graph.draw_flag(),
        **attributes,
    )


@register_contrib_generator("QLinearConv", (3, 4))
def generate_quantised_conv_with_layout(graph, x):
    shape, attributes = draw_conv_parameters(graph, x)
    dtype, is_channels_last = graph.choose_one(np.uint8, np.int8), graph.draw_flag()
    if attributes["auto_pad"]:  # ONNX Runtime rejects SAME padding with dilations
        attributes["dilations"] = None
    scales = graph.draw_uniform(graph.choose_one((), shape[:1]), 0.002, 0.01)
    return make_call(
        *draw_quantised_operand(graph, (np.moveaxis(x, 1, -1) if is_channels_last else x).shape, dtype),
        graph.draw_int_tensor(shape, -63, 63, np.int8),
        scales,
        np.zeros(scales.shape, np.int8),
        *draw_quantisation_parameters(graph, dtype),
        graph.draw_optional(graph.draw_int_tensor(shape[:1], -999, 999, np.int32)),
        channels_last=is_channels_last,
        **attributes,
    )


# Fusions


def draw_fused_activation(graph):
    activation, parameters = graph.choose_one(
        (None, None), ("Relu", None), ("Sigmoid", None), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.1, 0.4])
    )
    return {"activation": activation, "activation_params": parameters}


@register_contrib_generator("NhwcConv NhwcFusedConv", (4, 4))
def generate_channels_last_conv(graph, x):
    shape, attributes = draw_conv_parameters(graph, np.moveaxis(x, -1, 1), allow_auto_pad=False)
    weight, bias = graph.draw_uniform(shape, -0.5, 0.5), graph.draw_uniform(shape[:1], -1, 1)
    if graph.op_type.endswith("NhwcConv"):
        return make_call(x, np.moveaxis(weight, 1, -1).copy(), graph.draw_optional(bias), **attributes)
    operands = (operand.astype(np.float16) for operand in (x, weight, bias))
    return make_call(*operands, **attributes, **draw_fused_activation(graph))


@register_contrib_generator("GroupNorm SkipGroupNorm", (4, 4))
def generate_activated_group_norm(graph, x):
    has_skip = graph.op_type.endswith("SkipGroupNorm")
    is_channels_last = graph.choose_one(None, 1, 1 if has_skip else 0)
    channel_count = x.shape[1 if is_channels_last == 0 else 3]
    operands = [graph.draw_like(x, [channel_count]) for _ in range(2)]
    if has_skip:
        skip_shape = graph.choose_one(x.shape, [len(x), channel_count], [len(x), 1, 1, channel_count])
        operands += [graph.draw_like(x, skip_shape), graph.draw_optional(graph.draw_like(x, [channel_count]))]
    return make_call(
        x,
        *operands,
        outputs=graph.draw_int(1, 2) if has_skip else 1,
        groups=math.gcd(channel_count, graph.choose_one(1, 2, 3, channel_count)),
        activation=graph.draw_int(0, 1),
        channels_last=is_channels_last,
        epsilon=graph.draw_optional(0.1),
    )


@register_contrib_generator("BiasAdd BiasDropout", (3, 3))
def generate_bias_and_residual(graph, x):
    return make_call(x, graph.draw_like(x, x.shape[2:]), graph.draw_like(x))


@register_contrib_generator("BiasSplitGelu", (3, 3))
def generate_bias_split_gelu(graph, x):
    return x.shape[2] % 2 == 0 and make_call(x, graph.draw_like(x, x.shape[2:]))


@register_contrib_generator("BiasSoftmax", (2, 4))
def generate_bias_softmax(graph, x):
    axis, is_inner_broadcast = graph.draw_int(1, x.ndim - 1), graph.draw_int(0, 1)
    boundary = graph.draw_int(0, axis)
    broadcast_axes = range(boundary, axis) if is_inner_broadcast else range(boundary)
    bias = graph.draw_like(x, [1 if index in broadcast_axes else size for index, size in enumerate(x.shape)])
    return make_call(x, bias, axis=axis, is_inner_broadcast=is_inner_broadcast)


@register_contrib_generator("GemmFastGelu", (2, 3))
def generate_gemm_fast_gelu(graph, x):
    weight = graph.draw_like(x, [x.shape[-1], graph.draw_size(False)])
    return make_call(x, weight, graph.draw_optional(graph.draw_like(x, weight.shape[1:])))


@register_contrib_generator("FusedGemm", (2, 2))
def generate_fused_gemm(graph, x):
    weight = graph.draw_uniform([x.shape[1], graph.draw_size(False)], -0.5, 0.5)
    activation, names = graph.choose_one(("Selu", "alpha gamma"), ("HardSigmoid", "alpha beta"), ("Softsign", ""))
    parameters = {f"activation_{name}": graph.random.uniform(0.1, 2) for name in names.split()}
    return make_call(x, weight, graph.draw_like(x, weight.shape[1:]), activation=activation, **parameters)


@register_contrib_generator("GatedAdd", (1, 3))
def generate_gated_add(graph, x):
    return make_call(x, graph.draw_like(x), draw_rows(graph, x, 1))


@register_contrib_generator("ScaledSiLU", (1, 3))
def generate_scaled_silu(graph, x):
    return make_call(x, graph.draw_optional(graph.draw_uniform((), -2, 2)), alpha=graph.draw_float())


# Blocked channels


def draw_image(graph, x, channel_count):
    return x if x.shape[1] == channel_count else graph.draw_like(x, [min(len(x), 2), channel_count, *x.shape[2:]])


def draw_blocked_image(graph, x):
    return x if x.shape[1] % BLOCK_SIZE == 0 else draw_image(graph, x, BLOCK_SIZE * graph.draw_int(1, 2))


@register_contrib_generator("nchwc.ReorderInput", (4, 4))
def generate_reorder_input(graph, x):
    x, is_channels_last = draw_image(graph, x, 4 * graph.draw_int(1, 9)), graph.draw_flag()
    return make_call(np.moveaxis(x, 1, -1).copy() if is_channels_last else x, channels_last=is_channels_last)


@register_contrib_generator("nchwc.ReorderOutput", (4, 4))
def generate_reorder_output(graph, x):
    x = draw_blocked_image(graph, x)
    return make_call(x, channels=x.shape[1] - graph.draw_int(0, 7), channels_last=graph.draw_flag())


@register_contrib_generator("nchwc.Conv", (4, 4))
def generate_blocked_conv(graph, x):
    x = draw_image(graph, x, graph.draw_int(1, 7)) if graph.draw_bool(0.25) else draw_blocked_image(graph, x)
    channel_count = x.shape[1]
    is_depthwise = channel_count >= BLOCK_SIZE and graph.draw_bool(0.3)
    group_count = channel_count if is_depthwise else graph.choose_one(1, max(channel_count // BLOCK_SIZE, 1))
    output_count = channel_count if is_depthwise else group_count * BLOCK_SIZE * graph.draw_int(1, 2)
    kernel, attributes = draw_window(graph, x.shape[2:])
    residual = None
    if graph.draw_bool(0.3):
        attributes = {"auto_pad": "SAME_UPPER"}
        residual = graph.draw_like(x, [len(x), output_count, *x.shape[2:]])
    return make_call(
        x,
        graph.draw_uniform([output_count, channel_count // group_count, *kernel], -0.2, 0.2),
        graph.draw_optional(graph.draw_like(x, [output_count])),
        residual,
        group=group_count,
        **attributes,
        **draw_fused_activation(graph),
    )


@register_contrib_generator("nchwc.MaxPool nchwc.AveragePool", (4, 4))
def generate_blocked_pool(graph, x):
    is_max_pool = graph.op_type.endswith("MaxPool")
    flag = graph.choose_one("ceil_mode", "storage_order" if is_max_pool else "count_include_pad")
    return make_call(
        draw_blocked_image(graph, x),
        **draw_pool_attributes(graph, x.shape[2:], is_max_pool),
        **{flag: graph.draw_flag()},
    )


@register_contrib_generator("nchwc.GlobalMaxPool nchwc.GlobalAveragePool", (4, 4))
def generate_blocked_global_pool(graph, x):
    return make_call(draw_blocked_image(graph, x))


@register_contrib_generator("nchwc.Upsample", (4, 4))
def generate_blocked_upsample(graph, x):
    mode = graph.choose_one(None, "nearest", "linear", "linear")
    alignment = graph.choose_one("asymmetric", "align_corners", "half_pixel") if mode == "linear" else None
    scales = [1, 1, *graph.draw_ints(2, 1, 3)]
    return make_call(draw_blocked_image(graph, x), scales=scales, mode=mode, coordinate_transformation_mode=alignment)
