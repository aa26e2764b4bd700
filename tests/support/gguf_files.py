"""Builders of GGUF files and of recordings. They need neither llama.cpp nor PyTorch."""

import json

import gguf
import numpy as np

QuantType = gguf.GGMLQuantizationType

VOCABULARY_SIZE, WIDTH, HEAD_COUNT, KV_HEAD_COUNT, EXPERT_COUNT = 96, 64, 4, 2, 4
HEAD_SIZE = WIDTH // HEAD_COUNT


def write_gguf(path, tensors, metadata=None, architecture="llama", **writer_options):
    """Each tensor is an array, or a pair of its bytes and their type. A key with a leading "." gets `architecture`."""
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    for key, value in (metadata or {}).items():
        add_value = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string, list: writer.add_array}
        add_value[type(value)](architecture + key if key.startswith(".") else key, value)
    for name, tensor in tensors.items():
        array, raw_type = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, array, raw_dtype=raw_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def generate_decoder_weights(has_experts=False, width=WIDTH):
    """Returns the weights of two layers, with the rows of Q and K in the order of a transformers checkpoint."""
    random = np.random.default_rng(0)
    kv_width = width // HEAD_COUNT * KV_HEAD_COUNT
    shapes = {"token_embd": (VOCABULARY_SIZE, width), "output": (VOCABULARY_SIZE, width), "output_norm": (width,)}
    layer_shapes = {
        "attn_norm": (width,),
        "ffn_norm": (width,),
        "attn_q": (width, width),
        "attn_output": (width, width),
    }
    layer_shapes |= {"attn_k": (kv_width, width), "attn_v": (kv_width, width)}
    for name in ("ffn_gate", "ffn_up", "ffn_down"):
        layer_shapes |= {f"{name}_exps": (EXPERT_COUNT, width, width)} if has_experts else {name: (width, width)}
    if has_experts:
        layer_shapes["ffn_gate_inp"] = (EXPERT_COUNT, width)
    shapes |= {f"blk.{layer}.{name}": shape for layer in range(2) for name, shape in layer_shapes.items()}
    return {
        f"{name}.weight": np.float32(random.normal(len(shape) == 1, width**-0.5, shape))
        for name, shape in shapes.items()
    }


def interleave_heads(weight, head_size=HEAD_SIZE):
    return weight.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def interleave_projections(weights):
    """Converts `weights` to the row order of the llama architecture."""
    return {
        name: interleave_heads(weight) if "attn_q" in name or "attn_k" in name else weight
        for name, weight in weights.items()
    }


def write_decoder(path, weights, quant_type=QuantType.F32, metadata=None, architecture="llama"):
    """The qwen2 architecture differs from llama only in the feature pairs that it rotates."""
    width = len(weights["output_norm.weight"])
    defaults = {".context_length": 512, ".embedding_length": width, ".feed_forward_length": width, ".block_count": 2}
    defaults |= {".attention.head_count": HEAD_COUNT, ".attention.head_count_kv": KV_HEAD_COUNT}
    defaults |= {".attention.layer_norm_rms_epsilon": 1e-6, ".rope.freq_base": 1e4}
    defaults |= {".vocab_size": VOCABULARY_SIZE, "tokenizer.ggml.model": "none"}
    if "blk.0.ffn_gate_inp.weight" in weights:
        defaults |= {".expert_count": EXPERT_COUNT, ".expert_used_count": 2}
    tensors = {
        name: weight if weight.ndim == 1 or "gate_inp" in name else (gguf.quantize(weight, quant_type), quant_type)
        for name, weight in weights.items()
    }
    return write_gguf(path, tensors, defaults | (metadata or {}), architecture)


def describe_tensor(name, type_name, shape, block=(1, 4), **fields):
    """Returns the entry of a contiguous tensor of two axes. `block` is the element count and the size of a block."""
    row_size = shape[1] // block[0] * block[1]
    sizes = {"ne": [shape[1], shape[0], 1, 1], "nb": [block[1], row_size, row_size * shape[0], row_size * shape[0]]}
    defaults = {"op": "", "step": 0, "params": [], "src": [], "view_src": -1, "view_offs": 0, "is_weight": False}
    return {"name": name, "type": type_name, **sizes, **defaults, **fields}


def write_lookup_recording(directory, table, quant_type, rows, **node_fields):
    """Writes a recording whose logits are `rows` of `table`, which contains the bytes of `quant_type`."""
    directory.mkdir()
    write_gguf(directory / "model.gguf", {"table": (table, quant_type)})
    shape = gguf.quant_shape_from_byte_shape(table.shape, quant_type)
    type_name = quant_type.name.lower().replace("_k", "_K")
    node_fields = {"op": "GET_ROWS", "src": [0, 1]} | node_fields
    tensors = [
        describe_tensor("table", type_name, shape, gguf.GGML_QUANT_SIZES[quant_type], is_weight=True),
        describe_tensor("inp_tokens", "i32", (1, len(rows)), data=[0, 4 * len(rows)]),
        describe_tensor("result_output", "f32", (len(rows), shape[1]), **node_fields),
    ]
    document = {"version": 1, "model": "model.gguf", "runtime": "test", "has_results": False}
    (directory / "ggml_recording.json").write_text(
        json.dumps(document | {"steps": [{"tokens": rows}], "tensors": tensors})
    )
    (directory / "ggml_recording.bin").write_bytes(np.int32(rows).tobytes() + bytes(4))
    return directory
