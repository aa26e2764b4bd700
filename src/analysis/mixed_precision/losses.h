#pragma once

#include <vector>

#include "analysis/mixed_precision/range_profile.h"
#include "tensorblame/diagnostic.h"

namespace tensorblame::repair {

// One source of precision loss: a tensor that is rounded or quantised.
struct PrecisionLoss {
  enum class Kind : uint8_t {
    overflow,
    mask,  // overflow caused by mask values, such as the lowest float32
    underflow,
    rounding,
    quantiser,
  };

  Kind kind = Kind::rounding;
  ValueId value = kNoValue;
  std::vector<NodeId> quantisers;      // the quantisers and dequantisers that cause the loss
  std::vector<NodeId> required_nodes;  // the loss is eliminated if all of these nodes use high precision

  bool is_out_of_range() const { return kind < Kind::rounding; }
};

// Returns the losses that high-precision nodes can eliminate, in topological order.
std::vector<PrecisionLoss> find_precision_losses(const RangeProfile& profile, bool include_quantisers);

// Returns the reason for a high-precision region that eliminates `loss`.
Diagnostic describe_precision_loss(const RangeProfile& profile, const PrecisionLoss& loss);

// Returns the connected components of the `high_precision` nodes. Components and nodes are in topological order.
std::vector<std::vector<NodeId>> find_connected_regions(const RangeProfile& profile,
                                                        const std::vector<bool>& high_precision);

}  // namespace tensorblame::repair
