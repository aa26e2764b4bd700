"""Loads a transformers model, and finds where it differs from the tensors of its checkpoint."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from tensorblame._recorder import EagerDispatchMode, bind_arguments, list_mutated_tensors
from tensorblame._recording import list_tensors
from torch.multiprocessing.reductions import StorageWeakRef

OVERWRITING_OPERATORS = (torch.ops.aten.copy_, torch.ops.aten.fill_, torch.ops.aten.zero_)


def get_storage_key(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


class RandomStorageTracker(EagerDispatchMode):
    """Collects the storages whose elements depend on a random draw."""

    def __init__(self) -> None:
        super().__init__()
        self.storages: set[StorageWeakRef] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # The model is first constructed on the meta device.
        is_draw = torch.Tag.nondeterministic_seeded in func.tags and not any(x.is_meta for x in list_tensors(result))
        if not (is_draw or self.storages):
            return result
        arguments = bind_arguments(func, args, kwargs or {})
        operands = list_tensors(list(arguments.values()))
        if func.overloadpacket in OVERWRITING_OPERATORS and args[0].nbytes == args[0].untyped_storage().nbytes():
            self.storages.discard(get_storage_key(operands.pop(0)))
        if is_draw or any(get_storage_key(operand) in self.storages for operand in operands):
            self.storages.update(map(get_storage_key, list_tensors([result, list_mutated_tensors(func, arguments)])))
        return result


@dataclass(frozen=True)
class LoadedModel:
    model: Any
    missing_storages: set[StorageWeakRef]  # of the weights that transformers initialised instead of loading them
    unloaded_tensors: set[str]

    def is_missing(self, tensor: torch.Tensor) -> bool:
        return get_storage_key(tensor) in self.missing_storages


def load_model(model_class: Any, **options: Any) -> LoadedModel:
    # `missing_keys` omits the weights that a class declares optional, even if their initial values are random.
    with (tracker := RandomStorageTracker()):
        model, loading_info = model_class.from_pretrained(None, output_loading_info=True, **options)
    weights = model.state_dict()
    missing_storages = {get_storage_key(weights[name]) for name in loading_info["missing_keys"]}
    return LoadedModel(model, missing_storages | tracker.storages, set(loading_info["unexpected_keys"]))
