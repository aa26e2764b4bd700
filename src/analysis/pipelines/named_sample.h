#pragma once

#include <vector>

#include "tensor/tensor.h"
#include "tensorblame/report.h"

namespace tensorblame {

// The inputs of one sample, with the names and the layout in which a user supplies them.
struct NamedSample {
  SampleDescription description;
  std::vector<NamedTensor> inputs;
};

}  // namespace tensorblame
