#pragma once

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/core/model_instance.h"

namespace tensorblame {

struct Amplification {
  Finding finding;
  bool is_confirmed = false;  // if false, the error is distributed and `finding` locates its largest increase
};

// Finds nodes that amplify the rounding error of their inputs, for example by cancellation. The result is confirmed if
// evaluating these nodes and their inputs in exact mode removes most of `error`, the maximum output error in declared
// mode.
Amplification find_amplification(const ModelInstance& instance, const ConstantPairs& constants, const Outputs& exact,
                                 double error);

}  // namespace tensorblame
