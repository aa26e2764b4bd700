"""Exports modules, and runs them on tensorblame and on PyTorch."""

import numpy as np
import torch
from support.harness import run_tensorblame
from torch.utils._pytree import tree_leaves


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export_program(module, inputs, path, decompose=False, **options):
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    program = torch.export.export(module, tuple(x.clone() for x in inputs), **options)
    if decompose:
        program = program.run_decompositions()
    torch.export.save(program, path)
    return program


def get_overload(target, namespace="aten"):
    name, _, variant = target.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), variant or "default")


def get_targets(program):
    return {str(node.target) for node in program.graph.nodes}


def as_numpy(value):
    """Converts `value` to an array. As in tensorblame, bfloat16 becomes float32 and a complex number two floats."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if value.is_complex():
        value = torch.view_as_real(value.resolve_conj())
    return (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()


def flatten_outputs(results):
    return [as_numpy(value) for value in tree_leaves(results) if value is not None]


def run_program(path, program, inputs, *options):
    """Runs the archive at `path` with tensorblame and returns its outputs in order."""
    names = program.graph_signature.user_inputs
    np.savez(path.with_suffix(".in.npz"), **{name: as_numpy(x) for name, x in zip(names, inputs, strict=True)})
    process_result = run_tensorblame(
        "run", path, "--inputs", path.with_suffix(".in.npz"), "-o", path.with_suffix(".npz"), *options
    )
    assert process_result.returncode == 0, process_result.stderr
    with np.load(path.with_suffix(".npz")) as outputs:
        return list(outputs.values())


def describe_mismatch(actual, expected, tolerance):
    """Returns a description of the mismatch, or None. `tolerance` is relative to max(1, maximum magnitude)."""
    if actual.shape != expected.shape:
        return f"the shape is {actual.shape}, not {expected.shape}"
    if expected.dtype.kind != "f":
        return None if np.array_equal(actual, expected) else f"gives {actual}, not {expected}"
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    if np.allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=True):
        return None
    with np.errstate(invalid="ignore"):
        max_error = np.nan_to_num(np.abs(actual - expected), nan=0).max()
    return f"has a maximum absolute error of {max_error:.3g}, or differs in finiteness"
