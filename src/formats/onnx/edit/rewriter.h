#pragma once

#include <vector>

#include <string>
#include "formats/onnx/edit/model_editor.h"
#include "formats/onnx/edit/rule.h"
#include "tensorblame/repair.h"

namespace tensorblame::onnx {

// Applies `rules` in order, once per match, to the main graph, its subgraphs and the model's functions.
std::vector<AppliedRule> apply_rules(ModelEditor& model, const std::vector<Rule>& rules);

// An attribute for which a node of type `op_type` threw UnsupportedAttribute.
struct RejectedAttribute {
  std::string op_type;
  std::string attribute_name;

  bool operator==(const RejectedAttribute&) const = default;
};

// Throws RuleError if `replacement` sets one of `rejected_attributes`. Operators validate attributes only when they
// execute, so `rejected_attributes` is collected from a diff of the rewritten model.
void reject_unknown_attributes(const Term& replacement, const std::vector<RejectedAttribute>& rejected_attributes);

}  // namespace tensorblame::onnx
