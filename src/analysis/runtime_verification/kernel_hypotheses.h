#pragma once

#include <functional>
#include <span>
#include <vector>

#include "executor/operator_context.h"
#include "tensorblame/diagnostic.h"

namespace tensorblame {

// One correct execution of a node.
struct KernelCall {
  const Node* node = nullptr;
  std::vector<Value> operands;
  PrecisionConfig precision;
  std::vector<ResolvedAttribute> attributes;
  Tensor result;  // the first output
};

// One mistake that a kernel could make.
struct KernelHypothesis {
  Diagnostics description;                              // the mistake, and its remedy
  std::function<std::vector<Value>()> compute_outputs;  // may return only the first; throws if the mistake is invalid
};

// Returns the hypotheses for `call`, simplest first. `region_calls` includes it. The results refer to the arguments.
std::vector<KernelHypothesis> list_kernel_hypotheses(const Graph& graph, const KernelCall& call,
                                                     std::span<const KernelCall> region_calls);

}  // namespace tensorblame
