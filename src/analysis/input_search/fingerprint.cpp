#include "analysis/input_search/fingerprint.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "kernels/convert.h"

namespace tensorblame::input_search {
namespace {

size_t hash_tensor(const Tensor& tensor) { return absl::HashOf(tensor.count(), TensorSample(tensor).values); }

size_t hash_attribute(const Attribute& attribute);

size_t hash_subgraph(const Graph& subgraph) {
  size_t hash = absl::HashOf(subgraph.outputs);
  for (const ValueInfo& value : subgraph.values) {
    if (value.constant) hash = absl::HashOf(hash, hash_tensor(value.constant));
  }
  for (const Node& node : subgraph.nodes) {
    hash = absl::HashOf(hash, node.op, node.inputs, node.outputs);
    for (const Attribute& attribute : node.attributes) hash = absl::HashOf(hash, hash_attribute(attribute));
  }
  return hash;
}

struct AttributeHasher {
  size_t operator()(const Tensor& tensor) const { return hash_tensor(tensor); }
  size_t operator()(const std::shared_ptr<const Graph>& subgraph) const { return hash_subgraph(*subgraph); }
  template <class T>
  size_t operator()(const T& value) const {
    return absl::HashOf(value);
  }
};

size_t hash_attribute(const Attribute& attribute) {
  return absl::HashOf(attribute.name, std::visit(AttributeHasher(), attribute.value));
}

// Each layer has its own caches, so they are identified by the order in which a region reads them. `cache_numbers` has
// that order, by slot.
void add_cache_hashes(const SearchGraph& graph, const NodeIds& nodes, std::map<size_t, size_t>& cache_numbers,
                      std::map<ValueId, size_t>& hashes) {
  for (const NodeId id : nodes) {
    for (const ValueId input : graph.node(id).inputs) {
      if (!graph.is_cache_input(input)) continue;
      const size_t number =
          cache_numbers.try_emplace(graph.input_slots().at(input), cache_numbers.size()).first->second;
      hashes.try_emplace(input, absl::HashOf(std::string_view("cache"), number));
    }
  }
}

}  // namespace

GraphHasher::GraphHasher(const SearchGraph& graph, FingerprintDetail detail, const std::set<ValueId>& distinct_weights)
    : graph_(graph), detail_(detail), auxiliary_hashes_(graph.graph().values.size()) {
  const auto is_weight = [&](ValueId id) { return id != kNoValue && graph.categories()[id] == ValueCategory::weight; };
  for (ValueId id = 0; id < std::ssize(auxiliary_hashes_); ++id) {
    if (graph.get_constant(id) && !is_weight(id)) auxiliary_hashes_[id] = hash_tensor(graph.get_constant(id));
  }
  for (const ValueId id : distinct_weights) auxiliary_hashes_[id] = absl::HashOf(id);
  for (const auto& [id, slot_index] : graph.input_slots())
    auxiliary_hashes_[id] = absl::HashOf(std::string_view("input"), graph.is_cache_input(id) ? SIZE_MAX : slot_index);
  for (NodeId id = 0; id < std::ssize(graph.graph().nodes); ++id) {
    const Node& node = graph.node(id);
    const ValueCategory category = graph.get_output_category(node);
    if (category == ValueCategory::activation) continue;
    size_t hash = category == ValueCategory::weight ? 0 : hash_node(id, {}, false);
    for (const ValueId input : node.inputs) {
      if (category == ValueCategory::weight && is_weight(input)) hash += auxiliary_hashes_[input];
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const ValueId output = node.outputs[index];
      if (output != kNoValue && !graph.is_substituted(output))
        auxiliary_hashes_[output] = hash + (category == ValueCategory::weight ? 0 : index);
    }
  }
}

// Returns true if the node's result has the hash of its first input.
bool GraphHasher::is_transparent(NodeId id) const {
  const Node& node = graph_.node(id);
  if (!is_value_preserving(node) || node.inputs.empty() || node.inputs[0] == kNoValue) return false;
  if (detail_ == FingerprintDetail::values) return true;
  const TensorSample* input = graph_.find_sample(node.inputs[0]);
  const TensorSample* output = node.outputs[0] == kNoValue ? nullptr : graph_.find_sample(node.outputs[0]);
  return node.inputs.size() == 1 && (input == nullptr || output == nullptr || input->shape == output->shape);
}

size_t GraphHasher::hash_node(NodeId id, const std::map<ValueId, size_t>& hashes, bool is_quantised_contraction) const {
  const Node& node = graph_.node(id);
  const auto get_operand_hash = [&](ValueId input) {
    const auto entry = hashes.find(input);
    return entry != hashes.end() ? entry->second : auxiliary_hashes_[input];
  };
  if (is_transparent(id)) return get_operand_hash(node.inputs[0]);
  // The literals of these nodes are scales, which differ between layers.
  const bool omits_literals = node.has_trait(kQuantises | kDequantises | kContraction) ||
                              (is_quantised_contraction && node.has_trait(kCommutative));
  std::vector<size_t> operand_hashes;
  for (const ValueId input : node.inputs) {
    if (input == kNoValue || (omits_literals && graph_.categories()[input] == ValueCategory::literal)) continue;
    const TensorSample* sample = node.has_trait(kReadsShape) ? graph_.find_sample(input) : nullptr;
    operand_hashes.push_back(sample != nullptr ? absl::HashOf(sample->shape) : get_operand_hash(input));
  }
  if (node.has_trait(kCommutative)) std::ranges::sort(operand_hashes);
  size_t attribute_hash = 0;  // a sum, because the order of attributes is irrelevant
  for (const Attribute& attribute : node.attributes) {
    const bool is_window = node.has_trait(kContraction) && std::holds_alternative<Shape>(attribute.value);
    const bool is_scale = node.has_trait(kQuantises | kDequantises) && !node.has_trait(kContraction);
    if (!is_scale && (detail_ == FingerprintDetail::sizes || !is_window)) attribute_hash += hash_attribute(attribute);
  }
  const std::optional<Interval> clamp_range = graph_.get_precision_config(id).activation_range;
  if (clamp_range) attribute_hash += absl::HashOf(clamp_range->low, clamp_range->high);
  return absl::HashOf(node.op, attribute_hash, operand_hashes);
}

std::vector<size_t> GraphHasher::hash_values(const NodeIds& nodes, std::map<ValueId, size_t> hashes,
                                             const std::vector<ValueId>& results) const {
  const auto has_node = [&](uint32_t traits) {
    return std::ranges::any_of(nodes, [&](NodeId id) { return graph_.node(id).has_trait(traits); });
  };
  const bool is_quantised_contraction = has_node(kQuantises) && has_node(kContraction);
  for (const NodeId id : nodes) {
    const size_t hash = hash_node(id, hashes, is_quantised_contraction);
    const std::vector<ValueId>& outputs = graph_.node(id).outputs;
    for (size_t index = 0; index < outputs.size(); ++index) hashes.try_emplace(outputs[index], hash + index);
  }
  std::vector<size_t> result_hashes;
  result_hashes.reserve(results.size());
  for (const ValueId id : results) result_hashes.push_back(hashes.contains(id) ? hashes[id] : auxiliary_hashes_[id]);
  return result_hashes;
}

RegionHasher::RegionHasher(const SearchGraphs& graphs, FingerprintDetail detail,
                           const std::set<ValueId>& distinct_weights)
    : graphs_(graphs),
      reference_(graphs.reference, detail, {}),
      candidate_(graphs.candidate, detail, distinct_weights) {}

RegionFingerprint RegionHasher::hash_region(const RegionPair& region) const {
  std::map<ValueId, size_t> source_hashes;
  for (const ValueId id : region.sources)
    source_hashes.emplace(id, absl::HashOf(std::string_view("source"), source_hashes.size()));
  const NodeIds reference_nodes = region.collect_reference_nodes(graphs_.reference, Operands::activations);
  const NodeIds candidate_nodes = region.collect_candidate_nodes(graphs_.candidate, Operands::activations);
  std::map<size_t, size_t> cache_numbers;
  add_cache_hashes(graphs_.reference, reference_nodes, cache_numbers, source_hashes);
  const std::vector<size_t> reference_hashes =
      reference_.hash_values(reference_nodes, std::move(source_hashes), region.list_reference_results());
  std::map<ValueId, size_t> feed_hashes;
  for (const auto& [id, match] : region.feeds) feed_hashes.emplace(id, reference_hashes[feed_hashes.size() + 1]);
  add_cache_hashes(graphs_.candidate, candidate_nodes, cache_numbers, feed_hashes);
  const std::vector<size_t> candidate_hashes =
      candidate_.hash_values(candidate_nodes, std::move(feed_hashes), {region.result.candidate});
  return {reference_hashes.front(), candidate_hashes.front()};
}

}  // namespace tensorblame::input_search
