#include "formats/onnx/edit/match.h"

#include <algorithm>

#include "formats/onnx/edit/tags.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"

namespace tensorblame::onnx {
namespace {

using Kind = Term::Kind;
using Type = AttributeProto::Type;

// A literal in a rule, such as 0.1, denotes the nearest value of `type`.
bool are_equal_after_rounding(const std::vector<double>& actual, const std::vector<double>& literals, DType type) {
  return std::ranges::equal(actual, literals, [&](double a, double b) { return a == round_to(b, type); });
}

bool matches_numeric_literal(const Tensor& constant, const Term& term) {
  if (!constant || constant.count() != std::ssize(term.numbers) || constant.rank() != (term.is_list ? 1 : 0)) {
    return false;
  }
  if (term.type && term.type != constant.type()) return false;
  if (is_float(constant.type())) return are_equal_after_rounding(to_floats(constant), term.numbers, constant.type());
  return term.is_integral() && to_ints(constant) == term.integers;
}

bool matches_attribute_value(const AttributeProto& attribute, const Term& term) {
  if (!attribute.ref_attr_name.empty()) return false;
  if (term.kind == Kind::text) return attribute.type == Type::string && attribute.bytes == term.name;
  if (attribute.type == (term.is_list ? Type::integers : Type::integer)) {
    return term.is_integral() && term.integers == (term.is_list ? attribute.integers : std::vector{attribute.integer});
  }
  return attribute.type == (term.is_list ? Type::reals : Type::real) &&
         are_equal_after_rounding(term.is_list ? attribute.reals : std::vector{attribute.real}, term.numbers,
                                  DType::f32);
}

bool are_attributes_equal(std::string_view lhs_bytes, std::string_view rhs_bytes) {
  const AttributeProto lhs = parse_attribute(lhs_bytes);
  const AttributeProto rhs = parse_attribute(rhs_bytes);
  return lhs.type == rhs.type && lhs.ref_attr_name == rhs.ref_attr_name && lhs.integer == rhs.integer &&
         lhs.real == rhs.real && lhs.bytes == rhs.bytes && lhs.integers == rhs.integers && lhs.reals == rhs.reals &&
         lhs.strings == rhs.strings;
}

class PatternMatcher {
 public:
  explicit PatternMatcher(const GraphEditor& graph) : graph_(graph) {}

  bool matches_node(const Term& term, Message& node) {
    if (node.get_string(tag::node::kOpType) != term.name || get_node_domain(node) != term.domain) return false;
    std::vector<std::string> inputs = node.get_strings(tag::node::kInput);
    while (!inputs.empty() && inputs.back().empty()) inputs.pop_back();
    if (inputs.size() > term.inputs.size()) return false;
    inputs.resize(term.inputs.size());
    if (std::ranges::count(match_.nodes, &node) == 0) match_.nodes.push_back(&node);
    return std::ranges::all_of(term.attributes,
                               [&](const Term& argument) { return matches_attribute(argument, node); }) &&
           std::ranges::equal(term.inputs, inputs, [&](const Term& argument, const std::string& name) {
             return matches_tensor(argument, name);
           });
  }

  Match take_match() { return std::move(match_); }

 private:
  bool matches_attribute(const Term& term, Message& node) {
    const Message* attribute = find_attribute(node, term.key);
    const std::string_view bytes = attribute == nullptr ? std::string_view() : attribute->original_bytes();
    if (term.kind != Kind::variable) return matches_attribute_value(parse_attribute(bytes), term);
    return are_attributes_equal(match_.attributes.emplace(term.name, bytes).first->second, bytes);
  }

  bool matches_tensor(const Term& term, const std::string& name) {
    if (term.kind == Kind::absent || name.empty()) return term.kind == Kind::absent && name.empty();
    if (term.kind == Kind::variable) return match_.tensors.emplace(term.name, name).first->second == name;
    if (term.kind == Kind::numbers) return matches_numeric_literal(graph_.find_constant(name), term);
    Message* node = graph_.find_producer(name);
    return node != nullptr && node->get_strings(tag::node::kOutput).front() == name && matches_node(term, *node);
  }

  const GraphEditor& graph_;
  Match match_;
};

}  // namespace

std::optional<Match> match_pattern(const GraphEditor& graph, const Term& pattern, Message& node) {
  PatternMatcher matcher(graph);
  return matcher.matches_node(pattern, node) ? std::optional(matcher.take_match()) : std::nullopt;
}

}  // namespace tensorblame::onnx
