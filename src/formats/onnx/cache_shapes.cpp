#include "formats/onnx/cache_shapes.h"

#include <algorithm>
#include <optional>
#include <string_view>

namespace tensorblame::onnx {
namespace {

std::optional<int64_t> find_positive_attribute(const Node& node, std::string_view name) {
  const auto attribute = std::ranges::find(node.attributes, name, &Attribute::name);
  const int64_t* value = attribute == node.attributes.end() ? nullptr : std::get_if<int64_t>(&attribute->value);
  return value != nullptr && *value > 0 ? std::optional(*value) : std::nullopt;
}

// Returns the size of the last axis of `id`, as declared or as the projection that consumes it requires.
std::optional<int64_t> find_hidden_size(const Graph& graph, ValueId id) {
  const ValueInfo& value = graph.values[id];
  if (value.shape && !value.shape->empty() && value.shape->back().size > 0) return value.shape->back().size;
  for (const NodeId consumer : value.consumers) {
    const Node& node = graph.nodes[consumer];
    if (node.inputs.size() < 2 || node.inputs[0] != id || node.inputs[1] == kNoValue) continue;
    if (node.op_type == "MatMulNBits") return find_positive_attribute(node, "K");
    const Tensor& weight = graph.values[node.inputs[1]].constant;
    if (node.op_type == "MatMul" && weight && weight.rank() == 2) return weight.size(0);
  }
  return std::nullopt;
}

}  // namespace

void resolve_cache_head_sizes(Graph& graph) {
  constexpr size_t kCacheInputIndices[] = {3, 4};
  for (const Node& node : graph.nodes) {
    if (node.op_type != "GroupQueryAttention" && node.op_type != "SparseAttention") continue;
    if (node.outputs.empty() || node.outputs[0] == kNoValue) continue;
    const std::optional<int64_t> hidden_size = find_hidden_size(graph, node.outputs[0]);
    const std::optional<int64_t> head_count = find_positive_attribute(node, "num_heads");
    if (!hidden_size || !head_count || *hidden_size % *head_count != 0) continue;
    for (const size_t index : kCacheInputIndices) {
      if (index >= node.inputs.size() || node.inputs[index] == kNoValue) continue;
      ValueInfo& cache = graph.values[node.inputs[index]];
      // A quantised cache may pack several elements into a byte.
      if (cache.type && is_float(*cache.type) && cache.shape && cache.shape->size() == 4 &&
          cache.shape->back().size < 0)
        cache.shape->back() = {*hidden_size / *head_count};
    }
  }
}

}  // namespace tensorblame::onnx
