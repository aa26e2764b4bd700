"""Records the graphs that llama.cpp builds for a GGUF file. src/driver/gguf_recorder.cpp drives it."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from adapter_support import AdapterError
from ggml_graph import GraphRecorder, Json
from ggml_library import (
    CACHE_TYPES,
    CONTEXT_LAYOUT,
    MODEL_LAYOUT,
    LogCallback,
    find_library,
    list_build_files,
    load_library,
    locate_fields,
)

GENERATED_TOKEN_COUNT = 16
ERROR_LOG_LEVEL = 4
NO_VOCABULARY = 0
FLASH_ATTENTION_MODES = {"auto": -1, "off": 0, "on": 1}
OPTION_NAMES = ("library", "gpu_layers", "threads", "flash_attention", "cache_type_k", "cache_type_v")
# The settings under which the graph is closest to the model's definition.
PLAIN_OPTIONS = {"gpu_layers": "0", "flash_attention": "off", "cache_type_k": "f32", "cache_type_v": "f32"}


def parse_integer_option(options: Mapping[str, str], name: str, minimum: int) -> int:
    text = options[name]
    if not text.removeprefix("-").isdecimal() or not minimum <= int(text) < 2**31:
        raise AdapterError(f"the option {name} must be an integer of at least {minimum}, got {text!r}")
    return int(text)


def parse_enum_option(options: Mapping[str, str], name: str, values: Mapping[str, int]) -> int:
    if options[name] not in values:
        raise AdapterError(f"the option {name} must be one of {', '.join(values)}, got {options[name]!r}")
    return values[options[name]]


class Recorder:
    graph_recorder_class = GraphRecorder

    def __init__(self, model_path: str, options: dict[str, str]) -> None:
        if unknown_names := [name for name in options if name not in OPTION_NAMES]:
            raise AdapterError(f"llama.cpp has no option {unknown_names[0]!r}; use {', '.join(OPTION_NAMES)}")
        self.model_path, self.options = model_path, options
        self.library = load_library(options.get("library", ""))
        self.error_lines: list[str] = []
        self.log_callback = LogCallback(self._handle_log_line)
        self.library.llama_log_set(self.log_callback, None)
        self.library.llama_backend_init()

    def handle_request(self, request: Json) -> Json:
        if not request["records_results"]:
            self.options = {**PLAIN_OPTIONS, **self.options}
        self.model = self._load_model()
        self.vocabulary = self.library.llama_model_get_vocab(self.model)
        self.vocabulary_size = self.library.llama_vocab_n_tokens(self.vocabulary)
        prompt_tokens = self._tokenise(request["prompt"])
        steps = request["steps"] or [prompt_tokens or self._generate_tokens(request)]
        step_count = len(request["steps"]) if request["is_complete"] else 1 + request["decode_step_count"]

        directory = Path(request["output_directory"])
        graph = self.graph_recorder_class(self.library, directory, request["weight_names"], request["records_results"])
        for _ in self._run_steps(steps, step_count, graph):
            pass
        if request["records_results"]:  # the callback disables fusion
            for step, logits in zip(graph.steps, self._run_steps(steps, step_count, None)):
                step["fused_logits"] = graph.write_data(logits.tobytes())
        graph.save(Path(self.model_path).name, **({"prompt_tokens": prompt_tokens} if prompt_tokens else {}))
        return {"libraries": list_build_files(find_library(self.options.get("library", "")))}

    def _handle_log_line(self, level: int, text: bytes, _: Any) -> None:
        if level == ERROR_LOG_LEVEL:
            self.error_lines.append(text.decode(errors="replace").strip())

    def _create_error(self, action: str) -> AdapterError:
        return AdapterError(f"llama.cpp cannot {action}: {'; '.join(self.error_lines[:2]) or 'it gives no reason'}")

    def _load_model(self) -> int:
        parameters = self.library.llama_model_default_params()
        offsets = locate_fields(MODEL_LAYOUT, parameters, "llama_model_params")
        if "gpu_layers" in self.options:
            parameters.set_field(offsets["gpu_layers"], "i", parse_integer_option(self.options, "gpu_layers", -1))
        model: int | None = self.library.llama_model_load_from_file(os.fsencode(self.model_path), parameters)
        if model is None:
            raise self._create_error("load the model")
        return model

    def _tokenise(self, text: str) -> list[int]:
        if not text or self.library.llama_vocab_type(self.vocabulary) == NO_VOCABULARY:
            return []
        data = text.encode()
        token_count = -self.library.llama_tokenize(self.vocabulary, data, len(data), None, 0, True, True)
        tokens = (ctypes.c_int * token_count)()
        self.library.llama_tokenize(self.vocabulary, data, len(data), tokens, token_count, True, True)
        return list(tokens)

    def _generate_tokens(self, request: Json) -> list[int]:
        if request["has_prompt"]:
            raise AdapterError("--prompt needs a tokenizer, and the file has none; pass input_ids with --inputs")
        random = np.random.default_rng(request["seed"])
        return [int(token) for token in random.integers(self.vocabulary_size, size=GENERATED_TOKEN_COUNT)]

    def _create_context(self, token_count: int, graph: GraphRecorder | None) -> int:
        parameters = self.library.llama_context_default_params()
        offsets = locate_fields(CONTEXT_LAYOUT, parameters, "llama_context_params")
        parameters.set_field(offsets["sizes"], "3i", token_count, token_count, token_count)
        thread_count = min(len(os.sched_getaffinity(0)), 4)
        if "threads" in self.options:
            thread_count = parse_integer_option(self.options, "threads", 1)
        parameters.set_field(offsets["threads"], "2i", thread_count, thread_count)
        for name, offset, values in [
            ("flash_attention", offsets["flash_attention"], FLASH_ATTENTION_MODES),
            ("cache_type_k", offsets["cache_types"], CACHE_TYPES),
            ("cache_type_v", offsets["cache_types"] + 4, CACHE_TYPES),
        ]:
            if name in self.options:
                parameters.set_field(offset, "i", parse_enum_option(self.options, name, values))
        if graph is not None:
            parameters.set_field(offsets["callback"], "P", ctypes.cast(graph.callback, ctypes.c_void_p).value or 0)
        context: int | None = self.library.llama_init_from_model(self.model, parameters)
        if context is None:
            raise self._create_error("create a context with these options")
        return context

    def _run_steps(self, steps: list[list[int]], step_count: int, graph: GraphRecorder | None) -> Iterator[np.ndarray]:
        """Yields the logits of each step. Extends `steps`, the tokens of each, with the greedy choices."""
        context = self._create_context(len(steps[0]) + step_count, graph)
        position = 0
        for index in range(step_count):
            if graph is not None:
                graph.start_step(steps[index])
            logits = self._decode_tokens(context, steps[index], position)
            position += len(steps[index])
            if len(steps) == index + 1:
                steps.append([int(logits[-1].argmax())])
            yield logits
        self.library.llama_free(context)

    def _decode_tokens(self, context: int, tokens: list[int], first_position: int) -> np.ndarray:
        if invalid_tokens := [token for token in tokens if not 0 <= token < self.vocabulary_size]:
            raise AdapterError(f"input_ids must be from 0 to {self.vocabulary_size - 1}, got {invalid_tokens[0]}")
        batch = self.library.llama_batch_init(len(tokens), 0, 1)
        batch.n_tokens = len(tokens)
        for index, token in enumerate(tokens):
            batch.token[index], batch.pos[index] = token, first_position + index
            batch.n_seq_id[index], batch.seq_id[index][0], batch.logits[index] = 1, 0, 1
        status = self.library.llama_decode(context, batch)
        self.library.llama_batch_free(batch)
        logits = self.library.llama_get_logits(context) if status == 0 else None
        if not logits:
            raise self._create_error("compute logits")
        return np.ctypeslib.as_array(logits, (len(tokens), self.vocabulary_size)).copy()
