#pragma once

#include <span>
#include <string>
#include <vector>

#include "analysis/activation_matching/backward_slice.h"
#include "analysis/activation_matching/mismatch_search.h"
#include "analysis/root_cause/fault_key.h"
#include "graph/correction.h"
#include "tensorblame/report.h"

namespace tensorblame {

// Maximum node count of a finding's location. A longer list would not help to find the fault.
inline constexpr size_t kMaxNodesPerLocation = 7;

struct Explanation {
  Finding finding;   // has one location; the output error is not yet measured
  std::string kind;  // from make_kind_key; equal for all occurrences of one fault
  SiteKey site;
  bool is_rescaling = false;
  bool has_quantisation_noise = false;  // unmatched quantised weights contribute to the mismatch
  std::vector<Correction> corrections;  // empty unless the cause is an attribute or a constant
};

// The reference subgraph that computes a candidate tensor from tensors common to both graphs.
struct ReplacementSubgraph {
  ValueId target = kNoValue;
  int output_index = -1;  // if non-negative, only this graph output is replaced; consumers of `target` are unchanged
  Graph graph;            // the graph inputs correspond to `feeds`, in order
  struct Port {
    ValueId candidate = kNoValue;
    LayoutTransform layout;
    DType type = DType::f64;
  };
  std::vector<Port> feeds;
  Port result;
};

// A location where the two graphs compute different values. The fault may have no effect on the outputs.
struct Fault {
  Explanation explanation;
  ReplacementSubgraph replacement;
  KnownValues checkpoint;  // candidate values computed before the fault; may be empty
};

// Merges `later_explanation` into the finding of `first`. Both must have the same `site`.
void merge_explanations(Explanation& first, Explanation& later_explanation);

ReplacementSubgraph make_replacement(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                     const Mismatch& mismatch);

// Returns `candidate` with `replacements` spliced in. Existing value ids are preserved.
Graph apply_replacements(const Graph& candidate, std::span<const ReplacementSubgraph* const> replacements);

}  // namespace tensorblame
