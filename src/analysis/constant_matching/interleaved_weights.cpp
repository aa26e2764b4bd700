#include "analysis/constant_matching/interleaved_weights.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graph/dependence.h"
#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/indexing.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame {
namespace {

constexpr int kMaxHeadSplitDistance = 3;  // in nodes: a bias, a clamp and the reshape
constexpr int64_t kMinInterleavingPeriod = 4;

size_t get_declared_rank(const ValueInfo& value) { return value.shape ? value.shape->size() : 0; }

ValueId get_first_output(const Node& node) { return node.outputs.empty() ? kNoValue : node.outputs.front(); }

// Returns the value in which the last axis of `product` is split, or kNoValue.
ValueId find_head_split(const Graph& graph, ValueId product) {
  const size_t rank = product == kNoValue ? 0 : get_declared_rank(graph.values[product]);
  ValueId id = product;
  for (int distance = 0; distance < kMaxHeadSplitDistance && rank > 0; ++distance) {
    if (graph.values[id].consumers.empty()) break;
    const Node& node = graph.nodes[graph.values[id].consumers.front()];
    id = get_first_output(node);
    if (id == kNoValue || node.has_trait(kContraction)) break;
    if (get_declared_rank(graph.values[id]) > rank) return node.has_trait(kAlias) ? id : kNoValue;
  }
  return kNoValue;
}

// Returns `values`, and those that are computed from them without a contraction.
std::set<ValueId> add_values_before_contraction(const Graph& graph, std::vector<ValueId> values) {
  std::set<ValueId> visited_values;
  while (!values.empty()) {
    const ValueId id = values.back();
    values.pop_back();
    if (id == kNoValue || !visited_values.insert(id).second) continue;
    for (const NodeId consumer : graph.values[id].consumers) {
      if (!graph.nodes[consumer].has_trait(kContraction)) values.push_back(get_first_output(graph.nodes[consumer]));
    }
  }
  return visited_values;
}

}  // namespace

Tensor interleave_rows(const Tensor& weight, int64_t period) {
  const auto compute_rows = [weight, period](int64_t first_row, int64_t row_count) {
    std::vector<int64_t> source_rows;
    for (int64_t row = first_row; row < first_row + row_count; ++row)
      source_rows.push_back(row - row % period + row % 2 * (period / 2) + row % period / 2);
    return encode_tensor(gather(weight, make_int_vector(source_rows), 0), weight.storage()).with_type(weight.type());
  };
  return make_deferred_tensor_by_rows(compute_rows, weight.size(0), {weight});
}

std::vector<InterleavedWeights::Projection> InterleavedWeights::find_projections(const Graph& graph) {
  std::vector<Projection> projections;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const ValueInfo& weight = graph.values[id];
    if (!weight.constant || weight.constant.rank() != 2 || weight.consumers.empty()) continue;
    std::vector<ValueId> products;
    for (const NodeId consumer : weight.consumers) {
      if (graph.nodes[consumer].has_trait(kContraction)) products.push_back(get_first_output(graph.nodes[consumer]));
    }
    const ValueId heads = products.empty() ? kNoValue : find_head_split(graph, products.front());
    if (heads == kNoValue) continue;
    Projection projection{id, weight.constant.size(0), graph.values[heads].shape->back().size};
    const auto is_transformed = [&](ValueId value) {
      return !graph.nodes[graph.values[value].producer].has_trait(kDataMovement | kAlias);
    };
    if (projection.head_size < kMinInterleavingPeriod || projection.head_size % 2 != 0 ||
        projection.row_count % projection.head_size != 0 ||
        std::ranges::none_of(add_values_before_contraction(graph, {heads}), is_transformed))
      continue;
    const std::set<ValueId> values = add_values_before_contraction(graph, std::move(products));
    projection.values.assign(values.begin(), values.end());
    projections.push_back(std::move(projection));
  }
  return projections;
}

InterleavedWeights::InterleavedWeights(const Graph& reference, const Graph& candidate, const ConstantPairs& pairs)
    : projections_(find_projections(candidate)) {
  std::set<std::pair<int64_t, int64_t>> row_counts_and_periods;
  for (const Projection& projection : projections_) {
    if (pairs.candidate_noise[projection.weight] == 0) continue;
    row_counts_and_periods.emplace(projection.row_count, projection.head_size);
    row_counts_and_periods.emplace(projection.head_size, projection.head_size);  // the gain of a norm of each head
  }
  for (ValueId id = 0; id < std::ssize(reference.values); ++id) {
    const Tensor& weight = reference.values[id].constant;
    if (!weight || weight.count() <= kMaxLiteralElementCount || weight.rank() > 2 || !is_float(weight.storage()) ||
        pairs.reference_noise[id] == 0)
      continue;
    for (const auto& [row_count, period] : row_counts_and_periods) {
      if (weight.size(0) != row_count) continue;
      const Tensor interleaved_weight = interleave_rows(weight, period);
      index_.add_constant(id, interleaved_weight);
      periods_by_buffer_[interleaved_weight.buffer().get()] = period;
    }
  }
}

// A projection whose own weight is wrong has the layout of the others.
std::map<ValueId, int64_t> InterleavedWeights::find_periods(const ConstantPairs& pairs) const {
  std::set<int64_t> matched_periods;
  for (const auto& [id, value] : pairs.matched_values) {
    const auto entry = periods_by_buffer_.find(value.tensor.buffer().get());
    if (entry != periods_by_buffer_.end()) matched_periods.insert(entry->second);
  }
  std::map<ValueId, int64_t> periods;
  for (const Projection& projection : projections_) {
    if (!matched_periods.contains(projection.head_size)) continue;
    for (const ValueId id : projection.values) periods[id] = projection.head_size;
  }
  return periods;
}

}  // namespace tensorblame
