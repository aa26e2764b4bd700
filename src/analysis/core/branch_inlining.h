#pragma once

#include <optional>

#include "analysis/core/model_instance.h"

namespace tensorblame {

// Returns `instance` with each conditional whose condition depends on no activation replaced by the branch that its
// inputs select, so that findings can name nodes inside the branch. Returns nullopt if there is no such conditional.
// Preserves value ids.
std::optional<ModelInstance> inline_static_branches(const ModelInstance& instance);

// Returns whether `node` only forwards a result of an inlined branch to an output of its conditional.
bool is_branch_result(const Node& node);

}  // namespace tensorblame
