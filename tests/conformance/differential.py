"""Differential testing on random graphs: python tests/conformance/differential.py COUNT [--tool PATH]

tensorblame runs the whole graph. ONNX Runtime then runs each node on the operands that tensorblame computed, so errors
do not propagate. A node with no kernel runs as a float32 equivalent; if that fails, a secondary oracle
(onnx.reference or numpy_oracles.py) is used. A mismatch is explained only if the secondary oracle agrees with
tensorblame and peer_faults.py lists a reason.
"""

import argparse
import collections
import copy
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "python/adapters"))
if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))

import numpy as np
import onnx
import onnxruntime
import onnxruntime_adapter
import random_attention  # noqa: F401 (registers the node generators)
import random_contrib_operators  # noqa: F401 (registers the node generators)
import random_operators  # noqa: F401 (registers the node generators)
from numpy_oracles import NUMPY_ORACLES, compute_same_pads, has_same_padding
from onnx import helper
from onnx.reference import ReferenceEvaluator
from peer_faults import IMPLEMENTATION_DEFINED, REFERENCE_FAULTS, RUNTIME_CRASHES, RUNTIME_FAULTS, find_reason
from random_graphs import NODE_GENERATORS, RandomGraph, Step, build_model, get_schema, is_float, merge_graphs
from support import harness

BATCH_SIZE = 40
SESSION_OPTIONS = onnxruntime_adapter.Adapter(optimise="none", threads="1").options
onnxruntime.set_default_logger_severity(4)
SESSION_OPTIONS.enable_cpu_mem_arena = False
# Per element, relative to its magnitude plus the tensor's mean magnitude. Peers store float64 attributes as float32.
TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 4e-3, "bfloat16": 2e-2}


def build_single_node_model(step, operands):
    return build_model([step.node], step.opset, operands, {}, step.node.output)


def run_on_onnxruntime(step, operands):
    model = build_single_node_model(step, operands)
    if step.op_type.endswith("MultiHeadAttention"):  # ONNX Runtime does not infer the types of the optional outputs
        for output in model.graph.output:
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    session = onnxruntime.InferenceSession(model.SerializeToString(), SESSION_OPTIONS)
    feeds = {name: onnxruntime_adapter.to_value(array) for name, array in operands.items()}
    return [onnxruntime_adapter.to_array(value) for value in session.run_with_ort_values(None, feeds)]


def run_on_onnx_reference(step, operands):
    results = ReferenceEvaluator(build_single_node_model(step, operands)).run(
        None, {name: x.copy() for name, x in operands.items()}
    )
    return [np.asarray(result) for result in results]


def cast_floats(dtype, operands):
    return {name: x.astype(dtype) if x.dtype.name in TOLERANCES else x for name, x in operands.items()}


def try_call(function, *arguments):
    try:
        return function(*arguments)
    except Exception:  # Neither peer runtime has a common exception base class.
        return None


def describe_mismatch(actual_values, peer_results, min_tolerance=0):
    """Returns a description of the first output that differs, or None."""
    for index, (actual, expected) in enumerate(zip(actual_values, peer_results, strict=False)):
        if actual.shape != expected.shape:
            return f"output {index} has the shape {actual.shape}, not {expected.shape}"
        if is_float(actual.dtype):
            a, b = actual.astype(np.float64), expected.astype(actual.dtype).astype(np.float64)
            magnitudes = np.abs(b[np.isfinite(b)])
            tolerance = max(TOLERANCES.get(actual.dtype.name, 0), min_tolerance)
            is_close = np.isclose(
                a, b, tolerance, tolerance * max(magnitudes.mean() if magnitudes.size else 0, 0.1), equal_nan=True
            )
        else:
            is_close = actual == expected
        if not is_close.all():
            values = f"{actual[~is_close][:3]}, not {expected[~is_close][:3]}"
            return f"output {index} contains {values}, at {(~is_close).sum()} of {is_close.size}"
    return None


def is_reported_as_faulty(step, peer_results, directory):
    model = harness.save_model(
        directory, "node.onnx", build_model([step.node], step.opset, {}, step.operands, step.node.output)
    )
    storable = [x if x.dtype.isbuiltin == 1 else x.astype(np.float32) for x in peer_results]
    np.savez(directory / "trace.npz", **dict(zip(step.node.output, storable, strict=True)))
    return harness.run_tensorblame(
        "check", model, "--trace", directory / "trace.npz", "--threads", 1
    ).returncode not in (0, 3)


def normalise_step(step):
    """Returns an equivalent step for which ONNX Runtime is more likely to have a kernel."""
    node, schema = copy.deepcopy(step.node), get_schema(step.op_type, step.opset)
    if has_same_padding(step) and step.op_type != "ConvTranspose":
        node.attribute.remove(helper.make_attribute("auto_pad", step.get("auto_pad")))
        node.attribute.append(helper.make_attribute("pads", np.concatenate(compute_same_pads(step)).tolist()))
    # Opset 22 added only bfloat16 support.
    return Step(node, 21 if schema and schema.since_version == 22 else step.opset, step.operands)


def get_onnxruntime_results(step):
    """Returns ONNX Runtime's results (None if unavailable) and the minimum tolerance for them."""
    # The float32 statistics of a 16-bit LayerNormalization are only as accurate as its input.
    min_tolerance = TOLERANCES[step.x.dtype.name] if step.op_type == "LayerNormalization" else 0
    if find_reason(RUNTIME_CRASHES, step):
        return None, min_tolerance
    peer_results = try_call(run_on_onnxruntime, step, step.operands)
    if peer_results is None:
        operands = cast_floats(np.float32, step.operands)
        peer_results, min_tolerance = (
            try_call(run_on_onnxruntime, normalise_step(step), operands),
            max(min_tolerance, TOLERANCES["float32"]),
        )
        # Casting float64 to float32 can overflow or lose precision. Use only the secondary oracle in that case.
        if (
            peer_results
            and step.x.dtype == np.float64
            and describe_mismatch(step.results, peer_results, min_tolerance)
            and compare_with_secondary_oracle(step)[0]
        ):
            peer_results = None
    return peer_results, min_tolerance


def compare_with_secondary_oracle(step):
    """Returns the oracle's name (None if none can run `step`) and the mismatch (None if the results agree)."""
    if step.op_type in NUMPY_ORACLES:
        oracle_results, oracle_name = [NUMPY_ORACLES[step.op_type](step)], "the specification in NumPy"
    elif find_reason(REFERENCE_FAULTS, step):
        return None, None
    else:
        variants = cast_floats(np.float64, step.operands), step.operands
        oracle_results, oracle_name = (
            [try_call(run_on_onnx_reference, step, operands) for operands in variants],
            "onnx.reference",
        )
    # onnx.reference keeps DeformConv's positions in float32.
    min_tolerance = TOLERANCES["float32"] if step.op_type == "DeformConv" else 0
    differences = [
        describe_mismatch(step.results, oracle_result, min_tolerance)
        for oracle_result in oracle_results
        if oracle_result
    ]
    return (oracle_name, differences[0] if all(differences) else None) if differences else (None, None)


def classify_step(step, directory):
    """Returns the outcome label for `step`. Raises AssertionError for an unexplained mismatch."""
    peer_results, min_tolerance = get_onnxruntime_results(step)
    if peer_results is not None and not (
        runtime_mismatch := describe_mismatch(step.results, peer_results, min_tolerance)
    ):
        return "Agrees with ONNX Runtime"
    oracle_name, oracle_mismatch = compare_with_secondary_oracle(step)
    runtime_summary = (
        "ONNX Runtime cannot run it" if peer_results is None else f"against ONNX Runtime, {runtime_mismatch}"
    )
    assert not oracle_mismatch, f"{runtime_summary}; against {oracle_name}, {oracle_mismatch}"
    if peer_results is None:
        return (
            f"Agrees with {oracle_name}; ONNX Runtime cannot run it"
            if oracle_name
            else "Unchecked: no peer can run it properly"
        )
    assert oracle_name, f"{runtime_summary}; no secondary oracle supports the node"
    if (reason := find_reason(IMPLEMENTATION_DEFINED, step)) and not is_reported_as_faulty(
        step, peer_results, directory
    ):
        return f"Left open by ONNX: {reason}"
    reason = find_reason(RUNTIME_FAULTS, step)
    assert reason, f"{runtime_summary}; {oracle_name} agrees with tensorblame"
    return f"ONNX Runtime's fault: {reason}"


def cast_to_declared_types(step, results):
    """Validates the node with ONNX type inference, and casts `results` to the inferred types, which .npz may lack."""
    if step.node.domain:  # ONNX has no type inference for these
        return results
    if step.op_type == "MeanVarianceNormalization":  # its type inference fails
        return [result.astype(step.x.dtype) for result in results]
    inferred = onnx.shape_inference.infer_shapes(
        build_single_node_model(step, step.operands), check_type=True, strict_mode=True
    )
    types = [helper.tensor_dtype_to_np_dtype(output.type.tensor_type.elem_type) for output in inferred.graph.output]
    for result, dtype in zip(results, types, strict=True):
        if dtype.isbuiltin == 1 and result.dtype != dtype:
            raise AssertionError(f"output dtype is {result.dtype}, expected {dtype}")
    return [result.astype(dtype) for result, dtype in zip(results, types, strict=True)]


def run_graphs(graphs, directory):
    return harness.run_model(directory, *merge_graphs(graphs), "--threads", 1)


def verify_batch(seeds, tool, op_types):
    """Extends all graphs of one opset together, because process startup costs more than running a node."""
    harness.EXECUTABLE = tool
    graphs, outcomes, failures = [*map(RandomGraph, seeds)], [], []
    with tempfile.TemporaryDirectory() as temporary_directory, warnings.catch_warnings(action="ignore"):
        directory = Path(temporary_directory)
        while graphs := [graph for graph in graphs if len(graph.nodes) < graph.length]:
            steps = [graph.generate_step(op_types) for graph in graphs]
            batch_results = try_call(run_graphs, graphs, directory)
            for graph, step in zip(graphs, steps, strict=True):
                try:
                    results = batch_results or run_graphs([graph], directory)
                    step.results = cast_to_declared_types(step, [results[name] for name in step.node.output])
                    graph.results |= dict(zip(step.node.output, step.results, strict=True))
                    outcomes.append(((step.node.domain, step.op_type), classify_step(step, directory)))
                except (AssertionError, onnx.shape_inference.InferenceError) as error:
                    failures.append(f"seed {graph.seed}: {step}: {error}")
                    graph.length = 0
    return outcomes, failures


def split_into_batches(seeds):
    by_opset = collections.defaultdict(list)
    for seed in seeds:
        by_opset[RandomGraph(seed).opset].append(seed)
    return [
        group[start : start + BATCH_SIZE] for group in by_opset.values() for start in range(0, len(group), BATCH_SIZE)
    ]


def verify_graphs(seeds, tool=harness.EXECUTABLE, op_types=tuple(NODE_GENERATORS)):
    """Returns the (operator, outcome) pair of each node, and a message for each unexplained mismatch."""
    outcomes, failures, batches = [], [], split_into_batches(seeds)
    while batches:
        with ProcessPoolExecutor(1) as worker:  # isolates crashes in peer runtimes
            try:
                while batches:
                    batch_outcomes, batch_failures = worker.submit(
                        verify_batch, batch := batches.pop(), tool, op_types
                    ).result()
                    outcomes += batch_outcomes
                    failures += batch_failures
            except BrokenProcessPool:
                if len(batch) == 1:
                    failures.append(f"seed {batch[0]}: a peer crashed")
                else:
                    batches += [[seed] for seed in batch]
    return outcomes, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("count", type=int, help="how many graphs")
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--tool", default=harness.EXECUTABLE, help="the tensorblame executable")
    parser.add_argument(
        "--operators", nargs="+", choices=NODE_GENERATORS, default=tuple(NODE_GENERATORS), metavar="OP_TYPE"
    )
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    outcomes, failures = verify_graphs(seeds, arguments.tool, arguments.operators)
    print(
        f"{len(seeds):,} random graphs (seeds {seeds[0]} to {seeds[-1]}), {len(outcomes) + len(failures):,} nodes, "
        f"{len(dict(outcomes))} operator types; onnxruntime {onnxruntime.__version__}, onnx {onnx.__version__}.\n"
    )
    print("| nodes | outcome |\n|---:|---|")
    for outcome, count in collections.Counter(outcome for _, outcome in outcomes).most_common():
        print(f"| {count:,} | {outcome} |")
    print(f"| {len(failures)} | Unexplained |\n", *(f"- {failure}" for failure in failures), sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
