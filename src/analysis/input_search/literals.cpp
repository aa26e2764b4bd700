#include "analysis/input_search/literals.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/convert.h"
#include "numerics/input_search_limits.h"

namespace tensorblame::input_search {
namespace {

// A large float is a mask value or a scale, and not a threshold.
void add_literal(double value, bool is_integer_type, std::vector<int64_t>& literals) {
  const double limit = is_integer_type ? static_cast<double>(kMaxLengthLiteral) : -kMaxMaskValue;
  if (std::abs(value) < limit && value == std::trunc(value)) literals.push_back(static_cast<int64_t>(value));
}

std::vector<int64_t> list_attribute_literals(const Node& node) {
  std::vector<int64_t> literals;
  for (const Attribute& attribute : node.attributes) {
    if (const auto* integer = std::get_if<int64_t>(&attribute.value))
      add_literal(static_cast<double>(*integer), true, literals);
    if (const auto* number = std::get_if<double>(&attribute.value)) add_literal(*number, false, literals);
  }
  return literals;
}

Tensor evaluate_structural_result(SearchGraph& graph, const Node& node) {
  return node.outputs.empty() || node.outputs[0] == kNoValue ? Tensor()
                                                             : graph.evaluate_auxiliary_value(node.outputs[0]);
}

std::vector<int64_t> list_node_literals(SearchGraph& graph, const Node& node) {
  const ValueCategory category = graph.get_output_category(node);
  if (category <= ValueCategory::weight || node.has_trait(kReadsShape | kQuantises | kDequantises)) return {};
  std::vector<int64_t> literals;
  if (node.has_trait(kAlias)) {
    // A cast to a narrow integer type wraps beyond the type's maximum.
    const Tensor result = node.has_trait(kDiscontinuous) ? evaluate_structural_result(graph, node) : Tensor();
    if (result) add_literal(get_dtype_info(result.type()).highest + 1, true, literals);
    return literals;
  }
  literals = list_attribute_literals(node);
  for (const ValueId input : node.inputs) {
    if (input == kNoValue || graph.categories()[input] != ValueCategory::literal) continue;
    const Tensor operand = graph.evaluate_auxiliary_value(input);
    if (!operand || operand.count() > kMaxLiteralElementCount) continue;
    for (const double value : to_floats(operand)) add_literal(value, !is_float(operand.type()), literals);
  }
  return literals;
}

// Returns true if the literals of `node`, which is structural, are more likely sizes than bounds.
bool is_size_computation(SearchGraph& graph, const Node& node) {
  if (node.has_trait(kDiscontinuous | kClamps)) return false;
  const Tensor result = evaluate_structural_result(graph, node);
  // An operator that moves elements and takes a scalar, as a triangular mask does, has no list of sizes.
  return !result || result.count() <= kMaxLiteralElementCount || (node.has_trait(kDataMovement) && result.rank() < 2);
}

}  // namespace

IntegerSet collect_integer_literals(SearchGraph& graph, const NodeIds& nodes) {
  IntegerSet literals;
  for (const NodeId id : nodes) {
    for (const int64_t literal : list_node_literals(graph, graph.node(id))) literals.insert(literal);
  }
  return literals;
}

IntegerSet collect_axis_sizes(const SearchGraph& graph) {
  IntegerSet sizes;
  for (ValueId id = 0; id < std::ssize(graph.graph().values); ++id) {
    const TensorSample* sample = graph.find_sample(id);
    const Shape& shape = sample != nullptr ? sample->shape : graph.get_constant(id).shape();
    sizes.insert(shape.begin(), shape.end());
  }
  return sizes;
}

int64_t count_constants_with_size(const SearchGraph& graph, const NodeIds& nodes, int64_t size) {
  const auto has_size = [&](ValueId input) {
    if (input == kNoValue || !graph.get_constant(input)) return false;
    const Tensor& constant = graph.get_constant(input);
    if (constant.count() > kMaxLiteralElementCount) return std::ranges::count(constant.shape(), size) > 0;
    return std::ranges::count(to_floats(constant), static_cast<double>(size)) > 0;
  };
  int64_t count = 0;
  for (const NodeId id : nodes) count += std::ranges::count_if(graph.node(id).inputs, has_size);
  return count;
}

IntegerSet collect_length_literals(SearchGraph& graph, const NodeIds& nodes, const IntegerSet& axis_sizes) {
  IntegerSet lengths;
  for (const NodeId id : nodes) {
    const Node& node = graph.node(id);
    const bool is_structural = graph.get_output_category(node) == ValueCategory::structural;
    const bool is_attention = !is_structural && graph.contracts_activations(node);
    if (!is_structural && !is_attention && !node.has_trait(kDataMovement)) continue;
    for (const int64_t literal : list_node_literals(graph, node)) {
      // A slice of an activation keeps a window only if it counts from the end.
      if (is_mask_value(static_cast<double>(literal)) || (!is_structural && !is_attention && literal >= 0)) continue;
      const bool may_be_size = axis_sizes.contains(literal) && is_structural && is_size_computation(graph, node);
      if (!may_be_size) lengths.insert(std::abs(literal));
    }
  }
  return lengths;
}

}  // namespace tensorblame::input_search
