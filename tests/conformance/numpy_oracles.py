"""NumPy implementations of operators that onnx.reference computes incorrectly or lacks. Each takes a Step."""

import math
from fractions import Fraction

import numpy as np
from attention_oracles import ATTENTION_ORACLES
from contrib_oracles import CONTRIB_ORACLES


def get_per_axis_attribute(step, name, default, count=1):
    return np.array(step.get(name, [default] * count * (step.x.ndim - 2)))


def has_same_padding(step):
    return step.get("auto_pad", "").startswith("SAME")


def compute_begin_pads(step, total):
    total = np.maximum(total, 0)
    return total // 2 if step.get("auto_pad") == "SAME_UPPER" else total - total // 2


def compute_kernel_extent(step):
    kernel = np.array(step.get("kernel_shape") or step.inputs[3 if step.op_type == "QLinearConv" else 1].shape[2:])
    return (kernel - 1) * get_per_axis_attribute(step, "dilations", 1) + 1


def compute_same_pads(step):
    sizes, strides = np.array(step.x.shape[2:]), get_per_axis_attribute(step, "strides", 1)
    total = np.maximum((-(-sizes // strides) - 1) * strides + compute_kernel_extent(step) - sizes, 0)
    return compute_begin_pads(step, total), total - compute_begin_pads(step, total)


def compute_pool(step):
    x, sizes, kernel = step.x.astype(np.float64), np.array(step.x.shape[2:]), np.array(step.get("kernel_shape"))
    strides, dilations = get_per_axis_attribute(step, "strides", 1), get_per_axis_attribute(step, "dilations", 1)
    before, after = (
        compute_same_pads(step) if has_same_padding(step) else np.split(get_per_axis_attribute(step, "pads", 0, 2), 2)
    )
    counts = (sizes + before + after - compute_kernel_extent(step)) // strides + 1
    if step.get("ceil_mode") and not step.get("auto_pad"):
        counts = -(-(sizes + before + after - compute_kernel_extent(step)) // strides) + 1
        counts -= (counts - 1) * strides >= sizes + before
    y = np.empty([*x.shape[:2], *counts])
    indices = np.empty(y.shape, np.int64)
    planes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2]) * sizes.prod()
    for position in np.ndindex(*counts):
        kernel_offsets = position * strides - before + np.array([*np.ndindex(*kernel)]) * dilations
        in_bounds_indices = tuple(kernel_offsets[np.all((kernel_offsets >= 0) & (kernel_offsets < sizes), 1)].T)
        values = x[..., *in_bounds_indices]
        if step.op_type == "MaxPool":
            if values.shape[-1] == 0:
                return None
            y[..., *position] = values.max(-1)
            flat = np.ravel_multi_index(in_bounds_indices, sizes, order="F" if step.get("storage_order") else "C")
            indices[..., *position] = planes + flat[values.argmax(-1)]
        elif step.op_type == "LpPool":
            y[..., *position] = np.linalg.norm(values, step.get("p", 2), -1)
        else:
            count = (
                np.all(kernel_offsets < sizes + after, 1).sum() if step.get("count_include_pad") else values.shape[-1]
            )
            y[..., *position] = values.sum(-1) / count
    return [y, indices]


def compute_conv_transpose(step):
    x, weight, bias = (None if item is None else item.astype(np.float64) for item in step.inputs[:3])
    sizes, kernel, groups = np.array(x.shape[2:]), np.array(weight.shape[2:]), step.get("group", 1)
    strides, dilations = get_per_axis_attribute(step, "strides", 1), get_per_axis_attribute(step, "dilations", 1)
    full_sizes = strides * (sizes - 1) + get_per_axis_attribute(step, "output_padding", 0) + compute_kernel_extent(step)
    before, after = np.split(get_per_axis_attribute(step, "pads", 0, 2), 2)
    counts = full_sizes - before - after
    if step.get("output_shape") or has_same_padding(step):
        counts = np.array(step.get("output_shape", sizes * strides))
        before = compute_begin_pads(step, full_sizes - counts)
    y = np.zeros([len(x), groups, weight.shape[1], *np.maximum(full_sizes, counts)])
    x = x.reshape(len(x), groups, len(weight) // groups, *sizes)
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    for tap in np.ndindex(*kernel):
        indices = map(slice, tap * dilations, tap * dilations + (sizes - 1) * strides + 1, strides)
        y[..., *indices] += np.einsum("ngc...,gcm->ngm...", x, weight[..., *tap])
    y = y[..., *map(slice, before, before + counts)].reshape(len(x), groups * weight.shape[2], *counts)
    return [y if bias is None else y + bias.reshape(-1, *[1] * len(sizes))]


def split_heads(step, index, heads, past=None):
    x = step.inputs[index].astype(np.float64)
    x = x.reshape(*x.shape[:2], step.get(heads), -1).swapaxes(1, 2) if x.ndim == 3 else x
    return x if past is None else np.concatenate([past.astype(np.float64), x], 2)


def compute_attention_scores(step):
    """Returns the scaled, capped, masked and softmax scores, as specified in ONNX 1.24."""
    mask, past, _, lengths = step.inputs[3:7]
    query, key = split_heads(step, 0, "q_num_heads"), split_heads(step, 1, "kv_num_heads", past)
    rows, columns = np.arange(query.shape[2])[:, None], np.arange(key.shape[2])
    scaled = (
        query @ key.repeat(query.shape[1] // key.shape[1], 1).swapaxes(2, 3) * step.get("scale", query.shape[3] ** -0.5)
    )
    masked = capped = cap * np.tanh(scaled / cap) if (cap := step.get("softcap")) else scaled
    if mask is not None:
        masked = masked + (np.where(mask, 0, -np.inf) if mask.dtype.kind == "b" else mask.astype(np.float64))
    offset = 0 if past is None else past.shape[2]
    if lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        masked, offset = np.where(columns < lengths, masked, -np.inf), lengths - len(rows)
    if step.get("is_causal"):
        masked = np.where(columns <= rows + offset, masked, -np.inf)
    weights = np.exp(masked - masked.max(-1, keepdims=True))
    return scaled, capped, masked, np.nan_to_num(weights / weights.sum(-1, keepdims=True))


def compute_attention(step):
    key, value = (split_heads(step, index, "kv_num_heads", step.inputs[index + 3]) for index in (1, 2))
    scores = compute_attention_scores(step)
    y = scores[3] @ value.repeat(scores[3].shape[1] // value.shape[1], 1)
    y = y.swapaxes(1, 2).reshape(*step.x.shape[:2], -1) if step.x.ndim == 3 else y
    return [y, key, value, scores[step.get("qk_matmul_output_mode", 0)]]


def compute_resized_axes(step):
    """Returns (axis, output size, exact scale) for each resized axis."""
    axes = step.get("axes", range(step.x.ndim))
    input_size = [step.x.shape[axis] for axis in axes]
    if (sizes := step.inputs[3]) is None:
        scale_factors = np.float32(step.get("scales") or step.inputs[2 if step.opset >= 11 else 1])
        return zip(
            axes,
            (scale_factors * np.float32(input_size)).astype(int).tolist(),
            map(Fraction, scale_factors.tolist()),
            strict=True,
        )
    scales = [*map(Fraction, sizes.tolist(), input_size)]
    if policy := step.get("keep_aspect_ratio_policy"):
        scales = [(min if policy == "not_larger" else max)(scales)] * len(scales)
    return zip(
        axes, [int(size * scale + 0.5) for size, scale in zip(input_size, scales, strict=True)], scales, strict=True
    )


def compute_source_positions(step):
    """Yields (axis, scale, input coordinate of each output element) for each resized axis."""
    mode = step.get("coordinate_transformation_mode", "half_pixel" if step.opset >= 11 else "asymmetric")
    for index, (axis, output_size, scale) in enumerate(compute_resized_axes(step)):
        input_size, one_half, indices = (
            step.x.shape[axis],
            Fraction(1, 2),
            np.array([*map(Fraction, range(output_size))]),
        )
        shift = 0 if mode == "asymmetric" else one_half
        quotients = (indices + shift) / scale
        if step.inputs[3] is None and step.get("mode", "nearest") == "nearest":  # computed in the dtype of `scales`
            quotients = np.array([*map(Fraction, quotients.astype(np.float32).tolist())])
        positions = quotients - shift
        if mode == "half_pixel_symmetric":
            positions += one_half * input_size * (1 - output_size / (input_size * scale))
        elif mode == "align_corners" or (mode == "pytorch_half_pixel" and output_size == 1):
            positions = indices * (input_size - 1) / max(output_size - 1, 1)
        elif mode == "tf_crop_and_resize":
            start, end = map(Fraction, step.inputs[1].reshape(2, -1)[:, index].tolist())
            positions = (
                start + (indices / (output_size - 1) if output_size > 1 else indices + one_half) * (end - start)
            ) * (input_size - 1)
        yield axis, scale, positions


def compute_resampling_weights(step, size, scale, positions):
    """Returns the interpolation matrix, of shape [output size, input size]."""
    if step.get("mode", "nearest") == "nearest":
        round_position = {
            "round_prefer_floor": lambda position: math.ceil(position - Fraction(1, 2)),
            "round_prefer_ceil": lambda position: math.floor(position + Fraction(1, 2)),
            "floor": math.floor,
            "ceil": math.ceil,
        }[step.get("nearest_mode", "round_prefer_floor" if step.opset >= 11 else "floor")]
        return np.eye(size)[np.clip([*map(round_position, positions)], 0, size - 1).astype(int)]
    kernel_offsets, a = np.arange(-3 * size - 3, 4 * size + 3), step.get("cubic_coeff_a", -0.75)
    distances = np.abs(kernel_offsets - positions.astype(float)[:, None]) * float(
        min(scale, 1) if step.get("antialias") else 1
    )
    cubic = np.where(
        distances <= 1,
        (a + 2) * distances**3 - (a + 3) * distances**2 + 1,
        a * (distances**3 - 5 * distances**2 + 8 * distances - 4),
    ) * (distances < 2)
    weights = cubic if step.get("mode") == "cubic" else np.maximum(1 - distances, 0)
    if step.get("exclude_outside"):
        weights *= (kernel_offsets >= 0) & (kernel_offsets < size)
    return np.nan_to_num(weights / weights.sum(1, keepdims=True)) @ np.eye(size)[kernel_offsets.clip(0, size - 1)]


def compute_resize(step):
    y, is_out_of_bounds = step.x.astype(np.float64), np.False_
    for axis, scale, positions in compute_source_positions(step):
        size = step.x.shape[axis]
        y = np.moveaxis(np.tensordot(compute_resampling_weights(step, size, scale, positions), y, (1, axis)), 0, axis)
        is_out_of_bounds = is_out_of_bounds | ((positions < 0) | (positions > size - 1)).reshape(
            -1, *[1] * (y.ndim - 1 - axis)
        )
    is_cropped = step.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return [np.where(is_out_of_bounds & is_cropped, step.get("extrapolation_value", 0), y)]


def compute_mean_variance(step):
    x, axes = step.x.astype(np.float64), tuple(step.get("axes", [0, 2, 3]))
    return [(x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + 1e-9)]


def compute_one_hot(step):
    indices, depth, values = step.x.astype(int), int(step.inputs[1]), step.inputs[2]
    is_hot = np.where(indices < 0, indices + depth, indices)[..., None] == np.arange(depth)
    return [np.moveaxis(values[is_hot.astype(int)], -1, step.get("axis", -1))]


def compute_tensor_scatter(step):
    """Wraps only the sequence index. onnx.reference also wraps the batch index."""
    cache, update = (np.moveaxis(item, step.get("axis", -2), 1).copy() for item in step.inputs[:2])
    for row, start in enumerate([0] * len(cache) if step.inputs[2] is None else step.inputs[2]):
        cache[row, (start + np.arange(update.shape[1])) % cache.shape[1]] = update[row]
    return [np.moveaxis(cache, 1, step.get("axis", -2))]


def compute_skip_sum(step):
    return step.x.astype(np.float64) + step.inputs[1] + (0 if step.inputs[4] is None else step.inputs[4])


def compute_skip_norm(step):
    centred = compute_skip_sum(step) - compute_skip_sum(step).mean(-1, keepdims=True)
    scaled = centred / np.sqrt(centred.var(-1, keepdims=True) + step.get("epsilon", 1e-12)) * step.inputs[2]
    return [scaled if step.inputs[3] is None else scaled + step.inputs[3]]


NUMPY_ORACLES = {
    "TensorScatter": compute_tensor_scatter,
    "SkipLayerNormalization": compute_skip_norm,
    "Resize": compute_resize,
    "Upsample": compute_resize,
    "MeanVarianceNormalization": compute_mean_variance,
    "OneHot": compute_one_hot,
    "MaxPool": compute_pool,
    "AveragePool": compute_pool,
    "LpPool": compute_pool,
    "ConvTranspose": compute_conv_transpose,
    "Attention": compute_attention,
    **ATTENTION_ORACLES,
    **CONTRIB_ORACLES,
}
