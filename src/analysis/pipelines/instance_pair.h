#pragma once

#include "analysis/core/model_instance.h"

namespace tensorblame {

// The two models of a diff, with the same input sample.
struct InstancePair {
  ModelInstance reference;
  ModelInstance candidate;
};

}  // namespace tensorblame
