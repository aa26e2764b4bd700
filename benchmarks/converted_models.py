"""The pretrained models of converted.py, the converters that apply to each, and their export."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import onnx_ir as ir

from cases import INPUTS_FILE
from converted_inputs import transcribe_to_phonemes
from converters import CALIBRATION_FILE_PATTERN, CONVERTERS, REFERENCE_FILE, Cost

REQUANTISATION_FAILURE = "ONNX Runtime 1.24 raises ValueError when it rescales a Conv weight per channel"
KOKORO_SENTENCE = "Hello."
KOKORO_STYLE_SIZE, KOKORO_STYLE_STANDARD_DEVIATION = 256, 0.1


@dataclass(frozen=True)
class PretrainedModel:
    repository: str  # on Hugging Face
    kind: Literal[
        "encoder", "decoder", "reranker", "translator", "vision", "whisper_encoder", "speech_recogniser", "kokoro"
    ]
    max_cost: Cost  # of the converters that are applied to it
    split: Literal["development", "held-out"] = "development"
    auto_class: str = "AutoModel"  # the class of transformers that loads it
    exporter: Literal["torchscript", "dynamo"] = "torchscript"
    transformer_type: str | None = None  # the `model_type` of ONNX Runtime's transformer optimiser
    batch_size: int | None = None  # the maximum number of sentences or photographs in a batch
    fault_seed: int = 0  # rotates the kinds of fault, so that a converter has different kinds on different models
    inapplicable_converters: Mapping[str, str] = field(default_factory=dict)  # converter name to reason

    @property
    def has_logits(self) -> bool:
        """Whether the output is logits. AutoModel has no task head, so its output is embeddings."""
        return self.auto_class != "AutoModel"

    def get_exclusion_reason(self, converter_name: str) -> str | None:
        """Returns the reason that the converter is not applied to this model, or None if it is applied."""
        converter = CONVERTERS[converter_name]
        if converter.requires_transformer and self.transformer_type is None:
            return "does not apply: the model has no transformer layers"
        if converter_name in self.inapplicable_converters:
            return f"does not apply: {self.inapplicable_converters[converter_name]}"
        return "omitted to limit the run time" if converter.cost > self.max_cost else None


MODELS = {
    "minilm": PretrainedModel(
        "sentence-transformers/all-MiniLM-L6-v2",
        "encoder",
        Cost.HIGHEST,
        transformer_type="bert",
    ),
    "distilgpt2": PretrainedModel(
        "distilbert/distilgpt2",
        "decoder",
        Cost.MEDIUM,
        auto_class="AutoModelForCausalLM",
        exporter="dynamo",
        transformer_type="gpt2",
    ),
    "resnet50": PretrainedModel(
        "microsoft/resnet-50",
        "vision",
        Cost.HIGH,
        auto_class="AutoModelForImageClassification",
        inapplicable_converters={"qoperator_per_channel": REQUANTISATION_FAILURE},
    ),
    "resnet18": PretrainedModel(
        "microsoft/resnet-18",
        "vision",
        Cost.HIGHEST,
        auto_class="AutoModelForImageClassification",
        fault_seed=1,
        inapplicable_converters={"qoperator_per_channel": REQUANTISATION_FAILURE},
    ),
    "whisper_tiny": PretrainedModel(
        "openai/whisper-tiny", "whisper_encoder", Cost.HIGHEST, exporter="dynamo", transformer_type="bart", fault_seed=2
    ),
    "reranker": PretrainedModel(
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "reranker",
        Cost.HIGH,
        auto_class="AutoModelForSequenceClassification",
        transformer_type="bert",
        fault_seed=3,
    ),
    "t5_small": PretrainedModel(
        "google-t5/t5-small",
        "translator",
        Cost.MEDIUM,
        auto_class="AutoModelForSeq2SeqLM",
        transformer_type="t5",
        batch_size=2,
        fault_seed=4,
        inapplicable_converters={
            "qdq": "it quantises the computation of the position indices, which are then out of bounds",
            "qoperator": "ONNX Runtime 1.24 raises RuntimeError for unknown tensors",
        },
    ),
    "kokoro": PretrainedModel(
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        "kokoro",
        Cost.LOW,
        transformer_type="bert",
        fault_seed=1,
        inapplicable_converters={"transformer_optimiser": "ONNX Runtime 1.24 raises TypeError in a fusion"},
    ),
    "distilbert_sst2": PretrainedModel(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "encoder",
        Cost.MEDIUM,
        split="held-out",
        auto_class="AutoModelForSequenceClassification",
        transformer_type="bert",
        fault_seed=1,
    ),
    "dinov2": PretrainedModel(
        "facebook/dinov2-small",
        "vision",
        Cost.HIGHEST,
        split="held-out",
        exporter="dynamo",
        transformer_type="vit",
        batch_size=2,
        fault_seed=2,
        inapplicable_converters=dict.fromkeys(
            ("coreml_int8", "coreml_palettise", "coreml_prune"), "coremltools 9.0 cannot convert bicubic upsampling"
        ),
    ),
    "e5_small": PretrainedModel(
        "intfloat/e5-small-v2",
        "encoder",
        Cost.HIGH,
        split="held-out",
        transformer_type="bert",
        batch_size=2,
        fault_seed=3,
    ),
    "wav2vec2": PretrainedModel(
        "facebook/wav2vec2-base-960h",
        "speech_recogniser",
        Cost.MEDIUM,
        split="held-out",
        auto_class="AutoModelForCTC",
        transformer_type="bert",
        fault_seed=4,
        inapplicable_converters=dict.fromkeys(
            ("dynamic", "dynamic_per_channel"), "ONNX Runtime 1.24 raises ValueError for a computed Conv weight"
        ),
    ),
}


def _download_kokoro(model: PretrainedModel, directory: Path) -> None:
    """Writes the published ONNX model and its input. The style vector is seeded noise, not a published voice."""
    from huggingface_hub import hf_hub_download

    onnx_model = ir.load(hf_hub_download(model.repository, "onnx/model.onnx"))
    ir.save(onnx_model, directory / REFERENCE_FILE, external_data=f"{REFERENCE_FILE}.data")
    vocabulary = json.loads(Path(hf_hub_download(model.repository, "tokenizer.json")).read_bytes())["model"]["vocab"]
    token_ids = [vocabulary[symbol] for symbol in f"${transcribe_to_phonemes(KOKORO_SENTENCE)}$"]
    style = np.random.default_rng(0).normal(0, KOKORO_STYLE_STANDARD_DEVIATION, (1, KOKORO_STYLE_SIZE))
    np.savez(
        directory / INPUTS_FILE,
        input_ids=np.array([token_ids]),
        style=style.astype(np.float32),
        speed=np.ones(1, np.float32),
    )


def export_model(model: PretrainedModel, directory: Path) -> None:
    """Writes the reference, the test input and the calibration inputs to `directory`."""
    if model.kind == "kokoro":
        _download_kokoro(model, directory)
        return
    from converted_networks import load_network
    from models import export_network

    network, calibration_batches = load_network(model)
    export_network(network, model.exporter, directory / REFERENCE_FILE)
    np.savez(directory / INPUTS_FILE, allow_pickle=False, **{name: x.numpy() for name, x in network.inputs.items()})
    for index, batch in enumerate(calibration_batches):
        np.savez(directory / CALIBRATION_FILE_PATTERN.format(index), allow_pickle=False, **batch)
