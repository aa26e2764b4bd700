#include "analysis/mixed_precision/correction_report.h"

#include <algorithm>
#include <cmath>

#include "analysis/core/tensor_comparison.h"
#include "analysis/mixed_precision/diagnostics.h"
#include "numerics/error_limits.h"

namespace tensorblame {
namespace {

// Returns the maximum of `get_value` over the samples of output `name`, or nullopt if it was not compared.
template <class Getter>
std::optional<double> find_output_maximum(const Report& report, const std::string& name, Getter get_value) {
  std::optional<double> maximum;
  for (const TensorComparison& output : report.outputs) {
    if (output.name == name) maximum = std::max(maximum.value_or(0), get_value(output));
  }
  return maximum;
}

std::vector<RepairedOutput> list_corrected_outputs(const Graph& model, const Report& before, const Report& after) {
  const auto get_rounding_error = [](const TensorComparison& output) { return output.rounding_floor.value_or(0); };
  std::vector<RepairedOutput> outputs;
  for (const ValueId id : model.outputs) {
    const std::string& name = model.values[id].name;
    const std::optional<double> error = find_output_maximum(after, name, get_reported_error);
    if (!error && !after.outputs.empty()) continue;
    outputs.push_back(
        {name, compute_error_limits({find_output_maximum(after, name, get_rounding_error).value_or(0)}).front(),
         find_output_maximum(before, name, get_reported_error).value_or(HUGE_VAL), error.value_or(HUGE_VAL)});
  }
  return outputs;
}

}  // namespace

FixReport make_correction_report(const Graph& model, const CorrectionHistory& history, const Report& after) {
  const bool is_verified = after.verdict == Verdict::identical || after.verdict == Verdict::rounding;
  FixReport report{.outcome = is_verified ? FixReport::Outcome::repaired : FixReport::Outcome::infeasible,
                   .model = history.before.candidate,
                   .reference = history.before.reference,
                   .precision = "unchanged",
                   .is_verified = is_verified,
                   .corrected_findings = history.findings,
                   .outputs = list_corrected_outputs(model, history.before, after),
                   .run_count = history.round_count + 1,
                   .seed = after.seed,
                   .samples = after.samples};
  for (const Finding& finding : after.findings) {
    report.diagnostics.notes.push_back(diagnostics::kFindingAfterCorrection(
        finding.op_type, finding.place.nodes.front(), finding.diagnostics.summary));
  }
  if (after.verdict == Verdict::inconclusive) {
    for (const Diagnostic& reason : after.diagnostics.unchecked)
      report.diagnostics.notes.push_back(diagnostics::kCorrectionUnverified({reason}));
  }
  return report;
}

FixReport merge_precision_repair(const FixReport& correction, FixReport repair) {
  repair.model = correction.model;
  repair.corrected_findings = correction.corrected_findings;
  repair.run_count += correction.run_count;
  if (repair.outcome == FixReport::Outcome::within_budget) repair.outcome = FixReport::Outcome::repaired;
  for (RepairedOutput& output : repair.outputs) {
    const auto original = std::ranges::find(correction.outputs, output.name, &RepairedOutput::name);
    if (original != correction.outputs.end()) output.error_before = original->error_before;
  }
  return repair;
}

}  // namespace tensorblame
