#include "analysis/constant_matching/derived_constants.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "executor/executor.h"
#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "numerics/thresholds/matching.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// x * scale + offset, with per-channel `scale` and `offset`.
struct ChannelAffine {
  Tensor scale;
  Tensor offset;
  std::vector<ValueId> constants;  // the constants from which `scale` and `offset` are computed
};

// Evaluates the sole consumer of `id` on `probe`, if its other inputs are constant, and advances `id` to its output.
Tensor evaluate_sole_consumer(const Graph& graph, ValueId& id, const Tensor& probe) {
  if (id == kNoValue || graph.values[id].consumers.size() != 1) return {};
  const Node& node = graph.nodes[graph.values[id].consumers.front()];
  if (node.has_trait(kContraction | kDataMovement | kReduction | kClamps | kQuantises) || node.outputs.empty())
    return {};
  std::vector<Value> inputs;
  for (size_t input_index = 0; input_index < node.inputs.size(); ++input_index) {
    inputs.emplace_back(node.inputs[input_index] == id ? probe : get_constant_operand(graph, node, input_index));
    if (!inputs.back() && node.inputs[input_index] != kNoValue) return {};
  }
  id = node.outputs.front();
  if (id == kNoValue) return {};
  try {
    NodeLog log;
    return run_node(graph, node, inputs, {}, log).front().tensor;
  } catch (const Error&) {
    return {};  // the node expects a different channel axis
  }
}

// Infers the affine function of the nodes after `id` from three probe values, independently of operator names.
std::optional<ChannelAffine> infer_following_affine(const Graph& graph, ValueId id, const Tensor& weight,
                                                    int channel_axis) {
  constexpr double kLinearityProbeValue = -37;
  const int64_t channel_count = weight.size(channel_axis);
  Shape shape(weight.rank(), 1);
  shape[0] = 3;
  const std::vector<double> values = {0, 1, kLinearityProbeValue};
  Tensor probe = Tensor::from_floats(values, shape, weight.type());
  shape[1] = channel_count;
  std::optional<ChannelAffine> result;
  for (probe = probe.broadcast_to(shape);
       (probe = evaluate_sole_consumer(graph, id, probe)) && probe.shape() == shape;) {
    const auto get_row = [&](int64_t index) { return reshape(probe.slice(0, index, 1), {channel_count}); };
    const ChannelAffine affine{get_row(1) - get_row(0), get_row(0)};
    if (!tensors_match(get_row(2), affine.scale * kLinearityProbeValue + affine.offset)) break;
    result = ChannelAffine{affine.scale, affine.offset, result ? result->constants : std::vector<ValueId>()};
    std::ranges::copy_if(graph.nodes[graph.values[id].producer].inputs, std::back_inserter(result->constants),
                         [&](ValueId input) { return input != kNoValue && graph.values[input].constant; });
  }
  return result;
}

void add_weight_slices(ConstantIndex& index, ValueId id, const Tensor& weight,
                       const std::set<int64_t>& element_counts) {
  for (const int64_t count : element_counts) {
    const int64_t slice_count = weight.count() / count;
    if (slice_count < 2 || slice_count > kMaxIndexedWeightSliceCount || weight.count() % count != 0) continue;
    for (int axis = 0; axis < std::min(weight.rank(), 2); ++axis) {
      const int64_t length = weight.size(axis) / slice_count;
      if (length * slice_count != weight.size(axis)) continue;
      for (int64_t slice_index = 0; slice_index < slice_count; ++slice_index)
        index.add_constant(id, weight.slice(axis, slice_index * length, length));
    }
  }
}

// Groups the unmatched matrices that multiply the same activation, in the order of their contractions.
std::map<ValueId, std::vector<ValueId>> group_parallel_weights(const Graph& graph,
                                                               const std::vector<bool>& is_unmatched) {
  std::map<ValueId, std::vector<ValueId>> groups;
  for (const Node& node : graph.nodes) {
    if (!node.has_trait(kContraction)) continue;
    // A bias may precede the activation, as in aten.addmm.
    for (size_t input_index = 1; input_index < node.inputs.size(); ++input_index) {
      const ValueId id = skip_producers(graph, node.inputs[input_index], kAlias | kDataMovement);
      if (id == kNoValue || !is_unmatched[id]) continue;
      const Tensor& weight = graph.values[id].constant;
      if (weight && weight.rank() == 2 && is_float(weight.type()))
        groups[skip_producers(graph, node.inputs[input_index - 1], kAlias)].push_back(id);
    }
  }
  return groups;
}

// Returns the concatenation of the matrices `weights` in their own type. A large result is deferred.
Tensor concatenate_weights(const std::vector<Tensor>& weights, int axis) {
  int64_t total_row_count = weights[0].size(0);
  for (const Tensor& weight : std::span(weights).subspan(1)) total_row_count += axis == 0 ? weight.size(0) : 0;
  const auto compute_rows = [=](int64_t first_row, int64_t row_count) {
    std::vector<Tensor> parts;
    for (const Tensor& weight : weights) {
      const int64_t begin = std::max<int64_t>(first_row, 0);
      const int64_t end = std::min(first_row + row_count, weight.size(0));
      if (begin < end) parts.push_back(expand_rows(weight, begin, end - begin));
      if (axis == 0) first_row -= weight.size(0);
    }
    return encode_tensor(concatenate(parts, axis), weights[0].type());
  };
  return make_deferred_tensor_by_rows(compute_rows, total_row_count, weights);
}

// Indexes the concatenations of the weights `ids`, such as the projections of an attention, along each possible axis.
void add_merged_weights(ConstantIndex& index, const Graph& graph, std::span<const ValueId> ids,
                        const std::set<int64_t>& element_counts, int64_t& allocated_count) {
  std::vector<Tensor> weights;
  int64_t element_count = 0;
  for (const ValueId id : ids) element_count += weights.emplace_back(graph.values[id].constant).count();
  if (!element_counts.contains(element_count)) return;
  for (int axis = 0; axis < 2 && allocated_count + element_count <= kMaxFoldedElements; ++axis) {
    const auto is_compatible = [&](const Tensor& weight) {
      return weight.size(1 - axis) == weights[0].size(1 - axis) && weight.type() == weights[0].type();
    };
    if (!std::ranges::all_of(weights, is_compatible)) continue;
    allocated_count += element_count;
    index.add_constant(ids.front(), concatenate_weights(weights, axis));
  }
}

}  // namespace

Tensor get_constant_operand(const Graph& graph, const Node& node, size_t input_index) {
  return input_index < node.inputs.size() && node.inputs[input_index] != kNoValue
             ? graph.values[node.inputs[input_index]].constant
             : Tensor();
}

ValueId skip_producers(const Graph& graph, ValueId id, uint32_t traits) {
  while (id != kNoValue && graph.values[id].producer != kNoNode) {
    const Node& node = graph.nodes[graph.values[id].producer];
    if (!node.has_trait(traits) || node.inputs.empty()) break;
    id = node.inputs.front();
  }
  return id;
}

std::vector<FoldedWeight> compute_folds(const Graph& graph, ValueId id) {
  const Tensor& weight = graph.values[id].constant;
  if (!is_float(weight.type()) || weight.rank() < 2 || graph.values[id].consumers.empty()) return {};
  const Node& node = graph.nodes[graph.values[id].consumers.front()];
  if (!node.has_trait(kContraction) || node.inputs.size() < 2 || node.inputs[1] != id || node.outputs.size() != 1)
    return {};
  std::vector<FoldedWeight> folds;
  for (int axis = 0; axis < 2 && (folds.empty() || weight.rank() == 2); ++axis) {
    const std::optional<ChannelAffine> affine = infer_following_affine(graph, node.outputs.front(), weight, axis);
    if (!affine || tensors_match(affine->scale, Tensor::scalar(1).broadcast_to(affine->scale.shape()))) continue;
    const Tensor node_bias = get_constant_operand(graph, node, 2);
    const bool has_bias = node_bias && node_bias.count() == affine->offset.count();
    const Tensor bias =
        has_bias ? affine->offset + affine->scale * reshape(node_bias, {node_bias.count()}) : affine->offset;
    folds.push_back({encode_tensor(weight * align_to_axis(affine->scale, axis, weight.rank()), DType::f32),
                     bias.with_type(DType::f32), affine->constants});
  }
  weight.buffer()->release_pages();
  return folds;
}

std::optional<FoldedWeight> find_matching_fold(const Graph& graph, ValueId weight, const LayoutTransform& layout,
                                               const Tensor& copy,
                                               const std::function<bool(const FoldedWeight&)>& is_norm_absent) {
  const auto compute_loss = [&](const Tensor& original) {
    const EncodingStatistics loss = check_encoding(layout.apply(original), copy, DType::f64);
    // Bound the loss from below: an exact copy is no stronger evidence than a rounded one.
    return std::max(loss.error_square_sum, loss.value_square_sum * std::pow(get_unit_roundoff(copy.type()) / 2, 2));
  };
  std::optional<FoldedWeight> best_fold;
  std::optional<double> min_loss;
  for (FoldedWeight& fold : compute_folds(graph, weight)) {
    if (!min_loss) min_loss = compute_loss(graph.values[weight].constant);
    const double loss = compute_loss(fold.weight) * (is_norm_absent(fold) ? 1 / kFoldPriorRatio : kFoldPriorRatio);
    if (!(loss < *min_loss)) continue;
    min_loss = loss;
    fold.weight = layout.apply(fold.weight).with_type(copy.type());
    best_fold = std::move(fold);
  }
  return best_fold;
}

Tensor find_closest_variant(const Graph& reference, const ConstantPairs& pairs, const ConstantIndex::Entry& entry,
                            const Tensor& copy, const std::function<bool(const Tensor&)>& is_close) {
  if (!is_float(entry.tensor.type())) return {};
  const Tensor stored_weight = entry.id == kNoValue ? Tensor() : reference.values[entry.id].constant;
  const bool is_stored_constant =
      stored_weight && stored_weight.buffer() == entry.tensor.buffer() && stored_weight.count() == copy.count();
  const auto is_norm_absent = [&](const FoldedWeight& fold) {
    return std::ranges::any_of(fold.folded_constants, [&](ValueId id) { return pairs.reference_noise[id] != 0; });
  };
  std::vector<Tensor> variants;
  for (const LayoutTransform& layout : enumerate_layouts(entry.tensor.shape(), copy.shape())) {
    if (!is_close(layout.apply(entry.tensor))) continue;
    const std::optional<FoldedWeight> fold =
        is_stored_constant ? find_matching_fold(reference, entry.id, layout, copy, is_norm_absent) : std::nullopt;
    variants.push_back(fold ? fold->weight : layout.apply(entry.tensor).with_type(copy.type()));
  }
  const auto closest_variant = std::ranges::min_element(
      variants, {}, [&](const Tensor& variant) { return check_encoding(variant, copy, DType::f64).error_square_sum; });
  entry.tensor.buffer()->release_pages();
  return variants.empty() ? Tensor() : *closest_variant;
}

ConstantIndex index_derived_constants(const Graph& graph, const std::vector<bool>& is_unmatched,
                                      const std::set<int64_t>& element_counts) {
  ConstantIndex index;
  int64_t folded_element_count = 0;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const Tensor& weight = graph.values[id].constant;
    if (!is_unmatched[id] || !weight || !is_float(weight.type())) continue;
    add_weight_slices(index, id, weight, element_counts);
    if (!element_counts.contains(weight.count()) || folded_element_count + weight.count() > kMaxFoldedElements)
      continue;
    for (const FoldedWeight& fold : compute_folds(graph, id)) {
      folded_element_count += weight.count();
      index.add_constant(id, fold.weight);
      index.add_constant(id, fold.bias);
    }
  }
  std::set<std::vector<ValueId>> merged_groups;  // each decode step has the same groups
  for (const auto& [activation, ids] : group_parallel_weights(graph, is_unmatched)) {
    if (!merged_groups.insert(ids).second) continue;
    if (ids.size() > 1) add_merged_weights(index, graph, ids, element_counts, folded_element_count);
    if (ids.size() > 2) add_merged_weights(index, graph, std::span(ids).last(2), element_counts, folded_element_count);
  }
  return index;
}

}  // namespace tensorblame
