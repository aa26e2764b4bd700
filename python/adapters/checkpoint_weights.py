"""Gives transformers the weights of safetensors files without holding them in memory.

Each stored tensor is a view of its mapped file. When loading widens or concatenates stored tensors, the result is
address space with no pages, which is filled while an operator reads it.
"""

from __future__ import annotations

import contextlib
import json
import math
import mmap
import tempfile
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from tensorblame._recorder import EagerDispatchMode, bind_arguments, list_mutated_tensors
from tensorblame._recording import Json, list_tensors

aten = torch.ops.aten

MAX_RESIDENT_BYTES = 1 << 30  # of weights, unless the operands of one operator are larger
MIN_FILE_BACKED_BYTES = 1 << 20
MAP_NORESERVE = 0x4000  # of Linux; the mmap module defines it only from Python 3.13
MAX_CONCATENATED_ROW_COUNT = 4096  # each row of a concatenation takes one segment for each operand
SAFETENSORS_DTYPES = {
    **{"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16},
    **{"F8_E4M3": torch.float8_e4m3fn, "F8_E5M2": torch.float8_e5m2, "BOOL": torch.bool, "U8": torch.uint8},
    **{"I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8},
}


class Segment(NamedTuple):
    """A range of the row-major elements of a stored tensor."""

    tensor_name: str
    start: int
    length: int


@dataclass(eq=False)
class WeightStorage:
    """The storage of a weight, which is the concatenation of `segments`."""

    segments: list[Segment]
    elements: torch.Tensor
    mapping: mmap.mmap
    byte_offset: int = 0  # of `elements` in `mapping`
    is_deferred: bool = False  # whether `mapping` is anonymous memory, and not the file

    def release_pages(self) -> None:
        # A page of a file may be shared with a neighbouring tensor that the model has modified.
        start = -(-self.byte_offset // mmap.PAGESIZE) * mmap.PAGESIZE
        end = (self.byte_offset + self.elements.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
        if end > start:
            self.mapping.madvise(mmap.MADV_DONTNEED, start, end - start)


def slice_segments(segments: list[Segment], start: int, length: int) -> list[Segment]:
    result = []
    for segment in segments:
        first, last = max(start, 0), min(start + length, segment.length)
        if first < last:
            result.append(Segment(segment.tensor_name, segment.start + first, last - first))
        start -= segment.length
    return result


def multiply_groups(rows: torch.Tensor, matrices: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    """Implements aten._grouped_mm, whose CPU kernel rejects float64 and rows that are not aligned to 16 bytes."""
    groups = rows.tensor_split(offsets[:-1].tolist())
    return torch.cat([group @ matrix for group, matrix in zip(groups, matrices, strict=True)])


def move_to_file(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a copy of `tensor` in a temporary file, whose pages the kernel can evict."""
    with tempfile.NamedTemporaryFile() as file:
        file_tensor = torch.from_file(file.name, shared=True, size=tensor.numel(), dtype=tensor.dtype)
    return file_tensor.view(tensor.shape).copy_(tensor)


class WeightStore(EagerDispatchMode):
    """A dispatch mode that must be active whenever the tensors of `state_dict`, or weights made of them, are used."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__()
        self.is_loading = True
        self.storages: dict[int, WeightStorage] = {}  # by address
        self.stored_tensors: dict[str, WeightStorage] = {}
        self.resident_storages: set[WeightStorage] = set()
        self.state_dict: dict[str, torch.Tensor] = {}
        for path in paths:
            self._map_file(path)

    def locate_weight(self, tensor: torch.Tensor) -> Json | None:
        storage = self._find_storage(tensor)
        if storage is None or storage.elements.dtype != tensor.dtype:
            return None
        return {"segments": storage.segments}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        storages = {storage for x in list_tensors([*args, *kwargs.values()]) if (storage := self._find_storage(x))}
        if storages and not (self.is_loading and func.is_view):
            arguments = bind_arguments(func, args, kwargs)
            if self.is_loading and (deferred_result := self._defer_operator(func, arguments)) is not None:
                return deferred_result
            self._make_resident(storages)
            for tensor in list_mutated_tensors(func, arguments):
                self._detach_storage(tensor)
        if func is aten._grouped_mm.default and len(args) == 3:
            return multiply_groups(*args)
        result = func(*args, **kwargs)
        is_converted_weight = self.is_loading and storages and not func.is_view and not func._schema.is_mutable
        if is_converted_weight and isinstance(result, torch.Tensor) and result.nbytes >= MIN_FILE_BACKED_BYTES:
            return move_to_file(result)
        return result

    def _map_file(self, path: str) -> None:
        """The caller has validated the file."""
        with open(path, "rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
        data_offset = 8 + int.from_bytes(mapping[:8], "little")
        for name, entry in json.loads(mapping[8:data_offset]).items():
            if name == "__metadata__":
                continue
            dtype, count = SAFETENSORS_DTYPES[entry["dtype"]], math.prod(entry["shape"])
            if count == 0:
                self.state_dict[name] = torch.empty(entry["shape"], dtype=dtype)
                continue
            byte_offset = data_offset + entry["data_offsets"][0]
            elements = torch.frombuffer(mapping, dtype=dtype, count=count, offset=byte_offset)
            storage = self.stored_tensors[name] = WeightStorage(
                [Segment(name, 0, count)], elements, mapping, byte_offset
            )
            if byte_offset % dtype.itemsize:  # kernels require aligned elements
                elements = self._create_deferred_tensor(storage.segments, dtype)
            else:
                self.storages[elements.data_ptr()] = storage
            self.state_dict[name] = elements.view(entry["shape"])

    def _find_storage(self, tensor: torch.Tensor) -> WeightStorage | None:
        return None if tensor.is_meta else self.storages.get(tensor.untyped_storage().data_ptr())

    def _create_deferred_tensor(self, segments: list[Segment], dtype: torch.dtype) -> torch.Tensor:
        count = sum(segment.length for segment in segments)
        mapping = mmap.mmap(-1, count * dtype.itemsize, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
        with contextlib.suppress(OSError):  # the kernel may have no huge pages
            mapping.madvise(mmap.MADV_HUGEPAGE)
        elements = torch.frombuffer(mapping, dtype=dtype)
        self.storages[elements.data_ptr()] = WeightStorage(segments, elements, mapping, is_deferred=True)
        return elements

    def _find_segments(self, tensor: torch.Tensor) -> list[Segment]:
        """Returns the segments of the row-major elements of `tensor`, or an empty list if it has none."""
        location = self.locate_weight(tensor) if tensor.is_contiguous() else None
        return slice_segments(location["segments"], int(tensor.storage_offset()), tensor.numel()) if location else []

    def _defer_operator(self, operator: Any, arguments: Json) -> torch.Tensor | None:
        if operator is aten.stack.default:
            axis = arguments.get("dim", 0)
            return self._defer_concatenation([x.unsqueeze(axis) for x in arguments["tensors"]], axis)
        if operator is aten.cat.default:
            return self._defer_concatenation(arguments["tensors"], arguments.get("dim", 0))
        if operator not in (aten._to_copy.default, aten.clone.default):
            return None
        source = arguments["self"]
        dtype, segments = arguments.get("dtype") or source.dtype, self._find_segments(source)
        is_widening = source.is_floating_point() and dtype in (torch.float32, torch.float64)
        is_exact = dtype == source.dtype or (is_widening and dtype.itemsize > source.itemsize)
        is_on_cpu = (arguments.get("device") or source.device).type == "cpu"
        if not (segments and is_exact and is_on_cpu):
            return None
        return self._create_deferred_tensor(segments, dtype).view(source.shape)

    def _defer_concatenation(self, parts: list[torch.Tensor], axis: int) -> torch.Tensor | None:
        part_segments = [self._find_segments(part) for part in parts]
        row_count = math.prod(parts[0].shape[:axis])
        stored_dtypes = {self.stored_tensors[x.tensor_name].elements.dtype for part in part_segments for x in part}
        has_one_dtype = len(stored_dtypes) == len({part.dtype for part in parts}) == 1
        has_equal_rows = len({(part.shape[:axis], part.shape[axis:][1:]) for part in parts}) == 1
        if not (all(part_segments) and has_one_dtype and has_equal_rows) or row_count > MAX_CONCATENATED_ROW_COUNT:
            return None
        row_lengths = [part.numel() // row_count for part in parts]
        segments = [
            segment
            for row in range(row_count)
            for operand_segments, row_length in zip(part_segments, row_lengths, strict=True)
            for segment in slice_segments(operand_segments, row * row_length, row_length)
        ]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self._create_deferred_tensor(segments, parts[0].dtype).view(shape)

    def _make_resident(self, storages: set[WeightStorage]) -> None:
        if storages <= self.resident_storages:
            return
        if sum(storage.elements.nbytes for storage in self.resident_storages | storages) > MAX_RESIDENT_BYTES:
            for storage in self.resident_storages - storages:
                storage.release_pages()
            self.resident_storages &= storages
        for storage in storages - self.resident_storages:
            if storage.is_deferred:
                self._fill_storage(storage)
        self.resident_storages |= storages

    def _fill_storage(self, storage: WeightStorage) -> None:
        parts = storage.elements.split([segment.length for segment in storage.segments])
        for part, (tensor_name, start, length) in zip(parts, storage.segments, strict=True):
            stored = self.stored_tensors[tensor_name]
            source = stored.elements[start : start + length]
            if stored.byte_offset % source.itemsize:
                source = source.view(torch.uint8).clone().view(source.dtype)
            part.copy_(source)
            stored.release_pages()

    def _detach_storage(self, tensor: torch.Tensor) -> None:
        """Makes the storage of `tensor` ordinary memory, because it is about to differ from the file."""
        if storage := self._find_storage(tensor):
            del self.storages[storage.elements.data_ptr()]
            self.resident_storages.discard(storage)
