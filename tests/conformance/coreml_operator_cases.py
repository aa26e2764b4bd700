"""Test cases for MIL operators, with expected results where coremltools has no constant folding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
from coremltools.converters.mil.mil import types
from onnx import helper, numpy_helper

RNG = np.random.default_rng(0)


def draw_floats(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def draw_ints(low, high, *shape, dtype=np.int32):
    return RNG.integers(low, high, shape).astype(dtype)


def draw_codes(bits, *shape):
    return draw_ints(0, 2**bits, *shape, dtype=types.nptype_from_builtin(types.string_to_builtin(f"uint{bits}")))


def to_int64(*values):
    return np.array(values, np.int64)


def run_onnx_operator(op_type, *inputs, output_count=1, opset=21, **attributes):
    names = ["" if value is None else f"in{index}" for index, value in enumerate(inputs)]
    constants = [numpy_helper.from_array(value, name) for name, value in zip(names, inputs, strict=True) if name]
    outputs = [f"out{index}" for index in range(output_count)]
    node = helper.make_node(op_type, names, outputs, **attributes)
    graph = helper.make_graph([node], "oracle", [], list(map(helper.make_empty_tensor_value_info, outputs)), constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    values = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})
    return values if output_count > 1 else values[0]


@dataclass
class Case:
    op: str
    arguments: dict
    expected: Any  # an array or a list of arrays; None to use coremltools' constant folding
    ios: int


def make_case(op, expected=None, ios=17, **arguments):
    return Case(op, arguments, expected, ios)


X = draw_floats(2, 4, 6, 7)
Y = draw_floats(4, 1, 7)
POSITIVE = np.abs(X) + np.float32(0.1)
INTEGERS = draw_ints(-9, 10, 4, 5)
DIVISORS = np.array([-4, -3, 2, 3, 5], np.int32)


def generate_arithmetic_cases():
    for op in ["add", "sub", "mul", "real_div", "minimum", "maximum", "floor_div", "mod"]:
        yield make_case(op, x=X, y=Y)
        yield make_case(op, x=INTEGERS, y=DIVISORS)
    for op in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]:
        yield make_case(op, x=INTEGERS // 2, y=DIVISORS)
    for op in ["logical_and", "logical_or", "logical_xor"]:
        yield make_case(op, x=X > 0, y=Y > 0)
    for op in [
        "abs",
        "square",
        "exp",
        "exp2",
        "erf",
        "sin",
        "cos",
        "tan",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "sign",
        "floor",
        "ceil",
        "relu",
        "sigmoid",
        "softsign",
    ]:
        yield make_case(op, x=X)
    for op in ["asin", "acos", "atanh"]:
        yield make_case(op, x=np.tanh(X / 2))
    for op in ["inverse", "rsqrt", "log"]:
        yield make_case(op, x=POSITIVE)
    yield make_case("inverse", x=POSITIVE, epsilon=0.25)
    yield make_case("rsqrt", x=POSITIVE, epsilon=0.25)
    yield make_case("log", np.log(POSITIVE + 0.25), x=POSITIVE, epsilon=0.25)
    yield make_case("sqrt", x=POSITIVE)
    yield make_case("pow", x=POSITIVE, y=Y)
    yield make_case("round", x=INTEGERS.astype(np.float32) / 2)
    yield make_case("logical_not", x=X > 0)
    yield make_case("select", cond=Y > 0, a=X, b=np.float32(-np.inf))
    for dtype in ["fp16", "int32", "int8", "bool"]:
        yield make_case("cast", x=X * 3, dtype=dtype)
    yield make_case("cast", x=INTEGERS, dtype="fp32")


def generate_activation_cases():
    yield make_case("clip", x=X, alpha=-0.5, beta=0.25)
    yield make_case("relu6", x=X * 5)
    yield make_case("softplus", x=X)
    yield make_case("silu", X / (1 + np.exp(-X)), x=X)
    for op in ["threshold", "leaky_relu", "elu"]:
        yield make_case(op, x=X, alpha=0.3)
    yield make_case("thresholded_relu", np.where(INTEGERS >= 2, INTEGERS, 0), x=INTEGERS.astype(np.float32), alpha=2.0)
    for op in ["clamped_relu", "linear_activation", "scaled_tanh", "sigmoid_hard"]:
        yield make_case(op, x=X, alpha=0.3, beta=0.7)
    slopes = draw_floats(4)
    yield make_case("prelu", run_onnx_operator("PRelu", X, slopes[:, None, None]), x=X, alpha=slopes)
    yield make_case("softplus_parametric", x=X, alpha=draw_floats(4), beta=draw_floats(4))
    for mode in ["EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"]:
        yield make_case("gelu", x=X, mode=mode)
    yield make_case("softmax", x=X)
    yield make_case("softmax", x=X, axis=1)


def generate_reduction_cases():
    for name in ["sum", "mean", "prod", "min", "max", "sum_square", "l1_norm", "l2_norm", "log_sum", "log_sum_exp"]:
        yield make_case(f"reduce_{name}", x=POSITIVE, axes=[1, -1], keep_dims=True)
    yield make_case("reduce_sum", x=INTEGERS)
    yield make_case("reduce_argmax", x=X, axis=1, keep_dims=True, output_dtype="uint16")
    yield make_case("reduce_argmin", x=X)
    yield make_case("argsort", x=X, axis=2)
    yield make_case("topk", x=X, k=3)
    yield make_case("topk", x=X, k=2, axis=1, ascending=True)
    yield make_case("cumsum", x=X, axis=2)
    yield make_case(
        "cumsum",
        run_onnx_operator("CumSum", X, np.array(1), exclusive=1, reverse=1),
        x=X,
        axis=1,
        exclusive=True,
        reverse=True,
    )


def generate_shape_cases():
    for op in ["identity", "shape", "flatten2d", "reverse"]:
        yield make_case(op, x=X)
    yield make_case("reshape", x=X, shape=[0, -1, 3, 0], ios=15)
    yield make_case("reshape", x=X, shape=[-1, 0, 0])
    yield make_case("reshape", x=INTEGERS, shape=[0, 0, 0])
    reference_arguments = {"ref_tensors": (X, Y[:, 0]), "begins": (0, -2), "ends": (3, 0), "end_masks": (False, True)}
    matrix = draw_floats(48, 28)
    yield make_case("reshape_like", matrix.reshape(2, 4, 6, 4, 7), x=matrix, **reference_arguments)
    yield make_case(
        "reshape_like", Y[:, 0], x=Y, ref_tensors=(draw_floats(2, 4, 7),), begins=(1,), ends=(3,), end_masks=(False,)
    )
    padded = np.pad(X, [(0, 0), (0, 0), (2, 0), (1, 1)])
    batched = np.concatenate([padded[:, :, row::2, column::3] for row in range(2) for column in range(3)])
    yield make_case("space_to_batch", batched, x=X, block_shape=[2, 3], paddings=np.int32([[2, 0], [1, 1]]))
    yield make_case("batch_to_space", X, x=batched, block_shape=[2, 3], crops=np.int32([[2, 0], [1, 1]]))
    yield make_case("squeeze", x=Y)
    yield make_case("squeeze", Y[:, 0], x=Y, axes=[0, -2])
    yield make_case("expand_dims", x=Y, axes=[0, -1])
    yield make_case("transpose", x=X, perm=[0, -1, 1, 2])
    yield make_case("reverse", x=X, axes=[1, -1])
    yield make_case("tile", x=Y, reps=[2, 3, 1])
    bounds = {"begin": [-1, 1, 9, -5], "end": [0, 99, 0, -1], "stride": [1, 2, -2, 1]}
    masks = {"begin_mask": [False, False, True, False], "end_mask": [False, False, True, True]}
    yield make_case("slice_by_index", x=X, **bounds, **masks, squeeze_mask=[True, False, False, False])
    yield make_case("slice_by_index", x=Y, begin=[1, 0, 2], end=[3, 1, -1])
    yield make_case("slice_by_size", x=Y, begin=[1, 0, -4], size=[-1, 1, 2])
    patch, updated = draw_floats(2, 1, 3), Y.copy()
    updated[1:3, :, 1::2] = patch
    yield make_case("slice_update", updated, 18, x=Y, update=patch, begin=[1, 0, 1], end=[3, 1, 7], stride=[1, 1, 2])
    yield make_case("split", x=X, num_splits=3, axis=2)
    yield make_case("split", x=X, split_sizes=[2, 5], axis=-1)
    yield make_case("concat", values=(X, X[:, :1]), axis=1)
    interleaved = X.repeat(2, 2)  # constant folding ignores `interleave`
    interleaved[:, :, 1::2] = -X
    yield make_case("concat", interleaved, values=(X, -X), axis=-2, interleave=True)
    yield make_case("concat", values=(np.int32(1), np.int32(5)), axis=0)
    yield make_case("stack", values=(Y, -Y), axis=-1)
    for mode in ["constant", "reflect", "replicate"]:
        yield make_case("pad", x=X, pad=[1, 2, 3, 0], mode=mode, constant_val=1.5)
    yield make_case("crop", X[..., 1:-2, :-3], x=X, crop_height=[1, 2], crop_width=[0, 3])
    yield make_case("band_part", np.tril(np.triu(X, -1), 2), x=X, lower=1, upper=2)
    image = draw_floats(1, 8, 4, 6)
    shuffled = run_onnx_operator("DepthToSpace", image, blocksize=2, mode="CRD")
    yield make_case("depth_to_space", run_onnx_operator("DepthToSpace", image, blocksize=2), x=image, block_size=2)
    yield make_case("space_to_depth", run_onnx_operator("SpaceToDepth", image, blocksize=2), x=image, block_size=2)
    yield make_case("pixel_shuffle", shuffled, x=image, upscale_factor=2)
    yield make_case("pixel_unshuffle", image, x=shuffled, downscale_factor=np.uint32(2))
    yield make_case("sliding_windows", np.stack([X[:, :, :3], X[:, :, 2:5]], 2), x=X, axis=2, size=3, stride=2)
    yield make_case("fill", shape=[2, 3], value=1.5)
    yield make_case("fill_like", ref_tensor=Y, value=7)
    yield make_case("range_1d", start=9, end=0, step=-2)
    yield make_case("range_1d", start=0.5, end=3.0, step=0.75)


def generate_scatter_cases(axis_indices):
    """Indices repeat, except in the mode "update". Before iOS 17 they are negative."""
    ufuncs = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
    ufuncs |= {"min": np.minimum, "max": np.maximum}

    def scatter(key, updates, mode):
        result = X.copy()
        if mode == "update":
            result[key] = updates
        else:
            ufuncs[mode].at(result, key, updates)
        return result

    for mode, ios in [*((mode, 17) for mode in [*ufuncs, "update"]), ("sub", 16)]:
        offset = 0 if ios == 17 else -4
        rows = np.int32([3, 0, 1 if mode == "update" else 3]) + offset
        grid = list(np.indices(axis_indices.shape))
        grid[1] = axis_indices + offset
        pairs = np.stack([np.int32([1, 0, 1]), rows], 1)
        for op, key, arguments in [
            ("scatter", np.s_[:, rows], {"indices": rows, "axis": 1}),
            ("scatter_along_axis", tuple(grid), {"indices": grid[1], "axis": 1}),
            ("scatter_nd", tuple(pairs.T), {"indices": pairs}),
        ]:
            updates = np.resize(Y, X[key].shape)
            yield make_case(op, scatter(key, updates, mode), ios, data=X, updates=updates, mode=mode, **arguments)


def generate_indexing_cases():
    yield make_case("gather", x=X, indices=draw_ints(-6, 6, 2, 3), axis=2, ios=15)
    yield make_case("gather", x=X, indices=draw_ints(0, 6, 2, 4, 3), axis=2, batch_dims=2)
    axis_indices = np.argsort(X, 1)[:, :2].astype(np.int32)
    yield make_case("gather_along_axis", x=X, indices=axis_indices, axis=1)
    indices = np.array([[1, 3], [0, 2]], np.int32)
    yield make_case("gather_nd", X[[1, 0], [3, 2]], x=X, indices=indices)
    yield make_case(
        "gather_nd",
        run_onnx_operator("GatherND", X, indices.astype(np.int64), batch_dims=1),
        x=X,
        indices=indices,
        batch_dims=1,
    )
    yield make_case("gather_along_axis", x=X, indices=axis_indices - 4, axis=1, ios=16)
    yield make_case("gather_nd", X[[-1, 0], [-3, 2]], x=X, indices=[[-1, -3], [0, 2]], ios=16)
    yield from generate_scatter_cases(axis_indices)
    expected = run_onnx_operator("ReverseSequence", X, to_int64(3, 2), batch_axis=0, time_axis=1)
    yield make_case("reverse_sequence", expected, x=X, lengths=[3, 2], seq_axis=1)
    yield make_case("non_zero", x=INTEGERS // 4)
    yield make_case("one_hot", np.eye(4)[[2, 0]], indices=[2, 0], one_hot_vector_size=4)
    one_hot_values = {"on_value": 3.0, "off_value": 1.0}
    yield make_case(
        "one_hot", np.eye(4)[[2, 0]].T * 2 + 1, indices=[2, 0], one_hot_vector_size=4, axis=0, **one_hot_values
    )


def generate_matmul_cases():
    yield make_case("linear", x=X, weight=draw_floats(3, 7), bias=draw_floats(3))
    yield make_case("linear", x=draw_floats(7), weight=draw_floats(3, 7))
    yield make_case("matmul", x=X, y=draw_floats(7, 3))
    yield make_case("matmul", x=draw_floats(7, 6), y=draw_floats(3, 7), transpose_x=True, transpose_y=True)
    yield make_case("einsum", values=(X, draw_floats(2, 7, 6, 3)), equation="nchw,nwhu->nchu")
    for batch in ((2,), (2, 3), (2, 3, 2)):
        operands = {
            "query": draw_floats(*batch, 4, 8),
            "key": draw_floats(*batch, 5, 8),
            "value": draw_floats(*batch, 5, 6),
        }
        yield make_case("scaled_dot_product_attention", ios=18, **operands)
        yield make_case("scaled_dot_product_attention", ios=18, **operands, attn_mask=draw_floats(4, 5))
        yield make_case("scaled_dot_product_attention", ios=18, **operands, attn_mask=np.tri(4, 5, dtype=bool))
        yield make_case("scaled_dot_product_attention", ios=18, **operands, attn_mask=np.tri(4, 5, -1, dtype=bool))


def generate_norm_cases():
    gamma, beta, mean = draw_floats(3, 4)
    statistics = {"mean": mean, "variance": gamma**2}
    expected = run_onnx_operator("BatchNormalization", X, gamma, beta, mean, gamma**2, epsilon=0.5)
    yield make_case("batch_norm", expected, x=X, **statistics, gamma=gamma, beta=beta, epsilon=0.5)
    yield make_case(
        "batch_norm", run_onnx_operator("BatchNormalization", X, gamma**0, beta * 0, mean, gamma**2), x=X, **statistics
    )
    yield make_case(
        "instance_norm", run_onnx_operator("InstanceNormalization", X, gamma, beta), x=X, gamma=gamma, beta=beta
    )
    yield make_case("layer_norm", x=X, axes=[-1])
    yield make_case("layer_norm", x=X, axes=[1], gamma=gamma, beta=beta, epsilon=0.5)
    yield make_case("layer_norm", x=X, axes=[1, -1], gamma=draw_floats(4, 7), beta=draw_floats(4, 7))
    yield make_case("l2_norm", X / np.sqrt((X**2).sum((1, 2, 3), keepdims=True) + 9), x=X, epsilon=9.0)
    expected = run_onnx_operator("LRN", X, size=3, alpha=0.5, bias=2.0)
    yield make_case("local_response_norm", expected, x=X, size=3, alpha=0.5, k=2.0)


def make_lstm_case(direction, output_sequence):
    count = 2 if direction == "bidirectional" else 1
    x, (h, c) = draw_floats(5, 2, 4), draw_floats(2, count, 2, 3)
    # Weights are indexed by direction and gate. The output gate precedes the forget gate in ONNX and follows it in MIL.
    weight_shapes = {"weight_ih": (4, 3, 4), "weight_hh": (4, 3, 3), "bias": (4, 3), "peephole": (3, 3)}
    weights = {name: draw_floats(count, *shape) for name, shape in weight_shapes.items()}
    w, r, b, p = (value.reshape(count, -1, *value.shape[3:]) for value in weights.values())
    y, *states = run_onnx_operator(
        "LSTM", x, w, r, np.hstack([b, b * 0]), None, h, c, p, output_count=3, hidden_size=3, direction=direction
    )
    arguments = {
        name + suffix: np.concatenate(gates[[0, 2, 1, 3][: len(gates)]])
        for name, value in weights.items()
        for suffix, gates in zip(("", "_back"), value, strict=False)
    }
    final = [np.hstack(state) for state in states]
    if direction == "reverse":  # coremltools' own tests, which run on Apple's runtime, expect the steps in this order
        y = y[::-1]
    expected = [np.stack([np.hstack(step) for step in y]) if output_sequence else final[0][None], *final]
    arguments |= {"direction": direction, "output_sequence": output_sequence}
    return make_case("lstm", expected, x=x, initial_h=np.hstack(h), initial_c=np.hstack(c), **arguments)


def make_gru_case(direction, reset_after):
    x, h, w, r, (b, rb) = (
        draw_floats(5, 2, 4),
        draw_floats(1, 2, 3),
        draw_floats(3, 3, 4),
        draw_floats(3, 3, 3),
        draw_floats(2, 3, 3),
    )
    attributes = {"hidden_size": 3, "direction": direction, "linear_before_reset": reset_after}
    biases = np.vstack([b * reset_after, rb]).reshape(1, 18)
    y, final = run_onnx_operator(
        "GRU", x, w.reshape(1, 9, 4), r.reshape(1, 9, 3), biases, None, h, output_count=2, **attributes
    )
    weights = {"weight_ih": w, "weight_hh": r, "bias": rb} | ({"input_bias": b} if reset_after else {})
    # The update gate is first in ONNX's gate order and last in MIL's.
    arguments = {name: np.concatenate(gates[[1, 2, 0]]) for name, gates in weights.items()}
    arguments |= {"ios": 18, "reset_after": True} if reset_after else {}
    expected = [y[:: -1 if direction == "reverse" else 1, 0], final[0]]
    return make_case("gru", expected, x=x, initial_h=h[0], direction=direction, output_sequence=True, **arguments)


def generate_recurrent_cases():
    yield from (make_gru_case("forward", False), make_gru_case("reverse", False), make_gru_case("forward", True))
    for direction in ["forward", "reverse", "bidirectional"]:
        yield make_lstm_case(direction, True)
        yield make_lstm_case(direction, False)
    x, w, r, b, h = (
        draw_floats(5, 2, 4),
        draw_floats(1, 3, 4),
        draw_floats(1, 3, 3),
        draw_floats(1, 3),
        draw_floats(1, 2, 3),
    )
    y, final = run_onnx_operator(
        "RNN", x, w, r, np.hstack([b, b * 0]), None, h, output_count=2, hidden_size=3, activations=["Relu"]
    )
    weights = {"weight_ih": w[0], "weight_hh": r[0], "bias": b[0]}
    yield make_case("rnn", [y[:, 0], final[0]], x=x, initial_h=h[0], **weights, output_sequence=True, activation="relu")


def generate_window_cases():
    weight, bias = draw_floats(4, 2, 3, 2), draw_floats(4)
    paddings = [
        ({"pad_type": "valid", "pad": [1, 1, 1, 1]}, {}),
        ({"pad_type": "custom", "pad": [2, 1, 0, 1]}, {"pads": [2, 0, 1, 1]}),
        ({"pad_type": "same"}, {"auto_pad": "SAME_UPPER"}),
        ({"pad_type": "same_lower"}, {"auto_pad": "SAME_LOWER"}),
    ]
    for mil, onnx in paddings:
        mil, onnx = mil | {"x": X, "strides": [2, 1]}, onnx | {"strides": [2, 1]}
        yield make_case(
            "conv",
            run_onnx_operator("Conv", X, weight, bias, group=2, **onnx),
            weight=weight,
            bias=bias,
            groups=2,
            **mil,
        )
        if mil["pad_type"] != "same_lower":
            expected = run_onnx_operator("ConvTranspose", X, weight, bias, group=2, **onnx)
            yield make_case("conv_transpose", expected, weight=weight, bias=bias, groups=2, **mil)
        mil["kernel_sizes"] = onnx["kernel_shape"] = [3, 2]
        yield make_case("max_pool", run_onnx_operator("MaxPool", X, **onnx), **mil)
        yield make_case("l2_pool", run_onnx_operator("LpPool", X, **onnx), **mil)
        # From opset 19, ONNX Runtime miscounts asymmetric padding.
        yield make_case("avg_pool", run_onnx_operator("AveragePool", X, opset=18, count_include_pad=1, **onnx), **mil)
        yield make_case(
            "avg_pool", run_onnx_operator("AveragePool", X, **onnx), exclude_padding_from_average=True, **mil
        )
    codes, step_sizes = draw_ints(0, 256, 3, 4, 2, 2, dtype=np.uint8), np.float32([0.01, 0.02, 0.005])
    expected = run_onnx_operator("Conv", X, codes * step_sizes.reshape(3, 1, 1, 1) - 1)
    scaling = {"quantization_type": "linear", "quant_scale": step_sizes, "quant_bias": np.float32([-1])}
    yield make_case("conv_quantized", expected, x=X, weight=codes, **scaling)
    kernel = draw_floats(3, 6, 2)
    yield make_case(
        "conv", run_onnx_operator("Conv", X[0], kernel, dilations=[3]), x=X[0], weight=kernel, dilations=[3]
    )
    expected = run_onnx_operator("ConvTranspose", X, weight, strides=[2, 2], output_padding=[1, 0])
    yield make_case("conv_transpose", expected, x=X, weight=weight, strides=[2, 2], output_shape=list(expected.shape))
    expected = run_onnx_operator("MaxPool", X, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1)
    yield make_case("max_pool", expected, x=X, kernel_sizes=[3, 2], strides=[2, 2], pad_type="valid", ceil_mode=True)


def resize_with_onnx(height, width, mode, alignment):
    attributes = {"mode": mode, "coordinate_transformation_mode": alignment, "nearest_mode": "floor"}
    return run_onnx_operator("Resize", X, None, None, to_int64(2, 4, height, width), **attributes)


def generate_resizing_cases():
    factors = {"x": X, "scale_factor_height": 2.0, "scale_factor_width": 1.5}
    yield make_case("upsample_nearest_neighbor", resize_with_onnx(12, 10, "nearest", "asymmetric"), **factors)
    yield make_case("upsample_bilinear", resize_with_onnx(12, 10, "linear", "align_corners"), **factors)
    factors["align_corners"] = False
    yield make_case("upsample_bilinear", resize_with_onnx(12, 10, "linear", "half_pixel"), **factors, ios=15)
    yield make_case(
        "upsample_bilinear", resize_with_onnx(12, 10, "linear", "asymmetric"), **factors, half_pixel_centers=False
    )
    sizes = {"x": X, "target_size_height": 18, "target_size_width": 14}
    repeated = X.repeat(3, 2).repeat(2, 3)
    yield make_case("resize_nearest_neighbor", repeated, **sizes)
    target = {"x": X, "shape": [0, 18, 14], "resized_dims": np.uint32(2)}
    yield make_case("resize", repeated, **target, interpolation_mode="NEAREST_NEIGHBOR")
    yield make_case("resize", X.repeat(2, 3), **target | {"shape": [0, 14]}, interpolation_mode="NEAREST_NEIGHBOR")
    centres = X[:, :, (2 * np.arange(9) + 1) * 6 // 18][..., (2 * np.arange(5) + 1) * 7 // 10]
    yield make_case("resize_nearest_neighbor", centres, x=X, target_size_height=9, target_size_width=5)
    # coremltools' tests expect the first result on a Mac, and MIL's documentation gives the second.
    ramp = {"x": np.float32([[[0, 1]]]), "resized_dims": np.uint32(1)}
    yield make_case("resize", np.float32([[[0, 1, 1]]]), **ramp, shape=[3], interpolation_mode="NEAREST_NEIGHBOR")
    yield make_case(
        "resize", np.float32([[[0.1, 0.3, 0.5, 0.7, 0.9]]]), **ramp, shape=[5], sampling_mode="OFFSET_CORNERS"
    )
    ten_columns = np.arange(10, dtype=np.float32).reshape(1, 1, 10)
    yield make_case("upsample_bilinear", np.linspace(0, 9, 7)[None, None], x=ten_columns, scale_factor_width=0.7)
    for mode, alignment in {
        "DEFAULT": "asymmetric",
        "STRICT_ALIGN_CORNERS": "align_corners",
        "ALIGN_CORNERS": "align_corners",
        "UNALIGN_CORNERS": "half_pixel",
    }.items():
        yield make_case("resize_bilinear", resize_with_onnx(18, 14, "linear", alignment), **sizes, sampling_mode=mode)
    yield make_case(
        "resize", resize_with_onnx(18, 14, "linear", "half_pixel"), **target, sampling_mode="UNALIGN_CORNERS"
    )
    grid = draw_floats(2, 3, 5, 2)
    defaults = {"x": X, "coordinates": grid, "coordinates_mode": "normalized_minus_one_to_one", "padding_value": 0.0}
    for mode, mil, onnx, corners in [
        ("nearest", "constant", "zeros", False),
        ("bilinear", "border", "border", True),
        ("bilinear", "reflection", "reflection", True),
        ("bilinear", "symmetric", "reflection", False),
    ]:
        expected = run_onnx_operator(
            "GridSample", X, grid, mode=mode.removeprefix("bi"), padding_mode=onnx, align_corners=corners
        )
        yield make_case("resample", expected, **defaults, sampling_mode=mode, padding_mode=mil, align_corners=corners)
    defaults |= {"sampling_mode": "bilinear", "padding_mode": "constant", "align_corners": True}
    expected = run_onnx_operator("GridSample", X, grid, align_corners=1)
    yield make_case(
        "resample", expected, **defaults | {"coordinates": (grid + 1) / 2, "coordinates_mode": "normalized_zero_to_one"}
    )
    in_pixels = {"coordinates": (grid + 1) * np.float32([3, 2.5]), "coordinates_mode": "unnormalized"}
    yield make_case("resample", expected, **defaults | in_pixels)
    padded = np.pad(X, [(0, 0), (0, 0), (9, 9), (9, 9)], constant_values=3)
    expected = run_onnx_operator("GridSample", padded, grid * np.float32([6 / 24, 5 / 23]), align_corners=1)
    yield make_case("resample", expected, **defaults | {"padding_value": 3.0})
    del defaults["coordinates"]
    matrices = draw_floats(2, 2, 3)
    expected = run_onnx_operator(
        "GridSample",
        X,
        run_onnx_operator("AffineGrid", matrices, to_int64(2, 4, 3, 5), align_corners=1),
        align_corners=1,
    )
    yield make_case(
        "affine", expected, **defaults, transform_matrix=matrices.reshape(2, 6), output_height=3, output_width=5
    )


def crop_with_onnx(image, box, height, extrapolation_value=0.0):
    attributes = {
        "mode": "linear",
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "extrapolation_value": extrapolation_value,
    }
    region = np.float32([0, 0, *box[:2], 1, 1, *box[2:]])
    return run_onnx_operator("Resize", X[image, None], region, None, to_int64(1, 4, height, 4), **attributes)[0]


def generate_crop_cases():
    boxes = np.float32([[0.125, 0.25, 1, 0.75], [0.75, -0.25, 0.25, 1.25]])
    defaults = {"x": X, "target_height": 3, "target_width": 4, "sampling_mode": "ALIGN_CORNERS"}
    crops = np.array([[crop_with_onnx(image, box, 3) for image in range(2)] for box in boxes])
    yield make_case("crop_resize", crops, 15, **defaults, roi=boxes.reshape(2, 1, 4, 1, 1), normalized_coordinates=True)
    indexed_boxes = np.hstack([np.float32([[1], [0]]), boxes * np.float32([5, 6, 5, 6])]).reshape(2, 1, 5, 1, 1)
    yield make_case("crop_resize", crops[[0, 1], [1, 0], None], 16, **defaults, roi=indexed_boxes)
    centred = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])[:, [1, 0, 3, 2]]
    attributes = {"boxes": centred * np.float32([12, 10, 12, 10]), "box_coordinate_mode": "CENTER_SIZE_WIDTH_FIRST"}
    expected = np.array([crop_with_onnx(1, box, 1, 7.0) for box in boxes])
    yield make_case(
        "crop_resize",
        expected,
        **defaults | {"target_height": 1},
        **attributes,
        box_indices=[1, 1],
        spatial_scale=0.5,
        pad_value=7.0,
    )


def generate_suppression_cases():
    boxes, scores = RNG.uniform(2, 9, (2, 12, 4)).astype(np.float32), draw_floats(2, 12, 3)
    max_scores = scores.max(-1, keepdims=True)
    for ios, per_class, score_threshold in (15, False, 0.25), (15, True, 0.25), (17, False, -9), (17, True, -9):
        class_scores = np.where(scores == max_scores, scores, -99) if per_class else max_scores
        limits = to_int64(12), np.float32([0.25]), np.float32([score_threshold])
        rows = run_onnx_operator(
            "NonMaxSuppression", boxes, class_scores.swapaxes(1, 2).copy(), *limits, center_point_box=1
        )
        indices = np.full((2, 7), -1)
        for image in range(2):
            retained_indices = sorted(rows[rows[:, 0] == image, 2], key=(-max_scores[image, :, 0]).__getitem__)[:7]
            indices[image, : len(retained_indices)] = retained_indices
        gathered = [
            np.take_along_axis(item, indices[..., None], 1) * (indices[..., None] >= 0) for item in (boxes, scores)
        ]
        attributes = {"iou_threshold": 0.25, "max_boxes": 7, "per_class_suppression": per_class}
        if ios == 15:
            expected = [*gathered, indices, (indices >= 0).sum(1)]
            attributes |= {"boxes": boxes, "scores": scores, "score_threshold": score_threshold}
        else:
            expected = [*(item.swapaxes(1, 2) for item in gathered), indices]
            attributes |= {"boxes": boxes.swapaxes(1, 2), "scores": scores.swapaxes(1, 2)}
        yield make_case("non_maximum_suppression", expected, ios, **attributes)


def generate_quantisation_cases():
    codes, zeros, scales = (
        draw_ints(-128, 128, 3, 4, dtype=np.int8),
        draw_ints(-9, 9, 4, dtype=np.int8),
        POSITIVE[0, :, 0, 0] / 99,
    )
    expected = run_onnx_operator("QuantizeLinear", X, scales, zeros, axis=1)
    yield make_case("quantize", expected, input=X, scale=scales, zero_point=zeros, axis=1, output_dtype="int8")
    yield make_case(
        "quantize",
        run_onnx_operator("QuantizeLinear", X, np.array(0.01, np.float32)),
        input=X,
        scale=0.01,
        output_dtype="uint8",
    )
    yield make_case("dequantize", input=codes, scale=scales, zero_point=zeros, axis=1)
    yield make_case("dequantize", input=codes, scale=0.5)
    yield make_case("constexpr_affine_dequantize", quantized_data=codes, zero_point=zeros, scale=scales, axis=-1)
    yield make_case(
        "constexpr_affine_dequantize", quantized_data=codes, zero_point=np.int8(3), scale=np.float16(0.1), axis=0
    )
    yield make_case("constexpr_cast", source_val=draw_floats(3, 4, dtype=np.float16), output_dtype="fp32")
    blocks = {"ios": 18, "scale": draw_floats(2, 3)}
    yield make_case("constexpr_blockwise_shift_scale", data=draw_codes(4, 4, 6), offset=draw_codes(4, 2, 3), **blocks)
    yield make_case("constexpr_blockwise_shift_scale", data=draw_ints(-8, 8, 4, 6, dtype=types.np_int4_dtype), **blocks)
    yield make_case("constexpr_blockwise_shift_scale", data=draw_codes(8, 2, 9), offset=draw_floats(2, 3), **blocks)


def generate_palette_cases():
    shape = np.array([9, 15], np.uint32)
    for bits in (1, 2, 4, 6, 8):
        packed = draw_ints(0, 256, (135 * bits + 7) // 8, dtype=np.uint8)
        for dtype in (np.float16, np.float32):
            yield make_case(
                "constexpr_lut_to_dense", indices=packed, lut=draw_floats(2**bits, dtype=dtype), shape=shape
            )
    for bits in (1, 2, 3, 4, 6, 8):
        for groups in ((1, 1), (3, 1), (3, 5)):
            yield make_case(
                "constexpr_lut_to_dense", ios=18, indices=draw_codes(bits, 9, 15), lut=draw_floats(*groups, 2**bits, 1)
            )
    for axis in (0, -1):
        yield make_case(
            "constexpr_lut_to_dense", ios=18, indices=draw_codes(2, 4, 6), lut=draw_floats(2, 1, 4, 3), vector_axis=axis
        )


def generate_sparse_cases():
    mask = draw_codes(1, 9, 15)
    nonzero_count = int(mask.sum())
    packed = {"mask": np.packbits(mask, bitorder="little"), "shape": np.array(mask.shape, np.uint32)}
    yield make_case("constexpr_sparse_to_dense", nonzero_data=draw_floats(nonzero_count, dtype=np.float16), **packed)
    yield make_case("constexpr_sparse_to_dense", ios=18, nonzero_data=draw_floats(nonzero_count), mask=mask)
    yield make_case("constexpr_sparse_to_dense", ios=18, nonzero_data=draw_codes(4, nonzero_count), mask=mask)
    indices = {"ios": 18, "indices_mask": mask, "indices_nonzero_data": draw_codes(4, nonzero_count)}
    yield make_case("constexpr_lut_to_sparse", **indices, lut=draw_floats(3, 1, 16, 1))
    yield make_case("constexpr_lut_to_sparse", **indices, lut=draw_floats(1, 1, 16, 2), vector_axis=0)
    blocks = {"scale": draw_floats(3, 5), "offset": draw_codes(4, 3, 5)}
    yield make_case(
        "constexpr_sparse_blockwise_shift_scale",
        ios=18,
        data_mask=mask,
        nonzero_data=draw_codes(4, nonzero_count),
        **blocks,
    )


CASE_GENERATORS = [
    generate_arithmetic_cases,
    generate_activation_cases,
    generate_reduction_cases,
    generate_shape_cases,
    generate_indexing_cases,
    generate_matmul_cases,
    generate_norm_cases,
    generate_recurrent_cases,
    generate_window_cases,
    generate_resizing_cases,
]
CASES = [
    item
    for group in [
        *CASE_GENERATORS,
        generate_crop_cases,
        generate_suppression_cases,
        generate_quantisation_cases,
        generate_palette_cases,
        generate_sparse_cases,
    ]
    for item in group()
]
