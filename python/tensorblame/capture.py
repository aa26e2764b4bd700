"""Saves a PyTorch training step, forward and backward, as a model that the `tensorblame` command reads."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

__all__ = ["capture_step"]

Tensors = dict[str, torch.Tensor]


def _get_default_loss(outputs: Any) -> Any:
    loss = outputs if isinstance(outputs, torch.Tensor) else getattr(outputs, "loss", None)
    if loss is None:
        raise ValueError("the model's result has no `loss`; pass loss=lambda outputs: ...")
    return loss


class _TracedStep(torch.nn.Module):
    """Holds the traced step and its weights, so that torch.export stores the weights in the archive."""

    def __init__(self, traced: torch.fx.GraphModule, state: Tensors) -> None:
        super().__init__()
        self.traced = traced
        self.names: list[str] = []
        for name, tensor in state.items():
            buffer_name = name.replace(".", "_")
            while hasattr(self, buffer_name):
                buffer_name += "_"
            self.names.append(buffer_name)
            self.register_buffer(buffer_name, tensor.detach())

    def forward(self, **inputs: torch.Tensor) -> Any:
        return self.traced([getattr(self, name) for name in self.names], list(inputs.values()))


def capture_step(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    loss: Callable[[Any], torch.Tensor] = _get_default_loss,
) -> None:
    """Traces `loss(model(*args, **kwargs))` and its gradients down to ATen operators, and saves them as a .pt2 archive.

    The archive's outputs are the loss, and then the gradient of each parameter that has one. The tensor arguments
    become the archive's inputs, and their values are stored. `model` is not modified.
    """
    target = Path(path)
    if isinstance(args, torch.Tensor):
        args = (args,)
    keywords = dict(kwargs or {})
    positional = {f"input_{index}": value for index, value in enumerate(args)}
    inputs = {name: value for name, value in (positional | keywords).items() if isinstance(value, torch.Tensor)}
    parameters = dict(model.named_parameters())
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise ValueError("no parameter requires a gradient, so there is no backward pass; use torch.export instead")
    state = parameters | dict(model.named_buffers())

    def run_step(weights: list[torch.Tensor], tensors: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        arguments = positional | keywords | dict(zip(inputs, tensors, strict=True))
        args_and_kwargs = tuple(arguments[name] for name in positional), {name: arguments[name] for name in keywords}
        value = loss(torch.func.functional_call(model, dict(zip(state, weights, strict=True)), *args_and_kwargs))
        if value.numel() != 1:
            raise ValueError(f"the loss has the shape {list(value.shape)}; pass a `loss` that returns one number")
        gradients = torch.autograd.grad(
            value, [tensor for tensor in weights if tensor.requires_grad], allow_unused=True
        )
        return value, *(gradient for gradient in gradients if gradient is not None)

    # A step updates buffers, such as the statistics of a batch norm, and may write to its inputs.
    weights = [tensor if name in parameters else tensor.clone() for name, tensor in state.items()]
    with torch.enable_grad():
        traced = make_fx(run_step, _error_on_data_dependent_ops=False)(
            weights, [tensor.clone() for tensor in inputs.values()]
        )
    traced.graph.eliminate_dead_code()
    traced.recompile()
    with torch.no_grad():
        examples = {name: tensor.detach().clone() for name, tensor in inputs.items()}
        program = torch.export.export(_TracedStep(traced, state), (), examples, strict=False)

    with tempfile.TemporaryDirectory(dir=target.parent) as staging_directory:
        torch.export.save(program, Path(staging_directory, "step.pt2"))
        os.replace(Path(staging_directory, "step.pt2"), target)
