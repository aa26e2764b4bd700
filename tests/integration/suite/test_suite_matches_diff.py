"""`suite` must report the same findings for a model pair as `diff`."""

import numpy as np
import onnx
import pytest
from support.harness import run_for_report
from support.pt2_archives import TensorName, make_archive_entries, make_node, make_tensor_meta, write_archive

SHAPE = [1, 2, 8, 16]
INPUT_NAMES = ("query", "key", "value")


def write_fused_reference(path):
    attention = make_node(
        "aten.scaled_dot_product_attention.default",
        "y",
        is_causal=True,
        **{name: TensorName(name) for name in INPUT_NAMES},
    )
    return write_archive(
        path, make_archive_entries({name: make_tensor_meta(SHAPE) for name in INPUT_NAMES}, [attention], ["y"])
    )


def write_decomposed_candidate(path, *, has_mask):
    inputs = ", ".join(f"float{SHAPE} {name}" for name in INPUT_NAMES)
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]>
        graph ({inputs}) => (float{SHAPE} y) <float scale = {{0.5}}> {{
            scaled_query = Mul(query, scale)
            transposed_key = Transpose<perm = [0, 1, 3, 2]>(key)
            scaled_key = Mul(transposed_key, scale)
            scores = MatMul(scaled_query, scaled_key)
            {"masked_scores = Add(scores, mask)" if has_mask else ""}
            softmax = Softmax<axis = -1>({"masked_scores" if has_mask else "scores"})
            y = MatMul(softmax, value)
        }}""")
    mask = np.triu(np.full((SHAPE[2], SHAPE[2]), -np.inf, np.float32), 1)
    model.graph.initializer.extend([onnx.numpy_helper.from_array(mask, "mask")] if has_mask else [])
    onnx.save(model, path)
    return path


def summarise_findings(report):
    return [
        [finding[key] for key in ("cause", "nodes", "reference_nodes", "code", "summary")]
        for finding in report["findings"]
    ]


@pytest.mark.parametrize(("has_mask", "expected_nodes"), [(True, []), (False, [["softmax"]])])
def test_suite_decomposes_fused_attention_like_diff(tmp_path, has_mask, expected_nodes):
    (pair_directory := tmp_path / "pair").mkdir()
    reference = write_fused_reference(pair_directory / "reference.pt2")
    candidate = write_decomposed_candidate(pair_directory / "candidate.onnx", has_mask=has_mask)

    diff_report = run_for_report(tmp_path, "diff", reference, candidate)
    suite_report = run_for_report(tmp_path, "suite", pair_directory, "--store", tmp_path / "store")

    [suite_model] = suite_report["models"]
    assert diff_report["unchecked"] == []
    assert [finding["nodes"] for finding in diff_report["findings"]] == expected_nodes
    assert summarise_findings(suite_model) == summarise_findings(diff_report)
    assert (suite_model["verdict"], suite_report["status"]) == (diff_report["verdict"], diff_report["status"])
