"""A small image model in ONNX, and its conversion to TFLite."""

import numpy as np
from onnx import numpy_helper

from .models import parse_model
from .tflite_files import TfliteBuilder

RNG = np.random.default_rng(0)
IMAGE = RNG.normal(size=(1, 3, 10, 12)).astype(np.float32)
WEIGHTS = {
    name: RNG.normal(size=shape).astype(np.float32)
    for name, shape in {"w1": (8, 3, 3, 3), "b1": 8, "w2": (5, 8, 1, 1), "b2": 5}.items()
}
FUSED_ACTIVATIONS = {"RELU": 1, "RELU6": 3}


def build_onnx_original():
    model = parse_model(
        """g (float[1, 3, 10, 12] x) => (float[1, 5, 5, 6] y) {
          features = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
          activated = Relu(features)
          pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (activated)
          y = Conv(pooled, w2, b2)
        }"""
    )
    for node in model.graph.node:
        node.name = node.output[0]
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in WEIGHTS.items())
    return model


def build_tflite_conversion(mode="float", activation="RELU"):
    """Returns a model whose input and output are channels-last, and have integer types if `mode` is "int8"."""
    builder = TfliteBuilder(mode)

    def add_convolution(x, weight, bias, **options):
        filter_values = WEIGHTS[weight].transpose(0, 2, 3, 1)
        return builder.add("CONV_2D", x, filter_values, WEIGHTS[bias], stride_w=1, stride_h=1, **options)

    x = builder.add_input("x", IMAGE.transpose(0, 2, 3, 1))
    x = add_convolution(x, "w1", "b1", output_name="features", fused_activation_function=FUSED_ACTIVATIONS[activation])
    x = builder.add("MAX_POOL_2D", x, output_name="pooled", stride_w=2, stride_h=2, filter_width=2, filter_height=2)
    return builder.build_model(add_convolution(x, "w2", "b2", output_name="y"))
