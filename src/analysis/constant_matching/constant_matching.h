#pragma once

#include <vector>

#include <functional>
#include <map>
#include "executor/executor.h"
#include "graph/graph.h"
#include "kernels/distance.h"

namespace tensorblame {

// The constants of both graphs, paired by content. If a candidate constant validly encodes a reference constant
// (rounded, quantised, pruned or transposed), the difference is precision loss, so exact runs substitute the
// reference's value.
struct ConstantPairs {
  KnownValues matched_values;       // reference values, in the layout and type of the candidate's
  KnownValues out_of_range_values;  // matched values outside the range of the candidate's format
  double squared_error = 0;         // the sum of the encodings' squared relative errors
  int64_t compressed_count = 0;     // weights that are stored as floats, but were pruned or quantised

  std::map<ValueId, double> encoding_errors;  // each encoding's relative error
  std::vector<ValueId> lossy_weights;         // quantised, palettised or pruned
  // The originals of the weights that are quantised with a single scale.
  std::map<ValueId, Tensor> per_tensor_originals;
  // Quantised weights that have no original, so that activation matching has to tolerate their quantisation error.
  std::vector<ValueId> unmatched_weights;
  // Maps the consumer of a quantised weight to the consumer of the weight's original.
  std::map<NodeId, NodeId> matched_consumers;
  // Maps the sparse part of a split weight to its dense part. The two are always substituted together.
  std::map<ValueId, ValueId> dense_parts;
  // The candidate's activations whose features may be interleaved: see interleaved_weights.h and LayoutTransform.
  std::map<ValueId, int64_t> interleaving_periods;

  // For each value: the relative error that an unmatched constant may have because of its format.
  static constexpr double kUnknownNoise = -1;  // used only during pairing
  std::vector<double> reference_noise;
  std::vector<double> candidate_noise;

  // Candidate weights that match a reference weight in most elements, but not all.
  struct PartialMatch {
    ValueId reference;
    ValueId candidate;
  };
  std::vector<PartialMatch> partial_matches;

  // Core ML rounds an epsilon or a slope to float16, as it does any constant.
  struct RoundedAttribute {
    NodeId node;
    size_t index;
    double matched_value;
  };
  std::vector<RoundedAttribute> attributes;

  // Makes exact runs use `matched_value` for the compressed weight `id`. `original` may be kNoValue.
  void add_lossy_match(ValueId id, ValueId original, const Tensor& matched_value, const EncodingStatistics& loss);

  // Returns `matched_values` without the entries for which `is_excluded` returns true.
  KnownValues get_matched_values_except(const std::function<bool(ValueId)>& is_excluded) const;
};

ConstantPairs pair_constants(const Graph& reference, const Graph& candidate);

}  // namespace tensorblame
