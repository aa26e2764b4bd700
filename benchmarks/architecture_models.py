"""Tiny models with random weights, one for each of many transformers and timm architectures."""

from collections.abc import Callable
from typing import Any

import torch

Inputs = dict[str, torch.Tensor]

SEQUENCE_LENGTH = 12
VOCABULARY_SIZE = 96
IMAGE_SIZE = 64
MAX_PARAMETER_COUNT = 30_000_000

# Each value replaces the default of every configuration that has one of the attributes.
_SMALL_SIZES: dict[str, Any] = {
    "hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim pooler_hidden_size": 32,
    "intermediate_size ffn_dim d_ff hidden_dim encoder_ffn_dim decoder_ffn_dim moe_intermediate_size": 48,
    "shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp": 48,
    "num_hidden_layers num_layers num_decoder_layers encoder_layers decoder_layers": 2,
    "num_attention_heads num_heads encoder_attention_heads decoder_attention_heads": 4,
    "num_key_value_heads num_experts_per_tok": 2,
    "head_dim d_kv": 8,
    "rotary_dim num_experts num_local_experts n_routed_experts": 4,
    "sliding_window": 6,
    "vocab_size": VOCABULARY_SIZE,
    "image_size": IMAGE_SIZE,
    "pad_token_id": 0,
    "bos_token_id decoder_start_token_id": 1,
    "eos_token_id": 2,
    "use_cache": False,
}
_LATENT_ATTENTION = {
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 8,
    "num_key_value_heads": 4,
    "first_k_dense_replace": 1,
    "num_experts_per_tok": 2,
    "n_group": 2,
    "topk_group": 1,
}
_MAMBA2 = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 4}
_WAVEFORM_ENCODER = {
    "conv_dim": (16, 16),
    "conv_stride": (5, 4),
    "conv_kernel": (10, 4),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
_CONFIG_OVERRIDES: dict[str, dict[str, Any]] = {
    "deepseek_v2": _LATENT_ATTENTION,
    "deepseek_v3": _LATENT_ATTENTION,
    "glm4_moe": {"first_k_dense_replace": 1},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "mamba": {"intermediate_size": 64},
    "falcon_mamba": {"intermediate_size": 64},
    "mamba2": {"head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 4},
    "bamba": _MAMBA2 | {"attn_layer_indices": [1]},
    "falcon_h1": _MAMBA2 | {"mamba_d_ssm": 64},
    "granitemoehybrid": _MAMBA2 | {"layer_types": ["mamba", "attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "lru_width": 32},
    "qwen3_next": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "convnext": {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2},
    "convnextv2": {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2},
    "resnet": {"hidden_sizes": [16, 32], "depths": [1, 1]},
    "swin": {"embed_dim": 16, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
    "swinv2": {"embed_dim": 16, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
    "segformer": {"depths": [1, 1, 1, 1]},
    "poolformer": {"depths": [1, 1, 1, 1], "hidden_sizes": [8, 8, 16, 16]},
    "wav2vec2": _WAVEFORM_ENCODER,
    "wav2vec2-conformer": _WAVEFORM_ENCODER,
    "hubert": _WAVEFORM_ENCODER,
    "wavlm": _WAVEFORM_ENCODER,
    "whisper": {"max_source_positions": 16},
    "audio-spectrogram-transformer": {"max_length": 32, "num_mel_bins": 80},
}


def draw_tokens() -> torch.Tensor:
    return torch.randint(3, VOCABULARY_SIZE, (2, SEQUENCE_LENGTH))


def draw_text() -> Inputs:
    attention_mask = torch.ones(2, SEQUENCE_LENGTH, dtype=torch.int64)
    attention_mask[1, -3:] = 0
    return {"input_ids": draw_tokens(), "attention_mask": attention_mask}


def draw_image() -> torch.Tensor:
    return torch.randn(1, 3, IMAGE_SIZE, IMAGE_SIZE)


DECODER_TYPES = (
    "llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 gpt2 gptj gpt_neo gpt_neox gpt_bigcode"
    " opt bloom falcon mpt olmo2 cohere starcoder2 stablelm granite glm4 smollm3 nemotron"
    # Mixtures of experts
    " mixtral qwen2_moe qwen3_moe olmoe granitemoe gpt_oss deepseek_v2 deepseek_v3 llama4_text glm4_moe"
    # State space models and hybrids
    " mamba mamba2 falcon_mamba jamba bamba falcon_h1 granitemoehybrid lfm2 recurrent_gemma qwen3_next"
)
_TRANSFORMERS_GROUPS: list[tuple[str, Callable[[], Inputs]]] = [
    (DECODER_TYPES, draw_text),
    # Encoders
    ("bert roberta distilbert albert electra deberta-v2 modernbert mpnet roformer convbert", draw_text),
    ("fnet", lambda: {"input_ids": draw_tokens()}),
    ("t5 bart pegasus m2m_100", lambda: draw_text() | {"decoder_input_ids": draw_tokens()}),
    # Vision
    (
        "vit beit dinov2 swin swinv2 convnext convnextv2 resnet segformer poolformer clip_vision_model"
        " siglip_vision_model",
        lambda: {"pixel_values": draw_image()},
    ),
    # Speech
    ("wav2vec2 wav2vec2-conformer hubert wavlm", lambda: {"input_values": torch.randn(1, 400)}),
    ("audio-spectrogram-transformer", lambda: {"input_values": torch.randn(1, 32, 80)}),
    ("whisper", lambda: {"input_features": torch.randn(2, 80, 32), "decoder_input_ids": draw_tokens()}),
    ("moonshine", lambda: {"input_values": torch.randn(2, 4000), "decoder_input_ids": draw_tokens()}),
]
_TRANSFORMERS_INPUTS = {name: draw_inputs for names, draw_inputs in _TRANSFORMERS_GROUPS for name in names.split()}

_SIZED = {"img_size": IMAGE_SIZE}
_SHALLOW = _SIZED | {"depth": 2}
_ONE_BLOCK_PER_STAGE = {"depths": (1, 1, 1, 1)}
_TIMM_ARGUMENTS: dict[str, dict[str, Any]] = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_byobnet": {},
    "test_nfnet": {},
    "test_convnext": {},
    "test_mambaout": {},
    "test_vit3": _SHALLOW,
    "mobilenetv3_small_050": {},
    "tf_mobilenetv3_small_minimal_100": {},
    "regnety_002": {},
    "resnest14d": {},
    "skresnet18": {"layers": (1, 1, 1, 1)},
    "resnetblur18": {"layers": (1, 1, 1, 1)},
    "densenet121": {"block_config": (2, 2, 2, 2)},
    "dla34": {},
    "ese_vovnet19b_dw": {},
    "convnextv2_atto": _ONE_BLOCK_PER_STAGE,
    "inception_next_atto": _ONE_BLOCK_PER_STAGE,
    "poolformer_s12": {},
    "focalnet_tiny_srf": {},
    "pvt_v2_b0": _ONE_BLOCK_PER_STAGE,
    "davit_tiny": _ONE_BLOCK_PER_STAGE,
    "edgenext_xx_small": {"depths": (1, 2, 2, 2)},
    "efficientvit_b0": {},
    "swin_tiny_patch4_window7_224": _SIZED | {"depths": (2, 1), "num_heads": (3, 6), "window_size": 4},
    "deit_tiny_distilled_patch16_224": _SHALLOW,
    "beit_base_patch16_224": _SHALLOW | {"embed_dim": 48},
    "eva02_tiny_patch14_224": _SHALLOW | {"patch_size": 16},
    "cait_xxs24_224": _SHALLOW,
    "xcit_nano_12_p16_224": _SHALLOW,
    "convit_tiny": _SHALLOW | {"local_up_to_layer": 1},
    "pit_ti_224": _SIZED | {"depth": (1, 1, 1)},
    "mixer_s16_224": _SIZED,
    "resmlp_12_224": _SIZED,
}

ARCHITECTURES = [f"transformers/{name}" for name in _TRANSFORMERS_INPUTS] + [f"timm/{name}" for name in _TIMM_ARGUMENTS]


def build_transformers_config(model_type: str, overrides: dict[str, Any] | None = None) -> Any:
    import transformers

    default_config = transformers.AutoConfig.for_model(model_type)
    stored_attributes = default_config.to_dict()
    attributes = {
        stored_name: value
        for names, value in _SMALL_SIZES.items()
        for name in names.split()
        if (stored_name := default_config.attribute_map.get(name, name)) in stored_attributes
        and not isinstance(stored_attributes[stored_name], list | tuple)
    }
    attributes |= _CONFIG_OVERRIDES.get(model_type, {}) | (overrides or {})
    return transformers.AutoConfig.for_model(model_type, **attributes)


def build_transformers_model(
    model_type: str, auto_class_name: str, overrides: dict[str, Any] | None
) -> torch.nn.Module:
    import transformers

    auto_class = getattr(transformers, auto_class_name)
    model: torch.nn.Module = auto_class.from_config(build_transformers_config(model_type, overrides))
    return model


def build_model(
    architecture: str, auto_class_name: str = "AutoModel", config_overrides: dict[str, Any] | None = None
) -> tuple[torch.nn.Module, Inputs]:
    """Returns the model in evaluation mode, and its keyword inputs."""
    library, _, name = architecture.partition("/")

    def construct_model() -> torch.nn.Module:
        if library == "transformers":
            return build_transformers_model(name, auto_class_name, config_overrides)
        import timm

        timm_model: torch.nn.Module = timm.create_model(name, num_classes=10, **_TIMM_ARGUMENTS[name])
        return timm_model

    if library == "transformers":
        # The default of a size that `_SMALL_SIZES` omits can take gigabytes.
        with torch.device("meta"):
            parameter_count = sum(parameter.numel() for parameter in construct_model().parameters())
        if parameter_count > MAX_PARAMETER_COUNT:
            raise ValueError(f"{parameter_count} parameters exceed the limit of {MAX_PARAMETER_COUNT}")
    torch.manual_seed(0)
    model = construct_model().eval()
    # A bias or a gain that is initialised to zero would hide the operators before it.
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.min() == parameter.max():
                parameter.add_(0.1 * torch.randn_like(parameter))
    return model, _TRANSFORMERS_INPUTS.get(name, draw_text)() if library == "transformers" else {"x": draw_image()}
