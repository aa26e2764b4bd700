"""Records a Hugging Face checkpoint by running transformers eagerly. src/driver/checkpoint_recorder.cpp drives it."""

from __future__ import annotations

import os
import sys

# Nothing is downloaded, neither weights nor kernels. Dispatch modes apply to one thread, so loading must use no other.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", USE_HUB_KERNELS="0", HF_DEACTIVATE_ASYNC_LOAD="1")
# transformers would import these if they are installed. They take seconds, or replace PyTorch's operators with kernels.
if "transformers" not in sys.modules:
    for package in ["torchao", "sklearn", "kernels", "deepspeed", "flash_attn", "mamba_ssm", "causal_conv1d", "fla"]:
        sys.modules.setdefault(package, None)  # type: ignore[arg-type]

import importlib
import inspect
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from adapter_support import AdapterError
from checkpoint_inputs import InputBuilder, Inputs
from checkpoint_loading import LoadedModel, load_model
from checkpoint_request import Request
from checkpoint_weights import WeightStore
from tensorblame import _recorder
from tensorblame._recording import Json, Recording, get_step_name

MIN_TRANSFORMERS_VERSION = 5
CACHE_FIELDS = ("cache", "past_key_values", "cache_params", "state")


def import_without_scipy() -> None:
    """Imports the base of all models, whose training losses would import SciPy. A model's own code can still use it."""
    if "scipy" in sys.modules:
        return
    transformers.utils.is_scipy_available.cache_clear()
    sys.modules["scipy"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("transformers.modeling_utils")
    finally:
        del sys.modules["scipy"]
        transformers.utils.is_scipy_available.cache_clear()


def reject_quantisation(fields: Json) -> None:
    if fields.get("quantization_config"):
        raise AdapterError("config.json has a quantization_config, which is not supported; pass the float checkpoint")


def load_config(directory: str, trust_remote_code: bool) -> Any:
    try:
        fields = json.loads(Path(directory, "config.json").read_bytes())
        model_type = fields.get("model_type")
    except (ValueError, AttributeError) as error:
        raise AdapterError(f"config.json is not a JSON object: {error}; copy or download it again") from None
    reject_quantisation(fields)
    if "auto_map" in fields and model_type not in transformers.CONFIG_MAPPING and not trust_remote_code:
        raise AdapterError(
            "the model is defined by Python files in the checkpoint; to run them, pass --trust-remote-code"
        )
    config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=trust_remote_code)
    # transformers also reads quantization_config from text_config, and from a file named in configuration_files.
    reject_quantisation(vars(config))
    reject_quantisation(vars(config.get_text_config(decoder=True)))
    return config


def find_model_class(directory: str, config: Any, trust_remote_code: bool) -> Any:
    """Returns the class that saved the checkpoint, or else the language model or the base model of its type."""
    architecture = (config.architectures or [""])[0]
    remote_classes = getattr(config, "auto_map", {}) if trust_remote_code else {}
    references = [reference for key, reference in remote_classes.items() if key.startswith("AutoModel")]
    if references:
        from transformers.dynamic_module_utils import get_class_from_dynamic_module

        reference = next((name for name in references if name.endswith(f".{architecture}")), references[0])
        return get_class_from_dynamic_module(reference, directory)
    model_class = getattr(transformers, architecture, None) if architecture else None
    if isinstance(model_class, type) and issubclass(model_class, transformers.PreTrainedModel):
        return model_class
    for mapping in (transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_MAPPING):
        if type(config) in mapping:
            return mapping[type(config)]
    raise AdapterError(f"transformers {transformers.__version__} has no model of the type {config.model_type!r}")


def is_token_sequence(inputs: Inputs) -> bool:
    """Returns whether the inputs of a decoder are one unpadded sequence that starts at position 0."""
    has_padding = "attention_mask" in inputs and not inputs["attention_mask"].all()
    return "input_ids" in inputs and len(inputs["input_ids"]) == 1 and not has_padding and "position_ids" not in inputs


class ModelRun:
    """One recorded execution of a loaded model."""

    def __init__(self, model: Any, recorder: _recorder.Recorder, request: Request) -> None:
        self.model, self.recorder, self.recording, self.request = model, recorder, recorder.recording, request
        self.parameter_names = set(inspect.signature(model.forward).parameters)

    def record_model(self, inputs: Inputs) -> None:
        step_inputs = {name: inputs.pop(name) for name in list(inputs) if "@" in name}
        if self.model.config.is_encoder_decoder:
            if (
                self.model.can_generate()
                and len(inputs["decoder_input_ids"]) == 1
                and not self.request.is_single_export
            ):
                return self._record_generation(inputs, "decoder_input_ids", step_inputs)
        elif self.model.can_generate() and is_token_sequence(inputs):
            inputs.pop("attention_mask", None)
            return self._record_generation(inputs, "input_ids", step_inputs)
        if self.request.has_decode_step_count and self.request.decode_step_count > 0:
            raise AdapterError("--decode-steps needs a language model and one unpadded sequence; remove it")
        return self._record_forward_pass(inputs)

    def _call_model(self, inputs: Inputs, **arguments: Any) -> Any:
        for name, tensor in inputs.items():
            self.recording.add_input(name, tensor)
        return self.recorder.record_call(self.model, **inputs, **arguments, return_dict=True)

    def _record_forward_pass(self, inputs: Inputs) -> None:
        self.model.config.use_cache = False
        outputs = dict(_recorder.flatten_outputs(self._call_model(inputs)))
        shared_names = [name for name in outputs if name in self.request.other_outputs]
        for name in shared_names or list(outputs)[: len(self.request.other_outputs) or None]:
            self.recording.add_output(name, outputs[name])

    def _get_cache_argument(self, output: Any) -> Json:
        name = next((name for name in CACHE_FIELDS if output.get(name) is not None), None)
        if name is None:
            return {}
        return self._name_cache_argument(name, output[name])

    def _name_cache_argument(self, name: str, cache: Any) -> Json:
        return {"cache" if "cache" in self.parameter_names else name: cache}

    def _create_fixed_cache(self, token_count: int) -> Json:
        """Returns a cache argument with the capacity of the other model's, so that their tensors have equal shapes."""
        capacity, config = self.request.cache_capacity, self.model.config
        if capacity < token_count or config.is_encoder_decoder or not self.model._can_compile_fullgraph:
            return {}
        cache = self.recorder.record_call(transformers.StaticCache, config=config, max_cache_len=capacity)
        has_full_attention = all(type(layer) is transformers.StaticLayer for layer in cache.layers)
        return self._name_cache_argument("past_key_values", cache) if has_full_attention else {}

    def _build_positions(self, start: int, end: int) -> Json:
        """Passes the positions as `generate` does, because the default of some models ignores their cache."""
        method_name = "_prepare_position_ids_for_generation"
        has_own_scheme = getattr(type(self.model), method_name, None) is not getattr(
            transformers.GenerationMixin, method_name, None
        )
        if "position_ids" not in self.parameter_names or self.model.config.is_encoder_decoder or has_own_scheme:
            return {}
        positions = self.recorder.record_call(torch.arange, start, end)
        return {"position_ids": self.recorder.record_call(torch.unsqueeze, positions, 0)}

    def _record_generation(self, inputs: Inputs, token_name: str, step_inputs: Inputs) -> None:
        """Tokens that `step_inputs` does not supply are the greedy choices."""
        tokens = inputs[token_name]
        prompt_length = tokens.shape[1]
        step_count = len(step_inputs) or self.request.decode_step_count
        cache = self._create_fixed_cache(prompt_length + step_count)
        output = self._call_model(inputs, use_cache=True, **cache, **self._build_positions(0, prompt_length))
        self.recording.add_output("logits", output.logits)
        context: Json = {}
        if self.model.config.is_encoder_decoder:
            encoder_outputs = transformers.modeling_outputs.BaseModelOutput(output.encoder_last_hidden_state)
            context = {"encoder_outputs": encoder_outputs, "attention_mask": inputs.get("attention_mask")}
        for step in range(1, step_count + 1):
            self.recording.step = step
            token = step_inputs.get(get_step_name(token_name, step), output.logits[:, -1:].argmax(-1))
            if cache := self._get_cache_argument(output):
                positions = self._build_positions(prompt_length + step - 1, prompt_length + step)
                output = self._call_model({token_name: token}, use_cache=True, **cache, **context, **positions)
                self.recording.add_output("logits", output.logits)
                continue
            self.recording.add_input(token_name, token)  # a model without a cache reads the whole sequence again
            tokens = self.recorder.record_call(torch.cat, [tokens, token], 1)
            positions = self._build_positions(0, prompt_length + step)
            output = self._call_model({}, **{token_name: tokens}, use_cache=True, **context, **positions)
            self.recording.add_output("logits", self.recorder.record_call(torch.narrow, output.logits, 1, -1, 1))


class Recorder:
    def __init__(self, directory: str, weight_files: list[str], trust_remote_code: bool, thread_count: int) -> None:
        """Imports the model's code, which takes most of the time."""
        if int(transformers.__version__.partition(".")[0]) < MIN_TRANSFORMERS_VERSION:
            raise ImportError(f"transformers {transformers.__version__} is older than {MIN_TRANSFORMERS_VERSION}")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        import_without_scipy()
        if thread_count > 0:
            torch.set_num_threads(thread_count)
        self.directory, self.trust_remote_code = directory, trust_remote_code
        self.config = load_config(directory, trust_remote_code)
        self.model_class = find_model_class(directory, self.config, trust_remote_code)
        self.weights = WeightStore(weight_files)

    def handle_request(self, fields: Json) -> Json:
        request = Request(**fields)
        with self.weights:
            loaded_model = self._load_model(request)
            self.weights.is_loading = False

            def locate_weight(tensor: torch.Tensor) -> Json | None:
                return {"is_missing": True} if loaded_model.is_missing(tensor) else self.weights.locate_weight(tensor)

            recording = Recording(Path(request.output_directory), locate_weight)
            recorder = _recorder.Recorder(recording, set(request.targets))
            recorder.add_module(loaded_model.model)
            model = self._select_submodel(loaded_model.model, request)
            inputs = InputBuilder(model, self.directory, self.trust_remote_code, request).build_inputs()
            ModelRun(model, recorder, request).record_model(inputs)
        dtype_name = str(model.dtype).removeprefix("torch.")
        description = f"{type(model).__name__} in {dtype_name}, recorded from transformers {transformers.__version__}"
        recording.save(description, loaded_model.unloaded_tensors)
        return {}

    def _load_model(self, request: Request) -> LoadedModel:
        model_class = self.model_class
        is_headless = "last_hidden_state" in request.other_outputs and "logits" not in request.other_outputs
        if is_headless and type(self.config) in transformers.MODEL_MAPPING:
            base_class = transformers.MODEL_MAPPING[type(self.config)]
            model_class = base_class if isinstance(base_class, type) else model_class
        stored_dtypes = {tensor.dtype for tensor in self.weights.state_dict.values()}
        wide_dtype = torch.float64 if torch.float64 in stored_dtypes else torch.float32
        # Eager attention exposes the scores and the weights. Grouped experts keep the routing a computed tensor.
        return load_model(
            model_class,
            config=self.config,
            state_dict=self.weights.state_dict,
            dtype=wide_dtype if request.is_widened else "auto",
            attn_implementation="eager",
            experts_implementation="grouped_mm" if model_class._can_set_experts_implementation() else "eager",
        )

    @staticmethod
    def _select_submodel(model: Any, request: Request) -> Any:
        """Returns the encoder if the other model is an export of the encoder alone."""
        is_encoder_export = request.other_outputs == ["last_hidden_state"] and not request.is_single_export
        if not (model.config.is_encoder_decoder and is_encoder_export):
            return model
        encoder = model.get_encoder()
        encoder.config.is_encoder_decoder = False
        encoder.main_input_name = model.main_input_name
        return encoder
