#include <algorithm>
#include <cmath>
#include <set>

#include "analysis/root_cause/constants/constant_trial.h"
#include "analysis/root_cause/constants/diagnostics.h"
#include "analysis/root_cause/constants/window_masks.h"
#include "analysis/root_cause/diagnostics.h"
#include "analysis/root_cause/difference_description.h"
#include "analysis/root_cause/fault_key.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame {
namespace {

// In a decode step, the additive mask of an attention without a window is one row of zeros.
std::optional<WindowMask> fit_candidate_mask(const Graph& graph, ValueId id) {
  const Tensor& tensor = graph.values[id].constant;
  const bool is_zero_row = is_float(tensor.type()) && tensor.count() > 1 && tensor.count() == tensor.size(-1) &&
                           graph.nodes[graph.values[id].consumers.front()].has_trait(kReduction) &&
                           compute_max_magnitude(tensor) == 0;
  if (!is_zero_row) return fit_window_mask(tensor);
  return WindowMask{.max_offset = tensor.count() - 1,
                    .visible_value = Tensor::scalar(0, tensor.type()),
                    .hidden_value = Tensor::scalar(-HUGE_VAL, tensor.type())};
}

// Returns the windows of the reference's masks. In a decode step, a cache that retains only the window needs no mask,
// so the length of a softmax is tried too.
std::set<int64_t> list_reference_window_sizes(const ConstantMismatch& mismatch) {
  const BackwardSlice& slice = mismatch.subgraphs.reference;
  std::set<int64_t> window_sizes;
  for (const ValueId id : list_constant_operands(mismatch.reference, slice)) {
    const std::optional<WindowMask> mask = fit_window_mask(slice.graph.values[id].constant);
    if (mask && mask->window_size) window_sizes.insert(*mask->window_size);
  }
  for (const Node& node : slice.graph.nodes) {
    if (!node.has_trait(kReduction) || node.inputs.empty() || node.inputs[0] == kNoValue) continue;
    const Shape& shape = mismatch.reference.sample(slice.source_values[node.inputs[0]]).shape;
    if (shape.size() > 1 && shape[shape.size() - 2] == 1) window_sizes.insert(shape.back());
  }
  return window_sizes;
}

std::optional<ConstantCause> try_mask_window(const ConstantMismatch& mismatch, ConstantTrial& trial,
                                             std::optional<int64_t> window_size) {
  const Graph& graph = mismatch.subgraphs.candidate.graph;
  for (const ValueId id : list_constant_operands(mismatch.candidate, mismatch.subgraphs.candidate)) {
    const std::optional<WindowMask> mask = fit_candidate_mask(graph, id);
    if (!mask || mask->window_size == window_size) continue;
    WindowMask corrected_mask = *mask;
    corrected_mask.window_size = window_size;
    const auto compute_mask = [corrected_mask, shape = graph.values[id].constant.shape()] {
      return corrected_mask.generate(shape);
    };
    const ConstantEdit edit{.operands = {{id, compute_mask}}};
    if (!trial.is_correction(edit)) continue;
    const Diagnostics difference = {describe_window_mismatch(mask->window_size, window_size)};
    ConstantCause cause =
        trial.make_cause(edit,
                         {diagnostics::kOperandMismatch(get_first_input_index(graph, id),
                                                        {describe_operand(graph.values[id])}, difference)},
                         make_kind_key(diagnostics::kWindowMismatch.code, {difference}));
    cause.cause = Cause::graph;
    return cause;
  }
  return std::nullopt;
}

std::optional<ConstantCause> try_attribute_window(const Graph& graph, ConstantTrial& trial, int64_t window_size) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const Attribute& attribute : graph.nodes[id].attributes) {
      const auto* value = std::get_if<int64_t>(&attribute.value);
      if (value == nullptr || !graph.nodes[id].has_trait(kContraction)) continue;
      const ConstantEdit edit{.attributes = {{id, Attribute{attribute.name, window_size}}}};
      if (!trial.is_correction(edit)) continue;
      const Diagnostics summary = {diagnostics::kWindowAttributeMismatch(attribute.name, *value, window_size)};
      return trial.make_cause(edit, summary, make_kind_key(summary.front().code, {summary}));
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<ConstantCause> find_window_cause(const ConstantMismatch& mismatch) {
  const SubgraphMismatch& subgraphs = mismatch.subgraphs;
  if (subgraphs.candidate.graph.nodes.size() > kMaxSliceNodeCount) return std::nullopt;
  ConstantTrial trial(mismatch, subgraphs.candidate);
  for (const int64_t window_size : list_reference_window_sizes(mismatch)) {
    std::optional<ConstantCause> cause = try_mask_window(mismatch, trial, window_size);
    if (!cause) cause = try_attribute_window(subgraphs.candidate.graph, trial, window_size);
    if (cause) return cause;
  }
  // A reference without a window may have no mask operand at all.
  return try_mask_window(mismatch, trial, std::nullopt);
}

}  // namespace tensorblame
