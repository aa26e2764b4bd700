"""Generates small random networks for suite.py. Each records the planted_adapter.py bugs that it triggers."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class NetworkBuilder:
    def __init__(self, seed: tuple[int, int], shape: list[int]) -> None:
        self.rng = np.random.default_rng(seed)
        self.shape = shape
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.last_output = "x"
        self.bugs: set[str] = set()

    def choose_random(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def add_constant(self, values: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"w{len(self.weights)}"))
        return str(self.weights[-1].name)

    def add_weight(self, *shape: int, fan_in: int) -> str:
        return self.add_constant((self.rng.normal(size=shape) / fan_in**0.5).astype(np.float32))

    def append_node(self, op_type: str, *operands: str, **attributes: Any) -> str:
        name = f"{op_type.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, [self.last_output, *operands], [f"{name}_out"], name, **attributes))
        self.last_output = f"{name}_out"
        return self.last_output

    def append_activation(self) -> None:
        self.append_node(self.choose_random("Relu", "Tanh", "HardSwish", "LeakyRelu", "Elu"))

    def append_convolution(self) -> None:
        channel_count, kernel_size = self.shape[1], self.choose_random(3, 3, 5)
        group, dilation = self.choose_random(1, 1, 2, channel_count), self.choose_random(*[1] * 12, 2, 3)
        kernel = self.add_weight(
            channel_count,
            channel_count // group,
            kernel_size,
            kernel_size,
            fan_in=kernel_size * kernel_size * channel_count // group,
        )
        bias = [self.add_weight(channel_count, fan_in=10)] * self.choose_random(0, 1)
        dilation_attributes = {"dilations": [dilation] * 2} if dilation > 1 or self.choose_random(True, False) else {}
        pads = [kernel_size // 2 * dilation] * 4
        self.append_node(
            "Conv", kernel, *bias, kernel_shape=[kernel_size] * 2, pads=pads, group=group, **dilation_attributes
        )
        self.bugs |= {"Conv"} if dilation > 1 else set()

    def append_average_pool(self) -> None:
        kernel_size, count_include_pad = self.choose_random(3, 5), self.choose_random(0, 0, 1)
        padding = self.choose_random(0, kernel_size // 2, kernel_size // 2)
        self.append_node(
            "AveragePool", kernel_shape=[kernel_size] * 2, pads=[padding] * 4, count_include_pad=count_include_pad
        )
        self.bugs |= {"AveragePool"} if padding and count_include_pad else set()

    def append_lstm(self) -> None:
        step_count, batch_size, width = self.shape
        direction = self.choose_random("forward", "forward", "reverse", "bidirectional")
        direction_count = 2 if direction == "bidirectional" else 1
        hidden_size = width // direction_count
        weights = [
            self.add_weight(direction_count, 4 * hidden_size, size, fan_in=size) for size in (width, hidden_size)
        ]
        self.append_node("LSTM", *weights, hidden_size=hidden_size, direction=direction)
        self.append_node("Transpose", perm=[0, 2, 1, 3])
        self.append_node("Reshape", self.add_constant([step_count, batch_size, width]))
        self.bugs |= {"LSTM"} if direction_count == 2 else set()

    def append_dense(self) -> None:
        self.append_node("MatMul", self.add_weight(self.shape[-1], self.shape[-1], fan_in=self.shape[-1]))

    def append_mean_subtraction(self) -> None:
        use_float16, input_name = self.choose_random(True, False, False), self.append_node("Abs")
        if use_float16:
            self.append_node("Cast", to=TensorProto.FLOAT16)
        self.append_node("ReduceMean", axes=[self.choose_random(-1, 1)])
        if use_float16:
            self.append_node("Cast", to=TensorProto.FLOAT)
        self.append_node("Sub", input_name)
        self.bugs |= {"ReduceMean"} if use_float16 else set()

    def save_model(self, path: Path) -> None:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, self.shape)
        y = helper.make_tensor_value_info(self.last_output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, path.stem, [x], [y], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        if "Mish" in self.bugs:
            model.opset_import[0].version = 18
        onnx.save(onnx.shape_inference.infer_shapes(model), path)


def generate_network(seed: int, index: int) -> tuple[str, NetworkBuilder]:
    family = ("convnet", "sequencer", "mixer")[index % 3]
    width = 8 * (1 + index // 3 % 3)
    shapes = {"convnet": [1, width, 12, 12], "sequencer": [6, 2, width], "mixer": [2, 5, width]}
    builder = NetworkBuilder((seed, index), shapes[family])
    block_builders = {
        "convnet": [
            builder.append_convolution,
            builder.append_activation,
            builder.append_convolution,
            builder.append_average_pool,
            builder.append_convolution,
        ],
        "sequencer": [
            builder.append_dense,
            builder.append_lstm,
            builder.append_activation,
            builder.choose_random(builder.append_dense, builder.append_mean_subtraction),
        ],
        "mixer": [
            builder.append_dense,
            builder.append_activation,
            builder.append_mean_subtraction,
            builder.append_dense,
            builder.append_activation,
        ],
    }
    for append_block in block_builders[family]:
        append_block()
    return f"{family}_{index}", builder


def write_models(
    directory: Path, model_count: int, seed: int, fatal_operators: tuple[str, ...] = ()
) -> dict[str, set[str]]:
    """Returns the faulty operators of each model. Adds one extra model for each of `fatal_operators`."""
    directory.mkdir(parents=True)
    networks = dict(generate_network(seed, index) for index in range(model_count))
    for index, op_type in enumerate(fatal_operators):
        builder = networks[f"odd_{index}"] = NetworkBuilder((seed, model_count + index), [2, 5, 8])
        builder.append_dense()
        builder.append_node(op_type)
        builder.append_dense()
        builder.bugs = {op_type}
    for name, builder in networks.items():
        builder.save_model(directory / f"{name}.onnx")
    return {name: builder.bugs for name, builder in networks.items()}
