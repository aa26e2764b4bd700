"""Determines the compilation status of each node under a torch.compile back end, for `tensorblame ops`."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, Callable

import torch
from torch import fx
from torch_program import SIZE_OPERATORS, Json, Program

TAG_KEY = "tensorblame"


def tag_calls(program: Program, traced_module: fx.GraphModule) -> dict[fx.Node, str]:
    """Tags each call in `traced_module` with the name of its node in `program`, and returns the tagged calls."""
    tagged_calls = {}
    source_calls = [
        (call, name) for call, name in program.node_names.items() if isinstance(call.target, torch._ops.OpOverload)
    ]
    search_start = 0
    for node in traced_module.graph.nodes:
        if not isinstance(node.target, torch._ops.OpOverload):
            if node.op == "call_method":  # inserted by `Program`; not part of the model
                node.meta["custom"] = {TAG_KEY: ""}
            continue
        # Tracing preserves the node order, but constant-folds size computations.
        match_index = next(
            (index for index in range(search_start, len(source_calls)) if source_calls[index][0].target is node.target),
            None,
        )
        if match_index is not None:
            call, name = source_calls[match_index]
            node.meta["custom"] = {**node.meta.get("custom", {}), TAG_KEY: name}
            tagged_calls[call], search_start = name, match_index + 1
    return tagged_calls


def get_tag(node: fx.Node) -> str | None:
    name: str | None = node.meta.get("custom", {}).get(TAG_KEY)
    return name


class ResidualGraph:
    """The graph that PyTorch executes after compilation, including calls to code that the back end generated."""

    # Name prefixes that PyTorch's partitioners use for delegated submodules.
    DELEGATED_PREFIXES = ("fused_", "_run_on_acc_")

    def __init__(self, module: fx.GraphModule) -> None:
        self.delegated_nodes: set[fx.Node] = set()
        self.nodes_by_tag: dict[str | None, list[fx.Node]] = {None: []}
        self.delegated_tags: set[str | None] = set()
        self.output_node = next(node for node in module.graph.nodes if node.op == "output")
        self.index_nodes(module)

    def index_nodes(self, module: fx.GraphModule) -> None:
        for node in module.graph.nodes:
            if not node.op.startswith("call_") or node.target is operator.getitem:
                continue
            submodule = module.get_submodule(str(node.target)) if node.op == "call_module" else None
            if isinstance(submodule, fx.GraphModule) and not str(node.target).startswith(self.DELEGATED_PREFIXES):
                self.index_nodes(submodule)
                continue
            self.nodes_by_tag.setdefault(get_tag(node), []).append(node)
            if submodule is not None:
                graphs = [
                    nested_module.graph
                    for nested_module in submodule.modules()
                    if isinstance(nested_module, fx.GraphModule)
                ]
                self.delegated_tags |= {get_tag(nested_node) for graph in graphs for nested_node in graph.nodes}
            if submodule is not None or not self.is_pytorch_call(node):
                self.delegated_nodes.add(node)

    @staticmethod
    def is_pytorch_call(node: fx.Node) -> bool:
        if isinstance(node.target, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
            return str(node.target).startswith(("aten.", "prims."))
        package = str(getattr(node.target, "__module__", "")).partition(".")[0]
        return node.op == "call_method" or package in ("torch", "_operator")

    def iterate_producers(self, node: fx.Node) -> Iterator[fx.Node]:
        for producer in node.all_input_nodes:
            yield from self.iterate_producers(producer) if producer.target is operator.getitem else (producer,)

    def restore_tags(self, tagged_calls: dict[fx.Node, str]) -> None:
        """Restores tags that retracing removed, for operators whose call count is unchanged."""
        missing_tags: dict[Any, list[str]] = {}
        for call, name in tagged_calls.items():
            if name not in self.nodes_by_tag and name not in self.delegated_tags:
                missing_tags.setdefault(call.target, []).append(name)
        for target, names in missing_tags.items():
            nodes = [node for node in self.nodes_by_tag[None] if node.target is target]
            if len(nodes) == len(names):
                self.nodes_by_tag |= {name: [node] for name, node in zip(names, nodes)}
                self.nodes_by_tag[None] = [node for node in self.nodes_by_tag[None] if node.target is not target]

    def get_statuses(self, program: Program, tagged_calls: dict[fx.Node, str]) -> dict[str, str]:
        self.restore_tags(tagged_calls)
        untagged_nodes = set(self.nodes_by_tag[None])
        # These nodes and their successors may replace any removed call.
        ambiguous_nodes = untagged_nodes - self.delegated_nodes
        for node in self.nodes_by_tag[None]:
            if not ambiguous_nodes.isdisjoint(self.iterate_producers(node)):
                ambiguous_nodes.add(node)
        statuses: dict[str, str] = {}
        consumers: dict[fx.Node, set[fx.Node]] = {}  # maps each source call to its next nodes in the residual graph
        for call in reversed(program.graph.nodes):
            successors = set().union(*(consumers[user] for user in call.users))
            consumers[call] = {self.output_node} if call.op == "output" else successors
            if call not in tagged_calls:
                continue
            name = tagged_calls[call]
            is_data_movement = call.target.is_view or call.target.overloadpacket.__name__ in (
                "clone",
                "dropout",
                "_to_copy",
            )
            nodes = self.nodes_by_tag.get(name, [])
            is_delegated = name in self.delegated_tags or any(node in self.delegated_nodes for node in nodes)
            # A residual view, such as the transpose from decomposing `linear`, does not count as a fallback.
            fallback_nodes = [node for node in nodes if node not in self.delegated_nodes]
            fallback_nodes = [
                node for node in fallback_nodes if is_data_movement or not getattr(node.target, "is_view", False)
            ]
            untagged_producers = {
                producer for consumer in successors for producer in self.iterate_producers(consumer)
            } & untagged_nodes
            if fallback_nodes:
                statuses[name] = "Fallback" if is_delegated else "None"
            elif is_delegated or untagged_producers:
                statuses[name] = "Done" if is_delegated or ambiguous_nodes.isdisjoint(untagged_producers) else "Unknown"
            else:
                statuses[name] = "Done" if successors & self.delegated_nodes and not is_data_movement else "Removed"
            consumers[call] = set(nodes) or successors
        return statuses


class BackendRecorder:
    """Wraps a torch.compile back end to record the graph that is finally executed."""

    def __init__(self, backend: Callable[..., Any], options: Json, program: Program) -> None:
        self.backend, self.options, self.program = backend, options, program
        self.tagged_calls: dict[fx.Node, str] = {}
        self.residual_module: fx.GraphModule | None = None

    def __call__(self, traced_module: fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
        self.tagged_calls = tag_calls(self.program, traced_module)
        compiled_function = self.backend(
            traced_module, example_inputs, **({"options": self.options} if self.options else {})
        )

        def run_with_profiler(*arguments: Any) -> Any:
            sys.setprofile(self.handle_profile_event)
            try:
                return compiled_function(*arguments)
            finally:
                sys.setprofile(None)

        return run_with_profiler

    def handle_profile_event(self, frame: FrameType, event: str, _: object) -> None:
        if event != "call" or frame.f_code.co_name not in ("forward", "run"):
            return
        runner = frame.f_locals.get("self")
        if isinstance(runner, (fx.GraphModule, fx.Interpreter)):
            sys.setprofile(None)
            module = runner.module if type(runner) is fx.Interpreter else runner  # a subclass may override execution
            self.residual_module = module if isinstance(module, fx.GraphModule) else None

    def get_statuses(self) -> dict[str, str]:
        if self.residual_module is None:
            return {}
        # Tracing has constant-folded the size computations.
        calls = self.program.node_names.items()
        statuses = {
            name: "Removed"
            for call, name in calls
            if call.target in SIZE_OPERATORS.values() or ".sym_" in str(call.target)
        }
        return statuses | ResidualGraph(self.residual_module).get_statuses(self.program, self.tagged_calls)
