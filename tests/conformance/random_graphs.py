"""Generates a random ONNX graph from a seed, one node at a time. random_operators.py has the node generators."""

import functools
import math
import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

MICROSOFT_DOMAIN = "com.microsoft"
OPSETS = range(7, 25)
NUMERIC_TYPES = [
    "float64",
    "float16",
    "bfloat16",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint64",
    "uint32",
    "uint16",
    "uint8",
]
TYPES = [np.dtype(name) for name in ["float32", *NUMERIC_TYPES, "bool"]]
TYPE_WEIGHTS = [12, 3, 3, 1, 3, 2, 1, 1, 1, 1, 1, 2, 2]
SPECIAL_VALUES = [np.nan, np.inf, -np.inf, -0.0, 0.0, 1.0, -1.0]
NODE_GENERATORS = {}


def is_float(dtype):
    return "float" in np.dtype(dtype).name


def get_type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@functools.cache
def get_schema(op_type, opset):
    """Returns the schema of `op_type` in `opset`, or None if ONNX does not define the operator."""
    if onnx.defs.has(op_type, opset) and not (schema := onnx.defs.get_schema(op_type, opset)).deprecated:
        return schema
    return None


@functools.cache
def get_input_types(op_type, opset, input_index):
    if op_type.startswith(MICROSOFT_DOMAIN):
        return [np.dtype(np.float32)]
    allowed_types = get_schema(op_type, opset).inputs[input_index].types
    return [
        dtype
        for dtype in TYPES
        if f"tensor({onnx.TensorProto.DataType.Name(get_type_code(dtype)).lower()})" in allowed_types
    ]


@dataclass
class NodeGenerator:
    generate: object
    ranks: range
    may_be_empty: bool  # if False, only axis 0 may have size 0
    takes_specials: bool
    input_index: int  # the schema input that constrains the operand's type
    since: int


def register_generator(op_types, ranks=(0, 5), empty=True, specials=False, input_index=0, since=0):
    """Registers generate(graph, operand), which returns `make_call(...)`, or None for an incompatible operand."""

    def register(generate):
        for op_type in op_types.split():
            NODE_GENERATORS[op_type] = NodeGenerator(
                generate, range(ranks[0], ranks[1] + 1), empty, specials, input_index, since
            )
        return generate

    return register


def make_call(*inputs, outputs=1, captures=(), **named_arguments):
    """Each named argument becomes an attribute or an input, as the schema declares, or is dropped if it is neither."""
    return (
        list(inputs),
        outputs,
        captures,
        {name: value for name, value in named_arguments.items() if value is not None},
    )


@dataclass
class Step:
    """One node and its operand values."""

    node: onnx.NodeProto
    opset: int
    operands: dict
    results: list = None  # computed by tensorblame

    def __post_init__(self):
        self.op_type = self.node.op_type
        if self.node.domain and self.op_type == "Attention":  # unrelated to the ONNX operator of that name
            self.op_type = f"{self.node.domain}.Attention"
        self.inputs = [self.operands.get(name) for name in self.node.input] + [None] * 14
        self.x = self.inputs[0]
        self.attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in self.node.attribute}

    def get(self, name, default=None):
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def __str__(self):
        def format_array(array):
            return f"{array.dtype}{list(array.shape)}" + (f"={array.ravel().tolist()}" if 0 < array.size <= 8 else "")

        inputs = ", ".join(format_array(self.operands[name]) if name else "-" for name in self.node.input)
        attributes = {name: self.get(name) for name in self.attributes if not name.endswith(("body", "branch"))}
        return f"{self.op_type}-{self.opset}({inputs}) {attributes}"


def build_model(nodes, opset, feeds, weights, outputs):
    graph = helper.make_graph(
        nodes,
        "random",
        [helper.make_tensor_value_info(name, get_type_code(array.dtype), array.shape) for name, array in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [
        helper.make_opsetid("", opset),
        *(helper.make_opsetid(domain, 1) for domain in (MICROSOFT_DOMAIN, f"{MICROSOFT_DOMAIN}.nchwc")),
    ]
    return helper.make_model(graph, opset_imports=opsets, ir_version=11)


class RandomGraph:
    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.numpy_rng = np.random.default_rng(seed)
        self.opset = self.choose_one(*OPSETS, *OPSETS[-8:])
        self.length = self.draw_int(2, 6)
        self.nodes, self.feeds, self.weights, self.results = [], {}, {}, {}
        self.op_type = ""

    def choose_one(self, *options):
        return self.random.choice(options)

    def draw_int(self, low, high):
        return self.random.randint(low, high)

    def draw_ints(self, count, low, high):
        return [self.draw_int(low, high) for _ in range(count)]

    def draw_bool(self, probability=0.5):
        return self.random.random() < probability

    def draw_optional(self, value, probability=0.6):
        return value if self.draw_bool(probability) else None

    def draw_flag(self):
        return self.choose_one(None, 0, 1, 1)

    def draw_float(self, low=-2.0, high=2.0):
        return self.draw_optional(round(self.random.uniform(low, high), 2))

    def encode_axis(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.draw_bool(0.4) else axis

    def draw_axis(self, rank):
        return self.encode_axis(self.random.randrange(rank), rank)

    def draw_axes(self, rank, min_count=1):
        return [
            self.encode_axis(axis, rank) for axis in self.random.sample(range(rank), self.draw_int(min_count, rank))
        ]

    def draw_size(self, empty=True):
        return 0 if empty and self.draw_bool(0.03) else self.choose_one(1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 9, 17)

    def draw_shape(self, rank, empty=True):
        while math.prod(shape := [self.draw_size(empty or axis == 0) for axis in range(rank)]) > 1500:
            pass
        return shape

    def draw_broadcastable_shape(self, shape):
        """Returns a shape that is unidirectionally broadcastable to `shape`."""
        return [1 if self.draw_bool(0.3) else size for size in shape[self.draw_int(0, len(shape)) * self.draw_bool() :]]

    def draw_compatible_shape(self, shape):
        """Returns a shape that is multidirectionally broadcastable with `shape`."""
        other = self.draw_broadcastable_shape(shape)
        for offset in range(1, len(other) + 1):
            other[-offset] = self.draw_size() if shape[-offset] == 1 and self.draw_bool(0.3) else other[-offset]
        return [2, *other] if len(other) == len(shape) < 5 and self.draw_bool(0.15) else other

    def draw_tensor(self, shape, dtype, specials=False):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return self.draw_int_tensor(shape, 0, 1, dtype)
        if not is_float(dtype):
            limits = ml_dtypes.iinfo(dtype)
            max_magnitude = self.choose_one(3, 9, 2**62 if specials else 9)
            return self.draw_int_tensor(shape, max(limits.min, -max_magnitude), min(limits.max, max_magnitude), dtype)
        values = np.array(self.numpy_rng.standard_normal(shape) * self.choose_one(1, 1, 3))
        if self.draw_bool(0.25):  # create rounding ties
            values = np.round(values * 2) / 2
        if specials and self.draw_bool(0.3):
            values = np.where(self.numpy_rng.random(shape) < 0.3, self.numpy_rng.choice(SPECIAL_VALUES, shape), values)
        return np.array(values, dtype)

    def draw_int_tensor(self, shape, low, high, dtype=np.int64):
        return np.array(self.numpy_rng.integers(low, high, shape, endpoint=True)).astype(dtype)

    def draw_uniform(self, shape, low, high, dtype=np.float32):
        return np.array(self.numpy_rng.uniform(low, high, shape), dtype)

    def draw_like(self, x, shape=None, specials=False):
        """Returns a tensor with the dtype of `x`: a previous result of the same shape, or new random values."""
        shape = x.shape if shape is None else tuple(shape)
        candidates = self.find_previous_results(lambda value: (value.shape, value.dtype) == (shape, x.dtype), specials)
        return (
            self.choose_one(*candidates)
            if candidates and self.draw_bool(0.7)
            else self.draw_tensor(shape, x.dtype, specials)
        )

    def find_previous_results(self, is_compatible, specials):
        def is_bounded(value):
            return value.size <= 4000 and (specials or np.all(np.abs(value.astype(np.float64)) < 100))

        return [value for value in self.results.values() if is_compatible(value) and is_bounded(value)]

    def draw_dtype(self, input_index):
        types = get_input_types(self.op_type, self.opset, input_index)
        return self.random.choices(types, [TYPE_WEIGHTS[TYPES.index(dtype)] for dtype in types])[0]

    def draw_operand(self, generator):
        types = get_input_types(self.op_type, self.opset, generator.input_index)

        def is_compatible(value):
            return (
                value.dtype in types
                and value.ndim in generator.ranks
                and (generator.may_be_empty or all(value.shape[1:]))
            )

        if (candidates := self.find_previous_results(is_compatible, generator.takes_specials)) and self.draw_bool(0.85):
            return candidates[-1]
        shape = self.draw_shape(self.choose_one(*generator.ranks), generator.may_be_empty)
        return self.draw_tensor(shape, self.draw_dtype(generator.input_index), generator.takes_specials)

    def get_value_name(self, value):
        """Returns the name of `value`, registering it as an input or initializer if it is new."""
        if value is None:
            return ""
        for name, result in self.results.items():
            if result is value:
                return name
        name = f"g{self.seed}_v{len(self.feeds) + len(self.weights)}"
        array = np.asarray(value, np.int64 if isinstance(value, list) else None)
        (self.feeds if array.dtype.isbuiltin == 1 and self.draw_bool() else self.weights)[name] = array
        return name

    def generate_step(self, op_types):
        while True:
            self.op_type = self.choose_one(*op_types)
            generator = NODE_GENERATORS[self.op_type]
            exists = get_schema(self.op_type, self.opset) or self.op_type.startswith(MICROSOFT_DOMAIN)
            if (
                exists
                and self.opset >= generator.since
                and (call := generator.generate(self, self.draw_operand(generator)))
            ):
                return self.add_node(get_schema(self.op_type, self.opset), *call)

    def add_node(self, schema, inputs, outputs, captures, named_arguments):
        if schema:
            for input_index, parameter in enumerate(schema.inputs):
                if parameter.name in named_arguments:
                    inputs += [None] * (input_index + 1 - len(inputs))
                    inputs[input_index] = named_arguments[parameter.name]
            named_arguments = {name: value for name, value in named_arguments.items() if name in schema.attributes}
        while inputs[-1] is None:
            inputs.pop()
        domain, _, op_type = self.op_type.rpartition(".")
        attributes = {
            name: value.tolist() if hasattr(value, "tolist") else value for name, value in named_arguments.items()
        }
        names = [f"g{self.seed}_n{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(
            helper.make_node(op_type, [*map(self.get_value_name, inputs)], names, domain=domain, **attributes)
        )
        known_values = self.feeds | self.weights | self.results
        return Step(
            self.nodes[-1],
            self.opset,
            {name: known_values[name] for name in [*self.nodes[-1].input, *captures] if name},
        )


def merge_graphs(graphs):
    """Merges `graphs` of one opset into a model that outputs each graph's last node. Also returns the input values."""
    feeds = {name: array for graph in graphs for name, array in graph.feeds.items()}
    weights = {name: array for graph in graphs for name, array in graph.weights.items()}
    outputs = [name for graph in graphs for name in graph.nodes[-1].output]
    return build_model(
        [node for graph in graphs for node in graph.nodes], graphs[0].opset, feeds, weights, outputs
    ), feeds
