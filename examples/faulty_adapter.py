"""Wraps a built-in adapter and scales one node's output, to show how tensorblame reports a faulty kernel:

tensorblame check model.onnx --runtime examples/faulty_adapter.py:node=NAME,scale=1.05,on=iree
"""

import importlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

ADAPTER_MODULES = {"onnxruntime": "onnxruntime_adapter", "openvino": "openvino_adapter", "iree": "iree_adapter"}


def scale_node_output(graph: onnx.GraphProto, node_index: int, scale: float) -> None:
    output_name = graph.node[node_index].output[0]
    graph.node[node_index].output[0] = "fault_unscaled"
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(scale, np.float32), "fault_scale"))
    graph.node.insert(node_index + 1, onnx.helper.make_node("Mul", ["fault_unscaled", "fault_scale"], [output_name]))


class Adapter:
    def __init__(self, node: str, scale: str = "1.05", on: str = "onnxruntime", **options: str) -> None:
        """`node` is the name of a node with a float32 output, or the name of that output."""
        self.node_name, self.scale = node, float(scale)
        self.runtime_name, self.options = on, options
        self.base_adapter = importlib.import_module(ADAPTER_MODULES[on]).Adapter(**options)
        self.description = f"{self.base_adapter.description}, with an injected fault"

    def run(self, model: str, inputs: dict[str, np.ndarray], outputs: list[str]) -> Any:
        faulty_model = onnx.load(model, load_external_data=False)
        node_indices = [
            index for index, node in enumerate(faulty_model.graph.node) if self.node_name in (node.name, node.output[0])
        ]
        if not node_indices:
            return self.base_adapter.run(model, inputs, outputs)
        scale_node_output(faulty_model.graph, node_indices[0], self.scale)
        # ONNX Runtime can load the graph from memory and the weights from their directory.
        if self.runtime_name == "onnxruntime":
            external_data_options = {
                "session.model_external_initializers_file_folder_path": str(Path(model).resolve().parent)
            }
            return type(self.base_adapter)(**self.options, **external_data_options).run(
                faulty_model.SerializeToString(), inputs, outputs
            )
        with tempfile.NamedTemporaryFile(suffix=".onnx") as model_file:
            # A subgraph's weights are already in the temporary directory.
            if Path(model_file.name).parent != Path(model).parent:
                onnx.load_external_data_for_model(faulty_model, str(Path(model).parent))
            onnx.save(faulty_model, model_file.name)
            return self.base_adapter.run(model_file.name, inputs, outputs)
