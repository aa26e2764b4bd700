#include "analysis/core/precision_policy.h"

#include "graph/dependence.h"

namespace tensorblame {

PrecisionPolicy make_precision_policy(const Graph& graph, const PrecisionConfig& precision_config,
                                      const FusedActivationMap& activations) {
  return [&graph, &activations, precision_config, categories = categorise_values(graph)](NodeId id) {
    const Node& node = graph.nodes[id];
    PrecisionConfig result = precision_config;
    if (result.mode != PrecisionConfig::Mode::declared && !produces_activation(node, categories))
      result.mode = PrecisionConfig::Mode::float32;
    if (node.has_trait(kQuantises) && !node.outputs.empty()) {
      if (const auto entry = activations.find(node.outputs[0]); entry != activations.end()) {
        result.activation_range = entry->second;
      }
    }
    return result;
  };
}

}  // namespace tensorblame
