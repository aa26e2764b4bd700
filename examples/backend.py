"""A torch.compile back end that compiles the operators in its kernel table, and falls back to PyTorch otherwise:

tensorblame ops model.pt2 --runtime torch:backend=examples/backend.py:healthy
tensorblame ops model.pt2 --runtime torch:backend=examples/backend.py:faulty
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

aten = torch.ops.aten
KernelTable = dict[Any, Any]  # maps each operator to a function with the same signature


def scatter_gradient_without_accumulation(gradient: Any, indices: Any, row_count: int, *_: Any) -> Any:
    return gradient.new_zeros(row_count, gradient.shape[-1]).index_put((indices,), gradient)


def multiply_without_last_tile(a: Any, b: Any) -> Any:
    full_tile_mask = torch.arange(a.shape[0], device=a.device) < (a.shape[0] // 32 * 32 or 32)
    return aten.mm(a, b) * full_tile_mask[:, None]


# Ten realistic kernel faults. The Pearson correlation coefficient (PCC) does not detect the first two.
FAULTY_KERNELS: KernelTable = {
    aten.addmm.default: lambda *operands: aten.addmm(*operands) * 1.02,
    aten.sigmoid.default: lambda x: aten.sigmoid(x) + 0.02,
    aten._softmax.default: lambda x, dim, half_to_float: aten._softmax(x, dim - 1, half_to_float),
    aten.native_layer_norm.default: lambda *operands: aten.native_layer_norm(*operands[:-1], 1e-3),
    aten.bmm.default: lambda a, b: aten.bmm(a[:, :, :-1], b[:, :-1]),
    aten.mm.default: multiply_without_last_tile,
    aten.embedding_dense_backward.default: scatter_gradient_without_accumulation,
    aten.rsub.Scalar: lambda x, other: x - other,
    aten.cat.default: lambda tensors, dim=0: aten.cat(tensors[::-1], dim),
    aten.convolution.default: lambda x, weight, *other_arguments: aten.convolution(
        x, weight.flip(-1), *other_arguments
    ),
}


def wrap_kernel(operator: Any) -> Callable[..., Any]:
    def kernel(*operands: Any, **keywords: Any) -> Any:
        return operator(*operands, **keywords)

    return kernel


def create_backend(kernels: KernelTable) -> Any:
    def compile_graph(module: torch.fx.GraphModule, _example_inputs: list[Any]) -> Any:
        for node in list(module.graph.nodes):
            if node.target in kernels:
                node.target = wrap_kernel(kernels[node.target])
            elif node.target is aten.clone.default and not node.kwargs:
                node.replace_all_uses_with(node.args[0])
                module.graph.erase_node(node)
        module.recompile()
        return make_boxed_func(module.forward)

    return aot_autograd(fw_compiler=compile_graph)


healthy = create_backend({operator: operator for operator in FAULTY_KERNELS})
faulty = create_backend(FAULTY_KERNELS)
