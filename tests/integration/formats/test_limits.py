"""A file that exceeds a limit in docs/inputs.md is rejected with the limit's value, within 1 GiB of memory."""

import json
import resource
import struct
import zipfile

import numpy as np
import pytest
from onnx import TensorProto
from support.harness import run_tensorblame
from support.onnx_files import (
    build_initializer_model,
    build_nested_calls,
    build_sparse_model,
    encode_field,
    parse_onnx_text,
)
from support.pt2_archives import (
    PROGRAM_ENTRY,
    TensorName,
    make_archive_entries,
    make_linear_entries,
    make_nested_entries,
    make_node,
    make_tensor_meta,
    zip_entries,
)
from support.tensor_files import ARRAY, encode_npy, encode_npz

DEEPLY_NESTED_JSON = '{"a": ' + "[" * 1_000_000 + "]" * 1_000_000 + ', "b": 0}'
VALID_MODEL = parse_onnx_text("g (float[1] x) => (float[1] y) { y = Neg(x) }")


def encode_nested_graphs(depth):
    """Encodes the bytes directly, because the protobuf library has its own recursion limit."""
    graph = b""
    for _ in range(depth):
        graph = encode_field(
            1,
            encode_field(4, b"If")
            + encode_field(5, encode_field(1, b"then_branch") + encode_field(6, graph) + b"\xa0\x01\x05"),
        )
    return encode_field(7, graph) + encode_field(8, b"\x10\x12")


def set_uncompressed_size(archive, size):
    """Returns the single-entry `archive` as ZIP64, with its declared uncompressed size set to `size`."""
    start = archive.rindex(b"PK\x01\x02")
    name = archive[start + 46 : archive.rindex(b"PK\x05\x06")]
    record = bytearray(archive[start : start + 46])
    record[24:28], record[30:32] = b"\xff" * 4, struct.pack("<H", 12)
    record += name + struct.pack("<HHQ", 1, 8, size)
    return archive[:start] + record + struct.pack("<4s4xHHII2x", b"PK\x05\x06", 1, 1, len(record), start)


def build_loop_model(trip_count, body):
    return parse_onnx_text(f"""g () => (float[1] y) <int64 n = {{{trip_count}}}, bool yes = {{1}},
        float[1] x = {{1}}> {{
        y = Loop(n, yes, x) <body = b (int64 i, bool c, float[1] s) => (bool c, float[1] t) {{ t = {body} }}> }}""")


def format_mil_program(body):
    return f"program(1.3) {{ func main<ios18>(fp32 x) {{ {body} }} -> (x); }}"


def build_view_write_archive(count):
    views = [make_node("aten.alias.default", f"v{index + 1}", self=TensorName(f"v{index}")) for index in range(count)]
    writes = [make_node("aten.neg_.default", f"w{index}", self=TensorName(f"v{count}")) for index in range(count)]
    return zip_entries(make_archive_entries({"v0": make_tensor_meta([1])}, views + writes, ["v0"]))


def encode_safetensors_header(header):
    return struct.pack("<Q", len(header)) + header.encode()


RUN_COMMAND = "run {} -o out.npz"
INPUTS_COMMAND = "run fine.onnx --inputs {} -o out.npz"
DEFLATED = encode_npz(encode_npy(ARRAY), zipfile.ZIP_DEFLATED)
# File name -> (command line, content factory, expected message fragment).
CASES = {
    "axes.onnx": (
        RUN_COMMAND,
        lambda: build_initializer_model(TensorProto(name="w", data_type=1, dims=[1] * 33)),
        "the limit is 32",
    ),
    "elements.onnx": (
        RUN_COMMAND,
        lambda: build_initializer_model(TensorProto(name="w", data_type=1, dims=[2**36 + 1])),
        f"limit of {2**36}",
    ),
    "elements.npy": (
        INPUTS_COMMAND,
        lambda: encode_npy(np.zeros(1)).replace(b"(1,), }" + b" " * 10, b"(99999999999,), }"),
        f"limit of {2**36}",
    ),
    "subgraphs.onnx": (RUN_COMMAND, lambda: encode_nested_graphs(2000), "limit of 100"),
    "calls.onnx": (RUN_COMMAND, lambda: build_nested_calls(depth=101, calls=1), "limit of 100"),
    "inlined.onnx": (RUN_COMMAND, lambda: build_nested_calls(depth=60, calls=2), "limit of 512 MiB"),
    "sparse.onnx": (RUN_COMMAND, lambda: build_sparse_model([0, 2, 4], shape=[2**28 + 1]), f"limit of {2**28}"),
    "trips.onnx": (RUN_COMMAND, lambda: build_loop_model(2**62, "Neg(s)"), "limit of 1000000 trips"),
    "list.onnx": (
        RUN_COMMAND,
        lambda: parse_onnx_text("g (float[100001] x) => (seq(float[]) y) { y = SplitToSequence(x) }"),
        "limit of 100000",
    ),
    "inputs.onnx": (
        RUN_COMMAND,
        lambda: parse_onnx_text(f"g ({', '.join(f'float x{index}' for index in range(10_001))}) => (float x0) {{}}"),
        "10000",
    ),
    "made-up.onnx": (
        RUN_COMMAND,
        lambda: parse_onnx_text(f"g (float[{2**29 + 1}] x) => (float[] x) {{}}"),
        f"limit of {2**29}",
    ),
    "blocks.mil": (RUN_COMMAND, lambda: format_mil_program("cond() {" * 100_000), "limit of 64"),
    "graphs.pt2": (RUN_COMMAND, lambda: zip_entries(make_nested_entries(33)), "limit of 32"),
    "views.pt2": (RUN_COMMAND, lambda: build_view_write_archive(1000), "limit of 50000 nodes"),
    "nodes.pt2": (
        RUN_COMMAND,
        lambda: zip_entries(make_linear_entries() | {PROGRAM_ENTRY: '{"target": ""},' * 500_001}),
        "limit of 500000 nodes",
    ),
    "unpacked.npz": (INPUTS_COMMAND, lambda: set_uncompressed_size(DEFLATED, 2**36 + 1), "limit of 64 GiB"),
    "unpacked.pt2": (RUN_COMMAND, lambda: set_uncompressed_size(DEFLATED, 2**36 + 1), "limit of 64 GiB"),
    "header.safetensors": (INPUTS_COMMAND, lambda: struct.pack("<Q", 100_000_001) + b"{}", "limit of 100 MB"),
    "deep.safetensors": (INPUTS_COMMAND, lambda: encode_safetensors_header(DEEPLY_NESTED_JSON), "limit of 256"),
    "deep.pt2": (
        RUN_COMMAND,
        lambda: zip_entries(make_linear_entries() | {PROGRAM_ENTRY: DEEPLY_NESTED_JSON}),
        "limit of 256",
    ),
    "Manifest.json": ("inspect .", lambda: DEEPLY_NESTED_JSON, "limit of 256"),
    "polygraphy.json": (INPUTS_COMMAND, lambda: DEEPLY_NESTED_JSON, "limit of 256"),
    "report.json": ("report {}", lambda: DEEPLY_NESTED_JSON, "limit of 256"),
    "commented.json": ("report {}", lambda: '/* " */ // "\n' + DEEPLY_NESTED_JSON, "limit of 256"),
    "manifest.json": ("suite {}", lambda: DEEPLY_NESTED_JSON, "limit of 256"),
    "accept.json": ("check fine.onnx --accept {}", lambda: DEEPLY_NESTED_JSON, "limit of 256"),
    "deep.rules": ("rewrite fine.onnx --rules {} -o out.onnx", lambda: "Neg(" * 16_000, "limit of 64"),
    "long.rules": ("rewrite fine.onnx --rules {} -o out.onnx", lambda: "Neg(x) => x\n" * 6000, "limit of 64 KiB"),
}


def run_with_memory_limit(directory, command_line, name, content):
    for path, data in {name: content, "fine.onnx": VALID_MODEL}.items():
        data = data.encode() if isinstance(data, str) else data
        (directory / path).write_bytes(data if isinstance(data, bytes) else data.SerializeToString())
    memory_limit = resource.RLIMIT_DATA, (2**30, 2**30)
    return run_tensorblame(
        *command_line.format(name).split(), cwd=directory, preexec_fn=lambda: resource.setrlimit(*memory_limit)
    )


@pytest.mark.parametrize("name", CASES)
def test_file_exceeding_limit_is_rejected(tmp_path, name):
    command_line, make_content, limit = CASES[name]
    process_result = run_with_memory_limit(tmp_path, command_line, name, make_content())
    assert process_result.returncode == (3 if name in ("trips.onnx", "list.onnx") else 2), process_result.stderr
    assert name in process_result.stderr
    assert limit in process_result.stderr


def test_impossible_uncompressed_size_is_not_allocated(tmp_path):
    assert (
        "wrong size"
        in run_with_memory_limit(tmp_path, INPUTS_COMMAND, "x.npz", set_uncompressed_size(DEFLATED, 2**35)).stderr
    )


def test_sparse_tensor_is_densified_lazily(tmp_path):
    model = parse_onnx_text("g () => (float[] y) <int64 row = {16383}> { y = Gather(w, row) }")
    indices = [[16383, 5], [0, 0], [16383, 1]]
    model.graph.sparse_initializer.extend(build_sparse_model(indices, shape=[2**14, 2**14]).graph.sparse_initializer)
    assert run_with_memory_limit(tmp_path, RUN_COMMAND, "model.onnx", model).returncode == 0
    assert np.load(tmp_path / "out.npz")["y"].tolist() == [0, 3, 0, 0, 0, 1.5] + [0] * (2**14 - 6)


def test_long_rule_is_parsed_in_bounded_memory(tmp_path):
    rule = "Sum(" + "x," * 30_000 + "x) => y"
    process_result = run_with_memory_limit(tmp_path, "rewrite fine.onnx --rules {} -o out.onnx", "rules", rule)
    assert '"y" does not appear' in process_result.stderr


def test_brackets_in_json_string_do_not_count_as_nesting(tmp_path):
    entry = {"node": '\\"' + "[" * 300, "reason": "none"}
    process_result = run_with_memory_limit(
        tmp_path, "check fine.onnx --accept {}", "a.json", json.dumps({"accepted": [entry]})
    )
    assert process_result.returncode == 0, process_result.stderr
