#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tensorblame {

// Computes a tensor on demand, so that a report need not keep one for each layer.
using TensorFactory = std::function<Tensor()>;

// The changes to one node's attributes and constant operands that remove a fault.
struct Correction {
  std::string node;
  // By input index. For an operand that the operator dequantises, these are real values, not levels.
  std::map<int, TensorFactory> operands;
  std::vector<Attribute> attributes;
  std::vector<std::string> removed_attributes;
};

}  // namespace tensorblame
