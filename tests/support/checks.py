"""The model, inputs and command wrappers for the tests of `check`."""

import sys
import textwrap

import numpy as np
import onnx
import onnxruntime

from support.harness import run_for_report, save_model
from support.networks import Builder

RNG = np.random.default_rng(5)
MATRIX_INPUTS = {"x": RNG.normal(size=(48, 64)).astype(np.float32)}
WEIGHTS = RNG.normal(size=(6, 64, 64)) / 8


def run_check(directory, model, inputs, *options):
    return run_for_report(directory, "check", save_model(directory, "checked.onnx", model), *options, inputs=inputs)


def capture_tensors(model, inputs):
    """Returns every floating-point tensor of `model`, computed by ONNX Runtime."""
    instrumented = onnx.ModelProto()
    instrumented.CopyFrom(model)
    output_names = {output.name for output in model.graph.output}
    names = [name for node in model.graph.node for name in node.output if name and name not in output_names]
    instrumented.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = onnxruntime.InferenceSession(instrumented.SerializeToString()).run(None, inputs)
    return {out.name: x for out, x in zip(instrumented.graph.output, values, strict=True) if x.dtype.kind == "f"}


def check_trace(directory, model, inputs, tensors, *options):
    np.savez(directory / "trace.npz", **tensors)
    return run_check(directory, model, inputs, "--trace", directory / "trace.npz", *options)


def make_runtime_options(runtime="onnxruntime"):
    return "--runtime", runtime, "--python", sys.executable


def write_adapter(directory, body):
    """Writes an ONNX Runtime adapter and returns its options. `body` may edit `model` and set `edit_result`."""
    source = """
        import numpy as np
        import onnx
        from onnxruntime_adapter import Adapter as Base

        class Adapter(Base):
            def __init__(self):
                super().__init__()
                self.precision_options = {"float": "arithmetic=wide"}

            def run(self, path, inputs, outputs):
                model = onnx.load(path)
                nodes = {node.name: node for node in model.graph.node}
                edit_result = lambda name, result: result
        BODY
                results = super().run(model.SerializeToString(), inputs, outputs)
                return {name: edit_result(name, result) for name, result in results.items()}
    """
    body = textwrap.indent(textwrap.dedent(body), " " * 8)
    (directory / "device.py").write_text(textwrap.dedent(source).replace("BODY", body))
    return make_runtime_options(directory / "device.py")


def build_layers(activation="Tanh", dtype=np.float32, gain=1.0):
    builder = Builder(dtype)
    x = builder.input("x", [48, 64])
    for index, weight in enumerate(WEIGHTS):
        x = getattr(builder, activation)(
            builder.MatMul(x, gain * weight, name=f"product{index}"), name=f"activation{index}"
        )
    return builder.model(y=x)
