#pragma once

#include <vector>

#include "analysis/root_cause/constants/constant_causes.h"
#include "analysis/root_cause/constants/constant_relation.h"

// Describes and applies the edits that `find_edit` returns.
namespace tensorblame {

// Relates the operand that `edit` replaces to its replacement.
ConstantRelation relate_edited_operand(const ConstantMismatch& mismatch, const GraphEdit& edit);

// Returns nothing unless `edit` changes attributes, or an operand that does not depend on the model's inputs.
std::vector<Correction> list_edit_corrections(const ConstantMismatch& mismatch, const GraphEdit& edit);

}  // namespace tensorblame
