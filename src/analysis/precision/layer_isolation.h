#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/core/model_instance.h"

// Runs a model with only some of its layers quantised.
namespace tensorblame {

// A node with the quantisers of its output and the quantised weights that it consumes.
struct QuantisedLayer {
  NodeId node;
  std::vector<NodeId> quantisers;
  std::vector<ValueId> weights;
};

// Returns the layers in topological order. A weight is included only if `constants` contains its original.
std::vector<QuantisedLayer> find_quantised_layers(const Graph& graph, const ConstantPairs& constants);

// Each run stores the unquantised activations that its layers consume, and later runs resume from them.
class LayerIsolator {
 public:
  LayerIsolator(const ModelInstance& instance, const ConstantPairs& constants, const Outputs& exact)
      : instance_(instance), constants_(constants), exact_(exact) {}

  // Returns the maximum output error of a run in which only `layers` are quantised.
  double measure_error(std::span<const QuantisedLayer> layers);

  int run_count() const { return run_count_; }
  // The cost of a run is the number of elements that its nodes write, and that its contractions read.
  int64_t total_cost() const { return total_cost_; }
  int64_t max_run_cost() const { return max_run_cost_; }

 private:
  void store_checkpoint(ValueId id, const Value& value);

  const ModelInstance& instance_;
  const ConstantPairs& constants_;
  const Outputs& exact_;
  std::map<ValueId, Value> checkpoints_;
  size_t checkpoint_bytes_ = 0;
  int run_count_ = 0;
  int64_t total_cost_ = 0;
  int64_t max_run_cost_ = 0;
};

}  // namespace tensorblame
