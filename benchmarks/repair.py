"""Checks the node count and run time of `fix` on real models, and that `rewrite` matches onnxscript."""

import argparse
import json
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import tool
from measure import GIB, measure_command, print_header, print_row

BASELINE_COMMAND = [sys.executable, str(Path(__file__).with_name("repair_peers.py"))]
CUBE_REWRITE_RULE = "Cast(Pow(Cast(x, to=float32), y), to=float16) => Pow(x, Cast(y, to=float16))"
# On EfficientNet, the baseline measures 0.64% error with all nodes converted and 0.58% with none. Its search runs and
# succeeds only for a budget between these values.
STRICT_ERROR_BUDGET = 0.006


@dataclass(frozen=True)
class RepairCase:
    name: str
    reference: Path
    candidate: Path | None  # if None, the reference is converted to float16
    calibration_inputs: list[Path]
    held_out_inputs: list[Path]


def format_input_options(files: list[Path]) -> list[str | Path]:
    return [argument for file in files for argument in ("--inputs", file)]


def run_fix(executable: str, case: RepairCase, output_path: Path, *options: str) -> tuple[tool.Report, float]:
    models = [case.reference] if case.candidate is None else [case.candidate, "--reference", case.reference]
    report, measurement = tool.run_with_report(
        executable, "fix", *models, *format_input_options(case.calibration_inputs), "-o", output_path, *options
    )
    return report, measurement.seconds


def run_on_onnxruntime(model_path: Path, inputs_path: Path) -> np.ndarray:
    output: np.ndarray = onnxruntime.InferenceSession(model_path).run(None, dict(np.load(inputs_path)))[0]
    return output


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    error = float(np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float)))
    return error if np.isfinite(error) else np.inf


def run_on_tensorblame(executable: str, model_path: Path, inputs_path: Path, *options: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as temp_directory:
        measure_command(
            [executable, "run", model_path, "--inputs", inputs_path, "-o", f"{temp_directory}/out.npz", *options]
        )
        output: np.ndarray = next(iter(np.load(f"{temp_directory}/out.npz").values()))
        return output


def round_region(model: onnx.ModelProto, node_names: set[str]) -> None:
    """Rounds the inputs and outputs of the float32 nodes in `node_names` to float16, to simulate that precision."""
    nodes = []

    def add_round_trip_casts(source_name: str, target_name: str) -> None:
        nodes.append(helper.make_node("Cast", [source_name], [f"{target_name}/half"], to=TensorProto.FLOAT16))
        nodes.append(helper.make_node("Cast", [f"{target_name}/half"], [target_name], to=TensorProto.FLOAT))

    inferred_graph = onnx.shape_inference.infer_shapes(model).graph
    float_values = {entry.name for entry in inferred_graph.initializer if entry.data_type == TensorProto.FLOAT}
    for value_info in (*inferred_graph.input, *inferred_graph.value_info, *inferred_graph.output):
        if value_info.type.tensor_type.elem_type == TensorProto.FLOAT:
            float_values.add(value_info.name)
    for node in model.graph.node:
        for input_index, name in enumerate(node.input):
            if node.name in node_names and name in float_values:
                node.input[input_index] = f"{node.name}/input{input_index}"
                add_round_trip_casts(name, node.input[input_index])
        nodes.append(node)
        if node.name in node_names and node.output[0] in float_values:
            name, node.output[0] = node.output[0], f"{node.name}/output"
            add_round_trip_casts(node.output[0], name)
    graph = onnx.GraphProto(node=nodes)
    model.graph.ClearField("node")
    model.graph.node.extend(graph.node)


def quantise_region(model: onnx.ModelProto, node_names: set[str], quantised_graph: onnx.GraphProto) -> None:
    """Restores the nodes in `node_names` from `quantised_graph`, and reconnects their consumers."""
    original_nodes = {node.name: node for node in quantised_graph.node}
    region_outputs = {output for name in node_names for output in original_nodes[name].output}
    nodes = [original_nodes[name] for name in node_names]
    for node in model.graph.node:
        if node.name in original_nodes and node.name not in node_names:
            original_node = original_nodes[node.name]
            node.input[:] = [
                original_input if original_input in region_outputs else repaired_input
                for original_input, repaired_input in zip(original_node.input, node.input, strict=True)
            ]
            if node.output[0] in region_outputs:  # the repair connected this node to a graph output
                node.output[:] = original_node.output
            nodes.append(node)
    weights = {
        entry.name: entry
        for entry in (*quantised_graph.initializer, *model.graph.initializer)
        if entry.name not in region_outputs
    }
    graph = onnx.GraphProto(node=nodes, initializer=weights.values())
    for field in ("node", "initializer"):
        model.graph.ClearField(field)
        getattr(model.graph, field).extend(getattr(graph, field))


def reconstruct_samples(report: tool.Report, temp_directory: Path) -> Iterator[Path]:
    """Yields the user's input files, and the augmented samples of `fix`, regenerated from their descriptions."""
    for index, sample in enumerate(report["samples"]):
        first_input = sample["inputs"][0]
        file, _, augmentation = first_input["source"].partition("; rolled ")
        if not augmentation:
            yield Path(file)
            continue
        row_shift, column_shift = map(int, re.findall(r"\d+", augmentation))
        flipped_axes = tuple(axis for axis, keyword in ((2, "upside down"), (3, "mirrored")) if keyword in augmentation)
        image = np.flip(np.roll(np.load(file)[first_input["name"]], (row_shift, column_shift), (2, 3)), flipped_axes)
        np.savez(temp_directory / f"variation{index}.npz", allow_pickle=False, **{first_input["name"]: image})
        yield temp_directory / f"variation{index}.npz"


def count_redundant_regions(executable: str, case: RepairCase, report: tool.Report, repaired_path: Path) -> int:
    """Counts the regions that can be reverted within the error budget. Edits the model independently of `fix`."""
    samples = reconstruct_samples(report, repaired_path.parent)
    expected = {
        inputs_path: run_on_tensorblame(executable, case.reference, inputs_path, "--exact") for inputs_path in samples
    }
    reverted_path = repaired_path.with_name("undone.onnx")

    def is_within_budget(node_names: set[str]) -> bool:
        model = onnx.load(repaired_path, load_external_data=False)
        if report["precision"] == "quantised":
            quantise_region(model, node_names, onnx.load(str(case.candidate)).graph)
        else:
            round_region(model, node_names)
        onnx.save(model, reverted_path)
        errors = (
            compute_relative_error(run_on_tensorblame(executable, reverted_path, x), y) for x, y in expected.items()
        )
        return all(error <= report["outputs"][0]["budget"] for error in errors)

    assert is_within_budget(set()), "the repaired model exceeds the error budget"
    return sum(is_within_budget({node["name"] for node in region["nodes"]}) for region in report["regions"])


def generate_repair_cases(arguments: argparse.Namespace, temp_directory: Path) -> Iterator[RepairCase]:
    directories = [] if arguments.corpus is None else sorted(arguments.corpus.iterdir())
    for directory in directories:
        if not (directory.match("range.*") or directory.match("int8.*.saturates")):
            continue
        original_inputs = dict(np.load(directory / "inputs.npz"))
        held_out_paths = [temp_directory / f"unseen{seed}.npz" for seed in range(3)]
        for seed, path in enumerate(held_out_paths):
            rng = np.random.default_rng(seed)
            random_inputs = {
                name: rng.normal(x.mean(), x.std(), x.shape) if x.dtype.kind == "f" else rng.choice(x.max(), x.shape)
                for name, x in original_inputs.items()
            }
            np.savez(
                path,
                allow_pickle=False,
                **{name: x.astype(original_inputs[name].dtype) for name, x in random_inputs.items()},
            )
        yield RepairCase(
            directory.name,
            directory / "reference.onnx",
            directory / "candidate.onnx",
            [directory / "inputs.npz"],
            held_out_paths,
        )
    for name, candidate_file in (("t5", None), ("efficientnet", "int8.onnx")):
        directory = arguments.models / "repair" / name
        samples = (sorted(directory.glob(f"{kind}*.npz")) for kind in ("seen", "unseen"))
        yield RepairCase(
            name, directory / "fp32.onnx", directory / candidate_file if candidate_file else None, *samples
        )


def benchmark_repairs(arguments: argparse.Namespace, temp_directory: Path) -> bool:
    titles = (
        "before",
        "budget",
        "after",
        "held out",
        "held out, on ONNX Runtime",
        "verdicts",
        "high-precision nodes",
        "redundant regions",
    )
    print_header("model", *titles, "seconds")
    passed = True
    for case in generate_repair_cases(arguments, temp_directory):
        repaired_path = temp_directory / "repaired.onnx"
        report, seconds = run_fix(arguments.tool, case, repaired_path)
        if report["outcome"] != "repaired":
            print_row([case.name, report["outcome"]])
            passed = False
            continue
        onnx.checker.check_model(repaired_path, full_check=True)
        runtime_error = max(
            compute_relative_error(run_on_onnxruntime(repaired_path, x), run_on_onnxruntime(case.reference, x))
            for x in case.held_out_inputs
        )
        diff_reports = [
            tool.run_with_report(arguments.tool, "diff", case.reference, repaired_path, *format_input_options(files))[0]
            for files in (case.calibration_inputs, case.held_out_inputs)
        ]
        held_out_error = max(output["relative_error"] for output in diff_reports[1]["outputs"])
        high_precision_count = sum(len(region["nodes"]) for region in report["regions"])
        node_count = len(onnx.load(str(case.candidate or case.reference), load_external_data=False).graph.node)
        redundant_count = count_redundant_regions(arguments.tool, case, report, repaired_path)
        is_within_node_limit = report["precision"] == "quantised" or high_precision_count <= node_count / 10
        passed &= (
            is_within_node_limit
            and redundant_count == 0
            and runtime_error < 0.1
            and all(diff_report["verdict"] == "rounding" for diff_report in diff_reports)
        )
        errors = [float(report["outputs"][0][key]) for key in ("before", "budget", "after")] + [
            held_out_error,
            runtime_error,
        ]
        print_row(
            [
                case.name,
                *(f"{error:.2%}" for error in errors),
                ", ".join(diff_report["verdict"] for diff_report in diff_reports),
                f"{high_precision_count} of {node_count} "
                f"({high_precision_count / node_count:.1%}{'' if is_within_node_limit else ', over 10%'})",
                f"{redundant_count} of {len(report['regions'])}",
                f"{seconds:.1f}",
            ]
        )
    return passed


def write_overflowing_norm(directory: Path) -> tuple[Path, Path]:
    """Writes an RMS norm whose squares overflow float16, as in T5. The baseline converts T5 to an invalid model."""
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]>
        norm (float[8, 64] x) => (float[8, 64] y) <float gain = {1000}, float two = {2}> {
            [big] big = Mul(x, gain)
            [square] square = Pow(big, two)
            [mean] mean = ReduceMean<axes = [1]>(square)
            [root] root = Sqrt(mean)
            [y] y = Div(big, root)
        }""")
    onnx.save(model, directory / "norm.onnx")
    np.savez(directory / "norm.npz", x=np.random.default_rng(0).standard_normal((8, 64), np.float32))
    return directory / "norm.onnx", directory / "norm.npz"


def benchmark_speed(arguments: argparse.Namespace, temp_directory: Path) -> bool:
    print_header("model", "budget", "fix", "fix error", "baseline", "baseline attempts", "baseline error", "speedup")
    passed = True
    efficientnet_directory = arguments.models / "repair/efficientnet"
    for name, source_path, inputs_path, budget in (
        ("RMS norm", *write_overflowing_norm(temp_directory), 0.01),
        (
            "efficientnet",
            efficientnet_directory / "fp32.onnx",
            efficientnet_directory / "seen0.npz",
            STRICT_ERROR_BUDGET,
        ),
    ):
        tensorblame_path, baseline_path = temp_directory / "tensorblame.onnx", temp_directory / "baseline.onnx"
        _, seconds = run_fix(
            arguments.tool,
            RepairCase(name, source_path, None, [inputs_path], []),
            tensorblame_path,
            "--budget",
            str(budget),
        )
        baseline = measure_command(
            [*BASELINE_COMMAND, "search", source_path, baseline_path, "--inputs", inputs_path, "--budget", str(budget)]
        )
        expected = run_on_onnxruntime(source_path, inputs_path)
        tensorblame_error, baseline_error = (
            compute_relative_error(run_on_tensorblame(arguments.tool, model_path, inputs_path), expected)
            for model_path in (tensorblame_path, baseline_path)
        )
        attempt_count = int(baseline.stdout)
        passed &= tensorblame_error <= baseline_error and (attempt_count == 1 or baseline.seconds >= 10 * seconds)
        cells = [
            f"{seconds:.1f} s",
            f"{tensorblame_error:.3%}",
            f"{baseline.seconds:.0f} s",
            str(attempt_count),
            f"{baseline_error:.3%}",
        ]
        speedup = f"{baseline.seconds / seconds:.0f}" if attempt_count > 1 else "no search"
        print_row([name, f"{budget:.1%}", *cells, speedup])
    return passed


def compute_structural_hashes(path: Path) -> Counter[Any]:
    """Hashes each node's operator, attributes and transitive inputs, ignoring node and intermediate value names."""
    graph = onnx.load(path).graph
    value_hashes: dict[str, int] = {"": 0} | {entry.name: hash(entry.name) for entry in graph.input}
    for entry in graph.initializer:
        value_hashes[entry.name] = hash((entry.data_type, tuple(entry.dims), numpy_helper.to_array(entry).tobytes()))
    node_hashes: Counter[Any] = Counter()
    for node in graph.node:
        attributes = sorted((entry.name, str(helper.get_attribute_value(entry))) for entry in node.attribute)
        node_hash = hash((node.domain, node.op_type, *attributes, *(value_hashes[name] for name in node.input)))
        value_hashes |= {name: hash((node_hash, output_index)) for output_index, name in enumerate(node.output) if name}
        node_hashes[node_hash] += 1
    return node_hashes + Counter((entry.name, value_hashes[entry.name]) for entry in graph.output)


def benchmark_rewrite(arguments: argparse.Namespace, temp_directory: Path) -> bool:
    source_path, tensorblame_path, baseline_path = (
        arguments.models / "repair/phi/fp16.onnx",
        temp_directory / "tensorblame.onnx",
        temp_directory / "baseline.onnx",
    )
    report, measurement = tool.run_with_report(
        arguments.tool, "rewrite", source_path, "--rule", CUBE_REWRITE_RULE, "-o", tensorblame_path
    )
    baseline = measure_command([*BASELINE_COMMAND, "rewrite", source_path, baseline_path])
    onnx.checker.check_model(tensorblame_path, full_check=True)
    layer_count = sum(node.op_type == "Pow" for node in onnx.load(source_path).graph.node)
    match_count = len(report["rules"][0]["places"])
    is_same_graph = (
        compute_structural_hashes(tensorblame_path)
        == compute_structural_hashes(baseline_path)
        != compute_structural_hashes(source_path)
    )
    print_header("layers", "matches", "same graph as onnxscript", "verdict", "rewrite and diff", "onnxscript")
    times = f"{measurement.seconds:.2f} s", f"{baseline.seconds:.2f} s"
    print_row([str(layer_count), str(match_count), json.dumps(is_same_graph), report["diff"]["verdict"], *times])
    return is_same_graph and match_count == layer_count > 0


def benchmark_size(arguments: argparse.Namespace, temp_directory: Path) -> bool:
    """Repairs a MatMul chain whose weights exceed 2 GB in float16, preceded by a square that overflows."""
    width, layer_count = 4096, 68
    weight = np.random.default_rng(0).standard_normal((width, width), np.float32) / np.float32(width**0.5)
    constants = [numpy_helper.from_array(np.array(1000, np.float32), "gain")]
    node_specs = [("Mul", ["x", "gain"], "big"), ("Mul", ["big", "big"], "square"), ("Sqrt", ["square"], "x0")]
    with (temp_directory / "weights").open("wb") as file:
        for layer in range(layer_count):
            constants.append(TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=weight.shape))
            constants[-1].data_location = TensorProto.EXTERNAL
            for key, value in (("location", "weights"), ("offset", file.tell()), ("length", weight.nbytes)):
                constants[-1].external_data.add(key=key, value=str(value))
            np.roll(weight, layer, axis=0).tofile(file)
            node_specs.append(("MatMul", [f"x{layer}", f"w{layer}"], f"x{layer + 1}"))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, width]) for name in ("x", f"x{layer_count}"))
    graph = helper.make_graph(
        [helper.make_node(op_type, input_names, [output_name]) for op_type, input_names, output_name in node_specs],
        "chain",
        [x],
        [y],
        constants,
    )
    source_path, repaired_path = temp_directory / "large.onnx", temp_directory / "repaired.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), source_path)
    report, measurement = tool.run_with_report(arguments.tool, "fix", source_path, "-o", repaired_path)
    onnx.checker.check_model(repaired_path, full_check=True)
    sizes = [path.stat().st_size / GIB for path in (temp_directory / "weights", temp_directory / "repaired.onnx.data")]
    print_header("read, GiB", "written, GiB", "outcome", "seconds", "peak GiB")
    print_row(
        [
            *(f"{entry:.2f}" for entry in sizes),
            report["outcome"],
            f"{measurement.seconds:.0f}",
            f"{measurement.peak_bytes / GIB:.2f}",
        ]
    )
    return bool(report["outcome"] == "repaired" and report["verified"] and sizes[1] > 2)


BENCHMARKS: list[Callable[[argparse.Namespace, Path], bool]] = [
    benchmark_repairs,
    benchmark_speed,
    benchmark_rewrite,
    benchmark_size,
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the output directory of repair_models.py")
    parser.add_argument(
        "--corpus", type=Path, help="also repair the range.* and int8.*.saturates cases in this directory"
    )
    parser.add_argument("--only", default="", metavar="PREFIX", help="repairs, speed, rewrite or size")
    tool.add_tool_option(parser)
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    passed = True
    for benchmark in BENCHMARKS:
        if benchmark.__name__.removeprefix("benchmark_").startswith(arguments.only):
            with tempfile.TemporaryDirectory() as temp_directory:
                passed &= benchmark(arguments, Path(temp_directory))
            print()
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
