#include "analysis/generation/last_logits.h"

#include <utility>

#include "executor/operator_context.h"

namespace tensorblame {
namespace {

void select_last_position(OperatorContext& context) {
  const Tensor& logits = context.input(0);
  const int axis = logits.rank() - 2;
  context.set_output(axis < 0 ? logits : logits.slice(axis, logits.size(axis) - 1, 1));
}

constexpr Operator kLastPosition = {"LastPosition", select_last_position, kDataMovement};

}  // namespace

std::optional<bool> declares_single_position(const ValueInfo& logits, const ValueInfo& tokens) {
  if (!logits.shape) return std::nullopt;
  if (logits.shape->size() < 2) return true;
  const Dimension& axis = logits.shape->end()[-2];
  if (axis.size >= 0) return axis.size == 1;
  if (!axis.symbol.empty() && tokens.shape && axis.symbol == tokens.shape->back().symbol) return false;
  return std::nullopt;
}

bool has_single_position(const Tensor& logits) { return logits.rank() < 2 || logits.size(-2) == 1; }

void select_last_prompt_logits(Graph& model) {
  const ValueId logits = model.outputs.front();
  ValueInfo last_logits{.name = model.values[logits].name, .type = model.values[logits].type};
  model.values[logits].name += "/all_positions";
  model.outputs.front() = model.add_value(std::move(last_logits));
  model.nodes.push_back({.name = "last_position",
                         .op_type = std::string(kLastPosition.name),
                         .op = &kLastPosition,
                         .traits = kLastPosition.traits,
                         .inputs = {logits},
                         .outputs = {model.outputs.front()}});
  model.link_nodes();
}

}  // namespace tensorblame
