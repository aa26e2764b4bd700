"""Bitwise comparison of casts with ml_dtypes, for every representable value and both sides of every rounding tie."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.harness import run_model

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
FLOATS = ["float16", "bfloat16", *FLOAT8, "float8_e8m0fnu", "float4_e2m1fn"]
INTEGERS = ["int16", "uint16", "int8", "uint8", "int4", "uint4", "int2", "uint2"]
pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in cast")


def enumerate_values(name):
    bits = (ml_dtypes.finfo if name in FLOATS else ml_dtypes.iinfo)(np.dtype(name)).bits
    return np.arange(2**bits).astype(f"u{np.dtype(name).itemsize}").view(name)


def run_cast(directory, values, name, **attributes):
    """Casts `values` to the type `name`. The result has a NumPy dtype that represents every value of that type."""
    node = helper.make_node("Cast", ["x"], ["y"], to=helper.np_dtype_to_tensor_dtype(np.dtype(name)), **attributes)
    outputs = [helper.make_empty_tensor_value_info("y")]
    graph = helper.make_graph([node], "cast", [], outputs, [numpy_helper.from_array(values, "x")])
    return run_model(directory, helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)]), {})["y"]


def assert_same_bits(actual, expected):
    """Asserts that `actual` and `expected` are bitwise equal, ignoring the sign and payload of NaN."""
    actual, expected = (np.where(np.isnan(x), np.nan, x) for x in (actual.astype(float), expected.astype(float)))
    np.testing.assert_array_equal(actual.view(np.uint64), expected.view(np.uint64))


def generate_boundary_values(name):
    """Returns float32 values, to avoid double rounding in ml_dtypes, up to one step beyond the type's maximum."""
    magnitudes = np.unique(np.abs(enumerate_values(name).astype(np.float64)))
    magnitudes = magnitudes[np.isfinite(magnitudes)]
    magnitudes = np.append(magnitudes, 2 * magnitudes[-1] - magnitudes[-2])
    points = np.concatenate([magnitudes, (magnitudes[:-1] + magnitudes[1:]) / 2, [np.inf]]).astype(np.float32)
    random_values = np.random.default_rng(0).integers(0, 0x7F800000, 100_000, np.uint32).view(np.float32)
    low_precision = [enumerate_values(source).astype(np.float32) for source in ("float16", "bfloat16")]
    values = np.concatenate(
        [points, np.nextafter(points, 0), np.nextafter(points, np.inf), random_values, *low_precision]
    )
    return np.concatenate([values, -values])


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
def test_every_bit_pattern_is_decoded(name, tmp_path):
    assert_same_bits(run_cast(tmp_path, enumerate_values(name), "float64"), enumerate_values(name))


@pytest.mark.parametrize("name", ["float16", "bfloat16", *FLOAT8])
def test_float_rounding_matches_ml_dtypes(name, tmp_path):
    values = generate_boundary_values(name)
    assert_same_bits(run_cast(tmp_path, values, name, saturate=0), values.astype(name))


@pytest.mark.parametrize("name", [*FLOAT8, "float4_e2m1fn"])
def test_saturation_equals_clipping_before_cast(name, tmp_path):
    values, maximum = generate_boundary_values(name), float(ml_dtypes.finfo(name).max)
    if name == "float4_e2m1fn":
        values = np.where(
            np.isnan(values), np.float32(np.nan), values
        )  # The type has no NaN; ml_dtypes uses the sign bit.
    assert_same_bits(run_cast(tmp_path, values, name), np.clip(values, -maximum, maximum).astype(name))


def test_e8m0_rounding_matches_ml_dtypes(tmp_path):
    values = generate_boundary_values("float8_e8m0fnu")
    values = values[~(values < 2.0**-126)]  # Negative inputs are unspecified; ml_dtypes rounds subnormals up.
    assert_same_bits(
        run_cast(tmp_path, values, "float8_e8m0fnu", round_mode="nearest", saturate=0), values.astype("float8_e8m0fnu")
    )


@pytest.mark.parametrize(
    ("mode", "expected"), [("up", [-127, -127, 0, 1, 2, 127]), ("down", [-127, -127, 0, 0, 1, 127])]
)
def test_e8m0_directed_rounding_modes(mode, expected, tmp_path):
    values = np.array([0, 1e-44, 1, 1.25, 3.9, np.inf], np.float32)
    assert np.log2(run_cast(tmp_path, values, "float8_e8m0fnu", round_mode=mode)).tolist() == expected


def test_float64_is_rounded_once(tmp_path):
    points = generate_boundary_values("float16").astype(np.float64)
    values = np.concatenate([np.nextafter(points, 0), np.nextafter(points, np.inf)])
    assert_same_bits(run_cast(tmp_path, values, "float16"), values.astype(np.float16))


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_wrapping_matches_ml_dtypes(name, tmp_path):
    values = np.arange(-70_000, 70_001, dtype=np.int32)
    assert_same_bits(run_cast(tmp_path, values, name), values.astype(name))
