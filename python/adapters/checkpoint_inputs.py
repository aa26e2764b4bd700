"""Builds the inputs of a transformers model with the checkpoint's own tokenizer or processor."""

from __future__ import annotations

import inspect
import wave
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from adapter_support import AdapterError
from checkpoint_request import Request
from safetensors.torch import load_file
from tokenizer_recorder import validate_configuration_paths

Inputs = dict[str, torch.Tensor]

AUDIO_INPUT_NAMES = ("input_features", "input_values")
GENERATED_TOKEN_COUNT = 16
GENERATED_IMAGE_SIZE = 224
GENERATED_AUDIO_SECONDS = 2


def read_wav(path: str) -> tuple[np.ndarray, int]:
    """Returns the mean of the channels, from -1 to 1, and the sampling rate."""
    try:
        with wave.open(path) as file:
            parameters, frames = file.getparams(), file.readframes(file.getnframes())
    except (wave.Error, EOFError) as error:
        raise AdapterError(f"{path} is not a PCM WAV file: {error}; convert it with `ffmpeg -i FILE out.wav`") from None
    if parameters.nframes == 0:
        raise AdapterError(f"{path} has no samples; pass another file to --audio")
    sample_bytes = np.frombuffer(frames, np.uint8).reshape(-1, parameters.sampwidth)
    sign_bit = 0x80 if parameters.sampwidth == 1 else 0  # only 8-bit samples are unsigned
    samples = np.pad(sample_bytes ^ sign_bit, [(0, 0), (4 - parameters.sampwidth, 0)]).view("<i4") / 2**31
    return samples.reshape(-1, parameters.nchannels).mean(axis=1), parameters.framerate


def resample_audio(samples: np.ndarray, source_rate: int, target_rate: int) -> np.ndarray:
    length = max(round(len(samples) * target_rate / source_rate), 1)
    return samples if source_rate == target_rate else np.fft.irfft(np.fft.rfft(samples), length) * length / len(samples)


class InputBuilder:
    def __init__(self, model: Any, directory: str, trust_remote_code: bool, request: Request) -> None:
        self.model, self.directory, self.request = model, directory, request
        self.load_options = {"trust_remote_code": trust_remote_code, "local_files_only": True}
        self.parameter_names = set(inspect.signature(model.forward).parameters)
        self.random = np.random.default_rng(request.seed)

    def build_inputs(self) -> Inputs:
        """Returns the supplied tensors, and builds the main inputs that are not among them."""
        inputs = self._load_supplied_inputs()
        is_dual_encoder = hasattr(self.model, "get_text_features") and not self.model.can_generate()
        modalities = [
            ("--prompt", self.request.has_prompt, ("input_ids",), self._build_text_inputs),
            ("--image", self.request.image, ("pixel_values",), self._build_image_inputs),
            ("--audio", self.request.audio, AUDIO_INPUT_NAMES, self._build_audio_inputs),
        ]
        for option, is_requested, names, build in modalities:
            is_accepted, is_supplied = bool(self.parameter_names & {*names}), bool(inputs.keys() & {*names})
            if is_requested and not is_accepted:
                raise AdapterError(f"{type(self.model).__name__} has no input {names[0]}; remove {option}")
            if is_requested and is_supplied:
                raise AdapterError(f"{option} and --inputs both supply {names[0]}; remove one")
            is_required = self.model.main_input_name in names or (is_dual_encoder and is_accepted)
            if not is_supplied and (is_requested or is_required):
                inputs = self._fit_shapes(build()) | inputs
        if self.model.config.is_encoder_decoder and "decoder_input_ids" not in inputs:
            inputs["decoder_input_ids"] = self._build_decoder_tokens(len(next(iter(inputs.values()))))
        return {name: self._convert_input(name, tensor) for name, tensor in inputs.items()}

    def _load_supplied_inputs(self) -> Inputs:
        tensors = load_file(self.request.inputs_path) if self.request.inputs_path else {}
        names = [name for name in self.request.input_names if name.partition("@")[0] in self.parameter_names]
        if not names and len(tensors) == 1:  # such as ids.npy
            return {self.model.main_input_name: next(iter(tensors.values()))}
        return {name: tensors[name] for name in names}

    def _convert_input(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if name.partition("@")[0].endswith("input_ids"):
            vocabulary_size = getattr(self.model.config.get_text_config(), "vocab_size", None) or 2**63 - 1
            if tensor.numel() == 0 or tensor.is_floating_point():
                raise AdapterError(f"{name} must have at least one integer, got {tensor.dtype} {list(tensor.shape)}")
            tensor = torch.atleast_2d(tensor.long())
            if name == "input_ids" and (invalid_ids := tensor[(tensor < 0) | (tensor >= vocabulary_size)].tolist()):
                raise AdapterError(f"{name} must be from 0 to {vocabulary_size - 1}, got {invalid_ids[0]}")
        return tensor.to(self.model.dtype if tensor.is_floating_point() else tensor.dtype, copy=True).contiguous()

    def _resolve_shape(self, name: str, default_shape: list[int]) -> list[int]:
        """Returns `default_shape` with the sizes that --shape or the other model fixes."""
        fixed_shape = self.request.shapes.get(name) or self.request.other_inputs.get(name, [])
        if len(fixed_shape) != len(default_shape):
            return default_shape
        return [size if size > 0 else default for size, default in zip(fixed_shape, default_shape, strict=True)]

    def _fit_shapes(self, inputs: Inputs) -> Inputs:
        """Resizes an image, pads or truncates audio, and repeats the batch, to the sizes that are fixed."""
        if self._is_unrolled() and not self.request.shapes:
            return inputs
        shapes = {name: self._resolve_shape(name, list(tensor.shape)) for name, tensor in inputs.items()}
        batch_size, fitted_inputs = max((shape[0] for shape in shapes.values()), default=1), {}
        for name, tensor in inputs.items():
            if name == "pixel_values" and tensor.ndim == 4 and shapes[name][2:] != list(tensor.shape[2:]):
                tensor = torch.nn.functional.interpolate(tensor, shapes[name][2:], mode="bilinear", antialias=True)
            elif name in AUDIO_INPUT_NAMES:
                tensor = torch.nn.functional.pad(tensor, (0, shapes[name][-1] - tensor.shape[-1]))
            fitted_inputs[name] = tensor.expand(batch_size, *tensor.shape[1:]) if len(tensor) == 1 else tensor
        return fitted_inputs

    def _is_unrolled(self) -> bool:
        """Returns whether the model is a decoder, whose export is unrolled for the prompt whatever its input sizes."""
        return bool(self.model.can_generate() and not self.model.config.is_encoder_decoder)

    def _draw_tokens(self, shape: list[int]) -> torch.Tensor:
        return torch.from_numpy(self.random.integers(self.model.config.get_text_config().vocab_size, size=shape))

    def _build_decoder_tokens(self, batch_size: int) -> torch.Tensor:
        """Returns the start token. An export with no cache has no decode steps, so it gets random tokens after it."""
        length = GENERATED_TOKEN_COUNT if self.request.is_single_export else 1
        tokens, config = (
            self._draw_tokens(self._resolve_shape("decoder_input_ids", [batch_size, length])),
            self.model.config,
        )
        start_ids = (getattr(config, name, None) for name in ("decoder_start_token_id", "bos_token_id", "pad_token_id"))
        tokens[:, 0] = next((token for token in start_ids if token is not None), 0)
        return tokens

    def _select_model_inputs(self, features: Any) -> Inputs:
        return {name: tensor for name, tensor in features.items() if name in self.parameter_names}

    def _build_text_inputs(self) -> Inputs:
        has_fixed_length = not self._is_unrolled() or "input_ids" in self.request.shapes
        length = self._resolve_shape("input_ids", [1, 0])[1] if has_fixed_length else 0
        if not self.request.tokenizer_directory:
            if self.request.has_prompt:
                raise AdapterError("--prompt needs a tokenizer, and there is none; pass input_ids with --inputs")
            ids = self._draw_tokens([1, length or GENERATED_TOKEN_COUNT])
            return self._select_model_inputs({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
        for directory in {self.directory, self.request.tokenizer_directory}:
            validate_configuration_paths(directory)
        if self.request.image and self.model.can_generate():  # the processor expands the image's placeholder token
            processor = transformers.AutoProcessor.from_pretrained(self.directory, **self.load_options)
            features = processor(text=self.request.prompt, images=self._load_image(), return_tensors="pt")
            return self._select_model_inputs(features)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.request.tokenizer_directory, **self.load_options)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        length_options = {"padding": "max_length", "truncation": True, "max_length": length} if length else {}
        features = tokenizer(self.request.prompt, return_tensors="pt", **length_options)
        return self._select_model_inputs(features)

    def _has_processor(self, option: str) -> bool:
        has_processor = any(
            Path(self.directory, f"{stem}_config.json").exists() for stem in ("preprocessor", "processor")
        )
        if getattr(self.request, option) and not has_processor:
            raise AdapterError(f"--{option} needs preprocessor_config.json, which is missing; use --inputs instead")
        return has_processor

    def _load_image(self) -> Any:
        from PIL import Image, ImageOps

        if not self.request.image:
            return Image.fromarray(self.random.integers(256, size=(GENERATED_IMAGE_SIZE,) * 2 + (3,), dtype=np.uint8))
        try:
            return ImageOps.exif_transpose(Image.open(self.request.image)).convert("RGB")
        except OSError as error:
            raise AdapterError(f"--image: {error}; pass a PNG or JPEG file") from None

    def _build_image_inputs(self) -> Inputs:
        if self._has_processor("image"):
            validate_configuration_paths(self.directory)
            processor = transformers.AutoImageProcessor.from_pretrained(self.directory, **self.load_options)
            return self._select_model_inputs(processor(self._load_image(), return_tensors="pt"))
        config = getattr(self.model.config, "vision_config", self.model.config)
        size = np.broadcast_to(getattr(config, "image_size", GENERATED_IMAGE_SIZE), 2).tolist()
        shape = self._resolve_shape("pixel_values", [1, getattr(config, "num_channels", 3), *size])
        return {"pixel_values": torch.from_numpy(self.random.standard_normal(shape))}

    def _build_audio_inputs(self) -> Inputs:
        if not self._has_processor("audio"):
            raise AdapterError(f"preprocessor_config.json is missing; pass {self.model.main_input_name} with --inputs")
        validate_configuration_paths(self.directory)
        extractor = transformers.AutoFeatureExtractor.from_pretrained(self.directory, **self.load_options)
        rate = extractor.sampling_rate
        if self.request.audio:
            samples = resample_audio(*read_wav(self.request.audio), rate)
        else:
            samples = self.random.uniform(-0.1, 0.1, GENERATED_AUDIO_SECONDS * rate)
        return self._select_model_inputs(extractor(samples.astype(np.float32), sampling_rate=rate, return_tensors="pt"))
