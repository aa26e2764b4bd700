"""Seeded random graphs of ONNX Runtime's attention operators. differential.py --operators runs a larger number."""

from differential import verify_graphs
from random_attention import ATTENTION_OPERATORS


def test_random_attention_graphs_have_no_unexplained_mismatch():
    outcomes, failures = verify_graphs(range(80), op_types=ATTENTION_OPERATORS)
    assert not failures
    checked_operators = {
        op_type.rpartition(".")[2] for (_, op_type), outcome in outcomes if outcome.startswith("Agrees")
    }
    assert checked_operators == {op_type.rpartition(".")[2] for op_type in ATTENTION_OPERATORS}
