#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "analysis/input_search/fingerprint.h"
#include "analysis/input_search/probes.h"

namespace tensorblame::input_search {

struct IsolatedTestResult {
  std::vector<Probe> failures;  // the probes on which the results differ, beyond rounding and within the domain
  // Also true where only overflow, padded positions or a NaN in the reference make the results differ.
  bool has_deviation = false;
  bool depends_on_sources = false;  // a deviation needs values that the region's producers may not give it
  std::string error_message;        // not empty if a probe could not be checked, none was valid, or an input has none
};

// Runs the two sides of a region on probes, once for each fingerprint.
class IsolatedTester {
 public:
  // `distinct_weights` are candidate weights that may differ from the reference's in elements that the samples do not
  // exercise.
  IsolatedTester(SearchGraphs& graphs, const InputDomain& domain, const std::set<ValueId>& distinct_weights);

  const std::vector<Probe>& float_probes() const { return float_probes_; }
  RegionFingerprint hash_region(const RegionPair& region) const { return hasher_.hash_region(region); }
  // `required_probes` are run even if the region is too expensive for them.
  IsolatedTestResult test_region(const RegionPair& region, const std::vector<Probe>& required_probes);

 private:
  bool is_determined_by_sample(const RegionPair& region) const;
  std::vector<Probe> select_probes(const RegionPair& region, const InputDependence& dependence,
                                   const std::vector<Probe>& required_probes);
  const IsolatedTestResult& run_probes(const RegionPair& region, const std::vector<Probe>& required_probes);
  const Sample& get_probe_sample(const Probe& probe);

  SearchGraphs& graphs_;
  const InputDomain& domain_;
  const std::set<ValueId>& distinct_weights_;
  RegionHasher hasher_;
  std::vector<Probe> float_probes_;
  std::vector<Probe> padding_probes_;
  double max_cost_;
  std::map<std::string, Sample> padded_samples_;  // by the description of the probe
  std::optional<Sample> latest_sample_;
  std::map<std::pair<RegionFingerprint, std::string>, IsolatedTestResult> results_;
};

// Appends the elements of `probes` whose descriptions are not in `destination`.
void merge_probes(std::vector<Probe>& destination, const std::vector<Probe>& probes);

}  // namespace tensorblame::input_search
