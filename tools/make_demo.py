"""Writes the two models that `tensorblame demo` embeds.

The reference is a small causal transformer with the node names of PyTorch's TorchScript exporter. The candidate is the
same network in fp16, with different names, a different decomposition and no causal mask.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

LAYER_COUNT, VOCABULARY_SIZE, SEQUENCE_LENGTH, MODEL_WIDTH, HEAD_COUNT, HIDDEN_SIZE = 3, 64, 12, 16, 2, 32
HEAD_SIZE = MODEL_WIDTH // HEAD_COUNT
SPLIT_HEADS_SHAPE = [0, 0, HEAD_COUNT, HEAD_SIZE]  # in Reshape, 0 copies the input dimension
MERGE_HEADS_SHAPE = [0, 0, MODEL_WIDTH]

Weights = dict[str, NDArray[np.float64]]


def generate_weights() -> Weights:
    rng = np.random.default_rng(0)
    weights = {
        "tokens": rng.normal(size=(VOCABULARY_SIZE, MODEL_WIDTH)),
        "positions": rng.normal(size=(SEQUENCE_LENGTH, MODEL_WIDTH)),
    }

    def add_linear(name: str, input_size: int, output_size: int) -> None:
        weights[f"{name}.weight"] = rng.normal(size=(input_size, output_size)) / math.sqrt(input_size)
        weights[f"{name}.bias"] = rng.normal(0, 0.1, output_size)

    def add_norm(name: str) -> None:
        weights[f"{name}.weight"] = rng.normal(1, 0.1, MODEL_WIDTH)
        weights[f"{name}.bias"] = rng.normal(0, 0.1, MODEL_WIDTH)

    for layer in range(LAYER_COUNT):
        add_norm(f"layers.{layer}.attn_norm")
        for projection in "qkvo":
            add_linear(f"layers.{layer}.self_attn.{projection}_proj", MODEL_WIDTH, MODEL_WIDTH)
        add_norm(f"layers.{layer}.mlp_norm")
        add_linear(f"layers.{layer}.mlp.up", MODEL_WIDTH, HIDDEN_SIZE)
        add_linear(f"layers.{layer}.mlp.down", HIDDEN_SIZE, MODEL_WIDTH)
    add_norm("norm")
    add_linear("lm_head", MODEL_WIDTH, VOCABULARY_SIZE)
    return weights


class ReferenceBuilder:
    dtype: Any = np.float32
    opset = 17

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def format_node_name(self, module: str, op_type: str) -> str:
        path = module.replace(".", "/").replace("layers/", "layers.")
        return f"/{path}/{op_type}" if path else f"/{op_type}"

    def format_output_name(self, node_name: str) -> str:
        return f"{node_name}_output_0"

    def add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(self.dtype if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"const_{len(self.constants)}"))
        return str(self.constants[-1].name)

    def add_parameter(self, name: str) -> str:
        self.constants.append(numpy_helper.from_array(self.weights[name].astype(self.dtype), name))
        return name

    def add_node(self, module: str, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = base_name = self.format_node_name(module, op_type)
        used_names = {node.name for node in self.nodes}
        for suffix in range(1, len(used_names) + 1):
            if name in used_names:
                name = f"{base_name}_{suffix}"
        output = self.format_output_name(name)
        self.nodes.append(helper.make_node(op_type, inputs, [output], name, **attributes))
        return output

    def add_linear(self, module: str, x: str) -> str:
        matmul_output = self.add_node(module, "MatMul", x, self.add_parameter(f"{module}.weight"))
        return self.add_node(module, "Add", matmul_output, self.add_parameter(f"{module}.bias"))

    def add_layer_norm(self, module: str, x: str) -> str:
        scale, bias = self.add_parameter(f"{module}.weight"), self.add_parameter(f"{module}.bias")
        return self.add_node(module, "LayerNormalization", x, scale, bias)

    def add_gelu(self, module: str, x: str) -> str:
        erf = self.add_node(module, "Erf", self.add_node(module, "Div", x, self.add_constant(math.sqrt(2))))
        doubled_gelu = self.add_node(module, "Mul", x, self.add_node(module, "Add", erf, self.add_constant(1.0)))
        return self.add_node(module, "Mul", doubled_gelu, self.add_constant(0.5))

    def add_attention_scores(self, module: str, query: str, key: str) -> str:
        scaled_scores = self.add_node(
            module, "Div", self.add_node(module, "MatMul", query, key), self.add_constant(math.sqrt(HEAD_SIZE))
        )
        return self.add_node(
            module,
            "Add",
            scaled_scores,
            self.add_constant(np.triu(np.full((SEQUENCE_LENGTH, SEQUENCE_LENGTH), -np.inf), 1)),
        )

    def add_attention(self, module: str, x: str) -> str:
        def project_heads(projection: str, permutation: list[int]) -> str:
            split_heads = self.add_node(
                module,
                "Reshape",
                self.add_linear(f"{module}.{projection}_proj", x),
                self.add_constant(SPLIT_HEADS_SHAPE),
            )
            return self.add_node(module, "Transpose", split_heads, perm=permutation)

        query, key, value = (
            project_heads("q", [0, 2, 1, 3]),
            project_heads("k", [0, 2, 3, 1]),
            project_heads("v", [0, 2, 1, 3]),
        )
        attention_weights = self.add_node(module, "Softmax", self.add_attention_scores(module, query, key), axis=-1)
        context = self.add_node(
            module, "Transpose", self.add_node(module, "MatMul", attention_weights, value), perm=[0, 2, 1, 3]
        )
        return self.add_linear(
            f"{module}.o_proj", self.add_node(module, "Reshape", context, self.add_constant(MERGE_HEADS_SHAPE))
        )

    def build_model(self) -> onnx.ModelProto:
        x = self.add_node("embed", "Gather", self.add_parameter("tokens"), "input_ids")
        x = self.add_node("embed", "Add", x, self.add_parameter("positions"))
        for layer in (f"layers.{index}" for index in range(LAYER_COUNT)):
            x = self.add_node(
                layer, "Add", x, self.add_attention(f"{layer}.self_attn", self.add_layer_norm(f"{layer}.attn_norm", x))
            )
            hidden = self.add_gelu(
                f"{layer}.mlp", self.add_linear(f"{layer}.mlp.up", self.add_layer_norm(f"{layer}.mlp_norm", x))
            )
            x = self.add_node(layer, "Add", x, self.add_linear(f"{layer}.mlp.down", hidden))
        self.add_linear("lm_head", self.add_layer_norm("norm", x))
        self.nodes[-1].output[0] = "logits"

        float_type = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        input_ids = helper.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, [1, SEQUENCE_LENGTH])
        logits = helper.make_tensor_value_info("logits", float_type, [1, SEQUENCE_LENGTH, VOCABULARY_SIZE])
        graph = helper.make_graph(self.nodes, "demo", [input_ids], [logits], self.constants)
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", self.opset)])
        onnx.checker.check_model(model, full_check=True)
        return model


class CandidateBuilder(ReferenceBuilder):
    dtype = np.float16
    opset = 20

    def format_node_name(self, module: str, op_type: str) -> str:
        return f"node_{op_type.lower()}"

    def format_output_name(self, node_name: str) -> str:
        return f"val_{len(self.nodes)}"

    def add_parameter(self, name: str) -> str:
        return self.add_constant(self.weights[name])

    def add_gelu(self, module: str, x: str) -> str:
        return self.add_node(module, "Gelu", x)

    def add_attention_scores(self, module: str, query: str, key: str) -> str:
        """Scales both operands instead of their product, which is equivalent. The fault is the missing mask."""
        scale = self.add_constant(HEAD_SIZE**-0.25)
        return self.add_node(
            module, "MatMul", self.add_node(module, "Mul", query, scale), self.add_node(module, "Mul", key, scale)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", nargs="?", type=Path, default=Path(__file__).parents[1] / "demo")
    output_directory = parser.parse_args().output_directory
    weights = generate_weights()
    onnx.save(ReferenceBuilder(weights).build_model(), output_directory / "reference.onnx")
    onnx.save(CandidateBuilder(weights).build_model(), output_directory / "candidate.onnx")


if __name__ == "__main__":
    main()
