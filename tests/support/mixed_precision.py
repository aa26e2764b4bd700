"""Model builders and checks for the tests of `fix` and `rewrite`."""

import numpy as np
import onnx
import onnxruntime

from support.networks import Builder

WIDTH = 16
NORM_INPUTS = {"x": np.random.default_rng(5).normal(size=(40, WIDTH)).astype(np.float32)}
# Protobuf field number 1000, which no version of onnx.proto defines.
UNKNOWN_FIELD = b"\xc2\x3e\x07mystery"


def build_with_inferred_shapes(builder, opset=20, **outputs):
    """Builds the model and infers the types and shapes that onnx.checker requires."""
    return onnx.shape_inference.infer_shapes(builder.model(opset, **outputs), strict_mode=True)


def build_rms_norm_model(dtype=np.float32, gains=(1, 1000, 1), opset=20):
    """Builds one RMS norm layer per element of `gains`. At gain 1000, the squares and their mean overflow float16."""
    rng = np.random.default_rng(0)
    builder = Builder(dtype)
    x = builder.input("x", [40, WIDTH])
    for layer, gain in enumerate(gains):
        x = builder.MatMul(x, gain * rng.normal(size=(WIDTH, WIDTH)) / 4, name=f"project{layer}")
        mean = builder.ReduceMean(builder.Pow(x, 2.0, name=f"square{layer}"), [-1], name=f"mean{layer}")
        x = builder.Tanh(builder.Div(x, builder.Sqrt(builder.Add(mean, 1e-3, name=f"add{layer}"), name=f"root{layer}")))
    return build_with_inferred_shapes(builder, opset, y=x)


def run_on_onnxruntime(path, inputs):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected)


def add_metadata_and_unknown_field(model):
    """Adds metadata and an unknown protobuf field to the model, its graph, and every node and initializer."""
    model.doc_string, model.graph.doc_string = "about the model", "about the graph"
    for message in (model, model.graph, *model.graph.node, *model.graph.initializer):
        message.metadata_props.add(key="owner", value="a team")
        message.MergeFromString(UNKNOWN_FIELD)
    return model


def has_metadata_and_unknown_field(message):
    return (
        UNKNOWN_FIELD in message.SerializeToString()[-len(UNKNOWN_FIELD) :]
        and message.metadata_props[0].value == "a team"
    )
