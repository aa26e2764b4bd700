"""Builds and caches the model pairs of converted.py.

Each model has one directory, which is renamed into position when its export is complete. Each pair has a candidate
and a manifest in it. The manifest is written last and atomically, so an interrupted run rebuilds only that pair.
"""

import contextlib
import functools
import json
import shutil
import sys
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cases import Case
from converted_models import MODELS, PretrainedModel, export_model
from converters import CONVERTERS, COREML_REFERENCE_FILE, REFERENCE_FILE, Conversion
from mutants import is_output_changed, write_observable_mutant
from tflite_converters import run_tflite_model
from tolerances import run_model

if TYPE_CHECKING:
    from networks import Network

NEAR_TIE_MARGIN = 0.1  # in logits: the two probabilities are within about 10% of each other
COSINE_LOGIT_SCALE = 20  # converts a cosine similarity to a logit, as in the training of sentence-transformers
MAX_FAULT_ATTEMPTS = 4


class BuildError(Exception):
    """A converter failed, or ONNX Runtime cannot run its output, so there is no pair to score."""


@dataclass(frozen=True)
class Pair:
    """A case, and the difference between its two models' outputs on their runtimes. None means not measured."""

    case: Case
    top1_agreement: float | None
    relative_error: float | None
    fault_description: str = ""


def compute_top1_agreement(expected: np.ndarray, actual: np.ndarray, *, has_logits: bool) -> float:
    """Returns the fraction of rows whose top-1 class in `actual` is that of `expected`, or nearly tied with it.

    The top-1 class of an embedding is the row of `expected` with the highest cosine similarity.
    """
    expected, actual = (array.reshape(-1, array.shape[-1]) for array in (expected, actual))
    if not has_logits:
        with np.errstate(invalid="ignore"):  # a zero row becomes NaN, which is a disagreement
            expected, actual = (array / np.linalg.norm(array, axis=1, keepdims=True) for array in (expected, actual))
        expected, actual = (COSINE_LOGIT_SCALE * array @ expected.T for array in (expected, actual))
    margins = expected.max(axis=1) - expected[np.arange(len(expected)), actual.argmax(axis=1)]
    return float(np.mean((margins <= NEAR_TIE_MARGIN) & ~np.isnan(actual).any(axis=1)))


@functools.lru_cache(maxsize=4)
def _compute_cached_output(model_path: Path) -> np.ndarray:
    return _compute_output(model_path)


def _compute_output(model_path: Path) -> np.ndarray:
    if model_path.suffix == ".tflite":
        try:
            return run_tflite_model(model_path)
        except RuntimeError as error:
            raise BuildError(f"LiteRT cannot run {model_path.name}") from error
    if (output := run_model(model_path)) is None:
        raise BuildError(f"ONNX Runtime cannot run {model_path.name}")
    return output


def _load_network(model: PretrainedModel) -> "Network":
    from converted_networks import load_network

    return load_network(model)[0]


def _convert_model(converter_name: str, source_path: Path, target_path: Path) -> None:
    model = MODELS[source_path.parent.name]
    conversion = Conversion(source_path, target_path, model.transformer_type, functools.partial(_load_network, model))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            CONVERTERS[converter_name].convert_model(conversion)
    except Exception as error:  # the converters' exceptions have no more specific base class
        raise BuildError(f"{converter_name} raised {error!r:.200}") from error


def _measure_pair(directory: Path, case: Case, actual: np.ndarray, fault_description: str = "") -> Pair:
    model, expected = MODELS[directory.name], _compute_cached_output(directory / case.reference)
    top1_agreement, relative_error = None, None
    if actual.shape == expected.shape:  # the length of a waveform depends on rounded durations
        relative_error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    if model.kind != "kokoro":
        top1_agreement = compute_top1_agreement(expected, actual, has_logits=model.has_logits)
    return Pair(case, top1_agreement, relative_error, fault_description)


def _build_healthy_pair(directory: Path, name: str, converter_name: str) -> Pair:
    converter = CONVERTERS[converter_name]
    reference_path = directory / (COREML_REFERENCE_FILE if converter.source_format == "coreml" else REFERENCE_FILE)
    candidate_path = directory / (name + (converter.target_suffix or reference_path.suffix))
    case = Case(name, reference_path.name, candidate_path.name, [], converter.is_lossy)
    _convert_model(converter_name, reference_path, candidate_path)
    if converter.source_format == "coreml":  # Core ML runs only on Apple's systems
        return Pair(case, None, None)
    try:
        actual = _compute_cached_output(candidate_path)
    except BuildError:
        if converter_name != "tflite_float16":
            raise
        return Pair(case, None, None)  # LiteRT's CPU kernels lack some float16 operators
    return _measure_pair(directory, case, actual)


def _build_faulty_pair(directory: Path, name: str, converter_name: str) -> Pair:
    """Converts a mutant of the reference. The fault must change the output both before and after the conversion."""
    reference_path = directory / REFERENCE_FILE
    candidate_path = directory / (name + (CONVERTERS[converter_name].target_suffix or reference_path.suffix))
    mutant_path = directory / f"{name}.unconverted.onnx"
    healthy_output = _compute_cached_output(directory / get_pair(directory, converter_name, None).case.candidate)
    try:
        for attempt in range(MAX_FAULT_ATTEMPTS):
            seed = zlib.crc32(f"{name}/{attempt}".encode()) + MODELS[directory.name].fault_seed
            mutant = write_observable_mutant(reference_path, mutant_path, seed, _compute_cached_output(reference_path))
            if mutant is None:
                continue
            mutation, node, _ = mutant
            with contextlib.suppress(BuildError):
                _convert_model(converter_name, mutant_path, candidate_path)
                if is_output_changed(actual := _compute_output(candidate_path), healthy_output):
                    is_lossy = CONVERTERS[converter_name].is_lossy
                    case = Case(name, REFERENCE_FILE, candidate_path.name, [str(node.name)], is_lossy)
                    return _measure_pair(directory, case, actual, f"{mutation.__name__} at {node.name}")
    finally:
        mutant_path.unlink(missing_ok=True)
    raise BuildError(f"none of {MAX_FAULT_ATTEMPTS} faults changes the output of the converted model")


def _build_faulty_coreml_pair(directory: Path, name: str, converter_name: str) -> Pair:
    """Compresses a mutant of the reference. The output cannot be measured, so only gross faults are injected."""
    import coreml_faults

    faults = (
        coreml_faults.inject_scaled_weight,
        coreml_faults.inject_reversed_weight,
        coreml_faults.inject_another_layers_weight,
    )
    reference_path = directory / get_pair(directory, converter_name, None).case.reference
    mutant_path, candidate_path = reference_path.with_stem(f"{name}.unconverted"), reference_path.with_stem(name)
    seed = zlib.crc32(name.encode()) + MODELS[directory.name].fault_seed
    fault = faults[seed % len(faults)]
    try:
        nodes = coreml_faults.write_faulty_package(fault, reference_path, mutant_path, np.random.default_rng(seed))
        _convert_model(converter_name, mutant_path, candidate_path)
    finally:
        shutil.rmtree(mutant_path, ignore_errors=True)
    case = Case(name, reference_path.name, candidate_path.name, nodes, CONVERTERS[converter_name].is_lossy)
    return Pair(case, None, None, f"{fault.__name__.removeprefix('inject_')} at {nodes[0]}")


def write_json(path: Path, value: object) -> None:
    """Writes `value` atomically, so that an interrupted run leaves no truncated file at `path`."""
    staging_path = path.with_suffix(".partial")
    staging_path.write_text(json.dumps(value, indent=2) + "\n")
    staging_path.replace(path)


def get_pair(directory: Path, converter_name: str, fault_index: int | None, *, allow_build: bool = True) -> Pair:
    """Returns the cached pair, or builds it. The name of `directory` is a key of `MODELS`.

    The pair is healthy if `fault_index` is None. Otherwise the model, the converter and `fault_index` seed the fault.
    """
    name = converter_name if fault_index is None else f"{converter_name}-fault{fault_index}"
    manifest_path = directory / f"{name}.json"
    if not manifest_path.exists():
        if not allow_build:
            raise BuildError(f"{name} is not cached")
        if not directory.exists():
            staging_directory = directory.with_suffix(".partial")
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir(parents=True)
            export_model(MODELS[directory.name], staging_directory)
            staging_directory.rename(directory)
        if fault_index is None:
            build_pair = _build_healthy_pair
        elif CONVERTERS[converter_name].source_format == "coreml":
            build_pair = _build_faulty_coreml_pair
        else:
            build_pair = _build_faulty_pair
        write_json(manifest_path, asdict(build_pair(directory, name, converter_name)))
    fields = json.loads(manifest_path.read_text())
    return Pair(case=Case(**fields.pop("case")), **fields)
