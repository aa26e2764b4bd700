#include "formats/ggml/graph_passes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "executor/executor.h"
#include "formats/ggml/operators.h"
#include "formats/ggml/ops/common.h"
#include "formats/unique_names.h"
#include "graph/dependence.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame::ggml {
namespace {

constexpr int kRowAxis = kRank - 2;
constexpr int kColumnAxis = kRank - 1;
constexpr int64_t kMaxCopiedElementCount = int64_t{1} << 28;

// Returns the number of columns up to the last one that is not masked in every row.
int64_t count_used_columns(const Tensor& mask) {
  // A leaf of zeros is one broadcast element, so the size of the file does not limit its shape.
  if (mask.size(-1) == 1 || mask.strides().back() == 0) return mask.size(-1);
  const std::vector<double> values = to_floats(mask);
  int64_t used_count = 0;
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    if (values[index] != -HUGE_VAL) used_count = std::max(used_count, index % mask.size(-1) + 1);
  }
  return used_count;
}

// Returns whether `node` may have no recorded result, because it is a view or the lowering inserted it.
bool has_derived_result(const Node& node) {
  return node.op != nullptr &&
         is_name_in(node.op_type, {"VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE", "SET", "CROP", "OUTPUT"});
}

// Returns the number of elements that deriving the result of `node` from its first input `x` allocates.
int64_t count_copied_elements(const Node& node, const Tensor& x) {
  const bool is_flattened = is_name_in(node.op_type, {"VIEW", "RESHAPE", "OUTPUT"});
  return node.op_type == "SET" || (is_flattened && !x.view_as({x.count()})) ? x.count() : 0;
}

class PaddingRemover {
 public:
  explicit PaddingRemover(Graph& graph) : graph_(graph) {}

  void crop_attention(NodeId softmax_id) {
    const std::vector<NodeId> chain = find_score_chain(softmax_id);
    const std::vector<NodeId> consumers = graph_.values[graph_.nodes[softmax_id].outputs[0]].consumers;
    if (chain.empty() || consumers.size() != 1 || !is_activation_product(consumers[0]) ||
        graph_.nodes[consumers[0]].inputs[0] != graph_.nodes[softmax_id].outputs[0])
      return;
    const ValueId mask_id = crop_mask(graph_.nodes[softmax_id].inputs[1]);
    if (mask_id == graph_.nodes[softmax_id].inputs[1]) return;
    const int64_t cell_count = graph_.values[mask_id].constant.size(-1);
    graph_.nodes[softmax_id].inputs[1] = mask_id;
    for (const NodeId id : chain) {
      ValueInfo& scores = graph_.values[graph_.nodes[id].outputs[0]];
      scores.shape = resize_value(scores, kColumnAxis, cell_count).shape;
    }
    crop_second_input(chain.back(), kRowAxis, cell_count);
    crop_second_input(consumers[0], kColumnAxis, cell_count);
  }

 private:
  static ValueInfo resize_value(const ValueInfo& value, int axis, int64_t size) {
    Shape shape = add_leading_unit_axes(get_declared_shape(value));
    shape[axis] = size;
    return make_value_info(value.name, value.type.value_or(DType::f32), remove_leading_unit_axes(shape));
  }

  bool is_activation_product(NodeId id) const {
    const Node& node = graph_.nodes[id];
    return node.op != nullptr && node.op_type == "MUL_MAT" && node.inputs.size() == 2 && node.inputs[1] != kNoValue &&
           !graph_.values[node.inputs[1]].constant;
  }

  // Returns the nodes from a masked softmax back to the product of its queries and keys, or nothing.
  std::vector<NodeId> find_score_chain(NodeId id) const {
    const Node& softmax = graph_.nodes[id];
    if (softmax.op == nullptr || softmax.op_type != "SOFT_MAX" || softmax.inputs.size() < 2 ||
        softmax.inputs[1] == kNoValue || !graph_.values[softmax.inputs[1]].constant)
      return {};
    for (std::vector<NodeId> chain = {id};;) {
      const std::vector<ValueId>& inputs = graph_.nodes[chain.back()].inputs;
      if (inputs.empty() || inputs[0] == kNoValue) return {};
      const ValueInfo& input = graph_.values[inputs[0]];
      if (input.producer == kNoNode || input.consumers.size() != 1) return {};
      chain.push_back(input.producer);
      if (is_activation_product(input.producer)) return chain;
      if (const std::string& op_type = graph_.nodes[input.producer].op_type; op_type != "SCALE" && op_type != "TANH")
        return {};
    }
  }

  ValueId crop_mask(ValueId id) {
    const auto [entry, is_new] = cropped_masks_.try_emplace(id, id);
    if (!is_new) return entry->second;
    const Tensor mask = graph_.values[id].constant;
    const int64_t used_count = count_used_columns(mask);
    if (used_count == 0 || used_count == mask.size(-1)) return id;
    ValueInfo value = resize_value(graph_.values[id], kColumnAxis, used_count);
    value.constant = mask.slice(-1, 0, used_count);
    return entry->second = graph_.add_value(std::move(value));
  }

  void crop_second_input(NodeId id, int axis, int64_t size) {
    const ValueId input = graph_.nodes[id].inputs[1];
    ValueInfo value = resize_value(graph_.values[input], axis, size);
    value.name += " (used)";
    Node node = make_node("CROP", {input}, {{std::string(kShapeAttribute), get_declared_shape(value)}});
    node.outputs = {graph_.add_value(std::move(value))};
    graph_.nodes[id].inputs[1] = node.outputs[0];
    graph_.nodes.push_back(std::move(node));
  }

  Graph& graph_;
  std::map<ValueId, ValueId> cropped_masks_;
};

}  // namespace

ValueInfo make_value_info(std::string name, DType type, const Shape& shape) {
  std::vector<Dimension> dimensions;
  for (const int64_t size : shape) dimensions.push_back({size});
  return {.name = std::move(name), .type = type, .shape = std::move(dimensions)};
}

Shape get_declared_shape(const ValueInfo& value) {
  Shape shape;
  for (const Dimension& dimension : value.shape.value()) shape.push_back(dimension.size);
  return shape;
}

void remove_attention_padding(Graph& graph) {
  PaddingRemover remover(graph);
  for (NodeId id = 0, node_count = static_cast<NodeId>(graph.nodes.size()); id < node_count; ++id)
    remover.crop_attention(id);
  graph.link_nodes();
}

void finalise_graph(Graph& graph) {
  const std::vector<bool> is_required =
      find_required_nodes(graph, graph.outputs, std::vector<bool>(graph.values.size()));
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (size_t id = 0; id < nodes.size(); ++id) {
    if (is_required[id]) graph.nodes.push_back(std::move(nodes[id]));
  }
  graph.link_nodes();
  std::vector<std::string*> names;
  names.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) names.push_back(&graph.values[id].name);
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    ValueInfo& value = graph.values[id];
    if (value.producer != kNoNode || (value.constant && !value.consumers.empty())) {
      names.push_back(&value.name);
    } else if (std::ranges::count(graph.inputs, id) == 0) {
      value = {};
    }
  }
  deduplicate_names(names);
  for (Node& node : graph.nodes) node.name = graph.values[node.outputs[0]].name;
}

std::vector<NamedTensor> list_node_results(const Graph& graph, std::vector<Tensor> results) {
  results.resize(graph.values.size());
  std::vector<NamedTensor> named_results;
  int64_t copied_count = 0;
  for (const Node& node : graph.nodes) {
    Tensor& result = results[node.outputs[0]];
    std::vector<Value> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId id : node.inputs)
      inputs.emplace_back(id == kNoValue ? Tensor() : results[id] ? results[id] : graph.values[id].constant);
    if (result) {
      result = crop_to_shape(result, get_declared_shape(graph.values[node.outputs[0]]));
    } else if (has_derived_result(node) && !inputs.empty() &&
               std::ranges::all_of(inputs, [](const Value& input) { return static_cast<bool>(input); })) {
      copied_count += count_copied_elements(node, inputs.front().tensor);
      if (copied_count > kMaxCopiedElementCount) {
        fail("{}: the views and writes up to \"{}\" copy {} elements, but the limit is {}; record a shorter prompt",
             graph.source, node.name, copied_count, kMaxCopiedElementCount);
      }
      NodeLog log;
      result = run_node(graph, node, inputs, {}, log).front().tensor;
    }
    if (result) named_results.push_back({node.name, result});
  }
  return named_results;
}

}  // namespace tensorblame::ggml
