#include "analysis/root_cause/fault_confirmation.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <set>

#include "analysis/core/execution_observer.h"
#include "analysis/root_cause/diagnostics.h"
#include "numerics/error_model.h"
#include "numerics/relative_error.h"
#include "numerics/search_limits.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

using FaultGroup = std::vector<const Fault*>;

std::vector<FaultGroup> group_by_kind(const std::vector<Fault>& faults) {
  std::map<std::string_view, size_t> index_by_kind;
  std::vector<FaultGroup> groups;
  for (const Fault& fault : faults) {
    const auto [entry, is_new] = index_by_kind.try_emplace(fault.explanation.kind, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(&fault);
  }
  return groups;
}

Finding to_finding(const FaultGroup& group) {
  Finding finding = group.front()->explanation.finding;
  std::set<std::string> reported_nodes = {
      finding.place.nodes.front()};  // one wrong mask appears in every layer that consumes it
  for (const Fault* fault : group) {
    const Place& location = fault->explanation.finding.place;
    if (reported_nodes.insert(location.nodes.front()).second) finding.repeats.push_back(location);
  }
  return finding;
}

class FaultConfirmer {
 public:
  FaultConfirmer(const ModelInstance& candidate, const PairingResult& pairing, const ConstantPairs& constants,
                 const Outputs& exact)
      : candidate_(candidate), pairing_(pairing), constants_(constants), exact_(exact) {}

  FaultConfirmationResult run() {
    std::vector<FaultGroup> groups = group_by_kind(pairing_.faults);
    remove_cancelling_rescalings(groups);
    evaluate_each_group(groups);
    reevaluate_without_negligible_repairs(groups);
    downgrade_cancelling_findings(groups);
    for (const Fault& fault : pairing_.faults) {
      if (significant_faults_.contains(&fault)) append(result_.corrections, fault.explanation.corrections);
    }
    if (!significant_faults_.empty())
      result_.repaired =
          create_repaired_instance([&](const Fault& fault) { return significant_faults_.contains(&fault); });
    return std::move(result_);
  }

 private:
  struct FaultImpact {
    double output_error = 0;
    bool is_significant = false;
  };

  // Returns true if some tensors were matched with more error than float32 constants explain.
  bool has_inexact_matches() const {
    return pairing_.max_accepted_error > kNoiseMargin * get_unit_roundoff(DType::f32);
  }

  ModelInstance create_repaired_instance(const std::function<bool(const Fault&)>& is_repaired) const {
    std::vector<const ReplacementSubgraph*> replacements;
    for (const Fault& fault : pairing_.faults) {
      if (is_repaired(fault)) replacements.push_back(&fault.replacement);
    }
    return {apply_replacements(candidate_.graph, replacements),
            candidate_.inputs,
            candidate_.activations,
            candidate_.progress,
            candidate_.accumulate_in_fp16,
            candidate_.mask};
  }

  const std::vector<OutputDeviation>& estimate_float32_error() {
    if (float32_errors_.empty()) {
      const ModelInstance fully_repaired = create_repaired_instance([](const Fault&) { return true; });
      const Outputs exact = has_inexact_matches() ? fully_repaired.run(kStage, {fully_repaired.create_policy({})},
                                                                       constants_.matched_values)
                                                  : exact_;
      const Outputs rounded_outputs =
          fully_repaired.run(kStage, {fully_repaired.create_stochastic_policy(PrecisionConfig::Mode::float32, 1)},
                             constants_.matched_values);
      std::ranges::transform(exact, rounded_outputs, std::back_inserter(float32_errors_), compute_deviation);
    }
    return float32_errors_;
  }

  FaultImpact measure_isolated_error(std::span<const FaultGroup> groups) {
    std::set<const Fault*> active_faults;
    for (const FaultGroup& group : groups) active_faults.insert(group.begin(), group.end());
    std::optional<ModelInstance> partially_repaired;
    const auto is_repaired = [&](const Fault& fault) {
      return !active_faults.contains(&fault) && !negligible_faults_.contains(&fault);
    };
    if (std::ranges::any_of(pairing_.faults, is_repaired)) partially_repaired = create_repaired_instance(is_repaired);
    const ModelInstance& instance = partially_repaired ? *partially_repaired : candidate_;
    const KnownValues overrides = merge_known_values(constants_.matched_values, (*active_faults.begin())->checkpoint);
    const bool is_unmodified = !partially_repaired && groups.size() == 1;
    const auto on_node_finished = [&](NodeId id, std::span<const Value> outputs, const NodeLog&) {
      if (is_unmodified && candidate_.observer != nullptr)
        candidate_.observer->record_faulty_run(instance.graph.nodes[id], outputs);
    };
    Outputs faulty_outputs;
    try {
      faulty_outputs = instance.run(kStage, {instance.create_policy({}), on_node_finished}, overrides);
    } catch (const Error&) {
      return {std::numeric_limits<double>::infinity(),
              true};  // the fault changes a shape that the replacements require
    }
    if (is_unmodified) result_.faulty_outputs = faulty_outputs;
    FaultImpact impact{get_max_error(compute_output_errors(exact_, faulty_outputs)), true};
    if (impact.output_error > kMaxUndeclaredOutputError && !has_inexact_matches()) return impact;

    // Unmatched rounded constants also change the outputs, so the baseline is a run that includes only their error.
    Outputs baseline = exact_;
    if (has_inexact_matches()) {
      const ModelInstance fully_repaired = create_repaired_instance([](const Fault&) { return true; });
      baseline = fully_repaired.run(kStage, {fully_repaired.create_policy({})}, overrides);
    }
    impact = {};
    for (size_t index = 0; index < baseline.size(); ++index) {
      const OutputDeviation deviation = compute_deviation(baseline[index], faulty_outputs[index]);
      impact.output_error = std::max(impact.output_error, deviation.relative);
      const double min_error = kNoiseMargin * get_unit_roundoff(DType::f32);
      if (deviation.relative <= min_error && deviation.scaled <= min_error) continue;
      const OutputDeviation& float32_error = estimate_float32_error()[index];
      impact.is_significant |= deviation.relative > std::max(min_error, kNoiseMargin * float32_error.relative) ||
                               deviation.scaled > std::max(min_error, kNoiseMargin * float32_error.scaled) ||
                               deviation.relative > kMaxUndeclaredOutputError;
    }
    return impact;
  }

  // A scale that one node applies and a distant node inverts is detected as two faults.
  void remove_cancelling_rescalings(std::vector<FaultGroup>& groups) {
    const auto is_rescaling = [](const FaultGroup& group) { return group.front()->explanation.is_rescaling; };
    std::vector<FaultGroup> rescalings;
    std::ranges::copy_if(groups, std::back_inserter(rescalings), is_rescaling);
    if (rescalings.size() > 1 && !measure_isolated_error(rescalings).is_significant)
      std::erase_if(groups, is_rescaling);
  }

  // Scales moved between quantised weights, as in cross-layer equalisation, cancel only up to the quantisation error.
  void downgrade_cancelling_findings(std::span<const FaultGroup> groups) {
    const auto has_quantisation_noise = [](const FaultGroup& group) {
      return group.front()->explanation.has_quantisation_noise;
    };
    if (result_.findings.size() < 2 ||
        (constants_.unmatched_weights.empty() && !std::ranges::all_of(groups, has_quantisation_noise)))
      return;
    const Finding& max_error_finding = *std::ranges::max_element(result_.findings, {}, &Finding::damage);
    const double combined_error = measure_isolated_error(groups).output_error;
    if (!(kMinErrorReduction * combined_error < max_error_finding.damage)) return;
    const Finding& first_finding = result_.findings.front();
    result_.unchecked.push_back(diagnostics::kCancellingQuantisedFaults(
        first_finding.op_type, first_finding.place.nodes.front(), combined_error));
    result_.findings.clear();
    significant_faults_.clear();
  }

  void evaluate_each_group(std::span<const FaultGroup> groups) {
    for (size_t index = 0; index < std::min(groups.size(), kMaxMeasuredFaultGroups); ++index)
      evaluate_groups({&groups[index], 1});
    if (groups.size() > kMaxMeasuredFaultGroups) evaluate_groups(groups.subspan(kMaxMeasuredFaultGroups));
  }

  // A negligible fault may be a wrong match, whose repair would add its own error to that of each other fault.
  void reevaluate_without_negligible_repairs(std::vector<FaultGroup> groups) {
    std::erase_if(groups, [&](const FaultGroup& group) {
      if (significant_faults_.contains(group.front())) return false;
      negligible_faults_.insert(group.begin(), group.end());
      return true;
    });
    if (negligible_faults_.empty()) return;
    result_.findings.clear();
    significant_faults_.clear();
    evaluate_each_group(groups);
  }

  void evaluate_groups(std::span<const FaultGroup> groups) {
    const FaultImpact impact = measure_isolated_error(groups);
    for (const FaultGroup& group : groups) {
      Finding finding = to_finding(group);
      if (!impact.is_significant) {
        result_.notes.push_back(diagnostics::kNegligibleFault(finding.op_type, finding.place.nodes.front(),
                                                              impact.output_error, finding.diagnostics.summary));
        continue;
      }
      if (groups.size() == 1) {
        finding.damage = impact.output_error;
      } else {
        finding.diagnostics.evidence.push_back(
            diagnostics::kCombinedOutputError(std::ssize(groups) - 1, impact.output_error));
      }
      significant_faults_.insert(group.begin(), group.end());
      result_.findings.push_back(std::move(finding));
    }
  }

  static constexpr std::string_view kStage = "confirming findings";

  const ModelInstance& candidate_;
  const PairingResult& pairing_;
  const ConstantPairs& constants_;
  const Outputs& exact_;
  std::vector<OutputDeviation> float32_errors_;
  std::set<const Fault*> significant_faults_;
  std::set<const Fault*> negligible_faults_;  // left unrepaired when other faults are measured
  FaultConfirmationResult result_;
};

}  // namespace

FaultConfirmationResult confirm_faults(const ModelInstance& candidate, const PairingResult& pairing,
                                       const ConstantPairs& constants, const Outputs& exact) {
  return FaultConfirmer(candidate, pairing, constants, exact).run();
}

}  // namespace tensorblame
