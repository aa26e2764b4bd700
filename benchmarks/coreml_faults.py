"""Injects faults into the program of an .mlpackage.

A fault function modifies the program in place and returns the faulty operations' names, one per location. If it removes
an operation, it returns that operation's consumer. The case name includes the function name after `inject_`.
"""

import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from coremltools.proto import MIL_pb2, Model_pb2

Operation = Any  # protobuf's generated classes have no type annotations
MODEL_PATH = "Data/com.apple.CoreML/model.mlmodel"
WEIGHTS_PATH = "Data/com.apple.CoreML/weights/weight.bin"
FLOAT_DTYPES = {MIL_pb2.FLOAT16: np.float16, MIL_pb2.FLOAT32: np.float32}


def get_operation_name(operation: Operation) -> str:
    return str(operation.outputs[0].name)


class Program:
    def __init__(self, package_path: Path, rng: np.random.Generator) -> None:
        self.model = Model_pb2.Model.FromString((package_path / MODEL_PATH).read_bytes())
        function = self.model.mlProgram.functions["main"]
        self.operations = function.block_specializations[function.opset].operations
        self.package_path, self.rng = package_path, rng
        self.weights: bytearray | None = None  # loaded when a fault modifies the weights

    def find_operations(self, *op_types: str) -> list[Operation]:
        return [operation for operation in self.operations if operation.type in op_types]

    def choose_random(self, operations: list[Operation]) -> Operation:
        return operations[self.rng.integers(len(operations))]

    def get_producer(self, operation: Operation, argument: str, index: int = 0) -> Operation:
        name = operation.inputs[argument].arguments[index].name
        return next(
            other_operation
            for other_operation in self.operations
            if any(output.name == name for output in other_operation.outputs)
        )

    def get_consumers(self, operation: Operation) -> list[Operation]:
        return [
            other_operation
            for other_operation in self.operations
            if any(
                binding.name == get_operation_name(operation)
                for input_argument in other_operation.inputs.values()
                for binding in input_argument.arguments
            )
        ]

    def inline_constant(self, operation: Operation, argument: str) -> Any:
        """Inlines the constant `argument` into `operation`, and returns that private copy."""
        input_argument = operation.inputs[argument].arguments[0]
        if input_argument.name:
            input_argument.value.CopyFrom(self.get_producer(operation, argument).attributes["val"])
        return input_argument.value

    def set_float_argument(self, operation: Operation, argument: str, number: float) -> None:
        value = self.inline_constant(operation, argument)
        if value.type.tensorType.dataType == MIL_pb2.FLOAT16:
            value.immediateValue.tensor.bytes.values = np.float16(number).tobytes()
        else:
            value.immediateValue.tensor.floats.values[:] = [number]

    def set_int_arguments(self, operation: Operation, argument: str, numbers: list[int]) -> None:
        self.inline_constant(operation, argument).immediateValue.tensor.ints.values[:] = numbers

    def bypass_operation(self, operation: Operation, argument: str = "x") -> None:
        for consumer in self.get_consumers(operation):
            for input_argument in consumer.inputs.values():
                for binding in input_argument.arguments:
                    if binding.name == get_operation_name(operation):
                        binding.name = operation.inputs[argument].arguments[0].name

    def get_weight_blob(self, value: Any, dtype: Any) -> np.ndarray:
        """Returns a writable view of the weight file blob that `value` refers to."""
        if self.weights is None:
            self.weights = bytearray((self.package_path / WEIGHTS_PATH).read_bytes())
        byte_count, offset = struct.unpack_from("<QQ", self.weights, value.blobFileValue.offset + 8)
        return np.frombuffer(self.weights, dtype, byte_count // np.dtype(dtype).itemsize, offset)

    def get_weight_floats(self, operation: Operation, argument: str) -> np.ndarray:
        """Returns a weight's floating-point data: dense values, quantisation scales, palette or sparse values."""
        producer = self.get_producer(operation, argument)
        bindings = [binding for other_operation in producer.inputs.values() for binding in other_operation.arguments]
        for value in [*producer.attributes.values(), *(binding.value for binding in bindings)]:
            if value.HasField("blobFileValue") and value.type.tensorType.dataType in FLOAT_DTYPES:
                return self.get_weight_blob(value, FLOAT_DTYPES[value.type.tensorType.dataType])
        raise ValueError(f"{get_operation_name(producer)} has no floating-point data in the weight file")


Fault = Callable[[Program], list[str]]


def write_faulty_package(fault: Fault, source_path: Path, target_path: Path, rng: np.random.Generator) -> list[str]:
    program = Program(source_path, rng)
    faulty_nodes = fault(program)
    shutil.rmtree(target_path, ignore_errors=True)
    (target_path / WEIGHTS_PATH).parent.mkdir(parents=True)
    shutil.copy(source_path / "Manifest.json", target_path)
    (target_path / MODEL_PATH).write_bytes(program.model.SerializeToString())
    if program.weights is None:
        (target_path / WEIGHTS_PATH).hardlink_to(source_path / WEIGHTS_PATH)
    else:
        (target_path / WEIGHTS_PATH).write_bytes(program.weights)
    return faulty_nodes


def _find_biased_layers(program: Program) -> list[Operation]:
    return [operation for operation in program.find_operations("conv", "linear") if "bias" in operation.inputs]


def _change_op_type(program: Program, operation: Operation, new_type: str) -> list[str]:
    operation.type = new_type
    return [get_operation_name(operation)]


def inject_scaled_weight(program: Program) -> list[str]:
    operation = program.choose_random(_find_biased_layers(program))
    program.get_weight_floats(operation, "weight")[:] *= 1.5
    return [get_operation_name(operation)]


def inject_reversed_weight(program: Program) -> list[str]:
    operation = program.choose_random(_find_biased_layers(program))
    weight_values = program.get_weight_floats(operation, "weight")
    weight_values[:] = weight_values[::-1].copy()
    return [get_operation_name(operation)]


def inject_another_layers_weight(program: Program) -> list[str]:
    def get_weight_type(operation: Operation) -> bytes:
        return bytes(program.get_producer(operation, "weight").outputs[0].type.SerializeToString())

    layers = _find_biased_layers(program)
    weight_types = [get_weight_type(entry) for entry in layers]
    index = program.choose_random([index for index, entry in enumerate(weight_types) if entry in weight_types[:index]])
    layers[index].inputs["weight"].CopyFrom(layers[weight_types.index(weight_types[index])].inputs["weight"])
    return [get_operation_name(layers[index])]


def inject_no_bias(program: Program) -> list[str]:
    # A key bias adds the same constant to every score of a query, so it does not affect the softmax.
    operation = program.choose_random(
        [
            other_operation
            for other_operation in _find_biased_layers(program)
            if "key" not in other_operation.inputs["bias"].arguments[0].name
        ]
    )
    del operation.inputs["bias"]
    return [get_operation_name(operation)]


def inject_subtracted_residual(program: Program) -> list[str]:
    def adds_activations(addition: Operation) -> bool:
        if addition.outputs[0].type.tensorType.dataType not in FLOAT_DTYPES:
            return False
        op_types = {program.get_producer(addition, argument).type for argument in "xy"}
        return "const" not in op_types and bool(op_types & {"conv", "linear", "batch_norm"})

    return _change_op_type(
        program,
        program.choose_random(
            [other_operation for other_operation in program.find_operations("add") if adds_activations(other_operation)]
        ),
        "sub",
    )


def inject_silu_for_relu(program: Program) -> list[str]:
    return _change_op_type(program, program.choose_random(program.find_operations("relu")), "silu")


def inject_no_relu(program: Program) -> list[str]:
    operation = program.choose_random(
        [
            other_operation
            for other_operation in program.find_operations("relu")
            if len(program.get_consumers(other_operation)) == 1
        ]
    )
    consumer = program.get_consumers(operation)[0]
    program.bypass_operation(operation)
    return [get_operation_name(consumer)]


def inject_one_sided_padding(program: Program) -> list[str]:
    padded_convolutions = [
        convolution
        for convolution in program.find_operations("conv")
        if any(program.inline_constant(convolution, "pad").immediateValue.tensor.ints.values)
    ]
    operation = program.choose_random(padded_convolutions)
    top, bottom, left, right = program.inline_constant(operation, "pad").immediateValue.tensor.ints.values
    program.set_int_arguments(operation, "pad", [0, top + bottom, 0, left + right])
    return [get_operation_name(operation)]


def inject_maximum_for_mean(program: Program) -> list[str]:
    return _change_op_type(program, program.find_operations("reduce_mean")[-1], "reduce_max")


def inject_tanh_gelu(program: Program) -> list[str]:
    """Injects an error that is much smaller than float16 rounding error and compression error."""
    operation = program.choose_random(program.find_operations("gelu"))
    program.inline_constant(operation, "mode").immediateValue.tensor.strings.values[:] = ["TANH_APPROXIMATION"]
    return [get_operation_name(operation)]


def inject_norm_epsilon(program: Program) -> list[str]:
    operation = program.choose_random(program.find_operations("layer_norm"))
    program.set_float_argument(operation, "epsilon", 1e-2)
    return [get_operation_name(operation)]


def inject_written_out_epsilon(program: Program) -> list[str]:
    operation = program.get_producer(program.choose_random(program.find_operations("sqrt")), "x")
    program.set_float_argument(operation, "y", 1e-2)
    return [get_operation_name(operation)]


def inject_softmax_axis(program: Program) -> list[str]:
    operation = program.choose_random(program.find_operations("softmax"))
    is_last_axis = program.inline_constant(operation, "axis").immediateValue.tensor.ints.values[0] in (-1, 3)
    program.set_int_arguments(operation, "axis", [2 if is_last_axis else 3])
    return [get_operation_name(operation)]


def inject_no_mask(program: Program) -> list[str]:
    operation = program.choose_random(program.find_operations("softmax"))
    program.bypass_operation(program.get_producer(operation, "x"))
    return [get_operation_name(operation)]


def inject_every_mask(program: Program) -> list[str]:
    for operation in program.find_operations("softmax"):
        program.bypass_operation(program.get_producer(operation, "x"))
    layers: dict[str, str] = {}  # all heads of a layer count as one fault location
    for operation in program.find_operations("softmax"):
        layers.setdefault(
            get_operation_name(program.get_consumers(program.get_consumers(operation)[0])[0]),
            get_operation_name(operation),
        )
    return list(layers.values())


def inject_attention_scale(program: Program) -> list[str]:
    operation = program.get_producer(
        program.get_producer(program.choose_random(program.find_operations("softmax")), "x"), "x"
    )
    program.set_float_argument(operation, "y", 0.125)
    return [get_operation_name(operation)]


def inject_swapped_heads(program: Program) -> list[str]:
    operation = program.choose_random(program.find_operations("concat"))
    first, second = operation.inputs["values"].arguments[3:5]
    first.name, second.name = second.name, first.name
    return [get_operation_name(operation)]


def inject_another_heads_key(program: Program) -> list[str]:
    score_operations = [
        other_operation
        for other_operation in program.find_operations("einsum")
        if program.get_consumers(other_operation)[0].type == "mul"
    ]
    operation = program.choose_random(score_operations)
    key = operation.inputs["values"].arguments[0]
    head_names = [output.name for output in program.get_producer(operation, "values").outputs]
    key.name = head_names[head_names.index(key.name) - 1]
    return [get_operation_name(operation)]


WEIGHT_FAULTS = (inject_scaled_weight, inject_reversed_weight, inject_another_layers_weight, inject_no_bias)
CONVOLUTION_FAULTS = (
    *WEIGHT_FAULTS,
    inject_subtracted_residual,
    inject_silu_for_relu,
    inject_no_relu,
    inject_one_sided_padding,
    inject_maximum_for_mean,
)
ATTENTION_FAULTS = (inject_softmax_axis, inject_no_mask, inject_every_mask, inject_attention_scale)
TRANSFORMER_FAULTS = (
    *WEIGHT_FAULTS,
    *ATTENTION_FAULTS,
    inject_subtracted_residual,
    inject_tanh_gelu,
    inject_norm_epsilon,
)
NEURAL_ENGINE_FAULTS = (
    *ATTENTION_FAULTS,
    inject_swapped_heads,
    inject_another_heads_key,
    *WEIGHT_FAULTS,
    inject_norm_epsilon,
    inject_tanh_gelu,
)
DECOMPOSED_NORM_FAULTS = (
    *ATTENTION_FAULTS,
    inject_swapped_heads,
    inject_another_heads_key,
    *WEIGHT_FAULTS,
    inject_written_out_epsilon,
)
