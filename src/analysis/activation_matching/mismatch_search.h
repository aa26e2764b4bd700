#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "analysis/activation_matching/incremental_executor.h"
#include "analysis/activation_matching/mismatch.h"
#include "analysis/activation_matching/tensor_matcher.h"

// Finds, where pairing has stopped, the candidate tensor and the reference tensor that should have been equal.
namespace tensorblame {

// Substitutes reference values for unpaired candidate tensors, one at a time, until pairing resumes.
class MismatchSearch {
 public:
  MismatchSearch(IncrementalExecutor& reference, IncrementalExecutor& candidate, NodeResultCache& node_cache)
      : reference_(reference), candidate_(candidate), node_cache_(node_cache) {}

  // Returns the earliest substitution that succeeds. Tensors deeper than `max_unmatched_depth` are skipped.
  std::optional<Mismatch> find_mismatch(int max_unmatched_depth, bool may_transpose);
  // Continues the previous search in the tensors that its mismatch did not affect, so that the time for many
  // independent faults is linear. Returns nullopt unless that mismatch was resolved, and had many parallel branches.
  std::optional<Mismatch> resume_search(int max_unmatched_depth, bool may_transpose);

 private:
  struct UnpairedTensor {
    ValueId id = kNoValue;
    int unmatched_depth = 0;
    bool is_slice = false;
  };
  struct SearchState {
    int64_t budget = 0;
    // Slices have many possible matches, so they have a separate cost; the tensor that concatenates them must still be
    // tried.
    int64_t tensor_cost = 0;
    int64_t slice_cost = 0;
    std::vector<UnpairedTensor> tensors;  // earliest first
    size_t index = 0;                     // of the tensor that was tried last
    bool has_parallel_branches = false;
    std::map<int, size_t> branch_counts;   // the number of tensors that are no slices, by unmatched depth
    std::map<int, size_t> failure_counts;  // of rankings of all reference tensors, likewise
    std::set<ValueId> affected_values;     // the descendants of the mismatches that were returned
    std::vector<Mismatch> low_confidence_mismatches;
  };

  void list_unpaired_tensors();
  bool is_unchanged(const UnpairedTensor& tensor) const;
  std::optional<Mismatch> search_tensors(int max_unmatched_depth, bool may_transpose);
  std::optional<Mismatch> try_tensor(const UnpairedTensor& tensor, bool may_transpose);
  std::optional<Mismatch> try_matches(const UnpairedTensor& tensor, std::vector<TensorMatch> matches,
                                      bool may_transpose);
  Mismatch select_first_fault(const Mismatch& confirmed_mismatch);

  IncrementalExecutor& reference_;
  IncrementalExecutor& candidate_;
  NodeResultCache& node_cache_;
  SearchState state_;
  ValueId id_offset_ = 0;  // from the candidate's value to the reference's, in the latest mismatch
};

// A pair that matches only within the error bound for rounded constants may mask a small fault upstream, where that
// bound does not apply. Returns the mismatch at such a fault.
std::optional<Mismatch> find_hidden_mismatch(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                             NodeResultCache& node_cache, const Mismatch& approximate_match);

}  // namespace tensorblame
