#pragma once

#include <vector>

#include "analysis/activation_matching/incremental_executor.h"
#include "tensorblame/diagnostic.h"

namespace tensorblame {

struct OutputPair {
  int reference;  // indices into Graph::outputs
  int candidate;
  Tensor exact;  // the reference's value in exact mode
};

enum class OutputOrder : uint8_t { by_name, as_listed, none };

// Pairs outputs by name, then by value, then by shape and order. Both graphs must have run. Appends a diagnostic to
// `errors` for each output that is unmatched or could not be computed. Whatever the `order`, the first
// `listed_count` outputs are paired by index.
std::vector<OutputPair> pair_outputs(IncrementalExecutor& reference, IncrementalExecutor& candidate, OutputOrder order,
                                     size_t listed_count, Diagnostics& errors);

}  // namespace tensorblame
