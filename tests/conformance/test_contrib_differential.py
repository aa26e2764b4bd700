"""Seeded random graphs of ONNX Runtime's quantised, fused and blocked operators. differential.py runs more."""

from differential import verify_graphs
from random_contrib_operators import CONTRIB_OPERATORS


def test_random_contrib_graphs_have_no_unexplained_mismatch():
    outcomes, failures = verify_graphs(range(80), op_types=CONTRIB_OPERATORS)
    assert not failures
    checked_operators = {".".join(operator) for operator, outcome in outcomes if outcome.startswith("Agrees")}
    assert checked_operators == set(CONTRIB_OPERATORS)
