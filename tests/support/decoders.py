"""One small language model, exported with each of the interfaces that callers use for a KV cache."""

import numpy as np
from onnx import TensorProto, helper

from support.networks import Builder

WIDTH, VOCABULARY_SIZE, LAYER_COUNT, CACHE_CAPACITY = 16, 40, 2, 13


def build_graph(builder, outputs, name="decoder"):
    """`outputs` maps each output name to (value, declared shape)."""
    for output_name, (value, _) in outputs.items():
        builder.nodes.append(helper.make_node("Identity", [value], [output_name], name=f"to_{output_name}"))
    results = [helper.make_tensor_value_info(key, TensorProto.FLOAT, shape) for key, (_, shape) in outputs.items()]
    return helper.make_graph(builder.nodes, name, builder.inputs, results, builder.constants)


def build_model(graph):
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def draw_weight(seed, rows=WIDTH, columns=WIDTH):
    return np.random.default_rng(seed).normal(size=(rows, columns)) / np.sqrt(columns) * 2


def add_attention(builder, x, keys, values, mask, name, scale=0.25):
    query = builder.MatMul(x, draw_weight([1, *name.encode()]), name=f"query{name}")
    scores = builder.MatMul(query, builder.Transpose(keys, perm=[0, 2, 1]), name=f"scores{name}")
    scores = builder.Mul(scores, scale, name=f"scale{name}")
    weights = builder.Softmax(builder.Add(scores, mask) if mask else scores, name=f"softmax{name}")
    context = builder.MatMul(weights, values, name=f"context{name}")
    return builder.Add(x, builder.Tanh(builder.MatMul(context, draw_weight([2, *name.encode()]), name=f"out{name}")))


def add_cache(builder, entries, name, positions, layout, fault):
    """Returns the entries that the attention reads, and those that the model returns."""
    if layout in (None, "prompt"):
        return entries, entries
    capacity = CACHE_CAPACITY if layout in ("scatter", "shift") else "past_length"
    past = builder.input(f"past_key_values.{name}", [1, capacity, WIDTH])
    if layout == "scatter":
        rows = builder.Add(positions, np.int64(1), name=f"offset.{name}") if fault == "offset" else positions
        indices = builder.Expand(builder.Unsqueeze(rows, [2]), [1, 1, WIDTH])
        return (builder.ScatterElements(past, indices, entries, axis=1, name=f"write.{name}"),) * 2
    sequence = builder.Concat(past, entries, axis=1, name=f"append.{name}")
    if layout == "shift":
        return sequence, builder.Slice(sequence, [-CACHE_CAPACITY], [2**31], [1])
    if fault == "halved":
        return sequence, builder.Mul(sequence, 0.5, name=f"write.{name}")
    return sequence, entries if layout == "new_entries" else sequence


def build_decoder_graph(
    layout="concat",
    *,
    token_count="tokens",
    fault=None,
    is_last_only=False,
    logits_axes=None,
    cross=None,
    input_names=(),
):
    """`layout` is "concat", "scatter", "shift", "new_entries", "prompt" (outputs only) or None (no cache).

    `cross` is "compute" or "read" for a cross-attention that computes its cache or reads it. `logits_axes` are the
    declared axes of the logits; if there are two, the batch axis is removed.
    """
    builder = Builder()
    mask_length = {"scatter": CACHE_CAPACITY, "shift": CACHE_CAPACITY + 1, None: token_count}.get(layout, "keys")
    ids = builder.input("input_ids", [1, token_count], np.int64)
    positions = builder.input("position_ids", [1, token_count], np.int64)
    mask = builder.input("causal_mask", [1, token_count, mask_length])
    for name in input_names:
        builder.input(name, [1])
    x = builder.Add(builder.Gather(draw_weight(3, VOCABULARY_SIZE), ids), builder.Gather(draw_weight(4, 32), positions))
    outputs = {}
    for layer in range(LAYER_COUNT):
        caches = []
        for index, name in enumerate((f"{layer}.key", f"{layer}.value")):
            entries = builder.MatMul(x, draw_weight([5, layer, index]), name=f"project.{name}")
            sequence, present = add_cache(builder, entries, name, positions, layout, fault if index else None)
            caches.append(sequence)
            outputs |= {f"present.{name}": (present, [1, None, WIDTH])} if layout else {}
        x = add_attention(builder, x, *caches, mask, str(layer), 0.5 if fault == "scale" else 0.25)
    if cross == "compute":
        states = builder.input("encoder_hidden_states", [1, "encoder_length", WIDTH])
        memory = builder.MatMul(states, draw_weight(6), name="project.encoder")
        outputs["present.encoder.memory"] = (memory, [1, None, WIDTH])
    elif cross == "read":
        memory = builder.input("past_key_values.encoder.memory", [1, "encoder_length", WIDTH])
    if cross:
        x = add_attention(builder, x, memory, memory, None, ".encoder")
    if is_last_only:
        x = builder.Slice(x, [-1], [2**31], [1])
    logits = builder.MatMul(x, draw_weight(7, columns=VOCABULARY_SIZE), name="head")
    logits_axes = logits_axes or [1, 1 if is_last_only else token_count, VOCABULARY_SIZE]
    if len(logits_axes) == 2:
        logits = builder.Squeeze(logits, [0])
    return build_graph(builder, {"logits": (logits, logits_axes)} | outputs)


def build_decoder(layout="concat", **options):
    return build_model(build_decoder_graph(layout, **options))


def build_encoder():
    builder = Builder()
    x = builder.Gather(draw_weight(8, VOCABULARY_SIZE), builder.input("input_ids", [1, "encoder_length"], np.int64))
    states = builder.MatMul(x, draw_weight(9), name="head")
    return build_model(build_graph(builder, {"last_hidden_state": (states, [1, None, WIDTH])}))


def merge_decoders(prompt_decoder, step_decoder):
    """Returns one model that selects a decoder by "use_cache_branch", with a placeholder for each missing output."""
    branches = [helper.make_model(model.graph).graph for model in (prompt_decoder, step_decoder)]
    inputs = {value.name: value for branch in branches for value in branch.input}
    outputs = list(prompt_decoder.graph.output)
    for output in outputs[len(branches[1].output) :]:
        placeholder = helper.make_tensor("", TensorProto.FLOAT, [0, 1, WIDTH], [])
        branches[1].node.append(helper.make_node("Constant", [], [output.name], value=placeholder))
        branches[1].output.append(output)
    for branch in branches:
        branch.ClearField("input")
    names = [output.name for output in outputs]
    node = helper.make_node("If", ["use_cache_branch"], names, else_branch=branches[0], then_branch=branches[1])
    flag = helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1])
    return build_model(helper.make_graph([node], "merged", [*inputs.values(), flag], outputs))


def add_decomposed_grouped_attention(builder, projections, past, tables, layer):
    """Returns the results of GroupQueryAttention with two query heads, for one unpadded sequence."""
    past_length, token_count = (
        builder.Gather(builder.Shape(x), np.int64(axis)) for x, axis in ((past[0], 2), (projections, 1))
    )
    total_length = builder.Add(past_length, token_count)
    positions = builder.Range(past_length, total_length, np.int64(1))
    cosines, sines = (builder.Tile(builder.Gather(table, positions), [1, 2]) for table in tables)

    def rotate_heads(x):
        first, second = builder.Split(x, [8, 8], axis=3, outputs=2)
        return builder.Add(
            builder.Mul(x, cosines), builder.Mul(builder.Concat(builder.Neg(second), first, axis=3), sines)
        )

    heads = builder.Transpose(builder.Reshape(projections, [1, -1, 4, 16]), perm=[0, 2, 1, 3])
    query, key, value = builder.Split(heads, [2, 1, 1], axis=1, outputs=3)
    keys, values = builder.Concat(past[0], rotate_heads(key), axis=2), builder.Concat(past[1], value, axis=2)
    scores = builder.Mul(builder.MatMul(rotate_heads(query), builder.Transpose(keys, perm=[0, 1, 3, 2])), 0.25)
    is_visible = builder.LessOrEqual(
        builder.Range(np.int64(0), total_length, np.int64(1)), builder.Unsqueeze(positions, [1])
    )
    context = builder.MatMul(
        builder.Softmax(builder.Where(is_visible, scores, -np.inf)), values, name=f"attention{layer}"
    )
    return builder.Reshape(builder.Transpose(context, perm=[0, 2, 1, 3]), [1, -1, 32]), keys, values


def build_grouped_decoder(*, head_size=16, rotary_base=1e4, has_cache_outputs=True, is_fused=True):
    """Has the interface and the attention of onnxruntime-genai. `head_size` is only the declared size."""
    builder = Builder()
    x = builder.Gather(draw_weight(3, VOCABULARY_SIZE, 32), builder.input("input_ids", ["batch", "tokens"], np.int64))
    mask = builder.input("attention_mask", ["batch", "total_length"], np.int64)
    last_positions = builder.cast(builder.Sub(builder.ReduceSum(mask, [1], keepdims=0), np.int64(1)), np.int32)
    total_length = builder.cast(builder.Gather(builder.Shape(mask), np.int64(1)), np.int32)
    angles = np.arange(64)[:, None] * rotary_base ** -(np.arange(8) / 8)
    tables = builder.constant(np.cos(angles)), builder.constant(np.sin(angles))
    outputs = {}
    for layer in range(LAYER_COUNT):
        names = f"{layer}.key", f"{layer}.value"
        past = [builder.input(f"past_key_values.{name}", ["batch", 1, "past_length", head_size]) for name in names]
        projections = builder.MatMul(x, draw_weight([1, layer], 32, 64))
        if is_fused:
            context, *present = builder.GroupQueryAttention(
                *(projections, "", "", *past, last_positions, total_length, *tables),
                num_heads=2,
                kv_num_heads=1,
                do_rotary=1,
                domain="com.microsoft",
                name=f"attention{layer}",
                outputs=3,
            )
        else:
            context, *present = add_decomposed_grouped_attention(builder, projections, past, tables, layer)
        outputs |= {f"present.{name}": (value, None) for name, value in zip(names, present, strict=True)}
        x = builder.Add(x, builder.MatMul(context, draw_weight([2, layer], 32, 32)))
    logits = builder.MatMul(x, draw_weight(7, 32, VOCABULARY_SIZE))
    return build_model(build_graph(builder, {"logits": (logits, None)} | (outputs if has_cache_outputs else {})))
