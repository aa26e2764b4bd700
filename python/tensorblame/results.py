"""The results of the commands. docs/report.md describes their fields."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ._result import HtmlResult, Result

Verdict = Literal["identical", "rounding", "precision", "defect", "inconclusive"]
Cause = Literal["graph", "weights", "precision", "runtime"]


@dataclass
class Diagnostic:
    """A report message as structured data. docs/diagnostics.md lists the codes and their fields.

    Each `diagnostics` attribute has the data from which the text attributes of the same names were rendered. It is None
    in a stored report that has only text.
    """

    code: str
    fields: dict[str, Any]
    """The values as they are in the JSON; a nested diagnostic is a dict."""


@dataclass
class FindingDiagnostics:
    summary: list[Diagnostic]
    evidence: list[Diagnostic]


@dataclass
class ReportDiagnostics:
    notes: list[Diagnostic]
    unchecked: list[Diagnostic]
    gate_failures: list[Diagnostic]
    stale_acceptances: list[Diagnostic]


@dataclass
class VariationDiagnostics:
    detail: list[Diagnostic]


@dataclass
class OpsDiagnostics:
    notes: list[Diagnostic]
    unchecked: list[Diagnostic]


@dataclass
class SuiteModelDiagnostics:
    unchecked: list[Diagnostic]
    gate_failures: list[Diagnostic]


@dataclass
class SuiteGroupDiagnostics:
    title: list[Diagnostic]
    evidence: list[Diagnostic]


@dataclass
class NoteDiagnostics:
    notes: list[Diagnostic]


@dataclass
class ReasonDiagnostics:
    reason: list[Diagnostic]


@dataclass
class Model:
    path: str
    format: str
    nodes: int
    runtime: str | None


@dataclass
class Input:
    name: str
    dtype: str
    shape: list[int]
    source: str


@dataclass
class Sample:
    inputs: list[Input]


@dataclass
class Place:
    nodes: list[str]
    reference_nodes: list[str]
    scope: str
    line: str


@dataclass
class Finding(Place):
    cause: Cause | None
    op_type: str
    summary: str
    evidence: str
    damage: float
    in_reference: bool
    sample: int
    repeats: list[Place]
    accepted: str | None
    code: str | None = None
    diagnostics: FindingDiagnostics | None = None


@dataclass
class Histogram:
    counts: list[int]
    edges: list[float]
    beyond: int


@dataclass
class Scores:
    top1: float
    kl_divergence: float
    centred_error: float


@dataclass
class Position:
    expected_token: int
    actual_token: int
    near_tie: bool
    kl_divergence: float
    centred_error: float


@dataclass
class Logits:
    outputs: list[int]
    positions: int
    top1: float
    kl_divergence: float
    first_divergent_position: int | None


@dataclass
class Comparison:
    name: str
    reference_name: str
    sample: int
    shape: list[int]
    expected_dtype: str
    actual_dtype: str
    relative_error: float
    rounding_floor: float | None
    needed_tolerance: float | None
    centred_error: float
    max_abs_diff: float
    max_rel_diff: float
    mean_abs_diff: float
    max_ulps: float
    sqnr_db: float
    pcc: float | None
    cosine: float | None
    count: int
    equal: int
    matching: int
    rtol: float
    atol: float
    expected_nans: int
    actual_nans: int
    expected_infinities: int
    actual_infinities: int
    unequal_nonfinite: int
    worst_index: list[int]
    worst_expected: float
    worst_actual: float
    abs_diff_hist: Histogram
    rel_diff_hist: Histogram
    scores: Scores | None
    output_error: float | None = None
    positions: list[Position] = field(default_factory=list)


@dataclass
class ErrorShare:
    op_type: str
    share: float


@dataclass
class LayerShare:
    node: str
    op_type: str
    share: float
    error: float
    weights: list[str]


@dataclass
class Headroom:
    node: str
    op_type: str
    dtype: str
    inner: str | None
    largest: float
    headroom: float
    overflowed: int
    underflowed: int


@dataclass
class Gate:
    rtol: float | None
    atol: float | None
    min_pcc: float | None


@dataclass
class Diagnosis:
    """The fields of a Report, which are also part of the result of `rewrite`."""

    command: Literal["diff", "check", "compare"]
    verdict: Verdict
    simulated: bool
    reference: Model | None
    candidate: Model
    findings: list[Finding]
    notes: list[str]
    unchecked: list[str]
    error_shares: list[ErrorShare]
    layer_shares: list[LayerShare]
    headroom: list[Headroom]
    model_error: float | None
    gate: Gate
    gate_failures: list[str]
    stale_acceptances: list[str]
    paired_tensors: int
    computed_tensors: int
    checked_nodes: int
    unchecked_nodes: int
    seed: int
    samples: list[Sample]
    outputs: list[Comparison]
    tensors: list[Comparison]
    diagnostics: ReportDiagnostics | None = None
    logits: Logits | None = None


@dataclass(repr=False)
class Report(HtmlResult, Diagnosis):
    """The result of diff, check and compare."""


@dataclass
class Port:
    name: str
    dtype: str | None
    shape: list[int | str | None] | None


@dataclass
class OperatorCount:
    op_type: str
    count: int


@dataclass
class Weights:
    dtype: str
    tensors: int
    elements: int
    bytes: int


@dataclass
class Encoding:
    name: str
    tensors: int
    elements: int
    bytes: int
    pruned: int


@dataclass
class UnsupportedNodes:
    op_type: str
    reason: str
    nodes: list[str]


@dataclass(repr=False)
class Inspection(Result):
    model: Model
    subgraphs: int
    inputs: list[Port]
    outputs: list[Port]
    operators: list[OperatorCount]
    weights: list[Weights]
    encodings: list[Encoding]
    notes: list[str]
    unsupported: list[UnsupportedNodes]


@dataclass
class Variation:
    signature: str
    arguments: list[str]
    count: int
    node: str | None
    scope: str | None
    line: str | None
    status: str
    isolated: str
    pcc: float | None
    host_copies: int | None
    error: float | None
    max_abs_diff: float | None
    verdict: Verdict
    detail: str | None
    failure: int | None
    diagnostics: VariationDiagnostics | None = None


@dataclass
class Operator:
    op_type: str
    verdict: Verdict
    input_variations: int
    converted: int
    removed: int
    fallback: int
    completed: str
    score: float
    variations: list[Variation]


@dataclass(repr=False)
class OpsReport(HtmlResult):
    verdict: Verdict
    simulated: bool
    source: Model
    dtype: str
    operands: Literal["real", "random"]
    seed: int
    notes: list[str]
    unchecked: list[str]
    operators: list[Operator]
    diagnostics: OpsDiagnostics | None = None


@dataclass
class Matching:
    class_: str
    matching: int
    count: int
    rtol: float
    atol: float
    line: str


@dataclass
class SuiteModel:
    name: str
    verdict: Verdict
    passed: bool
    path: str | None
    groups: list[int]
    matching: Matching | None
    needed_tolerance: float | None
    findings: list[Finding]
    unchecked: list[str]
    gate_failures: list[str]
    seconds: float
    analysis_seconds: float
    reused: bool
    diagnostics: SuiteModelDiagnostics | None = None


@dataclass
class SuiteGroup:
    summary: str
    title: str
    kind: str
    op_type: str | None
    conditions: list[str]
    evidence: list[str]
    needed_tolerance: float | None
    example: str
    reproducer: str | None
    models: list[str]
    diagnostics: SuiteGroupDiagnostics | None = None


@dataclass
class SuiteChange:
    name: str
    kind: str
    before: str
    after: str


@dataclass(repr=False)
class SuiteReport(HtmlResult):
    verdict: Verdict
    runtimes: list[str]
    notes: list[str]
    baseline: str | None
    changes: list[SuiteChange]
    groups: list[SuiteGroup]
    models: list[SuiteModel]
    diagnostics: NoteDiagnostics | None = None


@dataclass
class Node:
    name: str
    op_type: str
    scope: str


@dataclass
class KeptRegion:
    nodes: list[Node]
    reason: str
    error_without: float | None
    diagnostics: ReasonDiagnostics | None = None


@dataclass
class LeftNodes:
    reason: str
    nodes: list[Node]
    diagnostics: ReasonDiagnostics | None = None


@dataclass
class RepairedOutput:
    name: str
    budget: float
    before: float
    after: float


@dataclass(repr=False)
class FixReport(Result):
    outcome: Literal["repaired", "unharmed", "impossible"]
    model: Model
    reference: Model | None
    precision: str
    output: str | None
    verified: bool
    outputs: list[RepairedOutput]
    regions: list[KeptRegion]
    left: list[LeftNodes]
    notes: list[str]
    runs: int
    seed: int
    samples: list[Sample]
    diagnostics: NoteDiagnostics | None = None
    corrected: list[Finding] = field(default_factory=list)


@dataclass
class RewrittenPlace:
    nodes: list[Node]
    inside: str


@dataclass
class Rule:
    rule: str
    places: list[RewrittenPlace]


@dataclass(repr=False)
class RewriteReport(Result):
    model: str
    output: str | None
    rules: list[Rule]
    diff: Diagnosis | None
