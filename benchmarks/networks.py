"""The PyTorch networks that the benchmarks export, each with its inputs."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import AutoModelForCausalLM
from transformers.initialization import no_init_weights

SENTENCES = [
    "The harbour froze early that winter, and the ferries stayed tied to the quay until the second week of March. "
    "Letters crossed the ice by sledge, while the pilots mended nets, argued about the weather and waited.",
    "A compiler may reorder the additions, so two correct programs can print different digits.",
]


@dataclass(frozen=True)
class Network:
    """A module with positional inputs and one output, the only signature that both exporters treat identically."""

    module: nn.Module
    inputs: dict[str, Tensor]
    output_name: str
    dynamic_axes: dict[int, str] = field(default_factory=dict)

    def to(self, dtype: torch.dtype) -> "Network":
        """Converts the module to `dtype` in place, and returns a Network with converted floating-point inputs."""
        if dtype == torch.float16 and isinstance(self.module, _FirstOutputWrapper):
            # TorchScript exports fused attention with an fp32 mask, which makes the types of an fp16 graph invalid.
            self.module.model.set_attn_implementation("eager")
        inputs = {name: x.to(dtype) if x.is_floating_point() else x for name, x in self.inputs.items()}
        return Network(self.module.to(dtype), inputs, self.output_name, self.dynamic_axes)

    def with_input_names(self, input_names: Iterable[str]) -> "Network":
        return replace(self, inputs=dict(zip(input_names, self.inputs.values(), strict=True)))

    def forward(self) -> Tensor:
        with torch.no_grad():
            output: Tensor = self.module(*self.inputs.values())
        return output


class _FirstOutputWrapper(nn.Module):
    def __init__(self, model: transformers.PreTrainedModel) -> None:
        super().__init__()
        model.config.use_cache = False
        self.model = model
        self.eval()

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        if attention_mask is None:
            # Without a mask, transformers detects packed sequences with an operator that TorchScript cannot export.
            attention_mask = torch.ones_like(input_ids)
        output: Tensor = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        return output


@torch.no_grad()
def _randomise_parameters(model: nn.Module) -> None:
    """Replaces the default initialisation, because zero biases, identity norms and uniform attention hide faults."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            mean, standard_deviation = 0.0, 0.02
        elif parameter.dim() == 1:
            # A small gain at the end of each residual branch keeps a deep ResNet numerically stable.
            mean, standard_deviation = (0.3, 0.03) if "bn3" in name else (1.0, 0.1)
        else:
            gain = 1.4 if any(part in name for part in ("query", "key", "q_proj", "k_proj")) else 0.6
            mean, standard_deviation = 0.0, gain / math.sqrt(parameter[0].numel())
        parameter.copy_(torch.empty(parameter.shape).normal_(mean, standard_deviation))


def generate_images(batch_size: int, size: int = 224) -> Tensor:
    """Returns normalised noise with the 1/f spectrum and the correlated channels of natural images."""
    frequency = torch.hypot(torch.fft.fftfreq(size)[:, None], torch.fft.rfftfreq(size)).clamp(min=1 / size)
    noise = torch.randn(batch_size, 1, size, size) + 0.4 * torch.randn(batch_size, 3, size, size)
    pixels: Tensor = torch.fft.irfft2(torch.fft.rfft2(noise) / frequency)
    return (pixels / pixels.std()).clamp(-2.1, 2.6)


def create_phi(
    layer_count: int = 4, width: int = 2048, vocabulary_size: int = 51200, sequence_length: int = 512
) -> Network:
    config = transformers.PhiConfig(
        vocab_size=vocabulary_size,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layer_count,
        num_attention_heads=width // 64,
    )
    with no_init_weights():
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float16)  # type: ignore[no-untyped-call]
    _randomise_parameters(model)
    return Network(
        _FirstOutputWrapper(model), {"input_ids": torch.randint(config.vocab_size, (1, sequence_length))}, "logits"
    )


def create_bert() -> Network:
    config = transformers.BertConfig()
    model = transformers.BertModel(config, add_pooling_layer=False)
    _randomise_parameters(model)
    tokens = torch.randint(config.vocab_size, (1, 384))
    inputs = {"input_ids": tokens, "attention_mask": (torch.arange(384) < 320).long()[None]}
    return Network(_FirstOutputWrapper(model), inputs, "last_hidden_state")


def create_resnet50() -> Network:
    import timm

    model = timm.create_model("resnet50")
    _randomise_parameters(model)
    torch.optim.swa_utils.update_bn([generate_images(8)], model)
    return Network(model.eval(), {"image": generate_images(1)}, "logits")


def load_decoder(name: str) -> Network:
    tokens = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES).input_ids
    sequence_length = min(map(len, tokens))
    inputs = {"input_ids": torch.tensor([row[:sequence_length] for row in tokens])}
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return Network(_FirstOutputWrapper(model), inputs, "logits", {0: "batch", 1: "sequence"})


def load_short_prompt_decoder(name: str, token_count: int) -> Network:
    network = load_decoder(name)
    return Network(network.module, {"input_ids": network.inputs["input_ids"].flatten()[None, :token_count]}, "logits")


def load_encoder(name: str, model_class: Any = transformers.AutoModel) -> Network:
    encoded = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    inputs = {"input_ids": encoded.input_ids, "attention_mask": encoded.attention_mask}
    model = model_class.from_pretrained(name)
    return Network(_FirstOutputWrapper(model), inputs, "last_hidden_state", {0: "batch", 1: "sequence"})


def load_classifier(name: str, batch_size: int) -> Network:
    import timm

    model = timm.create_model(name, pretrained=True).eval()
    torch.manual_seed(0)
    return Network(model, {"image": generate_images(batch_size)}, "logits", {0: "batch"})


class _Seq2SeqWrapper(nn.Module):
    def __init__(self, model: transformers.PreTrainedModel) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, input_ids: Tensor, attention_mask: Tensor, decoder_input_ids: Tensor) -> Tensor:
        masks = {"attention_mask": attention_mask, "decoder_attention_mask": torch.ones_like(decoder_input_ids)}
        output: Tensor = self.model(input_ids, decoder_input_ids=decoder_input_ids, use_cache=False, **masks)[0]
        return output


def load_t5(name: str) -> Network:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = dict(tokenizer(f"summarize: {SENTENCES[0]}", return_tensors="pt"))
    inputs["decoder_input_ids"] = tokenizer("<pad> the harbour froze early", return_tensors="pt").input_ids
    return Network(_Seq2SeqWrapper(transformers.AutoModelForSeq2SeqLM.from_pretrained(name)), inputs, "logits")


def load_long_bert() -> Network:
    """Loads pretrained BERT with an input that is padded to 384 tokens."""
    name = "google-bert/bert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoded = tokenizer(" ".join(SENTENCES * 5), padding="max_length", max_length=384, return_tensors="pt")
    inputs = {"input_ids": encoded.input_ids, "attention_mask": encoded.attention_mask}
    return Network(_FirstOutputWrapper(transformers.AutoModel.from_pretrained(name)), inputs, "last_hidden_state")


class _LogitsWrapper(nn.Module):
    def __init__(self, model: transformers.PreTrainedModel, *input_names: str) -> None:
        super().__init__()
        model.config.use_cache = False
        self.model = model
        self.input_names = input_names
        self.eval()

    def forward(self, *inputs: Tensor) -> Tensor:
        output: Tensor = self.model(**dict(zip(self.input_names, inputs, strict=True)))[0]
        return output


def load_vision_model(name: str, model_class: Any = transformers.AutoModelForImageClassification) -> Network:
    model = model_class.from_pretrained(name)
    torch.manual_seed(0)
    return Network(_LogitsWrapper(model, "pixel_values"), {"pixel_values": generate_images(1)}, "logits")


def generate_chirp(seconds: int) -> Tensor:
    time = torch.arange(seconds * 16000) / 16000
    return torch.sin(2 * math.pi * (200 + 150 * time) * time)


def load_wav2vec2() -> Network:
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return Network(_LogitsWrapper(model, "input_values"), {"input_values": generate_chirp(2)[None]}, "logits")


def load_whisper() -> Network:
    """Loads Whisper with a chirp as the encoder input and a short prompt as the decoder input."""
    name = "openai/whisper-tiny"
    waveform = generate_chirp(5).numpy()
    features = transformers.AutoFeatureExtractor.from_pretrained(name)(
        waveform, sampling_rate=16000, return_tensors="pt"
    )
    prompt = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES[1], return_tensors="pt").input_ids
    inputs = {"input_features": features.input_features, "decoder_input_ids": prompt}
    inputs["decoder_attention_mask"] = torch.ones_like(prompt)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    return Network(_LogitsWrapper(model, *inputs), inputs, "logits")


class _LstmTagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.recurrent = nn.LSTM(40, 128, num_layers=2, bidirectional=True)
        self.head = nn.Linear(256, 30)

    def forward(self, frames: Tensor) -> Tensor:
        output: Tensor = self.head(self.recurrent(frames)[0])
        return output


def create_lstm() -> Network:
    torch.manual_seed(0)
    return Network(_LstmTagger().eval(), {"frames": torch.randn(12, 2, 40)}, "logits")


NETWORK_FACTORIES: dict[str, Callable[[], Network]] = {
    "resnet50": create_resnet50,
    "bert": create_bert,
    "phi4": create_phi,
    "resnet18": lambda: load_classifier("resnet18.a1_in1k", batch_size=2),
    "distilbert": lambda: load_encoder("distilbert/distilbert-base-uncased"),
    "gpt2": lambda: load_decoder("openai-community/gpt2"),
    "phi24": lambda: create_phi(layer_count=24),
    "bert_trained": lambda: load_encoder("google-bert/bert-base-uncased"),
    "t5": lambda: load_t5("google-t5/t5-small"),
    "resnet50_trained": lambda: load_classifier("resnet50.a1_in1k", batch_size=1),
    "lstm": create_lstm,
    "bert_long": load_long_bert,
    "vit": lambda: load_vision_model("google/vit-base-patch16-224"),
    "whisper": load_whisper,
    "wav2vec2": load_wav2vec2,
    "minilm": lambda: load_encoder("sentence-transformers/all-MiniLM-L6-v2"),
    "mpnet": lambda: load_encoder("sentence-transformers/all-mpnet-base-v2"),
    "e5": lambda: load_encoder("intfloat/e5-small-v2"),
    "reranker": lambda: load_encoder("cross-encoder/ms-marco-MiniLM-L6-v2"),
    "roberta": lambda: load_encoder("FacebookAI/roberta-base"),
    "distilgpt2": lambda: load_decoder("distilbert/distilgpt2"),
    "smollm": lambda: load_decoder("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "smollm13": lambda: load_short_prompt_decoder("HuggingFaceTB/SmolLM2-135M-Instruct", 13),
    "flan_t5": lambda: load_t5("google/flan-t5-small"),
    "efficientnet": lambda: load_classifier("efficientnet_b0.ra_in1k", batch_size=2),
    "resnet50_microsoft": lambda: load_vision_model("microsoft/resnet-50"),
    "dinov2": lambda: load_vision_model("facebook/dinov2-small", transformers.AutoModel),
    "detr": lambda: load_vision_model("facebook/detr-resnet-50", transformers.AutoModelForObjectDetection),
}
