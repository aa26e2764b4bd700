#pragma once

#include "driver/option_table.h"

// The --help text of the program and of each command. The help of each option is in driver/option_table.cpp.
namespace tensorblame::cli {

inline constexpr const char* kProgramExamples = R"(Examples:
  tensorblame demo
  tensorblame diff model.onnx model_fp16.onnx
  tensorblame check model.onnx --runtime onnxruntime
  tensorblame diff --help

Exit status:
  0  identical, or only rounding     1  a defect, lost precision or a failed gate
  2  bad usage or unreadable input   3  inconclusive, or an unsupported operator)";

inline constexpr const char* kDiffExamples = R"(Examples:
  tensorblame diff model.onnx model_fp16.onnx
  tensorblame diff a.onnx b.onnx --inputs batch.npz --html report.html
  tensorblame diff a.onnx b.onnx --shape input_ids=1x512 --at LayerNormalization
  tensorblame diff whole.onnx chunk.onnx --from hidden_4=x --to hidden_8=y)";

inline constexpr const char* kCheckExamples = R"(Examples:
  tensorblame check model.onnx --runtime onnxruntime --repro bug
  tensorblame check model.onnx --runtime openvino:device=CPU,precision=f32
  tensorblame check model.onnx --inputs inputs.npz --trace dump.npz)";

inline constexpr const char* kCompareExamples = R"(Examples:
  tensorblame compare expected.npz actual.safetensors --rtol 1e-3 --atol 1e-3
  tensorblame compare golden_output.0.bin output.0.bin --model model.onnx
  tensorblame compare results.json#onnxrt results.json#trt)";

inline constexpr const char* kOpsExamples = R"(Examples:
  tensorblame ops model.onnx --runtime onnxruntime --markdown variations.md
  tensorblame ops model.pt2 --runtime torch:backend=inductor --dtype bfloat16
  tensorblame ops input_variations.md --runtime torch:backend=mine.py:compile --repro bugs)";

inline constexpr const char* kSuiteExamples = R"(Examples:
  tensorblame suite models --runtime iree --markdown triage.md --repro bugs
  tensorblame suite test-run --json tonight.json --baseline yesterday.json --only-regressions
  tensorblame suite nightly.log)";

inline constexpr const char* kRunExamples = R"(Examples:
  tensorblame run model.onnx --inputs input_ids=ids.npy -o out.npz
  tensorblame run model.onnx --exact --all -o trace.npz)";

inline constexpr const char* kFixExamples = R"(Examples:
  tensorblame fix model.onnx --precision fp16 --inputs first.npz --inputs second.npz -o mixed.onnx
  tensorblame fix model_int8.onnx --reference model.onnx --budget 0.02 -o repaired.onnx
  tensorblame fix model.mlpackage -o keep.py)";

inline constexpr const char* kRewriteExamples = R"x(Examples:
  tensorblame rewrite model.onnx --rule 'Pow(x, 2) => Mul(x, x)' -o changed.onnx
  tensorblame rewrite model.onnx --rules rules.txt -o changed.onnx)x";

inline constexpr const char* kInspectExamples = R"(Examples:
  tensorblame inspect model.onnx
  tensorblame inspect --operators)";

inline constexpr const char* kReportExamples = R"(Examples:
  tensorblame report report.json --html report.html
  tensorblame report report.json --markdown -)";

inline constexpr const char* kDemoExamples = R"(Examples:
  tensorblame demo
  tensorblame demo --keep models --html report.html)";

struct CommandHelp {
  driver::CommandId command;
  const char* summary = "";
  const char* examples = "";

  bool is_hidden() const { return *summary == '\0'; }
};

// In the order of --help. Only a suite starts the hidden commands.
inline constexpr CommandHelp kCommandHelp[] = {
    {driver::CommandId::diff, "Report whether two models differ, which operator is to blame and why", kDiffExamples},
    {driver::CommandId::check, "Verify that a runtime or a device computes what a model specifies", kCheckExamples},
    {driver::CommandId::compare, "Measure how two tensor files or directories differ", kCompareExamples},
    {driver::CommandId::ops, "Test each variation of each operator in isolation, against exact arithmetic",
     kOpsExamples},
    {driver::CommandId::suite, "Check many models, and group the failures by cause", kSuiteExamples},
    {driver::CommandId::run, "Run a model, rounding each result to its declared type", kRunExamples},
    {driver::CommandId::fix, "Keep the fewest nodes in higher precision, so that a model works", kFixExamples},
    {driver::CommandId::rewrite, "Apply rules to an ONNX graph, and diff the result against it", kRewriteExamples},
    {driver::CommandId::inspect, "Show a model's interface, operators, weights and unsupported nodes",
     kInspectExamples},
    {driver::CommandId::report, "Render a stored JSON report in any format", kReportExamples},
    {driver::CommandId::demo, "Run diff on a small built-in pair of models with one fault", kDemoExamples},
    {driver::CommandId::suite_job},
    {driver::CommandId::suite_worker},
};

}  // namespace tensorblame::cli
