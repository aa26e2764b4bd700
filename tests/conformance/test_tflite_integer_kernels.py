"""The operators whose integer kernels do not round the exact result once. For a longer run:

TFLITE_KERNEL_CASE_COUNT=100 pytest tests/conformance/test_tflite_integer_kernels.py -k correct
"""

import os

import numpy as np
import pytest
from support.assertions import get_single_defect
from support.harness import run_for_report
from support.tflite_checks import KERNEL_SETS, assert_runtime_agrees
from support.tflite_files import Operator, Quantisation, TfliteBuilder, run_reference_kernels, save_tflite
from tflite_operator_cases import choose

CASE_COUNT = int(os.environ.get("TFLITE_KERNEL_CASE_COUNT", "6"))  # for each operator and type
OPERATOR_TYPES = {
    "HARD_SWISH": [np.int8, np.uint8],
    "LEAKY_RELU": [np.int8, np.uint8, np.int16],
    "MEAN": [np.int8, np.uint8, np.int16],
    "PRELU": [np.int8, np.uint8],
    "QUANTIZE": [np.int8, np.uint8, np.int16],
    "RESIZE_BILINEAR": [np.int8, np.uint8, np.int16],
    "SQUARED_DIFFERENCE": [np.int8],
}


def fit_quantisation(low, high, dtype):
    if dtype == np.int16:
        return Quantisation(np.float32(max(-low, high) / 32767), 0, dtype)
    scale = np.float32((high - low) / 255)
    return Quantisation(scale, np.iinfo(dtype).min + int(round(-low / scale)), dtype)


def draw_levels(builder, rng, shape, dtype, is_constant=False):
    """Returns a tensor with random parameters, whose real values are exactly its levels."""
    quantisation = fit_quantisation(-(8 ** rng.uniform(-1, 1)), 8 ** rng.uniform(-1, 1), dtype)
    levels = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    values = np.float32((levels - quantisation.zero_point) * quantisation.scale)
    tensor = builder.make_tensor(values, is_constant=is_constant, quantisation=quantisation)
    if not is_constant:
        builder.inputs.append(tensor)
    return tensor


def draw_arguments(name, builder, rng, x, dtype):
    """Returns the operands after `x`, and the options."""
    if name == "LEAKY_RELU":
        return [], {"alpha": rng.uniform(-0.3, 0.6)}
    if name == "MEAN":
        axes = builder.make_tensor(choose(rng, [1, 2], [1, 2], [2]), is_constant=True)
        return [axes], {"keep_dims": choose(rng, True, True, False)}
    if name == "PRELU":
        return [draw_levels(builder, rng, (1, 1, x.shape[3]), dtype, is_constant=True)], {}
    if name == "RESIZE_BILINEAR":
        sizes = choose(rng, rng.integers(1, 50, 2), np.multiply(x.shape[1:3], choose(rng, 3, 8)))
        options = choose(rng, {}, {"align_corners": True}, {"half_pixel_centers": True})
        return [builder.make_tensor(sizes, is_constant=True)], options
    return ([draw_levels(builder, rng, x.shape, dtype)] if name == "SQUARED_DIFFERENCE" else []), {}


def build_case(name, builder, rng, dtype):
    """Returns the output, whose `value` is the exact result. Its range is narrower or wider than that of the values."""
    x = draw_levels(builder, rng, (1, *rng.integers(2, 8, 2), choose(rng, 40, 43)), dtype)
    operands, options = draw_arguments(name, builder, rng, x, dtype)
    values = x.value if name == "QUANTIZE" else TfliteBuilder().add(name, x, *operands, **options).value
    low, high = np.array([min(values.min(), 0), max(values.max(), 0.1)]) * 2 ** rng.uniform(-1, 1)
    quantisation = x.quantisation if name == "RESIZE_BILINEAR" else fit_quantisation(low, high, dtype)
    y = builder.make_tensor(values, quantisation=quantisation)
    builder.operators.append(Operator(name, [x, *operands], [y], options))
    return y


@pytest.mark.parametrize("kernels", KERNEL_SETS)
def test_correct_kernels_pass(kernels, tmp_path):
    builder, rng = TfliteBuilder(), np.random.default_rng(0)
    cases = [(name, dtype) for name, dtypes in OPERATOR_TYPES.items() for dtype in dtypes] * CASE_COUNT
    assert_runtime_agrees(tmp_path, builder, [build_case(name, builder, rng, dtype) for name, dtype in cases], kernels)


@pytest.mark.parametrize("name", OPERATOR_TYPES)
def test_wrong_adjacent_level_far_from_a_tie_is_a_defect(name, tmp_path):
    builder = TfliteBuilder()
    y = build_case(name, builder, np.random.default_rng(1), np.int8)
    model, inputs = builder.build_model(y), builder.get_input_values()
    path = save_tflite(tmp_path / "model.tflite", model)

    def check_levels(levels):
        np.savez(tmp_path / "trace.npz", **{y.name: levels})
        return run_for_report(tmp_path, "check", path, "--trace", tmp_path / "trace.npz", inputs=inputs)

    (levels,) = run_reference_kernels(model, inputs.values())
    assert check_levels(levels)["verdict"] in ("identical", "rounding")
    residuals = y.value / y.quantisation.scale + y.quantisation.zero_point - levels
    index = np.argmin(np.where(levels < 127, abs(residuals - 0.2), np.inf))
    assert 0 < residuals.flat[index] < 0.3
    levels.flat[index] += 1
    finding = get_single_defect(check_levels(levels))
    assert (finding["cause"], finding["code"], finding["nodes"]) == ("runtime", "incorrect_kernel", [y.name])
