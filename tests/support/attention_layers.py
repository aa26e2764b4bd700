"""Two attention layers with a rotary embedding, as separate operators and as ONNX Runtime's fused one."""

import numpy as np

from support.networks import Builder

WIDTH, HEAD_SIZE, LENGTH, TABLE_LENGTH = 128, 32, 10, 40
HEAD_COUNT = WIDTH // HEAD_SIZE
HIDDEN_STATES = {
    "x": np.random.default_rng(0).normal(size=(1, LENGTH, WIDTH)).astype(np.float32),
    "positions": np.arange(LENGTH),
}


def compute_frequencies(base=1e4, divisors=1.0):
    return base ** -(np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE) / divisors


def draw_weights():
    """Returns the weights by name: "q0" is the query projection of layer 0, with shape [inputs, outputs]."""
    rng = np.random.default_rng(1)
    return {f"{role}{layer}": rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)) for layer in range(2) for role in "qkvo"}


def interleave_columns(weight, head_size=HEAD_SIZE):
    return weight.reshape(len(weight), -1, 2, head_size // 2).swapaxes(2, 3).reshape(weight.shape)


def add_named_constant(builder, name, values):
    builder.constant(values)
    builder.constants[-1].name = name
    return name


def build_rotary_tables(builder, positions, frequencies, is_stored, is_interleaved):
    repeat = (lambda x: np.repeat(x, 2)) if is_interleaved else (lambda x: np.tile(x, 2))
    if is_stored:
        angles = np.outer(np.arange(LENGTH), repeat(frequencies))
        return add_named_constant(builder, "cos", np.cos(angles)), add_named_constant(builder, "sin", np.sin(angles))
    column = builder.Unsqueeze(builder.cast(positions, np.float32), [1])
    angles = builder.Mul(column, add_named_constant(builder, "inv_freq", repeat(frequencies)), name="angles")
    return builder.Cos(angles), builder.Sin(angles)


def build_separate_attention(
    weights=None, frequencies=None, *, stores_tables=False, interleaves_tables=False, window_size=LENGTH
):
    builder = Builder()
    weights = draw_weights() | (weights or {})
    x, positions = builder.input("x", [1, LENGTH, WIDTH]), builder.input("positions", [LENGTH], np.int64)
    frequencies = compute_frequencies() if frequencies is None else frequencies
    cosines, sines = build_rotary_tables(builder, positions, frequencies, stores_tables, interleaves_tables)
    distances = np.subtract.outer(np.arange(LENGTH), np.arange(LENGTH))
    mask = add_named_constant(builder, "mask", np.where((distances >= 0) & (distances < window_size), 0, -1e9))

    def project(tensor, name):
        return builder.MatMul(tensor, add_named_constant(builder, f"{name}.weight", weights[name]), name=name)

    def split_heads(tensor):
        return builder.Transpose(builder.Reshape(tensor, [1, LENGTH, HEAD_COUNT, HEAD_SIZE]), perm=[0, 2, 1, 3])

    def rotate(tensor):
        first_half, second_half = builder.Split(tensor, axis=-1, num_outputs=2, outputs=2)
        rotated = builder.Concat(builder.Neg(second_half), first_half, axis=-1)
        return builder.Add(builder.Mul(tensor, cosines), builder.Mul(rotated, sines))

    for layer in range(2):
        query, key, value = (split_heads(project(x, f"{role}{layer}")) for role in "qkv")
        scores = builder.MatMul(rotate(query), builder.Transpose(rotate(key), perm=[0, 1, 3, 2]))
        scores = builder.Add(builder.Mul(scores, HEAD_SIZE**-0.5), mask, name=f"masked{layer}")
        heads = builder.Transpose(builder.MatMul(builder.Softmax(scores), value), perm=[0, 2, 1, 3])
        x = builder.Add(x, project(builder.Reshape(heads, [1, LENGTH, WIDTH]), f"o{layer}"))
    return builder.model(y=x)


def build_fused_attention(weights=None, frequencies=None, *, amplitude=1.0, window_size=-1, is_interleaved=False):
    builder = Builder()
    weights = draw_weights() | (weights or {})
    x = builder.input("x", [1, LENGTH, WIDTH])
    builder.input("positions", [LENGTH], np.int64)
    angles = np.outer(np.arange(TABLE_LENGTH), compute_frequencies() if frequencies is None else frequencies)
    tables = [add_named_constant(builder, f"{f.__name__}_cache", amplitude * f(angles)) for f in (np.cos, np.sin)]
    lengths = [builder.constant([LENGTH - 1], np.int32), builder.constant(LENGTH, np.int32)]
    attributes = {"num_heads": HEAD_COUNT, "kv_num_heads": HEAD_COUNT, "do_rotary": 1, "domain": "com.microsoft"}
    attributes |= {"local_window_size": window_size, "rotary_interleaved": int(is_interleaved)}
    for layer in range(2):
        merged_weight = np.hstack([weights[f"{role}{layer}"] for role in "qkv"])
        merged = builder.MatMul(x, add_named_constant(builder, f"qkv{layer}.weight", merged_weight), name=f"qkv{layer}")
        heads, _, _ = builder.GroupQueryAttention(
            merged, "", "", "", "", *lengths, *tables, name=f"attention{layer}", outputs=3, **attributes
        )
        output_weight = add_named_constant(builder, f"o{layer}.weight", weights[f"o{layer}"])
        x = builder.Add(x, builder.MatMul(heads, output_weight, name=f"o{layer}"))
    return builder.model(y=x)
