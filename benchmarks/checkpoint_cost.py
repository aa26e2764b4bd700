"""Measures `diff` on checkpoints: its time against a script that compares only logits, and its memory on a 7B model."""

import argparse
import contextlib
import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

import tool
from measure import GIB, Measurement, measure_command, print_header, print_row

PROMPT = "The ferry was late again"
MAX_TIME_RATIO = 3
MAX_ANONYMOUS_BYTES = 4 * GIB
POLL_INTERVAL_SECONDS = 0.05
RECORDING_TIMEOUT_SECONDS = 3600
HIDDEN_SIZE, INTERMEDIATE_SIZE, VOCABULARY_SIZE, LAYER_COUNT = 4096, 11008, 32000, 32  # those of Llama 2 7B
TOKEN_COUNT = 32

LOGITS_SCRIPT = """
import json, sys, numpy, onnxruntime, torch, transformers
checkpoint, export, prompt = sys.argv[1:]
inputs = transformers.AutoTokenizer.from_pretrained(checkpoint)(prompt, return_tensors="pt")
with torch.no_grad():
    expected = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)(**inputs).logits
decoder = json.load(open(f"{export}/genai_config.json"))["model"]["decoder"]
session = onnxruntime.InferenceSession(f"{export}/{decoder['filename']}")
cache = numpy.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), numpy.float32)
feeds = {x.name: inputs[x.name].numpy() if x.name in inputs else cache for x in session.get_inputs()}
print(abs(session.run(["logits"], feeds)[0] - expected.numpy()).max())
"""


def link_checkpoint(source: Path, destination: Path) -> None:
    destination.mkdir()
    for path in source.iterdir():
        try:
            os.link(path.resolve(), destination / path.name)
        except OSError:
            shutil.copy(path, destination)


def format_times(measurement: Measurement) -> str:
    return f"{measurement.seconds:.1f} s ({measurement.cpu_seconds:.1f} CPU s)"


def measure_time(executable: str, checkpoint: Path, export: Path, directory: Path) -> bool:
    """The fault is a rotary base that differs between the two models."""
    link_checkpoint(checkpoint, faulty_checkpoint := directory / "other_base")
    config = json.loads((checkpoint / "config.json").read_text())
    config.get("rope_parameters", config)["rope_theta"] /= 10
    (faulty_checkpoint / "config.json").unlink()
    (faulty_checkpoint / "config.json").write_text(json.dumps(config))

    baseline = measure_command([sys.executable, "-c", LOGITS_SCRIPT, checkpoint, export, PROMPT])
    print_header("case", "verdict", "`diff`", "logits script", "ratio", "ratio of CPU time")
    has_passed = True
    for label, reference in (("healthy", checkpoint), ("wrong rotary base", faulty_checkpoint)):
        options = ("--prompt", PROMPT, "--python", sys.executable)
        report, cost = tool.run_with_report(executable, "diff", reference, export, *options)
        ratios = cost.seconds / baseline.seconds, cost.cpu_seconds / baseline.cpu_seconds
        times = format_times(cost), format_times(baseline)
        print_row([label, report["verdict"], *times, *(f"{ratio:.1f}" for ratio in ratios)])
        expected_verdicts = ("rounding", "precision") if reference == checkpoint else ("defect",)
        has_passed &= ratios[0] <= MAX_TIME_RATIO and report["verdict"] in expected_verdicts
    return has_passed


def draw_weight(random: np.random.Generator, *shape: int) -> np.ndarray:
    """Draws a gain near 1, or a matrix whose magnitudes are from 2^-8 to 2^-6, as bit patterns because that is fast."""
    bits = random.integers(1 << 16, size=shape, dtype=np.uint16)
    patterns = bits & 0x001F | 0x3F80 if len(shape) == 1 else (bits & 0x80FF) + 0x3B80
    return np.asarray(patterns.view(ml_dtypes.bfloat16))


def list_shard_shapes(layer_count: int) -> Iterator[dict[str, tuple[int, ...]]]:
    table_shape = (VOCABULARY_SIZE, HIDDEN_SIZE)
    yield {"model.embed_tokens.weight": table_shape, "lm_head.weight": table_shape, "model.norm.weight": (HIDDEN_SIZE,)}
    shapes: dict[str, tuple[int, ...]] = {
        **{f"self_attn.{name}_proj": (HIDDEN_SIZE, HIDDEN_SIZE) for name in "qkvo"},
        **{f"mlp.{name}_proj": (INTERMEDIATE_SIZE, HIDDEN_SIZE) for name in ("gate", "up")},
        **{f"{name}_layernorm": (HIDDEN_SIZE,) for name in ("input", "post_attention")},
        "mlp.down_proj": (HIDDEN_SIZE, INTERMEDIATE_SIZE),
    }
    for layer in range(layer_count):
        yield {f"model.layers.{layer}.{name}.weight": shape for name, shape in shapes.items()}


def write_large_checkpoints(directory: Path, layer_count: int) -> str:
    """Writes `reference` and `candidate`, and returns the path of the module whose weight the latter transposes."""
    (reference := directory / "reference").mkdir()
    random = np.random.default_rng(0)
    weight_map: dict[str, str] = {}
    for index, shapes in enumerate(list_shard_shapes(layer_count)):
        file_name = f"model-{index}.safetensors"
        save_file({name: draw_weight(random, *shape) for name, shape in shapes.items()}, reference / file_name)
        weight_map |= dict.fromkeys(shapes, file_name)
    sizes = {"hidden_size": HIDDEN_SIZE, "intermediate_size": INTERMEDIATE_SIZE, "vocab_size": VOCABULARY_SIZE}
    config = {"model_type": "llama", "dtype": "bfloat16", "num_hidden_layers": layer_count, **sizes}
    (reference / "config.json").write_text(json.dumps(config))
    (reference / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))

    link_checkpoint(reference, directory / "candidate")
    module_path = f"model.layers.{layer_count // 2}.self_attn.o_proj"
    shard_path = directory / "candidate" / weight_map[name := f"{module_path}.weight"]
    weights = load_file(shard_path)
    shard_path.unlink()
    save_file(weights | {name: weights[name].T.copy()}, shard_path)
    return module_path


def get_descendant_memory(process_id: int) -> int:
    """Returns the resident bytes of the descendants of a process, without those of the file cache."""
    total = 0
    for children_path in Path(f"/proc/{process_id}/task").glob("*/children"):
        with contextlib.suppress(OSError):  # the process may have exited
            for child_id in map(int, children_path.read_text().split()):
                lines = Path(f"/proc/{child_id}/status").read_text().splitlines()
                total += sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(("RssAnon", "RssShmem")))
                total += get_descendant_memory(child_id)
    return total


def measure_memory(executable: str, layer_count: int, directory: Path) -> bool:
    module_path = write_large_checkpoints(directory, layer_count)
    memory_samples, is_finished = [0], threading.Event()

    def sample_memory() -> None:
        while not is_finished.wait(POLL_INTERVAL_SECONDS):
            memory_samples.append(get_descendant_memory(os.getpid()))

    threading.Thread(target=sample_memory, daemon=True).start()
    options = (
        "--shape",
        f"input_ids=1x{TOKEN_COUNT}",
        "--timeout",
        str(RECORDING_TIMEOUT_SECONDS),
        "--python",
        sys.executable,
    )
    report, cost = tool.run_with_report(executable, "diff", directory / "reference", directory / "candidate", *options)
    is_finished.set()
    scopes = [finding["scope"] for finding in report["findings"]]
    print_header("layers", "verdict", "findings", "time", "peak memory of all processes, beyond the file cache")
    figures = format_times(cost), f"{max(memory_samples) / GIB:.2f} GiB"
    print_row([str(layer_count), report["verdict"], ", ".join(scopes), *figures])
    return report["verdict"] == "defect" and scopes[0] == module_path and 0 < max(memory_samples) <= MAX_ANONYMOUS_BYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a directory with room for 14 GB of temporary files")
    parser.add_argument("--pair", nargs=2, type=Path, metavar=("CHECKPOINT", "GENAI"), help="measure the time on these")
    parser.add_argument("--layers", type=int, default=LAYER_COUNT, help="of the 7B model; 0 skips it")
    tool.add_tool_option(parser)
    arguments = parser.parse_args()

    has_passed = True
    with tempfile.TemporaryDirectory(dir=arguments.models) as directory:
        if arguments.pair:
            has_passed &= measure_time(arguments.tool, arguments.pair[0], arguments.pair[1], Path(directory))
        if arguments.layers > 0:
            has_passed &= measure_memory(arguments.tool, arguments.layers, Path(directory))
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
