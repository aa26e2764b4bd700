"""Differential testing of type promotion against PyTorch: python tests/torch/mixed_types.py --tool PATH --count 1500

A graph is a few calls on operands of random types and ranks, with values that the narrower types do not represent.
PyTorch recomputes each call from tensorblame's operands, so a permitted rounding error does not propagate.
"""

import argparse
import collections
import itertools
import logging
import random
import re
import sys
import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import torch

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))

from programs import as_numpy, export_program, run_program
from support import harness

STEP_COUNT = 2
BATCH_SIZE = 100
LENGTH = 6
HALF_TYPES = [torch.float16, torch.bfloat16]
FLOAT_TYPES = [*HALF_TYPES * 3, torch.float32, torch.float32, torch.float64]
TYPES = [*FLOAT_TYPES, torch.int64, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
# Values beside the limits of precision and range of the types.
VALUES = [0, 1, 2, 3, 100, 256, 257, 2048, 2049, 70000, 2**24, 2**24 + 1, 1e-8, 0.01, 0.1, 0.5, 1.001, 1.00001]
NUMBERS = [True, 2, -3, 257, 2049, 70000, 1e-8, 0.1, -1.5, 1.001, 1e5]

# {t} is a tensor, {v} a tensor of rank 1, {o} a tensor or a number, {n} a number, {m} a mask, {d} a dtype and {f} a
# float dtype. Each of the results that EXACT_TEMPLATES produce must equal PyTorch's.
EXACT_TEMPLATES = """
{t} == {o}; {t} != {o}; {t} < {o}; {t} >= {o}; torch.maximum({t}, {t}); torch.minimum({t}, {t})
{t} + {t}; {t} - {t}; torch.clamp({t}, {t}, {t}); torch.clamp({t}, min={n}); torch.where({m}, {o}, {o})
torch.cat([{v}, {v}])[::2]; torch.hstack([{t}, {v}])[:6]; torch.stack([{v}, {v}])[1]; torch.copysign({t}, {o})
torch.diff({v}, prepend={v})[3:9]; torch.isin({t}, {v}); torch.bucketize({t}, {v}.sort()[0]); {t}.to({f})
torch.logical_and({t}, {t}); {v}.masked_fill({m}, {n}); torch.fmod({t}, {o}); {v}.clone().add_({t}); {t} & {t}
"""
ROUNDED_TEMPLATES = """
{t} + {n}; {t} - {n}; {n} - {t}; {t} * {o}; {t} * {t}; {t} / {o}; {t} / {t}; {v}.clone().mul_({o}); {t} % {o}
{t} // {o}; torch.div({t}, {o}, rounding_mode="trunc"); {t} ** {o}; {n} ** {t}; torch.atan2({t}, {t}); torch.sin({t})
torch.addcmul({t}, {t}, {t}); torch.outer({v}, {v})[1]; F.l1_loss({v}, {v}, reduction="none")
{v}[:2].sum(dtype={d}); {v}[:2].mean(dtype={f}); {v}[:2].prod(dtype={f}); {v}.cumsum(0, dtype={f})[1]
{v}.softmax(0, dtype={f}); torch.linalg.vector_norm({v}, dtype={f}); {v}[:2].sum()
"""
EXACT_SOURCES, ROUNDED_SOURCES = (re.split("; |\n", text.strip()) for text in (EXACT_TEMPLATES, ROUNDED_TEMPLATES))
NUMBER_SUM_SOURCES = ["{t} + {n}", "{t} - {n}", "{n} - {t}"]
MAX_ULP_ERROR = 2


@dataclass
class Step:
    template: str
    source: str
    result: str

    def evaluate(self, tensors):
        return eval(self.source, {"torch": torch, "F": torch.nn.functional}, tensors)


@dataclass
class Graph:
    seed: int
    inputs: dict = field(default_factory=dict)
    steps: list = field(default_factory=list)

    def __call__(self, inputs):
        tensors = dict(zip(self.inputs, inputs, strict=True))
        for step in self.steps:
            tensors[step.result] = step.evaluate(tensors)
        return [tensors[step.result].clone() for step in self.steps]  # cloned because `run` deduplicates outputs


def draw_tensor(rng, shape):
    dtype = rng.choice(TYPES)
    limits = (
        torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(torch.uint8 if dtype == torch.bool else dtype)
    )
    choices = [value for value in VALUES + [-value for value in VALUES[1:]] if limits.min <= value <= limits.max]
    choices = [value for value in choices if dtype.is_floating_point or isinstance(value, int)]
    return (
        torch.tensor(rng.choices(choices, k=LENGTH), dtype=torch.float64)[: max(shape, default=1)]
        .reshape(shape)
        .to(dtype)
    )


def draw_step(rng, template, tensors, previous_result):
    """Returns a step and its new inputs. The step may read `previous_result`, which names one of `tensors`."""
    new_inputs = {}

    def expand_placeholder(match):
        kind = rng.choice("ttn") if match[1] == "o" else match[1]
        if kind in "ndf":
            return f"({rng.choice({'n': NUMBERS, 'd': TYPES, 'f': FLOAT_TYPES}[kind])})"
        if kind == "t" and previous_result and rng.random() < 0.5:
            return previous_result
        name = f"t{len(tensors) + len(new_inputs)}"
        tensor = draw_tensor(rng, rng.choice([[LENGTH], [LENGTH], [LENGTH], [1], []]) if kind == "t" else [LENGTH])
        new_inputs[name] = tensor > 1 if kind == "m" else tensor
        return name

    source = re.sub(r"\{(\w)\}", expand_placeholder, template)
    return Step(template, source, f"t{len(tensors) + len(new_inputs)}"), new_inputs


def generate_graph(seed):
    rng = random.Random(seed)
    graph, tensors = Graph(seed), {}
    while len(graph.steps) < STEP_COUNT:
        template = rng.choice(EXACT_SOURCES + ROUNDED_SOURCES)
        step, new_inputs = draw_step(rng, template, tensors, graph.steps[-1].result if graph.steps else None)
        try:
            result = step.evaluate(tensors | new_inputs)
        except (RuntimeError, TypeError):
            continue  # PyTorch rejects these types or values
        graph.inputs |= new_inputs
        graph.steps.append(step)
        tensors |= new_inputs | {step.result: result}
    return graph


def are_results_close(actual, expected, is_exact):
    if is_exact or not expected.is_floating_point():
        return bool(((actual == expected) | (actual.isnan() & expected.isnan())).all())
    limits = torch.finfo(expected.dtype)
    tolerance = MAX_ULP_ERROR * limits.eps
    return torch.allclose(actual.double(), expected.double(), tolerance, tolerance * limits.tiny, equal_nan=True)


def classify_step(step, tensors, actual_array):
    """Returns the outcome and a message, and adds tensorblame's result to `tensors`."""
    expected = step.evaluate(tensors)
    tensors[step.result] = expected
    if (actual_array.dtype, actual_array.shape) != (as_numpy(expected).dtype, expected.shape):
        return "disagrees", f"{step.source} is {actual_array.dtype}{actual_array.shape}, not {expected!r}"
    actual = tensors[step.result] = torch.from_numpy(actual_array).to(expected.dtype)
    if are_results_close(actual, expected, step.template in EXACT_SOURCES):
        return "agrees", ""
    # PyTorch's CPU kernel rounds the number to a 16-bit type, whereas its CUDA kernel adds in float32.
    if step.template in NUMBER_SUM_SOURCES and expected.dtype in HALF_TYPES:
        wide_result = step.evaluate({name: x.float() for name, x in tensors.items()}).to(expected.dtype)
        if are_results_close(actual, wide_result, is_exact=False):
            return "agrees with the sum in float32", ""
    operands = ", ".join(
        f"{name}={tensors[name].tolist()}:{tensors[name].dtype}" for name in re.findall(r"\bt\d+", step.source)
    )
    return "disagrees", f"{step.source} is {actual.tolist()}, not {expected.tolist()}, for {operands}"


def classify_graphs(graphs, path):
    """Yields the graph, the outcome and a message for each step. The graphs are exported as one program."""

    def run_graphs(*traced_inputs):
        remaining = iter(traced_inputs)
        return [graph([next(remaining) for _ in graph.inputs]) for graph in graphs]

    inputs = [x for graph in graphs for x in graph.inputs.values()]
    results = iter(run_program(path, export_program(run_graphs, inputs, path), inputs))
    for graph in graphs:
        tensors = dict(graph.inputs)
        for step in graph.steps:
            yield graph, *classify_step(step, tensors, next(results))


def generate_outcomes(seeds, directory):
    warnings.simplefilter("ignore")
    for _, batch_seeds in itertools.groupby(seeds, lambda seed: seed // BATCH_SIZE):
        yield from classify_graphs([generate_graph(seed) for seed in batch_seeds], directory / "m.pt2")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", type=Path, default=harness.EXECUTABLE, help="the tensorblame executable")
    parser.add_argument("--count", type=int, default=1500, help="of graphs")
    parser.add_argument("--seed", type=int, default=0, help="of the first graph")
    options = parser.parse_args()
    harness.EXECUTABLE = str(options.tool)
    logging.disable()
    torch.set_num_threads(1)
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as directory:
        seeds = range(options.seed, options.seed + options.count)
        for graph, outcome, message in generate_outcomes(seeds, Path(directory)):
            counts[outcome] += 1
            if outcome == "disagrees":
                print(f"graph {graph.seed}: {message}", file=sys.stderr, flush=True)
    print(f"{options.count:,} graphs of {STEP_COUNT} calls, from seed {options.seed}, on torch {torch.__version__}.")
    print("\n| outcome | calls |\n|---|--:|")
    for outcome, count in counts.most_common():
        print(f"| {outcome} | {count:,} |")
    return counts["disagrees"] > 0


if __name__ == "__main__":
    sys.exit(main())
