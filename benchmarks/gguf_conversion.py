"""Builds tiny checkpoints that llama.cpp can load, and converts them with its converter, in this process."""

import contextlib
import importlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from torch.nn.functional import gelu, normalize

from architecture_models import build_model
from checkpoints import record_checkpoint

# llama.cpp assumes these properties of the released models.
CONFIG_OVERRIDES: dict[str, dict[str, Any]] = {
    "olmoe": {"num_key_value_heads": 4},
    "glm4_moe": {"num_nextn_predict_layers": 0},
    "gemma3_text": {"num_hidden_layers": 6, "query_pre_attn_scalar": 8},
    "cohere2": {"num_hidden_layers": 4},
    "phi": {"num_key_value_heads": 4, "intermediate_size": 128},
    "llama4_text": {"num_hidden_layers": 4},
    "gpt_oss": {"initializer_range": 0.2},  # the default leaves its scores too small to depend on the positions
    "falcon": {"num_kv_heads": 1},
}
# The converter reads these keys, which the released checkpoints have and transformers 5 does not write.
CONVERTER_KEYS: dict[str, dict[str, Any]] = {
    "phi": {"partial_rotary_factor": 0.5},
    "gpt2": {"n_ctx": 1024},
    "gpt_neox": {"rotary_pct": 0.25},
    "stablelm": {"partial_rotary_factor": 0.25},
    "nemotron": {"partial_rotary_factor": 0.5},
    "cohere2": {"rotary_pct": 1.0},
    "mpt": {"architectures": ["MPTForCausalLM"]},
    "mamba2": {"mamba_d_head": 16},
    "falcon_h1": {"head_dim": 8},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "qwen3_next": {"full_attention_interval": 2, "partial_rotary_factor": 0.25},
}


@dataclass(frozen=True)
class Change:
    """A change to config.json, or to a function of transformers where no key selects the behaviour."""

    description: str
    config: dict[str, Any] = field(default_factory=dict)
    patch: tuple[str, Callable[..., Any]] | None = None


def make_config_change(key: str, value: Any) -> Change:
    return Change(f"{key} = {json.dumps(value)}", {key: value})


YARN_PARAMETERS = {"rope_type": "yarn", "rope_theta": 1.5e5, "factor": 32.0, "original_max_position_embeddings": 4096}
# The architectures on which llama.cpp b9222 and transformers disagree, and the change that makes them agree.
CHANGES = {
    **dict.fromkeys(("mistral", "mixtral", "phi3", "starcoder2"), make_config_change("sliding_window", None)),
    "gemma2": make_config_change("query_pre_attn_scalar", 8),
    "qwen3_moe": make_config_change("norm_topk_prob", True),
    "deepseek_v2": make_config_change("n_group", 1),
    "deepseek_v3": make_config_change("scoring_func", "sigmoid"),
    "falcon_mamba": make_config_change("mixer_rms_eps", 1e-5),
    "glm": make_config_change("rms_norm_eps", 1e-5),
    "gpt_neox": make_config_change("hidden_act", "gelu_pytorch_tanh"),
    "falcon": make_config_change("activation", "gelu_pytorch_tanh"),
    "gpt_oss": Change("truncate = true", {"rope_parameters": YARN_PARAMETERS | {"truncate": True}}),
    "bamba": Change(
        "partial_rotary_factor = 1",
        {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 1.0}},
    ),
    "mpt": Change("GELU with tanh", patch=("torch.nn.GELU.forward", lambda _, x: gelu(x, approximate="tanh"))),
    "qwen3_next": Change(
        "L2 norm as x / max(norm, epsilon)",
        patch=(
            "transformers.models.qwen3_next.modeling_qwen3_next.l2norm",
            lambda x, dim, eps: normalize(x, 2, dim, eps),
        ),
    ),
}


def write_empty_vocabulary(converter: Any) -> None:
    """Replaces the converter's `set_vocab`, since the checkpoints have no tokenizer."""
    converter.gguf_writer.add_tokenizer_model("none")
    converter.gguf_writer.add_vocab_size(converter.hparams["vocab_size"])


def convert_checkpoint(model_type: str, directory: Path, output_path: Path) -> None:
    conversion = importlib.import_module("conversion")
    hparams = conversion.ModelBase.load_hparams(directory, False) | CONVERTER_KEYS.get(model_type, {})
    # Gemma 3's converter removes the rows of the embedding that the tokenizer lacks.
    tokenizer = {"model": {"vocab": dict.fromkeys(range(hparams["vocab_size"]))}, "added_tokens": []}
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    base_class = conversion.get_model_class(hparams["architectures"][0])
    members = {"model_arch": base_class.model_arch, "set_vocab": write_empty_vocabulary}
    file_type = importlib.import_module("gguf").LlamaFileType.ALL_F32
    with torch.inference_mode():
        type("Converter", (base_class,), members)(directory, file_type, output_path, hparams=hparams).write()


def compute_transformers_logits(directory: Path, tokens: torch.Tensor) -> np.ndarray:
    """llama.cpp's CPU back end reads GELU from a float16 table, so its input and its result are rounded likewise."""
    model = transformers.AutoModelForCausalLM.from_pretrained(directory, attn_implementation="eager")
    for module in model.modules():
        if "gelu" in type(module).__name__.lower():
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].half().float())
            module.register_forward_hook(lambda _, inputs, result: result.half().float())
    with torch.inference_mode():
        return np.asarray(model(tokens, use_cache=False).logits[0].numpy())


def write_checkpoint(model_type: str, change: Change, directory: Path, targets: list[str]) -> None:
    """Also writes the recording, and `expected.npz` with the prompt and the logits of transformers."""
    architecture = f"transformers/{model_type}"
    model, inputs = build_model(architecture, "AutoModelForCausalLM", CONFIG_OVERRIDES.get(model_type))
    transformers.PreTrainedModel.save_pretrained(model, directory)
    config_path, tokens = directory / "config.json", inputs["input_ids"][:1]
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | change.config))
    with mock.patch(*change.patch) if change.patch else contextlib.nullcontext():
        record_checkpoint(directory, tokens, targets)
        np.savez(directory / "expected.npz", tokens=tokens[0], logits=compute_transformers_logits(directory, tokens))
