#include "analysis/root_cause/constants/rotary_sources.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "analysis/root_cause/constants/constant_trial.h"
#include "kernels/convert.h"
#include "support/vector_utils.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// Other geometric sequences, such as ALiBi's slopes, do not become angles.
bool has_sine_or_cosine(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    if (node.inputs.size() != 1 || node.outputs.size() != 1 || node.traits != 0) return false;
    try {
      NodeLog log;
      const std::vector<Value> inputs = {Tensor::scalar(1, DType::f32)};
      const double result = to_float(run_node(graph, node, inputs, {}, log).front().tensor);
      return std::min(std::abs(result - std::sin(1)), std::abs(result - std::cos(1))) < get_unit_roundoff(DType::f32);
    } catch (const Error&) {
      return false;  // the node does not accept a scalar
    }
  });
}

}  // namespace

BackwardSlice extend_to_stored_constants(IncrementalExecutor& executor, const BackwardSlice& slice) {
  std::set<ValueId> inputs;
  for (size_t id = 0; id < slice.graph.values.size(); ++id) {
    if (slice.graph.values[id].constant) inputs.insert(slice.source_values[id]);
  }
  return extract_backward_slice(executor, slice.source_values[slice.graph.outputs.front()], [&](ValueId id) {
    return executor.is_activation(id) ? inputs.contains(id) : executor.producer_node(id).has_trait(kDequantises);
  });
}

std::vector<RotarySource> find_rotary_sources(IncrementalExecutor& executor, const BackwardSlice& slice) {
  std::vector<RotarySource> sources;
  std::vector<ValueId> other_ids;
  const auto try_add_source = [&](ValueId id, double sine_amplitude) {
    const ValueId source = slice.source_values[id];
    const Tensor tensor = executor.get_tensor(source);
    // Only a stored table is known to start at position 0.
    if (!tensor || (remove_unit_axes(tensor.shape()).size() > 1 && !slice.graph.values[id].constant)) return true;
    std::optional<RotaryConstant> constant = fit_rotary_constant(tensor, executor.noise(source), sine_amplitude);
    if (constant && (constant->layout.shape.size() > 1 || has_sine_or_cosine(executor.graph())))
      sources.push_back({*constant, id});
    return constant.has_value();
  };
  for (ValueId id = 0; id < std::ssize(slice.graph.values); ++id) {
    const ValueId source = slice.source_values[id];
    if (source == kNoValue || executor.is_activation(source) || slice.graph.values[id].consumers.empty()) continue;
    const NodeId producer = slice.graph.values[id].producer;
    if (producer != kNoNode && slice.graph.nodes[producer].has_trait(kAlias | kDataMovement)) continue;
    if (!try_add_source(id, 1)) other_ids.push_back(id);
  }
  // Sines have the amplitude of their cosines.
  const auto scaled_source =
      std::ranges::find_if(sources, [](const RotarySource& source) { return source.parameters.amplitude != 1; });
  if (scaled_source == sources.end()) return sources;
  const double amplitude = scaled_source->parameters.amplitude;
  for (const ValueId id : other_ids) try_add_source(id, amplitude);
  return sources;
}

std::vector<ValueId> list_scalars_above_one(const IncrementalExecutor& executor, const BackwardSlice& slice) {
  std::vector<ValueId> ids = list_constant_operands(executor, slice);
  std::erase_if(ids, [&](ValueId id) {
    const Tensor& constant = slice.graph.values[id].constant;
    return constant.count() != 1 || !is_float(constant.type()) || !(to_float(constant) > 1);
  });
  return ids;
}

}  // namespace tensorblame
