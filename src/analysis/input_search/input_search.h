#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "analysis/core/progress.h"
#include "analysis/core/reproducer.h"
#include "analysis/input_search/matched_graphs.h"
#include "analysis/inputs/inputs.h"
#include "tensorblame/report.h"

// Searches for a valid input on which two models differ, although they agree on the given samples.
namespace tensorblame {

// The full comparison of two models on one sample.
struct SampleComparison {
  Report report;
  std::vector<Reproducer> reproducers;
};

struct InputSearchTask {
  std::span<const Graph* const> models;  // the reference and the candidate
  const InputRequest& request;
  std::span<const Sample> samples;
  const MatchedGraphs& matched;  // on the first sample
  const Report& report;          // of `samples`
  std::function<SampleComparison(const Sample&)> compare_sample;
  ProgressCallback progress;
};

struct Counterexample {
  Sample sample;
  SampleComparison comparison;  // has only the findings that count on a searched input
};

struct InputSearchResult {
  std::optional<Counterexample> counterexample;
  Diagnostics notes;
  Diagnostics unchecked;
};

// Stops at the first input that gives a finding. Otherwise adds a note for each difference that it has not excluded.
// An Error inside the search becomes a note too.
InputSearchResult search_inputs(const InputSearchTask& task);

// Returns a note for each of `models` that reads inputs which the other does not have.
Diagnostics describe_unmatched_inputs(std::span<const Graph* const> models, const InputRequest& request);

}  // namespace tensorblame
