#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "analysis/core/model_instance.h"
#include "analysis/input_search/input_search.h"
#include "analysis/input_search/probes.h"
#include "analysis/input_search/region_pair.h"

namespace tensorblame::input_search {

inline constexpr std::string_view kSearchStage = "searching for inputs";

enum class TrialOutcome : uint8_t {
  no_finding,
  invalid_input,  // the reference fails
  candidate_fails,
  too_expensive,
  finished,  // this trial or an earlier one found a counterexample
};

// One sample to run both models on.
struct Trial {
  ProbeKind kind = ProbeKind::typical;
  std::string description;
  Sample sample;
  // If not empty, the models run only up to these tensors at first, and the trial ends unless one of them differs.
  std::vector<TensorPair> targets;
  bool requires_success = false;  // a failure of only the candidate makes the verdict inconclusive, and is no mere note
};

// Runs trials until one gives a finding.
class TrialRunner {
 public:
  TrialRunner(const InputSearchTask& task, const SearchGraphs& graphs, const InputDomain& domain);

  bool is_finished() const { return result_.counterexample.has_value(); }
  InputSearchResult& result() { return result_; }
  // Adds `note`, unless there is one with its code.
  void add_note_once(Diagnostic note);
  // Returns true if a run of `sample` up to `targets` is cheap enough to try with no evidence of a difference.
  bool is_cheap_run(const Sample& sample, std::span<const TensorPair> targets) const;

  TrialOutcome run_trial(const Trial& trial);
  // Runs `probe` on `base`, unless it changes no input.
  TrialOutcome run_probe(const Probe& probe, const Sample& base, std::vector<TensorPair> targets = {});

 private:
  // Estimates the cost of the whole reference if `targets` is empty.
  double estimate_run_cost(double size_ratio, std::span<const TensorPair> targets) const;
  bool is_affordable_run(const Sample& sample, std::span<const TensorPair> targets) const;
  // Returns model `model_index` of the matched graphs, with the inputs of `trial` and its targets as outputs.
  ModelInstance& bind_trial(size_t model_index, const Trial& trial);
  bool has_faulty_target(const Trial& trial);
  TrialOutcome confirm_trial(const Trial& trial);
  TrialOutcome report_failure(const Trial& trial, const Error& trial_error);

  const InputSearchTask& task_;
  const SearchGraphs& graphs_;
  const InputDomain& domain_;
  double run_cost_;
  std::array<std::optional<ModelInstance>, 2> instances_;  // copied once for all trials
  int confirmation_count_ = 0;
  bool has_reported_failure_ = false;
  InputSearchResult result_;
};

}  // namespace tensorblame::input_search
