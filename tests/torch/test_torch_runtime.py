"""The torch runtime, `ops` with that runtime, and training step capture."""

import importlib
import json
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
import torch_adapter
from adapter_support import AdapterError
from programs import export_program
from support.adapters import run_reproducer
from support.assertions import DiagnosticPattern, assert_has_diagnostic
from support.element_types import make_test_values
from support.harness import ROOT, run_for_report, run_tensorblame
from tensorblame.capture import capture_step
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

BACKEND = ROOT / "examples/backend.py"
aten = torch.ops.aten

# One row per injected fault. CONSTRAINED_OPERAND_ROWS has operators whose operands must be valid or consistent.
FAULTY_OPERATOR_ROWS = """
aten.addmm.default Tensor<[24]> self = ?, Tensor<[6, 64]> mat1 = ?, Tensor<[64, 24]> mat2 = ?
aten.sigmoid.default Tensor<[9, 30]> self = ?
aten._softmax.default Tensor<[2, 7, 7]> self = ?, int dim = -1, bool half_to_float = False
aten.native_layer_norm.default Tensor<[8, 32]> input = ?, List[int] normalized_shape = [32],
  Optional[Tensor]<[32]> weight = ?, Optional[Tensor] bias = ?, float eps = 1e-05
aten.bmm.default Tensor<[2, 5, 64]> self = ?, Tensor<[2, 64, 5]> mat2 = ?
aten.mm.default Tensor<[33, 16]> self = ?, Tensor<[16, 8]> mat2 = ?
aten.embedding_dense_backward.default Tensor<[2, 7, 8]> grad_output = ?, Tensor<[2, 7]> indices = ?,
  int num_weights = 5000, int padding_idx = -1, bool scale_grad_by_freq = False
aten.rsub.Scalar Tensor<[7, 7]> self = ?, number other = 1.0
aten.cat.default List[Tensor] tensors = [<[1, 1, 8]>, <[1, 4, 8]>], int dim = 1
aten.convolution.default Tensor<[1, 3, 8, 8]> input = ?, Tensor<[4, 3, 2, 2]> weight = ?, Optional[Tensor] bias = ?,
  List[int] stride = [2, 2], List[int] padding = [0, 0], List[int] dilation = [1, 1], bool transposed = False,
  List[int] output_padding = [0, 0], int groups = 1
"""
CONSTRAINED_OPERAND_ROWS = """
aten.index.Tensor Tensor<[2, 7, 4]> self = ?, List[Optional[Tensor]] indices = [_folded_arange, <[2]>]
aten.index_put.default Tensor<[9, 4]> self = ?, List[Optional[Tensor]] indices = [<[9]>], Tensor<[9, 4]> values = ?
aten.gather.default Tensor<[3, 2]> self = ?, int dim = -1, Tensor<[3, 40]> index = ?
aten.masked_fill.Scalar Tensor<[7, 7]> self = ?, Tensor<[7, 7]> mask = ?, number value = -inf
aten.rsqrt.default Tensor<[50]> self = ?
aten.relu_.default Tensor<[50]> self = ?
aten.topk.default Tensor<[4, 2000]> self = ?, int k = 300
aten.full.default List[int] size = [2], number fill_value = 3, Optional[Device] device = meta
aten.native_layer_norm_backward.default Tensor<[4, 8]> grad_out = ?, Tensor<[4, 8]> input = ?,
  List[int] normalized_shape = [8], Tensor<[4, 1]> mean = ?, Tensor<[4, 1]> rstd = ?, Optional[Tensor]<[8]> weight = ?,
  Optional[Tensor]<[8]> bias = ?, List[bool] output_mask = [True, False, True]
aten._scaled_dot_product_flash_attention_for_cpu_backward.default Tensor<[1, 2, 5, 8]> grad_out = ?,
  Tensor<[1, 2, 5, 8]> query = ?, Tensor<[1, 2, 5, 8]> key = ?, Tensor<[1, 2, 5, 8]> value = ?,
  Tensor<[1, 2, 5, 8]> out = ?, Tensor<[1, 2, 5]> logsumexp = ?, float dropout_p = 0.0, bool is_causal = True
"""


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = torch.nn.Embedding(20, 32)
        self.project = torch.nn.Linear(32, 32)
        self.norm = torch.nn.LayerNorm(32)

    def forward(self, tokens):
        x = self.project(self.embed(tokens).clone()).relu_()
        heads = x.view(tokens.shape[0], -1, 4, 8).transpose(1, 2)
        context = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return self.norm(torch.sigmoid(context.transpose(1, 2).reshape(x.shape)) + torch.tanh(x))


TOKENS = torch.arange(24).reshape(3, 8) % 20


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "model.pt2"
    batch = {0: torch.export.Dim("batch", max=64)}
    torch.export.save(torch.export.export(Network().eval(), (TOKENS,), dynamic_shapes=(batch,)), path)
    return path


def run_on_torch(directory, command, source, runtime, *options):
    return run_for_report(directory, command, source, "--runtime", runtime, "--python", sys.executable, *options)


def group_by_op_type(report, field):
    return {group["op_type"]: {row[field] for row in group["variations"]} for group in report["operators"]}


def test_only_injected_faults_are_reported(tmp_path):
    (tmp_path / "table.txt").write_text(FAULTY_OPERATOR_ROWS + CONSTRAINED_OPERAND_ROWS)
    runtime = f"torch:backend={BACKEND}:faulty"
    report = run_on_torch(tmp_path, "ops", tmp_path / "table.txt", runtime, "--repro", tmp_path / "bugs")
    for op_type, verdicts in group_by_op_type(report, "verdict").items():
        assert verdicts <= ({"defect"} if op_type in FAULTY_OPERATOR_ROWS else {"identical", "rounding"}), (
            op_type,
            report["text"],
        )
        assert group_by_op_type(report, "isolated")[op_type] == {
            "Done" if op_type in FAULTY_OPERATOR_ROWS else "Fallback"
        }, op_type
    assert len(report["operators"]) == 20
    assert (
        min(
            *group_by_op_type(report, "pcc")["aten.addmm.default"],
            *group_by_op_type(report, "pcc")["aten.sigmoid.default"],
        )
        > 0.9999
    )

    assert len(list((tmp_path / "bugs").iterdir())) == 10
    (finding_number,) = group_by_op_type(report, "failure")["aten.addmm.default"]
    directory = tmp_path / f"bugs/finding-{finding_number}"
    assert run_reproducer(directory).returncode == 1
    (directory / "case.json").write_text(
        json.dumps(json.loads((directory / "case.json").read_text()) | {"options": {}})
    )
    assert run_reproducer(directory).returncode == 0


def test_status_reflects_partial_backend_support(archive, tmp_path):
    report = run_on_torch(tmp_path, "ops", archive, f"torch:backend={BACKEND}:healthy", "--dtype", "bfloat16")
    assert (report["verdict"], report["dtype"]) == ("rounding", "bfloat16"), report["text"]
    status = group_by_op_type(report, "status")
    assert status["aten.sigmoid.default"] == status["aten.linear.default"] == {"Done"}
    assert status["aten.tanh.default"] == status["aten.embedding.default"] == {"None"}
    assert status["aten.clone.default"] == {"Removed"}


def test_random_operands_satisfy_operator_constraints(tmp_path):
    inputs = torch.randn(50), torch.linspace(-2, 2, 20)
    export_program(torch.bucketize, inputs, tmp_path / "m.pt2")
    assert run_on_torch(tmp_path, "ops", tmp_path / "m.pt2", "torch", "--random")["verdict"] == "identical"


def test_check_reports_lower_precision_dtype(archive, tmp_path):
    report = run_on_torch(tmp_path, "check", archive, "torch:dtype=bfloat16")
    assert (report["verdict"], report["unchecked_nodes"]) == ("rounding", 0), report["text"]
    assert_has_diagnostic(
        report["diagnostics"]["notes"], "narrower_format", format=[DiagnosticPattern("format_bfloat16")]
    )


class HalfPrecisionBlock(torch.nn.Module):
    """Correct in float16 only with its upcast, its exact divisor and a mask value that follows the type."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.weight = torch.nn.Parameter(torch.rand(8) + 0.5)
        self.project = torch.nn.Linear(8, 8)

    def forward(self, x):
        quotient, wide = x / 200000.0, x.float()
        normalised = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True))
        scores = self.project(self.weight * normalised.to(x.dtype))
        masked = scores.masked_fill(torch.arange(8) > 5, torch.finfo(x.dtype).min)
        return masked.softmax(-1, dtype=torch.float32).to(x.dtype) @ self.project.weight, quotient


def test_dtype_option_matches_converted_module(tmp_path):
    module, x = HalfPrecisionBlock(), (torch.randn(4, 8) * 1000).half()
    export_program(module, (x.float(),), tmp_path / "m.pt2")
    report = run_on_torch(tmp_path, "check", tmp_path / "m.pt2", "torch:dtype=float16")
    assert (report["verdict"], report["unchecked_nodes"]) == ("rounding", 0), report["text"]
    with torch.no_grad():
        exact_outputs = module.double()(x.double())
        for output, exact, converted in zip(report["outputs"], exact_outputs, module.half()(x), strict=True):
            assert output["max_abs_diff"] == pytest.approx((converted - exact).abs().max().item(), rel=0.01)


def test_quantised_decomposed_operators_run(tmp_path):
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    operators, grid = torch.ops.quantized_decomposed, (0.1, 3, -128, 127, torch.int8)

    def quantise(x):
        return operators.dequantize_per_tensor(operators.quantize_per_tensor(x, *grid), *grid)

    export_program(quantise, (torch.linspace(-2, 2, 12),), tmp_path / "m.pt2")
    report = run_on_torch(tmp_path, "check", tmp_path / "m.pt2", "torch")
    assert (report["checked_nodes"], report["unchecked_nodes"]) == (2, 0), report["text"]
    assert "runtime" not in [finding["cause"] for finding in report["findings"]]


def test_dtypes_round_trip_through_adapter(tmp_path):
    dtype_names = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz "
    dtype_names += "float8_e8m0fnu int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool"
    inputs = {name: make_test_values(np.dtype(getattr(ml_dtypes, name, name))) for name in dtype_names.split()}
    nodes = [
        {
            "name": name,
            "target": "aten._to_copy.default",
            "arguments": {"self": {"tensor": name}, "dtype": "torch.float64"},
            "outputs": [f"{name}_wide"],
        }
        for name in inputs
    ]
    outputs = [name + suffix for name in inputs for suffix in ("", "_wide")]
    input_specs = [{"name": name, "dtype": name} for name in inputs]
    graph = {"inputs": input_specs, "constants": [], "nodes": nodes, "outputs": outputs}
    (tmp_path / "graph.json").write_text(json.dumps(graph))
    results = torch_adapter.Adapter().run(str(tmp_path / "graph.json"), inputs, outputs)
    for name in outputs:
        np.testing.assert_array_equal(results[name], inputs[name.removesuffix("_wide")], err_msg=name)


def test_check_localises_kernel_fault_and_writes_reproducer(archive, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "@torch._dynamo.register_backend\n"
        "def mine(module, examples):\n"
        "    for node in module.graph.find_nodes(op='call_function', target=torch.ops.aten.tanh.default):\n"
        "        node.target = torch.ops.aten.hardtanh.default\n"
        "    module.recompile()\n"
        "    return module.forward\n"
    )
    runtime = f"torch:load={tmp_path / 'mine.py'},backend=mine"
    report = run_on_torch(tmp_path, "check", archive, runtime, "--repro", tmp_path / "bugs")
    assert [finding["op_type"] for finding in report["findings"]] == ["aten.tanh.default"]
    assert run_reproducer(tmp_path / "bugs/finding-1").returncode == 1


def test_diff_writes_reproducer_for_pytorch_candidate(tmp_path):
    for name, slope in (("reference", 0.1), ("candidate", 0.2)):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LeakyReLU(slope), torch.nn.Linear(8, 4))
        torch.export.save(torch.export.export(model, (torch.randn(5, 8),)), tmp_path / f"{name}.pt2")
    report = run_for_report(
        tmp_path, "diff", tmp_path / "reference.pt2", tmp_path / "candidate.pt2", "--repro", tmp_path
    )
    assert report["verdict"] == "defect"
    assert "is wrong in" in run_reproducer(tmp_path / "finding-1").stdout


def test_captured_step_gradients_match_autograd(tmp_path):
    model = Network().double().train()
    model.norm.bias.requires_grad_(False)
    capture_step(model, tmp_path / "step.pt2", (TOKENS,), loss=lambda y: y[:, :, 0].square().mean())
    assert [name for name, parameter in model.named_parameters() if parameter.grad is not None] == []
    process_result = run_tensorblame("run", tmp_path / "step.pt2", "-o", tmp_path / "out.npz")
    assert process_result.returncode == 0, process_result.stderr
    loss = model(TOKENS)[:, :, 0].square().mean()
    expected = [loss, *torch.autograd.grad(loss, [item for item in model.parameters() if item.requires_grad])]
    for actual, expected_tensor in zip(np.load(tmp_path / "out.npz").values(), expected, strict=True):
        np.testing.assert_allclose(actual, expected_tensor.detach(), rtol=1e-8, atol=1e-12)

    report = run_on_torch(tmp_path, "ops", tmp_path / "step.pt2", "torch", "--dtype", "bfloat16")
    assert report["verdict"] == "rounding", report["text"]
    assert group_by_op_type(report, "isolated")["aten.native_layer_norm_backward.default"] == {"Done"}


def test_capture_preserves_buffers_and_requires_scalar_loss(tmp_path):
    model = torch.nn.BatchNorm1d(4).train()
    with pytest.raises(ValueError, match="one number"):
        capture_step(model, tmp_path / "step.pt2", torch.randn(8, 4))
    capture_step(model, tmp_path / "step.pt2", torch.randn(8, 4), loss=torch.sum)
    assert (model.num_batches_tracked, model.running_mean.abs().max()) == (0, 0)
    assert [path.name for path in tmp_path.iterdir()] == ["step.pt2"]


def write_chain_graph(directory, *targets):
    """Writes a graph that applies `targets` in sequence, and returns the arguments of Adapter.run."""
    nodes = [
        {"name": target, "target": target, "arguments": {"self": {"tensor": f"v{index}"}}, "outputs": [f"v{index + 1}"]}
        for index, target in enumerate(targets)
    ]
    inputs = [{"name": "v0", "dtype": "float32"}]
    graph = {"inputs": inputs, "constants": [], "nodes": nodes, "outputs": [f"v{len(targets)}"]}
    (directory / "graph.json").write_text(json.dumps(graph))
    return str(directory / "graph.json"), {"v0": np.ones(4, np.float32)}, graph["outputs"]


@pytest.mark.parametrize("target", ["aten.from_file.default", "aten.save.default", "os.system", "aten.exp.__call__"])
def test_adapter_calls_only_allowed_aten_operators(target, tmp_path):
    with pytest.raises(AdapterError, match="not an ATen operator that may be called"):
        torch_adapter.Adapter().run(*write_chain_graph(tmp_path, target))


def compile_by_partitioning(module, _examples):
    support = create_op_support(lambda _, node: node.target in (aten.exp.default, aten.sin.default))
    return CapabilityBasedPartitioner(module, support, allows_single_node_partition=True).partition_and_fuse()


def compile_by_rewriting(module, _examples):
    """Replaces nodes without copying their metadata."""
    for node in list(module.graph.nodes):
        if node.target in (aten.exp.default, aten.sin.default):
            with module.graph.inserting_after(node):
                replacement = module.graph.call_function(lambda x, kernel=node.target: kernel(x), node.args)
            node.replace_all_uses_with(replacement)
            module.graph.erase_node(node)
    module.recompile()
    return lambda *operands: module(*operands)


def compile_by_retracing(module, examples):
    retraced = make_fx(lambda x: x.exp().sin().cos())(torch.ones(4))
    retraced.graph.output_node().args = (retraced.graph.output_node().args,)
    return compile_by_rewriting(retraced, examples)


def compile_opaquely(_module, _examples):
    return lambda x: (x.exp().sin().cos(),)


@pytest.mark.parametrize(
    "backend", [compile_by_partitioning, compile_by_rewriting, compile_by_retracing, compile_opaquely]
)
def test_status_is_derived_from_executed_graph(backend, tmp_path):
    adapter = torch_adapter.Adapter(backend=f"{__name__}:{backend.__name__}")
    call = write_chain_graph(tmp_path, "aten.exp.default", "aten.sin.default", "aten.cos.default")
    np.testing.assert_allclose(adapter.run(*call)["v3"], np.cos(np.sin(np.e)), rtol=1e-6)
    expected_statuses = {"aten.exp.default": "Done", "aten.sin.default": "Done", "aten.cos.default": "None"}
    assert adapter.explain(call[0])["status"] == ({} if backend is compile_opaquely else expected_statuses)


@pytest.mark.parametrize(("options", "message"), [({"backend": "absent"}, "no back end"), ({"mode": "x"}, "no option")])
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        torch_adapter.Adapter(**options)
