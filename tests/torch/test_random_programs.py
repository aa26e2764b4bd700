"""Runs the first seeds of random_programs.py and mixed_types.py."""

import mixed_types
from random_programs import generate_outcomes


def test_random_programs_match_pytorch(tmp_path):
    matches = list(generate_outcomes(range(120), tmp_path))
    assert not [f"{message}\n{chain}" for chain, outcome, message in matches if outcome == "disagrees"]
    assert sum(outcome == "agrees" for _, outcome, _ in matches) >= 0.9 * len(matches)


def test_mixed_type_operands_match_pytorch(tmp_path):
    outcomes = list(mixed_types.generate_outcomes(range(100), tmp_path))
    assert not [f"graph {graph.seed}: {message}" for graph, outcome, message in outcomes if outcome == "disagrees"]
