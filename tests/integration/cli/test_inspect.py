"""`inspect`: model summaries and the operator list."""

import json

from support.harness import run_tensorblame, save_model
from support.models import parse_graph


def test_invalid_utf8_name_produces_valid_json(work_directory):
    model = parse_graph("(float[2] MARK) => (float[2] y) { y = Exp(MARK) }")
    (work_directory / "b.onnx").write_bytes(model.SerializeToString().replace(b"MARK", b"a\xff\x1bb"))
    assert json.loads(run_tensorblame("inspect", "b.onnx", "--json", "-").stdout)["inputs"][0]["name"] == "a\ufffd\x1bb"


def test_inspect_counts_nodes_in_subgraphs(work_directory):
    model = parse_graph("""(float[n, 2] x, bool c) => (float[?, 2] y) <float[2] w = {1, 2}, int64[1] axes = {0}> {
        t = Add(x, w)
        y = If(c) <then_branch = a () => (float[n, 2] p) <float[2] v = {3, 4}> { p = Add(t, v) },
                   else_branch = b () => (float[n, 2] q) { q = acme.Warp(t, axes) }>
    }""")
    process_result = run_tensorblame("inspect", save_model(work_directory, "b.onnx", model), "--json", "out.json")
    report = json.loads((work_directory / "out.json").read_text())
    assert process_result.returncode == 0
    assert (report["model"]["nodes"], report["subgraphs"]) == (4, 2)
    assert report["inputs"] == [
        {"name": "x", "dtype": "float32", "shape": ["n", 2]},
        {"name": "c", "dtype": "bool", "shape": []},
    ]
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": [None, 2]}]
    assert [(entry["op_type"], entry["count"]) for entry in report["operators"]] == [("Add", 2), ("If", 1), ("Warp", 1)]
    assert report["weights"] == [
        {"dtype": "float32", "tensors": 2, "elements": 4, "bytes": 16},
        {"dtype": "int64", "tensors": 1, "elements": 1, "bytes": 8},
    ]
    [warp] = report["unsupported"]
    assert (warp["op_type"], warp["nodes"]) == ("Warp", ["q"])
    assert "acme" in warp["reason"]
    assert 'Unsupported\n - Warp "q": ' in process_result.stdout


def test_inspect_lists_each_supported_operator_once():
    operators = json.loads(run_tensorblame("inspect", "--operators", "--json", "-").stdout)["operators"]
    names = [(entry["domain"], entry["op_type"]) for entry in operators]
    assert names.count(("ai.onnx", "Softmax")) == 1
    assert {name for _, name in names} <= set(run_tensorblame("inspect", "--operators").stdout.split())
