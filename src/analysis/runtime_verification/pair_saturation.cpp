#include "analysis/runtime_verification/pair_saturation.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "analysis/constant_matching/derived_constants.h"
#include "analysis/runtime_verification/convolution_patches.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/scaled_distance.h"
#include "numerics/tensor_reductions.h"
#include "numerics/thresholds/matching.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// The operands of a contraction that have at least two axes, before any dequantiser.
struct LevelOperands {
  std::vector<ValueId> ids;
  std::vector<Tensor> tensors;
  KnownValues known_values;  // from which they were computed
};

LevelOperands compute_level_operands(const ModelInstance& instance, const Node& node, const Observations& boundary) {
  const Graph& graph = instance.graph;
  std::vector<ValueId> ids = node.inputs;
  std::erase(ids, kNoValue);
  KnownValues known_values = merge_known_values(instance.inputs, {boundary.begin(), boundary.end()});
  for (ValueId& id : ids) {
    // A runtime can move a weight's transposition before its dequantiser.
    const bool is_weight = &id != &ids.front();
    const NodeId producer = graph.values[is_weight ? skip_producers(graph, id, kDataMovement) : id].producer;
    if (producer == kNoNode || !graph.nodes[producer].has_trait(kDequantises)) continue;
    const ValueId levels_id = graph.nodes[producer].inputs.front();
    // Quantising the observed operand again gives the runtime's levels. Simulated ones differ by flipped ties.
    if (const NodeId source = graph.values[levels_id].producer;
        !is_weight && source != kNoNode && boundary.contains(id)) {
      const Node& quantiser = graph.nodes[source];
      if (quantiser.has_trait(kQuantises) && quantiser.inputs.size() == graph.nodes[producer].inputs.size())
        known_values.emplace_back(quantiser.inputs.front(), boundary.at(id));
    }
    id = levels_id;
  }
  GraphExecution run(graph, known_values, ids, {make_declared_policy()});
  LevelOperands operands{.known_values = known_values};
  for (const ValueId id : ids) {
    const Tensor operand = run.take_value(id).tensor;
    if (!operand || operand.rank() < 2 || operand.count() == 0) continue;
    operands.ids.push_back(id);
    operands.tensors.push_back(operand);
  }
  return operands;
}

// Returns the amount by which saturation changes each element of the product of `levels` and the matrix `weight`, as a
// vector.
Tensor compute_saturation_offsets(const Tensor& levels, const Tensor& weight) {
  const int64_t term_count = weight.size(0);
  const int64_t column_count = weight.size(1);
  const int64_t row_count = levels.count() / term_count;
  const std::vector<int64_t> activations = to_ints(levels);
  const std::vector<int64_t> weights = to_ints(weight);
  const int64_t level_offset = levels.type() == DType::i8 ? -INT8_MIN : 0;  // the instruction's operand is unsigned
  std::vector<int64_t> offsets(row_count * column_count);
  for (int64_t term = 0; term + 1 < term_count; term += 2) {
    for (int64_t column = 0; column < column_count; ++column) {
      const int64_t first_weight = weights[term * column_count + column];
      const int64_t second_weight = weights[(term + 1) * column_count + column];
      if (std::abs(first_weight + second_weight) * UINT8_MAX <= INT16_MAX) continue;
      for (int64_t row = 0; row < row_count; ++row) {
        const int64_t sum = (activations[row * term_count + term] + level_offset) * first_weight +
                            (activations[row * term_count + term + 1] + level_offset) * second_weight;
        offsets[row * column_count + column] += std::clamp<int64_t>(sum, INT16_MIN, INT16_MAX) - sum;
      }
    }
  }
  return Tensor::from_ints(offsets, {std::ssize(offsets)});
}

bool is_explained_by_offsets(const Anomaly& anomaly, const Tensor& saturation_offsets) {
  if (saturation_offsets.count() != anomaly.expected.count()) return false;
  const Tensor offsets = reshape(saturation_offsets, anomaly.expected.shape());
  const Tensor& result = anomaly.get_unexplained_result();
  const Tensor error = as_floats(result).with_type(DType::f64) - anomaly.expected;
  // The error is the offsets times the output's scale. Any large error with the sign of an offset is not.
  const Tensor float_offsets = as_floats(offsets).with_type(DType::f64);
  const double norm_product =
      std::sqrt(compute_element_sum(error * error) * compute_element_sum(float_offsets * float_offsets));
  if (!(compute_element_sum(error * float_offsets) > kMinCorrelation * norm_product)) return false;
  const Tensor is_displaced = apply(BinaryOp::less, Tensor::scalar(0), error * offsets);
  const Tensor corrected = where(is_displaced, anomaly.expected, result).with_type(result.type());
  return is_within_bound(compute_distance(anomaly.expected, corrected), anomaly.bound);
}

bool matches_saturated_matmul(const Anomaly& anomaly, const Tensor& levels, const Tensor& weight) {
  return levels.size(-1) == weight.size(0) &&
         is_explained_by_offsets(anomaly, compute_saturation_offsets(levels, weight));
}

// Returns the offsets as [batch, output channels, positions]. Adjacent terms are two channels of one tap if
// `is_channels_last`, and otherwise two taps of one channel.
Tensor compute_convolution_offsets(const Tensor& patches, const Tensor& weight, bool is_channels_last) {
  const int64_t group_count = patches.size(1) / weight.size(1);
  const int64_t column_count = weight.size(0) / group_count;
  const int64_t term_count = weight.size(1) * patches.size(2);
  const Tensor filters = reshape(weight, {weight.size(0), weight.size(1), patches.size(2)});
  const Shape patch_axes = is_channels_last ? Shape{0, 3, 2, 1} : Shape{0, 3, 1, 2};
  const Shape filter_axes = is_channels_last ? Shape{2, 1, 0} : Shape{1, 2, 0};
  std::vector<Tensor> offsets;
  for (int64_t group = 0; group < group_count; ++group) {
    const Tensor rows = patches.slice(1, group * weight.size(1), weight.size(1)).permute(patch_axes);
    const Tensor columns = filters.slice(0, group * column_count, column_count).permute(filter_axes);
    offsets.push_back(reshape(compute_saturation_offsets(rows, reshape(columns, {term_count, column_count})),
                              {patches.size(0), patches.size(3), column_count}));
  }
  return concatenate(offsets, 2).swap_axes(1, 2);
}

bool matches_saturated_convolution(const Graph& graph, NodeId node, const LevelOperands& operands,
                                   const Anomaly& anomaly) {
  const Tensor& levels = operands.tensors[0];
  const Tensor& weight = operands.tensors[1];
  if (levels.rank() != weight.rank() || levels.size(1) % weight.size(1) != 0 ||
      weight.size(0) % (levels.size(1) / weight.size(1)) != 0)
    return false;
  const auto get_precision = [&](NodeId id) {
    return id == node || graph.nodes[id].has_trait(kDequantises)
               ? PrecisionConfig{.activation_range = Interval()}
               : PrecisionConfig{.mode = PrecisionConfig::Mode::declared};
  };
  const auto convolve_levels = [&](const Tensor& image, const Tensor& filters) {
    const KnownValues changes = {{operands.ids[0], image}, {operands.ids[1], filters}};
    const ValueId output = graph.nodes[node].outputs.front();
    return flatten_value(
        GraphExecution(graph, merge_known_values(operands.known_values, changes), {output}, {get_precision})
            .take_value(output));
  };
  const Tensor patches = extract_convolution_patches(convolve_levels, levels, weight);
  return patches && (is_explained_by_offsets(anomaly, compute_convolution_offsets(patches, weight, true)) ||
                     is_explained_by_offsets(anomaly, compute_convolution_offsets(patches, weight, false)));
}

}  // namespace

bool matches_pair_saturation(const ModelInstance& instance, const Anomaly& anomaly) try {
  std::vector<NodeId> contractions = anomaly.region;
  std::erase_if(contractions, [&](NodeId id) { return !instance.graph.nodes[id].has_trait(kContraction); });
  if (contractions.size() != 1 || !anomaly.expected || anomaly.expected.shape() != anomaly.observed.shape())
    return false;
  const LevelOperands operands =
      compute_level_operands(instance, instance.graph.nodes[contractions.front()], anomaly.boundary);
  if (operands.tensors.size() < 2) return false;
  const Tensor& levels = operands.tensors[0];
  const Tensor& weight = operands.tensors[1];
  if ((levels.type() != DType::u8 && levels.type() != DType::i8) || weight.type() != DType::i8) return false;
  if (weight.rank() > 2) return matches_saturated_convolution(instance.graph, contractions.front(), operands, anomaly);
  return matches_saturated_matmul(anomaly, levels, weight) ||
         matches_saturated_matmul(anomaly, levels, weight.swap_axes(0, 1));
} catch (const Error&) {
  return false;  // the levels depend on an unsupported node, or the contraction is of another kind
}

}  // namespace tensorblame
