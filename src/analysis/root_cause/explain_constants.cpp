// Explanations by constants that copying one reference operand does not correct.
#include "analysis/root_cause/constants/diagnostics.h"
#include "analysis/root_cause/mismatch_explainer.h"
#include "support/vector_utils.h"

namespace tensorblame {

// A rotary table that `edit` replaces is better described by its parameters.
std::optional<Explanation> MismatchExplainer::explain_constants(const std::optional<GraphEdit>& edit) const {
  if (!compares_activations_ || (edit && edit->kind != GraphEdit::Kind::operand)) return std::nullopt;
  const ConstantMismatch mismatch = get_constant_mismatch();
  std::optional<ConstantCause> cause = find_rotary_cause(mismatch);
  for (const auto find_cause : {find_weight_cause, find_swapped_weights_cause, find_window_cause,
                                find_rotary_order_cause, find_gate_order_cause}) {
    if (!cause && !edit) cause = find_cause(mismatch);
  }
  if (!cause) return std::nullopt;
  Explanation result = make_explanation(cause->nodes, cause->reference_nodes, cause->summary, "", cause->cause);
  result.kind = std::move(cause->kind);
  result.corrections = std::move(cause->corrections);
  return result;
}

// Swapped or folded weights make a layer compute another tensor of the reference, which resembles a wrong connection.
Explanation MismatchExplainer::add_producer_weights(Explanation explanation, std::optional<ConstantCause> cause) {
  if (!cause) return explanation;
  Diagnostics& summary = explanation.finding.diagnostics.summary;
  summary.push_back(diagnostics::kWrongProducerWeights(cause->nodes.front()->op_type, cause->nodes.front()->name));
  append(summary, std::move(cause->summary));
  explanation.corrections = std::move(cause->corrections);
  return explanation;
}

}  // namespace tensorblame
