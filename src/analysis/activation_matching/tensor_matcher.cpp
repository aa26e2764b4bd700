#include "analysis/activation_matching/tensor_matcher.h"

#include <algorithm>

#include "kernels/convert.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_sample.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// Returns true for float types that are not quantisation targets; exact mode treats all of them identically.
bool is_unquantised_float(const Tensor& tensor) {
  return tensor && is_float(tensor.type()) && get_dtype_info(tensor.type()).bits > 8;
}

// Serialises everything that determines a node's result in exact mode. Large tensors are identified by buffer and view.
class NodeCacheKey {
 public:
  NodeCacheKey(const Node& node, std::span<const Value> inputs, const PrecisionConfig& precision_config) {
    append(node.op);
    if (node.random_stream) append(*node.random_stream);
    append(precision_config.mode);
    if (precision_config.activation_range) append(*precision_config.activation_range);
    for (const Attribute& attribute : node.attributes) {
      append(attribute.name);
      std::visit([&](const auto& value) { append(value); }, attribute.value);
    }
    for (const ValueId output : node.outputs) append(output == kNoValue);
    for (const Value& input : inputs) input.list ? append(*input.list) : append(input.tensor);
  }

  std::string text() && { return std::move(text_); }

 private:
  template <class T>
  void append(const T& value) requires std::is_trivially_copyable_v<T> {
    text_.append(reinterpret_cast<const char*>(&value), sizeof(value));  // NOLINT(bugprone-sizeof-expression)
  }
  template <class T>
  void append(const std::vector<T>& items) {
    append(items.size());
    for (const T& item : items) append(item);
  }
  void append(const std::string& text) {
    append(text.size());
    text_ += text;
  }
  void append(const std::shared_ptr<const Graph>& subgraph) { append(subgraph.get()); }
  void append(const Tensor& tensor) {
    constexpr int64_t kMaxInlinedElements = 16;
    append(static_cast<bool>(tensor));
    if (!tensor) return;
    append(is_unquantised_float(tensor) ? DType::f64 : tensor.type());
    append(tensor.shape());
    if (tensor.count() <= kMaxInlinedElements) {
      is_float(tensor.storage()) ? append(to_floats(tensor)) : append(to_ints(tensor));
      return;
    }
    append(tensor.buffer()->id());
    append(tensor.offset());
    for (int axis = 0; axis < tensor.rank(); ++axis) append(tensor.size(axis) == 1 ? 0 : tensor.strides()[axis]);
  }

  std::string text_;
};

struct MatchCandidate {
  double error;
  bool has_different_shape;
  bool is_paired;
  int unmatched_depth;
  ValueId id;
  LayoutTransform layout;
  ErrorBound error_bound;
};

}  // namespace

std::optional<ScoredMatch> find_match(const MatchQuery& query, IncrementalExecutor& other_executor,
                                      std::span<const ValueId> candidate_ids) {
  const Shape& shape = query.sample.shape;
  std::vector<MatchCandidate> candidates;
  for (const ValueId id : candidate_ids) {
    const TensorSample& sample = other_executor.sample(id);
    if (sample.is_integer != query.sample.is_integer) continue;
    const ErrorBound error_bound(std::max(query.noise, other_executor.noise(id)));
    if (compute_sample_error(query.sample, sample, 2) > error_bound.max_error()) continue;
    const auto try_add_candidate = [&](const TensorSample& transformed_sample, LayoutTransform layout) {
      const double error = compute_sample_error(query.sample, transformed_sample);
      if (error > error_bound.max_error()) return false;
      candidates.push_back({error, sample.shape != shape, other_executor.is_paired(id),
                            other_executor.unmatched_depth(id), id, std::move(layout), error_bound});
      return true;
    };
    if (try_add_candidate(sample, {.from = sample.shape, .to = shape}) || sample.is_uniform()) continue;
    if (const int64_t period = std::max(query.interleaving_period, other_executor.get_interleaving_period(id))) {
      const LayoutTransform layout{.from = sample.shape,
                                   .to = shape,
                                   .interleaving_period = period,
                                   .separates_halves = query.interleaving_period == 0};
      if (try_add_candidate(TensorSample(layout.apply(other_executor.get_decoded_tensor(id))), layout)) continue;
    }
    if (!query.may_transpose) continue;
    for (LayoutTransform& layout : enumerate_transpositions(sample.shape, shape)) {
      const TensorSample transformed_sample(layout.apply(other_executor.get_decoded_tensor(id)));
      try_add_candidate(transformed_sample, std::move(layout));
    }
  }
  std::ranges::stable_sort(candidates, {}, [](const MatchCandidate& candidate) {
    return std::tuple(candidate.error, candidate.has_different_shape, candidate.is_paired, candidate.unmatched_depth);
  });
  if (candidates.size() > kMaxFullComparisons)
    candidates.erase(candidates.begin() + kMaxFullComparisons, candidates.end());
  std::optional<ScoredMatch> match;
  Tensor matched_tensor;
  for (MatchCandidate& candidate : candidates) {
    Tensor other_tensor = other_executor.get_decoded_tensor(candidate.id);
    if (!candidate.layout.axes.empty() || candidate.layout.interleaving_period != 0)
      other_tensor = candidate.layout.apply(other_tensor);
    const Distance error = compute_distance(other_tensor, query.tensor);
    if (!candidate.error_bound.contains(error)) continue;
    if (match) {
      match->is_ambiguous |= !tensors_match(matched_tensor, other_tensor);
      continue;
    }
    match = ScoredMatch{{candidate.id, std::move(candidate.layout)}, error};
    matched_tensor = other_tensor;
    if (ErrorBound().contains(error) ||
        !is_quantisation_noise(std::max(query.noise, other_executor.noise(candidate.id))))
      break;
  }
  return match;
}

int64_t estimate_node_cost(const Node& node, int64_t count) { return kPerNodeCost + count * get_node_depth(node); }

void NodeResultCache::record_node(NodeId reference_node, std::span<const Value> inputs) {
  const Node& node = reference_.graph().nodes[reference_node];
  node_by_key_[NodeCacheKey(node, inputs, reference_.get_precision_config(reference_node)).text()] = reference_node;
  operators_.insert(node.op);
}

bool NodeResultCache::has_equivalent_node(IncrementalExecutor& candidate, NodeId id) const {
  const Node& node = candidate.graph().nodes[id];
  try {
    return operators_.contains(node.op) &&
           node_by_key_.contains(
               NodeCacheKey(node, candidate.get_inputs(id), candidate.get_precision_config(id)).text());
  } catch (const Unsupported&) {
    return false;
  }
}

std::vector<Value> NodeResultCache::run_or_reuse(IncrementalExecutor& candidate, NodeId id,
                                                 std::span<const Value> inputs) {
  const Node& node = candidate.graph().nodes[id];
  const PrecisionConfig precision_config = candidate.get_precision_config(id);
  const auto cache_entry = node.has_trait(kAlias)
                               ? node_by_key_.end()
                               : node_by_key_.find(NodeCacheKey(node, inputs, precision_config).text());
  if (cache_entry != node_by_key_.end()) {
    const auto first_float =
        std::ranges::find_if(inputs, [](const Value& input) { return is_unquantised_float(input.tensor); });
    std::vector<Value> outputs;
    const std::vector<ValueId>& reference_outputs = reference_.graph().nodes[cache_entry->second].outputs;
    for (size_t index = 0; index < reference_outputs.size(); ++index) {
      const bool is_output_used =
          node.outputs[index] != kNoValue && candidate.has_pending_consumers(node.outputs[index]);
      if (is_output_used && !reference_.is_live(reference_outputs[index])) break;
      outputs.push_back(is_output_used ? reference_.get_value(reference_outputs[index]) : Value());
      Tensor& tensor = outputs.back().tensor;
      if (is_unquantised_float(tensor) && first_float != inputs.end()) {
        tensor = tensor.with_type(first_float->tensor.type());
      }
    }
    total_cost_ += estimate_node_cost(node, 0);
    if (outputs.size() == reference_outputs.size()) return outputs;
  }
  NodeLog log;
  std::vector<Value> outputs = run_node(candidate.graph(), node, inputs, precision_config, log);
  for (const Value& output : outputs) total_cost_ += estimate_node_cost(node, output.tensor.count());
  return outputs;
}

}  // namespace tensorblame
