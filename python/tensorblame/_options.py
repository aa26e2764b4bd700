"""The keyword arguments of the commands. Each matches a command-line option, with `-` replaced by `_`."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict

FilePath: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | list[str]


class ThreadOptions(TypedDict, total=False):
    threads: int


class InputOptions(ThreadOptions, total=False):
    shape: Mapping[str, int | Sequence[int]]
    seed: int


class GateOptions(ThreadOptions, total=False):
    rtol: float
    atol: float
    min_pcc: float


class JsonOptions(TypedDict, total=False):
    json: FilePath


class ReportOptions(JsonOptions, total=False):
    html: FilePath
    markdown: FilePath


class TabularReportOptions(ReportOptions, total=False):
    junit: FilePath
    csv: FilePath


class PromptOptions(TypedDict, total=False):
    prompt: str
    prompt_file: FilePath
    decode_steps: int
    image: FilePath
    audio: FilePath
    trust_remote_code: bool
    python: FilePath
    timeout: float


class RecordingOptions(PromptOptions, total=False):
    save_recording: FilePath


class RuntimeOptions(PromptOptions, total=False):
    runtime: FilePath
    repro: FilePath


class RunOptions(InputOptions, RecordingOptions, total=False):
    exact: bool
    all: bool
    accumulate: Literal["fp32", "fp16"]


class AnalysisOptions(InputOptions, RecordingOptions, GateOptions, RuntimeOptions, ReportOptions, total=False):
    junit: FilePath
    accumulate: Literal["fp32", "fp16"]
    accept: FilePath


class DiffOptions(AnalysisOptions, total=False):
    reference_runtime: FilePath
    pair: Names | Mapping[str, str]
    at: Names
    from_: Names
    to: Names
    layers: str
    mask: str
    no_search: bool
    save_inputs: FilePath


class CheckOptions(AnalysisOptions, total=False):
    precision: Literal["fp16", "bf16"]


class CompareOptions(GateOptions, ReportOptions, total=False):
    model: FilePath
    dtype: str
    shape: str


class OpsOptions(InputOptions, RecordingOptions, RuntimeOptions, TabularReportOptions, total=False):
    random: bool
    dtype: str


class SuiteOptions(GateOptions, RuntimeOptions, TabularReportOptions, total=False):
    reference_runtime: FilePath
    seed: int
    no_search: bool
    jobs: int
    model_timeout: float
    memory: float
    no_fork: bool
    scheduler: str
    store: FilePath
    rerun: bool
    reuse: bool
    baseline: FilePath
    only_regressions: bool


class FixOptions(InputOptions, RecordingOptions, JsonOptions, total=False):
    precision: Literal["fp16", "bf16"]
    budget: float
    headroom: float
    no_variations: bool


class RewriteOptions(InputOptions, GateOptions, JsonOptions, total=False):
    rule: Names
    rules: FilePath
    no_search: bool
