"""Builds the models that repair.py repairs and rewrites. Skips directories that are already complete."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import transformers
from onnxruntime import quantization
from torch import Tensor, nn

import networks
from models import export_network

CALIBRATION_SAMPLE_COUNT, HELD_OUT_SAMPLE_COUNT = 2, 3
SOURCE_TEXTS = [
    f"summarize: {networks.SENTENCES[0]}",
    "translate English to German: The night train to the coast leaves at ten, and the dining car stays open until one.",
    f"summarize: {networks.SENTENCES[1]} Neither of them is wrong, whatever the test says.",
    "translate English to French: Please water the tomatoes twice a week, and do not let the cat into the greenhouse.",
    "question: Who repaired the clock? context: In 1911 a blacksmith from the next village repaired the church clock.",
]
TARGET_TEXTS = [
    "the harbour froze early that winter",
    "Der Nachtzug an die Küste fährt um zehn",
    "two correct programs can print different digits",
    "Veuillez arroser les tomates deux fois",
    "a blacksmith from the next village",
]


def save_samples(directory: Path, samples: list[dict[str, Tensor]]) -> None:
    for index, sample in enumerate(samples):
        name = (
            f"seen{index}.npz" if index < CALIBRATION_SAMPLE_COUNT else f"unseen{index - CALIBRATION_SAMPLE_COUNT}.npz"
        )
        np.savez(directory / name, allow_pickle=False, **{key: x.numpy() for key, x in sample.items()})


def build_t5(directory: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")

    def tokenise_text(text: str, length: int) -> Tensor:
        token_ids: Tensor = tokenizer(text, return_tensors="pt").input_ids[:, :length]
        assert token_ids.shape[1] == length, text
        return token_ids

    mask = torch.ones(1, 24, dtype=torch.int64)
    samples = [
        {
            "input_ids": tokenise_text(text, 24),
            "attention_mask": mask,
            "decoder_input_ids": tokenise_text(f"<pad> {target_text}", 8),
        }
        for text, target_text in zip(SOURCE_TEXTS, TARGET_TEXTS, strict=True)
    ]
    export_network(
        replace(networks.NETWORK_FACTORIES["t5"](), inputs=samples[0]), "torchscript", directory / "fp32.onnx"
    )
    save_samples(directory, samples)


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Tensor) -> None:
        self.samples = ({"image": image[None].numpy()} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.samples, None)


def build_efficientnet(directory: Path) -> None:
    network = networks.load_classifier("efficientnet_b0.ra_in1k", batch_size=1)
    calibration_images, images = networks.generate_images(
        32 + CALIBRATION_SAMPLE_COUNT + HELD_OUT_SAMPLE_COUNT, size=128
    ).split(32)
    export_network(
        replace(network, inputs={"image": images[:1]}, dynamic_axes={}), "torchscript", directory / "fp32.onnx"
    )
    quantization.quantize_static(
        directory / "fp32.onnx",
        directory / "int8.onnx",
        _CalibrationReader(calibration_images),
        per_channel=True,
        op_types_to_quantize=["Conv", "Gemm"],
    )
    save_samples(directory, [{"image": image[None]} for image in images])


class _Float32CubeGelu(nn.Module):
    """The tanh approximation of GELU with the cube in float32, as under autocast."""

    def forward(self, x: Tensor) -> Tensor:
        cube = torch.pow(x.float(), 3.0).half()
        return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * cube)))


def build_phi(directory: Path) -> None:
    network = networks.create_phi(layer_count=4, width=256, vocabulary_size=1000, sequence_length=16).to(torch.float16)
    for module in network.module.modules():
        if hasattr(module, "activation_fn"):
            module.activation_fn = _Float32CubeGelu()
    export_network(network, "dynamo", directory / "fp16.onnx")
    save_samples(directory, [network.inputs])


BUILDERS: dict[str, Callable[[Path], None]] = {"t5": build_t5, "efficientnet": build_efficientnet, "phi": build_phi}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the output directory")
    arguments = parser.parse_args()
    for name, build_model in BUILDERS.items():
        directory = arguments.models / "repair" / name
        if not (directory / "seen0.npz").exists():
            print(f"building {name}", flush=True)
            directory.mkdir(parents=True, exist_ok=True)
            build_model(directory)


if __name__ == "__main__":
    main()
