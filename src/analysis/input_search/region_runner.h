#pragma once

#include <optional>
#include <string>

#include "analysis/input_search/probes.h"
#include "analysis/input_search/region_pair.h"
#include "analysis/input_search/row_limits.h"

namespace tensorblame::input_search {

enum class ProbeOutcome : uint8_t {
  equal,
  outside_domain,  // the results differ only by overflow, at padded positions, or where the reference is not finite
  different,
  invalid,    // the reference rejects the probe
  unchecked,  // an operator is unsupported, or the candidate rejects values that it may never receive
};

// Evaluates both sides of one region, and compares their results.
class RegionRunner {
 public:
  // With `row_limits`, the sources have fewer rows than in the first sample.
  RegionRunner(SearchGraphs& graphs, const RegionPair& region, const Sample& first_sample,
               std::optional<RowLimits> row_limits = {});

  // The model inputs that either side reads.
  const InputDependence& dependence() const { return dependence_; }
  // `sample` has the model inputs of `probe`.
  ProbeOutcome run_probe(const Probe& probe, const Sample& sample);
  // The error of the latest probe that was `invalid` or `unchecked`.
  const std::string& error_message() const { return error_message_; }
  // Returns true if the candidate reads the masks, and cannot tell `left_padded` from `right_padded`. It then takes a
  // length, which implies padding on the right.
  bool reads_only_mask_length(const Probe& probe, const Sample& left_padded, const Sample& right_padded);

 private:
  // Returns the values of RegionPair::list_reference_results. Each free value has the relative error `perturbation`.
  std::vector<Value> run_reference(const Probe& probe, const Sample& sample, double perturbation = 0);
  Tensor run_candidate(const std::vector<Value>& reference_values, const Sample& sample);
  Tensor apply_layout(const LayoutTransform& layout, const Tensor& tensor) const;
  Tensor get_expected_result(const std::vector<Value>& reference_values) const;
  ProbeOutcome compare_results(const Probe& probe, const Sample& sample, const Tensor& expected, const Tensor& actual);

  SearchGraphs& graphs_;
  const RegionPair& region_;
  const Sample& first_sample_;
  std::optional<RowLimits> row_limits_;
  NodeIds reference_nodes_;
  NodeIds candidate_nodes_;
  InputDependence candidate_dependence_;
  InputDependence dependence_;
  double noise_;
  std::string error_message_;
};

}  // namespace tensorblame::input_search
