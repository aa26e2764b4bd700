"""Injects one random fault at a time into the exports of pretrained.py, and runs `diff` against the .pt2 archive.

A mutant is counted only if ONNX Runtime runs it and its output is finite and differs from the original.
"""

import argparse
import random
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

import tool
from cases import Case, add_model_arguments, select_cases
from measure import print_header, print_row
from tolerances import TOLERANCES, compare_with_polygraphy, run_model

MIN_OUTPUT_ERROR = 1e-4
OPERATOR_REPLACEMENTS = {
    **{"Add": "Sub", "Sub": "Add", "Mul": "Add", "Div": "Mul", "Sqrt": "Abs", "Neg": "Identity", "Cos": "Sin"},
    **{"Relu": "Elu", "Sigmoid": "HardSigmoid", "Tanh": "Softsign", "Erf": "Tanh", "Softmax": "Hardmax"},
    **{"MaxPool": "AveragePool", "ReduceMean": "ReduceMax", "GlobalAveragePool": "GlobalMaxPool"},
}
# A mutation modifies the node and returns True, or returns False if it is not applicable.
Mutation = Callable[[ir.Node, random.Random], bool]


def replace_operator(node: ir.Node, _: random.Random) -> bool:
    original_op_type, node.op_type = node.op_type, OPERATOR_REPLACEMENTS.get(node.op_type, node.op_type)
    return bool(node.op_type != original_op_type)


def swap_inputs(node: ir.Node, _: random.Random) -> bool:
    if node.op_type not in ("Sub", "Div", "Concat", "MatMul", "Where") or len(node.inputs) < 2:
        return False
    *leading_inputs, first_input, second_input = node.inputs
    node.replace_input_with(len(leading_inputs), second_input)
    node.replace_input_with(len(leading_inputs) + 1, first_input)
    return True


def perturb_attribute(node: ir.Node, rng: random.Random) -> bool:
    attribute_names = [name for name in ("axis", "epsilon", "alpha", "beta", "perm", "pads") if name in node.attributes]
    if not attribute_names:
        return False
    attribute = node.attributes[rng.choice(attribute_names)]
    if attribute.type == ir.AttributeType.FLOAT:
        node.attributes.add(
            ir.AttrFloat32(attribute.name, 1e-2 if attribute.name == "epsilon" else 1.1 * attribute.value)
        )
    elif attribute.type == ir.AttributeType.INT:
        node.attributes.add(ir.AttrInt64(attribute.name, attribute.value - 1))
    elif attribute.name == "perm":
        node.attributes.add(ir.AttrInt64s(attribute.name, rng.sample(list(attribute.value), len(attribute.value))))
    else:
        spatial_rank = len(attribute.value) // 2
        node.attributes.add(
            ir.AttrInt64s(attribute.name, [0] * spatial_rank + [2 * pad for pad in attribute.value[:spatial_rank]])
        )
    return True


def perturb_constant(node: ir.Node, rng: random.Random) -> bool:
    tensors = [
        (input_index, value and ir.convenience.get_const_tensor(value)) for input_index, value in enumerate(node.inputs)
    ]
    float_constants = [
        (input_index, tensor)
        for input_index, tensor in tensors
        if tensor is not None and tensor.dtype == ir.DataType.FLOAT
    ]
    if not float_constants or node.graph is None:
        return False
    input_index, tensor = rng.choice(float_constants)
    array = tensor.numpy().copy()
    perturbation = rng.choice(("scale", "roll", "zero")) if array.size > 16 else "scale"
    if perturbation == "zero":
        array[rng.randrange(len(array))] = 0
    with np.errstate(over="ignore"):  # a mask may already contain the minimum float32 value
        perturbed_array = np.asarray(
            {"scale": array * np.float32(1.03), "roll": np.roll(array, 1), "zero": array}[perturbation]
        )
    value = ir.val("mutated", const_value=ir.tensor(perturbed_array, name="mutated"))
    node.graph.register_initializer(value)
    node.replace_input_with(input_index, value)
    return True


def bypass_producer(node: ir.Node, rng: random.Random) -> bool:
    input_index = rng.randrange(len(node.inputs))
    producer = (value := node.inputs[input_index]) and value.producer()
    if producer is None or not producer.inputs:
        return False
    node.replace_input_with(input_index, producer.inputs[0])
    return True


MUTATIONS: list[Mutation] = [replace_operator, swap_inputs, perturb_attribute, perturb_constant, bypass_producer]


def write_mutant(source_path: Path, target_path: Path, mutation: Mutation, rng: random.Random) -> ir.Node | None:
    """Writes a mutant that shares the weights of `source_path`. Returns the mutated node, or None if none applies."""
    model = ir.load(source_path)
    nodes = [node for node in model.graph if node.inputs]
    rng.shuffle(nodes)
    faulty_node = next((node for node in nodes if mutation(node, rng)), None)
    ir.save(model, target_path)
    return faulty_node


def is_output_changed(actual: np.ndarray | None, expected: np.ndarray) -> bool:
    if actual is None or actual.shape != expected.shape or not np.isfinite(actual).all():
        return False
    return bool(np.linalg.norm(actual - expected) > MIN_OUTPUT_ERROR * np.linalg.norm(expected))


def write_observable_mutant(
    source_path: Path, target_path: Path, seed: int, expected: np.ndarray
) -> tuple[Mutation, ir.Node, np.ndarray | None] | None:
    """Writes a mutant whose output differs from `expected`. Returns its mutation, node and output, or None."""
    rng = random.Random(f"{source_path.parent.name}/{seed}")
    for attempt in range(12):
        mutation = MUTATIONS[(seed + attempt // 3) % len(MUTATIONS)]
        node = write_mutant(source_path, target_path, mutation, rng)
        if node is not None and is_output_changed(actual := run_model(target_path), expected):
            return mutation, node, actual
    return None


def evaluate_mutant(executable: str, directory: Path, case: Case, seed: int, expected: np.ndarray) -> list[str]:
    mutant_path = directory / f"mutant-{seed}.onnx"
    if (mutant := write_observable_mutant(directory / case.candidate, mutant_path, seed, expected)) is None:
        return ["no mutant"]
    mutation, node, actual = mutant
    tolerance_results = zip(TOLERANCES, compare_with_polygraphy(directory, actual), strict=True)
    baseline_outcomes = [f"missed by Polygraphy at {tolerance:g}" for tolerance, passed in tolerance_results if passed]
    report, _ = tool.run_diff(executable, directory, replace(case, candidate=mutant_path.name))
    failure = tool.validate_report(report, replace(case, culprits=[str(node.name)]))
    if failure is None:
        mutant_path.unlink()
        return ["located", *baseline_outcomes]
    print_row([f"{directory.name}/{mutant_path.name}", mutation.__name__, node.op_type, report["verdict"], failure])
    return ["detected only" if report["verdict"] == "defect" else "missed", *baseline_outcomes]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    tool.add_tool_option(parser)
    parser.add_argument("--count", type=int, default=5, help="number of mutants per model")
    parser.add_argument("--seed", type=int, default=0, help="random seed of the first mutant")
    arguments = parser.parse_args()

    results: Counter[str] = Counter()
    print_header("mutant not located", "mutation", "operator", "verdict", "failure")
    for _, directory, case in select_cases(arguments.models / "pretrained", arguments.only):
        expected = run_model(directory / case.candidate)
        if expected is None:
            sys.exit(f"ONNX Runtime cannot run {directory / case.candidate}")
        for seed in range(arguments.seed, arguments.seed + arguments.count):
            results.update(evaluate_mutant(arguments.tool, directory, case, seed, expected))
    print("\n" + ", ".join(f"{count} {result}" for result, count in results.most_common()))
    return 1 if results["missed"] or results["detected only"] else 0


if __name__ == "__main__":
    sys.exit(main())
