"""Generates small valid files for the placeholder file names in the documentation."""

import functools
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from code_blocks import ROOT

IDS = np.arange(8, dtype=np.int64)[None]
FILE_FACTORIES = {}


def register_factory(*names):
    """Registers a function that writes the files `names` to its `directory` argument."""

    def register(function):
        FILE_FACTORIES.update(dict.fromkeys(names, function))
        return function

    return register


@functools.cache
def get_cache_directory():
    return tempfile.TemporaryDirectory()


def get_sample_path(name):
    directory = Path(get_cache_directory().name)
    if not (directory / name).exists():
        FILE_FACTORIES[name](directory)
    return directory / name


def copy_referenced_files(code):
    """Copies each sample file that `code` references to the working directory."""
    for name in FILE_FACTORIES:
        if re.search(rf"(?<![\w./-]){re.escape(name)}(?![\w.-])", code):
            (shutil.copytree if get_sample_path(name).is_dir() else shutil.copy)(get_sample_path(name), name)


def run_tensorblame(directory, *arguments):
    subprocess.run(["tensorblame", *arguments], cwd=directory, check=True, stdout=subprocess.DEVNULL)


def save_onnx_text(path, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {graph}'), path)


@functools.cache
def export_program():
    class MinimalModel(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(
                torch.nn.Embedding(20, 16), torch.nn.LayerNorm(16), torch.nn.Linear(16, 8)
            )

        def forward(self, input_ids):
            return self.layers(input_ids)

    torch.manual_seed(0)
    length = torch.export.Dim("length", max=512)
    return torch.export.export(MinimalModel().eval(), (torch.from_numpy(IDS),), dynamic_shapes=[{1: length}])


@register_factory("reference.onnx", "candidate.onnx")
def write_demo(directory):
    run_tensorblame(directory, "demo", "--keep", ".")


@register_factory("examples")
def write_examples(directory):
    shutil.copytree(ROOT / "examples", directory / "examples")


@register_factory("model.pt2")
def write_pt2_archive(directory):
    torch.export.save(export_program(), directory / "model.pt2")


@register_factory("model.onnx", "a.onnx", "model_fp16.onnx", "b.onnx")
def write_exports(directory):
    torch.onnx.export(export_program(), output_names=["logits"], verbose=False).save(directory / "model.onnx")
    run_tensorblame(directory, "fix", "model.onnx", "-o", "model_fp16.onnx")
    shutil.copy(directory / "model.onnx", directory / "a.onnx")
    shutil.copy(directory / "model_fp16.onnx", directory / "b.onnx")


@register_factory("model.mlpackage", "model_fp32.mlpackage")
def write_coreml_packages(directory):
    import coremltools as ct

    for name, precision in (("model", ct.precision.FLOAT16), ("model_fp32", ct.precision.FLOAT32)):
        converted = ct.convert(
            export_program().run_decompositions({}), compute_precision=precision, skip_model_load=True
        )
        converted.save(str(directory / f"{name}.mlpackage"))


@register_factory("original.onnx", "model.tflite", "faulty.tflite", "int8.tflite")
def write_tflite_conversions(directory):
    sys.path.append(str(Path(__file__).parents[1]))
    from support.tflite_files import save_tflite
    from support.tflite_models import build_onnx_original, build_tflite_conversion

    onnx.save(build_onnx_original(), directory / "original.onnx")
    save_tflite(directory / "model.tflite", build_tflite_conversion())
    save_tflite(directory / "faulty.tflite", build_tflite_conversion(activation="RELU6"))
    save_tflite(directory / "int8.tflite", build_tflite_conversion("int8"))


@register_factory("model.mlmodelc")
def write_compiled_model(directory):
    function = "func decode<ios18>(tensor<fp32, [4]> x) { tensor<fp32, [4]> y = tanh(x = x); } -> (y);"
    (directory / "model.mlmodelc").mkdir()
    (directory / "model.mlmodelc/model.mil").write_text(f"program(1.3)\n{{\n{function}\n}}")


@register_factory("whole.onnx", "chunk.onnx", "phi.onnx")
def write_graphs(directory):
    steps = "hidden_4 = Sin(a) hidden_8 = Tanh(hidden_4) b = Exp(hidden_8)"
    save_onnx_text(directory / "whole.onnx", f"whole (float[64] a) => (float[64] b) {{ {steps} }}")
    save_onnx_text(directory / "chunk.onnx", "chunk (float[64] x) => (float[64] y) { y = Tanh(x) }")
    steps = "wide = Cast<to=1>(x) cube = Pow(wide, three) y = Cast<to=10>(cube)"
    save_onnx_text(
        directory / "phi.onnx", f"phi (float16[64] x) => (float16[64] y) <float three = {{3}}> {{ {steps} }}"
    )


@register_factory("inputs.npz", "ids.npy")
def write_inputs(directory):
    np.savez(directory / "inputs.npz", input_ids=IDS)
    np.save(directory / "ids.npy", IDS)


@register_factory("trace.npz", "expected.npz", "actual.npz", "actual.safetensors", "results.json")
def write_outputs(directory):
    run = ["run", get_sample_path("model.onnx"), "--inputs", get_sample_path("inputs.npz")]
    run_tensorblame(directory, *run, "--all", "-o", "trace.npz")
    run_tensorblame(directory, *run, "--exact", "-o", "expected.npz")
    for name in ("actual.npz", "actual.safetensors", "results.json"):
        run_tensorblame(directory, *run, "-o", name)
    results = json.loads((directory / "results.json").read_text())
    results["lst"] = [[runner, results["lst"][0][1]] for runner in ("onnxrt-runner", "trt-runner")]
    (directory / "results.json").write_text(json.dumps(results))


@register_factory("test-run")
def write_shark_run(directory):
    test = directory / "test-run/bert"
    test.mkdir(parents=True)
    shutil.copy(get_sample_path("model.onnx"), test)
    IDS.tofile(test / "input.0.bin")
    for source, name in (("expected.npz", "golden_output.0.bin"), ("actual.npz", "output.0.bin")):
        np.load(get_sample_path(source))["logits"].astype(np.float32).tofile(test / name)
    log_line = "matching values with (rtol,atol) = [0.001, 0.001]: 64 of 64 = 100.0%\n"
    (test / "inference_comparison.log").write_text(log_line)


@register_factory("models", "yesterday.json")
def write_suite(directory):
    (directory / "models").mkdir()
    shutil.copy(get_sample_path("chunk.onnx"), directory / "models")
    run_tensorblame(directory, "suite", "models", "--json", "yesterday.json")


@register_factory("iree-env")
def write_environment(directory):
    python = directory / "iree-env/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)


@register_factory("tiny-llama", "tiny-llama-copy")
def write_checkpoints(directory):
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=96, rms_norm_eps=1e-6, **sizes))
    model.save_pretrained(directory / "tiny-llama")
    model.config.rms_norm_eps = 1e-4
    model.save_pretrained(directory / "tiny-llama-copy")
