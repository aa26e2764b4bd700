"""The calls of test_aten_extensions.py, each as (operator, args, kwargs)."""

import torch
import torch.ao.quantization.fx._decomposed  # registers the namespace quantized_decomposed
from programs import get_overload
from torch import int8, int32, tensor, uint8

torch.manual_seed(0)


def make_calls(targets, *args, namespace="aten", **kwargs):
    return [(get_overload(target, namespace), args, kwargs) for target in targets.split()]


def generate_quantisation_calls():
    def make_quantisation_calls(targets, *args, **kwargs):
        return make_calls(targets, *args, namespace="quantized_decomposed", **kwargs)

    x = torch.randn(4, 6) * 3
    scales, zero_points = torch.rand(4, 2).double() / 8 + 0.01, torch.randint(-3, 4, (4, 2))
    for low, high, dtype in [(-128, 127, int8), (-127, 127, int8), (-8, 7, int8), (0, 127, uint8), (-999, 999, int32)]:
        levels = torch.randint(low, high, x.shape).to(dtype)
        for suffix, parameters in [
            ("tensor", (0.03, 5, low, high, dtype)),
            ("tensor.tensor", (tensor([0.03]), tensor([5]), low, high, dtype)),
            ("tensor.tensor2", (tensor([0.03]), tensor([5]), tensor(low), tensor(high), dtype)),
        ]:
            yield from make_quantisation_calls(f"quantize_per_{suffix}", x, *parameters)
            yield from make_quantisation_calls(f"dequantize_per_{suffix}", levels, *parameters)
    levels, int4 = torch.randint(-8, 8, x.shape).to(int8), (-8, 7, int8)
    per_channel = (scales.flatten()[:6].clone(), zero_points.flatten()[:6].clone(), 1, *int4)
    yield from make_quantisation_calls("quantize_per_channel", x, *per_channel)
    yield from make_quantisation_calls("dequantize_per_channel", levels, *per_channel)
    yield from make_quantisation_calls("dequantize_per_channel", levels, scales[:, 0].clone(), None, 0, *int4)
    per_token = (scales[:, :1].clone(), zero_points[:, :1].clone(), *int4)
    yield from make_quantisation_calls("quantize_per_token", x, *per_token)
    yield from make_quantisation_calls("dequantize_per_token", levels, *per_token, torch.float32)
    per_group = (scales, zero_points, *int4, 3)
    yield from make_quantisation_calls("quantize_per_channel_group", x, *per_group)
    yield from make_quantisation_calls("dequantize_per_channel_group", levels, *per_group, torch.float32)
    for values in (x, x.abs(), x * 0):
        for low, high, dtype in [(-128, 127, int8), (0, 255, uint8)]:
            targets = "choose_qparams.tensor choose_qparams_symmetric.tensor"
            yield from make_quantisation_calls(targets, values, low, high, 1e-4, dtype)
        targets = "choose_qparams_per_token_asymmetric _choose_qparams_per_token_asymmetric_impl"
        yield from make_quantisation_calls(targets, values, int8)


def generate_device_attention_calls():
    """Appends to each call the mask that gives the same result on the CPU."""
    operands = torch.randn(2, 2, 3, 8), torch.randn(2, 2, 5, 8), torch.randn(2, 2, 5, 8)
    bias, visible = torch.randn(2, 2, 3, 5), torch.ones(3, 5, dtype=torch.bool)
    biased_targets = "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention"
    overrideable_target = "_scaled_dot_product_fused_attention_overrideable"
    for targets, args, kwargs, mask in [
        ("_scaled_dot_product_flash_attention", [], {"scale": 0.5}, None),
        # torch.nn.attention.bias implements causal_lower_right with this call.
        ("_scaled_dot_product_flash_attention", [0.0, True], {}, visible.tril(2)),
        (biased_targets, [bias, False], {"scale": 0.5}, bias),
        (biased_targets, [None, True, 0.0, True], {}, visible.tril()),
        (overrideable_target, [bias], {}, bias),
    ]:
        yield from ((*call, mask) for call in make_calls(targets, *operands, *args, **kwargs))


def generate_decomposable_calls():
    x, y, matrix, row, image = (
        torch.rand(3, 3),
        torch.rand(3, 3),
        torch.rand(12, 3),
        torch.rand(3),
        torch.rand(1, 4, 2, 2),
    )
    indices = tensor([0, 2])
    yield from make_calls(
        "aminmax argwhere atleast_3d deg2rad rad2deg diag diag_embed diagflat fliplr flipud frac hardshrink softshrink"
        " isneginf isposinf logit special_logit msort nanmean nansum rot90 sinc special_sinc special_entr special_ndtr"
        " trace linalg_norm",
        x,
    )
    yield from make_calls(
        "binary_cross_entropy binary_cross_entropy_with_logits cosine_similarity cross linalg_cross heaviside"
        " huber_loss smooth_l1_loss soft_margin_loss inner isclose kl_div kron linalg_vecdot logaddexp2"
        " pairwise_distance xlogy.Tensor special_xlogy special_xlog1py float_power.Tensor_Tensor",
        x,
        y,
    )
    yield from make_calls("block_diag column_stack dstack linalg_multi_dot", [x, y])
    yield from make_calls("addr", x, row, row)
    yield from make_calls("channel_shuffle", image, 2)
    yield from make_calls("max_unpool2d", image, torch.arange(16).reshape(image.shape), [4, 4])
    yield from make_calls("take", x, indices)
    yield from make_calls("tensordot", x, y, [1], [0])
    yield from make_calls("renorm", x, 2, 0, 1.0)
    yield from make_calls("linalg_matrix_power matrix_power", x, 3)
    yield from make_calls("logspace", 0, 1, 3)
    yield from make_calls("lstm_cell", x, [x, y], matrix, matrix)
    yield from make_calls("gru_cell", x, y, matrix[:9].clone(), matrix[3:].clone())
    yield from make_calls("rnn_tanh_cell rnn_relu_cell", x, y, x, y)
    yield from make_calls("vdot", row, row)


QUANTISATION_CALLS = list(generate_quantisation_calls())
DEVICE_ATTENTION_CALLS = list(generate_device_attention_calls())
DECOMPOSABLE_CALLS = list(generate_decomposable_calls())
