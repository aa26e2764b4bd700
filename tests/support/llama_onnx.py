"""The decoder of `gguf_files.py` in ONNX, with the rotary embedding, the cache and the mask of transformers."""

import numpy as np

from support.decoders import build_graph, build_model
from support.gguf_files import HEAD_COUNT, HEAD_SIZE, KV_HEAD_COUNT, VOCABULARY_SIZE, WIDTH
from support.networks import Builder

GROUP_SIZE = HEAD_COUNT // KV_HEAD_COUNT


def compute_frequencies(base=1e4):
    return base ** -(np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)


def build_llama(weights, frequencies, amplitude=1.0, window_size=1000):
    builder = Builder()
    token_ids = builder.input("input_ids", [1, "tokens"], np.int64)
    positions = builder.cast(builder.input("position_ids", [1, "tokens"], np.int64), np.float32)
    half_angles = builder.Mul(builder.Unsqueeze(positions, [2]), frequencies)
    angles = builder.Concat(half_angles, half_angles, axis=-1)
    cosines, sines = builder.Mul(builder.Cos(angles), amplitude), builder.Mul(builder.Sin(angles), amplitude)
    token_count = builder.Shape(token_ids, start=1)
    outputs = {}

    def project(x, name):
        return builder.MatMul(x, weights[f"{name}.weight"].T)

    def normalise(x, name):
        mean_square = builder.ReduceMean(builder.Mul(x, x), [-1])
        return builder.Mul(builder.Div(x, builder.Sqrt(builder.Add(mean_square, 1e-6))), weights[f"{name}.weight"])

    def project_heads(x, name):
        return builder.Transpose(builder.Reshape(project(x, name), [1, 0, -1, HEAD_SIZE]), perm=[0, 2, 1, 3])

    def rotate_heads(x):
        first_half, second_half = builder.Split(x, axis=-1, num_outputs=2, outputs=2)
        swapped_halves = builder.Concat(builder.Neg(second_half), first_half, axis=-1)
        return builder.Add(builder.Mul(x, cosines), builder.Mul(swapped_halves, sines))

    def read_cache(entries, name):
        """Returns the entries that are in the window of any query, once for each query head."""
        past = builder.input(f"past_key_values.{name}", [1, KV_HEAD_COUNT, "past_length", HEAD_SIZE])
        present = builder.Concat(past, entries, axis=2)
        outputs[f"present.{name}"] = present, [1, KV_HEAD_COUNT, None, HEAD_SIZE]
        visible_entries = builder.Slice(present, builder.Sub([1 - window_size], token_count), [2**31], [2])
        return builder.Gather(visible_entries, np.arange(HEAD_COUNT) // GROUP_SIZE, axis=1)

    def compute_mask(keys):
        key_count = builder.Squeeze(builder.Shape(keys, start=2, end=3))
        query_indices = builder.Range(builder.Sub(key_count, builder.Squeeze(token_count)), key_count, 1)
        distances = builder.Sub(builder.Unsqueeze(query_indices, [1]), builder.Range(0, key_count, 1))
        is_visible = builder.And(builder.GreaterOrEqual(distances, 0), builder.Less(distances, window_size))
        return builder.Where(is_visible, 0.0, np.finfo(np.float32).min)

    x = builder.Gather(weights["token_embd.weight"], token_ids)
    for layer in range(2):
        prefix = f"blk.{layer}."
        normalised = normalise(x, prefix + "attn_norm")
        query, key, value = (project_heads(normalised, f"{prefix}attn_{role}") for role in "qkv")
        keys, values = read_cache(rotate_heads(key), f"{layer}.key"), read_cache(value, f"{layer}.value")
        scores = builder.MatMul(rotate_heads(query), builder.Transpose(keys, perm=[0, 1, 3, 2]))
        probabilities = builder.Softmax(builder.Add(builder.Mul(scores, HEAD_SIZE**-0.5), compute_mask(keys)))
        context = builder.Transpose(builder.MatMul(probabilities, values), perm=[0, 2, 1, 3])
        x = builder.Add(x, project(builder.Reshape(context, [1, -1, WIDTH]), prefix + "attn_output"))
        normalised = normalise(x, prefix + "ffn_norm")
        gate = project(normalised, prefix + "ffn_gate")
        hidden = builder.Mul(builder.Mul(gate, builder.Sigmoid(gate)), project(normalised, prefix + "ffn_up"))
        x = builder.Add(x, project(hidden, prefix + "ffn_down"))
    logits = project(normalise(x, "output_norm"), "output")
    return build_model(build_graph(builder, {"logits": (logits, [1, "tokens", VOCABULARY_SIZE])} | outputs))
