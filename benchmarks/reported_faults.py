"""Builds faults from public reports of exporter and converter bugs, and writes the report of `diff` for each.

OUTPUT/reports holds the reports, under neutral names, for a reader who then names each fix. OUTPUT/answers.json holds
the right fixes. A fault is reproduced if the installed tool makes it, and imitated if this script does.
"""

import argparse
import json
import random
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from reported_pairs import (
    AttentionConfig,
    PairBuilder,
    Recurrence,
    convert_to_coreml,
    export_to_onnx,
    fuse_decoder,
    optimise_onnx,
    set_attribute,
)
from tool import add_tool_option


@dataclass(frozen=True)
class ReportedFault:
    source: str  # a path on github.com
    fix: str
    build_pair: PairBuilder
    is_reproduced: bool = False


def order_like_space_to_depth(x: torch.Tensor) -> torch.Tensor:
    return x.reshape(1, 8, 6, 2, 6, 2).permute(0, 3, 5, 1, 2, 4).reshape(1, 32, 6, 6)


def draw_uniform(*shape: int) -> np.ndarray:
    return np.random.default_rng(sum(shape)).uniform(0.2, 1, shape).astype(np.float32)


PADS = {"pads": np.array([0, 0, 1, 1, 0, 0, 1, 1])}
NORM = dict(zip(("gain", "shift", "mean", "variance"), draw_uniform(4, 8), strict=True))
GEMM = {
    "w": draw_uniform(12, 8) - 0.6,
    "b": draw_uniform(8),
    "rows": np.array([96, 12]),
    "image": np.array([1, 8, 12, 8]),
}
NORM_SCALE = NORM["gain"] / np.sqrt(NORM["variance"] + np.float32(1e-5))
FOLDED_GEMM = {"w_fused": GEMM["w"] * NORM_SCALE, "b_fused": (GEMM["b"] - NORM["mean"]) * NORM_SCALE + NORM["shift"]}
LEVELS = {
    "step": np.float32(0.06),
    "zero": np.uint8(128),
    "scale": np.float32(2e-4),
    "w": (draw_uniform(8, 8, 3, 3) * 40).astype(np.uint8),
}
INTEGERS = {"ten": np.float32(10), "three": np.int64(3)}
TO_INTEGERS = "m = Mul(h, ten) i = Cast<to = 7>(m)"

FAULTS = [
    ReportedFault(
        "apple/coremltools/issues/2573",
        "Apply alpha=5 to the second operand of sub.",
        convert_to_coreml(lambda x: torch.sub(x, x.sigmoid(), alpha=5)),
        True,
    ),
    ReportedFault(
        "apple/coremltools/pull/2718",
        "Honour correction=2 in var: divide by n - 2, not n - 1.",
        convert_to_coreml(lambda x: torch.var(x, 3, correction=2, keepdim=True), is_traced=True),
        True,
    ),
    ReportedFault(
        "apple/coremltools/pull/2770",
        "In any, test x != 0; the cast to int32 truncates values between -1 and 1 to 0.",
        convert_to_coreml(lambda x: x * torch.any(x.relu(), 1, keepdim=True)),
        True,
    ),
    ReportedFault(
        "apple/coremltools/pull/2773",
        "Set the epsilon of inverse to 0 for reciprocal.",
        convert_to_coreml(lambda x: torch.reciprocal(x.abs() + 0.05)),
        True,
    ),
    ReportedFault(
        "apple/coremltools/pull/2771",
        "Lower triu as a selection; x - band_part(x) gives NaN for infinities.",
        convert_to_coreml(lambda x: x.masked_fill(x < -1, -torch.inf).triu(1).exp()),
        True,
    ),
    ReportedFault(
        "apple/coremltools/pull/2762",
        "Keep the floor division by 1, which is no identity for floats.",
        convert_to_coreml(lambda x: torch.floor_divide(x, 1.0)),
        True,
    ),
    ReportedFault(
        "apple/coremltools/pull/2682",
        "Extract the diagonal as a vector; band_part returns a masked matrix.",
        convert_to_coreml(lambda x: x * torch.diagonal(x.mean((0, 1)))),
        True,
    ),
    ReportedFault(
        "microsoft/onnxscript/pull/3128",
        "Do not fold a Pad of zeros into a ConvInteger whose zero point is not 0.",
        optimise_onnx(
            "q = QuantizeLinear(h, step, zero) p = Pad(q, pads) c = ConvInteger(p, w, zero) "
            "f = Cast<to = 1>(c) t = Mul(f, scale)",
            LEVELS | PADS,
        ),
        True,
    ),
    ReportedFault(
        "microsoft/onnxscript/pull/3122",
        "Do not fold a BatchNormalization with training_mode=1, which uses the batch's statistics.",
        optimise_onnx("t, m, v = BatchNormalization<training_mode = 1>(h, gain, shift, mean, variance)", NORM),
        True,
    ),
    ReportedFault(
        "microsoft/onnxscript/pull/3027",
        "Fold Gemm's beta into the fused bias; beta=2 also scales the folded BatchNormalization terms.",
        optimise_onnx(
            "r = Reshape(h, rows) g = Gemm<beta = 2.0>(r, w, b) "
            "n = BatchNormalization(g, gain, shift, mean, variance) t = Reshape(n, image)",
            NORM | GEMM | FOLDED_GEMM,
            optimised_as="r = Reshape(h, rows) n = Gemm<beta = 2.0>(r, w_fused, b_fused) t = Reshape(n, image)",
        ),
    ),
    ReportedFault(
        "onnxsim/onnxsim/issues/290",
        "Do not fold a Pad of zeros into MaxPool, which pads with minus infinity.",
        optimise_onnx(
            "p = Pad(h, pads) t = MaxPool<kernel_shape = [3, 3]>(p)",
            PADS,
            optimised_as="t = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(h)",
        ),
    ),
    ReportedFault(
        "onnxsim/onnxsim/issues/244",
        "Set count_include_pad=1 when folding the Pad into AveragePool.",
        optimise_onnx(
            "p = Pad(h, pads) t = AveragePool<kernel_shape = [3, 3]>(p)",
            PADS,
            optimised_as="t = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(h)",
        ),
    ),
    ReportedFault(
        "microsoft/onnxscript/pull/2858",
        "Split into sizes 7 and 5, not into equal parts.",
        export_to_onnx(
            lambda x: torch.cat(x.split(7, 2)[::-1], 2), exported_as=lambda x: torch.cat(x.split(6, 2)[::-1], 2)
        ),
    ),
    ReportedFault(
        "microsoft/onnxscript/pull/3024",
        "Take the shift of roll modulo the size of the axis; a shift of 15 is exported as no shift.",
        export_to_onnx(lambda x: x.roll(15, 3), exported_as=lambda x: torch.cat((x[..., :0], x), 3)),
    ),
    ReportedFault(
        "microsoft/onnxscript/pull/2853",
        "Set linear_before_reset=1 on GRU.",
        export_to_onnx(Recurrence(), edit=set_attribute("GRU", "linear_before_reset", 0)),
    ),
    ReportedFault(
        "microsoft/onnxscript/pull/2892",
        "Use the channel order of pixel_unshuffle (CRD), not that of SpaceToDepth (DCR).",
        export_to_onnx(lambda x: functional.pixel_unshuffle(x, 2), exported_as=order_like_space_to_depth),
    ),
    ReportedFault(
        "pytorch/pytorch/issues/183523",
        "Set coordinate_transformation_mode=half_pixel on Resize.",
        export_to_onnx(
            lambda x: x + functional.interpolate(x, (1, 1), mode="bilinear"),
            edit=set_attribute("Resize", "coordinate_transformation_mode", "pytorch_half_pixel"),
        ),
    ),
    ReportedFault(
        "NVIDIA/TensorRT/issues/273",
        "Use half-pixel coordinates in Resize, not asymmetric ones.",
        export_to_onnx(
            lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear"),
            edit=set_attribute("Resize", "coordinate_transformation_mode", "asymmetric"),
        ),
    ),
    ReportedFault(
        "pytorch/pytorch/pull/7279",
        "Set count_include_pad=1 on AveragePool.",
        export_to_onnx(
            lambda x: functional.avg_pool2d(x, 3, 2, 1), edit=set_attribute("AveragePool", "count_include_pad", 0)
        ),
    ),
    ReportedFault(
        "pytorch/pytorch/issues/99424",
        "Set ceil_mode=1 on AveragePool.",
        export_to_onnx(
            lambda x: functional.avg_pool2d(x, 3, 2, ceil_mode=True),
            exported_as=lambda x: functional.avg_pool2d(x, 3, 2),
        ),
    ),
    ReportedFault(
        "PINTO0309/onnx2tf/issues/91",
        "Use mode CRD in DepthToSpace.",
        export_to_onnx(lambda x: functional.pixel_shuffle(x, 2), edit=set_attribute("DepthToSpace", "mode", "DCR")),
    ),
    ReportedFault(
        "alibaba/heterogeneity-aware-lowering-and-optimization/pull/137",
        "Use the default alpha of LeakyRelu, 0.01.",
        export_to_onnx(functional.leaky_relu, edit=set_attribute("LeakyRelu", "alpha", 1.0)),
    ),
    ReportedFault(
        "pytorch/pytorch/issues/78442",
        "Round the quotient down; it is truncated towards zero.",
        export_to_onnx(
            lambda x: torch.div(x, 0.7, rounding_mode="floor"), exported_as=lambda x: (x / 0.7).long().float()
        ),
    ),
    ReportedFault(
        "pytorch/pytorch/pull/64230",
        "Give the remainder the sign of the divisor: floor the quotient instead of truncating it.",
        export_to_onnx(lambda x: torch.remainder(x, 1.5), exported_as=lambda x: x - (x / 1.5).long().float() * 1.5),
    ),
    ReportedFault(
        "onnx/tensorflow-onnx/issues/2174",
        "Floor the integer division; Div truncates negative quotients.",
        optimise_onnx(
            f"{TO_INTEGERS} r = Mod(i, three) s = Sub(i, r) d = Div(s, three) f = Cast<to = 1>(d) t = Div(f, ten)",
            INTEGERS,
            optimised_as=f"{TO_INTEGERS} d = Div(i, three) f = Cast<to = 1>(d) t = Div(f, ten)",
        ),
    ),
    ReportedFault(
        "microsoft/onnxruntime-genai/pull/876",
        "Set softcap=50 on GroupQueryAttention.",
        fuse_decoder(AttentionConfig(soft_cap=50)),
    ),
    ReportedFault(
        "NVIDIA/TensorRT-Model-Connect/issues/399",
        "Apply the sliding window of 12.",
        fuse_decoder(AttentionConfig(window_size=12)),
    ),
    ReportedFault(
        "NVIDIA/TensorRT-Model-Connect/issues/399",
        "Apply YaRN scaling, with factor 32, to the rotary tables.",
        fuse_decoder(AttentionConfig(yarn_factor=32)),
    ),
    ReportedFault(
        "lyogavin/airllm/pull/369",
        "Use the rotary base 500,000 instead of the default 10,000.",
        fuse_decoder(AttentionConfig(rotary_base=500_000)),
    ),
    ReportedFault(
        "OpenNMT/CTranslate2/pull/1221", "Rotate interleaved pairs.", fuse_decoder(AttentionConfig(is_interleaved=True))
    ),
]


def run_fault(executable: str, fault: ReportedFault, pair_directory: Path) -> subprocess.CompletedProcess[str]:
    """Builds the pair unless `pair_directory` has it, and runs `diff` there so that no path appears in the report."""
    if not any(pair_directory.glob("candidate.*")):
        shutil.rmtree(pair_directory, ignore_errors=True)
        pair_directory.mkdir(parents=True)
        fault.build_pair(pair_directory)
    names = [next(pair_directory.glob(f"{role}.*")).name for role in ("reference", "candidate")]
    command = [executable, "diff", *names, "--inputs", "inputs.npz"]
    return subprocess.run(command, cwd=pair_directory, capture_output=True, text=True, check=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, metavar="OUTPUT")
    add_tool_option(parser)
    arguments = parser.parse_args()
    executable = str(Path(shutil.which(arguments.tool) or arguments.tool).resolve())
    report_directory = arguments.output_directory / "reports"
    report_directory.mkdir(parents=True, exist_ok=True)
    answers = {}
    for number, fault in enumerate(random.Random(0).sample(FAULTS, len(FAULTS)), start=1):
        name = f"{number:02}"
        result = run_fault(executable, fault, arguments.output_directory / "pairs" / name)
        report = result.stdout + result.stderr
        (report_directory / f"{name}.txt").write_text(report)
        answers[name] = {
            "url": f"https://github.com/{fault.source}",
            "fix": fault.fix,
            "origin": "reproduced" if fault.is_reproduced else "imitated",
        }
        print(name, report.split()[0], fault.source, flush=True)
    (arguments.output_directory / "answers.json").write_text(json.dumps(answers, indent=2) + "\n")


if __name__ == "__main__":
    main()
