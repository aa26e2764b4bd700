"""A model for each random operator."""

import numpy as np

from support.checks import WEIGHTS
from support.networks import Builder

SHAPE = [48, 64]
RANDOM_OPERATORS = {
    "RandomNormal": lambda builder, x, value: builder.RandomNormal(shape=SHAPE, scale=value, mean=1.0, name="draw"),
    "RandomUniform": lambda builder, x, value: builder.RandomUniform(shape=SHAPE, low=-1.0, high=value, name="draw"),
    "RandomNormalLike": lambda builder, x, value: builder.RandomNormalLike(x, mean=value, scale=0.5, name="draw"),
    "RandomUniformLike": lambda builder, x, value: builder.RandomUniformLike(x, low=value, name="draw"),
    "Bernoulli": lambda builder, x, value: builder.Bernoulli(builder.Mul(builder.Sigmoid(x), value), name="draw"),
    "Multinomial": lambda builder, x, value: builder.cast(
        builder.Multinomial(builder.Add(x, np.arange(64) * value), sample_size=64, name="draw"), np.float32
    ),
    "Dropout": lambda builder, x, value: builder.Dropout(x, value, True, name="draw"),
}


def build_noisy_model(op_type, value=0.25):
    """`value` is a parameter of the distribution. The first product reaches the output only through the draw."""
    builder = Builder()
    x = builder.input("x", SHAPE)
    draw = RANDOM_OPERATORS[op_type](builder, builder.MatMul(x, WEIGHTS[0], name="before"), value)
    return builder.model(y=builder.MatMul(builder.Add(draw, x), WEIGHTS[1], name="after"))
