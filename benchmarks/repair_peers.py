"""Baselines for `fix` and `rewrite`. Each runs as a separate command so that it can be timed."""

import argparse
import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
import onnx


def search_mixed_precision(source_path: Path, target_path: Path, inputs_path: Path, budget: float) -> None:
    """Runs onnxconverter-common's search with the same relative error `budget` as `fix`. Prints the attempt count."""
    from onnxconverter_common.auto_mixed_precision import auto_convert_mixed_precision  # noqa: PLC0415

    def is_close(expected: list[np.ndarray], actual: list[np.ndarray]) -> bool:
        pairs = zip(expected, actual, strict=True)
        return all(
            np.linalg.norm(actual_output.astype(float) - expected_output)
            <= budget * np.linalg.norm(expected_output.astype(float))
            for expected_output, actual_output in pairs
        )

    with contextlib.redirect_stdout(io.StringIO()) as log:
        model = auto_convert_mixed_precision(
            onnx.load(source_path), dict(np.load(inputs_path)), is_close, keep_io_types=True
        )
    onnx.save(model, target_path)
    print(log.getvalue().count("Running attempt"))


def rewrite_cube(source_path: Path, target_path: Path) -> None:
    from onnxscript.rewriter import pattern, rewrite  # noqa: PLC0415

    def build_float32_pattern(op: Any, x: Any, y: Any) -> Any:
        return op.Cast(op.Pow(op.Cast(x, to=onnx.TensorProto.FLOAT), y), to=onnx.TensorProto.FLOAT16)

    def build_float16_replacement(op: Any, x: Any, y: Any) -> Any:
        return op.Pow(x, op.Cast(y, to=onnx.TensorProto.FLOAT16))

    onnx.save(
        rewrite(onnx.load(source_path), [pattern.RewriteRule(build_float32_pattern, build_float16_replacement)]),
        target_path,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["search", "rewrite"])
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--inputs", type=Path)
    parser.add_argument("--budget", type=float)
    arguments = parser.parse_args()
    if arguments.job == "search":
        search_mixed_precision(arguments.source, arguments.target, arguments.inputs, arguments.budget)
    else:
        rewrite_cube(arguments.source, arguments.target)


if __name__ == "__main__":
    main()
