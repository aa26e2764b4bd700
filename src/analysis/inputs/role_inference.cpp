#include "analysis/inputs/role_inference.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "executor/executor.h"
#include "graph/dependence.h"
#include "kernels/convert.h"
#include "numerics/input_heuristics.h"
#include "tensorblame/error.h"

namespace tensorblame::inputs {
namespace {

// A graph and, if it is a subgraph, its enclosing scope and node.
struct GraphScope {
  const Graph& graph;
  const GraphScope* parent = nullptr;
  const Node* parent_node = nullptr;
};

void update_minimum(std::optional<int64_t>& minimum, std::optional<int64_t> other) {
  if (other && (!minimum || *other < *minimum)) minimum = other;
}

// Returns the shape of table `id`, with negative sizes for dynamic axes. Traces through casts and dequantisers.
std::optional<Shape> infer_table_shape(const GraphScope& scope, ValueId id) {
  while (id != kNoValue) {
    const ValueInfo& value = scope.graph.values[id];
    if (value.constant) return value.constant.shape();
    if (value.shape) {
      Shape shape;
      for (const Dimension& dimension : *value.shape) shape.push_back(dimension.size);
      return shape;
    }
    if (value.producer == kNoNode) {
      const auto offset_from_end = scope.graph.inputs.end() - std::ranges::find(scope.graph.inputs, id);
      if (scope.parent_node == nullptr || offset_from_end == 0 || offset_from_end > scope.parent_node->capture_count)
        break;
      return infer_table_shape(*scope.parent, scope.parent_node->inputs.end()[-offset_from_end]);
    }
    const Node& producer = scope.graph.nodes[value.producer];
    const bool is_unary_alias = producer.has_trait(kAlias) && producer.inputs.size() == 1;
    if (producer.inputs.empty() || (producer.has_trait(kDataMovement | kContraction | kReadsShape) && !is_unary_alias))
      break;
    id = producer.inputs.front();
  }
  return std::nullopt;
}

std::optional<int64_t> infer_table_row_count(const GraphScope& scope, const Node& gather_node) {
  const std::optional<Shape> shape = infer_table_shape(scope, gather_node.inputs.front());
  if (!shape) return std::nullopt;
  const auto attribute = std::ranges::find_if(gather_node.attributes, [](const Attribute& candidate) {
    return candidate.name == "axis" || candidate.name == "dim";
  });
  const int64_t* axis_attribute =
      attribute == gather_node.attributes.end() ? nullptr : std::get_if<int64_t>(&attribute->value);
  int64_t axis = axis_attribute == nullptr ? 0 : *axis_attribute;
  if (axis < 0) axis += std::ssize(*shape);
  if (axis < 0 || axis >= std::ssize(*shape) || (*shape)[axis] <= 0) return std::nullopt;
  return (*shape)[axis];
}

// Detects addition by evaluating `node` on scalars, because operator names differ between formats.
bool is_addition_of_variables(const Graph& graph, const Node& node) {
  const auto is_variable = [&](ValueId id) { return id != kNoValue && !graph.values[id].constant; };
  if (!node.has_trait(kCommutative) || node.inputs.size() != 2 || !std::ranges::all_of(node.inputs, is_variable))
    return false;
  try {
    NodeLog log;
    const std::vector<Value> operands = {Tensor::scalar(3), Tensor::scalar(5)};
    const std::vector<Value> results = run_node(graph, node, operands, {}, log);
    return results.size() == 1 && results.front().tensor && to_float(results.front().tensor) == 8;
  } catch (const Error&) {
    return false;
  }
}

InputUsage trace_usage(const GraphScope& scope, std::vector<ValueId> worklist);

// Traces each subgraph of `parent_node` once, starting from all captures that are in `visited_values`.
InputUsage trace_usage_in_subgraphs(const GraphScope& scope, const Node& parent_node,
                                    const std::set<ValueId>& visited_values) {
  InputUsage usage;
  for (const Attribute& attribute : parent_node.attributes) {
    const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute.value);
    if (subgraph == nullptr) continue;
    std::vector<ValueId> captured_inputs;
    for (int offset_from_end = 1; offset_from_end <= parent_node.capture_count; ++offset_from_end) {
      if (visited_values.contains(parent_node.inputs.end()[-offset_from_end]))
        captured_inputs.push_back((*subgraph)->inputs.end()[-offset_from_end]);
    }
    usage.merge(trace_usage({**subgraph, &scope, &parent_node}, std::move(captured_inputs)));
  }
  return usage;
}

InputUsage trace_usage(const GraphScope& scope, std::vector<ValueId> worklist) {
  InputUsage usage;
  std::set<ValueId> visited_values;
  std::set<NodeId> visited_nodes;
  while (!worklist.empty()) {
    const ValueId id = worklist.back();
    worklist.pop_back();
    if (id == kNoValue || !visited_values.insert(id).second) continue;
    for (const NodeId consumer : scope.graph.values[id].consumers) {
      const Node& node = scope.graph.nodes[consumer];
      const bool is_first_input = node.inputs.front() == id;
      if (node.capture_count > 0) {
        visited_nodes.insert(consumer);
      } else if (node.has_trait(kGather) && !is_first_input) {
        usage.merge({.is_index = true, .table_row_count = infer_table_row_count(scope, node)});
      } else if (node.has_trait(kContraction)) {
        usage.is_added |= node.inputs.size() > 3;  // fused attention
        usage.is_length_tracked |= node.has_trait(kHasUnspecifiedElements);
      } else if (node.has_trait(kAlias | kDataMovement)) {
        const bool propagates_value = !node.has_trait(kReadsShape) && (is_first_input || !node.has_trait(kAlias));
        if (propagates_value && visited_nodes.insert(consumer).second) {
          worklist.insert(worklist.end(), node.outputs.begin(), node.outputs.end());
        }
      } else {
        usage.is_added |= is_addition_of_variables(scope.graph, node);
      }
    }
  }
  for (const NodeId id : visited_nodes)
    usage.merge(trace_usage_in_subgraphs(scope, scope.graph.nodes[id], visited_values));
  return usage;
}

}  // namespace

bool contains_any_substring(std::string_view text, std::initializer_list<std::string_view> substrings) {
  std::string lowercase_text(text);
  for (char& character : lowercase_text)
    character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return std::ranges::any_of(
      substrings, [&](std::string_view substring) { return lowercase_text.find(substring) != std::string::npos; });
}

InputRole infer_role_from_name(const ValueInfo& input) {
  const std::string_view name = input.name;
  const bool is_floating_point = input.type && is_float(*input.type);
  const size_t rank = input.shape ? input.shape->size() : 2;
  if (contains_any_substring(name, {"use_cache", "use_past"})) return InputRole::cache_flag;
  if (contains_any_substring(name, {"mask", "attention_bias", "attn_bias"})) return InputRole::mask;
  if (is_floating_point) {
    if (rank >= 3 && contains_any_substring(name, {"past", "cache"})) return InputRole::cache;
    if (name == "state" || contains_any_substring(name, {"initial_"}) ||
        (name.size() == 2 && contains_any_substring(name, {"h0", "c0", "hx"}))) {
      return InputRole::state;
    }
    const bool has_audio_name = contains_any_substring(name, {"audio", "wav", "speech", "input_values"});
    return has_audio_name && rank <= 2 ? InputRole::audio : InputRole::unknown;
  }
  if (name == "sr" || contains_any_substring(name, {"sample_rate", "sampling_rate"})) return InputRole::sample_rate;
  if (contains_any_substring(name, {"position", "pos_id", "input_pos"})) return InputRole::positions;
  if (contains_any_substring(name, {"type_id", "token_type", "segment"})) return InputRole::type_ids;
  if (rank <= 1 && contains_any_substring(name, {"length", "_len", "lens", "seqlen"})) return InputRole::lengths;
  return contains_any_substring(name, {"input_ids", "token"}) || name == "ids" ? InputRole::tokens : InputRole::unknown;
}

bool is_true_at_padding(std::string_view mask_name) {
  return contains_any_substring(mask_name, {"padding_mask", "pad_mask"});
}

void InputUsage::merge(const InputUsage& other) {
  is_index |= other.is_index;
  is_added |= other.is_added;
  is_length_tracked |= other.is_length_tracked;
  update_minimum(table_row_count, other.table_row_count);
}

InputUsage analyse_input_usage(const Graph& graph, ValueId input) { return trace_usage({graph}, {input}); }

std::optional<int64_t> find_position_table_row_count(const Graph& graph) {
  const std::vector<ValueCategory> categories = categorise_values(graph);
  // True for values that contain an input's elements, as opposed to values derived from its shape.
  std::vector<bool> depends_on_input_data(graph.values.size());
  for (const ValueId id : graph.inputs) depends_on_input_data[id] = true;
  const auto is_computed_position = [&](ValueId id) {
    return id != kNoValue && categories[id] == ValueCategory::structural && !depends_on_input_data[id];
  };

  std::optional<int64_t> min_row_count;
  for (const Node& node : graph.nodes) {
    if (!node.has_trait(kAlias | kDataMovement) || node.inputs.empty() || node.inputs.front() == kNoValue) continue;
    for (const ValueId output : node.outputs) {
      if (output != kNoValue)
        depends_on_input_data[output] = depends_on_input_data[node.inputs.front()] && !node.has_trait(kReadsShape);
    }
    const Tensor& table = graph.values[node.inputs.front()].constant;
    if (!table || table.rank() < 2 || std::ranges::none_of(node.inputs, is_computed_position)) continue;
    const bool is_slice = !node.has_trait(kAlias) && node.inputs.size() >= 3;
    const Shape sizes = remove_unit_axes(table.shape());
    if ((node.has_trait(kGather) || is_slice) && !sizes.empty() && sizes.front() > kMaxTypeIdTableRows) {
      update_minimum(min_row_count, sizes.front());
    }
  }
  return min_row_count;
}

}  // namespace tensorblame::inputs
