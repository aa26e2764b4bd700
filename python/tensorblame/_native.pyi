from collections.abc import Mapping, Sequence
from typing import Final, TypeAlias

_Array: TypeAlias = tuple[object, str]
_Sample: TypeAlias = Sequence[tuple[str | None, _Array]]
_Keywords: TypeAlias = Mapping[str, bool | Sequence[bytes] | Sequence[_Sample]]

version: str

class Histogram:
    counts: Final[list[int]]
    edges: Final[list[float]]
    beyond: Final[int]

class Statistics:
    expected_dtype: Final[str]
    actual_dtype: Final[str]
    shape: Final[list[int]]
    worst_index: Final[list[int]]
    count: Final[int]
    equal: Final[int]
    matching: Final[int]
    expected_nans: Final[int]
    actual_nans: Final[int]
    expected_infinities: Final[int]
    actual_infinities: Final[int]
    unequal_nonfinite: Final[int]
    max_abs_diff: Final[float]
    max_rel_diff: Final[float]
    mean_abs_diff: Final[float]
    max_ulps: Final[float]
    relative_error: Final[float]
    centred_error: Final[float]
    sqnr_db: Final[float]
    worst_expected: Final[float]
    worst_actual: Final[float]
    pcc: Final[float | None]
    cosine: Final[float | None]
    abs_diff_hist: Final[Histogram]
    rel_diff_hist: Final[Histogram]

def execute_command(
    command: str, keywords: _Keywords, hidden_path_prefix: bytes, executable: bytes, /
) -> tuple[bool, bytes, bytes]: ...
def compute_outputs(keywords: _Keywords, /) -> list[tuple[bytes, str, list[int], bytearray]]: ...
def render_report(json: str, keywords: _Keywords, /) -> bytes: ...
def is_passing_report(json: str, /) -> bool: ...
def compute_statistics(expected: _Array, actual: _Array, rtol: float, atol: float, /) -> Statistics: ...
