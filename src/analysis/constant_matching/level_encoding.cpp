#include "analysis/constant_matching/level_encoding.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "analysis/constant_matching/derived_constants.h"
#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/dequantise.h"
#include "kernels/elementwise.h"
#include "kernels/memory_order.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame {
namespace {

bool is_float_constant(const Tensor& constant) { return constant && is_float(constant.type()) && constant.count() > 0; }

Tensor find_float_constant_input(const Graph& graph, const Node& node) {
  for (size_t input_index = 0; input_index < node.inputs.size(); ++input_index) {
    if (Tensor constant = get_constant_operand(graph, node, input_index); is_float_constant(constant)) return constant;
  }
  return {};
}

// Reads the operand sequence (levels, scale, zero point) that starts at `input_index`.
std::optional<LevelEncoding> read_adjacent_parameters(const Graph& graph, const Node& node, size_t input_index) {
  const Tensor scale = get_constant_operand(graph, node, input_index + 1);
  const bool is_zero_point = input_index > 0 && is_float_constant(get_constant_operand(graph, node, input_index - 1));
  if (!is_float_constant(scale) || is_zero_point) return std::nullopt;
  return LevelEncoding{scale, get_constant_operand(graph, node, input_index + 2)};
}

// Returns the constant factor of the integer product `id`. A dynamic activation scale may multiply that factor first.
Tensor find_product_scale(const Graph& graph, ValueId id) {
  while (id != kNoValue && graph.values[id].consumers.size() == 1) {
    const Node& node = graph.nodes[graph.values[id].consumers.front()];
    if (node.has_trait(kAlias)) {
      id = node.outputs.front();
      continue;
    }
    if (!node.has_trait(kCommutative) || node.inputs.size() != 2) break;
    if (Tensor scale = find_float_constant_input(graph, node)) return scale;
    const ValueId factor = node.inputs[node.inputs[0] == id ? 1 : 0];
    const NodeId producer = factor == kNoValue ? kNoNode : graph.values[factor].producer;
    return producer == kNoNode ? Tensor() : find_float_constant_input(graph, graph.nodes[producer]);
  }
  return {};
}

// The parameters of a contraction's weight follow the parameters of its activation, or the scale is applied later.
std::optional<LevelEncoding> read_weight_parameters(const Graph& graph, const Node& node, DType level_type) {
  LevelEncoding encoding;
  for (size_t input_index = 2; input_index < node.inputs.size(); ++input_index) {
    const Tensor constant = get_constant_operand(graph, node, input_index);
    if (constant && constant.type() == level_type) encoding.zero_point = constant;
    if (!encoding.scale && is_float_constant(constant)) encoding.scale = constant;
  }
  if (!encoding.scale && !node.outputs.empty()) encoding.scale = find_product_scale(graph, node.outputs.front());
  return encoding.scale ? std::optional(encoding) : std::nullopt;
}

// An int32 bias is added to the integer product, so its scale is the product of the scales of both factors.
std::optional<LevelEncoding> read_bias_parameters(const Graph& graph, const Node& node, size_t bias_index) {
  std::vector<Tensor> scales;
  for (size_t input_index = 0; input_index < bias_index && scales.size() < 2; ++input_index) {
    if (const auto encoding = read_adjacent_parameters(graph, node, input_index)) scales.push_back(encoding->scale);
  }
  if (scales.size() < 2 || scales[0].count() != 1) return std::nullopt;
  return LevelEncoding{scales[1] * to_float(scales[0]), {}};
}

std::optional<LevelEncoding> read_listed_parameters(const Graph& graph, const Node& node, size_t input_index) {
  const auto operand = std::ranges::find(node.op->quantised_operands, input_index, &QuantisedOperand::levels_index);
  if (operand == node.op->quantised_operands.end()) return std::nullopt;
  const Tensor scale = get_constant_operand(graph, node, operand->scale_index);
  if (!is_float_constant(scale)) return std::nullopt;
  return LevelEncoding{scale, get_constant_operand(graph, node, operand->zero_point_index)};
}

std::optional<LevelEncoding> read_operand_parameters(const Graph& graph, const Node& node, size_t input_index,
                                                     DType level_type) {
  if (node.op != nullptr && !node.op->quantised_operands.empty())
    return read_listed_parameters(graph, node, input_index);
  if (!node.has_trait(kQuantises | kDequantises | kContraction) || node.has_trait(kPackedWeight)) return std::nullopt;
  if (!node.has_trait(kContraction)) return read_adjacent_parameters(graph, node, input_index);
  if (level_type == DType::i32) return read_bias_parameters(graph, node, input_index);
  return node.has_trait(kQuantises) ? read_adjacent_parameters(graph, node, input_index)
         : input_index == 1         ? read_weight_parameters(graph, node, level_type)
                                    : std::nullopt;
}

// Calls `read_parameters` on each consumer of `id` until it succeeds. Continues through the first consumer that
// satisfies `preserves_encoding`.
template <class Reader, class Predicate>
std::optional<LevelEncoding> find_consumer_parameters(const Graph& graph, ValueId id, Reader read_parameters,
                                                      Predicate preserves_encoding) {
  while (id != kNoValue) {
    ValueId next_id = kNoValue;
    for (const NodeId consumer : graph.values[id].consumers) {
      const Node& node = graph.nodes[consumer];
      const auto input_index = static_cast<size_t>(std::ranges::find(node.inputs, id) - node.inputs.begin());
      if (node.outputs.empty() || node.outputs.front() == kNoValue) continue;
      if (std::optional<LevelEncoding> encoding = read_parameters(node, input_index)) return encoding;
      if (next_id == kNoValue && input_index == 0 && preserves_encoding(node)) next_id = node.outputs.front();
    }
    id = next_id;
  }
  return std::nullopt;
}

bool is_level_type(DType type) { return !is_float(type) && type != DType::i64 && type != DType::boolean; }

}  // namespace

Tensor LevelEncoding::get_unrounded_offset() const {
  return is_zero_point_omitted(scale, zero_point) ? Tensor::scalar(0) : zero_point;
}

Tensor LevelEncoding::decode(const Tensor& levels) const {
  const Tensor offset = get_effective_zero_point(levels, scale, zero_point);
  return (offset ? as_floats(levels) - offset : levels).with_type(scale.type()) * scale;
}

Tensor LevelEncoding::encode(const Tensor& values, DType level_type) const {
  if (values.rank() == 2 && is_large_and_transposed(values)) {  // its rows are not contiguous
    const auto transpose = [](const Tensor& x) {
      return x.rank() == 0 ? x : x.rank() == 1 ? unsqueeze(x, 1) : x.swap_axes(0, 1);
    };
    return transpose(LevelEncoding{transpose(scale), transpose(zero_point)}.encode(transpose(values), level_type));
  }
  // A channel with a zero scale decodes to zero for any finite level.
  const Tensor divisor = where(apply(BinaryOp::equal, scale, Tensor::scalar(0)), Tensor::scalar(1), scale);
  const Tensor offset = get_unrounded_offset();
  if (values.rank() == 0) return (as_floats(values) / divisor + offset).with_type(level_type);
  const auto compute_rows = [=](int64_t first_row, int64_t row_count) {
    const auto slice_rows = [&](const Tensor& x) {
      return x.broadcast_to(values.shape()).slice(0, first_row, row_count);
    };
    return (as_floats(slice_rows(values)) / slice_rows(divisor) + slice_rows(offset)).with_type(level_type);
  };
  return make_deferred_tensor_by_rows(compute_rows, values.size(0), {values});
}

std::vector<LevelEncoding> find_constant_encodings(const Graph& graph, const std::vector<ValueCategory>& categories,
                                                   ValueId id) {
  const Tensor& levels = graph.values[id].constant;
  if (!levels || levels.count() == 0 || !is_level_type(levels.type())) return {};
  const std::optional<LevelEncoding> parameters = find_consumer_parameters(
      graph, id,
      [&](const Node& node, size_t input_index) {
        const bool is_direct_decoder = !produces_activation(node, categories) && node.inputs[input_index] == id;
        return is_direct_decoder ? std::nullopt : read_operand_parameters(graph, node, input_index, levels.type());
      },
      [](const Node& node) { return node.has_trait(kDataMovement | kAlias); });
  if (!parameters || (parameters->zero_point && parameters->zero_point.type() != levels.type())) return {};
  const Tensor zero_point = parameters->zero_point ? parameters->zero_point : Tensor::scalar(0);
  const int64_t channel_count = std::max(parameters->scale.count(), zero_point.count());
  if (channel_count == 1) return {{reshape(parameters->scale, {}), reshape(zero_point, {})}};
  std::vector<LevelEncoding> encodings;
  for (int axis = 0; axis < levels.rank(); ++axis) {
    const auto align_parameter = [&](const Tensor& parameter) {
      if (parameter.count() == 1) return reshape(parameter, {});
      return parameter.count() == levels.size(axis)
                 ? align_to_axis(reshape(parameter, {parameter.count()}), axis, levels.rank())
                 : Tensor();
    };
    const LevelEncoding encoding{align_parameter(parameters->scale), align_parameter(zero_point)};
    if (encoding.scale && encoding.zero_point) encodings.push_back(encoding);
  }
  return encodings;
}

ActivationEncodings find_activation_encodings(const Graph& graph) {
  const auto preserves_encoding = [](const Node& node) {
    return !node.has_trait(kQuantises | kDequantises | kContraction | kReadsShape | kDiscontinuous);
  };
  const auto read_parameters = [&](const Node& node, size_t input_index) {
    return node.has_trait(kQuantises | kDequantises) ? read_adjacent_parameters(graph, node, input_index)
                                                     : std::nullopt;
  };
  std::vector<bool> is_quantised(graph.values.size());
  const auto is_quantised_value = [&](ValueId id) { return id != kNoValue && is_quantised[id]; };
  ActivationEncodings encodings;
  bool has_fused_quantiser = false;
  for (const Node& node : graph.nodes) {
    const ValueId output = node.outputs.empty() ? kNoValue : node.outputs.front();
    if (output == kNoValue || node.inputs.empty()) continue;
    is_quantised[output] =
        node.has_trait(kQuantises) || (preserves_encoding(node) && is_quantised_value(node.inputs.front()));
    if (!is_quantised[output] || std::ranges::none_of(node.inputs, is_quantised_value)) continue;
    has_fused_quantiser |= node.has_trait(kQuantises);
    const auto parameters = find_consumer_parameters(graph, output, read_parameters, preserves_encoding);
    if (parameters && parameters->scale.count() == 1 && !std::isfinite(to_float(parameters->scale))) {
      encodings[output] = {Tensor::scalar(1), Tensor::scalar(0)};  // see `dequantise`
      continue;
    }
    if (!parameters || parameters->scale.count() != 1 || !(to_float(parameters->scale) > 0) ||
        (parameters->zero_point && parameters->zero_point.count() != 1))
      continue;
    encodings[output] = {reshape(parameters->scale, {}),
                         parameters->zero_point ? reshape(parameters->zero_point, {}) : Tensor::scalar(0)};
  }
  return has_fused_quantiser ? encodings : ActivationEncodings();
}

}  // namespace tensorblame
