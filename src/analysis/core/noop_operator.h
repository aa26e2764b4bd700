#pragma once

#include "executor/operator_context.h"

namespace tensorblame {

// Replaces the operator of `node` with a no-op. The executor still schedules the node and frees its operands, while the
// hooks of RunOptions compute its results.
inline void replace_with_noop(Node& node) {
  static constexpr Operator kNoopOperator = {"nothing", [](OperatorContext& context) {
                                               for (int index = 0; index < context.output_count(); ++index)
                                                 context.set_output(index, {});
                                             }};
  node.op = &kNoopOperator;
  node.attributes.clear();
}

}  // namespace tensorblame
