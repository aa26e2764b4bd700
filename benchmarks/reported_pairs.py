"""Builds the pairs of models for reported_faults.py. Each builder writes a reference, a candidate and their inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

Function = Callable[[Tensor], Tensor]
PairBuilder = Callable[[Path], None]
ModelEdit = Callable[[onnx.ModelProto], object]

IMAGE_SHAPE = (1, 3, 12, 12)
TOKEN_COUNT, HEAD_COUNT, HEAD_SIZE = 24, 2, 16
HIDDEN_SIZE = HEAD_COUNT * HEAD_SIZE


class Network(nn.Module):
    """Applies `function` between two convolutions. `function` receives 8 channels."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.head = nn.Conv2d(function(torch.ones(1, 8, *IMAGE_SHAPE[2:])).shape[1], 8, 1)
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(self.head(self.function(self.stem(x))))


class Recurrence(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(1)
        self.gru = nn.GRU(12, 12, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return torch.reshape(self.gru(x[0])[0], x.shape)


def save_input(directory: Path, shape: tuple[int, ...]) -> Tensor:
    x = np.random.default_rng(0).normal(0, 2, shape).astype(np.float32)
    np.savez(directory / "inputs.npz", x=x)
    return torch.from_numpy(x)


def save_reference(directory: Path, module: nn.Module, x: Tensor) -> torch.export.ExportedProgram:
    program = torch.export.export(module.eval(), (x,))
    torch.export.save(program, directory / "reference.pt2")
    return program


def convert_to_coreml(function: Function, *, is_traced: bool = False) -> PairBuilder:
    def build_pair(directory: Path) -> None:
        import coremltools as ct

        x, network = save_input(directory, IMAGE_SHAPE), Network(function)
        program = save_reference(directory, network, x)
        ct.convert(
            torch.jit.trace(network, x) if is_traced else program.run_decompositions({}),
            inputs=[ct.TensorType("x", x.shape)],
            compute_precision=ct.precision.FLOAT32,
            minimum_deployment_target=ct.target.iOS17,
            skip_model_load=True,
        ).save(str(directory / "candidate.mlpackage"))

    return build_pair


def export_network(function: Function, x: Tensor) -> onnx.ModelProto:
    program = torch.onnx.export(Network(function).eval(), (x,), dynamo=True, verbose=False)
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    return model


def export_to_onnx(
    function: Function, *, exported_as: Function | None = None, edit: ModelEdit | None = None
) -> PairBuilder:
    """Imitates an exporter that translates `function` as `exported_as`, or that makes `edit` to a correct export."""

    def build_pair(directory: Path) -> None:
        x = save_input(directory, IMAGE_SHAPE)
        save_reference(directory, Network(function), x)
        model = export_network(exported_as or function, x)
        if edit is not None:
            edit(model)
        onnx.save(model, directory / "candidate.onnx")

    return build_pair


def set_attribute(op_type: str, name: str, value: object) -> ModelEdit:
    def edit_model(model: onnx.ModelProto) -> None:
        (node,) = (node for node in model.graph.node if node.op_type == op_type)
        attributes = [attribute for attribute in node.attribute if attribute.name != name]
        del node.attribute[:]
        node.attribute.extend([*attributes, helper.make_attribute(name, value)])

    return edit_model


def parse_network(body: str, constants: dict[str, Any]) -> onnx.ModelProto:
    """Parses `body`, which computes `t` from `h`, between a convolution and a Tanh."""
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        network (float[1, 3, 12, 12] x) => (float[?, ?, ?, ?] y) {{
            h = Conv<pads = [1, 1, 1, 1]>(x, stem) {body} y = Tanh(t) }}""")
    stem = np.random.default_rng(1).normal(0, 0.2, (8, 3, 3, 3)).astype(np.float32)
    used_names = {name for node in model.graph.node for name in node.input}
    for name, value in {"stem": stem, **constants}.items():
        if name in used_names:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    return onnx.shape_inference.infer_shapes(model)


def optimise_onnx(body: str, constants: dict[str, Any], *, optimised_as: str | None = None) -> PairBuilder:
    """Runs onnxscript's optimiser, or imitates one that rewrites `body` as `optimised_as`."""

    def build_pair(directory: Path) -> None:
        import onnxscript.optimizer

        save_input(directory, IMAGE_SHAPE)
        onnx.save(parse_network(body, constants), directory / "reference.onnx")
        model = parse_network(optimised_as or body, constants)
        onnx.save(model if optimised_as else onnxscript.optimizer.optimize(model), directory / "candidate.onnx")

    return build_pair


@dataclass(frozen=True)
class AttentionConfig:
    rotary_base: float = 10_000
    yarn_factor: float = 1
    is_interleaved: bool = False
    window_size: int = -1
    soft_cap: float = 0

    def compute_rotary_tables(self, position_count: int) -> tuple[Tensor, Tensor]:
        frequencies = self.rotary_base ** -(torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
        ramp = ((torch.arange(HEAD_SIZE // 2) - 2) / 3).clamp(0, 1)
        angles = torch.outer(torch.arange(position_count), frequencies * (1 - ramp + ramp / self.yarn_factor))
        amplitude = 1 + 0.1 * float(np.log(self.yarn_factor))
        return angles.cos() * amplitude, angles.sin() * amplitude


class Decoder(nn.Module):
    """Two attention layers, written out."""

    def __init__(self, config: AttentionConfig) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.config = config
        self.layers = nn.ModuleList(
            nn.ModuleDict({name: nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE, bias=False) for name in "qkvo"}) for _ in range(2)
        )
        cosines, sines = config.compute_rotary_tables(TOKEN_COUNT)
        self.cosines, self.sines = nn.Buffer(cosines), nn.Buffer(sines)

    def rotate_heads(self, x: Tensor) -> Tensor:
        first, second = (x[..., ::2], x[..., 1::2]) if self.config.is_interleaved else x.chunk(2, -1)
        parts = (first * self.cosines - second * self.sines, first * self.sines + second * self.cosines)
        return torch.stack(parts, -1 if self.config.is_interleaved else -2).flatten(-2)

    def forward(self, x: Tensor) -> Tensor:
        distances = torch.arange(TOKEN_COUNT)[:, None] - torch.arange(TOKEN_COUNT)
        is_hidden = distances < 0
        if self.config.window_size > 0:
            is_hidden = is_hidden | (distances >= self.config.window_size)
        for layer in self.layers:
            q, k, v = (getattr(layer, name)(x).unflatten(2, (HEAD_COUNT, -1)).transpose(1, 2) for name in "qkv")
            scores = self.rotate_heads(q) @ self.rotate_heads(k).mT * HEAD_SIZE**-0.5
            if self.config.soft_cap > 0:
                scores = torch.tanh(scores / self.config.soft_cap) * self.config.soft_cap
            heads = scores.masked_fill(is_hidden, -torch.inf).softmax(-1) @ v
            x = x + layer.get_submodule("o")(heads.transpose(1, 2).flatten(2))
        return x


def build_fused_decoder(decoder: Decoder, config: AttentionConfig) -> onnx.ModelProto:
    cosines, sines = config.compute_rotary_tables(4 * TOKEN_COUNT)
    constants = {name: weight.detach().T for name, weight in decoder.named_parameters()}
    constants |= {"cos_cache": cosines, "sin_cache": sines}
    constants |= {"last": torch.tensor([TOKEN_COUNT - 1]).int(), "length": torch.tensor(TOKEN_COUNT).int()}
    nodes, x = [], "x"
    for prefix in (f"layers.{index}." for index in range(len(decoder.layers))):
        nodes += [helper.make_node("MatMul", [x, f"{prefix}{name}.weight"], [prefix + name]) for name in "qkv"]
        attention = helper.make_node(
            "GroupQueryAttention",
            [*(prefix + name for name in "qkv"), "", "", "last", "length", "cos_cache", "sin_cache"],
            [prefix + "attention", prefix + "keys", prefix + "values"],
            domain="com.microsoft",
            num_heads=HEAD_COUNT,
            kv_num_heads=HEAD_COUNT,
            do_rotary=1,
            rotary_interleaved=int(config.is_interleaved),
            local_window_size=config.window_size,
        )
        projection = helper.make_node("MatMul", [prefix + "attention", prefix + "o.weight"], [prefix + "o"])
        nodes += [attention, projection, helper.make_node("Add", [x, prefix + "o"], [prefix + "sum"])]
        x = prefix + "sum"
    inputs, outputs = ([helper.make_tensor_value_info(name, 1, [1, TOKEN_COUNT, HIDDEN_SIZE])] for name in ("x", x))
    initialisers = [numpy_helper.from_array(value.numpy(), name) for name, value in constants.items()]
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, initialisers)
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def fuse_decoder(config: AttentionConfig) -> PairBuilder:
    """Imitates a model builder that ignores `config`, and uses the defaults."""

    def build_pair(directory: Path) -> None:
        decoder = Decoder(config)
        save_reference(directory, decoder, save_input(directory, (1, TOKEN_COUNT, HIDDEN_SIZE)))
        onnx.save(build_fused_decoder(decoder, AttentionConfig()), directory / "candidate.onnx")

    return build_pair
