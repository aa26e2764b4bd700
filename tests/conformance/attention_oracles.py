"""ONNX Runtime's attention operators in NumPy, for the forms that its CPU kernels lack. Each takes a Step."""

import numpy as np

LOWEST_FLOAT32 = float(np.finfo(np.float32).min)


def get_inputs(step, count):
    """Returns the first `count` inputs, with floats in float64 and None for an absent input."""
    inputs = (step.inputs + [None] * count)[:count]
    return [x.astype(np.float64) if x is not None and x.dtype.kind == "f" else x for x in inputs]


def split_heads(x, head_count):
    return x.reshape(*x.shape[:2], head_count, x.shape[2] // head_count).swapaxes(1, 2)


def merge_heads(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rms_norm(x, scale, epsilon):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * scale


def rotate_pairs(x, rotations, is_interleaved):
    """Multiplies each pair of features, as a complex number, by an element of `rotations`."""
    pairs = np.arange(rotations.shape[-1])
    real, imaginary = (2 * pairs, 2 * pairs + 1) if is_interleaved else (pairs, pairs + len(pairs))
    product, result = (x[..., real] + 1j * x[..., imaginary]) * rotations, x.copy()
    result[..., real], result[..., imaginary] = product.real, product.imag
    return result


def compute_scores(step, query, key):
    return query @ key.swapaxes(-1, -2) * (step.get("scale") or query.shape[-1] ** -0.5)


def softmax(scores, sink=-np.inf):
    maximum = np.maximum(scores.max(-1, keepdims=True), sink)
    weights = np.exp(scores - maximum)
    return weights / (weights.sum(-1, keepdims=True) + np.exp(sink - maximum))


def expand_key_mask(mask, batch_size, query_count, key_count):
    if mask is None or (mask.shape[1:] == (1,) and key_count > 1):
        return np.array(True)
    if mask.ndim > 1:
        rows = mask[:, 0, key_count - query_count : key_count, :key_count] if mask.ndim == 4 else mask
        return rows.reshape(batch_size, 1, -1, key_count) > 0
    starts = mask[batch_size:, None] if len(mask) == 2 * batch_size else 0
    return ((starts <= np.arange(key_count)) & (np.arange(key_count) < mask[:batch_size, None]))[:, None, None]


def attend_with_cache(step, heads, mask, bias, past, past_length=None, indirection=None):
    """Returns the output, the present key and value, and the biased scores."""
    query, sequences, presents = heads[0], [], []
    for current, cache in zip(heads[1:], past, strict=True):
        cache = current[:, :, :0] if cache is None else cache
        length = cache.shape[2] if past_length is None else past_length.item()
        history = cache[:, :, :length].copy()
        for batch_index, beam, position in (
            np.ndindex(*indirection.shape[:2], length) if indirection is not None else []
        ):
            first_beam = batch_index * indirection.shape[1]
            history[first_beam + beam, :, position] = cache[
                first_beam + indirection[batch_index, beam, position], :, position
            ]
        sequences.append(np.concatenate([history, current], 2))
        presents.append(np.concatenate([cache[:, :, :length], current, cache[:, :, length + current.shape[2] :]], 2))
    query_count, key_count = query.shape[2], sequences[0].shape[2]
    is_kept = expand_key_mask(mask, len(query), query_count, key_count)
    mask_bias = np.where(is_kept, 0, step.get("mask_filter_value", -10000))
    if step.get("unidirectional") and query_count > 1:
        mask_bias = np.where(np.tri(query_count, key_count, length, bool), mask_bias, LOWEST_FLOAT32)
    scores = compute_scores(step, query, sequences[0]) + (mask_bias + (0 if bias is None else bias))
    return [merge_heads(softmax(scores) @ sequences[1]), *presents, scores]


def split_projection(step, projection):
    sizes = step.get("qkv_hidden_sizes", [projection.shape[-1] // 3] * 3)
    return [split_heads(part, step.get("num_heads")) for part in np.split(projection, np.cumsum(sizes[:2]), -1)]


def compute_self_attention_outputs(step):
    if step.op_type == "QAttention":
        x, weight, bias, x_scale, weight_scale, mask, *zero_points, past = get_inputs(step, 9)
        x_zero_point, weight_zero_point = (0.0 if zero is None else zero.astype(float) for zero in zero_points)
        x, weight = (x - x_zero_point) * x_scale, (weight - weight_zero_point) * weight_scale
        attention_bias = past_length = None
    else:
        x, weight, bias, mask, past, attention_bias, past_length = get_inputs(step, 7)
    heads = split_projection(step, x @ weight + bias)
    if step.get("do_rotary"):
        offset = 0 if past is None else past.shape[3] if past_length is None else past_length.item()
        width = step.get("rotary_embedding_dim", heads[0].shape[3])
        angles = np.outer(offset + np.arange(x.shape[1]), 10000 ** (-np.arange(0, width, 2) / width))
        heads[:2] = (rotate_pairs(operand, np.exp(1j * angles), False) for operand in heads[:2])
    return attend_with_cache(step, heads, mask, attention_bias, [None] * 2 if past is None else past, past_length)


def compute_self_attention(step):
    y, *present, _ = compute_self_attention_outputs(step)
    return [y, np.stack(present)] if len(step.node.output) == 2 else [y]


def split_multi_head_operands(step, query, key, value, bias):
    if key is None:
        query, key, value = (x.reshape(*x.shape[:2], -1) for x in np.moveaxis(query, 3, 0))
    elif value is None:
        key, value = (x.reshape(*x.shape[:2], -1) for x in np.moveaxis(key, 3, 0))
    biases = [0] * 3 if bias is None else np.split(bias, [query.shape[2], 2 * query.shape[2]])
    return [
        x if x.ndim == 4 else split_heads(x + part, step.get("num_heads"))
        for x, part in zip((query, key, value), biases, strict=True)
    ]


def compute_multi_head_outputs(step):
    if step.op_type == "MultiHeadAttention":
        query, key, value, bias, mask, attention_bias, *past, past_length, indirection = get_inputs(step, 10)
    else:
        query, key, value, mask, attention_bias, *past, past_length, _, indirection, bias = get_inputs(step, 11)
    heads = split_multi_head_operands(step, query, key, value, bias)
    return attend_with_cache(step, heads, mask, attention_bias, past, past_length, indirection)


def compute_packed_attention(step):
    *operands, _, cumulative_lengths, bias = get_inputs(step, 6 if step.op_type == "PackedAttention" else 7)
    results = []
    for batch_index, (start, end) in enumerate(zip(cumulative_lengths, cumulative_lengths[1:], strict=False)):
        if step.op_type == "PackedAttention":
            heads = split_projection(step, operands[0][None, start:end] @ operands[1] + operands[2])
        else:
            tokens = (None if x is None else x[None, start:end] for x in operands[:3])
            heads = split_multi_head_operands(step, *tokens, operands[3])
        entry_bias = None if bias is None else bias[batch_index % len(bias), :, : end - start, : end - start]
        results.append(attend_with_cache(step, heads, None, entry_bias, [None] * 2)[0][0])
    return [np.concatenate(results)]


def compute_remove_padding(step):
    x, lengths = get_inputs(step, 2)
    is_real = np.arange(x.shape[1]) < lengths[:, None]
    offsets = np.concatenate([np.flatnonzero(is_real), np.flatnonzero(~is_real)]).reshape(is_real.shape)
    return [x[is_real], offsets, np.cumsum([0, *lengths]), lengths.max(keepdims=True)]


def compute_restore_padding(step):
    tokens, offsets = get_inputs(step, 2)
    result = np.zeros((offsets.size, tokens.shape[1]))
    result[offsets.ravel()[: len(tokens)]] = tokens
    return [result.reshape(*offsets.shape, -1)]


def split_grouped_operands(step, query, key, value):
    counts = [step.get("num_heads"), step.get("kv_num_heads"), step.get("kv_num_heads")]
    if key is None:
        return np.split(split_heads(query, sum(counts)), np.cumsum(counts[:2]), 1)
    return [split_heads(x, count) for x, count in zip((query, key, value), counts, strict=True)]


def update_cache_entry(step, cache, current, past_length, length, total_length):
    """Returns every position of one sequence, and its present cache. A sliding cache is updated token by token."""
    if not step.get("sliding_window_cache"):
        sequence = np.concatenate([cache[:, :past_length], current], 1)
        padding = max(total_length, cache.shape[1]) - sequence.shape[1]
        return sequence[:, :length], np.pad(sequence, [(0, 0), (0, padding), (0, 0)])
    resident_positions, sequence = [], np.zeros((len(cache), length, cache.shape[2]))
    for position in range(length):
        if position == past_length:
            sequence[:, resident_positions] = cache[:, : len(resident_positions)]
        resident_positions.append(position)
        if len(resident_positions) > cache.shape[1]:
            del resident_positions[: -step.get("local_window_size")]
    sequence[:, past_length:] = current
    return sequence, np.pad(
        sequence[:, resident_positions], [(0, 0), (0, cache.shape[1] - len(resident_positions)), (0, 0)]
    )


def attend_by_entry(step, heads, past, lengths, total_length, tables, position_ids=None, bias=None, sink=-np.inf):
    """Returns the outputs of GroupQueryAttention. `bias` broadcasts to [batch, heads, queries, total_length]."""
    batch_size, head_count, query_count, _ = heads[0].shape
    is_prompt, entries = total_length == query_count, []
    bias = np.broadcast_to(0 if bias is None else bias, (batch_size, head_count, query_count, total_length))
    for batch_index, length in enumerate(lengths):
        query, key, value = (x[batch_index] for x in heads)
        positions = rotary_positions = np.arange(query_count) + (0 if is_prompt else length - query_count)
        if position_ids is not None:
            rotary_positions = position_ids[0, 0] + positions if is_prompt else position_ids[batch_index]
        if step.get("do_rotary"):
            rotations = (tables[0] + 1j * tables[1])[rotary_positions]
            query, key = (
                rotate_pairs(x, rotations[: x.shape[1]], step.get("rotary_interleaved")) for x in (query, key)
            )
        past_length = positions[0] if key.size else length
        (key, present_key), (value, present_value) = (
            update_cache_entry(
                step, x[:, :0] if cache is None else cache[batch_index], x, past_length, length, total_length
            )
            for x, cache in zip((key, value), past, strict=True)
        )
        key, value = (x.repeat(head_count // len(x), 0) for x in (key, value))
        scores = compute_scores(step, query, key)
        if softcap := step.get("softcap"):
            scores = softcap * np.tanh(scores / softcap)
        distances = positions[:, None] - np.arange(length)
        is_visible = ((distances >= 0) | (not step.get("causal", 1))) & (
            distances < step.get("local_window_size", np.inf)
        )
        scores = np.where(is_visible, scores + bias[batch_index, ..., :length], -np.inf)
        weights = softmax(scores, sink)
        y, score_output = weights @ value, np.where(is_visible, scores if step.get("qk_output") == 1 else weights, 0)
        for rows in (y, score_output):
            rows[np.isnan(rows) & (positions >= length)[:, None]] = 0
        entries.append(
            (y, present_key, present_value, np.pad(score_output, [(0, 0), (0, 0), (0, total_length - length)]))
        )
    y, *other_outputs = map(np.stack, zip(*entries, strict=True))
    return [merge_heads(y), *other_outputs]


def compute_group_query_attention(step):
    inputs = get_inputs(step, 16)
    heads = split_grouped_operands(step, *inputs[:3])
    if inputs[14] is not None:
        heads[:2] = (rms_norm(heads[index], inputs[14 + index], step.get("qk_norm_epsilon", 1e-6)) for index in (0, 1))
    sink = 0 if step.get("smooth_softmax") == 1 else -np.inf
    sink = sink if inputs[11] is None else inputs[11][:, None, None]
    return attend_by_entry(step, heads, inputs[3:5], inputs[5] + 1, inputs[6].item(), inputs[7:9], *inputs[9:11], sink)


def compute_sparse_attention(step):
    query, key, value, *past, row_offsets, columns, total_length, lengths, cosines, sines = get_inputs(step, 11)
    heads, block_size = split_grouped_operands(step, query, key, value), step.get("sparse_block_size")
    query_count = query.shape[1]
    bias = np.zeros((*heads[0].shape[:3], total_length))
    for batch_index, head, query_index in np.ndindex(bias.shape[:3]):
        layout = head % len(columns)
        row = (query_index + (0 if total_length == query_count else lengths[batch_index] - query_count)) // block_size
        blocks = columns[layout, row_offsets[layout, row] : row_offsets[layout, row + 1]]
        bias[batch_index, head, query_index, ~np.isin(np.arange(total_length) // block_size, blocks)] = -np.inf
    return attend_by_entry(step, heads, past, lengths, total_length.item(), (cosines, sines), bias=bias)


def compute_multimodal_rotary_embedding(step):
    x, positions, cosines, sines = get_inputs(step, 4)
    rotations, sections = (cosines + 1j * sines)[positions] * step.get("scale", 1), step.get("mrope_section")
    for stream in (1, 2):
        start = sum(sections[:stream])
        pairs = (
            slice(stream, 3 * sections[stream], 3)
            if step.get("mrope_layout")
            else slice(start, start + sections[stream])
        )
        rotations[0, ..., pairs] = rotations[stream, ..., pairs]
    heads = x if x.ndim == 4 else split_heads(x, step.get("num_heads"))
    y = rotate_pairs(heads, rotations[0][:, None], step.get("interleaved"))
    return [y if x.ndim == 4 else merge_heads(y)]


def compute_relative_position_bias(step):
    table, query_count, key_count = get_inputs(step, 3)
    offsets = np.arange(key_count) - np.arange(query_count)[:, None]
    is_bidirectional = bool(step.get("is_bidirectional"))
    bucket_count = len(table) // (1 + is_bidirectional)
    exact_count = bucket_count // 2
    bucket_starts = [*range(exact_count), *np.geomspace(exact_count, step.get("max_distance"), exact_count + 1)[:-1]]
    buckets = (
        np.searchsorted(bucket_starts, np.abs(offsets) if is_bidirectional else np.maximum(-offsets, 0), "right") - 1
    )
    return [table.reshape(1, -1, len(table))[..., buckets + is_bidirectional * (offsets > 0) * bucket_count]]


def compute_gated_norm(step):
    x, scale, gate = get_inputs(step, 3)
    y = rms_norm(x.reshape(-1, len(scale)), scale, step.get("epsilon", 1e-5)).reshape(x.shape) * sigmoid(gate)
    return [y if step.get("activation") == "sigmoid" else y * gate]


def compute_linear_attention_gate(step):
    decay_logits, bias, scale, update_logits = get_inputs(step, 4)
    return [scale * np.logaddexp(decay_logits + bias, 0), None if update_logits is None else sigmoid(update_logits)]


def compute_linear_attention(step):
    query, key, value, state, decay, update_rate = get_inputs(step, 6)
    query, value = split_heads(query, step.get("q_num_heads")), split_heads(value, step.get("kv_num_heads"))
    head_count, key_size = value.shape[1], query.shape[3]
    output_head_count = max(head_count, query.shape[1])
    key = split_heads(key, key.shape[2] // key_size)
    key, query = key.repeat(head_count // key.shape[1], 1), query.repeat(output_head_count // query.shape[1], 1)
    state, rows = 0 if state is None else state, []
    for position in range(query.shape[2]):
        if decay is not None:
            state = state * np.exp(decay[:, position].reshape(len(query), head_count, -1, 1))
        rate = 1 if update_rate is None else update_rate[:, position, :, None, None]
        column = key[:, :, position, :, None]
        retrieved = 0 if update_rate is None else (column * state).sum(2, keepdims=True)
        state = state + rate * column * (value[:, :, position, None] - retrieved)
        rows.append(query[:, :, position, None] @ state.repeat(output_head_count // head_count, 1))
    return [merge_heads(np.concatenate(rows, 2)) * (step.get("scale") or key_size**-0.5), state]


def compute_causal_convolution(step):
    def swap_layout(tensor):
        return tensor.swapaxes(1, 2) if step.get("channels_last") else tensor

    x, weight, bias, state = get_inputs(step, 4)
    x, dilation = swap_layout(x), step.get("dilation", 1)
    state = np.zeros((*x.shape[:2], (weight.shape[2] - 1) * dilation)) if state is None else swap_layout(state)
    history = np.concatenate([state, x], 2)
    y = sum(weight[:, :, tap] * history[:, :, tap * dilation :][:, :, : x.shape[2]] for tap in range(weight.shape[2]))
    y = y if bias is None else y + bias[:, None]
    return [
        swap_layout(y * sigmoid(y) if step.get("activation") == "silu" else y),
        swap_layout(history[:, :, x.shape[2] :]),
    ]


ATTENTION_ORACLES = {
    "com.microsoft.Attention": compute_self_attention,
    "QAttention": compute_self_attention,
    "MultiHeadAttention": compute_multi_head_outputs,
    "DecoderMaskedMultiHeadAttention": compute_multi_head_outputs,
    "PackedAttention": compute_packed_attention,
    "PackedMultiHeadAttention": compute_packed_attention,
    "RemovePadding": compute_remove_padding,
    "RestorePadding": compute_restore_padding,
    "GroupQueryAttention": compute_group_query_attention,
    "SparseAttention": compute_sparse_attention,
    "MRotaryEmbedding": compute_multimodal_rotary_embedding,
    "RelativePositionBias": compute_relative_position_bias,
    "GatedRMSNorm": compute_gated_norm,
    "LinearAttentionGate": compute_linear_attention_gate,
    "LinearAttention": compute_linear_attention,
    "CausalConvWithState": compute_causal_convolution,
}
