"""Random uses of each TFLite operator. A case takes a builder, a generator and a float tensor of shape
[batch, height, width, channels] with even sizes on the last three axes, and returns a tensor."""

import numpy as np

CASES = {}
NONE, RELU, RELU_N1_TO_1, RELU6 = range(4)
SAME, VALID = range(2)
FLOAT32, INT32, INT64 = 0, 2, 4


def register_case(*names):
    def register(function):
        CASES.update({name: lambda *arguments, name=name: function(name, *arguments) for name in names})

    return register


def choose(rng, *choices):
    return choices[rng.integers(len(choices))]


def draw_activation(rng):
    return {"fused_activation_function": choose(rng, NONE, NONE, RELU, RELU_N1_TO_1, RELU6)}


def draw_window(rng, **other_options):
    strides = {"stride_h": choose(rng, 1, 2), "stride_w": choose(rng, 1, 2, 3)}
    return {"padding": choose(rng, SAME, VALID)} | strides | draw_activation(rng) | other_options


def draw_dilations(rng):
    return {"dilation_h_factor": choose(rng, 1, 1, 2), "dilation_w_factor": 1} | choose(
        rng, {}, {"dilation_w_factor": 2}
    )


def draw_weight(rng, *shape):
    return rng.normal(size=shape) * (shape[0] / np.prod(shape)) ** 0.5


def draw_like(builder, rng, x):
    """Returns another activation with the shape of `x`."""
    return builder.add("ADD", builder.add("REVERSE_V2", x, [2]), rng.normal(size=x.shape[-1:]))


def make_positive(builder, x):
    return builder.add("ADD", builder.add("ABS", x), [0.5])


def compare_with_zero(builder, x, name="GREATER"):
    return builder.add(name, x, [0.0], output_types=[bool])


def to_integers(builder, x):
    return builder.add("CAST", builder.add("MUL", x, [3.0]), output_types=[np.int32])


@register_case("CONV_2D")
def build_conv(name, builder, rng, x):
    group_count = choose(rng, 1, 1, 2) if builder.mode != "dynamic" else 1
    weight = draw_weight(rng, 6, choose(rng, 1, 2), choose(rng, 1, 2), x.shape[3] // group_count)
    return builder.add(name, x, weight, rng.normal(size=6), **draw_window(rng), **draw_dilations(rng))


@register_case("DEPTHWISE_CONV_2D")
def build_depthwise_conv(name, builder, rng, x):
    multiplier = choose(rng, 1, 2)
    weight, bias = rng.normal(size=(1, 2, 2, x.shape[3] * multiplier)), rng.normal(size=x.shape[3] * multiplier)
    return builder.add(name, x, weight, bias, **draw_window(rng, depth_multiplier=multiplier), **draw_dilations(rng))


@register_case("CONV_3D")
def build_conv_3d(name, builder, rng, x):
    volume = builder.add("RESHAPE", builder.add("TILE", x, [3, 1, 1, 1]), [1, -1, *x.shape[1:]])
    options = draw_window(rng, stride_d=choose(rng, 1, 2), dilation_d_factor=choose(rng, 1, 2)) | draw_dilations(rng)
    return builder.add(name, volume, draw_weight(rng, 2, 2, 1, x.shape[3], 3), rng.normal(size=3), **options)


@register_case("TRANSPOSE_CONV")
def build_transposed_conv(name, builder, rng, x):
    options, (batch, height, width, channels) = draw_window(rng), x.shape
    sizes = [height * options["stride_h"], width * options["stride_w"]]
    if options["padding"] == VALID:
        sizes = [sizes[0] + 3 - options["stride_h"], sizes[1] + 4 - options["stride_w"]]
    return builder.add(name, [batch, *sizes, 3], draw_weight(rng, 3, 3, 4, channels), x, rng.normal(size=3), **options)


@register_case("FULLY_CONNECTED")
def build_fully_connected(name, builder, rng, x):
    keeps_axes = choose(rng, False, True)
    weight = draw_weight(rng, 5, x.shape[3] * (1 if keeps_axes else choose(rng, 1, 2)))
    options = {"keep_num_dims": keeps_axes, "asymmetric_quantize_inputs": choose(rng, False, True)}
    return builder.add(name, x, weight, choose(rng, None, rng.normal(size=5)), **options, **draw_activation(rng))


@register_case("BATCH_MATMUL")
def build_batch_matmul(name, builder, rng, x):
    is_adjoint = choose(rng, False, True)
    # With int8 weights and float activations, LiteRT 2.5 is wrong when the first of four axes is longer than 1.
    if rng.random() < 0.5 or (builder.mode == "dynamic" and x.shape[0] > 1):
        return builder.add(name, x, draw_like(builder, rng, x), adj_x=is_adjoint, adj_y=not is_adjoint)
    weight = draw_weight(rng, 5, x.shape[3])
    return builder.add(name, x, weight if is_adjoint else weight.T, adj_y=is_adjoint)


@register_case("ADD", "SUB", "MUL")
def build_arithmetic(name, builder, rng, x):
    other = draw_like(builder, rng, x) if rng.random() < 0.5 else rng.normal(size=x.shape[choose(rng, 2, 3) :])
    return builder.add(name, x, other, **draw_activation(rng))


@register_case("DIV")
def build_division(name, builder, rng, x):
    return builder.add(name, x, make_positive(builder, draw_like(builder, rng, x)), **draw_activation(rng))


@register_case("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "ADD_N")
def build_binary(name, builder, rng, x):
    return builder.add(name, x, draw_like(builder, rng, x))


@register_case("POW")
def build_power(name, builder, rng, x):
    return builder.add(name, make_positive(builder, x), [choose(rng, 2.0, -0.7)])


@register_case("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR", "RIGHT_SHIFT")
def build_integer_arithmetic(name, builder, rng, x):
    operand = 2 if name == "RIGHT_SHIFT" else choose(rng, 3, -2)
    return builder.add(name, to_integers(builder, x), [operand], output_types=[np.int32])


@register_case(*["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"])
def build_comparison(name, builder, rng, x):
    return builder.add(name, to_integers(builder, x), [1], output_types=[bool])


@register_case("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT")
def build_logic(name, builder, rng, x):
    operands = [compare_with_zero(builder, x), rng.random(x.shape[3]) < 0.5]
    return builder.add(name, *operands[: 1 if name == "LOGICAL_NOT" else 2], output_types=[bool])


@register_case("SELECT", "SELECT_V2")
def build_select(name, builder, rng, x):
    vector = rng.random(x.shape[0 if name == "SELECT" else 3]) < 0.5
    return builder.add(name, choose(rng, vector, compare_with_zero(builder, x)), x, draw_like(builder, rng, x))


@register_case(
    *[
        "NEG",
        "ABS",
        "SIGN",
        "FLOOR",
        "CEIL",
        "ROUND",
        "SQUARE",
        "SIN",
        "COS",
        "RELU",
        "RELU6",
        "RELU_0_TO_1",
        "RELU_N1_TO_1",
        "ELU",
        "LOGISTIC",
        "TANH",
        "HARD_SWISH",
        "LOG_SOFTMAX",
        "L2_NORMALIZATION",
        "ZEROS_LIKE",
    ]
)
def build_unary(name, builder, rng, x):
    return builder.add(name, x)


@register_case("EXP")
def build_exponential(name, builder, rng, x):
    return builder.add(name, builder.add("MINIMUM", x, [2.0]))


@register_case("SQRT", "RSQRT", "LOG")
def build_positive_unary(name, builder, rng, x):
    return builder.add(name, make_positive(builder, x))


@register_case("LEAKY_RELU", "GELU", "SOFTMAX")
def build_parametrised_activation(name, builder, rng, x):
    options = {
        "LEAKY_RELU": {"alpha": choose(rng, 0.1, 0.3)},
        "GELU": {"approximate": choose(rng, False, True)},
        "SOFTMAX": {"beta": choose(rng, 1, 0.6)},
    }
    return builder.add(name, x, **options[name])


@register_case("PRELU")
def build_prelu(name, builder, rng, x):
    return builder.add(name, x, rng.random((1, 1, x.shape[3])))


@register_case("CAST")
def build_cast(name, builder, rng, x):
    return to_integers(builder, x)


@register_case("MAX_POOL_2D", "AVERAGE_POOL_2D")
def build_pool(name, builder, rng, x):
    return builder.add(name, x, **draw_window(rng, filter_height=choose(rng, 2, 3), filter_width=choose(rng, 1, 2)))


@register_case("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def build_resize(name, builder, rng, x):
    options = choose(rng, {}, {"align_corners": True}, {"half_pixel_centers": True})
    return builder.add(name, x, rng.integers(2, 12, 2), **options)


@register_case("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def build_depth_rearrangement(name, builder, rng, x):
    return builder.add(name, builder.add("CONCATENATION", x, draw_like(builder, rng, x), axis=3), block_size=2)


@register_case("SPACE_TO_BATCH_ND")
def build_space_to_batch(name, builder, rng, x):
    return builder.add(name, x, [2, 3], [[1, 1], [2, (1 - x.shape[2]) % 3]])


@register_case("BATCH_TO_SPACE_ND")
def build_batch_to_space(name, builder, rng, x):
    batches = builder.add("MUL", builder.add("TILE", x, [6, 1, 1, 1]), rng.normal(size=(6 * x.shape[0], 1, 1, 1)))
    return builder.add(name, batches, [2, 3], [[1, 0], [2, 1]])


@register_case("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
def build_reduction(name, builder, rng, x):
    axes = [-1] if name == "REDUCE_PROD" else choose(rng, [1, 2], [-1], [2, 2, 0])
    return builder.add(name, x, axes, keep_dims=choose(rng, False, True))


@register_case("REDUCE_ANY", "REDUCE_ALL")
def build_logical_reduction(name, builder, rng, x):
    return builder.add(
        name, compare_with_zero(builder, x), [3], keep_dims=choose(rng, False, True), output_types=[bool]
    )


@register_case("CUMSUM")
def build_cumulative_sum(name, builder, rng, x):
    options = {"exclusive": choose(rng, False, True), "reverse": choose(rng, False, True)}
    return builder.add(name, x, choose(rng, 1, -1), **options)


@register_case("ARG_MAX", "ARG_MIN")
def build_extremum_index(name, builder, rng, x):
    type_code, dtype = choose(rng, (INT32, np.int32), (INT64, np.int64))
    return builder.add(name, x, [choose(rng, 1, -1)], output_type=type_code, output_types=[dtype])


@register_case("TOPK_V2")
def build_top_k(name, builder, rng, x):
    return choose(rng, *builder.add(name, x, 2, output_types=[np.float32, np.int32]))


@register_case("RESHAPE")
def build_reshape(name, builder, rng, x):
    return builder.add(name, x, [2, -1]) if rng.random() < 0.5 else builder.add(name, x, new_shape=[-1, 4])


@register_case("SQUEEZE", "EXPAND_DIMS")
def build_unit_axis(name, builder, rng, x):
    expanded = builder.add("EXPAND_DIMS", x, [-2])
    return expanded if name == "EXPAND_DIMS" else builder.add(name, expanded, squeeze_dims=choose(rng, [], [3]))


@register_case("TRANSPOSE")
def build_transpose(name, builder, rng, x):
    return builder.add(name, x, rng.permutation(4))


@register_case("CONCATENATION", "PACK")
def build_join(name, builder, rng, x):
    options = {"values_count": 2} if name == "PACK" else {}
    return builder.add(name, x, draw_like(builder, rng, x), axis=choose(rng, 0, 2, -1), **options)


@register_case("UNPACK", "SPLIT", "SPLIT_V")
def build_split(name, builder, rng, x):
    axis = choose(rng, 1, -1)
    operands, count, options = {
        "UNPACK": ([x], x.shape[axis], {"axis": axis, "num": x.shape[axis]}),
        "SPLIT": ([axis, x], 2, {"num_splits": 2}),
        "SPLIT_V": ([x, [1, -1], axis], 2, {"num_splits": 2}),
    }[name]
    return choose(rng, *builder.add(name, *operands, output_types=[np.float32] * count, **options))


@register_case("PAD", "PADV2", "MIRROR_PAD")
def build_pad(name, builder, rng, x):
    paddings = [[0, 0], rng.integers(0, 3, 2), rng.integers(0, 3, 2), rng.integers(0, 2, 2)]
    options = {"mode": choose(rng, 0, 1)} if name == "MIRROR_PAD" else {}
    return builder.add(name, x, paddings, *([[0.7]] if name == "PADV2" else []), **options)


@register_case("TILE", "BROADCAST_TO", "REVERSE_V2")
def build_with_vector(name, builder, rng, x):
    return builder.add(name, x, {"TILE": [1, 2, 1, 3], "BROADCAST_TO": [2, *x.shape], "REVERSE_V2": [1, 2]}[name])


@register_case("SHAPE", "RANK", "BROADCAST_ARGS", "FILL", "RANGE")
def build_size_computation(name, builder, rng, x):
    shape = builder.add("SHAPE", x, out_type=INT32, output_types=[np.int32])
    if name == "FILL":
        return builder.add(name, shape, 1.5)
    operands = {"SHAPE": [], "RANK": [x], "BROADCAST_ARGS": [shape, [3, 1, 1, 1, 1]], "RANGE": [11, 2, -4]}[name]
    return builder.add(name, *operands, output_types=[np.int32]) if operands else shape


@register_case("SLICE")
def build_slice(name, builder, rng, x):
    return builder.add(name, x, [0, 1, 2, 0], [-1, 2, -1, 1])


@register_case("STRIDED_SLICE")
def build_strided_slice(name, builder, rng, x):
    operands, options = choose(
        rng,
        (([0, 1, -1, 0], [1, 99, 0, 2], [1, 2, -1, 1]), {}),
        (([0, 2, 1, 1], [0, 2, 0, 1], [1, -1, 1, -1]), {"begin_mask": 0b1011, "end_mask": 0b1101}),
        (([0, -2, 0], [1, 0, 3], [1, 1, 2]), {"shrink_axis_mask": 0b010}),
        (([0, 0, 1], [0, 0, 2], [1, 1, 1]), {"ellipsis_mask": 0b001, "new_axis_mask": 0b010}),
        (([0, 1, 2, 0], [1, 2, 2, 1], [1, 1, 1, 1]), {"offset": True}),
    )
    return builder.add(name, x, *operands, **options)


@register_case("DYNAMIC_UPDATE_SLICE")
def build_slice_update(name, builder, rng, x):
    return builder.add(name, x, rng.normal(size=(1, 2, 3, 1)), [0, choose(rng, -1, 1), choose(rng, 1, 50), 1])


@register_case("GATHER")
def build_gather(name, builder, rng, x):
    batch_axis_count = choose(rng, 0, 2)
    indices = rng.integers(0, x.shape[2], (*x.shape[:batch_axis_count], 3))
    return builder.add(name, x, indices, axis=choose(rng, 2, -2), batch_dims=batch_axis_count)


@register_case("GATHER_ND")
def build_gather_nd(name, builder, rng, x):
    return builder.add(name, x, [[0, 3], [0, 1], [0, 3]])


@register_case("EMBEDDING_LOOKUP")
def build_embedding_lookup(name, builder, rng, x):
    return builder.add(name, rng.integers(0, 4, 5), builder.add("RESHAPE", x, [4, -1]))


@register_case("SCATTER_ND")
def build_scatter(name, builder, rng, x):
    return builder.add(name, [[2], [0], [2], [4]], builder.add("RESHAPE", x, [4, -1]), [5, x.value.size // 4])


@register_case("WHERE")
def build_nonzero_coordinates(name, builder, rng, x):
    return builder.add(name, rng.random((3, 4)) < 0.8, output_types=[np.int64])


@register_case("ONE_HOT")
def build_one_hot(name, builder, rng, x):
    return builder.add(name, to_integers(builder, x), 3, 2.0, -1.0, axis=choose(rng, -1, 1))


def draw_input(builder, rng, name):
    shape = (choose(rng, 1, 2), choose(rng, 4, 6), choose(rng, 4, 6, 8), choose(rng, 2, 4, 8))
    return builder.add_input(name, (rng.normal(size=shape) * 2).astype(np.float32))


def build_random_graph(builder, rng, name, case_names, case_count):
    """Chains cases. Each result is gathered into the shape of the input, and some are added to an earlier result."""
    results = [draw_input(builder, rng, name)]
    for _ in range(case_count):
        result = CASES[choose(rng, *case_names)](builder, rng, results[-1])
        if result.value.dtype != np.float32:
            result = builder.add("CAST", result)
        if result.shape != results[0].shape:
            indices = np.arange(results[0].value.size).reshape(results[0].shape) % result.value.size
            result = builder.add("GATHER", builder.add("RESHAPE", result, [-1]), indices)
        results.append(builder.add("ADD", result, choose(rng, *results)) if rng.random() < 0.5 else result)
    return results[-1]
