#pragma once

#include <map>
#include <vector>

#include "analysis/mixed_precision/range_profile.h"
#include "executor/revision.h"

namespace tensorblame::repair {

// The precision assigned to each node.
struct PrecisionAssignment {
  // Indexed by node. A high-precision node computes in float32; a high-precision quantiser or dequantiser is removed.
  std::vector<bool> high_precision;
  // Values that are rounded to the low-precision dtype even between high-precision nodes, to measure their isolated
  // error.
  std::vector<ValueId> rounded_values;
};

// Builds the graph for a PrecisionAssignment. Inserts a conversion only where a consumer requires a different type.
// Graph inputs and outputs retain their types.
class MixedPrecisionBuilder {
 public:
  // Caches up to `max_cached_bytes` of weights in the low-precision dtype. Other weights are converted in each run.
  MixedPrecisionBuilder(const RangeProfile& profile, size_t max_cached_bytes)
      : profile_(profile), available_bytes_(max_cached_bytes) {}

  RevisedGraph build_revision(const PrecisionAssignment& assignment);

 private:
  class RevisionBuilder;

  // Returns weight `id` in the low-precision dtype, or an empty tensor if the cache is full or the weight is out of
  // range.
  Tensor get_encoded_weight(ValueId id);

  const RangeProfile& profile_;
  size_t available_bytes_;
  std::map<ValueId, Tensor> encoded_weights_;
};

}  // namespace tensorblame::repair
