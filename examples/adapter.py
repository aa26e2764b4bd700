"""A custom adapter: `tensorblame check model.onnx --runtime examples/adapter.py:threads=2`.

Replace the ONNX Runtime calls with those of your runtime.
"""

import os

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


class Adapter:
    def __init__(self, threads: str = "1") -> None:
        self.options = onnxruntime.SessionOptions()
        self.options.intra_op_num_threads = int(threads)
        self.description = f"my device, {threads} threads"

    def run(self, model: str, inputs: dict[str, np.ndarray], outputs: list[str]) -> dict[str, np.ndarray]:
        session = onnxruntime.InferenceSession(model, self.options)
        return dict(zip(outputs, session.run(outputs, inputs), strict=True))
