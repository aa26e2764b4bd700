"""Seeded random graphs against ONNX Runtime. differential.py runs a configurable number of graphs."""

from differential import verify_graphs
from random_attention import ATTENTION_OPERATORS
from random_contrib_operators import CONTRIB_OPERATORS
from random_graphs import NODE_GENERATORS


def test_random_graphs_have_no_unexplained_mismatch():
    """The excluded operators have their own tests, because ONNX Runtime lacks a CPU kernel for many of them."""
    op_types = [op_type for op_type in NODE_GENERATORS if op_type not in {*ATTENTION_OPERATORS, *CONTRIB_OPERATORS}]
    outcomes, failures = verify_graphs(range(400), op_types=op_types)
    assert not failures
    assert sum(outcome == "Agrees with ONNX Runtime" for _, outcome in outcomes) > 0.9 * len(outcomes)
