"""Loads the PyTorch models of converted.py, each with its test batch and its calibration batches."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

import converted_inputs
import networks
from converted_models import PretrainedModel
from networks import Network

Batch = dict[str, np.ndarray]

SOURCE_LENGTH, TARGET_LENGTH = 16, 8  # of a translation, in tokens
QUERY_AND_PASSAGE_LENGTH = 16  # in tokens


class _RerankerWrapper(nn.Module):
    """Returns one row of passage scores per query, so that the top-1 class is the best passage."""

    def __init__(self, model: transformers.PreTrainedModel, query_count: int) -> None:
        super().__init__()
        self.model = model
        self.query_count = query_count
        self.eval()

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        scores: Tensor = self.model(input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)[0]
        return scores.reshape(self.query_count, -1)


class _SpeechEncoderWrapper(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, input_features: Tensor) -> Tensor:
        output: Tensor = self.model(input_features)[0]
        return output


def _load_encoder(model: PretrainedModel, model_class: Any) -> tuple[Network, list[Batch]]:
    """Pads the sentences of each batch to the longest."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.repository)
    encodings = [
        tokenizer(list(sentences[: model.batch_size]), padding=True, return_tensors="np")
        for sentences in converted_inputs.SENTENCE_BATCHES
    ]
    batches = [{name: encoding[name] for name in ("input_ids", "attention_mask")} for encoding in encodings]
    return networks.load_encoder(model.repository, model_class), batches


def _load_decoder(model: PretrainedModel, _: Any) -> tuple[Network, list[Batch]]:
    """Truncates the sentences of each batch to the shortest."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.repository)
    batches = []
    for sentences in converted_inputs.SENTENCE_BATCHES:
        rows = tokenizer(list(sentences[: model.batch_size])).input_ids
        sequence_length = min(map(len, rows))
        batches.append({"input_ids": np.array([row[:sequence_length] for row in rows])})
    return networks.load_decoder(model.repository), batches


def _load_reranker(model: PretrainedModel, model_class: Any) -> tuple[Network, list[Batch]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.repository)
    options = {"padding": "max_length", "truncation": True, "max_length": QUERY_AND_PASSAGE_LENGTH}
    batches = []
    for queries, passages in converted_inputs.RANKING_BATCHES:
        text_pairs = [(query, passage) for query in queries for passage in passages]
        encoding = tokenizer(text_pairs, return_tensors="np", return_token_type_ids=True, **options)
        batches.append({name: encoding[name] for name in ("input_ids", "attention_mask", "token_type_ids")})
    return Network(_RerankerWrapper(model_class.from_pretrained(model.repository), len(queries)), {}, ""), batches


def _load_translator(model: PretrainedModel, _: Any) -> tuple[Network, list[Batch]]:
    """The decoder's input is the start of the model's own greedy translation."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.repository)
    network = networks.load_t5(model.repository)
    translator: Any = network.module.model
    batches = []
    for sentences in converted_inputs.SENTENCE_BATCHES:
        prompts = [f"translate English to German: {sentence}" for sentence in sentences[: model.batch_size]]
        encoding = tokenizer(prompts, truncation=True, max_length=SOURCE_LENGTH, return_tensors="pt")
        tensors = {name: encoding[name] for name in ("input_ids", "attention_mask")}
        tensors["decoder_input_ids"] = translator.generate(
            **tensors, min_length=TARGET_LENGTH, max_length=TARGET_LENGTH, num_beams=1
        )
        batches.append({name: tensor.numpy() for name, tensor in tensors.items()})
    return network, batches


def _load_vision_model(model: PretrainedModel, model_class: Any) -> tuple[Network, list[Batch]]:
    batches = [
        {"pixel_values": np.stack([converted_inputs.load_photograph(name) for name in names[: model.batch_size]])}
        for names in converted_inputs.PHOTOGRAPH_BATCHES
    ]
    return networks.load_vision_model(model.repository, model_class), batches


def _extract_speech_features(model: PretrainedModel, input_name: str) -> list[Batch]:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(model.repository)
    options = {"sampling_rate": converted_inputs.SAMPLE_RATE, "max_length": converted_inputs.CLIP_SAMPLE_COUNT}
    clips = map(converted_inputs.synthesise_speech, converted_inputs.SPOKEN_SENTENCES)
    return [{input_name: extractor(clip, return_tensors="np", **options)[input_name]} for clip in clips]


def _load_whisper_encoder(model: PretrainedModel, model_class: Any) -> tuple[Network, list[Batch]]:
    """Keeps only the rows of the position table that the clip uses, instead of padding the clip to 30 seconds."""
    batches = _extract_speech_features(model, "input_features")
    encoder = model_class.from_pretrained(model.repository).encoder
    position_count = batches[0]["input_features"].shape[-1] // encoder.conv2.stride[0]
    encoder.config.max_source_positions = position_count
    encoder.embed_positions = nn.Embedding.from_pretrained(encoder.embed_positions.weight[:position_count].clone())
    return Network(_SpeechEncoderWrapper(encoder), {}, ""), batches


def _load_speech_recogniser(model: PretrainedModel, model_class: Any) -> tuple[Network, list[Batch]]:
    module = _SpeechEncoderWrapper(model_class.from_pretrained(model.repository))
    return Network(module, {}, ""), _extract_speech_features(model, "input_values")


_LOADERS = {
    "encoder": _load_encoder,
    "decoder": _load_decoder,
    "reranker": _load_reranker,
    "translator": _load_translator,
    "vision": _load_vision_model,
    "whisper_encoder": _load_whisper_encoder,
    "speech_recogniser": _load_speech_recogniser,
}


def load_network(model: PretrainedModel) -> tuple[Network, list[Batch]]:
    """Returns the network, whose inputs are the test batch, and the calibration batches."""
    network, (test_batch, *calibration_batches) = _LOADERS[model.kind](model, getattr(transformers, model.auto_class))
    inputs = {name: torch.from_numpy(array) for name, array in test_batch.items()}
    output_name = "logits" if model.has_logits else "last_hidden_state"
    return replace(network, inputs=inputs, output_name=output_name), calibration_batches
