#include "analysis/root_cause/constants/edited_operands.h"

#include <algorithm>

#include "analysis/root_cause/constants/constant_trial.h"
#include "analysis/root_cause/diagnostics.h"
#include "analysis/root_cause/fault_key.h"
#include "kernels/convert.h"

namespace tensorblame {

ConstantRelation relate_edited_operand(const ConstantMismatch& mismatch, const GraphEdit& edit) {
  const BackwardSlice& slice = mismatch.subgraphs.candidate;
  const Node& node = slice.graph.nodes[edit.node];
  const ValueId id = node.inputs[edit.input_index];
  DecodedOperand operand{slice.graph.values[id].constant};
  if (edit.expected.count() != operand.values.count()) {
    return {diagnostics::kOperandShapeMismatch(edit.expected.shape()),
            make_kind_key(diagnostics::kOperandShapeMismatch.code, {})};
  }
  const Tensor expected = reshape(edit.expected, operand.values.shape());
  const bool is_real = is_float(operand.values.type());
  for (const DecodedOperand& interpretation : decode_operand(mismatch.candidate, slice, id)) {
    const bool has_edited_encoding = edit.encoding != nullptr && interpretation.encoding &&
                                     interpretation.encoding->scale.shape() == edit.encoding->scale.shape();
    if (has_edited_encoding || is_real) operand = interpretation;
  }
  operand.noise = mismatch.subgraphs.noise;
  return describe_constant_difference({mismatch.reference, mismatch.candidate, slice.source_values[id], node},
                                      operand.is_transposed ? expected.swap_axes(0, 1) : expected, operand);
}

std::vector<Correction> list_edit_corrections(const ConstantMismatch& mismatch, const GraphEdit& edit) {
  if (edit.kind != GraphEdit::Kind::operand && edit.attributes.empty()) return {};
  const BackwardSlice& slice = mismatch.subgraphs.candidate;
  const Node& node = slice.graph.nodes[edit.node];
  Correction correction{.node = node.name};
  for (const GraphEdit::AttributeChange& change : edit.attributes) {
    const auto attribute = std::ranges::find(edit.corrected_attributes, change.name, &Attribute::name);
    attribute == edit.corrected_attributes.end() ? correction.removed_attributes.push_back(change.name)
                                                 : correction.attributes.push_back(*attribute);
  }
  if (edit.kind != GraphEdit::Kind::operand) return {correction};
  const ValueId id = node.inputs[edit.input_index];
  if (mismatch.candidate.category(slice.source_values[id]) > ValueCategory::weight) return {};
  const Tensor& constant = slice.graph.values[id].constant;
  correction.operands[edit.input_index] = [values = apply_operand_type(edit.expected, constant.type())] {
    return values;
  };
  return {correction};
}

}  // namespace tensorblame
