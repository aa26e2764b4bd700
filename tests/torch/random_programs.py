"""Differential testing against PyTorch: python tests/torch/random_programs.py --tool PATH --count 1000

A chain is a short Python program with its own inputs. Exporting is slow, so chains are exported in batches. Every
third batch is decomposed into Core ATen.
"""

import argparse
import collections
import contextlib
import io
import itertools
import logging
import math
import random
import re
import sys
import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import random_steps
import torch

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))

from programs import as_numpy, describe_mismatch, export_program, run_program
from support import harness

STEP_COUNT = 8
BATCH_SIZE = 40
TYPES = 12 * [torch.float64] + [torch.float32] * 2 + [torch.float16, torch.int64, torch.int32, torch.uint8, torch.bool]
SPECIAL_VALUES = [0.0, -0.0, 1.0, -1.0, 0.1, 0.5, math.inf, -math.inf, math.nan]
NOISE = {torch.float64: 1e-14, torch.float32: 5e-7, torch.float16: 1e-3}
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2e-2}
OUTCOME_DESCRIPTIONS = {
    "agrees": "Every tensor agrees with PyTorch's",
    "agrees with the export only": "Agrees with the export, which differs from its own source",
    "not exported": "PyTorch cannot export it",
    "refused": "Refused as unsupported",
    "disagrees": "Unexplained disagreement",
}


@dataclass(frozen=True)
class StepKind:
    templates: str
    weight: int
    rounds: bool = False
    writes: bool = False


VIEW = StepKind(random_steps.VIEWS, 5)
FINITE_ONLY = StepKind(random_steps.FINITE_ONLY, 4, rounds=True)
KINDS = [
    VIEW,
    FINITE_ONLY,
    StepKind(random_steps.EXACT, 5),
    StepKind(random_steps.ROUNDED, 4, rounds=True),
    StepKind(random_steps.EXACT_WRITES, 2, writes=True),
    StepKind(random_steps.ROUNDED_WRITES, 2, rounds=True, writes=True),
]


@dataclass(frozen=True)
class Step:
    source: str
    result: str
    kind: StepKind


def has_overlapping_elements(x):
    indices = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return indices.unique().numel() < x.numel()


def perturb_tensor(x, rounds, sign, seed):
    """Perturbs the bits of `x` that may vary between correct kernels: low-order bits and the sign of zero and NaN."""
    if not x.is_floating_point() or has_overlapping_elements(x):
        return
    x.copy_(torch.where((x == 0) | x.isnan(), x.copysign(sign), x))
    if rounds:
        noise = torch.randn(x.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
        noise = sign * NOISE[x.dtype] * (noise + noise.sign())
        x.copy_(x + noise * (x.abs().nan_to_num(0, 0, 0) + 0.25))


@dataclass
class Chain:
    seed: int
    inputs: dict = field(default_factory=dict)
    steps: list = field(default_factory=list)

    def __call__(self, inputs, sign=0):
        """Runs the steps and returns the final value of every tensor."""
        tensors = dict(zip(self.inputs, inputs, strict=True))
        for index, step in enumerate(self.steps):
            exec(step.source, {"torch": torch, "F": torch.nn.functional}, tensors)
            if sign and step.kind is not VIEW:
                perturb_tensor(tensors[step.result], step.kind.rounds, sign, index)
        return tensors

    def evaluate(self, sign=0):
        return self([x.clone() for x in self.inputs.values()], sign)

    def __str__(self):
        inputs = (f"{name}: {x.dtype}{list(x.shape)}" for name, x in self.inputs.items())
        return "\n    ".join([f"chain {self.seed}", ", ".join(inputs), *(step.source for step in self.steps)])


def find_first_mismatch(actual, expected, tolerance_factor=1.0):
    tolerance = tolerance_factor * max(TOLERANCE.get(x.dtype, 0) for x in expected.values())
    for (name, expected_tensor), actual_tensor in zip(expected.items(), actual, strict=True):
        expected_tensor = as_numpy(expected_tensor)
        if actual_tensor.dtype != expected_tensor.dtype:
            return f"{name} has the type {actual_tensor.dtype}, not {expected_tensor.dtype}"
        if mismatch_message := describe_mismatch(actual_tensor, expected_tensor, tolerance):
            return f"{name} {mismatch_message}"
    return None


class TemplateExpander:
    """Expands the placeholders of one step template with random values."""

    def __init__(self, rng, tensors, kind):
        self.rng, self.tensors, self.kind, self.new_inputs = rng, tensors, kind, {}
        names = list(tensors)
        if names and (kind.writes or rng.random() < 0.9):
            self.name = rng.choice([names[-1], rng.choice(names)])
        else:
            self.name = self.add_input([rng.randint(1, 6) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 4, 4, 4]))])
        self.value = (tensors | self.new_inputs)[self.name]
        self.shape = list(self.value.shape)
        self.chosen_axis = self.draw_any_axis()

    def add_input(self, shape, dtype=None, high=None):
        dtype = dtype or self.rng.choice(TYPES)
        generator = torch.Generator().manual_seed(self.rng.getrandbits(32))
        if high is not None or not dtype.is_floating_point:
            low = -9 if high is None and dtype.is_signed else 0
            values = torch.randint(low, high or (2 if dtype == torch.bool else 10), shape, generator=generator)
        else:
            values = torch.randn(shape, dtype=torch.float64, generator=generator)
            if self.kind is not FINITE_ONLY and self.rng.random() < 0.25:
                choices = torch.randint(2 * len(SPECIAL_VALUES), shape, generator=generator)
                special = torch.tensor(SPECIAL_VALUES, dtype=torch.float64)[choices % len(SPECIAL_VALUES)]
                values = torch.where(choices < len(SPECIAL_VALUES), special, values)
        name = f"t{len(self.tensors)}_{len(self.new_inputs)}"
        self.new_inputs[name] = values.to(dtype)
        return name

    def expand_template(self, template):
        while match := re.search(r"\{([^{}]*)\}", template):
            template = template[: match.start()] + str(self.expand_placeholder(match[1])) + template[match.end() :]
        return template

    def expand_placeholder(self, text):
        head, _, remaining = text.partition(" ")
        if head == "new":
            return self.add_input(eval(remaining, {"s": self.shape}), self.value.dtype)
        if head == "ints":
            high, shape = eval(remaining, {"s": self.shape})
            return self.add_input(shape, torch.int64, high)
        return self.rng.choice(text.split("|")) if "|" in text else getattr(self, f"draw_{text}")()

    def draw_x(self):
        return self.name

    def draw_flag(self):
        return self.rng.random() < 0.5

    def draw_size(self):
        return self.rng.randint(1, 3)

    def draw_integer(self):
        return self.rng.randint(-3, 3)

    def draw_number(self):
        return f"({self.rng.choice([0, 1, 2, -3, 7, 0.1, 0.5, -1.5, 2.0, round(self.rng.gauss(0, 1), 3)])})"

    def draw_dtype(self):
        is_in_range = bool(((self.value >= 0) & (self.value < 100)).all()) or not self.value.is_floating_point()
        return self.rng.choice([self.value.dtype, self.rng.choice(TYPES[10:] if is_in_range else TYPES[10:15])])

    def draw_axis(self):
        return self.chosen_axis

    def draw_any_axis(self):
        rank = max(len(self.shape), 1)
        return self.rng.randrange(-rank, rank)

    def draw_axes(self):
        return self.draw_order()[: self.rng.randint(1, 3)]

    def draw_order(self):
        return self.rng.sample(range(len(self.shape)), len(self.shape))

    def draw_index(self):
        return self.rng.randint(-2, 2)

    def draw_reshaped(self):
        sizes = [self.rng.choice([1, 2, 3, *self.shape]) for _ in range(self.rng.randint(0, 3))]
        sizes.insert(self.rng.randint(0, len(sizes)), -1)
        return sizes

    def draw_slices(self):
        part = "{:|:|{index}|{size}:|:{integer}|{integer}::{size}|::2|None}"
        return ", ".join(self.expand_template(part) for _ in range(self.rng.randint(1, max(len(self.shape), 1))))

    def draw_broadcastable(self):
        return [self.rng.choice([size, size, 1]) for size in self.shape][self.rng.choice([0, 0, 1, 2, 9]) :]

    def draw_mask(self):
        return self.add_input(self.draw_broadcastable() or [1], torch.bool)

    def draw_same(self):
        return self.add_input(self.shape)

    def draw_other(self):
        """Returns a second operand. For in-place steps it does not alias the destination."""
        storage_address = self.value.untyped_storage().data_ptr()
        candidates = [
            name
            for name, x in self.tensors.items()
            if list(x.shape) == self.shape
            and not (self.kind.writes and x.untyped_storage().data_ptr() == storage_address)
        ]
        return (
            self.rng.choice(candidates)
            if candidates and self.draw_flag()
            else self.add_input(self.draw_broadcastable())
        )

    def draw_operand(self):
        return self.draw_other() if self.rng.random() < 0.6 else self.draw_number()


def extend_chain(chain, tensors, rng, kind, template):
    """Returns the extended chain and its tensors, or None if the step raises or is numerically unstable."""
    expander = TemplateExpander(rng, tensors, kind)
    if (kind.writes and has_overlapping_elements(expander.value)) or (
        kind is FINITE_ONLY and not expander.value.isfinite().all()
    ):
        return None
    result = expander.name if kind.writes else f"t{len(tensors)}"
    try:
        source = expander.expand_template(template if kind.writes else f"{result} = {template}")
        used_inputs = {name: x for name, x in expander.new_inputs.items() if re.search(rf"\b{name}\b", source)}
        extended_chain = Chain(chain.seed, chain.inputs | used_inputs, [*chain.steps, Step(source, result, kind)])
        tensors = extended_chain.evaluate()
        value = tensors[result]
        if value.numel() > 2000 or (value.double().nan_to_num(0, 0, 0).abs() > 1e4).any():
            return None
        for sign in (1, -1):
            if find_first_mismatch(
                map(as_numpy, extended_chain.evaluate(sign).values()), tensors, tolerance_factor=0.5
            ):
                return None
    except (RuntimeError, IndexError, ValueError, TypeError, AssertionError, ZeroDivisionError):
        return None
    return (extended_chain, tensors) if value.numel() > 0 or rng.random() < 0.1 else None


def generate_chain(seed):
    rng = random.Random(seed)
    chain, tensors = Chain(seed), {}
    while len(chain.steps) < STEP_COUNT:
        (kind,) = rng.choices(KINDS, [kind.weight for kind in KINDS])
        template = rng.choice(kind.templates.strip().splitlines())
        attempts = (extend_chain(chain, tensors, rng, kind, template) for _ in range(8))
        chain, tensors = next(filter(None, attempts), (chain, tensors))
    return chain


def run_chains(chains, inputs):
    remaining = iter(inputs)
    return [list(chain([next(remaining) for _ in chain.inputs]).values()) for chain in chains]


class ExportFailure(Exception):
    """Failure of a whole batch. The arguments are the outcome and the message."""


def export_and_run(chains, inputs, path, decompose):
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # a failed export prints its graph
            program = export_program(lambda *traced: run_chains(chains, traced), inputs, path, decompose)
    except Exception as error:
        raise ExportFailure("not exported", str(error).partition("\n")[0]) from error
    try:
        distinct_outputs = run_program(path, program, inputs)
    except AssertionError as error:
        raise ExportFailure("refused" if "not supported" in str(error) else "disagrees", str(error).strip()) from error
    names = program.graph_signature.user_outputs
    by_name = dict(zip(dict.fromkeys(names), distinct_outputs, strict=True))  # `run` deduplicates outputs
    return program, (by_name[name] for name in names)


def classify_chains(chains, path, decompose):
    """Yields each chain with its outcome and a message."""
    inputs = [x for chain in chains for x in chain.inputs.values()]
    try:
        program, results = export_and_run(chains, inputs, path, decompose)
    except ExportFailure as failure:
        if len(chains) == 1:
            yield chains[0], *failure.args
            return
        for subset in (chains[: len(chains) // 2], chains[len(chains) // 2 :]):
            yield from classify_chains(subset, path, decompose)
        return
    exported = None
    for index, chain in enumerate(chains):
        expected = chain.evaluate()
        actual = [next(results) for _ in expected]
        if not (mismatch_message := find_first_mismatch(actual, expected)):
            yield chain, "agrees", ""
            continue
        # Export can change semantics, and tensorblame reads the export, so compare with the exported module too.
        exported = exported or program.module()(*(x.clone() for x in inputs))
        export_mismatch = find_first_mismatch(actual, dict(zip(expected, exported[index], strict=True)))
        yield (
            chain,
            "disagrees" if export_mismatch else "agrees with the export only",
            export_mismatch or mismatch_message,
        )


def generate_outcomes(seeds, directory):
    warnings.simplefilter("ignore")
    for batch, members in itertools.groupby(seeds, lambda seed: seed // BATCH_SIZE):
        yield from classify_chains(
            [generate_chain(seed) for seed in members], directory / "m.pt2", decompose=batch % 3 == 2
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", type=Path, default=harness.EXECUTABLE, help="the tensorblame executable")
    parser.add_argument("--count", type=int, default=1000, help="of chains")
    parser.add_argument("--seed", type=int, default=0, help="of the first chain")
    options = parser.parse_args()
    harness.EXECUTABLE = str(options.tool)
    logging.disable()
    torch.set_num_threads(1)
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as directory:
        for chain, outcome, message in generate_outcomes(
            range(options.seed, options.seed + options.count), Path(directory)
        ):
            counts[outcome] += 1
            if message:
                print(f"{outcome}: {message[:300]}\n  {chain}", file=sys.stderr, flush=True)
    print(f"{options.count:,} programs of {STEP_COUNT} steps, from seed {options.seed}, on torch {torch.__version__}.")
    print("\n| outcome | programs |\n|---|--:|")
    for outcome, outcome_description in OUTCOME_DESCRIPTIONS.items():
        print(f"| {outcome_description} | {counts[outcome]:,} |")
    return counts["disagrees"] > 0


if __name__ == "__main__":
    sys.exit(main())
