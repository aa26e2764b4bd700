"""Converts NumPy arrays and torch tensors for the native module, to a view of the memory and a dtype name."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Array = tuple[object, str]
Sample = list[tuple[str | None, Array]]

# Cached, because `dtype.name` is slower than computing the statistics of a small array.
_DTYPE_NAMES = {np.dtype(code): np.dtype(code).name for code in "?bhilBHILefd"}


def is_lazy_instance(value: object, module: str, *path: str) -> bool:
    """Like isinstance for the class `module.path`, but returns False instead of importing `module`."""
    class_object: Any = sys.modules.get(module)
    for name in path:
        class_object = getattr(class_object, name, None)
    return class_object is not None and isinstance(value, class_object)


def to_native_array(value: Any) -> Array:
    if is_lazy_instance(value, "torch", "Tensor"):
        tensor = value.detach().cpu().resolve_neg()
        name = str(tensor.dtype).removeprefix("torch.")
        return (tensor.view(sys.modules["torch"].uint8) if name.startswith("float8") else tensor), name
    array = np.asarray(value)
    if not array.flags.aligned or not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if name := _DTYPE_NAMES.get(array.dtype, ""):
        return array, name
    if array.dtype.name.startswith(("bfloat16", "float8")):
        return array.view(f"u{array.itemsize}"), array.dtype.name
    raise TypeError(f"expected an array of numbers, but got a {type(value).__name__} of {array.dtype}")


def split_samples(tensors: Any) -> list[Mapping[str, Any] | tuple[Any, ...]]:
    """Returns the samples in `tensors`: one for a mapping, tuple or array; several for a list of mappings or tuples."""
    if isinstance(tensors, Mapping | tuple):
        samples: list[Any] = [tensors]
    elif not isinstance(tensors, list):
        samples = [(tensors,)]
    elif tensors and all(isinstance(item, Mapping | tuple) for item in tensors):
        samples = tensors
    else:
        samples = [tuple(tensors)]
    if not all(samples):
        raise ValueError("a sample contains no tensors")
    return samples


def is_static_argument(value: Any) -> bool:
    """Returns whether tracing converts `value` to a constant instead of a graph input."""
    return value is None or isinstance(value, bool | str)


def is_container(value: Any) -> bool:
    """Returns whether `value` contains arguments, such as an LSTM state. A nested list of numbers is one array."""
    if not isinstance(value, list | tuple):
        return isinstance(value, Mapping)
    return any(item is None or getattr(item, "shape", ()) != () or is_container(item) for item in value)


def flatten_argument(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the leaves of `value`, with the names that torch.export assigns to them."""
    if not is_container(value):
        yield name, value
        return
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from flatten_argument(f"{name}_{key}", item)


def to_native_samples(tensors: Any, *, is_traced: bool) -> list[Sample]:
    return [
        [
            (name if isinstance(sample, Mapping) else None, to_native_array(leaf))
            for key, value in (sample.items() if isinstance(sample, Mapping) else enumerate(sample))
            for name, leaf in flatten_argument(str(key), value)
            if not (is_traced and is_static_argument(leaf))
        ]
        for sample in split_samples(tensors)
    ]
