"""Converts pretrained models with coremltools, compresses them, and injects faults into them, for accuracy.py."""

import argparse
import dataclasses
from collections.abc import Callable
from pathlib import Path

import coremltools as ct
import coremltools.optimize.coreml as compress
import numpy as np
import torch
import transformers

import coreml_faults
import networks
from cases import INPUTS_FILE, Case, write_cases
from models import export_network
from networks import Network
from neural_engine import MaskedEncoder, NeuralEngineEncoder

REFERENCE_FILE = "reference.onnx"


def load_minilm() -> Network:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoded = tokenizer(networks.SENTENCES[:1], padding="max_length", max_length=56, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
    return Network(MaskedEncoder(model), {key: encoded[key] for key in ("input_ids", "attention_mask")}, "hidden")


def create_neural_engine_rewriter(split_outliers: bool) -> Callable[[Network], Network]:
    def rewrite_network(network: Network) -> Network:
        assert isinstance(network.module, MaskedEncoder)
        return dataclasses.replace(network, module=NeuralEngineEncoder(network.module, split_outliers))

    return rewrite_network


def convert_network(network: Network, precision: ct.precision, target: ct.target) -> ct.models.MLModel:
    inputs = [
        ct.TensorType(name, x.shape, np.float32 if x.is_floating_point() else np.int32)
        for name, x in network.inputs.items()
    ]
    with torch.no_grad():
        program = torch.export.export(network.module, tuple(network.inputs.values())).run_decompositions({})
    return ct.convert(
        program,
        inputs=inputs,
        outputs=[ct.TensorType(network.output_name)],
        compute_precision=precision,
        minimum_deployment_target=target,
        skip_model_load=True,
    )


def quantise_to_int8(model: ct.models.MLModel) -> ct.models.MLModel:
    return compress.linear_quantize_weights(model, compress.OptimizationConfig(compress.OpLinearQuantizerConfig()))


def palettise_weights(model: ct.models.MLModel) -> ct.models.MLModel:
    return compress.palettize_weights(model, compress.OptimizationConfig(compress.OpPalettizerConfig(nbits=4)))


def prune_weights(model: ct.models.MLModel) -> ct.models.MLModel:
    return compress.prune_weights(model, compress.OptimizationConfig(compress.OpMagnitudePrunerConfig(0.5)))


def palettise_with_sparse_outliers(model: ct.models.MLModel) -> ct.models.MLModel:
    sparse_weight_config = compress.OpThresholdPrunerConfig(threshold=1e-12, minimum_sparsity_percentile=0.9)
    return palettise_weights(compress.prune_weights(model, compress.OptimizationConfig(sparse_weight_config)))


COMPRESSIONS = {
    "int8": quantise_to_int8,
    "palette": palettise_weights,
    "pruned": prune_weights,
    "outliers": palettise_with_sparse_outliers,
}
DEFAULT_VARIANTS = ("fp32", "fp16", "int8", "palette", "pruned")


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    create_network: Callable[[], Network]
    variants: tuple[str, ...]
    faults: tuple[coreml_faults.Fault, ...]
    target: ct.target
    rewrite_network: Callable[[Network], Network] = lambda network: network


MODEL_CONFIGS = {
    "resnet18": ModelConfig(
        lambda: networks.load_classifier("resnet18.a1_in1k", batch_size=1),
        DEFAULT_VARIANTS,
        coreml_faults.CONVOLUTION_FAULTS,
        ct.target.iOS18,
    ),
    "minilm": ModelConfig(load_minilm, DEFAULT_VARIANTS, coreml_faults.TRANSFORMER_FAULTS, ct.target.iOS17),
    "minilm-engine": ModelConfig(
        load_minilm,
        ("fp16", "palette"),
        coreml_faults.NEURAL_ENGINE_FAULTS,
        ct.target.iOS18,
        create_neural_engine_rewriter(split_outliers=False),
    ),
    "minilm-outliers": ModelConfig(
        load_minilm,
        ("outliers",),
        coreml_faults.DECOMPOSED_NORM_FAULTS,
        ct.target.iOS16,
        create_neural_engine_rewriter(split_outliers=True),
    ),
}


def write_models(config: ModelConfig, directory: Path) -> None:
    network = dataclasses.replace(config.create_network(), dynamic_axes={})
    directory.mkdir(parents=True, exist_ok=True)
    export_network(network, "dynamo", directory / REFERENCE_FILE)
    np.savez(directory / INPUTS_FILE, allow_pickle=False, **{name: x.numpy() for name, x in network.inputs.items()})
    network = config.rewrite_network(network)
    fp16_model = convert_network(network, ct.precision.FLOAT16, config.target)
    for variant in config.variants:
        if variant == "fp32":
            model = convert_network(network, ct.precision.FLOAT32, config.target)
        else:
            model = fp16_model if variant == "fp16" else COMPRESSIONS[variant](fp16_model)
        model.save(str(directory / f"{variant}.mlpackage"))


def write_faults(config: ModelConfig, directory: Path, seed: int) -> None:
    """Injects each fault into two variants, at random locations that `seed` determines."""
    rng = np.random.default_rng(seed)
    cases = [
        Case(variant, REFERENCE_FILE, f"{variant}.mlpackage", [], variant in COMPRESSIONS)
        for variant in config.variants
    ]
    for fault in config.faults:
        for variant in rng.permutation(config.variants)[:2]:
            name = f"{variant}.{fault.__name__.removeprefix('inject_')}"
            faulty_nodes = coreml_faults.write_faulty_package(
                fault, directory / f"{variant}.mlpackage", directory / f"{name}.mlpackage", rng
            )
            cases.append(Case(name, REFERENCE_FILE, f"{name}.mlpackage", faulty_nodes))
    write_cases(directory, cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the output directory; existing models are not converted again")
    parser.add_argument("--seed", type=int, default=0, help="random seed for the fault locations")
    arguments = parser.parse_args()
    for name, config in MODEL_CONFIGS.items():
        directory = arguments.models / "coreml" / name
        if not (directory / f"{config.variants[-1]}.mlpackage").exists():
            write_models(config, directory)
        write_faults(config, directory, arguments.seed)


if __name__ == "__main__":
    main()
