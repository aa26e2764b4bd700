"""`fix` and `check --precision` on exported programs. PyTorch runs the result in native float16."""

import runpy

import torch
from programs import export_program
from support.harness import run_for_report


class RmsNormStack(torch.nn.Module):
    """Only the second norm's squares overflow float16."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(16, 16) for _ in range(3))

    def forward(self, x):
        for layer, gain in zip(self.layers, (1, 2000, 1), strict=True):
            x = layer(x) * gain
            x = (x * torch.rsqrt(x.to(torch.float32).pow(2).mean(-1, keepdim=True) + 1e-3)).tanh()
        first, second = x.split(8, -1)
        return torch.softmax(first + second, -1, dtype=torch.float32) + torch.ones(8)


def test_mixed_precision_program_runs_in_pytorch(tmp_path):
    torch.manual_seed(0)
    module, x = RmsNormStack(), torch.randn(40, 16)
    path, inputs = tmp_path / "model.pt2", {"x": x.numpy()}
    export_program(module, [x], path)
    simulation = run_for_report(tmp_path, "check", path, "--precision", "fp16", inputs=inputs)
    assert simulation["findings"][0]["nodes"] == ["pow_2"]

    report = run_for_report(tmp_path, "fix", path, "-o", tmp_path / "keep.py", inputs=inputs)
    (region,) = report["regions"]
    assert [node["name"] for node in region["nodes"]] == ["pow_2", "mean_1", "add_1", "rsqrt_1"]
    convert = runpy.run_path(tmp_path / "keep.py")["convert"]

    def measure_error():
        with torch.no_grad():
            actual, expected = convert(torch.export.load(path))(x), module(x)
        assert actual.dtype == torch.float32
        # The output error excludes the offset of each row, which dominates this output's norm.
        error, expected = (tensor - tensor.mean(-1, keepdim=True) for tensor in (actual - expected, expected))
        return (error.norm() / expected.norm()).item()

    output = report["outputs"][0]
    assert output["after"] / 2 < measure_error() < 2 * output["after"]
    convert.__globals__["KEEP"].clear()
    assert output["before"] / 2 < measure_error() < 2 * output["before"]
