"""Single-operator cases for opsets and attributes that ONNX's backend tests do not cover."""

import itertools
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

RNG = np.random.default_rng(0)
MICROSOFT_DOMAIN = "com.microsoft"


@dataclass
class Case:
    op_type: str
    opset: int | str
    inputs: tuple
    outputs: tuple
    attributes: dict

    def __str__(self):
        return "-".join(map(str, [self.op_type, self.opset, *self.attributes.values()])).replace(" ", "")

    def build_model_and_inputs(self):
        """The first input becomes the graph input; the others become initializers."""
        names = ["" if value is None else f"x{index}" for index, value in enumerate(self.inputs)]
        arrays = {name: np.asarray(value) for name, value in zip(names, self.inputs, strict=True) if name}
        first_input = arrays.pop("x0")
        domain = MICROSOFT_DOMAIN if self.opset == MICROSOFT_DOMAIN else ""
        graph = helper.make_graph(
            [helper.make_node(self.op_type, names, self.outputs, domain=domain, **self.attributes)],
            "case",
            [
                helper.make_tensor_value_info(
                    "x0", helper.np_dtype_to_tensor_dtype(first_input.dtype), first_input.shape
                )
            ],
            [helper.make_empty_tensor_value_info(name) for name in self.outputs if name],
            [numpy_helper.from_array(array, name) for name, array in arrays.items()],
        )
        opsets = [helper.make_opsetid("", 17 if domain else self.opset), helper.make_opsetid(MICROSOFT_DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), {"x0": first_input}


def make_case(op_type, opset, *inputs, outputs="y", **attributes):
    """Each character of `outputs` is an output name; a space omits that output."""
    return Case(op_type, opset, inputs, tuple(name.strip() for name in outputs), attributes)


def draw_normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def draw_positive(*shape):
    return np.abs(draw_normal(*shape)) + np.float32(0.1)


def draw_codes(dtype, *shape):
    """Draws quantised values small enough to avoid saturation in 16-bit pairwise accumulation."""
    return RNG.integers(-60 if dtype == np.int8 else 0, 60, shape).astype(dtype)


def to_float32(*values):
    return np.array(values, np.float32)


def to_int32(*values):
    return np.array(values, np.int32)


def generate_old_opset_cases():
    x = draw_normal(2, 3, 4, 5)
    for op_type in ("Softmax", "LogSoftmax", "Hardmax"):
        yield from (make_case(op_type, 11, x), make_case(op_type, 11, x, axis=-2), make_case(op_type, 7, x, axis=3))
    for name in ("Sum", "Mean", "Prod", "Min", "Max", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"):
        yield make_case("Reduce" + name, 11, draw_positive(2, 3, 4), axes=[0, -1], keepdims=0)
        yield make_case("Reduce" + name, 7, draw_positive(2, 3))
    yield make_case("Clip", 7, x, min=-0.5, max=0.25)
    yield make_case("Clip", 7, x, max=0.25)
    yield make_case("Dropout", 7, x, ratio=0.3)
    yield make_case("Squeeze", 11, draw_normal(1, 3, 1), axes=[-1])
    yield make_case("Squeeze", 11, draw_normal(1, 3, 1))
    yield make_case("Unsqueeze", 11, x, axes=[5, 0])
    yield make_case("Slice", 9, x, starts=[1, -3], ends=[1000, -1], axes=[1, 3])
    yield make_case("Split", 11, x, outputs="ab", axis=-1, split=[2, 3])
    yield make_case("Split", 7, x, outputs="ab", axis=2)
    yield make_case("Pad", 7, x, pads=[0, 0, 1, 2, 0, 0, 3, 0], value=1.5)
    yield make_case("Pad", 7, x, pads=[0, 0, 1, 2, 0, 0, 3, 0], mode="reflect")
    yield make_case("TopK", 9, x, outputs="vi", k=2, axis=1)
    yield make_case("OneHot", 9, [0, 2, 7], [3], to_float32(-1, 1), axis=0)
    yield make_case("BatchNormalization", 7, x, *(draw_positive(3, 4, 5) for _ in range(4)), spatial=0)
    yield make_case("BatchNormalization", 9, draw_normal(4, 3), *(draw_positive(3) for _ in range(4)), epsilon=0.1)
    yield make_case("GroupNormalization", 18, draw_normal(2, 4, 3), draw_normal(2), draw_normal(2), num_groups=2)
    yield make_case("MaxRoiPool", 13, x, to_float32(0, 0, 1, 3, 3, 1, 1, 0, 4, 2).reshape(2, 5), pooled_shape=[2, 2])
    yield make_case(
        "RoiAlign", 10, x, draw_positive(3, 4) * to_float32(1, 1, 4, 4), [0, 1, 1], output_height=2, output_width=3
    )


def generate_edge_cases():
    x = draw_normal(2, 3, 4, 5)
    integers = np.array([[-7, 7, 2**40 + 1], [9, -9, 0]])
    yield make_case("Slice", 13, x, [-1, 2**62], [-(2**63), 0], [2, 3], [-1, -2])
    yield make_case("Slice", 13, x, [-100], [-200], [3], [-1])
    yield make_case("Slice", 13, x, [3], [1], [3])
    for mode in ("constant", "reflect", "edge"):
        yield make_case("Pad", 13, x, [0, 0, -1, 2, 0, 1, 1, -2], mode=mode)
    yield make_case("Reshape", 14, draw_normal(0, 3, 4), [3, -1, 2])
    yield make_case("Concat", 13, x, draw_normal(2, 0, 4, 5), x, axis=1)
    yield make_case("Tile", 13, x, [2, 1, 0, 3])
    yield make_case("Gather", 13, x, -1, axis=2)
    yield make_case("Gather", 13, draw_normal(100, 40).astype(np.float16), [[3, -1], [3, 0]])
    yield make_case("GatherND", 13, x, [[[0, -1]], [[2, 1]]], batch_dims=1)
    yield make_case("ScatterND", 18, x, [[0, -1], [0, 2]], draw_normal(2, 4, 5), reduction="add")
    yield make_case("Div", 14, integers, [2, -2, 3])
    yield make_case("Mod", 13, integers, [2, -2, 3])
    yield make_case("Clip", 13, integers, -8, 2**40)
    yield make_case("Pow", 15, to_int32(2, 3, 5), to_float32(0.5, 2, -1))
    yield make_case("Cast", 13, to_float32(-1.9, -0.5, 0.5, 300.7), to=6)
    yield make_case("Cast", 13, to_float32(-0.0, 0.1, np.nan), to=9)
    yield make_case("Cast", 13, integers, to=3)
    yield make_case("ReduceMean", 13, to_int32(-7, 2, 1, 9).reshape(2, 2), axes=[1])
    yield make_case("Range", 11, np.float32(0), np.float32(0.3), np.float32(0.1))
    yield make_case("Range", 11, 10, 3, -3)
    yield make_case("TopK", 11, to_float32(1, 3, 3, 1, 3), [4], outputs="vi", largest=0)
    yield make_case("CumSum", 14, x, 1, exclusive=1, reverse=1)
    yield make_case("LRN", 13, draw_normal(1, 7, 2, 2), size=5, alpha=0.5)
    yield make_case(
        "Gemm", 13, draw_normal(3, 2), draw_normal(4, 3), draw_normal(2, 1), transA=1, transB=1, alpha=0.5, beta=2.0
    )
    yield make_case("DFT", 17, draw_normal(2, 16, 3, 2))
    yield make_case("STFT", 17, draw_normal(2, 40, 1) / 8, 7, draw_positive(12))
    for equation, *shapes in [
        ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("...ij,...jk", (2, 1, 3, 4), (1, 5, 4, 2)),
        ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
        ("iij,k->kj", (3, 3, 2), (4,)),
        ("i, j -> ij", (3,), (4,)),
        ("ba", (2, 3)),
    ]:
        yield make_case("Einsum", 12, *(draw_normal(*shape) for shape in shapes), equation=equation)


def generate_window_cases():
    x = draw_normal(2, 4, 7, 8)
    for auto_pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield make_case(
            "Conv", 11, x, draw_normal(6, 2, 2, 3), draw_normal(6), auto_pad=auto_pad, strides=[2, 2], group=2
        )
        yield make_case("ConvTranspose", 11, x, draw_normal(4, 3, 3, 4), auto_pad=auto_pad, strides=[2, 3])
        yield make_case("MaxPool", 12, x, kernel_shape=[2, 3], auto_pad=auto_pad, strides=[2, 2])
        yield make_case("AveragePool", 11, x, kernel_shape=[2, 3], auto_pad=auto_pad, count_include_pad=1)
    yield make_case("Conv", 7, draw_normal(1, 2, 9), draw_normal(3, 2, 3), dilations=[2], pads=[3, 0])
    yield make_case(
        "Conv", 11, draw_normal(1, 2, 4, 5, 3), draw_normal(2, 1, 2, 3, 2), group=2, pads=[1, 0, 1, 0, 1, 1]
    )
    transpose_attributes = {
        "strides": [2, 2],
        "pads": [1, 0, 0, 2],
        "output_padding": [1, 0],
        "dilations": [1, 2],
        "group": 2,
    }
    yield make_case("ConvTranspose", 11, x, draw_normal(4, 3, 3, 3), draw_normal(6), **transpose_attributes)
    yield make_case("ConvTranspose", 11, x, draw_normal(4, 1, 3, 3), strides=[2, 2], output_shape=[14, 14])
    ceil = {"kernel_shape": [3, 3], "strides": [3, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}
    for flag in (0, 1):
        yield make_case("AveragePool", 19, x, count_include_pad=flag, **ceil)
        yield make_case("MaxPool", 12, x, outputs="yi", storage_order=flag, **ceil)
    yield make_case(
        "AveragePool", 19, x, kernel_shape=[2, 3], dilations=[2, 2], strides=[3, 2], count_include_pad=1, ceil_mode=1
    )
    yield make_case("GlobalLpPool", 7, x, p=3)


def generate_resize_cases():
    x = draw_normal(1, 2, 5, 6)
    for mode in ("nearest", "linear"):
        yield make_case("Upsample", 7, x, scales=[1.0, 1.0, 1.5, 2.0], mode=mode)
        yield make_case("Upsample", 9, x, to_float32(1, 1, 2, 2.5), mode=mode)
        yield make_case("Resize", 10, x, to_float32(1, 1, 0.75, 1.25), mode=mode)
    alignments = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    for mode, alignment in itertools.product(("nearest", "linear", "cubic"), alignments):
        attributes = {"mode": mode, "coordinate_transformation_mode": alignment}
        yield make_case("Resize", 11, x, to_float32(), to_float32(1, 1, 0.75, 1.25), **attributes)
        yield make_case("Resize", 13, x, None, None, [1, 2, 10, 3], **attributes)
    yield make_case(
        "Resize", 11, x, to_float32(), to_float32(1, 1, 2, 2), coordinate_transformation_mode="tf_half_pixel_for_nn"
    )
    # 0.7 is stored as 0.69999999, but 10 * scale and 3.5 / scale are also rounded to float32.
    yield make_case("Resize", 13, np.arange(10, dtype=np.float32), None, to_float32(0.7))
    yield make_case("Resize", 18, draw_normal(1, 1, 12, 9), None, None, [1, 1, 5, 4], mode="linear", antialias=1)
    for mode, border, corners in itertools.product(("bilinear", "nearest"), ("zeros", "border", "reflection"), (0, 1)):
        yield make_case(
            "GridSample", 16, x, draw_normal(1, 4, 3, 2), mode=mode, padding_mode=border, align_corners=corners
        )
    for border in ("zeros", "reflection"):
        yield make_case("GridSample", 16, x, np.tanh(draw_normal(1, 4, 3, 2)), mode="bicubic", padding_mode=border)


def generate_recurrent_cases():
    def make_recurrent_case(op_type, gates, direction, *extra, **attributes):
        count = 2 if direction == "bidirectional" else 1
        weights = draw_normal(count, gates * 4, 2), draw_normal(count, gates * 4, 4) / 2, draw_normal(count, gates * 8)
        inputs = draw_normal(5, 3, 2), *weights, to_int32(5, 2, 4), draw_normal(count, 3, 4), *extra
        outputs = "yhc" if op_type == "LSTM" else "yh"
        return make_case(op_type, 14, *inputs, outputs=outputs, hidden_size=4, direction=direction, **attributes)

    for direction in ("forward", "reverse", "bidirectional"):
        yield from (
            make_recurrent_case("RNN", 1, direction),
            make_recurrent_case("GRU", 3, direction),
            make_recurrent_case("LSTM", 4, direction),
        )
    yield make_recurrent_case("RNN", 1, "bidirectional", activations=["Relu", "Sigmoid"], clip=0.7)
    yield make_recurrent_case("GRU", 3, "bidirectional", linear_before_reset=1, clip=0.7)
    yield make_recurrent_case("LSTM", 4, "bidirectional", draw_normal(2, 3, 4), draw_normal(2, 12), clip=0.7)
    yield make_recurrent_case("LSTM", 4, "forward", input_forget=1)
    functions = ["HardSigmoid", "LeakyRelu", "Softsign"]
    yield make_recurrent_case(
        "LSTM", 4, "forward", activations=functions, activation_alpha=[0.3, 0.1], activation_beta=[0.4]
    )


def generate_fused_cases():
    x = draw_normal(2, 3, 8)
    image = draw_normal(1, 2, 5, 5), draw_normal(3, 2, 3, 3), draw_normal(3)
    yield make_case("FusedConv", MICROSOFT_DOMAIN, *image, draw_normal(1, 3, 3, 3), activation="Relu")
    yield make_case(
        "FusedConv", MICROSOFT_DOMAIN, *image, activation="Clip", activation_params=[0.0, 2.0], pads=[1, 1, 1, 1]
    )
    yield make_case("FusedConv", MICROSOFT_DOMAIN, *image, activation="HardSigmoid", activation_params=[0.1, 0.4])
    yield make_case(
        "FusedGemm",
        MICROSOFT_DOMAIN,
        x[0],
        draw_normal(4, 8),
        draw_normal(4),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    )
    yield make_case("FusedMatMul", MICROSOFT_DOMAIN, x, draw_normal(2, 4, 8), transB=1, alpha=0.5)
    yield make_case(
        "FusedMatMul",
        MICROSOFT_DOMAIN,
        draw_normal(4, 2, 3),
        draw_normal(4, 2, 5),
        transBatchA=1,
        transA=1,
        transBatchB=1,
    )
    yield from (make_case(op_type, MICROSOFT_DOMAIN, x) for op_type in ("Gelu", "FastGelu", "QuickGelu"))
    yield from (make_case(op_type, MICROSOFT_DOMAIN, x, draw_normal(8)) for op_type in ("BiasGelu", "FastGelu"))
    yield make_case("LayerNormalization", 14, x, draw_normal(8), draw_normal(8))
    yield make_case("SimplifiedLayerNormalization", 14, x, draw_normal(8), epsilon=0.1)
    yield make_case(
        "SkipLayerNormalization",
        MICROSOFT_DOMAIN,
        x,
        draw_normal(3, 8),
        draw_normal(8),
        draw_normal(8),
        draw_normal(8),
        outputs="y  s",
    )
    yield make_case(
        "SkipSimplifiedLayerNormalization",
        MICROSOFT_DOMAIN,
        x,
        x,
        draw_normal(8),
        draw_normal(8),
        outputs="y  s",
        epsilon=0.1,
    )
    ids, mask = to_int32(1, 4, 2, 0, 3, 3).reshape(2, 3), to_int32(1, 1, 0, 1, 1, 1).reshape(2, 3)
    tables = draw_normal(5, 8), draw_normal(6, 8), draw_normal(2, 8), draw_normal(8), draw_normal(8)
    yield make_case("EmbedLayerNormalization", MICROSOFT_DOMAIN, ids, mask, *tables, mask, outputs="yms")
    yield make_case(
        "EmbedLayerNormalization", MICROSOFT_DOMAIN, ids, mask, *tables, None, ids, outputs="ym", epsilon=0.1
    )


def generate_fused_attention_cases():
    x = draw_normal(2, 3, 8)
    projection = draw_normal(8, 24) / 3, draw_normal(24)
    padding = to_int32(1, 1, 0, 0, 1, 1).reshape(2, 3)
    for mask in (None, to_int32(2, 3), to_int32(3, 2, 1, 0), padding, np.tril(np.ones((2, 3, 3), np.int32))):
        yield make_case("Attention", MICROSOFT_DOMAIN, x, *projection, mask, num_heads=2)
    yield make_case(
        "Attention", MICROSOFT_DOMAIN, x, *projection, padding, num_heads=2, unidirectional=1, mask_filter_value=-2.0
    )
    yield make_case(
        "Attention",
        MICROSOFT_DOMAIN,
        x,
        *projection,
        None,
        draw_normal(2, 2, 2, 2, 4),
        outputs="yp",
        num_heads=2,
        unidirectional=1,
    )
    yield make_case(
        "Attention",
        MICROSOFT_DOMAIN,
        x,
        *projection,
        None,
        None,
        draw_normal(1, 2, 3, 3),
        num_heads=2,
        qkv_hidden_sizes=[6, 6, 12],
        scale=0.3,
    )

    separate = x, draw_normal(2, 3, 8), draw_normal(2, 3, 8)
    past = draw_normal(2, 2, 2, 4), draw_normal(2, 2, 2, 4)
    yield make_case(
        "MultiHeadAttention",
        MICROSOFT_DOMAIN,
        *separate,
        draw_normal(24),
        padding,
        draw_normal(2, 1, 3, 3),
        num_heads=2,
    )
    yield make_case(
        "MultiHeadAttention",
        MICROSOFT_DOMAIN,
        *separate,
        None,
        None,
        None,
        *past,
        outputs="ykv",
        num_heads=2,
        unidirectional=1,
    )
    yield make_case("MultiHeadAttention", MICROSOFT_DOMAIN, x, *past, draw_normal(24), num_heads=2)

    angles = np.cos(draw_normal(9, 8)), np.sin(draw_normal(9, 8))
    yield make_case("RotaryEmbedding", MICROSOFT_DOMAIN, draw_normal(2, 3, 32), [4], *angles)
    yield make_case(
        "RotaryEmbedding",
        MICROSOFT_DOMAIN,
        draw_normal(1, 2, 3, 20),
        [[5, 0, 2]],
        *angles,
        interleaved=1,
        num_heads=2,
        rotary_embedding_dim=16,
    )

    groups = {"outputs": "ykv", "num_heads": 4, "kv_num_heads": 2}
    prompt = (
        draw_normal(2, 3, 64),
        draw_normal(2, 3, 32),
        draw_normal(2, 3, 32),
        None,
        None,
        to_int32(2, 2),
        np.int32(3),
    )
    step = (
        draw_normal(2, 1, 128),
        None,
        None,
        draw_normal(2, 2, 4, 16),
        draw_normal(2, 2, 4, 16),
        to_int32(4, 2),
        np.int32(5),
    )
    yield make_case("GroupQueryAttention", MICROSOFT_DOMAIN, *prompt, softcap=2.0, **groups)
    yield make_case(
        "GroupQueryAttention", MICROSOFT_DOMAIN, *prompt, *angles, do_rotary=1, rotary_interleaved=1, **groups
    )
    yield make_case("GroupQueryAttention", MICROSOFT_DOMAIN, *step, *angles, do_rotary=1, scale=0.2, **groups)


def generate_dequantising_cases():
    a, b = draw_codes(np.uint8, 3, 16), draw_codes(np.int8, 16, 4)
    scale, zero = np.float32(0.05), np.uint8(30)
    yield make_case("DequantizeLinear", 10, a, scale, zero)
    yield make_case("DequantizeLinear", 13, draw_codes(np.int32, 4), draw_positive(4), axis=0)
    yield make_case("DequantizeLinear", 21, b, draw_positive(3, 4), draw_codes(np.int8, 3, 4), axis=0, block_size=6)
    yield make_case("DequantizeLinear", MICROSOFT_DOMAIN, draw_codes(np.uint16, 3), scale, np.uint16(7))
    yield make_case("MatMulInteger", 10, a, b, zero, draw_codes(np.int8, 4))
    yield make_case(
        "ConvInteger",
        10,
        draw_codes(np.uint8, 1, 2, 4, 4),
        draw_codes(np.uint8, 3, 2, 2, 2),
        zero,
        zero,
        pads=[1, 1, 1, 1],
    )
    yield make_case(
        "MatMulIntegerToFloat",
        MICROSOFT_DOMAIN,
        a,
        b,
        scale,
        draw_positive(4),
        zero,
        draw_codes(np.int8, 4),
        draw_normal(4),
    )
    yield make_case("QGemm", MICROSOFT_DOMAIN, a, scale, zero, b, scale, np.int8(0), draw_codes(np.int32, 4), alpha=0.5)
    packed = RNG.integers(0, 256, (5, 3, 8), np.uint8)
    sizes = {"K": 40, "N": 5, "block_size": 16, "bits": 4}
    for zero_points in (None, packed[:, :2, 0].ravel(), draw_positive(15)):
        yield make_case(
            "MatMulNBits",
            MICROSOFT_DOMAIN,
            draw_normal(2, 40),
            packed,
            draw_positive(15) / 8,
            zero_points,
            None,
            draw_normal(5),
            **sizes,
        )


def generate_quantising_cases():
    """Exact mode does not round these operators' results, so only declared mode matches a runtime."""
    x = draw_normal(2, 4, 6)
    scale, zero = np.float32(0.0213), np.uint8(100)
    a, b = (
        (draw_codes(np.uint8, 1, 2, 4, 4), scale, np.uint8(30)),
        (draw_codes(np.uint8, 1, 2, 4, 4), scale * 2, np.uint8(9)),
    )
    yield make_case("QuantizeLinear", 10, x, scale)
    yield make_case(
        "QuantizeLinear", 13, np.arange(-50, 50, dtype=np.float32) * np.float32(0.05), np.float32(0.1), zero
    )
    yield make_case("QuantizeLinear", 13, x, draw_positive(6) / 50, draw_codes(np.int8, 6), axis=-1)
    yield make_case(
        "QuantizeLinear", 21, x, draw_positive(2, 4, 2) / 50, draw_codes(np.int8, 2, 4, 2), axis=2, block_size=4
    )
    yield make_case("QuantizeLinear", MICROSOFT_DOMAIN, x, scale / 100, np.int16(5))
    yield from (make_case("DynamicQuantizeLinear", 11, value, outputs="ysz") for value in (x, np.abs(x), x * 0))
    yield make_case(
        "DynamicQuantizeMatMul", MICROSOFT_DOMAIN, x, draw_codes(np.int8, 6, 3), draw_positive(3), None, draw_normal(3)
    )
    weight = draw_codes(np.int8, 4, 1, 3, 3), draw_positive(4) / 50, np.zeros(4, np.int8)
    yield make_case("QLinearConv", 10, *a, *weight, scale, zero, draw_codes(np.int32, 4), group=2, pads=[1, 1, 1, 1])
    yield make_case("QLinearMatMul", 10, *a, draw_codes(np.int8, 4, 4), *weight[1:], scale, zero)
    yield make_case(
        "QGemm",
        MICROSOFT_DOMAIN,
        a[0][0, 0],
        *a[1:],
        draw_codes(np.int8, 4, 4),
        *weight[1:],
        None,
        scale,
        zero,
        transB=1,
    )
    yield from (
        make_case(op_type, MICROSOFT_DOMAIN, *a, *b, np.float32(0.0371), zero)
        for op_type in ("QLinearAdd", "QLinearMul")
    )
    yield Case(
        "QLinearSoftmax", MICROSOFT_DOMAIN, (*a, np.float32(1 / 256), np.uint8(0)), ("y",), {"axis": 1, "opset": 13}
    )
    yield make_case("QLinearAveragePool", MICROSOFT_DOMAIN, *a, np.float32(0.0171), zero, kernel_shape=[2, 2])
    yield make_case("QLinearLeakyRelu", MICROSOFT_DOMAIN, *a, np.float32(0.0171), zero, alpha=0.2)
    yield make_case("QLinearSigmoid", MICROSOFT_DOMAIN, *a, scale, zero)
    yield make_case("QLinearGlobalAveragePool", MICROSOFT_DOMAIN, *a, np.float32(0.0071), zero, channels_last=1)
    yield make_case("QLinearConcat", MICROSOFT_DOMAIN, np.float32(0.0371), zero, *a, *b, axis=1)


CASE_GENERATORS = (
    generate_old_opset_cases,
    generate_edge_cases,
    generate_window_cases,
    generate_resize_cases,
    generate_recurrent_cases,
    generate_fused_cases,
    generate_fused_attention_cases,
    generate_dequantising_cases,
)
CASES = [item for group in CASE_GENERATORS for item in group()]
QUANTISING_CASES = list(generate_quantising_cases())
