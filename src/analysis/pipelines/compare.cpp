#include "analysis/pipelines/compare.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "analysis/core/tensor_comparison.h"
#include "analysis/core/verdict.h"
#include "analysis/inputs/role_inference.h"
#include "analysis/pipelines/diagnostics.h"
#include "numerics/rounding_bounds.h"

namespace tensorblame {
namespace {

using Tensors = std::vector<NamedTensor>;

struct TensorSetMatches {
  std::vector<const NamedTensor*> expected_for_actual;  // null if unmatched
  std::vector<bool> is_matched;                         // indexed by expected tensor
};

template <class Key>
void match_by_key(const Tensors& expected, const Tensors& actual, Key get_key, TensorSetMatches& matches) {
  std::map<std::invoke_result_t<Key, const NamedTensor&>, std::deque<size_t>> unmatched_by_key;
  for (size_t index = 0; index < expected.size(); ++index) {
    if (!matches.is_matched[index]) unmatched_by_key[get_key(expected[index])].push_back(index);
  }
  for (size_t index = 0; index < actual.size(); ++index) {
    std::deque<size_t>& candidates = unmatched_by_key[get_key(actual[index])];
    if (matches.expected_for_actual[index] != nullptr || candidates.empty()) continue;
    matches.expected_for_actual[index] = &expected[candidates.front()];
    matches.is_matched[candidates.front()] = true;
    candidates.pop_front();
  }
}

TensorSetMatches match_tensor_sets(const Tensors& expected, const Tensors& actual) {
  if (expected.size() == 1 && actual.size() == 1) return {{expected.data()}, {true}};
  TensorSetMatches matches{std::vector<const NamedTensor*>(actual.size()), std::vector<bool>(expected.size())};
  const auto get_name = [](const NamedTensor& entry) { return entry.name; };
  const auto get_shape = [](const NamedTensor& entry) { return entry.tensor.shape(); };
  match_by_key(expected, actual, get_name, matches);
  match_by_key(expected, actual, get_shape, matches);
  return matches;
}

class SetComparer {
 public:
  SetComparer(const TensorSet& expected, const TensorSet& actual, const Gate& gate)
      : expected_(expected),
        actual_(actual),
        report_{
            .command = Command::compare, .reference = {expected.source}, .candidate = {actual.source}, .gate = gate} {}

  SetComparison run() && {
    const size_t common_count = std::min(expected_.samples.size(), actual_.samples.size());
    report_.samples.resize(common_count);
    if (expected_.samples.size() != actual_.samples.size()) {
      report_.diagnostics.unchecked.push_back(diagnostics::kSampleCountMismatch(
          expected_.source, std::ssize(expected_.samples), actual_.source, std::ssize(actual_.samples)));
    }
    for (; std::cmp_less(sample_index_, common_count); ++sample_index_) compare_sample();
    const Gate& gate = report_.gate;
    const bool is_decided_by_gate = (gate.rtol || gate.atol || gate.min_pcc) && report_.diagnostics.unchecked.empty();
    if (mismatch_count_ > 0) {
      const Diagnostics gate_clause = is_decided_by_gate ? Diagnostics{diagnostics::kDecidedByGate()} : Diagnostics{};
      report_.diagnostics.unchecked.insert(
          report_.diagnostics.unchecked.begin(),
          diagnostics::kTensorsExceedRounding(mismatch_count_, actual_.source, gate_clause));
    }
    finalise_report(report_);
    return {std::move(report_), is_decided_by_gate};
  }

 private:
  Diagnostics describe_sample() const {
    if (report_.samples.size() <= 1) return {};
    return {diagnostics::kInSample(sample_index_ + 1)};
  }

  void compare_sample() {
    const Tensors& expected = expected_.samples[sample_index_];
    const Tensors& actual = actual_.samples[sample_index_];
    const TensorSetMatches matches = match_tensor_sets(expected, actual);
    const auto report_unmatched = [&](const NamedTensor& tensor, const TensorSet& set) {
      report_.diagnostics.unchecked.push_back(
          diagnostics::kUnmatchedFileTensor(tensor.name, describe_sample(), set.source, tensor.tensor.shape()));
    };
    report_.computed_tensors += std::ssize(actual);
    for (size_t index = 0; index < actual.size(); ++index) {
      if (matches.expected_for_actual[index] == nullptr) {
        report_unmatched(actual[index], actual_);
      } else {
        compare_pair(*matches.expected_for_actual[index], actual[index]);
      }
    }
    for (size_t index = 0; index < expected.size(); ++index) {
      if (!matches.is_matched[index]) report_unmatched(expected[index], expected_);
    }
  }

  void add_finding(const NamedTensor& expected, const NamedTensor& actual, Diagnostic summary) {
    report_.findings.push_back({.place = {{actual.name}, {expected.name}},
                                .sample = sample_index_,
                                .diagnostics = {.summary = {std::move(summary)}}});
  }

  void compare_pair(const NamedTensor& expected, const NamedTensor& actual) {
    ++report_.paired_tensors;
    const bool has_shape_mismatch = expected.tensor.shape() != actual.tensor.shape();
    if (has_shape_mismatch) {
      add_finding(expected, actual, diagnostics::kTensorShapeMismatch(actual.tensor.shape(), expected.tensor.shape()));
    }
    if (expected.tensor.count() != actual.tensor.count()) return;
    // A file can contain arbitrary tensors, so only the name identifies class scores.
    const bool are_scores = inputs::contains_any_substring(expected.name + ' ' + actual.name, {"logit"});
    report_.outputs.push_back(compare_tensors(expected, actual, report_.gate, are_scores));
    report_.outputs.back().sample = sample_index_;
    const Statistics& statistics = report_.outputs.back().statistics;
    if (has_shape_mismatch) return;
    if (statistics.unequal_nonfinite > 0) {
      add_finding(expected, actual,
                  diagnostics::kTensorNonfiniteMismatch(statistics.unequal_nonfinite, statistics.worst_index,
                                                        statistics.worst_actual, statistics.worst_expected));
    } else if (statistics.actual_nans > 0) {
      report_.diagnostics.unchecked.push_back(
          diagnostics::kNanInBothTensors(actual.name, describe_sample(), statistics.actual_nans));
    } else if (!is_rounding_error(expected.tensor, actual.tensor, statistics)) {
      ++mismatch_count_;
    }
  }

  const TensorSet& expected_;
  const TensorSet& actual_;
  Report report_;
  int sample_index_ = 0;
  int64_t mismatch_count_ = 0;
};

}  // namespace

SetComparison compare_tensor_sets(const TensorSet& expected, const TensorSet& actual, const Gate& gate) {
  return SetComparer(expected, actual, gate).run();
}

}  // namespace tensorblame
