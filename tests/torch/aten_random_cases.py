"""Calls of PyTorch's random operators: the overload, and a function of it and a tensor of probabilities."""

import torch

aten = torch.ops.aten
SHAPE = [40, 50]
RANDOM_CALLS = [
    (aten.rand.default, lambda op, x: op(SHAPE)),
    (aten.randn.default, lambda op, x: op(SHAPE, dtype=torch.float16)),
    (aten.rand_like.default, lambda op, x: op(x)),
    (aten.randn_like.default, lambda op, x: op(x)),
    (aten.randint.default, lambda op, x: op(3, SHAPE)),
    (aten.randint.low, lambda op, x: op(-2, 2, SHAPE, dtype=torch.int32)),
    (aten.randint_like.default, lambda op, x: op(x, 3)),
    (aten.randint_like.low_dtype, lambda op, x: op(x, -2, 2)),
    (aten.bernoulli.default, lambda op, x: op(x)),
    (aten.bernoulli.p, lambda op, x: op(x, 0.8)),
    (aten.bernoulli_.float, lambda op, x: op(x.clone(), 0.8)),
    (aten.multinomial.default, lambda op, x: op(x[:, :3] * torch.arange(3), 50, True)),
    (aten.normal.Tensor_float, lambda op, x: op(x * 5, 0.5)),
    (aten.normal.float_Tensor, lambda op, x: op(2.0, x)),
    (aten.normal.Tensor_Tensor, lambda op, x: op(x * 5, x)),
    (aten.normal.float_float, lambda op, x: op(2.0, 3.0, SHAPE)),
    (aten.normal_.default, lambda op, x: op(x.clone(), 2.0, 3.0)),
    (aten.normal_functional.default, lambda op, x: op(x, 2.0, 3.0)),
    (aten.uniform.default, lambda op, x: op(x, -1.0, 4.0)),
    (aten.uniform_.default, lambda op, x: op(x.clone(), -1.0, 4.0)),
    (aten.dropout.default, lambda op, x: op(x, 0.3, True)),
    (aten.dropout_.default, lambda op, x: op(x.clone(), 0.3, True)),
    (aten.native_dropout.default, lambda op, x: op(x, 0.3, True)[0]),
]
