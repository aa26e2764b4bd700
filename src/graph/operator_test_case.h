#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace tensorblame {

// One node as a standalone model, with values for its inputs.
struct OperatorTestCase {
  Graph graph;
  std::vector<Tensor> inputs;
  std::string assumptions;  // describes the assumptions made to construct the case

  const Node& node() const { return graph.nodes.front(); }

  // Returns the constant or input value for `id`, or an empty tensor if none is known.
  const Tensor& get_operand(ValueId id) const {
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (graph.inputs[index] == id) return inputs[index];
    }
    return graph.values[id].constant;
  }
};

}  // namespace tensorblame
