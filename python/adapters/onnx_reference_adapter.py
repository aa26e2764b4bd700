"""Runs a model on onnx.reference, which is slow but computes in each declared element type."""

from __future__ import annotations

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator


class Adapter:
    description = f"onnx.reference {onnx.__version__}"

    def run(self, model: str, inputs: dict[str, np.ndarray], outputs: list[str]) -> dict[str, object]:
        with np.errstate(all="ignore"):
            return dict(zip(outputs, ReferenceEvaluator(onnx.load(model, "protobuf")).run(outputs, inputs)))
