"""Records ggml's graphs through the scheduler's evaluation callback. src/formats/ggml/recording.h has the format."""

from __future__ import annotations

import ctypes
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from adapter_support import AdapterError
from ggml_library import EvalCallback, Tensor

Json = dict[str, Any]

RECORDING_VERSION = 1
NO_TENSOR = -1
COMPUTE_BUFFER_USAGE = 2
DATA_ALIGNMENT = 64
MAX_NAME_LENGTH = 63
VIEW_OPERATORS = ("VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE")
# The scheduler's copy of a tensor for another back end is named BACKEND#NAME#NUMBER, and that may be truncated.
COPY_NAME = re.compile(r"[^#]+#([^#]+)(?:#\d*)?")


def strip_trailing(values: list[int], padding: int) -> list[int]:
    while values and values[-1] == padding:
        values.pop()
    return values


class GraphRecorder:
    """`callback` records each node before it runs and, if `records_results` is set, its result afterwards."""

    def __init__(self, library: Any, directory: Path, weight_names: Collection[str], records_results: bool) -> None:
        self.library, self.directory = library, directory
        self.weight_names, self.records_results = set(weight_names), records_results
        self.data_file = open(directory / "ggml_recording.bin", "wb")  # noqa: SIM115 (`save` closes it)
        self.tensors: list[Json] = []
        self.steps: list[Json] = []
        # Indices into `tensors`, by address. Each step reuses the addresses of the previous one's nodes and inputs.
        self.persistent_indices: dict[int, int] = {}
        self.step_indices: dict[int, int] = {}
        self.buffer_names: set[str] = set()
        self.error: Exception | None = None
        self.callback = EvalCallback(self._handle_callback)

    def start_step(self, tokens: list[int]) -> None:
        self.steps.append({"tokens": tokens})
        self.step_indices = {}

    def write_data(self, data: bytes) -> list[int]:
        """Returns the offset and the size of `data` in the file."""
        self.data_file.write(bytes(-self.data_file.tell() % DATA_ALIGNMENT))
        return [self.data_file.tell(), self.data_file.write(data)]

    def read_tensor(self, address: int) -> bytes:
        tensor = Tensor.from_address(address)
        data = ctypes.create_string_buffer(self.library.ggml_nbytes(address) if tensor.data else 0)
        if len(data) > 0:
            self.library.ggml_backend_tensor_get(address, data, 0, len(data))
        return data.raw

    def record_result(self, address: int) -> None:
        self.tensors[self.step_indices[address]]["data"] = self.write_data(self.read_tensor(address))

    def save(self, model_file_name: str, **fields: Any) -> None:
        if self.error is not None:
            raise self.error
        self.data_file.close()
        buffer_names = ", ".join(sorted(self.buffer_names))
        document = {
            "version": RECORDING_VERSION,
            "model": model_file_name,
            "runtime": f"llama.cpp (ggml {self.library.ggml_version().decode()}, {buffer_names})",
            "has_results": self.records_results,
            "steps": self.steps,
            "tensors": self.tensors,
        }
        (self.directory / "ggml_recording.json").write_text(json.dumps({**document, **fields}))

    def _handle_callback(self, address: int, is_before_node: bool, _: Any) -> bool:
        """Before a node, returns whether to be called after it too. ctypes would discard an exception."""
        try:
            if is_before_node:
                return self._record_node(address)
            self.record_result(address)
        except Exception as error:
            self.error = self.error or error
        return not is_before_node

    def _record_node(self, address: int) -> bool:
        if address in self.step_indices:
            raise AdapterError("llama.cpp evaluates one step in several batches; use a shorter prompt")
        op_name = self.tensors[self._get_index(address)]["op"]
        buffer = Tensor.from_address(address).buffer
        if buffer and op_name not in VIEW_OPERATORS:
            self.buffer_names.add(self.library.ggml_backend_buffer_name(buffer).decode())
        return self.records_results and op_name not in VIEW_OPERATORS

    def _get_index(self, address: int | None) -> int:
        if not address:
            return NO_TENSOR
        index = self.step_indices.get(address, self.persistent_indices.get(address))
        if index is not None:
            return index
        tensor = Tensor.from_address(address)
        is_persistent = (
            tensor.op == 0
            and tensor.buffer is not None
            and self.library.ggml_backend_buffer_get_usage(tensor.buffer) != COMPUTE_BUFFER_USAGE
        )
        index = self._add_tensor(address, self._describe_tensor(address))
        (self.persistent_indices if is_persistent else self.step_indices)[address] = index
        return index

    def _describe_tensor(self, address: int) -> Json:
        tensor = Tensor.from_address(address)
        # A cast is its own second source.
        sources = [NO_TENSOR if source == address else self._get_index(source) for source in tensor.src]
        return {
            "name": tensor.name.decode(errors="replace"),
            "op": self.library.ggml_op_desc(address).decode() if tensor.op != 0 else "",
            "type": self.library.ggml_type_name(tensor.type).decode(),
            "step": len(self.steps) - 1,
            "ne": list(tensor.ne),
            "nb": list(tensor.nb),
            "params": strip_trailing(list(tensor.op_params), 0),
            "src": strip_trailing(sources, NO_TENSOR),
            "view_src": self._get_index(tensor.view_src),
            "view_offs": tensor.view_offs,
            "is_weight": False,
        }

    def _add_tensor(self, address: int, entry: Json) -> int:
        if not entry["op"] and entry["view_src"] == NO_TENSOR:
            if copy_name := COPY_NAME.fullmatch(entry["name"]):
                if (original_index := self._find_original(entry, copy_name[1])) != NO_TENSOR:
                    return original_index
                entry["name"] = copy_name[1]
            # A back end may repack a weight in memory, so weights are read from the file.
            entry["is_weight"] = entry["name"] in self.weight_names
            if not entry["is_weight"] and (data := self.read_tensor(address)).strip(b"\0"):
                entry["data"] = self.write_data(data)
        self.tensors.append(entry)
        return len(self.tensors) - 1

    def _find_original(self, copy: Json, name: str) -> int:
        """Returns the latest tensor of this step that `copy` duplicates."""
        is_truncated = len(copy["name"]) == MAX_NAME_LENGTH
        for index in sorted(self.step_indices.values(), reverse=True):
            tensor = self.tensors[index]
            has_name = tensor["name"].startswith(name) if is_truncated else tensor["name"] == name
            if has_name and all(tensor[key] == copy[key] for key in ("type", "ne", "nb")):
                return index
        return NO_TENSOR
