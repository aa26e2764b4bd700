#include "analysis/root_cause/constants/decoded_operand.h"

#include <algorithm>

#include "analysis/constant_matching/quantised_weights.h"
#include "numerics/error_model.h"
#include "numerics/scaled_distance.h"

namespace tensorblame {
namespace {

bool is_within_one_step(const Tensor& expected, const QuantisedTensor& grid) {
  const StepErrors errors = measure_step_errors(expected, grid);
  return errors.max_error_after_clipping <= kMaxEncodingErrorInSteps &&
         static_cast<double>(errors.clipped_count) < kMajorityFraction * static_cast<double>(expected.count());
}

std::optional<QuantisedTensor> find_producer_grid(const Graph& graph, ValueId id) {
  if (graph.values[id].producer == kNoNode) return std::nullopt;
  const Node& node = graph.nodes[graph.values[id].producer];
  const auto is_constant = [&](ValueId input) { return input == kNoValue || graph.values[input].constant; };
  if (!node.has_trait(kDequantises) || node.inputs.empty() || node.inputs[0] == kNoValue ||
      !std::ranges::all_of(node.inputs, is_constant))
    return std::nullopt;
  return probe_decoder(graph, node);
}

}  // namespace

DecodedOperand DecodedOperand::slice(int axis, int64_t start, int64_t length) const {
  DecodedOperand part{
      .values = values.slice(axis, start, length), .noise = noise, .grid = grid, .is_substituted = is_substituted};
  if (!part.grid) return part;
  for (Tensor* tensor : {&part.grid->decoded, &part.grid->step, &part.grid->offset})
    *tensor = tensor->slice(axis, start, length);
  return part;
}

bool DecodedOperand::encodes(const Tensor& expected) const {
  if (grid && is_within_one_step(crop_tensor(expected), crop_tensor(*grid)) && is_within_one_step(expected, *grid))
    return true;
  if (grid && !is_substituted) return false;
  const double max_noise = std::max(noise, get_unit_roundoff(expected.type()));
  return tensors_match(crop_tensor(expected), crop_tensor(values), ErrorBound(kNoiseMargin * max_noise)) &&
         tensors_match(expected, values, ErrorBound(max_noise));
}

std::vector<DecodedOperand> decode_operand(const IncrementalExecutor& candidate, const BackwardSlice& slice,
                                           ValueId id) {
  const Graph& graph = candidate.graph();
  const ValueId source = slice.source_values[id];
  const Tensor& constant = slice.graph.values[id].constant;
  const double noise = std::max(candidate.noise(source), get_unit_roundoff(constant.type()));
  const Tensor& stored = graph.values[source].constant;
  if (!stored || is_float(stored.type())) {
    if (!is_float(constant.type())) return {};
    return {{constant, noise, find_producer_grid(graph, source), std::nullopt, candidate.producer(source) == kNoNode}};
  }
  const bool is_substituted = is_float(constant.storage());
  std::vector<DecodedOperand> operands;
  for (const LevelEncoding& encoding : find_constant_encodings(graph, candidate.categories(), source)) {
    const QuantisedTensor grid = make_level_grid(stored, encoding);
    operands.push_back(
        {is_substituted ? encoding.decode(constant) : grid.decoded, noise, grid, encoding, is_substituted});
  }
  bool is_transposed = false;
  const Node& consumer = graph.nodes[graph.values[source].consumers.front()];
  if (const std::optional<QuantisedTensor> grid = read_packed_grid(graph, consumer, source, is_transposed)) {
    const Tensor values = !is_substituted ? grid->decoded : is_transposed ? constant.swap_axes(0, 1) : constant;
    operands.push_back({values, noise, grid, std::nullopt, is_substituted, is_transposed});
  }
  return operands;
}

}  // namespace tensorblame
