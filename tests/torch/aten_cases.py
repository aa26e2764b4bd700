"""Test cases for every supported ATen operator. Tensor arguments become inputs of the exported program."""

from dataclasses import dataclass, replace

import torch
from torch import bool as boolean
from torch import float16, float32, float64, inf, int32, int64, nan, tensor, uint8
from torch.utils._pytree import tree_map_only

torch.manual_seed(0)


@dataclass
class Case:
    target: str
    args: tuple
    kwargs: dict
    output_count: int | None  # number of outputs to compare; the others are device-specific
    supports_fp16: bool  # whether PyTorch's CPU kernel is a valid float16 oracle


CASES = []


def add_cases(targets, *args, output_count=None, supports_fp16=True, **kwargs):
    CASES.extend(Case(target, args, kwargs, output_count, supports_fp16) for target in targets.split())


def draw_floats(*shape):
    """Draws float64 values that float16 represents exactly. Tests cast them to the dtype under test."""
    return torch.randn(shape).half().double()


def to_float64(*values):
    return tensor(values, dtype=float64)


def draw_ints(high, *shape, low=0):
    return torch.randint(low, high, shape)


X, Y, ROW = draw_floats(2, 3, 4), draw_floats(2, 3, 4), draw_floats(4)
POSITIVE, UNIT = X.abs() + 0.5, (X / 8).clamp(-0.75, 0.75)
INTS, POSITIVE_INTS = draw_ints(9, 2, 3, 4, low=-9), draw_ints(5, 2, 3, 4, low=1)
MASK, OTHER_MASK = X > 0, ROW > 0
SPECIAL_VALUES = to_float64(nan, inf, -inf, 0.0, -0.0, 1.5, -2.5, 0.5)
MATRIX, SCALAR = draw_floats(4, 5), draw_floats()
SEQUENCE, IMAGE, VOLUME = draw_floats(2, 4, 9), draw_floats(2, 4, 7, 6), draw_floats(1, 2, 4, 5, 4)

# Arithmetic and type promotion
add_cases("add.Tensor add_.Tensor sub.Tensor sub_.Tensor rsub.Tensor", X, ROW, alpha=0.5)
add_cases("add.Scalar add_.Scalar sub.Scalar sub_.Scalar rsub.Scalar", X, 1.5, 2)
add_cases("mul.Tensor mul_.Tensor div.Tensor div_.Tensor true_divide.Tensor", X, POSITIVE)
add_cases("mul.Scalar mul_.Scalar div.Scalar div_.Scalar mul.Tensor", X, 1.702)
for a, b in [
    (INTS, 2),
    (INTS, 2.5),
    (MASK, 2),
    (MASK, True),
    (MASK, MASK),
    (INTS, X),
    (INTS, SCALAR),
    (INTS.int(), tensor(3)),
    (INTS.int(), POSITIVE_INTS),
    (POSITIVE_INTS.to(uint8), POSITIVE_INTS.to(torch.int8)),
    (X.half(), SCALAR),
    (X.half(), Y.float()),
    (X.half(), Y.bfloat16()),
    (SCALAR, 2.5),
    (SCALAR.half(), SCALAR),
    (MASK, tensor(3, dtype=int32)),
    (POSITIVE_INTS.to(uint8), 200),
]:
    add_cases("add.Tensor mul.Tensor div.Tensor", a, b)
add_cases("add_.Tensor", X.half(), Y.float())
for a, b in [
    (X, POSITIVE),
    (INTS, POSITIVE_INTS),
    (INTS, -POSITIVE_INTS),
    (to_float64(1.0, -1.0, 0.0), to_float64(0.125, 0.0, 3.0)),
]:
    add_cases("floor_divide floor_divide_.Tensor remainder.Tensor remainder_.Tensor fmod.Tensor fmod_.Tensor", a, b)
    for mode in ("floor", "trunc", None):
        add_cases("div.Tensor_mode", a, b, rounding_mode=mode)
add_cases("div.Scalar_mode div_.Tensor_mode", INTS, 4, rounding_mode="floor")
add_cases("remainder.Scalar remainder_.Scalar fmod.Scalar fmod_.Scalar floor_divide.Scalar", INTS, -4)
add_cases("floor_divide remainder.Tensor fmod.Tensor", SPECIAL_VALUES, SPECIAL_VALUES[:, None])
add_cases("pow.Tensor_Tensor pow_.Tensor", POSITIVE, Y)
for exponent in (0.5, -0.5):
    add_cases("pow.Tensor_Scalar", SPECIAL_VALUES, exponent, supports_fp16=False)
for base, exponent in [(X, 3), (POSITIVE, -0.5), (INTS, 2), (POSITIVE_INTS, 0.5)]:
    add_cases("pow.Tensor_Scalar", base, exponent)
add_cases("pow_.Scalar", X, 2)
add_cases("pow.Scalar", 10000.0, UNIT)
add_cases("minimum maximum min.other max.other atan2 atan2_ copysign.Tensor", X, ROW)
add_cases("copysign.Scalar", X, -1.0)
add_cases("minimum maximum atan2", SPECIAL_VALUES, SPECIAL_VALUES[:, None])
add_cases("addcmul addcmul_ addcdiv addcdiv_", X, Y, POSITIVE, value=0.5)
add_cases("lerp.Tensor lerp_.Tensor", X, Y, UNIT)
add_cases("lerp.Scalar lerp_.Scalar", X, Y, 0.25)
add_cases(
    "neg neg_ abs abs_ square exp exp_ exp2 expm1 sin sin_ cos cos_ tan atan sinh cosh tanh tanh_ asinh erf erfc", X
)
add_cases("sigmoid sigmoid_ sign sgn floor floor_ ceil trunc round round_", X)
add_cases("reciprocal reciprocal_ sqrt sqrt_ rsqrt rsqrt_ log log_ log1p log2 log10", POSITIVE)
add_cases("square_ exp2_ expm1_ tan_ atan_ sinh_ cosh_ asinh_ erf_ erfc_ sign_ ceil_ trunc_", X)
add_cases("log1p_ log2_ log10_", POSITIVE)
add_cases("asin asin_ acos acos_ atanh atanh_", UNIT)
add_cases("acosh acosh_", POSITIVE + 1)
add_cases("square sign", MASK)
add_cases("neg abs square sign floor sqrt exp sigmoid reciprocal log2", POSITIVE_INTS)
add_cases("round sign sgn isnan isinf isfinite nan_to_num logical_not logical_not_", SPECIAL_VALUES)
add_cases("nan_to_num nan_to_num_", SPECIAL_VALUES, 1.0, 2.0, 3.0)
add_cases("nan_to_num", INTS, 1.0, 2.0, 3.0)
add_cases("round.decimals", X, decimals=1, supports_fp16=False)
for name in ("eq", "ne", "lt", "le", "gt", "ge"):
    add_cases(f"{name}.Tensor", INTS, POSITIVE_INTS)
    add_cases(f"{name}.Tensor", SPECIAL_VALUES, SPECIAL_VALUES[:, None])
    add_cases(f"{name}.Scalar", INTS, 2.5)
    add_cases(f"{name}.Scalar", tensor([0.0, 0.1, 0.2]), 0.1)
add_cases("logical_and logical_or logical_xor", INTS, ROW)
add_cases("logical_and_ logical_or_ logical_xor_", MASK, OTHER_MASK)
for a, b in [(INTS, POSITIVE_INTS), (MASK, OTHER_MASK)]:
    add_cases("bitwise_not bitwise_not_", a)
    add_cases("bitwise_xor_.Tensor __ixor__.Tensor", a, b)
    add_cases("bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor bitwise_and_.Tensor bitwise_or_.Tensor", a, b)
    add_cases("__and__.Tensor __or__.Tensor __xor__.Tensor __iand__.Tensor __ior__.Tensor", a, b)
add_cases(
    "bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar __and__.Scalar __or__.Scalar __xor__.Scalar", INTS, 6
)
add_cases(
    "bitwise_and_.Scalar bitwise_or_.Scalar bitwise_xor_.Scalar __iand__.Scalar __ior__.Scalar __ixor__.Scalar", INTS, 6
)
add_cases(
    "bitwise_left_shift.Tensor bitwise_right_shift.Tensor __lshift__.Tensor __rshift__.Tensor", INTS, POSITIVE_INTS
)
add_cases("__ilshift__.Tensor __irshift__.Tensor", INTS, POSITIVE_INTS)
add_cases("__lshift__.Scalar __rshift__.Scalar __ilshift__.Scalar __irshift__.Scalar", INTS, 2)
add_cases("bitwise_left_shift.Tensor_Scalar bitwise_right_shift.Tensor_Scalar", INTS, 2)
add_cases("where.self", MASK, INTS, ROW)
add_cases("where.ScalarOther", MASK, X, -inf)
add_cases("where.ScalarSelf", MASK, 0.1, X)
add_cases("where.Scalar", MASK, 1, 0.5)
add_cases("masked_fill.Scalar masked_fill_.Scalar", X, OTHER_MASK, 0.1)
add_cases("masked_fill.Tensor masked_fill_.Tensor", X, MASK, SCALAR)

# Activations
SCALED = X * 4
add_cases(
    "relu relu_ relu6 relu6_ selu selu_ gelu gelu_ silu silu_ mish mish_ hardsigmoid hardsigmoid_ hardswish", SCALED
)
add_cases("hardswish_ log_sigmoid hardtanh leaky_relu elu celu softplus glu", SCALED)
add_cases("relu", INTS)
add_cases("hardtanh hardtanh_ clamp clamp_ clip clip_ threshold threshold_", SCALED, -1.0, 6.0)
TENTHS = tensor([0.1, 0.2, 0.3, 0.7])
for x in (TENTHS, TENTHS.half()):
    add_cases("threshold", x, 0.3, 9.0)
    add_cases("threshold_backward", x, x, 0.3)
    add_cases("hardtanh_backward", x, x, 0.1, 0.7)
    add_cases("isin.Tensor_Scalar", x, 0.3)
add_cases("threshold", INTS, -1.5, 9.7)
add_cases("clamp", INTS, None, 2.5)
add_cases("clamp_min clamp_max clamp_min_ clamp_max_", INTS, 2)
add_cases("clamp.Tensor clamp_.Tensor clip.Tensor", X, -POSITIVE, ROW)
add_cases("clamp_min.Tensor clamp_max.Tensor", X, ROW)
add_cases("leaky_relu leaky_relu_ celu celu_", X, 0.25)
add_cases("elu elu_", X, 0.5, 2.0, 1.5)
add_cases("prelu", X, draw_floats(3))
add_cases("prelu", X, draw_floats(1))
add_cases("gelu", X, approximate="tanh")
add_cases("softplus", SCALED, 2.0, 3.0)
add_cases("softmax.int log_softmax.int _safe_softmax", X, 1)
add_cases("softmax.int", X, -1, float64)
add_cases("_safe_softmax", to_float64([-inf, -inf], [0.0, -inf]), -1)
add_cases("_softmax _log_softmax", X, -1, False)
add_cases("dropout dropout_ feature_dropout alpha_dropout native_dropout", X, 0.5, False)
add_cases("native_dropout_backward", X, MASK, 2.0)
add_cases("sigmoid_backward tanh_backward silu_backward gelu_backward", X, Y)
add_cases("gelu_backward", X, Y, approximate="tanh")
add_cases("threshold_backward", X, Y, 0)
add_cases("hardtanh_backward", X, Y, -0.5, 0.5)
add_cases("leaky_relu_backward", X, Y, 0.25, False)
add_cases("_softmax_backward_data _log_softmax_backward_data", X, Y, 1, float64, supports_fp16=False)

# Reductions and sorting
add_cases("sum mean prod amax amin max min argmax argmin var std var_mean norm.Scalar linalg_vector_norm", X)
add_cases("sum.dim_IntList mean.dim amax amin logsumexp", X, [0, -1], True)
add_cases("sum.dim_IntList mean.dim", X, None)
add_cases("sum.dim_IntList", SCALAR, [0])
add_cases("sum.dim_IntList", MASK, [1])
add_cases("sum.dim_IntList", INTS.int(), [], dtype=float32)
add_cases(
    "prod.dim_int max.dim min.dim argmax argmin all.dim any.dim cumsum cumsum_ cumprod cumprod_ count_nonzero", X, 1
)
add_cases("max.dim min.dim argmax all.dim any.dim", INTS, -1, True)
add_cases("argmax", X, None, True)
add_cases("cumsum", MASK, -1)
add_cases("all any", POSITIVE_INTS.to(uint8))
for axes in ([0, 2], [], None):
    add_cases("all.dims any.dims", MASK, axes)
add_cases("count_nonzero.dim_IntList", INTS, [0, 1])
add_cases("var.dim std.dim var_mean.dim", X, [1], False, True)
add_cases("var.correction std.correction var_mean.correction std_mean.correction", X, [1, 2], correction=2)
add_cases("var.correction", X)
for order in (0, 1, 2, 3.5, inf, -inf):
    add_cases("linalg_vector_norm norm.ScalarOpt_dim", X, order, [-1], True)
add_cases("cdist _cdist_forward", X, draw_floats(2, 5, 4), 1.5, None, supports_fp16=False)
add_cases("pdist _pdist_forward", MATRIX, supports_fp16=False)
add_cases("diff", INTS, 2, -1, POSITIVE_INTS[..., :1], POSITIVE_INTS)
add_cases("topk", SCALAR, 1)
add_cases("sort mT", SCALAR)
add_cases("movedim.int", SCALAR, 0, -1)
add_cases("flip", SCALAR, [0])
add_cases("unfold", SCALAR, 0, 1, 1)
add_cases("topk", X, 2, 1)
add_cases("topk", X, 2, -1, False)
add_cases("sort argsort", X, 1, True)
add_cases("sort.stable argsort.stable", POSITIVE_INTS, stable=True)
for right in (False, True):
    add_cases("bucketize.Tensor", INTS, tensor([-3, 0, 4]), right=right, out_int32=right)
    add_cases("bucketize.Tensor", SPECIAL_VALUES, to_float64(0.0, 1.5, inf), right=right)
    add_cases("isin.Tensor_Tensor", INTS, tensor([1, 2]), invert=right)
add_cases("isin.Tensor_Scalar", INTS, 2)

# Matrix multiplication
add_cases("matmul", X, MATRIX)
add_cases("matmul mv", MATRIX, draw_floats(5))
add_cases("dot outer", ROW, ROW)
add_cases("mm", MATRIX, draw_floats(5, 3))
add_cases("bmm", X, draw_floats(2, 4, 5))
add_cases("linear", X, draw_floats(5, 4), draw_floats(5))
add_cases("linear", X, ROW)
add_cases("linear", INTS, POSITIVE_INTS[0], POSITIVE_INTS[1, :, 0])
add_cases(
    "_grouped_mm",
    draw_floats(5, 16).bfloat16().sign(),
    draw_floats(3, 16, 8).bfloat16().sign(),
    tensor([2, 2, 5], dtype=int32),
)
for factors in ({}, {"beta": 0.5, "alpha": 2}, {"beta": 0}):
    add_cases("addmm", draw_floats(3), MATRIX, draw_floats(5, 3), **factors)
    add_cases("baddbmm", draw_floats(3, 1), X, draw_floats(2, 4, 5), **factors)
    add_cases("addmv", ROW, MATRIX, draw_floats(5), **factors)
TRIANGULAR = draw_floats(2, 1, 4, 4) + 4 * torch.eye(4)
for upper, left, unitriangular in [
    (False, True, True),
    (True, True, False),
    (False, False, False),
    (True, False, True),
]:
    solver_options = {"upper": upper, "left": left, "unitriangular": unitriangular, "supports_fp16": False}
    add_cases("linalg_solve_triangular", TRIANGULAR, draw_floats(3, 4, 4), **solver_options)
add_cases("einsum", "b i d, b j d -> b j i", [X, Y])
add_cases("einsum", "...d,de", [X, MATRIX])
Q, K, V = draw_floats(2, 4, 3, 8), draw_floats(2, 4, 5, 8), draw_floats(2, 4, 5, 8)
ATTENTION_MASK = draw_floats(2, 1, 3, 5) > 0
ATTENTION_MASK[0, 0, 1] = False
SDPA, FLASH = "scaled_dot_product_attention", "_scaled_dot_product_flash_attention_for_cpu"
add_cases(SDPA, Q, K, draw_floats(2, 4, 5, 6), ATTENTION_MASK, scale=0.25)
add_cases(SDPA, Q, K[:, :2], V[:, :2], is_causal=True, enable_gqa=True)
add_cases(SDPA, Q[0, 0], K[0, 0], V[0, 0], draw_floats(3, 5))
add_cases(SDPA, Q[0], K[0], V[0], draw_floats(4, 1, 5))
add_cases(SDPA, draw_floats(3, 2, 4, 3, 8), K[:1], V[:1], draw_floats(2, 1, 3, 5))
for causal, options in [(False, {"attn_mask": draw_floats(2, 1, 3, 5), "scale": 0.25}), (True, {})]:
    add_cases(FLASH, Q, K, V, 0.0, causal, **options)
    add_cases(
        f"{FLASH}_backward",
        draw_floats(2, 4, 3, 8),
        Q,
        K,
        V,
        draw_floats(2, 4, 3, 8),
        draw_floats(2, 4, 3) + 2,
        0.0,
        causal,
        supports_fp16=False,
        **options,
    )
add_cases(
    f"{FLASH}_backward",
    Q,
    Q,
    K[:, :2],
    V[:, :2],
    draw_floats(2, 4, 3, 8),
    draw_floats(2, 4, 3) + 2,
    0.0,
    False,
    supports_fp16=False,
)
add_cases(FLASH, Q, K, V, attn_mask=torch.where(ATTENTION_MASK, 0.0, -inf).double())
for name, gates in [("rnn_tanh", 1), ("rnn_relu", 1), ("gru", 3), ("lstm", 4)]:
    weights = [draw_floats(gates * 2, *trailing_shape) / 2 for _ in range(4) for trailing_shape in ([4], [2], [], [])]
    states = [draw_floats(4, 2, 2), draw_floats(4, 2, 2)]
    add_cases(
        f"{name}.input",
        X,
        states if gates == 4 else states[0],
        weights,
        True,
        2,
        0.0,
        False,
        True,
        True,
        supports_fp16=False,
    )
add_cases(
    "gru.input",
    X,
    draw_floats(1, 3, 2),
    [draw_floats(6, 4), draw_floats(6, 2)],
    False,
    1,
    0.0,
    False,
    False,
    False,
    supports_fp16=False,
)

# Norms
GAIN, SHIFT, MEAN, VARIANCE = draw_floats(4), draw_floats(4), draw_floats(4), draw_floats(4).abs() + 0.5
FULL_OUTPUT_MASK = [True, True, True]
add_cases("layer_norm native_layer_norm", X, [4], GAIN, SHIFT, 1e-3)
add_cases("layer_norm native_layer_norm", X, [3, 4], None, None, 1e-5)
add_cases("rms_norm", X, [4], GAIN, 1e-2)
add_cases("rms_norm", X / 4096, [4], supports_fp16=False)
add_cases("group_norm", IMAGE, 2, GAIN, SHIFT)
add_cases("native_group_norm", IMAGE, GAIN, None, 2, 4, 42, 2, 1e-3)
for training in (False, True):
    add_cases("batch_norm instance_norm", IMAGE, GAIN, SHIFT, MEAN, VARIANCE, training, 0.25, 1e-3, False)
    add_cases("native_batch_norm _native_batch_norm_legit", IMAGE, None, None, MEAN, VARIANCE, training, 0.25, 1e-3)
    add_cases("_native_batch_norm_legit_functional", SEQUENCE, GAIN, SHIFT, MEAN, VARIANCE, training, 0.25, 1e-3)
    add_cases(
        "native_batch_norm_backward",
        draw_floats(2, 4, 9),
        SEQUENCE,
        GAIN,
        MEAN,
        VARIANCE,
        ROW,
        VARIANCE,
        training,
        1e-3,
        FULL_OUTPUT_MASK,
    )
add_cases("_native_batch_norm_legit.no_stats", draw_floats(5, 4), GAIN, SHIFT, True, 0.1, 1e-5)
add_cases("_native_batch_norm_legit_no_training", IMAGE, GAIN, SHIFT, MEAN, VARIANCE, 0.1, 1e-5)
add_cases("_weight_norm", X, draw_floats(2, 1, 1), supports_fp16=False)
add_cases("_weight_norm", X, draw_floats(1, 1, 4), 2, supports_fp16=False)
add_cases(
    "native_layer_norm_backward", Y, X, [4], draw_floats(2, 3, 1), draw_floats(2, 3, 1), GAIN, SHIFT, FULL_OUTPUT_MASK
)
add_cases(
    "native_layer_norm_backward",
    Y,
    X,
    [3, 4],
    draw_floats(2, 1, 1),
    draw_floats(2, 1, 1),
    None,
    None,
    [True, False, False],
)
add_cases(
    "native_group_norm_backward",
    draw_floats(2, 4, 9),
    SEQUENCE,
    draw_floats(2, 2),
    draw_floats(2, 2),
    GAIN,
    2,
    4,
    9,
    2,
    FULL_OUTPUT_MASK,
)

# Windows
for rank, x in enumerate((SEQUENCE, IMAGE, VOLUME), 1):
    channels, ones, twos = x.shape[1], [1] * rank, [2] * rank
    add_cases(f"conv{rank}d", x, draw_floats(6, channels // 2, *twos), draw_floats(6), twos, ones, twos, 2)
    add_cases(f"conv{rank}d", x[0], draw_floats(3, channels, *twos))
    add_cases(f"conv{rank}d.padding", x, draw_floats(3, channels, *twos), None, ones, "same")
    name = f"conv_transpose{rank}d" + (".input" if rank > 1 else "")
    add_cases(name, x, draw_floats(channels, 3, *[3] * rank), draw_floats(6), twos, ones, ones, 2)
    add_cases(f"max_pool{rank}d max_pool{rank}d_with_indices", x, [3] * rank, twos, ones, ones, True)
    add_cases(f"max_pool{rank}d max_pool{rank}d_with_indices avg_pool{rank}d", x[0], twos, supports_fp16=rank < 3)
    for counts_padding in (False, True):
        add_cases(f"avg_pool{rank}d", x, [3] * rank, twos, ones, True, counts_padding, supports_fp16=rank < 3)
    add_cases(f"adaptive_avg_pool{rank}d", x, [4, 5, 3][:rank])
    add_cases(f"adaptive_avg_pool{rank}d", x, ones)
    add_cases(f"reflection_pad{rank}d replication_pad{rank}d", x, [2, 1] * rank)
    for size, scales in [([5, 11, 3][:rank], None), (None, [1.7, 0.6, 2.0][:rank])]:
        add_cases(f"upsample_nearest{rank}d.vec _upsample_nearest_exact{rank}d.vec", x, size, scales)
        for corners in (False, True):
            add_cases(f"upsample_{['', 'bi', 'tri'][rank - 1]}linear{rank}d.vec", x, size, corners, scales)
add_cases("upsample_nearest2d", IMAGE, [10, 9], 1.5, 1.5)
add_cases("upsample_bilinear2d upsample_bicubic2d", IMAGE, [10, 9], False, 1.5, 1.5)
add_cases("upsample_bicubic2d.vec", IMAGE, [4, 9], True, None)
add_cases(
    "upsample_bicubic2d.vec _upsample_bilinear2d_aa.vec _upsample_bicubic2d_aa.vec",
    IMAGE,
    [3, 9],
    False,
    None,
    supports_fp16=False,
)
add_cases("_upsample_bilinear2d_aa _upsample_bicubic2d_aa", IMAGE, [3, 3], False, 0.5, 0.5, supports_fp16=False)
add_cases("avg_pool2d", IMAGE, [3], [1], [1], False, True, 2)
add_cases("_adaptive_avg_pool2d adaptive_max_pool2d", IMAGE, [3, 4])
add_cases("_adaptive_avg_pool3d", VOLUME, [3, 2, 5])
add_cases("adaptive_max_pool1d", SEQUENCE, [4])
for transposed, weight, sizes in [(False, draw_floats(6, 2, 3, 2), (3, 3)), (True, draw_floats(4, 3, 3, 2), (13, 13))]:
    settings = [2, 2], [0, 1] if not transposed else [1, 0], [1, 2], transposed, [0, 0], 2
    add_cases("convolution", IMAGE, weight, draw_floats(6), *settings)
    add_cases("convolution_backward", draw_floats(2, 6, *sizes), IMAGE, weight, [6], *settings, FULL_OUTPUT_MASK)
add_cases(
    "convolution_backward",
    draw_floats(1, 8, 3),
    SEQUENCE[:1],
    draw_floats(8, 1, 4),
    [0],
    [2],
    [0],
    [1],
    False,
    [0],
    4,
    [True, True, False],
)
add_cases(
    "max_pool2d_with_indices_backward",
    draw_floats(2, 4, 3, 3),
    IMAGE,
    [2, 2],
    [2, 2],
    [0, 0],
    [1, 1],
    False,
    draw_ints(42, 2, 4, 3, 3),
)
add_cases("avg_pool2d_backward", draw_floats(2, 4, 4, 4), IMAGE, [3, 3], [2, 2], [1, 1], True, False, None)
add_cases("_adaptive_avg_pool2d_backward", draw_floats(2, 4, 3, 4), IMAGE)
add_cases("im2col", IMAGE, [2, 3], [2, 1], [1, 0], [1, 2])
add_cases("col2im", draw_floats(2, 12, 14), [7, 6], [2, 3], [2, 1], [1, 0], [1, 2])
for mode in range(3):
    add_cases(
        "grid_sampler grid_sampler_2d",
        IMAGE,
        draw_floats(2, 3, 5, 2),
        mode,
        (mode + 1) % 3,
        mode == 1,
        supports_fp16=False,
    )
add_cases("grid_sampler_3d", VOLUME, draw_floats(1, 2, 2, 2, 3), 0, 0, False, supports_fp16=False)
add_cases("affine_grid_generator", draw_floats(2, 2, 3), [2, 1, 3, 4], False)
add_cases("constant_pad_nd", X, [1, -1, 0, 2], 0.1)
for mode in ("constant", "reflect", "replicate", "circular"):
    add_cases("pad", IMAGE, [1, 2, 2, 0], mode)
add_cases("reflection_pad1d replication_pad1d", X, [3, -2])
add_cases("pixel_shuffle", IMAGE, 2)
add_cases("pixel_unshuffle", draw_floats(3, 4, 6), 2)

# Shapes
SQUEEZABLE = draw_floats(2, 1, 3, 1)
add_cases(
    "alias alias_copy clone contiguous detach detach_ detach_copy lift_fresh_copy numpy_T mT flatten.using_ints", X
)
add_cases("clone contiguous", IMAGE, memory_format=torch.channels_last)
add_cases("view view_copy reshape", X, [-1, 6])
add_cases("_unsafe_view resize_", X, [4, 6])
add_cases("view_as reshape_as", X, draw_floats(24))
add_cases("flatten.using_ints", IMAGE, 1, -2)
add_cases("flatten.using_ints t", SCALAR)
add_cases("unflatten.int", X, -1, [2, -1])
add_cases("squeeze", SQUEEZABLE)
add_cases("squeeze.dim squeeze_.dim squeeze_copy.dim unsqueeze unsqueeze_ unsqueeze_copy", SQUEEZABLE, -1)
add_cases("squeeze.dims squeeze_copy.dims", SQUEEZABLE, [0, 1])
add_cases("permute permute_copy", X, [2, 0, -2])
add_cases("transpose.int transpose_ transpose_copy.int swapaxes movedim.int moveaxis.int", X, 0, -1)
add_cases("movedim.intlist", IMAGE, [0, 3], [2, 0])
add_cases("t t_ t_copy", MATRIX)
add_cases("expand expand_copy", SQUEEZABLE, [2, -1, 5, 3, 2])
add_cases("broadcast_to", ROW, [3, 4])
add_cases("expand_as", ROW, X)
add_cases("broadcast_tensors", [ROW, draw_floats(3, 1)])
add_cases("meshgrid", [ROW, draw_floats(3)])
add_cases("meshgrid.indexing", [ROW, draw_floats(3), draw_floats(2)], indexing="xy")
add_cases("select.int select_copy.int", X, 1, -1)
add_cases("slice.Tensor slice_copy.Tensor", X, 2, -3, 2**63 - 1, 2)
add_cases("slice.Tensor", X, 1, None, -1)
add_cases("slice.Tensor", X, 1, 5, 2)
add_cases("narrow", X, 2, -3, 2)
for offset in (-1, 2, 9):
    add_cases("diagonal", X, offset, 2, 1)
    add_cases("triu triu_ tril tril_", X, offset)
add_cases("select_scatter", X, draw_floats(2, 4), 1, 1)
add_cases("slice_scatter", X, draw_floats(2, 3, 2), 2, 1, None, 2)
add_cases("diagonal_scatter", X, draw_floats(2, 3), 1, 1, 2)
add_cases("select_backward", MATRIX, [4, 3, 5], 1, 2)
add_cases("slice_backward", MATRIX, [4, 12], 1, 2, 2**63 - 1, 2)
add_cases("unfold", SEQUENCE, 1, 2, 2)
add_cases("unfold", SEQUENCE, -1, 4, 3)
add_cases("as_strided", X, [3, 3], [2, 5], 1)
add_cases("split.Tensor chunk tensor_split.sections", SEQUENCE, 4, -1)
add_cases("split.sizes split_with_sizes split_with_sizes_copy tensor_split.indices", SEQUENCE, [2, 7], 2)
add_cases("unbind.int", X, 1)
add_cases("cat concat concatenate stack", [INTS, X, Y], -2)
add_cases("cat", [draw_floats(0), X], 2)
add_cases("repeat", X, [2, 1, 2, 3])
add_cases("tile", X, [2])
add_cases("flip", X, [0, -1])
add_cases("roll", X, [1, -5], [1, 2])
add_cases("roll", X, [5])

# Creation and conversion
for dtype in (float16, float32, int32, boolean):
    add_cases("to.dtype", SCALED, dtype)
    add_cases("_to_copy to.dtype_layout", INTS, dtype=dtype)
add_cases("to.device", X, torch.device("cpu"), float32)
add_cases("to.other type_as", INTS, X)
add_cases("copy copy_", X, POSITIVE_INTS[0])
add_cases("copy_", INTS, SCALED)
add_cases("zeros ones", [2, 3])
add_cases("ones", [], dtype=boolean, device="cpu", pin_memory=False, layout=torch.strided)
add_cases("zeros_like ones_like zero_", INTS)
add_cases("new_zeros new_ones", X, [3])
add_cases("empty.memory_format", [2, 0])
add_cases("empty_strided empty_permuted", [2, 0], [1, 0])
add_cases("empty_like", draw_floats(0, 2))
add_cases("new_empty", X, [0])
add_cases("new_empty_strided", X, [0], [1])
for value in (0.1, 3, True):
    add_cases("full", [2], value)
    add_cases("full_like fill.Scalar fill_.Scalar", X, value)
    add_cases("new_full", INTS, [2], value)
    add_cases("scalar_tensor", value)
add_cases("fill.Tensor fill_.Tensor", X, tensor(2))
add_cases("arange", 5)
add_cases("arange", 2.5)
add_cases("arange.start", 2, 7, dtype=float64)
add_cases("arange.start_step", 9, -1, -3)
add_cases("arange.start_step", 0, 1, 0.125)
for steps in (1, 4, 5):
    add_cases("linspace", -1, 2.5, steps, dtype=float64)
add_cases("eye", 3)
add_cases("eye.m", 2, 3, dtype=int64)

# Indexing
ROWS, PAIRS = tensor([[0, 3, 3], [1, 0, 3]]), tensor([1, 0])
add_cases("embedding", MATRIX, ROWS, 0)
for scales in (False, True):
    add_cases("embedding_dense_backward", X, ROWS, 5, 1 if scales else -1, scales)
for mode in range(3):
    add_cases(
        "_embedding_bag _embedding_bag_forward_only",
        MATRIX,
        ROWS.flatten(),
        tensor([0, 2, 2]),
        False,
        mode,
        output_count=1,
    )
add_cases(
    "embedding_bag.padding_idx",
    MATRIX,
    ROWS.flatten(),
    tensor([0, 2, 6]),
    False,
    0,
    False,
    draw_floats(6),
    True,
    3,
    output_count=1,
)
add_cases("index_select", X, 1, PAIRS)
add_cases("gather", X, -1, draw_ints(4, 2, 2, 5))
add_cases("take_along_dim", X, draw_ints(3, 1, 2, 4), 1)
add_cases("take_along_dim", X, ROWS)
for indices in [
    [PAIRS], [None, ROWS], [None, ROWS, -ROWS], [PAIRS[:, None], None, ROWS], [None, None, ROWS, tensor(2)],
    [PAIRS[:, None], ROWS],
]:  # fmt: skip
    add_cases("index.Tensor _unsafe_index.Tensor", IMAGE, indices)
    shape = torch.ops.aten.index(IMAGE, indices).shape
    add_cases("index_put index_put_ _unsafe_index_put", IMAGE, indices, draw_floats(*shape), True)
add_cases("index.Tensor", X, [None, MASK[0]])
add_cases("index_put_", X, [MASK], SCALAR)
add_cases("index_put", X, [None, PAIRS], ROW)
add_cases("put", X, ROWS, draw_floats(6), True)
add_cases("index_copy index_copy_", X, 1, PAIRS, draw_floats(2, 2, 4))
add_cases("index_add index_add_", X, 2, ROWS[0], draw_floats(2, 3, 3), alpha=2)
add_cases("index_fill.int_Scalar index_fill_.int_Scalar", X, -1, PAIRS, 0.1)
add_cases("index_fill.int_Tensor", X, 0, PAIRS, SCALAR)
add_cases("scatter.src scatter_.src", MATRIX, 1, tensor([[0, 4], [3, 1]]), draw_floats(3, 3))
add_cases("scatter.value scatter_.value", MATRIX, 0, ROWS, 0.1)
add_cases("scatter.reduce", MATRIX, 1, ROWS, MATRIX, reduce="multiply")
add_cases("scatter_add scatter_add_", MATRIX, 1, ROWS, draw_floats(3, 3))
for reduce_mode in ("sum", "prod", "mean", "amin", "amax"):
    for include_self in (False, True):
        add_cases("scatter_reduce.two", MATRIX, 1, ROWS, draw_floats(2, 3), reduce_mode, include_self=include_self)
        add_cases("scatter_reduce_.two", INTS[0], 1, ROWS, INTS[1], reduce_mode, include_self=include_self)
add_cases("masked_select", X, OTHER_MASK)
add_cases("masked_scatter masked_scatter_", X, OTHER_MASK, Y)
add_cases("nonzero nonzero_numpy where", MASK)
add_cases("one_hot", ROWS, 5)
add_cases("bincount", ROWS[0], None, 6)
add_cases("bincount", ROWS[0], draw_floats(3))
add_cases("histc", POSITIVE_INTS.double(), 4, 0, 3)
add_cases("histc", X, 5, supports_fp16=False)
add_cases("repeat_interleave.self_int", X, 2, 1)
add_cases("repeat_interleave.self_Tensor", MATRIX[:1, :3], ROWS[0], output_size=6)
add_cases("repeat_interleave.Tensor", ROWS[0], output_size=6)

# Losses
LABELS = tensor([4, -100, 0, 4])
for reduction, weight in [(0, None), (1, None), (1, draw_floats(5).abs()), (2, draw_floats(5).abs())]:
    add_cases("nll_loss nll_loss_nd nll_loss_forward cross_entropy_loss", MATRIX, LABELS, weight, reduction, -100)
    add_cases(
        "nll_loss_backward", SCALAR if reduction else ROW, MATRIX, LABELS, weight, reduction, -100, SCALAR.abs() + 1
    )
    add_cases("cross_entropy_loss", MATRIX, LABELS, weight, reduction, -100, 0.25)
    add_cases("cross_entropy_loss", MATRIX, draw_floats(4, 5).abs(), weight, reduction, -100, 0.25)
    add_cases("nll_loss_nd cross_entropy_loss", X, draw_ints(3, 2, 4), None, reduction)
    add_cases("mse_loss l1_loss", X, Y, reduction)
    add_cases("mse_loss_backward", SCALAR if reduction else UNIT, X, Y, reduction)

# Sizes and numbers
add_cases("item", SCALAR)
add_cases("item", tensor([7], dtype=int32))

# Logarithms of sums, stacking, windows and reinterpretation
add_cases("logcumsumexp", X * 300, 1)
add_cases("logcumsumexp", to_float64(-inf, -inf, 1.0, inf, inf, nan, 2.0), 0)
add_cases("logcumsumexp", SCALAR, 0)
add_cases("logaddexp", SPECIAL_VALUES, SPECIAL_VALUES[:, None])
for parts in ([ROW, INTS[0, 0]], [X, Y], [SCALAR, SCALAR]):
    add_cases("hstack vstack row_stack", parts)
add_cases("hann_window hamming_window", 6)
for length in (1, 5):
    add_cases("hann_window.periodic hamming_window.periodic", length, False, dtype=float64)
add_cases("hamming_window.periodic_alpha", 6, True, 0.6)
add_cases("hamming_window.periodic_alpha_beta", 6, True, 0.6, 0.3)
for source, dtype in [(X.float(), int32), (X.float(), uint8), (X.half(), int64), (INTS.int().abs() << 26, float32)]:
    add_cases("view.dtype", source, dtype)


def copy_first_cases(names, transform):
    """Adds `transform(case)`, unless that is None, for the first case of each overload of the operators `names`."""
    first_cases = {case.target: case for case in reversed(CASES) if case.target.partition(".")[0] in names}
    CASES.extend(filter(None, map(transform, first_cases.values())))


# Aliases
ALIASES = {
    "abs": "absolute", "acos": "arccos", "acosh": "arccosh", "asin": "arcsin", "asinh": "arcsinh", "atan": "arctan",
    "atan2": "arctan2", "atanh": "arctanh", "div": "divide", "mul": "multiply", "sub": "subtract", "neg": "negative",
    "trunc": "fix", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "outer": "ger", "matmul": "linalg_matmul", "erf": "special_erf", "erfc": "special_erfc", "exp2": "special_exp2",
    "expm1": "special_expm1", "log1p": "special_log1p", "sigmoid": "special_expit", "round": "special_round",
    "logsumexp": "special_logsumexp", "narrow": "narrow_copy", "diagonal": "diagonal_copy", "unfold": "unfold_copy",
    "unbind": "unbind_copy", "chunk": "unsafe_chunk",
}  # fmt: skip
ALIASES |= {f"{name}_": f"{alias}_" for name, alias in ALIASES.items() if hasattr(torch.ops.aten, f"{alias}_")}


def rename_to_alias(case):
    name, dot, overload = case.target.partition(".")
    has_overload = (overload or "default") in getattr(torch.ops.aten, ALIASES[name]).overloads()
    return replace(case, target=ALIASES[name] + dot + overload) if has_overload else None


copy_first_cases(ALIASES, rename_to_alias)
add_cases("special_softmax special_log_softmax", X, 1)
add_cases("swapdims", X, 0, 2)
add_cases("ravel mH adjoint", X)
add_cases("split_copy.Tensor unsafe_split.Tensor", SEQUENCE, 4, -1)
add_cases("true_divide.Scalar", INTS, 4)
add_cases("moveaxis.intlist", X, [0, 1], [2, 0])

# Complex tensors
COMPLEX_VARIANTS = """
    alias alias_copy clone detach detach_copy view view_copy _unsafe_view reshape view_as reshape_as flatten ravel
    unflatten squeeze squeeze_copy unsqueeze unsqueeze_copy permute permute_copy transpose transpose_copy swapaxes
    swapdims t t_copy numpy_T mT movedim moveaxis expand expand_copy expand_as broadcast_to select select_copy slice
    slice_copy narrow diagonal select_scatter slice_scatter unfold split split_with_sizes split_with_sizes_copy chunk
    tensor_split unbind cat concat concatenate stack repeat tile flip roll triu tril pad constant_pad_nd index
    index_select gather index_put masked_fill type_as copy new_zeros full_like fill add add_ sub subtract rsub neg
    negative sum mean cumsum abs absolute exp log sqrt square reciprocal true_divide pow mul mul_ multiply matmul
    linalg_matmul mm bmm mv dot
"""


def add_imaginary_part(x):
    return torch.complex(x, draw_floats(*x.shape)) if x.dtype == float64 else x


def convert_to_complex(case):
    return replace(case, args=tree_map_only(torch.Tensor, add_imaginary_part, case.args), supports_fp16=False)


def add_complex_cases(targets, *args, **kwargs):
    add_cases(targets, *args, supports_fp16=False, **kwargs)


copy_first_cases(COMPLEX_VARIANTS.split(), convert_to_complex)
Z, COMPLEX_SEQUENCE = add_imaginary_part(X), add_imaginary_part(SEQUENCE)
for other in (ROW, INTS, 2, 0.5 - 2j, Z.to(torch.complex64)):
    add_complex_cases("add.Tensor mul.Tensor div.Tensor", Z, other)
add_complex_cases("sub.Tensor mul.Tensor", X, 2j)
add_complex_cases("mul.Tensor", INTS, 2j)
add_complex_cases("where.self", MASK, Z, ROW)
add_complex_cases("einsum", "abc,dbc->ad", [Z, add_imaginary_part(Y)])
add_complex_cases("_to_copy zeros_like", X, dtype=torch.complex64)
add_complex_cases("to.dtype", Z, float32)
add_complex_cases("full", [2], 1 + 2j, dtype=torch.complex128)
add_complex_cases("view_as_complex view_as_complex_copy", draw_floats(3, 2))
add_complex_cases("view_as_real view_as_real_copy real imag _conj conj_physical _conj_physical angle", Z)
add_complex_cases("angle", SPECIAL_VALUES)
add_complex_cases("complex polar", POSITIVE, ROW)

# Fourier transforms
add_cases("fft_fftshift fft_ifftshift", SEQUENCE)
add_complex_cases("fft_fftshift", COMPLEX_SEQUENCE, [-1])
for names, signal in [("fft ifft rfft", SEQUENCE), ("fft ifft irfft", COMPLEX_SEQUENCE)]:
    for name in names.split():
        add_complex_cases(f"fft_{name} fft_{name}2 fft_{name}n", signal)
        add_complex_cases(f"fft_{name}", signal, 7, 1, "ortho")
        add_complex_cases(f"fft_{name}n", signal, [3, -1], [2, 1], "forward")
        add_complex_cases(f"fft_{name}n", signal, [5, 6])
for normalisation, flag in [(0, True), (1, False), (2, True)]:
    add_complex_cases("_fft_r2c", SEQUENCE, [0, 2], normalisation, flag)
    add_complex_cases("_fft_c2c", COMPLEX_SEQUENCE, [1, 2], normalisation, flag)
    add_complex_cases("_fft_c2r", COMPLEX_SEQUENCE, [1, 2], normalisation, 16 + flag)
WAVEFORM, TAPER = draw_floats(2, 30), draw_floats(5).abs() + 0.5
SPECTROGRAM = add_imaginary_part(draw_floats(2, 5, 6))
add_complex_cases("stft", WAVEFORM, 8, 3, 5, TAPER, True, None, True)
add_complex_cases("stft", WAVEFORM[0], 8, None, None, None, False, False, False)
add_complex_cases("stft", add_imaginary_part(WAVEFORM), 5, 2, None, TAPER)
add_complex_cases("istft", SPECTROGRAM, 8, 3, 5, TAPER, True, True)
add_complex_cases("istft", SPECTROGRAM[0], 8, None, None, None, False, False, None, 15)
add_complex_cases("istft", SPECTROGRAM, 5, 2, None, TAPER, True, False, False, None, True)
