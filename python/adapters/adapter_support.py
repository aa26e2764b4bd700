"""Error attribution and element packing, for any adapter."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

SUB_BYTE_BIT_COUNTS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4}


class AdapterError(Exception):
    """A failure of the adapter's own code. The run is unchecked, and nothing is reported against the runtime."""


@contextlib.contextmanager
def reraise_as_adapter_error(action: str) -> Iterator[None]:
    """Marks a block or a function as the adapter's own code. `action` completes "cannot ..." in the message."""
    try:
        yield
    except (AdapterError, ImportError):
        raise
    except Exception as error:
        raise AdapterError(f"cannot {action}: {type(error).__name__}: {error}") from error


def pack_elements(array: np.ndarray) -> np.ndarray:
    """Returns the row-major bytes of `array`. Sub-byte elements are packed, least significant bits first."""
    raw_bytes = array.ravel().view(np.uint8)
    bit_count = SUB_BYTE_BIT_COUNTS.get(array.dtype.name)
    if bit_count is None:
        return raw_bytes
    return np.packbits(np.unpackbits(raw_bytes[:, None], axis=1, count=bit_count, bitorder="little"), bitorder="little")


def unpack_elements(raw_bytes: np.ndarray, dtype_name: str, shape: Sequence[int]) -> np.ndarray:
    """The inverse of `pack_elements`. `dtype_name` is a type of ml_dtypes."""
    import ml_dtypes

    if bit_count := SUB_BYTE_BIT_COUNTS.get(dtype_name):
        bits = np.unpackbits(raw_bytes, count=math.prod(shape) * bit_count, bitorder="little")
        raw_bytes = np.packbits(bits.reshape(-1, bit_count), axis=1, bitorder="little")
    return np.asarray(raw_bytes.view(getattr(ml_dtypes, dtype_name)).reshape(shape))
