"""Each ggml operator against ggml's own CPU kernel, in one graph that `check` verifies."""

import ctypes
import json
import math

import numpy as np
from ggml_graph import GraphRecorder
from ggml_library import F16_TYPE, F32_TYPE, InitParameters, Tensor, load_library
from support.gguf_files import write_gguf
from support.harness import run_for_report, run_tensorblame

Q8_0_TYPE, I32_TYPE = 8, 26
UNARY_FUNCTIONS = """abs sgn neg step tanh elu relu sigmoid gelu gelu_quick gelu_erf silu hardswish hardsigmoid exp
expm1 softplus floor ceil round trunc sqr sin cos sum sum_rows mean cumsum dup transpose reglu geglu geglu_quick
geglu_erf swiglu swiglu_swapped"""
# The lowering inserts these, and the last is not in the build that the tests install.
UNTESTED_OPERATORS = {"CROP", "DEQUANTISE", "SWIGLU_CLAMP"}


class GraphBuilder:
    """`builder.NAME(...)` calls ggml_NAME in one context. Sizes are in ggml's order, fastest axis first."""

    def __init__(self):
        self.library = load_library()
        self.context = ctypes.c_void_p(self.library.ggml_init(InitParameters(1 << 26, None, False)))
        self.random = np.random.default_rng(0)
        self.tokens = self.add_leaf(np.int32([0]))
        self.library.ggml_set_name(self.tokens, b"inp_tokens")

    def __getattr__(self, name):
        def call_function(*arguments):
            function = self.library[f"ggml_{name}"]
            function.restype = ctypes.c_void_p
            converters = {int: ctypes.c_int64, float: ctypes.c_float}
            arguments = [converters.get(type(value), lambda value: value)(value) for value in arguments]
            return ctypes.c_void_p(function(self.context, *arguments))

        return call_function

    def add_leaf(self, array):
        sizes = [*array.shape[::-1], 1, 1, 1][:4]
        tensor = self.new_tensor_4d(I32_TYPE if array.dtype == np.int32 else F32_TYPE, *sizes)
        ctypes.memmove(Tensor.from_address(tensor.value).data, array.tobytes(), array.nbytes)
        return tensor

    def add_activation(self, *sizes):
        table = self.add_leaf(np.float32(self.random.normal(size=math.prod(sizes))))
        return self.reshape_4d(self.get_rows(table, self.tokens), *[*sizes, 1, 1, 1][:4])


def build_elementwise_cases(g):
    x = g.add_activation
    yield from (getattr(g, name)(x(6, 3, 2)) for name in UNARY_FUNCTIONS.split())
    yield from (getattr(g, name)(x(6, 4, 2), x(3, 2)) for name in ("add", "sub", "mul", "div"))
    yield from (getattr(g, name)(x(6, 3), 0.5) for name in ("norm", "rms_norm"))
    yield from (g.l2_norm(x(6, 8), 2.0), g.sqrt(g.sqr(x(6))), g.log(g.sqr(x(6))), g.scale_bias(x(6), 2.0, 0.5))
    yield from (g.clamp(x(6, 3), -0.5, 0.25), g.leaky_relu(x(6, 3), 0.1, 0), g.xielu(x(6, 3), 0.3, 0.7, 0.5, -0.1))
    yield from (g.swiglu_split(x(6, 3), x(6, 3)), g.swiglu_oai(x(6, 3), x(6, 3), 1.7, 0.5))
    yield from (g.argsort(x(6, 3), 0), g.argsort(x(6, 3), 1), g.top_k(x(6, 3), 1), g.fill(x(6), 2.5))


def build_shape_cases(g):
    x = g.add_activation
    yield from (g.permute(x(2, 3, 4, 5), 1, 3, 0, 2), g.view_2d(x(6, 4), 2, 3, 24, 8), g.concat(x(2, 3), x(2, 4), 1))
    yield from (g.repeat_4d(x(2, 3), 4, 3, 2, 1), g.pad_ext(x(2, 3), 1, 2, 0, 1, 1, 0, 0, 0), g.diag(x(4, 1, 2)))
    yield from (g.tri(x(4, 4, 2), triangle) for triangle in range(4))
    yield from (g.cast(x(6, 3), F16_TYPE), g.set_2d(x(6, 4), x(2, 2), 24, 28), g.pad_circular(x(3, 3), 2, 1, 0, 0))
    yield g.get_rows(x(3, 4, 2), g.add_leaf(np.int32([[3, 0], [1, 1]])))
    yield g.set_rows(x(3, 5, 2), x(3, 2, 2), g.add_leaf(np.int32([4, 1])))


def build_product_cases(g):
    x = g.add_activation
    expert_ids = g.add_leaf(np.int32([[0, 2], [2, 1], [3, 2]]))
    yield from (g.mul_mat(x(32, 5, 2), x(32, 3, 4, 2)), g.mul_mat(g.cast(x(64, 5), Q8_0_TYPE), x(64, 3)))
    yield from (g.mul_mat_id(x(8, 5, 4), x(8, slot_count, 3), expert_ids) for slot_count in (1, 2))
    yield g.add_id(x(5, 2, 3), x(5, 4), expert_ids)
    yield g.ssm_conv(x(7, 5, 2), x(4, 5))
    for head_size, rate_count in [(3, 1), (1, 8)]:
        state, rates = x(8, head_size, 4, 3), g.neg(g.sqr(x(rate_count, 4)))
        slots = g.add_leaf(np.int32([2, 0]))
        yield g.ssm_scan(state, x(head_size, 4, 5, 2), x(4, 5, 2), rates, x(8, 2, 5, 2), x(8, 2, 5, 2), slots)
    for decay_count in (1, 4):
        decays = g.neg(g.sqr(x(decay_count, 4, 3)))
        yield g.gated_delta_net(x(4, 2, 3), x(4, 2, 3), x(4, 4, 3), decays, x(1, 4, 3), x(64))
    yield g.solve_tri(g.exp(x(4, 4, 2)), x(3, 4, 2), 1, 1, 0)


def build_attention_cases(g):
    x = g.add_activation
    softmax = g.soft_max_ext(x(5, 3, 6), x(5, 4), 0.7, 8.0)
    g.library.ggml_soft_max_add_sinks(softmax, x(6))
    attention = g.flash_attn_ext(x(8, 3, 6), x(8, 5, 2), x(4, 5, 2), g.cast(x(5, 3), F16_TYPE), 0.7, 8.0, 2.0)
    g.library.ggml_flash_attn_ext_add_sinks(attention, x(6))
    yield from (softmax, attention)
    positions, divisors = g.add_leaf(np.int32([1, 4, 9])), g.add_leaf(np.float32(np.arange(1, 9)))
    yield g.rope_ext(x(16, 2, 3), positions, divisors, 12, 0, 64, 100.0, 0.5, 0.0, 1.1, 32.0, 1.0)
    yield g.rope_ext(x(16, 2, 3), positions, None, 16, 2, 64, 100.0, 0.25, 1.0, 1.0, 4.0, 1.0)
    for mode in (8, 40):
        positions, sections = g.add_leaf(np.arange(12, dtype=np.int32)), (ctypes.c_int * 4)(3, 2, 1, 1)
        yield g.rope_multi(x(16, 2, 3), positions, None, 16, sections, mode, 64, 100.0, 1.0, 0.0, 1.0, 32.0, 1.0)


class HostGraphRecorder(GraphRecorder):
    def read_tensor(self, address):
        return ctypes.string_at(Tensor.from_address(address).data, self.library.ggml_nbytes(address))


def record_operator_graph(directory):
    """The logits are the concatenated results of all cases."""
    g = GraphBuilder()
    logits = g.add_activation(1)
    for build_cases in (build_elementwise_cases, build_shape_cases, build_product_cases, build_attention_cases):
        for result in build_cases(g):
            element_count = math.prod(Tensor.from_address(result.value).ne)
            logits = g.concat(logits, g.cast(g.cont_1d(result, element_count), F32_TYPE), 0)
    g.library.ggml_set_name(logits, b"result_output")
    graph = g.new_graph()
    g.library.ggml_build_forward_expand(graph, logits)
    g.library.ggml_graph_node.restype = ctypes.c_void_p
    nodes = [g.library.ggml_graph_node(graph, index) for index in range(g.library.ggml_graph_n_nodes(graph))]
    recorder = HostGraphRecorder(g.library, directory, [], records_results=True)
    recorder.start_step([0])
    computed_nodes = [node for node in nodes if recorder.callback(node, True, None)]
    for node in computed_nodes:  # one at a time, since a later node may overwrite the result
        node_graph = g.new_graph_custom(1, 0)
        g.library.ggml_graph_add_node(node_graph, ctypes.c_void_p(node))
        g.graph_compute_with_ctx(node_graph, 1)
        recorder.record_result(node)
    recorder.save(write_gguf(directory / "model.gguf", {}).name)
    return directory


def test_every_operator_agrees_with_cpu_kernel(tmp_path):
    recording = record_operator_graph(tmp_path)
    report = run_for_report(tmp_path, "check", recording)
    assert (report["findings"], report["unchecked_nodes"], report["verdict"]) == ([], 0, "rounding")
    allowed_notes = {"narrower_format", "implementation_defined_result", "approximate_kernel"}
    assert {note["code"] for note in report["diagnostics"]["notes"]} <= allowed_notes

    def list_operators(*arguments):
        return json.loads(run_tensorblame("inspect", *arguments, "--json", "-").stdout)["operators"]

    supported_operators = {entry["op_type"] for entry in list_operators("--operators") if entry["domain"] == "ggml"}
    assert supported_operators - {entry["op_type"] for entry in list_operators(recording)} == UNTESTED_OPERATORS
