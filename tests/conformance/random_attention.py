"""Generators of random nodes for ONNX Runtime's attention operators. attention_oracles.py has their formulas."""

import numpy as np
from random_graphs import MICROSOFT_DOMAIN, make_call, register_generator

ATTENTION_OPERATORS = []
LOWEST_FLOAT32 = float(np.finfo(np.float32).min)


def register_attention_generator(op_types):
    """Registers generate(graph, x), where `x` is a non-empty tensor [batch, positions, features]."""
    qualified_op_types = [f"{MICROSOFT_DOMAIN}.{op_type}" for op_type in op_types.split()]
    ATTENTION_OPERATORS.extend(qualified_op_types)
    register = register_generator(" ".join(qualified_op_types), (3, 3), empty=False)
    return lambda generate: register(lambda graph, x: x.size and x.shape[0] <= 4 and generate(graph, x))


def draw_floats(graph, *shape):
    """Returns a previous result or new values, which are small enough for a well-conditioned softmax."""
    x = graph.draw_like(np.zeros((), np.float32), shape)
    return x if np.abs(x).max(initial=0) < 5 else graph.draw_uniform(shape, -2, 2)


def draw_int32(graph, shape, low, high):
    return graph.draw_int_tensor(shape, low, high, np.int32)


def draw_key_mask(graph, batch_size, query_count, key_count, forms):
    lengths = draw_int32(graph, [batch_size], int(graph.draw_bool(0.9)), key_count)
    query_offsets, key_offsets = np.arange(batch_size + 1) * query_count, np.cumsum([0, *lengths])
    masks = {
        "lengths": lengths,
        "ends_and_starts": np.concatenate([lengths, draw_int32(graph, [batch_size], 0, key_count // 2)]),
        "cumulative": np.concatenate([lengths, query_offsets, key_offsets]).astype(np.int32),
        "keys": np.minimum(draw_int32(graph, [batch_size, key_count], 0, 3), 1),
        "broadcast": draw_int32(graph, [graph.choose_one(1, batch_size) if key_count > 1 else batch_size, 1], 0, 1),
        "queries_and_keys": np.minimum(draw_int32(graph, [batch_size, query_count, key_count], 0, 3), 1),
        "square": np.minimum(draw_int32(graph, [batch_size, 1, key_count + 2, key_count + 2], 0, 3), 1),
    }
    return graph.draw_optional(masks[graph.choose_one(*forms.split())], 0.7)


def draw_attention_bias(graph, batch_size, head_count, query_count, key_count):
    bias = graph.draw_uniform(
        [graph.choose_one(1, batch_size), graph.choose_one(1, head_count), query_count, key_count], -2, 2
    )
    if graph.draw_bool(0.3):
        bias[graph.numpy_rng.random(bias.shape) < 0.4] = -np.inf
    return graph.draw_optional(bias, 0.4)


def draw_mask_attributes(graph):
    return {
        "scale": graph.draw_float(0.1, 0.5),
        "mask_filter_value": graph.choose_one(None, None, -3.0, -1e9, LOWEST_FLOAT32),
    }


def draw_projection(graph, input_size, output_size):
    limit = input_size**-0.5
    return graph.draw_uniform([input_size, output_size], -limit, limit), draw_floats(graph, output_size)


@register_attention_generator("Attention QAttention")
def generate_self_attention(graph, x):
    batch_size, query_count, input_size = x.shape
    is_quantised = graph.op_type.endswith("QAttention")
    head_count, head_size, past_length = graph.draw_int(1, 3), 2 * graph.draw_int(1, 3), graph.choose_one(0, 0, 1, 3)
    sizes = [head_count * head_size] * 3
    attributes = draw_mask_attributes(graph) | {"num_heads": head_count, "unidirectional": graph.draw_flag()}
    key_count = past_length + query_count
    forms = "lengths ends_and_starts cumulative keys keys broadcast queries_and_keys"
    if not is_quantised and not attributes["unidirectional"]:
        forms += " square"
    mask = draw_key_mask(graph, batch_size, query_count, key_count, forms)
    shares_buffer = not is_quantised and past_length and graph.draw_bool(0.2)
    past_shape = [2, batch_size, head_count, key_count + 2 if shares_buffer else past_length, head_size]
    past = draw_floats(graph, *past_shape) if past_length else None
    attributes["outputs"] = 2 if past_length else graph.draw_int(1, 2)
    if is_quantised:
        # With at most 6 bits, no pair of products saturates a 16-bit sum.
        weight_type, low = graph.choose_one((np.int8, -30), (np.uint8, 0))
        parameter_shape = graph.choose_one([], [sum(sizes)])
        return make_call(
            graph.draw_int_tensor(x.shape, 0, 255, np.uint8),
            graph.draw_int_tensor([input_size, sum(sizes)], low, low + 60, weight_type),
            draw_floats(graph, sum(sizes)),
            graph.draw_uniform([], 0.003, 0.01),
            graph.draw_uniform(parameter_shape, 0.003, 0.02 * input_size**-0.5 + 0.003),
            mask,
            graph.draw_optional(graph.draw_int_tensor([], 100, 150, np.uint8), 0.8),
            graph.draw_optional(graph.draw_int_tensor(parameter_shape, low + 20, low + 40, weight_type), 0.8),
            past,
            **attributes,
        )
    if attributes["outputs"] == 1 and graph.draw_bool(0.3):
        sizes[2] += head_count
        attributes["qkv_hidden_sizes"] = sizes
    elif graph.draw_bool(0.1):
        attributes |= {"do_rotary": 1, "rotary_embedding_dim": graph.draw_optional(2)}
    return make_call(
        draw_floats(graph, *x.shape),
        *draw_projection(graph, input_size, sum(sizes)),
        mask,
        past,
        None if past_length else draw_attention_bias(graph, batch_size, head_count, query_count, key_count),
        np.array([past_length], np.int32) if shares_buffer else None,
        past_present_share_buffer=1 if shares_buffer else None,
        **attributes,
    )


def draw_beam_step(graph, batch_size, head_count, head_size):
    """Returns the query, key, value, past key, past value, past length and cache indirection of one decoding step."""
    beam_count, past_length = graph.draw_int(1, 3), graph.draw_int(1, 4)
    capacity = past_length + graph.draw_int(1, 3)
    return (
        *(draw_floats(graph, batch_size * beam_count, 1, head_count * head_size) for _ in range(3)),
        *(draw_floats(graph, batch_size * beam_count, head_count, capacity, head_size) for _ in range(2)),
        np.array([past_length], np.int32),
        draw_int32(graph, [batch_size, beam_count, capacity], 0, beam_count - 1),
    )


@register_attention_generator("MultiHeadAttention")
def generate_multi_head_attention(graph, x):
    batch_size, query_count, hidden_size = x.shape
    head_count = int(np.gcd(hidden_size, graph.draw_int(1, 4)))
    head_size, new_key_count = hidden_size // head_count, graph.choose_one(query_count, graph.draw_int(1, 5))
    attributes = draw_mask_attributes(graph) | {"num_heads": head_count}
    form = graph.choose_one(*["separate"] * 6, *["past"] * 4, "cached", "cached", "beams", "packed_kv", "packed_qkv")
    bias, past, past_length = draw_floats(graph, 3 * hidden_size), [None, None], 0
    operands = [
        draw_floats(graph, *x.shape),
        *(draw_floats(graph, batch_size, new_key_count, hidden_size) for _ in "kv"),
    ]
    attributes["outputs"] = graph.choose_one(1, 3, 4)
    if form == "beams":
        *operands, past_key, past_value, length, indirection = draw_beam_step(graph, batch_size, head_count, head_size)
        mask = draw_key_mask(graph, len(past_key), 1, length[0] + 1, "keys")
        attributes["outputs"] = graph.draw_int(3, 4)
        return make_call(*operands, bias, mask, None, past_key, past_value, length, indirection, **attributes)
    if form == "past":
        past_length, attributes["outputs"] = graph.draw_int(1, 3), graph.draw_int(3, 4)
        past = [draw_floats(graph, batch_size, head_count, past_length, head_size) for _ in "kv"]
    elif form == "cached":
        operands[1:] = (draw_floats(graph, batch_size, head_count, new_key_count, head_size) for _ in "kv")
    elif form == "packed_kv":
        operands[1:], bias = [draw_floats(graph, batch_size, new_key_count, head_count, 2, head_size), None], None
    elif form == "packed_qkv":
        operands = [draw_floats(graph, batch_size, query_count, head_count, 3, head_size), None, None]
        new_key_count = query_count
    elif graph.draw_bool(0.3):
        operands[2] = draw_floats(graph, batch_size, new_key_count, hidden_size + head_count)
        bias = draw_floats(graph, 3 * hidden_size + head_count)
    key_count = past_length + new_key_count
    return make_call(
        *operands,
        graph.draw_optional(bias),
        draw_key_mask(graph, batch_size, query_count, key_count, "lengths cumulative keys keys queries_and_keys"),
        draw_attention_bias(graph, batch_size, head_count, query_count, key_count),
        *past,
        unidirectional=graph.draw_flag() if new_key_count == query_count else None,
        **attributes,
    )


@register_attention_generator("DecoderMaskedMultiHeadAttention")
def generate_decoder_masked_attention(graph, x):
    head_count, head_size = graph.draw_int(1, 3), x.shape[2]
    *operands, past_key, past_value, length, indirection = draw_beam_step(graph, len(x), head_count, head_size)
    bias = graph.draw_optional(draw_floats(graph, 3 * head_count * head_size))
    attributes = draw_mask_attributes(graph) | {"num_heads": head_count}
    if graph.draw_bool(0.25):  # cross attention
        mask = draw_key_mask(graph, len(past_key), 1, past_key.shape[2], "keys")
        return make_call(operands[0], past_key, past_value, mask, *[None] * 6, bias, **attributes)
    beams = [np.array(indirection.shape[1:2], np.int32), indirection] if graph.draw_bool() else [None, None]
    has_scores = graph.draw_bool()
    return make_call(
        *operands,
        draw_key_mask(graph, len(past_key), 1, length[0] + 1, "keys"),
        draw_attention_bias(graph, 1, head_count, 1, length[0] + 1),
        past_key,
        past_value,
        length,
        *beams,
        bias,
        outputs=3 + has_scores,
        output_qk=int(has_scores),
        past_present_share_buffer=1,
        **attributes,
    )


def draw_grouped_operands(graph, x, is_prompt):
    """Returns the query, key and value, the length of each sequence, the total length and the attributes."""
    kv_head_count, head_size = graph.draw_int(1, 2), graph.choose_one(16, 16, 32)
    head_count = kv_head_count * graph.draw_int(1, 3)
    batch_size, query_count = x.shape[:2] if is_prompt else graph.choose_one((len(x), 1), (1, x.shape[1]))
    total_length = query_count if is_prompt else query_count + graph.draw_int(1, 9)
    min_length = (1 if graph.draw_bool(0.3) else total_length) if is_prompt else query_count
    lengths = draw_int32(graph, [batch_size], min_length, total_length)
    lengths[graph.draw_int(0, batch_size - 1)] = total_length
    head_counts = [head_count, kv_head_count, kv_head_count]
    if graph.draw_bool(0.3):
        operands = [draw_floats(graph, batch_size, query_count, sum(head_counts) * head_size), None, None]
    else:
        operands = [draw_floats(graph, batch_size, query_count, count * head_size) for count in head_counts]
    attributes = {"num_heads": head_count, "kv_num_heads": kv_head_count, "scale": graph.draw_float(0.05, 0.3)}
    return operands, lengths, total_length, head_size, attributes


def draw_rotary_tables(graph, attributes, position_count, head_size):
    if graph.draw_bool(0.4):
        return None, None
    attributes |= {"do_rotary": 1, "rotary_interleaved": graph.draw_flag()}
    angles = graph.draw_uniform([position_count, graph.choose_one(8, head_size // 2)], -3, 3)
    return np.cos(angles), np.sin(angles)


@register_attention_generator("GroupQueryAttention")
def generate_group_query_attention(graph, x):
    is_prompt = graph.draw_bool()
    operands, lengths, total_length, head_size, attributes = draw_grouped_operands(graph, x, is_prompt)
    batch_size, query_count = operands[0].shape[:2]
    capacity = graph.choose_one(total_length - query_count, total_length + graph.draw_int(0, 2))
    window_size = graph.draw_optional(graph.draw_int(1, total_length + 1), 0.4)
    score_stage, norm_weights = graph.choose_one(None, 0, 1, 2), []
    # These features are newer than the ONNX Runtime version that the tests install.
    feature = graph.choose_one(*[None] * 12, "bidirectional", "sliding_cache", "shared_cache", "norm")
    if feature == "bidirectional":
        attributes["causal"], window_size = 0, None
    elif feature == "sliding_cache":
        attributes["sliding_window_cache"], window_size, score_stage = 1, graph.draw_int(1, 4), None
        capacity, lengths = window_size + graph.draw_int(0, 2), np.maximum(lengths, query_count)
    elif feature == "shared_cache" and operands[1] is not None:
        operands[1:], capacity = (operand[:, :0] for operand in operands[1:]), total_length
    elif feature == "norm":
        norm_weights = [None, None, draw_floats(graph, head_size), draw_floats(graph, head_size)]
        attributes["qk_norm_epsilon"] = graph.draw_optional(0.1)
    past = [draw_floats(graph, batch_size, attributes["kv_num_heads"], capacity, head_size) for _ in "kv"]
    tables = draw_rotary_tables(graph, attributes, total_length + 8, head_size)
    return make_call(
        *operands,
        *(past if capacity or graph.draw_bool() else [None, None]),
        lengths - 1,
        np.int32(total_length),
        *tables,
        graph.draw_optional(graph.draw_int_tensor([batch_size, query_count], 0, 7), 0.3),
        draw_attention_bias(graph, batch_size, attributes["num_heads"], query_count, total_length),
        graph.draw_optional(draw_floats(graph, attributes["num_heads"]), 0.25),
        *norm_weights,
        outputs=4 if score_stage else 3,
        qk_output=score_stage,
        local_window_size=window_size,
        softcap=graph.draw_optional(2.0, 0.3),
        smooth_softmax=graph.choose_one(None, None, -1, 0, 1),
        **attributes,
    )


@register_attention_generator("SparseAttention")
def generate_sparse_attention(graph, x):
    operands, lengths, total_length, head_size, attributes = draw_grouped_operands(graph, x, graph.draw_bool())
    block_size, layout_count = graph.choose_one(2, 4), graph.choose_one(1, attributes["num_heads"])
    block_count = -(-total_length // block_size)
    layouts = np.tril(draw_int32(graph, [layout_count, block_count, block_count], 0, 1)) | np.eye(
        block_count, dtype=int
    )
    row_offsets = np.pad(layouts.sum(2).cumsum(1), [(0, 0), (1, 0)])
    columns = [np.pad(layout.nonzero()[1], (0, row_offsets.max() - layout.sum())) for layout in layouts]
    past_shape = len(lengths), attributes["kv_num_heads"], block_count * block_size, head_size
    tables = draw_rotary_tables(graph, attributes, block_count * block_size, head_size)
    return make_call(
        *operands,
        *(draw_floats(graph, *past_shape) for _ in "kv"),
        row_offsets.astype(np.int32),
        np.array(columns, np.int32),
        np.int32(total_length),
        lengths,
        *tables,
        outputs=3,
        sparse_block_size=block_size,
        **attributes,
    )


@register_attention_generator("RemovePadding RestorePadding PackedAttention PackedMultiHeadAttention")
def generate_packed_operator(graph, x):
    batch_size, position_count, hidden_size = x.shape
    lengths = draw_int32(graph, [batch_size], 1, position_count)
    if graph.op_type.endswith("RemovePadding"):
        return make_call(x, lengths, outputs=4)
    is_padding = np.arange(position_count) >= lengths[:, None]
    offsets = np.argsort(is_padding, None, "stable").reshape(is_padding.shape).astype(np.int32)
    tokens = draw_floats(graph, lengths.sum(), hidden_size)
    if graph.op_type.endswith("RestorePadding"):
        return make_call(tokens, offsets)
    head_count = int(np.gcd(hidden_size, graph.draw_int(1, 4)))
    weight, bias = draw_projection(graph, hidden_size, 3 * hidden_size)
    if graph.op_type.endswith("PackedAttention"):
        operands = [tokens, weight, bias]
    elif graph.draw_bool():
        operands = [draw_floats(graph, len(tokens), head_count, 3, hidden_size // head_count), None, None, bias]
    else:
        operands = [tokens, *(draw_floats(graph, *tokens.shape) for _ in "kv"), graph.draw_optional(bias)]
    return make_call(
        *operands,
        offsets,
        np.cumsum([0, *lengths], dtype=np.int32),
        draw_attention_bias(graph, batch_size, head_count, position_count, position_count),
        num_heads=head_count,
        scale=graph.draw_float(0.1, 0.5),
    )


@register_attention_generator("RotaryEmbedding MRotaryEmbedding")
def generate_rotary_embedding(graph, x):
    batch_size, position_count, pair_count = x.shape
    head_count, rotated_pair_count = graph.draw_int(1, 3), graph.choose_one(pair_count, graph.draw_int(1, pair_count))
    shape = graph.choose_one(
        [batch_size, position_count, head_count * 2 * pair_count],
        [batch_size, head_count, position_count, 2 * pair_count],
    )
    attributes = {
        "interleaved": graph.draw_flag(),
        "is_packed_batching": graph.draw_flag(),
        "scale": graph.draw_float(0.5),
    }
    if rotated_pair_count < pair_count or graph.draw_bool():
        attributes |= {"rotary_embedding_dim": 2 * rotated_pair_count, "num_heads": head_count}
    positions = graph.draw_int_tensor(graph.choose_one([1], [batch_size, position_count]), 0, 9)
    if graph.op_type.endswith("MRotaryEmbedding"):
        positions = graph.draw_int_tensor([3, batch_size, position_count], 0, 9)
        sections = np.diff([0, *sorted(graph.draw_ints(2, 0, rotated_pair_count)), rotated_pair_count])
        attributes |= {"mrope_section": sections, "mrope_layout": graph.draw_flag(), "num_heads": head_count}
    tables = [draw_floats(graph, position_count + 10, rotated_pair_count) for _ in range(2)]
    return make_call(draw_floats(graph, *shape), positions, *tables, **attributes)


@register_attention_generator("RelativePositionBias")
def generate_relative_position_bias(graph, x):
    length = np.int64(graph.draw_int(1, 40))
    table = draw_floats(graph, graph.choose_one(8, 12, 32), x.shape[2])
    return make_call(table, length, length, max_distance=graph.choose_one(23, 37), is_bidirectional=graph.draw_flag())


@register_attention_generator("EmbedLayerNormalization QEmbedLayerNormalization")
def generate_embedding_norm(graph, x):
    ids_shape, hidden_size, has_segments = x.shape[:2], x.shape[2] + 3, graph.draw_bool()
    ids = [draw_int32(graph, ids_shape, 0, 10), draw_int32(graph, ids_shape, 0, 1) if has_segments else None]
    mask, epsilon = graph.draw_optional(draw_int32(graph, ids_shape, 0, 1)), graph.choose_one(1e-5, 0.1)
    shapes = [[11, hidden_size], [x.shape[1] + 2, hidden_size], has_segments and [2, hidden_size], *[[hidden_size]] * 2]

    def draw_for_each_weight(draw):
        return [draw(shape) if shape else None for shape in shapes]

    if not graph.op_type.endswith("QEmbedLayerNormalization"):
        positions = draw_int32(graph, [graph.choose_one(1, len(x)), x.shape[1]], 0, x.shape[1] + 1)
        weights = draw_for_each_weight(lambda shape: draw_floats(graph, *shape))
        return make_call(
            *ids, *weights, mask, graph.draw_optional(positions), outputs=graph.draw_int(2, 3), epsilon=epsilon
        )
    dtype, low = graph.choose_one((np.int8, -128), (np.uint8, 0))
    return make_call(
        *ids,
        *draw_for_each_weight(lambda shape: graph.draw_int_tensor(shape, low, low + 255, dtype)),
        mask,
        *draw_for_each_weight(lambda _: graph.draw_uniform([], 0.005, 0.02)),
        *draw_for_each_weight(lambda _: graph.draw_int_tensor([], low + 100, low + 150, dtype)),
        outputs=2,
        epsilon=epsilon,
    )


@register_attention_generator("GatedRMSNorm")
def generate_gated_norm(graph, x):
    scale = draw_floats(graph, int(np.gcd(x.shape[2], graph.choose_one(2, 3, x.shape[2]))))
    activation = graph.choose_one(None, "silu", "swish", "sigmoid")
    return make_call(x, scale, draw_floats(graph, *x.shape), epsilon=graph.draw_optional(0.1), activation=activation)


@register_attention_generator("LinearAttentionGate")
def generate_linear_attention_gate(graph, x):
    update_logits = graph.draw_optional(draw_floats(graph, *x.shape))
    parameters = (draw_floats(graph, x.shape[2]) for _ in range(2))
    return make_call(x, *parameters, update_logits, outputs=1 if update_logits is None else 2)


@register_attention_generator("LinearAttention")
def generate_linear_attention(graph, x):
    *leading_shape, key_size = x.shape
    query_head_count, key_head_count, head_count = graph.choose_one(
        (1, 1, 1), (4, 2, 2), (2, 2, 4), (2, 1, 2), (4, 2, 4)
    )
    value_size, rule = graph.draw_int(1, 5), graph.choose_one(None, "linear", "gated", "delta", "gated_delta")
    decay = graph.draw_uniform([*leading_shape, head_count * graph.choose_one(1, key_size)], -1, 0)
    update_rate = graph.draw_uniform([*leading_shape, graph.choose_one(1, head_count)], 0, 1)
    return make_call(
        draw_floats(graph, *leading_shape, query_head_count * key_size),
        graph.draw_uniform([*leading_shape, key_head_count * key_size], -(key_size**-0.5), key_size**-0.5),
        draw_floats(graph, *leading_shape, head_count * value_size),
        graph.draw_optional(draw_floats(graph, len(x), head_count, key_size, value_size)),
        None if rule in ("linear", "delta") else decay,
        None if rule in ("linear", "gated") else update_rate,
        outputs=2,
        update_rule=rule,
        q_num_heads=query_head_count,
        kv_num_heads=head_count,
        scale=graph.draw_float(0, 1),
        chunk_size=graph.draw_optional(16),
    )


@register_attention_generator("CausalConvWithState")
def generate_causal_convolution(graph, x):
    is_channels_last, dilation, tap_count = graph.draw_flag(), graph.choose_one(None, 1, 2), graph.draw_int(2, 4)
    channel_count, state_shape = x.shape[2 if is_channels_last else 1], list(x.shape)
    state_shape[1 if is_channels_last else 2] = (tap_count - 1) * (dilation or 1)
    return make_call(
        x,
        draw_floats(graph, channel_count, 1, tap_count),
        graph.draw_optional(draw_floats(graph, channel_count)),
        graph.draw_optional(draw_floats(graph, *state_shape)),
        outputs=2,
        activation=graph.choose_one(None, "none", "silu"),
        channels_last=is_channels_last,
        dilation=dilation,
    )
