"""A graph builder, and small networks with equivalent variants and injectable faults."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Builder:
    """`builder.Add(x, 1.0, name="plus")` adds a node and returns its output name. Arrays become constants."""

    def __init__(self, dtype=np.float32, prefix=""):
        self.dtype, self.prefix = dtype, prefix
        self.nodes, self.constants, self.inputs = [], [], []

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return self.cast(name, self.dtype) if dtype == np.float32 != self.dtype else name

    def cast(self, x, dtype):
        return self.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def constant(self, value, dtype=None):
        array = np.asarray(value)
        array = array.astype(dtype or (self.dtype if array.dtype.kind == "f" else array.dtype))
        self.constants.append(numpy_helper.from_array(array, f"{self.prefix}c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, op_type):
        def add_node(*inputs, name=None, outputs=1, **attributes):
            name = name or f"{self.prefix}n{len(self.nodes)}"
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            results = [f"{self.prefix}{name}:{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(op_type, names, results, name=name, **attributes))
            return results[0] if outputs == 1 else results

        return add_node

    def model(self, opset=20, **outputs):
        for name, x in outputs.items():
            self.nodes.append(helper.make_node("Cast", [x], [name], name=f"to_{name}", to=TensorProto.FLOAT))
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.constants)
        domains = [helper.make_opsetid(domain, 1) for domain in {node.domain for node in self.nodes} - {""}]
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset), *domains], ir_version=10)


WIDTH, HEADS, LENGTH, VOCABULARY = 32, 4, 12, 50
TOKENS = {"ids": np.random.default_rng(1).integers(0, VOCABULARY, (1, LENGTH))}
IMAGE = {"image": np.random.default_rng(2).normal(size=(1, 3, 16, 16)).astype(np.float32)}


def build_transformer(*, decomposed=False, dtype=np.float32, layers=3, faults=(), table_scale=1.0):
    """`decomposed` uses no fused operators, a merged QKV weight and different names.

    Each element of `faults` is (kind, layer index).
    """
    rng = np.random.default_rng(0)
    builder = Builder(dtype, "w/" if decomposed else "")

    def draw_weight(rows, columns):
        return rng.normal(size=(rows, columns)) / np.sqrt(rows)

    def add_norm(x, layer):
        scale, bias = rng.normal(1, 0.2, WIDTH), rng.normal(0, 0.2, WIDTH)
        epsilon = 1e-2 if ("epsilon", layer) in faults else 1e-5
        if not decomposed:
            return builder.LayerNormalization(x, scale, bias, epsilon=epsilon, name=f"norm{layer}")
        centred = builder.Sub(x, builder.ReduceMean(x, [-1]))
        variance = builder.ReduceMean(builder.Pow(centred, 2.0, name=f"square{layer}"), [-1])
        return builder.Add(
            builder.Mul(builder.Div(centred, builder.Sqrt(builder.Add(variance, epsilon, name=f"norm{layer}"))), scale),
            bias,
        )

    def add_gelu(x, layer):
        if ("gelu", layer) in faults:
            return builder.Gelu(x, approximate="tanh", name=f"gelu{layer}")
        if decomposed:
            return builder.Mul(builder.Mul(x, builder.Add(builder.Erf(builder.Div(x, np.sqrt(2))), 1.0)), 0.5)
        return builder.Gelu(x)

    def add_attention(x, mask, layer):
        head_size = WIDTH // HEADS
        weights = [draw_weight(WIDTH, WIDTH) for _ in "qkv"]
        if decomposed:  # the scale is folded into the query's weight
            fused = np.concatenate([weights[0] / np.sqrt(head_size), *weights[1:]], axis=1)
            parts = builder.Split(builder.MatMul(x, fused), axis=-1, num_outputs=3, outputs=3)
        else:
            parts = [builder.MatMul(x, w) for w in weights]
        head_shape = [1, LENGTH, head_size, HEADS] if ("heads", layer) in faults else [1, LENGTH, HEADS, head_size]
        q, k, v = (
            builder.Reshape(part, head_shape, name=f"{name}_heads{layer}")
            for name, part in zip("qkv", parts, strict=True)
        )
        scores = builder.MatMul(builder.Transpose(q, perm=[0, 2, 1, 3]), builder.Transpose(k, perm=[0, 2, 3, 1]))
        if not decomposed:
            scores = builder.Mul(
                scores, 1 / head_size if ("scale", layer) in faults else head_size**-0.5, name=f"scale{layer}"
            )
        if ("mask", layer) not in faults:
            scores = builder.Add(scores, mask)
        probabilities = builder.Softmax(scores, axis=-2 if ("axis", layer) in faults else -1, name=f"softmax{layer}")
        context = builder.Transpose(
            builder.MatMul(probabilities, builder.Transpose(v, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3]
        )
        out = draw_weight(WIDTH, WIDTH)
        out = out.T if ("transposed", layer) in faults else out
        return builder.MatMul(builder.Reshape(context, [1, LENGTH, WIDTH]), out, name=f"out{layer}")

    x = builder.Gather(table_scale * rng.normal(size=(VOCABULARY, WIDTH)), builder.input("ids", [1, LENGTH], np.int64))
    mask_values = builder.Expand(-np.inf if decomposed else -1e4, [LENGTH, LENGTH])
    mask = builder.Trilu(mask_values, np.int64(2 if ("diagonal", 0) in faults else 1), name="triangle")
    for layer in range(layers):
        x = builder.Add(x, add_attention(add_norm(x, layer), mask, layer), name=f"attended{layer}")
        hidden = builder.MatMul(builder.Tanh(x), draw_weight(WIDTH, 2 * WIDTH), name=f"up{layer}")
        bias = rng.normal(size=2 * WIDTH)
        if ("bias", layer) not in faults:
            hidden = builder.Add(hidden, bias)
        hidden = add_gelu(hidden, layer)
        if ("relu", layer) in faults:
            hidden = builder.Relu(hidden, name=f"relu{layer}")
        x = builder.Add(x, builder.MatMul(hidden, draw_weight(2 * WIDTH, WIDTH)), name=f"layer{layer}")
    return builder.model(logits=builder.MatMul(x, draw_weight(WIDTH, VOCABULARY)))


def build_convnet(*, folded=False, equalised=False, dtype=np.float32, layers=6, faults=(), first_layer=0):
    """`folded` folds each batch norm into its convolution. `equalised` also applies cross-layer equalisation."""
    rng = np.random.default_rng(0)
    builder = Builder(dtype, "f/" if folded else "")
    x = builder.input("image", [1, 3, 16, 16]) if first_layer == 0 else builder.input("features", [1, 8, 16, 16])
    previous_scales = np.ones(3)
    for layer in range(layers):
        weight = rng.normal(size=(8, len(previous_scales), 3, 3)) / np.sqrt(4.5 * len(previous_scales))
        scale, bias, mean, variance, channel_scales = (rng.uniform(0.5, 1.5, 8) for _ in range(5))
        if layer < first_layer:
            previous_scales = np.ones(8)
            continue
        if ("element", layer) in faults:
            weight[3, 1, 1, 2] += 0.5
        pads = [0, 0, 2, 2] if ("pads", layer) in faults else [1, 1, 1, 1]
        if folded:
            gain = scale / np.sqrt(variance + 1e-5)
            channel_scales = channel_scales if equalised and layer < layers - 1 else np.ones(8)
            weight = weight * (gain * channel_scales)[:, None, None, None] / previous_scales[None, :, None, None]
            x = builder.Conv(x, weight, (bias - mean * gain) * channel_scales, pads=pads, name=f"conv{layer}")
            previous_scales = channel_scales
        else:
            x = builder.BatchNormalization(
                builder.Conv(x, weight, pads=pads, name=f"conv{layer}"), scale, bias, mean, variance
            )
            previous_scales = np.ones(8)
        x = builder.Relu(x, name=f"relu{layer}")
    return builder.model(y=builder.Flatten(builder.GlobalAveragePool(x)))


def shuffle_nodes(model, seed):
    nodes = list(model.graph.node)
    np.random.default_rng(seed).shuffle(nodes)
    result = onnx.ModelProto()
    result.CopyFrom(model)
    result.graph.ClearField("node")
    result.graph.node.extend(nodes)
    return result
