"""Builds TFLite files with LiteRT's schema classes.

Each operator runs eagerly in float on the reference kernels, which gives its shape and its calibration range.
"""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

OPTIONS_TABLES = {
    **dict.fromkeys(["MAX_POOL_2D", "AVERAGE_POOL_2D"], "Pool2D"),
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"], "Reducer"),
    "L2_NORMALIZATION": "L2Norm",
}
OPTIONS_TYPES = {name.lower(): name for name in vars(schema.BuiltinOptions)}
# The output channel axis of the weight, and the index of the bias.
CONTRACTIONS = {
    "CONV_2D": (0, 2),
    "DEPTHWISE_CONV_2D": (3, 2),
    "FULLY_CONNECTED": (0, 2),
    "TRANSPOSE_CONV": (0, 3),
    "BATCH_MATMUL": (None, None),
}
# fmt: off
SAME_SCALE_OPERATORS = [
    "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V", "PAD",
    "PADV2", "MIRROR_PAD", "TILE", "BROADCAST_TO", "SLICE", "STRIDED_SLICE", "DYNAMIC_UPDATE_SLICE", "REVERSE_V2",
    "GATHER", "GATHER_ND", "SELECT", "SELECT_V2", "MAXIMUM", "MINIMUM", "MAX_POOL_2D", "AVERAGE_POOL_2D",
    "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "SPACE_TO_BATCH_ND",
    "BATCH_TO_SPACE_ND", "REDUCE_MAX", "REDUCE_MIN", "TOPK_V2", "ARG_MAX", "ARG_MIN", "SHAPE", "RANK",
]
# fmt: on
FIXED_INT8_PARAMETERS = {
    **dict.fromkeys(["SOFTMAX", "LOGISTIC"], (1 / 256, -128)),
    **dict.fromkeys(["TANH", "L2_NORMALIZATION"], (1 / 128, 0)),
    "LOG_SOFTMAX": (1 / 16, 127),
}
# fmt: off
RESCALING_OPERATORS = [
    "ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "ABS", "RSQRT", "EXP", "LOG", "RELU", "RELU6", "RELU_0_TO_1",
    "RELU_N1_TO_1", "LEAKY_RELU", "PRELU", "ELU", "GELU", "HARD_SWISH", "MEAN", "SUM",
]
# fmt: on
INT8_OPERATORS = {*CONTRACTIONS, *SAME_SCALE_OPERATORS, *FIXED_INT8_PARAMETERS, *RESCALING_OPERATORS}


@dataclass
class Quantisation:
    scale: np.ndarray  # broadcasts to the tensor
    zero_point: int
    dtype: type

    def encode(self, values):
        limits = np.iinfo(self.dtype)
        return np.clip(np.round(values / self.scale) + self.zero_point, limits.min, limits.max).astype(self.dtype)


@dataclass(eq=False)
class Tensor:
    name: str
    value: np.ndarray  # real values, without the quantisation error
    is_constant: bool = False
    quantisation: Quantisation | None = None

    @property
    def shape(self):
        return self.value.shape

    @property
    def stored_value(self):
        return self.quantisation.encode(self.value) if self.quantisation else self.value


@dataclass
class Operator:
    name: str
    inputs: list
    outputs: list
    options: dict = field(default_factory=dict)


def make_options(operator):
    """Returns the union type and the table of `operator`, whose options have the schema's snake-case names."""
    table_name = OPTIONS_TABLES.get(operator.name, operator.name.replace("_", "")).lower() + "options"
    if table_name not in OPTIONS_TYPES:
        assert not operator.options, operator
        return 0, None
    table = getattr(schema, OPTIONS_TYPES[table_name] + "T")()
    for name, value in operator.options.items():
        first_word, *other_words = name.split("_")
        attribute_name = first_word + "".join(word.title() for word in other_words)
        assert hasattr(table, attribute_name), (operator.name, name)
        setattr(table, attribute_name, value)
    return getattr(schema.BuiltinOptions, OPTIONS_TYPES[table_name]), table


def add_tensor(model, subgraph, tensor):
    stored_value = tensor.stored_value
    table = schema.TensorT()
    table.name, table.shape = tensor.name, list(stored_value.shape)
    table.type = getattr(schema.TensorType, stored_value.dtype.name.upper())
    if tensor.is_constant:
        table.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(stored_value.tobytes(), np.uint8)
    if tensor.quantisation:
        scale = np.asarray(tensor.quantisation.scale, np.float32)
        table.quantization = schema.QuantizationParametersT()
        table.quantization.scale = scale.ravel()
        table.quantization.zeroPoint = [tensor.quantisation.zero_point] * scale.size
        table.quantization.quantizedDimension = int(np.argmax(scale.shape)) if scale.size > 1 else 0
    subgraph.tensors.append(table)


def add_subgraph(model, inputs, operators, outputs):
    subgraph, indices = schema.SubGraphT(), {None: -1}
    subgraph.tensors, subgraph.operators = [], []

    def get_indices(tensors):
        for tensor in tensors:
            if indices.setdefault(tensor, len(subgraph.tensors)) == len(subgraph.tensors):
                add_tensor(model, subgraph, tensor)
        return [indices[tensor] for tensor in tensors]

    subgraph.inputs = get_indices(inputs)
    for operator in operators:
        code, table = getattr(schema.BuiltinOperator, operator.name), schema.OperatorT()
        if code not in [entry.builtinCode for entry in model.operatorCodes]:
            model.operatorCodes.append(schema.OperatorCodeT())
            model.operatorCodes[-1].builtinCode, model.operatorCodes[-1].deprecatedBuiltinCode = code, min(code, 127)
            model.operatorCodes[-1].version = {"BROADCAST_TO": 2}.get(operator.name, 1)
        table.opcodeIndex = [entry.builtinCode for entry in model.operatorCodes].index(code)
        table.inputs, table.outputs = get_indices(operator.inputs), get_indices(operator.outputs)
        if operator.name == "STABLEHLO_COMPOSITE":
            table.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
            table.builtinOptions2 = schema.StableHLOCompositeOptionsT()
            vars(table.builtinOptions2).update(operator.options)
        else:
            table.builtinOptionsType, table.builtinOptions = make_options(operator)
        subgraph.operators.append(table)
    subgraph.outputs = get_indices(outputs)
    model.subgraphs.append(subgraph)


def make_model(*subgraphs):
    """Each of `subgraphs` is a tuple of inputs, operators and outputs."""
    model = schema.ModelT()
    model.version, model.operatorCodes, model.subgraphs, model.buffers = 3, [], [], [schema.BufferT()]
    for subgraph in subgraphs:
        add_subgraph(model, *subgraph)
    return model


def add_signature(model, key, subgraph_index, input_names, output_names):
    def make_ports(names, indices):
        ports = [schema.TensorMapT() for _ in names]
        for port, name, index in zip(ports, names, indices, strict=True):
            port.name, port.tensorIndex = name, index
        return ports

    signature, subgraph = schema.SignatureDefT(), model.subgraphs[subgraph_index]
    signature.signatureKey, signature.subgraphIndex = key, subgraph_index
    signature.inputs = make_ports(input_names, subgraph.inputs)
    signature.outputs = make_ports(output_names, subgraph.outputs)
    model.signatureDefs = [*(model.signatureDefs or []), signature]


def serialise_model(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def save_tflite(path, model):
    path.write_bytes(serialise_model(model))
    return path


def run_reference_kernels(model, arrays, resolver=OpResolverType.BUILTIN_REF):
    interpreter = Interpreter(model_content=serialise_model(model), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for index, array in zip(model.subgraphs[0].inputs, arrays, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [np.asarray(interpreter.get_tensor(index)) for index in model.subgraphs[0].outputs]


class TfliteBuilder:
    """`mode` is "float", "int8" or "int16" (activations), or "dynamic" (int8 weights with float activations)."""

    def __init__(self, mode="float"):
        self.mode, self.inputs, self.operators, self.tensor_count = mode, [], [], 0

    def make_tensor(self, value, name=None, **fields):
        value = np.asarray(value)
        self.tensor_count += 1
        dtype = {"float64": np.float32, "int64": np.int32}.get(value.dtype.name) if fields.get("is_constant") else None
        return Tensor(name or f"t{self.tensor_count}", value.astype(dtype or value.dtype), **fields)

    def calibrate(self, values):
        low, high = min(values.min(), 0), max(values.max(), 1e-3)
        if self.mode == "int16":
            return Quantisation(np.float32(max(-low, high) / 32767), 0, np.int16)
        scale = np.float32((high - low) / 255)
        return Quantisation(scale, int(round(-128 - low / scale)), np.int8)

    def add_input(self, name, value):
        tensor = self.make_tensor(value, name)
        if self.mode in ("int8", "int16") and value.dtype == np.float32:
            tensor.quantisation = self.calibrate(value)
        self.inputs.append(tensor)
        return tensor

    def convert(self, tensor, quantisation):
        """Returns `tensor` with `quantisation`, which is None for floats."""
        if tensor is None or tensor.value.dtype != np.float32 or tensor.quantisation is quantisation:
            return tensor
        result = self.make_tensor(tensor.value, is_constant=tensor.is_constant, quantisation=quantisation)
        if not tensor.is_constant:
            self.operators.append(Operator("QUANTIZE" if quantisation else "DEQUANTIZE", [tensor], [result]))
        return result

    def quantise_weight(self, name, operands):
        axis, bias_index = CONTRACTIONS[name]
        weight = operands[1]
        if not weight.is_constant:
            return
        other_axes = tuple(index for index in range(weight.value.ndim) if index != axis)
        scale = np.abs(weight.value).max(other_axes, keepdims=True) / np.float32(127)
        operands[1] = self.convert(weight, Quantisation(scale, 0, np.int8))
        if self.mode != "dynamic" and bias_index in range(len(operands)):
            bias_scale = scale.ravel() * operands[bias_index - 1 if bias_index == 3 else 0].quantisation.scale
            bias_type = np.int64 if self.mode == "int16" else np.int32
            operands[bias_index] = self.convert(operands[bias_index], Quantisation(bias_scale, 0, bias_type))

    def quantise_operands(self, name, operands):
        """Converts `operands` in place, and returns the parameters that all of them share, or None."""
        is_integer = self.mode in ("int8", "int16") and name in INT8_OPERATORS
        shared_parameters = None
        for index, operand in enumerate(operands):
            if operand is None or operand.value.dtype != np.float32 or (name in CONTRACTIONS and operand.is_constant):
                continue
            parameters = (operand.quantisation or self.calibrate(operand.value)) if is_integer else None
            if name in SAME_SCALE_OPERATORS:
                parameters = shared_parameters = shared_parameters or parameters
            operands[index] = self.convert(operand, parameters)
        if self.mode != "float" and name in CONTRACTIONS:
            self.quantise_weight(name, operands)
        return shared_parameters

    def add(self, name, *operands, output_types=(np.float32,), output_name=None, **options):
        """Appends an operator and returns its output, or a list of several. Array operands become constants."""
        operands = [
            operand if operand is None or isinstance(operand, Tensor) else self.make_tensor(operand, is_constant=True)
            for operand in operands
        ]
        float_operands = [operand and Tensor(operand.name, operand.value, operand.is_constant) for operand in operands]
        inputs = [operand for operand in float_operands if operand and not operand.is_constant]
        placeholders = [Tensor(f"result{index}", np.zeros((), dtype)) for index, dtype in enumerate(output_types)]
        model = make_model((inputs, [Operator(name, float_operands, placeholders, options)], placeholders))
        values = run_reference_kernels(model, [tensor.value for tensor in inputs])
        outputs = [self.make_tensor(value, None if index else output_name) for index, value in enumerate(values)]
        shared_parameters = self.quantise_operands(name, operands)
        if self.mode != "dynamic" and any(operand and operand.quantisation for operand in operands):
            fixed_parameters = FIXED_INT8_PARAMETERS.get(name)
            for output in (output for output in outputs if output.value.dtype == np.float32):
                output.quantisation = shared_parameters or self.calibrate(output.value)
                if fixed_parameters:
                    output.quantisation = Quantisation(np.float32(fixed_parameters[0]), fixed_parameters[1], np.int8)
        self.operators.append(Operator(name, operands, outputs, options))
        return outputs[0] if len(outputs) == 1 else outputs

    def build_model(self, *outputs):
        return make_model((self.inputs, self.operators, list(outputs)))

    def get_input_values(self):
        return {tensor.name: tensor.stored_value for tensor in self.inputs}
