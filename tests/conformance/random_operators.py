"""Generators of a valid random node for each operator. Each takes a RandomGraph and an operand `x`."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper
from random_graphs import MICROSOFT_DOMAIN, TYPES, get_type_code, is_float, make_call, register_generator

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]


def qualify_microsoft_ops(op_types):
    return " ".join(f"{MICROSOFT_DOMAIN}.{op_type}" for op_type in op_types.split())


def to_float32(values):
    return np.array(values, np.float32)


# Elementwise


@register_generator(
    "Abs Neg Sign Floor Ceil Round Sqrt Reciprocal Exp Log Tanh Sigmoid Not BitwiseNot IsNaN Identity", specials=True
)
@register_generator("Sinh Cosh Asinh Acosh Atanh Asin Acos Atan", specials=True)
@register_generator("Sin Cos Tan Erf Relu Softplus Softsign HardSwish Mish Size")
@register_generator("NonZero", (1, 5))
@register_generator("GlobalAveragePool GlobalMaxPool", (3, 5), empty=False)
@register_generator(qualify_microsoft_ops("Gelu FastGelu"), (1, 4))
def generate_unary(graph, x):
    return (is_float(x.dtype) or graph.op_type != "Erf") and make_call(x)


@register_generator("LeakyRelu Elu Selu Celu ThresholdedRelu HardSigmoid Swish Shrink Gelu IsInf Dropout")
def generate_activation(graph, x):
    flags = {
        "detect_negative": graph.draw_flag(),
        "detect_positive": graph.draw_flag(),
        "approximate": graph.choose_one(None, "none", "tanh"),
    }
    alpha = graph.draw_float(0.1) if graph.op_type == "Celu" else graph.draw_float()
    bias = graph.draw_float() if is_float(x.dtype) else None
    x = graph.draw_like(x, specials=True) if graph.op_type == "IsInf" else x
    return make_call(
        x,
        alpha=alpha,
        beta=graph.draw_float(),
        gamma=graph.draw_float(0.1),
        bias=bias,
        lambd=graph.draw_float(0),
        **flags,
    )


@register_generator("Add Sub Mul Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor", specials=True)
@register_generator("BitwiseAnd BitwiseOr BitwiseXor", specials=True)
def generate_binary(graph, x):
    return make_call(
        *graph.random.sample([x, graph.draw_like(x, graph.draw_compatible_shape(x.shape), specials=True)], 2)
    )


@register_generator("Div Mod", specials=True)
def generate_division(graph, x):
    y = graph.draw_tensor(graph.draw_compatible_shape(x.shape), x.dtype, specials=True)
    if is_float(x.dtype):
        return make_call(x, y, fmod=1)
    return make_call(x, np.where((y == 0) | (y == -1), 2, y).astype(x.dtype), fmod=graph.draw_flag())


@register_generator("Pow")
def generate_power(graph, x):
    dtype = graph.draw_dtype(1) if graph.opset >= 12 else x.dtype
    shape = graph.draw_compatible_shape(x.shape)
    return make_call(
        x,
        graph.draw_tensor(shape, dtype)
        if is_float(x.dtype) and graph.draw_bool()
        else graph.draw_int_tensor(shape, 0, 3, dtype),
    )


@register_generator("BitShift", specials=True)
def generate_shift(graph, x):
    return make_call(
        x,
        graph.draw_int_tensor(graph.draw_compatible_shape(x.shape), 0, 8 * x.itemsize - 1, x.dtype),
        direction=graph.choose_one("LEFT", "RIGHT"),
    )


@register_generator("Sum Mean Min Max")
def generate_variadic(graph, x):
    return make_call(
        x,
        *(
            graph.draw_like(x, graph.draw_broadcastable_shape(x.shape) if graph.opset >= 8 else None)
            for _ in range(graph.draw_int(0, 3))
        ),
    )


@register_generator("PRelu")
def generate_prelu(graph, x):
    return make_call(x, graph.draw_like(x, graph.draw_broadcastable_shape(x.shape)))


@register_generator("Clip")
def generate_clip(graph, x):
    return make_call(
        x,
        min=graph.draw_optional(graph.draw_tensor((), x.dtype)),
        max=graph.draw_optional(graph.draw_tensor((), x.dtype)),
    )


@register_generator("Where", specials=True, input_index=1)
def generate_where(graph, x):
    return make_call(
        graph.draw_tensor(graph.draw_compatible_shape(x.shape), bool),
        x,
        graph.draw_like(x, graph.draw_broadcastable_shape(x.shape)),
    )


@register_generator("Cast CastLike", specials=True)
def generate_cast(graph, x):
    dtype = np.dtype(graph.choose_one(*TYPES, *(FLOAT8 if graph.opset >= 19 else [])))
    if dtype.name == "bfloat16" and graph.opset < 13:
        return None
    if is_float(x.dtype) and dtype.kind in "iu":  # Out-of-range conversion is undefined.
        high_precision = x.astype(np.float64)
        if not np.all((high_precision > np.iinfo(dtype).min - 1) & (high_precision < np.iinfo(dtype).max)):
            return None
    if dtype.name in FLOAT8 and is_float(x.dtype) and graph.draw_bool():
        x = np.array(graph.draw_tensor(x.shape, np.float32) * graph.choose_one(0.01, 100, 30000)).astype(x.dtype)
    return make_call(x, to=get_type_code(dtype), target_type=np.zeros(1, dtype), saturate=graph.draw_flag())


# Shapes


@register_generator("Reshape", (1, 5))
def generate_reshape(graph, x):
    shape = graph.random.sample(x.shape, x.ndim)
    if len(shape) > 1 and graph.draw_bool():
        shape[:2] = [shape[0] * shape[1]]
    if x.size == 0:
        return make_call(x, shape, allowzero=1) if graph.opset >= 14 else None
    shape = [0 if size == old and graph.draw_bool() else size for size, old in zip(shape, x.shape, strict=False)]
    shape[graph.draw_int(0, len(shape) - 1)] = -1
    return make_call(x, shape + [1] * graph.draw_int(0, 1))


@register_generator("Flatten", (1, 5))
def generate_flatten(graph, x):
    return make_call(x, axis=graph.choose_one(None, graph.draw_axis(x.ndim), graph.draw_axis(x.ndim), x.ndim))


@register_generator("Squeeze", (1, 5))
def generate_squeeze(graph, x):
    return make_call(x, axes=[axis for axis in graph.draw_axes(x.ndim) if x.shape[axis] == 1] or None)


@register_generator("Unsqueeze", (0, 3))
def generate_unsqueeze(graph, x):
    rank = x.ndim + graph.draw_int(1, 2)
    return make_call(x, axes=graph.draw_axes(rank, rank)[: rank - x.ndim])


@register_generator("Shape")
def generate_shape(graph, x):
    return make_call(
        x, start=graph.draw_optional(graph.draw_int(-6, 6)), end=graph.draw_optional(graph.draw_int(-6, 6))
    )


@register_generator("Transpose", (1, 5))
def generate_transpose(graph, x):
    return make_call(x, perm=graph.draw_optional(graph.random.sample(range(x.ndim), x.ndim), 0.8))


@register_generator("Expand")
def generate_expand(graph, x):
    return make_call(x, graph.draw_compatible_shape(x.shape))


@register_generator("Tile", (1, 4))
def generate_tile(graph, x):
    return make_call(x, [graph.choose_one(0, *[1, 1, 2, 3] * 4) for _ in x.shape])


@register_generator("Slice", (1, 5))
def generate_slice(graph, x):
    axes = graph.draw_optional(graph.draw_axes(x.ndim))
    sizes = [x.shape[axis] for axis in axes or range(graph.draw_int(1, x.ndim))]
    steps = graph.draw_optional([graph.choose_one(1, 2, 3, -1, -1, -2) for _ in sizes]) if graph.opset >= 10 else None
    starts, ends = [], []
    for size, step in zip(sizes, steps or [1] * len(sizes), strict=True):
        start, end = graph.choose_one(0, 1, -size, -(2**63)), graph.choose_one(size, -1, size + 3, 2**63 - 1)
        start, end = (start, end) if step > 0 else (end, start)
        starts.append(graph.choose_one(start, start, graph.draw_int(-size - 2, size + 2)))
        ends.append(graph.choose_one(end, end, graph.draw_int(-size - 2, size + 2)))
    return make_call(x, starts=starts, ends=ends, axes=axes, steps=steps)


@register_generator("Split", (1, 5))
def generate_split(graph, x):
    axis, count = graph.draw_axis(x.ndim), graph.draw_int(1, 3)
    size = x.shape[axis]
    if graph.draw_bool() and (size % count == 0 or (graph.opset >= 18 and -(-size // count) * (count - 1) < size)):
        return make_call(x, outputs=count, axis=axis, num_outputs=count)
    return make_call(
        x, outputs=count, axis=axis, split=np.diff([0, *sorted(graph.draw_ints(count - 1, 0, size)), size])
    )


def replace_size(shape, axis, size):
    shape = list(shape)
    shape[axis] = size
    return shape


@register_generator("Concat", (1, 5))
def generate_concat(graph, x):
    axis = graph.draw_axis(x.ndim)
    other_operands = [
        graph.draw_like(x, replace_size(x.shape, axis, graph.choose_one(0, 1, 3, x.shape[axis])))
        for _ in range(graph.draw_int(0, 2))
    ]
    return make_call(*graph.random.sample([x, *other_operands], len(other_operands) + 1), axis=axis)


@register_generator("Pad", (1, 4))
def generate_pad(graph, x):
    mode = (
        graph.choose_one(None, "constant", "reflect", "edge", "wrap" if graph.opset >= 19 else None) if x.size else None
    )
    axes = graph.draw_optional(graph.draw_axes(x.ndim)) if graph.opset >= 18 else None
    sizes = [x.shape[axis] for axis in axes or range(x.ndim)] * 2
    if mode in (None, "constant"):
        pads = [graph.draw_int(-(size // 2) * graph.draw_bool(0.3), 2) for size in sizes]
    else:
        pads = [graph.draw_int(0, min(3, size - (mode == "reflect"))) for size in sizes]
    return make_call(
        x,
        pads=pads,
        mode=mode,
        value=graph.draw_float(),
        constant_value=graph.draw_optional(graph.draw_tensor((), x.dtype)),
        axes=axes,
    )


@register_generator("CenterCropPad", (1, 4))
def generate_centre_crop_pad(graph, x):
    axes = graph.draw_optional(graph.draw_axes(x.ndim))
    return make_call(x, graph.draw_ints(len(axes or x.shape), 1, 7), axes=axes)


@register_generator("Trilu", (2, 4))
def generate_trilu(graph, x):
    return make_call(x, k=graph.draw_optional(graph.draw_int_tensor((), -5, 5)), upper=graph.draw_flag())


@register_generator("DepthToSpace SpaceToDepth", (4, 4))
def generate_depth_to_space(graph, x):
    divisible_sizes = (
        x.shape[2:] if graph.op_type == "SpaceToDepth" else [math.isqrt(x.shape[1])] * (x.shape[1] in (4, 9))
    )
    block = math.gcd(*divisible_sizes)
    if block < 2:
        block = graph.draw_int(1, 3)
        x = graph.draw_tensor([graph.draw_int(1, 2) * factor for factor in (1, block * block, block, block)], x.dtype)
    return make_call(x, blocksize=block, mode=graph.choose_one(None, "DCR", "CRD"))


@register_generator("ConstantOfShape")
def generate_constant(graph, x):
    value = graph.draw_tensor([1], graph.choose_one(*(dtype for dtype in TYPES if dtype.name != "bfloat16")))
    return make_call(list(x.shape), value=graph.draw_optional(numpy_helper.from_array(value), 0.9))


@register_generator("EyeLike", (2, 2))
def generate_eye(graph, x):
    return make_call(
        x, k=graph.draw_optional(graph.draw_int(-4, 4)), dtype=graph.draw_optional(get_type_code(graph.draw_dtype(0)))
    )


@register_generator("Range", (0, 0))
def generate_range(graph, x):
    delta = graph.choose_one(1, 2, -1, -3, *([0.5, -0.25, 0.3, 0.1] if is_float(x.dtype) else []))
    return make_call(x, graph.draw_like(x), np.array(delta, x.dtype))


# Indices


def draw_indices(graph, size, shape, allow_int32=True):
    return graph.draw_int_tensor(
        shape, -size * (graph.opset >= 11), size - 1, graph.choose_one(np.int64, np.int32 if allow_int32 else np.int64)
    )


@register_generator("Gather", (1, 3))
def generate_gather(graph, x):
    axis = graph.draw_axis(x.ndim)
    return x.shape[axis] and make_call(
        x, draw_indices(graph, x.shape[axis], graph.draw_ints(graph.draw_int(0, 2), 0, 4)), axis=axis
    )


@register_generator("GatherElements", (1, 4), empty=False)
def generate_gather_elements(graph, x):
    axis = graph.draw_axis(x.ndim)
    shape = replace_size([graph.choose_one(size, graph.draw_int(0, size)) for size in x.shape], axis, graph.draw_size())
    return x.shape[axis] and make_call(x, draw_indices(graph, x.shape[axis], shape), axis=axis)


@register_generator("GatherND", (1, 4), empty=False)
def generate_gather_nd(graph, x):
    batch = graph.draw_int(0, x.ndim - 1) if graph.opset >= 12 else 0
    shape = [*x.shape[:batch], *graph.draw_ints(graph.draw_int(0, 2), 1, 3)]
    sizes = x.shape[batch : graph.draw_int(batch + 1, x.ndim)]
    return x.size and make_call(
        x, np.stack([draw_indices(graph, size, shape, False) for size in sizes], -1), batch_dims=batch
    )


def draw_scatter_reduction(graph, x):
    choices = ["add", "mul"] * (graph.opset >= 16) + ["min", "max"] * (graph.opset >= 18)
    return None if x.dtype == bool else graph.choose_one(None, *choices)


@register_generator("Scatter ScatterElements", (1, 4), empty=False)
def generate_scatter_elements(graph, x):
    axis, reduction = graph.draw_axis(x.ndim), draw_scatter_reduction(graph, x)
    if x.size == 0:
        return None
    distinct_indices = graph.numpy_rng.random(x.shape).argsort(axis)[
        tuple(slice(graph.draw_int(1, size)) for size in x.shape)
    ]
    indices = draw_indices(graph, x.shape[axis], distinct_indices.shape) if reduction else distinct_indices.copy()
    return make_call(x, indices, graph.draw_like(x, indices.shape), axis=axis, reduction=reduction)


@register_generator("ScatterND", (1, 4), empty=False)
def generate_scatter_nd(graph, x):
    sizes, reduction = x.shape[: graph.draw_int(1, x.ndim)], draw_scatter_reduction(graph, x)
    if x.size == 0:
        return None
    flat_indices = graph.numpy_rng.choice(
        math.prod(sizes), graph.draw_int(1, min(6, math.prod(sizes))), replace=bool(reduction)
    )
    indices = np.stack(np.unravel_index(flat_indices, sizes), -1) - np.array(sizes) * graph.draw_int(0, 1)
    return make_call(x, indices, graph.draw_like(x, [len(flat_indices), *x.shape[len(sizes) :]]), reduction=reduction)


@register_generator("TensorScatter", (3, 4), empty=False)
def generate_tensor_scatter(graph, x):
    axis, circular = graph.encode_axis(graph.draw_int(1, x.ndim - 2), x.ndim), graph.draw_bool()
    length = graph.draw_int(1, x.shape[axis])
    starts = graph.draw_optional(graph.draw_int_tensor(x.shape[:1], 0, x.shape[axis] + (2 if circular else -length)))
    return make_call(
        x,
        graph.draw_like(x, replace_size(x.shape, axis, length)),
        starts,
        axis=axis,
        mode="circular" if circular else None,
    )


@register_generator("Compress", (1, 4))
def generate_compress(graph, x):
    axis = graph.draw_optional(graph.draw_axis(x.ndim))
    return make_call(
        x, graph.draw_tensor([graph.draw_int(0, x.size if axis is None else x.shape[axis])], bool), axis=axis
    )


@register_generator("ReverseSequence", (2, 4), empty=False)
def generate_reverse_sequence(graph, x):
    time_axis = graph.draw_int(0, 1)
    return x.size and make_call(
        x,
        graph.draw_int_tensor([x.shape[1 - time_axis]], 1, x.shape[time_axis]),
        time_axis=time_axis,
        batch_axis=1 - time_axis,
    )


@register_generator("Unique", (1, 3), empty=False)
def generate_unique(graph, x):
    x = graph.choose_one(x, graph.draw_int_tensor(x.shape, 0, 1, x.dtype))
    return make_call(
        x,
        outputs=graph.choose_one(1, 4, 4),
        axis=graph.draw_optional(graph.draw_axis(x.ndim)),
        sorted=graph.draw_flag(),
    )


@register_generator("OneHot", (1, 3), input_index=2)
def generate_one_hot(graph, x):
    depth = graph.draw_int(1, 5)
    indices = graph.draw_int_tensor(
        x.shape, -(depth + 1) * (graph.opset >= 11), depth + 1, graph.choose_one(np.int64, np.int64, np.float32)
    )
    return make_call(
        indices,
        np.array(depth, indices.dtype),
        graph.draw_like(x, [2]),
        axis=graph.draw_optional(graph.draw_axis(x.ndim + 1)),
    )


@register_generator("ArgMax ArgMin", (1, 5))
def generate_arg_extremum(graph, x):
    axis = graph.draw_axis(x.ndim)
    return x.shape[axis] and make_call(x, axis=axis, keepdims=graph.draw_flag(), select_last_index=graph.draw_flag())


@register_generator("TopK", (1, 4), empty=False)
def generate_top_k(graph, x):
    axis = graph.draw_axis(x.ndim)
    k = graph.draw_int(1, max(x.shape[axis], 1))
    return x.shape[axis] and make_call(x, outputs=2, k=k, K=[k], axis=axis, largest=graph.draw_flag())


# Reductions and norms


@register_generator("ReduceSum ReduceMean ReduceProd ReduceMin ReduceMax ReduceSumSquare ReduceL1 ReduceL2")
@register_generator("ReduceLogSum ReduceLogSumExp")
def generate_reduction(graph, x):
    if not is_float(x.dtype) and (
        graph.op_type.startswith("ReduceLog") or (graph.op_type == "ReduceMean" and x.size == 0)
    ):
        return None  # The result may be NaN or infinite, which no integer type represents.
    axes = graph.draw_optional(graph.draw_axes(x.ndim), 0.8) if x.ndim else None
    return make_call(x, axes=axes, keepdims=graph.draw_flag(), noop_with_empty_axes=graph.draw_flag())


@register_generator("CumSum", (1, 4))
def generate_cumsum(graph, x):
    return make_call(
        x,
        np.array(graph.draw_axis(x.ndim), graph.choose_one(np.int32, np.int64)),
        exclusive=graph.draw_flag(),
        reverse=graph.draw_flag(),
    )


@register_generator("Softmax LogSoftmax Hardmax", (2, 5))
def generate_softmax(graph, x):
    return make_call(x, axis=graph.draw_optional(graph.draw_axis(x.ndim), 0.8))


@register_generator("LpNormalization", (1, 4), empty=False)
@register_generator("GlobalLpPool", (3, 5), empty=False)
def generate_lp_norm(graph, x):
    return make_call(x, axis=graph.draw_optional(graph.draw_axis(x.ndim)), p=graph.choose_one(None, 1, 2))


def draw_epsilon(graph):
    return graph.choose_one(None, 0.001, 0.1)


@register_generator("BatchNormalization", (2, 5), empty=False)
def generate_batch_norm(graph, x):
    parameters = [graph.draw_like(x, x.shape[1:2]) for _ in range(3)] + [
        graph.draw_uniform(x.shape[1:2], 0.1, 3, x.dtype)
    ]
    training = int(graph.opset >= 14 and x.size > 0 and graph.draw_bool(0.3))
    return make_call(
        x,
        *parameters,
        outputs=1 + 2 * training,
        training_mode=training,
        epsilon=draw_epsilon(graph),
        momentum=graph.draw_float(0, 1),
    )


@register_generator("InstanceNormalization GroupNormalization", (3, 5), empty=False)
def generate_group_norm(graph, x):
    groups = math.gcd(x.shape[1], graph.draw_int(1, 4))
    return make_call(
        x,
        graph.draw_like(x, x.shape[1:2]),
        graph.draw_like(x, x.shape[1:2]),
        num_groups=groups,
        epsilon=draw_epsilon(graph),
    )


@register_generator("LayerNormalization RMSNormalization", (1, 5), empty=False)
def generate_layer_norm(graph, x):
    axis = graph.draw_axis(x.ndim)
    shape = x.shape[axis:]
    outputs = graph.choose_one(1, 3) if graph.op_type == "LayerNormalization" else 1
    bias = graph.draw_optional(graph.draw_like(x, shape))
    return all(shape) and make_call(
        x, graph.draw_like(x, shape), B=bias, outputs=outputs, axis=axis, epsilon=draw_epsilon(graph)
    )


@register_generator("MeanVarianceNormalization", (4, 4), empty=False)
def generate_mean_variance(graph, x):
    return x.size and make_call(x, axes=graph.draw_optional(graph.draw_axes(4)))


@register_generator("LRN", (4, 4), empty=False)
def generate_local_response(graph, x):
    return make_call(
        x,
        size=graph.choose_one(1, 3, 5),
        alpha=graph.draw_float(0.1),
        beta=graph.draw_float(0.1, 1),
        bias=graph.draw_float(0.5),
    )


@register_generator("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", (2, 4), empty=False)
def generate_loss(graph, x):
    ignored = graph.choose_one(None, 0, -100)
    target = graph.draw_int_tensor(x.shape[:1] + x.shape[2:], 0, x.shape[1] - 1, graph.choose_one(np.int32, np.int64))
    target[target == 1] = ignored or 1
    weights = graph.draw_optional(graph.draw_uniform(x.shape[1:2], 0.1, 2, x.dtype))
    outputs = graph.draw_int(1, 2) if graph.op_type.startswith("Softmax") else 1
    reduction = graph.choose_one(None, "none", "sum")
    return x.size and make_call(x, target, weights, outputs=outputs, ignore_index=ignored, reduction=reduction)


# Matrix multiplication


@register_generator("MatMul", (1, 4))
def generate_matmul(graph, x):
    other = graph.choose_one(
        [x.shape[-1]], *[[*graph.draw_compatible_shape(x.shape[:-2]), x.shape[-1], graph.draw_size()]] * 4
    )
    return make_call(x, graph.draw_like(x, other))


@register_generator("Gemm", (2, 2))
def generate_gemm(graph, x):
    transpose_a, transpose_b, columns = graph.draw_flag(), graph.draw_flag(), graph.draw_size()
    rows, depth = x.shape[:: -1 if transpose_a else 1]
    b = graph.draw_like(x, [depth, columns][:: -1 if transpose_b else 1])
    c = graph.draw_optional(
        graph.draw_like(x, graph.draw_broadcastable_shape([rows, columns])), 0.7 if graph.opset >= 11 else 1
    )
    factors = {"alpha": graph.draw_float(), "beta": graph.draw_float()} if is_float(x.dtype) else {}
    return make_call(x, b, c, transA=transpose_a, transB=transpose_b, **factors)


@register_generator("Einsum", (1, 4), empty=False)
def generate_einsum(graph, x):
    sizes = dict(zip("abcdef", [*x.shape, 2, 3], strict=False))
    terms = ["abcd"[: x.ndim]]
    terms += ["".join(graph.random.sample([*sizes], graph.draw_int(1, 3))) for _ in range(graph.draw_int(0, 2))]
    if len(terms) > 1 and graph.draw_bool(0.15):
        terms[1] = terms[1][0] + terms[1]  # a diagonal
    letters = sorted(set("".join(terms)))
    result = "".join(graph.random.sample(letters, graph.draw_int(0, len(letters))))
    equation = ",".join(terms) + graph.choose_one("", "->" + result, "->" + result)
    if "a" in result and "->" in equation and all(term.count("a") == 1 for term in terms) and graph.draw_bool():
        equation = equation.replace("a", "...")
    return make_call(
        x, *(graph.draw_like(x, [sizes[letter] for letter in term]) for term in terms[1:]), equation=equation
    )


@register_generator("Det", (1, 3), empty=False)
def generate_det(graph, x):
    return make_call(graph.draw_like(x, [*x.shape[:-1], *[graph.draw_int(1, 4)] * 2]))


# Windows


def draw_window(graph, sizes, allow_dilation=True, allow_auto_pad=True):
    """Returns a kernel shape and window attributes that are valid for the spatial `sizes`."""
    dilations = [graph.choose_one(1, 1, 2) if allow_dilation else 1 for _ in sizes]
    kernel = [
        graph.draw_int(1, min(graph.choose_one(3, 3, 7), (size - 1) // step + 1))
        for size, step in zip(sizes, dilations, strict=True)
    ]
    auto_pad = (
        graph.choose_one("SAME_UPPER", "SAME_LOWER", "VALID") if allow_auto_pad and graph.draw_bool(0.3) else None
    )
    pads = None if auto_pad else graph.draw_optional([graph.draw_int(0, size - 1) for size in kernel * 2], 0.8)
    strides = graph.draw_optional(graph.draw_ints(len(sizes), 1, 3), 0.8)
    dilations = dilations if max(dilations) > 1 else None
    return kernel, {"dilations": dilations, "strides": strides, "pads": pads, "auto_pad": auto_pad}


def compute_output_sizes(sizes, kernel, attributes):
    count = len(sizes)
    pads = np.array(attributes["pads"] or [0] * 2 * count)
    extent = (np.array(kernel) - 1) * (attributes["dilations"] or 1) + 1
    return ((sizes + pads[:count] + pads[count:] - extent) // (attributes["strides"] or 1) + 1).tolist()


def draw_conv_parameters(graph, x, allow_auto_pad=True):
    """Returns a weight shape and convolution attributes that are valid for `x`."""
    kernel, attributes = draw_window(graph, x.shape[2:], allow_auto_pad=allow_auto_pad)
    groups = graph.choose_one(1, x.shape[1], math.gcd(x.shape[1], 2))
    shape = [groups * graph.draw_int(1, 3), x.shape[1] // groups, *kernel]
    return shape, attributes | {"group": groups, "kernel_shape": graph.draw_optional(kernel)}


@register_generator("Conv", (3, 5), empty=False)
def generate_conv(graph, x):
    x = (
        graph.draw_like(x, [1, graph.draw_int(1, 4), *graph.draw_ints(x.ndim - 3, 1, 9), graph.draw_int(10, 70)])
        if graph.draw_bool(0.3)
        else x
    )
    shape, attributes = draw_conv_parameters(graph, x)
    return make_call(x, graph.draw_like(x, shape), graph.draw_optional(graph.draw_like(x, shape[:1])), **attributes)


@register_generator("ConvTranspose", (3, 5), empty=False)
def generate_conv_transpose(graph, x):
    shape, attributes = draw_conv_parameters(graph, x)
    strides = attributes["strides"] or [1] * len(shape[2:])
    attributes["output_padding"] = graph.draw_optional([graph.draw_int(0, stride - 1) for stride in strides], 0.4)
    if not attributes["pads"] and graph.draw_bool(0.4):
        full_sizes = (
            (np.array(x.shape[2:]) - 1) * strides + (np.array(shape[2:]) - 1) * (attributes["dilations"] or 1) + 1
        )
        attributes["output_shape"] = (
            None if attributes["auto_pad"] == "VALID" else [max(size - graph.draw_int(0, 2), 1) for size in full_sizes]
        )
    weight = graph.draw_like(x, [x.shape[1], shape[0] // attributes["group"], *shape[2:]])
    return make_call(x, weight, graph.draw_optional(graph.draw_like(x, shape[:1])), **attributes)


@register_generator("DeformConv", (4, 4), empty=False)
def generate_deformable_conv(graph, x):
    shape, attributes = draw_conv_parameters(graph, x, allow_auto_pad=False)
    groups = graph.choose_one(1, x.shape[1], math.gcd(x.shape[1], 2))
    tap_count, output_sizes = groups * math.prod(shape[2:]), compute_output_sizes(x.shape[2:], shape[2:], attributes)
    offsets, mask = (
        graph.draw_tensor([len(x), 2 * tap_count, *output_sizes], x.dtype),
        graph.draw_like(x, [len(x), tap_count, *output_sizes]),
    )
    weight, bias = graph.draw_like(x, shape), graph.draw_optional(graph.draw_like(x, shape[:1]))
    return offsets.size < 600 and make_call(
        x, weight, offsets, bias, graph.draw_optional(mask), offset_group=groups, **attributes
    )


@register_generator("MaxPool AveragePool LpPool", (3, 5), empty=False)
def generate_pool(graph, x):
    kernel, attributes = draw_window(
        graph, x.shape[2:], graph.opset >= {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[graph.op_type]
    )
    outputs = graph.draw_int(1, 2) if graph.op_type == "MaxPool" and graph.opset >= 8 else 1
    attributes |= {
        "ceil_mode": graph.draw_flag(),
        "count_include_pad": graph.draw_flag(),
        "storage_order": graph.draw_flag(),
        "p": graph.choose_one(None, 1, 3),
    }
    return make_call(x, outputs=outputs, kernel_shape=kernel, **attributes)


@register_generator("MaxUnpool", (3, 4), empty=False)
def generate_unpool(graph, x):
    kernel = graph.draw_ints(x.ndim - 2, 1, 2)
    indices = graph.numpy_rng.permutation(x.size * math.prod(kernel))[: x.size].reshape(x.shape)
    return x.size and make_call(x, indices, kernel_shape=kernel, strides=kernel)


@register_generator("Col2Im", (4, 4), empty=False)
def generate_col2im(graph, x):
    kernel, attributes = draw_window(graph, x.shape[2:], allow_auto_pad=False)
    shape = [len(x), x.shape[1] * math.prod(kernel), math.prod(compute_output_sizes(x.shape[2:], kernel, attributes))]
    return x.dtype != bool and make_call(graph.draw_like(x, shape), list(x.shape[2:]), kernel, **attributes)


# Sampling


@register_generator("Upsample", (4, 4), empty=False)
def generate_upsample(graph, x):
    mode = graph.choose_one(None, "linear") if is_float(x.dtype) else None
    return x.size and make_call(
        x, scales=to_float32([1, 1, graph.choose_one(1, 1.5, 2), graph.choose_one(1.25, 2, 3)]), mode=mode
    )


@register_generator("Resize", (4, 4), empty=False)
def generate_resize(graph, x):
    if graph.opset == 10:
        return generate_upsample(graph, x)
    mode = graph.choose_one(None, "linear", "cubic") if is_float(x.dtype) else None
    alignments = ["pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    alignment = graph.choose_one(None, *alignments, "half_pixel_symmetric" if graph.opset >= 19 else None)
    axes = graph.choose_one(None, [2, 3], [3, 2]) if graph.opset >= 18 else None
    leading_axis_count = 0 if axes else 2
    x = graph.draw_like(x, [1, 1, graph.draw_int(1, 30), graph.draw_int(1, 30)]) if graph.draw_bool(0.3) else x
    attributes = {"scales": to_float32([])} if graph.opset < 13 else {}
    if alignment == "tf_crop_and_resize" or graph.draw_bool():
        attributes["sizes"] = [*x.shape[:leading_axis_count], graph.draw_int(1, 12), graph.draw_int(1, 30)]
        attributes["keep_aspect_ratio_policy"] = axes and graph.choose_one(None, "not_larger", "not_smaller")
    else:
        factors = [[item for item in (0.4, 0.5, 0.6, 0.75, 1, 1.3, 1.5, 2, 3) if item * min(x.shape[2:]) >= 1]] * 2
        attributes["scales"] = to_float32([1] * leading_axis_count + [graph.choose_one(*item) for item in factors])
    if alignment == "tf_crop_and_resize":
        attributes["roi"] = to_float32(
            [
                *[0] * leading_axis_count,
                *graph.draw_uniform([2], -0.2, 0.4),
                *[1] * leading_axis_count,
                *graph.draw_uniform([2], 0.6, 1.2),
            ]
        )
        attributes["extrapolation_value"] = graph.draw_float() if is_float(x.dtype) else None
    elif graph.opset < 13:
        attributes["roi"] = to_float32([])
    if mode:
        attributes |= {"antialias": graph.draw_optional(1, 0.3), "cubic_coeff_a": graph.draw_optional(-0.5)}
        attributes["exclude_outside"] = graph.draw_flag() if mode == "cubic" else None
    nearest = graph.choose_one(None, "round_prefer_ceil", "floor", "ceil")
    return x.size and make_call(
        x, mode=mode, coordinate_transformation_mode=alignment, axes=axes, nearest_mode=nearest, **attributes
    )


@register_generator("GridSample", (4, 5), empty=False)
def generate_grid_sample(graph, x):
    if not is_float(x.dtype) or (x.ndim == 5 and graph.opset < 20):
        return None
    prefix = "bi" if graph.opset < 20 else ""
    mode = graph.choose_one(None, "nearest", prefix + ("cubic" if x.ndim == 4 else "linear"))
    grid = graph.draw_uniform([len(x), *graph.draw_ints(x.ndim - 2, 1, 3), x.ndim - 2], -1.6, 1.6, x.dtype)
    return make_call(
        x, grid, mode=mode, padding_mode=graph.choose_one(None, "border", "reflection"), align_corners=graph.draw_flag()
    )


@register_generator("AffineGrid")
def generate_affine_grid(graph, x):
    axes, batch = graph.draw_int(2, 3), graph.draw_int(1, 2)
    return make_call(
        graph.draw_like(x, [batch, axes, axes + 1]),
        [batch, 1, *graph.draw_ints(axes, 2, 4)],
        align_corners=graph.draw_flag(),
    )


def draw_boxes(graph, count, side, dtype):
    starts = graph.draw_uniform([count, 2], -1, side)
    return np.concatenate([starts, starts + graph.draw_uniform([count, 2], 0, side)], 1).astype(dtype)


@register_generator("RoiAlign", (4, 4), empty=False)
def generate_roi_align(graph, x):
    count = graph.draw_int(1, 3)
    attributes = {
        "output_height": graph.draw_int(1, 3),
        "output_width": graph.draw_optional(2),
        "sampling_ratio": graph.draw_optional(graph.draw_int(0, 2)),
    }
    attributes |= {
        "spatial_scale": graph.draw_optional(0.5),
        "coordinate_transformation_mode": graph.draw_optional("output_half_pixel"),
    }
    regions = draw_boxes(graph, count, x.shape[2], x.dtype)
    return x.size and make_call(
        x, regions, graph.draw_int_tensor([count], 0, len(x) - 1), mode=graph.draw_optional("max", 0.3), **attributes
    )


@register_generator("MaxRoiPool", (4, 4), empty=False)
def generate_roi_pool(graph, x):
    count = graph.draw_int(1, 3)
    regions = np.hstack(
        [
            graph.draw_int_tensor([count, 1], 0, max(len(x) - 1, 0), x.dtype),
            draw_boxes(graph, count, x.shape[2], x.dtype),
        ]
    )
    return x.size and make_call(
        x, regions, pooled_shape=graph.draw_ints(2, 1, 3), spatial_scale=graph.draw_optional(0.5)
    )


@register_generator("NonMaxSuppression", (3, 3))
def generate_suppression(graph, x):
    corners = draw_boxes(graph, len(x) * x.shape[2], 2, np.float32).reshape(len(x), x.shape[2], 4)
    limits = (
        [graph.draw_int(1, 5)],
        graph.draw_optional(graph.draw_uniform([1], 0, 0.6)),
        graph.draw_optional(graph.draw_uniform([1], -1, 1)),
    )
    centred = graph.draw_flag()
    return make_call(np.abs(corners) if centred else corners, x, *limits, center_point_box=centred)


# Signals and text


@register_generator("DFT", (2, 3), empty=False)
def generate_dft(graph, x):
    parts, axis = graph.draw_int(1, 2), graph.draw_int(1, x.ndim - 1)
    inverse = graph.draw_flag()
    attributes = {"inverse": inverse, "onesided": graph.draw_flag() if parts == 1 and not inverse else None}
    axis = np.array(axis - (x.ndim + 1) * graph.draw_int(0, 1))
    return x.size and make_call(
        graph.draw_like(x, [*x.shape, parts]),
        graph.draw_optional(graph.draw_int_tensor((), 1, 12), 0.4),
        axis=axis,
        **attributes,
    )


@register_generator("STFT")
def generate_stft(graph, x):
    parts, length = graph.draw_int(1, 2), graph.draw_int(2, 8)
    signal = graph.draw_like(x, [graph.draw_int(1, 2), graph.draw_int(length, 20), parts])
    window = graph.draw_optional(graph.draw_like(x, [length]))
    return make_call(
        signal,
        graph.draw_int_tensor((), 1, 4),
        window,
        np.array(length),
        onesided=int(parts == 1 and graph.draw_bool()),
    )


@register_generator("HannWindow HammingWindow BlackmanWindow")
def generate_window_function(graph, x):
    return make_call(
        graph.draw_int_tensor((), 2, 20, x.dtype),
        periodic=graph.draw_flag(),
        output_datatype=graph.draw_optional(onnx.TensorProto.DOUBLE),
    )


@register_generator("MelWeightMatrix")
def generate_mel(graph, x):
    sizes = (
        graph.draw_int_tensor((), 1, 12, x.dtype),
        graph.draw_int_tensor((), 8, 64, x.dtype),
        np.array(8000, x.dtype),
    )
    return make_call(*sizes, graph.draw_uniform((), 1, 500), graph.draw_uniform((), 1000, 4000))


@register_generator("TfIdfVectorizer", (1, 2), empty=False)
def generate_tfidf(graph, x):
    pool = [2, 0, 0, 1, 1, 1, 2, 0, 0, 1, 2, 1, 1, 0]
    max_length, weights = graph.draw_int(1, 3), graph.draw_optional(graph.draw_uniform([7], 0, 2))
    attributes = {
        "min_gram_length": graph.draw_int(1, max_length),
        "max_gram_length": max_length,
        "max_skip_count": graph.draw_int(0, 2),
    }
    attributes |= {
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": graph.random.sample(range(9), 7) if weights is None else range(7),
    }
    tokens = graph.draw_int_tensor(x.shape, 0, 2, x.dtype)
    return x.size and make_call(
        tokens, pool_int64s=pool, weights=weights, mode=graph.choose_one("TF", "IDF", "TFIDF"), **attributes
    )


# Layers


@register_generator("RNN GRU LSTM", (3, 3), empty=False)
def generate_recurrent(graph, x):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[graph.op_type]
    direction, size = graph.choose_one(None, "reverse", "bidirectional"), graph.draw_int(1, 4)
    count = 2 if direction == "bidirectional" else 1

    def draw_weight(*shape):
        return graph.draw_uniform([count, *shape], -0.7, 0.7, x.dtype)

    attributes = {
        "B": graph.draw_optional(draw_weight(2 * gates * size)),
        "P": graph.draw_optional(draw_weight(3 * size)),
        "clip": graph.draw_float(0.3),
    }
    attributes |= {state: graph.draw_optional(draw_weight(x.shape[1], size)) for state in ("initial_h", "initial_c")}
    attributes |= {
        "sequence_lens": graph.draw_optional(graph.draw_int_tensor(x.shape[1:2], 1, max(len(x), 1), np.int32), 0.4)
    }
    attributes["activations"] = graph.draw_optional(
        [graph.choose_one("Tanh", "Sigmoid", "Softsign") for _ in range(functions * count)], 0.3
    )
    attributes |= {
        "linear_before_reset": graph.draw_flag(),
        "input_forget": graph.draw_optional(1, 0.2),
        "direction": direction,
    }
    weights = draw_weight(gates * size, x.shape[2]), draw_weight(gates * size, size)
    return x.size and make_call(x, *weights, outputs=2 + (gates == 4), hidden_size=size, **attributes)


@register_generator("Attention", (4, 4), empty=False)
def generate_attention(graph, x):
    batch, heads, queries, size = x.shape
    kv_head_count, keys, past = (
        math.gcd(heads, graph.choose_one(1, 2, heads)),
        graph.draw_int(1, 5),
        graph.choose_one(0, 2),
    )
    operands = [
        x,
        graph.draw_like(x, [batch, kv_head_count, keys, size]),
        graph.draw_like(x, [batch, kv_head_count, keys, graph.choose_one(size, 3)]),
    ]
    attributes = {
        "is_causal": graph.draw_flag(),
        "scale": graph.draw_float(0.1, 1),
        "softcap": graph.draw_optional(2.0, 0.3),
    }
    if x.size == 0:
        return None
    if past:
        attributes["past_key"], attributes["past_value"] = (
            graph.draw_like(x, replace_size(item.shape, 2, past)) for item in operands[1:]
        )
    elif graph.draw_bool(0.3):
        attributes["nonpad_kv_seqlen"] = graph.draw_int_tensor([batch], 1, keys)
    mask = graph.draw_tensor(
        [*graph.choose_one([], [batch, 1], [batch, heads]), queries, past + keys], graph.choose_one(x.dtype, bool)
    )
    if graph.draw_bool(0.3):
        operands = [operand.swapaxes(1, 2).reshape(batch, operand.shape[2], -1) for operand in operands]
        attributes |= {"q_num_heads": heads, "kv_num_heads": kv_head_count}
    outputs = graph.choose_one(3, 4) if past else 1
    return make_call(
        *operands, graph.draw_optional(mask), outputs=outputs, qk_matmul_output_mode=graph.draw_int(0, 3), **attributes
    )


@register_generator("RotaryEmbedding", (4, 4), empty=False)
def generate_rotary(graph, x):
    batch, heads, steps, pairs = x.shape
    x = graph.draw_like(x, graph.choose_one([batch, heads, steps, 2 * pairs], [batch, steps, heads * 2 * pairs]))
    rotated_pair_count = graph.draw_optional(graph.draw_int(1, pairs))
    positions = graph.draw_optional(graph.draw_int_tensor([batch, steps], 0, 19))
    angles = [
        graph.draw_like(x, [*([batch, steps] if positions is None else [20]), rotated_pair_count or pairs])
        for _ in range(2)
    ]
    attributes = {
        "interleaved": graph.draw_flag(),
        "rotary_embedding_dim": rotated_pair_count and 2 * rotated_pair_count,
    }
    return x.size and make_call(x, *angles, positions, num_heads=heads if x.ndim == 3 else None, **attributes)


# Quantisation


def draw_codes(graph, shape, dtype):
    """Draws quantised values small enough to avoid saturation in 16-bit pairwise accumulation."""
    return graph.draw_int_tensor(shape, -60 if np.dtype(dtype).kind == "i" else 0, 60, dtype)


def draw_linear_parameters(graph, shape, real_type):
    """Returns a per-tensor, per-axis or blockwise scale and zero point, and the corresponding attributes."""
    choices = (
        ["int8", "uint8"] + FLOAT8 * (graph.opset >= 19) + ["int16", "uint16", "int4", "uint4"] * (graph.opset >= 21)
    )
    dtype, parameter_shape, attributes = np.dtype(graph.choose_one(*choices)), (), {}
    if graph.opset >= 13 and shape and graph.draw_bool(0.6):
        attributes["axis"] = axis = graph.draw_axis(len(shape))
        parameter_shape = [shape[axis]]
        if graph.opset >= 21 and graph.draw_bool():
            attributes["block_size"] = block = graph.draw_int(1, 4)
            parameter_shape = replace_size(shape, axis, -(-shape[axis] // block))
    zero = np.zeros(parameter_shape, dtype) if is_float(dtype) else graph.draw_tensor(parameter_shape, dtype)
    return graph.draw_uniform(parameter_shape, 0.01, 0.5, real_type), zero, attributes


@register_generator("QuantizeLinear", (0, 4), empty=False)
def generate_quantise(graph, x):
    scale, zero, attributes = draw_linear_parameters(graph, x.shape, x.dtype)
    return is_float(x.dtype) and make_call(
        x, scale, graph.draw_optional(zero, 0.85), saturate=graph.draw_flag(), **attributes
    )


@register_generator("DequantizeLinear", (0, 4), empty=False)
def generate_dequantise(graph, x):
    scale, zero, attributes = draw_linear_parameters(graph, x.shape, graph.draw_dtype(1))
    return make_call(graph.draw_like(zero, x.shape), scale, graph.draw_optional(zero, 0.85), **attributes)


@register_generator("DynamicQuantizeLinear", (1, 4), empty=False)
def generate_dynamic_quantise(graph, x):
    return x.size and make_call(x, outputs=3)


def make_quantised_call(graph, x, shape, channels, **attributes):
    weight = draw_codes(graph, shape, graph.choose_one(x.dtype, np.int8))
    zeros = draw_codes(graph, (), x.dtype), draw_codes(graph, (), weight.dtype)
    if graph.op_type.endswith("Integer"):
        return make_call(x, weight, *map(graph.draw_optional, zeros), **attributes)
    scales = (
        graph.draw_uniform((), 0.01, 0.1),
        graph.draw_uniform(graph.choose_one((), [channels]), 0.01, 0.1),
        graph.draw_uniform((), 0.02, 0.2),
    )
    weight_zero = np.full(scales[1].shape, zeros[1])
    return make_call(
        x, scales[0], zeros[0], weight, scales[1], weight_zero, scales[2], draw_codes(graph, (), x.dtype), **attributes
    )


@register_generator("MatMulInteger QLinearMatMul", (2, 4), empty=False)
def generate_quantised_matmul(graph, x):
    columns = graph.draw_size(False)
    return make_quantised_call(graph, x, [x.shape[-1], columns], columns)


@register_generator("ConvInteger QLinearConv", (3, 4), empty=False)
def generate_quantised_conv(graph, x):
    shape, attributes = draw_conv_parameters(graph, x)
    return make_quantised_call(
        graph,
        x,
        shape,
        shape[0],
        B=graph.draw_optional(graph.draw_int_tensor(shape[:1], -999, 999, np.int32)),
        **attributes,
    )


# Subgraphs


def build_subgraph(inputs, outputs, *nodes):
    """`inputs` and `outputs` map names to arrays of their type and shape. A node is "OUTPUT OP_TYPE INPUTS..."."""

    def make_value_infos(arrays):
        return [
            helper.make_tensor_value_info(name, get_type_code(item.dtype), item.shape) for name, item in arrays.items()
        ]

    graph_nodes = [helper.make_node(tokens[1], tokens[2:], tokens[:1]) for tokens in map(str.split, nodes)]
    return helper.make_graph(graph_nodes, "body", make_value_infos(inputs), make_value_infos(outputs))


def is_nonempty_float(x):
    return x.dtype.name in ("float32", "float64") and x.size > 0


@register_generator("If")
def generate_if(graph, x):
    y = graph.draw_tensor(graph.draw_shape(2), np.float32)
    name = graph.get_value_name(y)
    branches = {
        f"{side}_branch": build_subgraph({}, {side: y}, f"{side} {op} {name}")
        for side, op in (("then", "Neg"), ("else", "Exp"))
    }
    return x.size == 1 and make_call(x, captures=[name], **branches)


@register_generator("SplitToSequence", (1, 4), empty=False, since=13)
def generate_sequence_ops(graph, x):
    """Wraps sequence operators in an If branch, so that all graph outputs are tensors."""
    if not is_nonempty_float(x):
        return None
    axis = graph.draw_axis(x.ndim)
    count = x.shape[axis]
    indices = (
        np.array(graph.draw_int(-count, count)),
        np.array(graph.draw_int(-count - 1, count)),
        graph.draw_int_tensor((), -count, count - 1),
    )
    input_name, inserted, erased, selected = names = [*map(graph.get_value_name, (x, *indices))]
    nodes = [
        helper.make_node(
            "SplitToSequence", [input_name], ["parts"], axis=axis, keepdims=graph.draw_flag() if x.ndim > 1 else 1
        ),
        helper.make_node("SequenceAt", ["parts", selected], ["part"]),
        helper.make_node("SequenceInsert", ["parts", "part", inserted], ["more"]),
        helper.make_node("SequenceErase", ["more", erased], ["fewer"]),
        helper.make_node(
            "ConcatFromSequence", ["fewer"], ["joined"], axis=graph.choose_one(0, -1), new_axis=graph.draw_flag()
        ),
    ]
    body = helper.make_graph(
        nodes, "lists", [], [helper.make_tensor_value_info("joined", get_type_code(x.dtype), None)]
    )
    graph.op_type = "If"
    return make_call(np.array(True), captures=names, then_branch=body, else_branch=body)


@register_generator("Loop", (1, 3), input_index=2, since=11)
def generate_loop(graph, x):
    iteration, condition = np.array(0), np.array(True)
    body = build_subgraph(
        {"trip": iteration, "going": condition, "state": x},
        {"again": condition, "next": x, "kept": x},
        "again Identity going",
        "kept Abs state",
        "next Sub state kept",
    )
    return is_nonempty_float(x) and make_call(graph.draw_int_tensor((), 1, 4), np.array(True), x, outputs=2, body=body)


@register_generator("Scan", (2, 4), input_index=-1)
def generate_scan(graph, x):
    axis = 1 if graph.opset == 8 else graph.draw_axis(x.ndim)
    if not is_nonempty_float(x):
        return None
    state = graph.draw_like(x, x.take(0, axis).shape)
    item = np.asarray(state[0]) if graph.opset == 8 else state
    body = build_subgraph(
        {"state": item, "item": item}, {"next": item, "kept": item}, "next Sub item state", "kept Neg next"
    )
    attributes = {
        name: [graph.draw_int(0, 1)] for name in ("directions", "scan_input_directions", "scan_output_directions")
    }
    attributes |= {"scan_input_axes": [axis], "scan_output_axes": [graph.draw_axis(x.ndim)]}
    return make_call(*[None] * (graph.opset == 8), state, x, outputs=2, body=body, num_scan_inputs=1, **attributes)


# ONNX Runtime's fusions


@register_generator(qualify_microsoft_ops("FusedConv"), (4, 4), empty=False)
def generate_fused_conv(graph, x):
    shape, attributes = draw_conv_parameters(graph, x)
    activation, parameters = graph.choose_one(
        ("Relu", None), ("LeakyRelu", [0.2]), ("Clip", [-1.0, 2.0]), ("Tanh", None)
    )
    bias = graph.draw_optional(graph.draw_like(x, shape[:1]))
    return make_call(
        x, graph.draw_like(x, shape), bias, activation=activation, activation_params=parameters, **attributes
    )


@register_generator(qualify_microsoft_ops("FusedMatMul"), (2, 4), empty=False)
def generate_fused_matmul(graph, x):
    transpose_a, transpose_b = graph.draw_flag(), graph.draw_flag()
    b = graph.draw_like(
        x,
        [
            *graph.draw_broadcastable_shape(x.shape[:-2]),
            *[x.shape[-2 if transpose_a else -1], graph.draw_size()][:: -1 if transpose_b else 1],
        ],
    )
    return make_call(x, b, transA=transpose_a, transB=transpose_b, alpha=graph.draw_float())


@register_generator(
    qualify_microsoft_ops("SkipLayerNormalization SkipSimplifiedLayerNormalization"), (3, 3), empty=False
)
def generate_skip_norm(graph, x):
    vectors = [
        graph.draw_like(x, x.shape[2:]) for _ in range(graph.draw_int(1, 2 if "Simplified" in graph.op_type else 3))
    ]
    return x.size and make_call(x, graph.draw_like(x), *vectors, epsilon=graph.choose_one(1e-5, 0.1))
