#include "analysis/root_cause/constants/constant_relation.h"

#include <algorithm>
#include <cmath>

#include "analysis/root_cause/constants/diagnostics.h"
#include "analysis/root_cause/constants/window_masks.h"
#include "analysis/root_cause/diagnostics.h"
#include "analysis/root_cause/difference_description.h"
#include "analysis/root_cause/fault_key.h"
#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/scaled_distance.h"
#include "numerics/tensor_reductions.h"
#include "numerics/thresholds/matching.h"

namespace tensorblame {
namespace {

// Compares fewer significant digits if the relation has an offset.
ConstantRelation make_relation(const Diagnostic& difference) {
  constexpr int kOffsetFaultKeyDigitCount = 4;
  const int digit_count =
      diagnostics::kScaledTensor.matches(difference) ? kFaultKeyDigitCount : kOffsetFaultKeyDigitCount;
  return {difference, make_kind_key(difference.code, {Diagnostics{difference}}, digit_count)};
}

// Returns true if a product of two activations has an operand of shape [batch, heads, positions, `size`].
bool is_head_size(const IncrementalExecutor& executor, int64_t size) {
  const auto is_activation = [&](ValueId id) { return id != kNoValue && executor.is_activation(id); };
  const auto has_heads = [&](ValueId id) {
    return is_activation(id) && executor.sample(id).shape.size() == 4 && executor.sample(id).shape.back() == size;
  };
  return std::ranges::any_of(executor.graph().nodes, [&](const Node& node) {
    return node.has_trait(kContraction) && std::ranges::count_if(node.inputs, is_activation) > 1 &&
           std::ranges::any_of(node.inputs, has_heads);
  });
}

Diagnostic describe_block_unit(const OperandUse& use, const Tensor& expected, const BlockOrder& order) {
  const Graph& graph = use.candidate.graph();
  const std::optional<GateLayout> gates =
      find_gate_layout(graph, *std::ranges::find(graph.nodes, use.consumer.name, &Node::name));
  if (gates && gates->hidden_size == order.block_size) return diagnostics::kUnitGates();
  // The last axis of a stack of matrices is longer than that of a convolution's filter.
  if (expected.rank() == 3 && order.axis == 0 && order.block_size == 1 && expected.size(2) >= kMinElementsForEstimate)
    return diagnostics::kUnitExperts();
  const bool are_heads = is_head_size(use.reference, order.block_size) || is_head_size(use.candidate, order.block_size);
  return are_heads ? diagnostics::kUnitHeads() : diagnostics::kUnitBlocks();
}

// Returns the first stored float constant of `executor`, except `excluded_id`, that `operand` encodes in some layout.
ValueId find_encoded_constant(IncrementalExecutor& executor, const DecodedOperand& operand, ValueId excluded_id) {
  if (operand.values.count() == 0) return kNoValue;
  // The first element is the same in every layout, and excludes nearly every constant without a comparison.
  const auto read_first = [](const Tensor& x) { return to_float(expand_view(x.as_strided({}, {}, x.offset()))); };
  const double first_value = read_first(operand.values);
  const double max_step_error = operand.grid ? kNoiseMargin * std::abs(read_first(operand.grid->step)) : 0;
  const double max_magnitude = std::max(get_max_element(operand.values), -get_min_element(operand.values));
  for (ValueId id = 0; id < std::ssize(executor.graph().values); ++id) {
    if (id == excluded_id || executor.category(id) != ValueCategory::weight || executor.producer(id) != kNoNode ||
        !executor.is_ready(id))
      continue;
    const Tensor constant = executor.get_tensor(id);
    if (!constant || !is_float(constant.type()) || constant.count() != operand.values.count()) continue;
    const ErrorBound error_bound(std::max(operand.noise, get_unit_roundoff(constant.type())));
    const double max_difference = max_step_error + kNoiseMargin * error_bound.max_error() * max_magnitude;
    const bool is_encoded =
        !(std::abs(read_first(constant) - first_value) > max_difference) &&
        std::ranges::any_of(enumerate_layouts(constant.shape(), operand.values.shape()),
                            [&](const LayoutTransform& layout) { return operand.encodes(layout.apply(constant)); });
    constant.buffer()->release_pages();
    if (is_encoded) return id;
  }
  return kNoValue;
}

// `expected` may itself be a reference weight with the rotary permutation, which `operand` has for another head size.
std::optional<Diagnostic> find_wrong_head_size(const OperandUse& use, const Tensor& expected,
                                               const DecodedOperand& operand, int axis) {
  for (int64_t head_size = 2; head_size <= expected.size(axis); head_size += 2) {
    if (expected.size(axis) % head_size != 0 || !is_head_size(use.reference, head_size)) continue;
    const Tensor original = RotaryOrder{axis, head_size, true}.apply(expected);
    const std::optional<RotaryPermutation> permutation = find_rotary_permutation(original, operand);
    if (permutation && !permutation->order.is_inverse &&
        find_encoded_constant(use.reference, {original}, kNoValue) != kNoValue)
      return diagnostics::kRotaryHeadSizeMismatch(axis, permutation->order.head_size, head_size);
  }
  return std::nullopt;
}

std::optional<ConstantRelation> find_permutation(const OperandUse& use, const Tensor& expected,
                                                 const DecodedOperand& operand) {
  const Diagnostic baseline = diagnostics::kReferenceBaseline();
  if (const std::optional<Shape> axes = find_memory_order(expected, operand)) {
    const bool is_transposition = expected.permute(*axes).shape() == expected.shape();
    return make_relation(is_transposition ? diagnostics::kTransposedTensor({baseline})
                                          : diagnostics::kMemoryOrderMismatch(*axes));
  }
  if (const std::optional<RotaryPermutation> permutation = find_rotary_permutation(expected, operand)) {
    const auto& [order, head_count] = *permutation;
    return ConstantRelation{
        diagnostics::kRotaryPermutation(order.axis, order.head_size, head_count, {describe_rotary_order(order)}),
        make_kind_key(diagnostics::kRotaryPermutation.code, {order.head_size})};
  }
  for (int axis = 0; axis < expected.rank(); ++axis) {
    if (const std::optional<Diagnostic> relation = find_wrong_head_size(use, expected, operand, axis))
      return make_relation(*relation);
  }
  const std::optional<BlockOrder> order = find_block_order(expected, operand);
  if (!order) return std::nullopt;
  if (order->block_size == 1 && std::ranges::is_sorted(order->blocks, std::greater<>()))
    return make_relation(diagnostics::kReversedTensor({baseline}, order->axis));
  return make_relation(describe_block_order(*order, describe_block_unit(use, expected, *order), baseline));
}

// Finds the reference constant that `operand` holds in place of `expected`.
std::optional<Diagnostic> find_misassignment(const OperandUse& use, const Tensor& expected,
                                             const DecodedOperand& operand) {
  // Any number of layers have a constant such as a gain of all ones.
  if (TensorSample(crop_tensor(operand.values)).is_uniform()) return std::nullopt;
  const ValueId reference_id = find_encoded_constant(use.reference, operand, kNoValue);
  if (reference_id == kNoValue) return std::nullopt;
  const std::string& name = use.reference.graph().values[reference_id].name;
  const ValueId other_id = find_encoded_constant(use.candidate, {expected}, use.id);
  return other_id == kNoValue ? diagnostics::kMisassignedConstant(name)
                              : diagnostics::kSwappedConstants(name, use.candidate.graph().values[other_id].name);
}

}  // namespace

std::optional<GateLayout> find_gate_layout(const Graph& graph, const Node& node) {
  std::vector<Shape> matrix_shapes;
  for (const ValueId id : node.inputs) {
    if (id != kNoValue && graph.values[id].constant && graph.values[id].constant.rank() >= 2 &&
        graph.values[id].constant.count() > 0)
      matrix_shapes.push_back(graph.values[id].constant.shape());
  }
  if (!node.has_trait(kContraction) || node.has_trait(kPackedWeight) || matrix_shapes.size() < 2) return std::nullopt;
  // A GRU has three gates and an LSTM four. The input weight, which comes first, can have such a shape too.
  std::ranges::reverse(matrix_shapes);
  for (const Shape& shape : matrix_shapes) {
    for (const int64_t gate_count : {3, 4}) {
      if (shape[shape.size() - 2] == gate_count * shape.back()) return GateLayout{shape.back(), gate_count};
    }
  }
  return std::nullopt;
}

bool is_related_constant(const Tensor& expected, const DecodedOperand& operand) {
  const double correlation = compute_sample_correlation(TensorSample(crop_tensor(expected), kWeightSampleSize),
                                                        TensorSample(crop_tensor(operand.values), kWeightSampleSize));
  return std::abs(correlation) > kMinCorrelation || find_rotary_permutation(expected, operand) ||
         find_block_order(expected, operand);
}

ConstantRelation describe_constant_difference(const OperandUse& use, const Tensor& expected,
                                              const DecodedOperand& operand) {
  const Tensor& actual = operand.values;
  if (const std::optional<Diagnostic> relation = find_window_relation(expected, actual))
    return make_relation(*relation);
  // Any relation holds within a wide error bound, so the relation must account for most of the difference.
  DecodedOperand bounded_operand = operand;
  bounded_operand.noise = std::min(operand.noise, compute_distance(expected, actual).rms / kMinErrorReduction);
  if (std::optional<ConstantRelation> relation = find_permutation(use, expected, bounded_operand)) return *relation;
  // Subtracting an offset leaves the rounding error of the larger tensor in the smaller one.
  const double actual_magnitude = TensorSample(actual).get_typical_magnitude();
  const double magnitude_ratio =
      actual_magnitude > 0 ? TensorSample(expected).get_typical_magnitude() / actual_magnitude : 1;
  const double offset_noise = kRoundoffsPerUlp * get_unit_roundoff(DType::f32) * magnitude_ratio;
  const ErrorBound error_bound(std::max(bounded_operand.noise, std::min(offset_noise, kMinSignificantRelativeError)));
  const std::optional<Diagnostic> relation =
      describe_relation(expected, actual, error_bound, diagnostics::kReferenceBaseline());
  // The sums that show an arbitrary permutation also agree for unrelated weights, within their quantisation error.
  if (relation && !(diagnostics::kPermutedTensor.matches(*relation) && is_quantisation_noise(bounded_operand.noise)))
    return make_relation(*relation);
  const std::optional<Diagnostic> misassignment = find_misassignment(use, expected, bounded_operand);
  if (misassignment) return {*misassignment, make_kind_key(misassignment->code, {})};
  return {describe_mismatch(expected, actual), make_kind_key(diagnostics::kElementMismatch.code, {actual.shape()})};
}

Diagnostic describe_block_order(const BlockOrder& order, const Diagnostic& unit, const Diagnostic& baseline) {
  return diagnostics::kPermutedBlocks({baseline}, order.axis, {unit}, order.block_size, order.blocks,
                                      make_axis_range(0, std::ssize(order.blocks)));
}

Diagnostic describe_rotary_order(const RotaryOrder& order) {
  return order.is_inverse ? diagnostics::kPairsToHalves() : diagnostics::kHalvesToPairs();
}

}  // namespace tensorblame
