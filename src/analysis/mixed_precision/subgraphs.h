#pragma once

#include "executor/revision.h"

namespace tensorblame::repair {

// Converts float32 computation in the subgraphs of `node` to `type`. The result is executable but not serialisable.
void lower_subgraphs(Node& node, DType type, const TypeRules& rules);

}  // namespace tensorblame::repair
