#include "report/terminal.h"

#include <gmock/gmock.h>

#include <limits>

#include "report_fixtures.h"

namespace tensorblame {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

// Prepends a newline, so that the expected raw string literal can start on its own line.
std::string render_snapshot(const Report& report) { return '\n' + render_text(report); }

TEST(Terminal, RendersDefectReport) {
  Report report = make_example_report(Verdict::defect, 0.87);
  report.outputs[1].scores = {.top1 = 0.25, .kl_divergence = 1.234, .centred_error = 0.91};
  report.samples.push_back({{{"input_ids", "int64", {2, 9}, "token ids below 512"}}});
  report.findings = {make_example_finding(),
                     {.cause = Cause::weights,
                      .op_type = "MatMul",
                      .summary = "This weight is the transpose of the reference's.",
                      .place = {{"proj", "bias"}},
                      .damage = 0.042,
                      .sample = 1}};
  report.notes = {"The candidate scales the query, and the reference the scores."};
  EXPECT_EQ(render_snapshot(report), R"(
defect   output "logits" differs by 87% (rounding explains 0.1%)
         top-1 agreement 25%, KL divergence 1.2, centred error 91%

1. graph     Softmax "node_softmax"   layers.0.self_attn, and 23 more locations
   The reference adds a mask before this Softmax; the candidate does not.
   Its input matches the reference. Its output is off by up to 0.999.
   Output error with only this fault: 87%.

2. weights   MatMul "proj"
   This weight is the transpose of the reference's.
   Also involved: "bias".
   Output error with only this fault: 4.2%. First reproduced on sample 2.

Notes
 - The candidate scales the query, and the reference the scores.

Sample 1: input_ids 1x4 (token ids below 512)
Sample 2: input_ids 2x9 (token ids below 512)
1,204 of 1,228 tensors paired.   Seed 7.   Simulated: no runtime ran.
)");
}

TEST(Terminal, RendersRoundingReportWithSelectedTensorAndFailedGate) {
  Report report = make_example_report(Verdict::rounding, 0.0008);
  report.error_shares = {{"weights", 0.62}, {"MatMul", 0.31}, {"Add", 0.066}, {"Mul", 0.004}};
  report.tensors = {make_example_comparison("val_7", 0.0008)};
  report.tensors[0].reference_name = "/norm/output";
  report.gate_failures = {"logits: 8 of 2,048 elements exceed the tolerance"};
  EXPECT_EQ(render_snapshot(report), R"(
rounding   output "logits" differs by 0.08% (rounding explains 0.1%)

Rounding error by source
    62%  weights
    31%  MatMul
   6.6%  Add

"val_7" against "/norm/output"   float16 [1, 4, 512], the reference float32
   error  max abs  max rel  max ULPs  SQNR     PCC       cosine
   0.08%  0.0125   14.2     25.5      61.9 dB  0.999999  0.999999
   below     1e-6  1e-5  1e-4   1e-3  0.01  0.1  1  10  1e6  beyond
   abs diff     3     5   300  1,700    39    1  .   .    .       .
   rel diff     3     .    45  1,800   180   15  3   1    1       .
   2,040 of 2,048 match at rtol 0.001, atol 0.001; worst element at [0, 3, 17]: got 1.5, expected 1.5125

Gate failed
 - logits: 8 of 2,048 elements exceed the tolerance

Inputs: input_ids 1x4 (token ids below 512)
1,204 of 1,228 tensors paired.   Seed 7.   Simulated: no runtime ran.
)");
}

TEST(Terminal, RendersRuntimeCheckOfQuantisedModel) {
  Report report = make_example_report(Verdict::rounding, 0.021);
  report.command = Command::check;
  report.candidate.runtime = "onnxruntime 1.24.2";
  report.outputs[1].needed_tolerance = 0.00411;
  report.outputs[1].rounding_floor = 0.03;
  report.model_error = 0.02;
  report.layer_shares = {
      {"fc1", "MatMul", 0.8, {"w1"}, 0.018}, {"stem", "Conv", 0.199, {}, 0.009}, {"fc2", "MatMul", 0.001}};
  report.checked_nodes = 412;
  report.unchecked_nodes = 4;
  EXPECT_EQ(render_snapshot(report), R"(
rounding   output "logits" differs from its exact value by 2.1% (rounding explains 3%)
           the model's own rounding or quantisation error is 2%, independent of onnxruntime 1.24.2

Every checked node is within its rounding error bound. 16 of 4,096 elements are outside rtol 0.001, atol 0.001. Every
element matches at rtol = atol = 0.0042.

Quantisation error by layer
   share  isolated error  operator  node    weight
     80%            1.8%  MatMul    "fc1"   "w1"
     20%            0.9%  Conv      "stem"

Inputs: input_ids 1x4 (token ids below 512)
412 of 416 nodes checked.   Seed 7.   Observed: onnxruntime 1.24.2.
)");
}

TEST(Terminal, ReportsWhichModelIsSimulated) {
  Report report = make_example_report(Verdict::rounding, 0.001);
  report.candidate.runtime = "iree";
  EXPECT_THAT(render_text(report), HasSubstr("Reference: simulated.   Candidate: iree."));
}

TEST(Terminal, RendersInconclusiveReportWithoutOutputs) {
  const Report report{.unchecked = {"b.onnx: Warp \"warp\" is not supported"}};
  EXPECT_EQ(render_snapshot(report), R"(
inconclusive   no outputs could be compared

Not checked
 - b.onnx: Warp "warp" is not supported

0 of 0 tensors paired.   Seed 0.   Simulated: no runtime ran.
)");
}

TEST(Terminal, RendersIdenticalReport) {
  EXPECT_THAT(render_text(make_example_report(Verdict::identical, 0)),
              StartsWith("identical   the outputs are bitwise equal\n\nInputs:"));
}

TEST(Terminal, RanksNonFiniteOutputFirst) {
  Report report = make_example_report(Verdict::precision, 0.5);
  report.outputs[0].statistics.unequal_nonfinite = report.outputs[0].statistics.actual_nans = 1024;
  report.findings = {{.cause = Cause::precision,
                      .op_type = "Pow",
                      .place = {{"square"}},
                      .in_reference = true,
                      .damage = std::numeric_limits<double>::infinity()}};
  EXPECT_THAT(render_snapshot(report), StartsWith(R"(
precision   output "hidden" differs by NaN or infinity in 1,024 of 2,048 elements

1. precision   Pow "square" in the reference
   Output error with only this fault: not finite.
)"));
}

TEST(Terminal, DoesNotRoundAgreementUpTo100Percent) {
  Report report = make_example_report(Verdict::rounding, 0.001);
  report.outputs[1].scores = {.top1 = 0.99999};
  EXPECT_THAT(render_text(report), HasSubstr("top-1 agreement 99.99%"));
}

TEST(Terminal, ReportsOmittedItemCounts) {
  Report report = make_example_report(Verdict::defect, 0.87);
  report.findings.assign(12, make_example_finding());
  report.notes.assign(8, "a note");
  const std::string text = render_text(report);
  EXPECT_THAT(text, HasSubstr("\n5. graph"));
  EXPECT_THAT(text, Not(HasSubstr("\n6. graph")));
  EXPECT_THAT(text, HasSubstr("... and 7 more findings"));
  EXPECT_THAT(text, HasSubstr(" - a note\n   ... and 3 more\n"));
}

TEST(Terminal, EscapesAllModelStrings) {
  const std::string name = "\033[2J\a";
  Report report = make_example_report(Verdict::defect, 0.87);
  report.outputs = report.tensors = {make_example_comparison(name, 1)};
  report.findings = {{.op_type = name, .summary = name, .evidence = name, .place = {{name, name}, {name}, name}}};
  report.notes = report.unchecked = report.gate_failures = {name};
  report.error_shares = {{name, 1}};
  report.samples = {{{{name, "int64", {1}, name}}}};
  const std::string text = render_text(report);
  EXPECT_EQ(text.find_first_of("\033\a"), std::string::npos);
  EXPECT_THAT(text, HasSubstr(R"("\x1b[2J\x07" differs by 100%)"));
}

TEST(Terminal, ColourOnlyAddsEscapeCodes) {
  Report report = make_example_report(Verdict::defect, 0.87);
  report.findings = {make_example_finding()};
  std::string text = render_text(report, {.colour = true, .width = 50});
  EXPECT_THAT(text, StartsWith("\033[1;31mdefect\033[0m"));
  for (size_t start = 0; (start = text.find('\033')) != std::string::npos;) {
    text.erase(start, text.find('m', start) - start + 1);
  }
  EXPECT_EQ(text, render_text(report, {.width = 50}));
}

TEST(Terminal, RendersInspection) {
  const Inspection inspection{
      .model = {"model.onnx", "ONNX, opset 17", 1213},
      .subgraph_count = 2,
      .inputs = {{"input_ids", DType::i64, {{{.symbol = "batch"}, {.size = 512}}}}, {"x", DType::f32, {{{}, {}}}}},
      .outputs = {{"logits"}},
      .operators = {{"Add", 1200}, {"MatMul", 8}, {"Warp", 4}, {"If", 1}},
      .weights = {{DType::f16, 12, 1 << 20, 2 << 20}, {DType::i64, 3, 7, 56}},
      .unsupported = {{"Warp", "unknown operator", {"a", "b", "c", "d"}}}};
  EXPECT_EQ('\n' + render_text(inspection, {.width = 80}), R"(
model.onnx
   ONNX, opset 17; 1,213 nodes, including those in 2 subgraphs

Inputs
   input_ids  int64    [batch, 512]
   x          float32  [?, ?]

Outputs
   logits  ?  any shape

Operators
   1,200  Add       4  Warp
       8  MatMul    1  If

Weights and constants
            tensors   elements     size
   float16       12  1,048,576  2.0 MiB
   int64          3          7     56 B

Unsupported
 - Warp "a", "b", "c" and 1 more: unknown operator
)");
}

}  // namespace
}  // namespace tensorblame
