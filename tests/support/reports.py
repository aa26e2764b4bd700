"""A command line for each report kind, on models whose names contain markup injection strings."""

import numpy as np

from support.harness import run_model, save_model
from support.networks import TOKENS, Builder, build_transformer

INJECTION_NAME = "</script><img src=x onerror=alert(1)><!--|`&\u202e"


def apply_injection_name(model, node):
    """Sets INJECTION_NAME as the name and module path of `node`, and appends it to the output name."""
    (target_node,) = (item for item in model.graph.node if item.name == node)
    target_node.name = INJECTION_NAME
    target_node.metadata_props.add(key="namespace", value=INJECTION_NAME)
    model.graph.node[-1].output[0] = model.graph.output[0].name = f"logits{INJECTION_NAME}"
    return model


def build_overflowing_model(dtype=np.float16):
    builder = Builder(dtype)
    square = builder.Pow(builder.Mul(builder.input("x", [8, 32]), 200.0), 2.0, name="square")
    return apply_injection_name(builder.model(y=builder.Sqrt(builder.ReduceMean(square, [-1]))), "square")


def prepare_command_lines(directory):
    reference = save_model(directory, "reference.onnx", build_transformer())
    fp16_path = save_model(directory, "half.onnx", build_transformer(decomposed=True, dtype=np.float16))
    (directory / "models").mkdir()
    faulty = save_model(
        directory, "faulty.onnx", apply_injection_name(build_transformer(faults=[("mask", 1), ("mask", 2)]), "softmax1")
    )
    overflowing_path = save_model(directory / "models", "<img src=x onerror=alert(1)>.onnx", build_overflowing_model())
    save_model(directory / "models", "fine.onnx", build_transformer(layers=1))
    for name, faults in (("right", []), ("wrong", [("axis", 1)])):
        np.savez(
            directory / f"{name}.npz",
            **TOKENS,
            **run_model(directory, build_transformer(faults=faults), TOKENS, "--all"),
        )
    return {
        "defect": ["diff", reference, faulty],
        "rounding": ["diff", reference, fp16_path, "--at", "Softmax", "--atol", "1e-9"],
        "identical": ["diff", reference, reference],
        "overflow": ["check", overflowing_path],
        "trace": ["check", reference, "--trace", directory / "wrong.npz"],
        "compare": ["compare", directory / "right.npz", directory / "wrong.npz"],
        "ops": ["ops", overflowing_path],
        "suite": ["suite", directory / "models", "--store", directory / "store", "--jobs", "1"],
        "fix": [
            "fix",
            save_model(directory, "wide.onnx", build_overflowing_model(np.float32)),
            "-o",
            directory / "fixed.onnx",
        ],
        "rewrite": [
            "rewrite",
            overflowing_path,
            "--rule",
            "Pow(x, 2) => Mul(x, x)",
            "-o",
            directory / "rewritten.onnx",
        ],
        "inspect": ["inspect", overflowing_path],
        "operators": ["inspect", "--operators"],
    }
