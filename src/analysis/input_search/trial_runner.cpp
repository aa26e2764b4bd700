#include "analysis/input_search/trial_runner.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "analysis/core/model_instance.h"
#include "analysis/input_search/diagnostics.h"
#include "analysis/input_search/probe_samples.h"
#include "analysis/inputs/diagnostics.h"
#include "numerics/input_search_limits.h"
#include "numerics/scaled_distance.h"
#include "tensorblame/error.h"

namespace tensorblame::input_search {
namespace {

// The code of a diagnostic of analysis/pipelines, which depends on this library.
constexpr std::string_view kResizedOutputCode = "compared_output_shape_mismatch";

bool is_padding_probe(ProbeKind kind) { return kind == ProbeKind::left_padding || kind == ProbeKind::right_padding; }

// The number formats are judged on the given samples, since a searched input can be far from those that a model was
// calibrated for. Padding changes no magnitude, so a NaN that it causes counts. The error of an output
// with the wrong element count is infinite without any overflow.
bool counts_on_searched_input(const Finding& finding, ProbeKind kind, bool has_resized_output) {
  const bool is_finite = std::isfinite(finding.damage);
  if (finding.cause == Cause::precision) return is_padding_probe(kind) && !is_finite && !finding.in_reference;
  if (kind == ProbeKind::empty_sequence) return !is_finite;
  return is_finite ? finding.damage >= kMinSignificantRelativeError : kind != ProbeKind::large || has_resized_output;
}

bool has_padding_note(const Report& report, const Finding& finding) {
  return std::isfinite(finding.damage) && std::ranges::any_of(report.diagnostics.notes, [&](const Diagnostic& note) {
           return diagnostics::kPaddingOnlyDifference.matches(note) &&
                  std::ranges::count(finding.place.nodes, std::get<std::string>(get_field(note, "node"))) > 0;
         });
}

// Returns true if the elements of `pair` correspond in order, whatever the shapes.
bool is_compared_in_order(const TensorPair& pair) { return !pair.layout || has_same_order(*pair.layout); }

// Returns true if the tensors of `target` have equal shapes in `first`, and not in `pairing`. A wrong reshape keeps the
// elements, and only a later node shows it.
bool has_new_shape_mismatch(const TensorPair& target, const PairingResult& first, const PairingResult& pairing) {
  const auto has_equal_shapes = [&](const PairingResult& result) {
    return result.reference_samples[target.reference].shape == result.candidate_samples[target.candidate].shape;
  };
  return is_compared_in_order(target) && has_equal_shapes(first) && !has_equal_shapes(pairing);
}

}  // namespace

TrialRunner::TrialRunner(const InputSearchTask& task, const SearchGraphs& graphs, const InputDomain& domain)
    : task_(task), graphs_(graphs), domain_(domain), run_cost_(estimate_run_cost(1, {})) {}

double TrialRunner::estimate_run_cost(double size_ratio, std::span<const TensorPair> targets) const {
  const SearchGraph& reference = graphs_.reference;
  std::vector<ValueId> roots = targets.empty() ? reference.graph().outputs : std::vector<ValueId>();
  for (const TensorPair& target : targets) roots.push_back(target.reference);
  return reference.estimate_cost(reference.collect_nodes(roots, Operands::elements), size_ratio);
}

bool TrialRunner::is_cheap_run(const Sample& sample, std::span<const TensorPair> targets) const {
  const double budget = kMaxSpeculativeTrialFraction * run_cost_ * static_cast<double>(task_.samples.size());
  return estimate_run_cost(compute_size_ratio(domain_, sample), targets) <= std::max(budget, kNegligibleCost);
}

bool TrialRunner::is_affordable_run(const Sample& sample, std::span<const TensorPair> targets) const {
  return estimate_run_cost(compute_size_ratio(domain_, sample), targets) <=
         std::max(kMaxTrialCost, kMaxTrialRunCount * run_cost_);
}

void TrialRunner::add_note_once(Diagnostic note) {
  if (std::ranges::count(result_.notes, note.code, &Diagnostic::code) == 0) result_.notes.push_back(std::move(note));
}

ModelInstance& TrialRunner::bind_trial(size_t model_index, const Trial& trial) {
  std::optional<ModelInstance>& instance = instances_[model_index];
  if (!instance)
    instance = ModelInstance{.graph = model_index == 0 ? task_.matched.reference : task_.matched.candidate};
  const std::vector<Tensor>& inputs = trial.sample.values[model_index];
  instance->inputs = bind_inputs(instance->graph, std::vector<Value>(inputs.begin(), inputs.end()));
  instance->graph.outputs.resize(trial.targets.size());
  std::ranges::transform(trial.targets, instance->graph.outputs.begin(),
                         model_index == 0 ? &TensorPair::reference : &TensorPair::candidate);
  return *instance;
}

// Also returns true if a target could not be computed, so that the full comparison reports the reason.
bool TrialRunner::has_faulty_target(const Trial& trial) {
  const MatchedGraphs& matched = task_.matched;
  const ModelInstance& reference = bind_trial(0, trial);
  ModelInstance& candidate = bind_trial(1, trial);
  const auto report_progress = [&](std::string_view, double fraction) {
    if (task_.progress) task_.progress(kSearchStage, fraction);
  };
  const PairingResult pairing = pair_tensors({reference.graph, reference.inputs}, {candidate.graph, candidate.inputs},
                                             matched.constants, OutputOrder::as_listed, report_progress);
  const auto is_misshapen = [&](const TensorPair& target) {
    return has_new_shape_mismatch(target, matched.pairing, pairing);
  };
  if (!pairing.unchecked.empty() || std::ranges::any_of(trial.targets, is_misshapen)) return true;
  // The lockstep compares outputs in order, so it reports a target that has another layout.
  const auto is_real_fault = [&](const Fault& fault) {
    return fault.replacement.output_index < 0 || is_compared_in_order(trial.targets[fault.replacement.output_index]);
  };
  if (std::ranges::none_of(pairing.faults, is_real_fault)) return false;
  if (!std::ranges::all_of(trial.targets, is_compared_in_order)) return true;
  // The lockstep also reports a fault whose error is negligible.
  Outputs expected;
  for (const OutputPair& output : pairing.outputs) expected.push_back(output.exact);
  candidate.activations = pairing.activations;
  const Outputs actual = candidate.run(kSearchStage, {candidate.create_policy({})}, matched.constants.matched_values);
  return expected.size() != actual.size() ||
         !std::ranges::equal(expected, actual, [](const Tensor& expected_tensor, const Tensor& actual_tensor) {
           return expected_tensor.count() == actual_tensor.count() &&
                  compute_distance(expected_tensor, actual_tensor).max < kMinSignificantRelativeError;
         });
}

TrialOutcome TrialRunner::confirm_trial(const Trial& trial) {
  if (!is_affordable_run(trial.sample, {}) || confirmation_count_ == kMaxConfirmationCount)
    return TrialOutcome::too_expensive;
  ++confirmation_count_;
  SampleComparison comparison = task_.compare_sample(trial.sample);
  Report& report = comparison.report;
  const auto has_reference_nans = [](const TensorComparison& output) { return output.statistics.expected_nans > 0; };
  if (std::ranges::any_of(report.outputs, has_reference_nans)) return TrialOutcome::invalid_input;
  Diagnostics resized_outputs = report.diagnostics.unchecked;
  std::erase_if(resized_outputs, [](const Diagnostic& reason) { return reason.code != kResizedOutputCode; });
  std::erase_if(report.findings, [&](const Finding& finding) {
    return !counts_on_searched_input(finding, trial.kind, !resized_outputs.empty()) ||
           has_padding_note(task_.report, finding);
  });
  for (const Diagnostic& reason : report.diagnostics.unchecked) {
    if (std::ranges::count(task_.report.diagnostics.unchecked, reason) == 0)
      add_note_once(diagnostics::kSearchedInputNotChecked(trial.description, {reason}));
  }
  if (report.findings.empty()) return TrialOutcome::no_finding;
  for (Finding& finding : report.findings)
    finding.diagnostics.evidence.push_back(diagnostics::kNeedsSearchedInput(trial.description));
  report.diagnostics = {};
  report.diagnostics.unchecked = std::move(resized_outputs);  // they are missing from `report.outputs`
  report.headroom.clear();
  report.layer_shares.clear();
  result_.counterexample = {trial.sample, std::move(comparison)};
  return TrialOutcome::finished;
}

// Determines which model fails on `trial`.
TrialOutcome TrialRunner::report_failure(const Trial& trial, const Error& trial_error) {
  const auto find_failure = [&](size_t model_index) -> std::optional<std::string> {
    const ModelInstance instance =
        create_instance(*task_.models[model_index], trial.sample.values[model_index], task_.progress);
    try {
      instance.run(kSearchStage, {instance.create_policy({})});
    } catch (const Unsupported&) {
      return std::nullopt;  // the input may be valid
    } catch (const Error& error) {
      return error.what();
    }
    return std::nullopt;
  };
  if (!is_affordable_run(trial.sample, {}) || find_failure(0)) return TrialOutcome::invalid_input;
  const std::optional<std::string> message = find_failure(1);
  if (message && (trial.requires_success || !has_reported_failure_)) {
    (trial.requires_success ? result_.unchecked : result_.notes)
        .push_back(diagnostics::kCandidateFailsSearchedInput(trial.description, *message));
    has_reported_failure_ = true;
  }
  if (!message) add_note_once(diagnostics::kSearchFailed(trial_error.what()));
  return message ? TrialOutcome::candidate_fails : TrialOutcome::no_finding;
}

TrialOutcome TrialRunner::run_trial(const Trial& trial) try {
  if (is_finished()) return TrialOutcome::finished;
  if (!is_affordable_run(trial.sample, trial.targets)) return TrialOutcome::too_expensive;
  return trial.targets.empty() || has_faulty_target(trial) ? confirm_trial(trial) : TrialOutcome::no_finding;
} catch (const Error& error) {
  return report_failure(trial, error);
}

TrialOutcome TrialRunner::run_probe(const Probe& probe, const Sample& base, std::vector<TensorPair> targets) {
  if (is_finished()) return TrialOutcome::finished;
  const Probe valid_probe = restrict_to_valid_inputs(domain_, probe);
  if (valid_probe.transform_inputs.empty()) return TrialOutcome::no_finding;
  return run_trial(
      {probe.kind, "an input with " + probe.description, apply_probe(domain_, base, valid_probe), std::move(targets)});
}

}  // namespace tensorblame::input_search
