#pragma once

#include <vector>

#include "tensor/tensor.h"

namespace tensorblame {

// One entry of Report::outputs, as the exact value and the result that has the reported failure.
struct ComparedOutput {
  Tensor expected;
  Tensor actual;
};
using ComparedOutputs = std::vector<ComparedOutput>;

}  // namespace tensorblame
