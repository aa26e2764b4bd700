"""Builds torch.export archives without PyTorch."""

import io
import json
import operator
import zipfile

import numpy as np

DTYPE_CODES = {
    "uint8": 1,
    "int32": 4,
    "int64": 5,
    "float16": 6,
    "float32": 7,
    "float64": 8,
    "complex64": 10,
    "bool": 12,
}


class TensorName(str):
    """The name of a tensor."""


class SymbolName(str):
    """The name of a number that the graph computes."""


def encode_argument(value):
    if isinstance(value, dict):
        return value
    if isinstance(value, TensorName):
        return {"as_tensor": {"name": value}}
    if isinstance(value, SymbolName):
        return {"as_sym_int": {"as_name": value}}
    if isinstance(value, list) and all(isinstance(item, TensorName) for item in value):
        return {"as_tensors": [{"name": item} for item in value]}
    if isinstance(value, list):
        return {
            "as_sym_ints": [{"as_name": item} if isinstance(item, SymbolName) else {"as_int": item} for item in value]
        }
    kinds = {type(None): "as_none", bool: "as_bool", int: "as_int", float: "as_float", str: "as_string"}
    return {kinds[type(value)]: True if value is None else value}


def make_node(target, outputs, *positional, metadata=None, **named_arguments):
    """`outputs` is a space-separated list of names."""
    inputs = [("", value) for value in positional] + list(named_arguments.items())
    return {
        "target": f"torch.ops.{target}"
        if target.startswith(("aten.", "higher_order.", "custom.", "transformers."))
        else target,
        "inputs": [{"name": name, "arg": encode_argument(value)} for name, value in inputs],
        "outputs": [encode_argument(TensorName(name)) for name in outputs.split()],
        "metadata": metadata or {},
    }


def make_tensor_meta(shape, dtype="float32", strides=None, offset=0):
    """Each element of `shape` is an integer or a (symbol name, example size) pair."""
    sizes = [size[1] if isinstance(size, tuple) else size for size in shape]
    strides = strides or [int(np.prod(sizes[axis + 1 :])) for axis in range(len(sizes))]

    def encode_size(size):
        if not isinstance(size, tuple):
            return {"as_int": size}
        return {"as_expr": {"expr_str": f"Symbol('{size[0]}', integer=True)", "hint": {"as_int": size[1]}}}

    return {
        "dtype": DTYPE_CODES[dtype],
        "sizes": [encode_size(size) for size in shape],
        "strides": [{"as_int": stride} for stride in strides],
        "storage_offset": {"as_int": offset},
        "layout": 7,
    }


def make_graph(inputs, nodes, outputs, metas=None):
    return {
        "inputs": [encode_argument(TensorName(name)) for name in inputs],
        "outputs": [encode_argument(TensorName(name)) for name in outputs],
        "nodes": nodes,
        "tensor_values": metas or {},
    }


def make_archive_entries(inputs, nodes, outputs, weights=None, metas=None, **root_fields):
    """Returns archive entries by path. `inputs` maps names to tensor metadata; `weights` maps names to arrays."""
    weights = weights or {}
    weight_metas = {name: make_tensor_meta(array.shape, array.dtype.name) for name, array in weights.items()}
    specs = [{"parameter": {"parameter_name": f"layer.{name}"}} for name in weights]
    module = {
        "graph": make_graph([*weights, *inputs], nodes, outputs, weight_metas | inputs | (metas or {})),
        "signature": {
            "input_specs": specs + [{"user_input": {}} for _ in inputs],
            "output_specs": [{"user_output": {}} for _ in outputs],
        },
    }
    config = {
        f"layer.{name}": {"path_name": name, "use_pickle": False, "tensor_meta": weight_metas[name]} for name in weights
    }
    return {
        "byteorder": b"little",
        "models/model.json": {"graph_module": module, "schema_version": {"major": 8, "minor": 15}} | root_fields,
        "data/weights/model_weights_config.json": {"config": config},
    } | {f"data/weights/{name}": array.tobytes() for name, array in weights.items()}


def zip_entries(files, root="archive/", compression=zipfile.ZIP_STORED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(root + name, json.dumps(content) if isinstance(content, dict) else content)
    return data.getvalue()


def write_archive(path, files, **options):
    path.write_bytes(zip_entries(files, **options))
    return path


def serialise_vector(values):
    """Returns the torch.save encoding of ((tensor,), {}) for a short float32 vector of `values`."""
    size = b"K" + bytes([len(values)])
    storage = b"(X\x07\0\0\0storagectorch\nFloatStorage\nX\x01\0\0\x000X\x03\0\0\0cpu" + size + b"tQ"
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\0" + size + b"\x85K\x01\x85\x89}tR"
    return zip_entries({"data.pkl": b"\x80\x02" + tensor + b"\x85}\x86.", "data/0": np.float32(values).tobytes()})


# (target, arguments, Python's result). "x" is a float32 tensor of shape [2, 3].
NUMBER_CASES = [
    *[
        (f"_operator.{name}", {"a": a, "b": b}, getattr(operator, name)(a, b))
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "eq", "ne", "lt", "le", "gt", "ge")
        for a, b in [(-7, 2), (2, -2), (1.0, 0.1), (3, 3)]
    ],
    ("_operator.and_", {"a": True, "b": False}, False),
    ("_operator.or_", {"a": 4, "b": 1}, 5),
    ("_operator.lshift", {"a": 3, "b": 2}, 12),
    ("_operator.rshift", {"a": -9, "b": 1}, -5),
    ("_operator.neg", {"a": 3}, -3),
    ("_operator.pos", {"a": True}, 1),
    ("math.trunc", {"x": -2.7}, -2),
    ("torch.sym_not", {"a": False}, True),
    ("torch.sym_min", {"a": 2, "b": -1}, -1),
    ("torch.sym_max", {"a": 2, "b": 2.5}, 2.5),
    ("torch.sym_int", {"a": 2.9}, 2),
    ("torch.sym_float", {"a": 2}, 2.0),
    ("torch._sym_sqrt", {"a": 9}, 3.0),
    ("torch.sym_ite", {"b": False, "t": 1, "f": 2}, 2),
    ("aten._local_scalar_dense.default", {"self": 2.5}, 2.5),
    ("aten.sym_size.int", {"self": TensorName("x"), "dim": -1}, 3),
    ("aten.sym_numel.default", {"self": TensorName("x")}, 6),
    ("aten.sym_stride.int", {"self": TensorName("x"), "dim": 0}, 3),
    ("aten.sym_storage_offset.default", {"self": TensorName("x")}, 0),
    ("aten.sym_is_contiguous.default", {"self": TensorName("x")}, True),
]
WEIGHT = np.arange(12, dtype=np.float32).reshape(4, 3) / 8
PROGRAM_ENTRY, CONFIG_ENTRY = "models/model.json", "data/weights/model_weights_config.json"
STACK_TRACE = (
    'File "/home/a/net.py", line 12, in forward\n    y = self.act(x)\n'
    '  File "/venv/site-packages/torch/nn/modules/activation.py", line 7, in forward\n    return F.leaky_relu(x)'
)


def make_linear_entries():
    labels = {"stack_trace": STACK_TRACE, "nn_module_stack": "L__self__,,Net;L__self__act,block.act,torch.nn.LeakyReLU"}
    nodes = [
        make_node("aten.linear.default", "linear", input=TensorName("x"), weight=TensorName("w")),
        make_node("aten.leaky_relu_.default", "y", self=TensorName("linear"), metadata=labels),
    ]
    return make_archive_entries({"x": make_tensor_meta([2, 3])}, nodes, ["y"], {"w": WEIGHT})


def make_nested_entries(depth):
    body = make_graph([], [], [])
    for _ in range(depth):
        body = make_graph(
            [], [make_node("higher_order.wrap_with_set_grad_enabled", "", False, {"as_graph": {"graph": body}})], []
        )
    return make_archive_entries({}, body["nodes"], [])
