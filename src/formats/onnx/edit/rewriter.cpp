#include "formats/onnx/edit/rewriter.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "formats/onnx/edit/match.h"
#include "formats/onnx/edit/tags.h"
#include "formats/onnx/names.h"
#include "formats/onnx/operators.h"
#include "support/plain_text.h"

namespace tensorblame::onnx {
namespace {

using Kind = Term::Kind;
using Type = AttributeProto::Type;
using Names = std::vector<std::string>;

// Returns whether all operands of `call` have one type, so that a literal 2 with a float operand is a float.
bool has_uniform_operand_type(const Term& call) {
  return is_name_in(call.name, {"Add",
                                "Sub",
                                "Mul",
                                "Div",
                                "Pow",
                                "Mod",
                                "Min",
                                "Max",
                                "Sum",
                                "Mean",
                                "Clip",
                                "Where",
                                "Equal",
                                "Less",
                                "LessOrEqual",
                                "Greater",
                                "GreaterOrEqual",
                                "PRelu",
                                "Concat",
                                "Range"});
}

// Returns whether attribute `key` is a float, even if a rule writes an integer such as alpha=1.
bool is_float_attribute(std::string_view key) {
  return is_name_in(key, {"alpha", "beta", "gamma", "epsilon", "scale", "bias", "lambd", "momentum", "clip", "softcap",
                          "min", "max", "ratio", "spatial_scale", "cubic_coeff_a", "extrapolation_value"});
}

std::string serialise_attribute(const Term& term) {
  Message attribute;
  Type type = Type::string;
  attribute.set_field(tag::attribute::kName, term.key);
  if (term.kind == Kind::text) {
    attribute.set_field(tag::attribute::kString, term.name);
  } else if (term.is_integral() && !is_float_attribute(term.key)) {
    type = term.is_list ? Type::integers : Type::integer;
    const uint32_t field = term.is_list ? tag::attribute::kIntegers : tag::attribute::kInteger;
    for (const int64_t value : term.integers) attribute.append_field(field, value);
  } else {
    type = term.is_list ? Type::reals : Type::real;
    const uint32_t field = term.is_list ? tag::attribute::kFloats : tag::attribute::kFloat;
    for (const double value : term.numbers) attribute.append_field(field, static_cast<float>(value));
  }
  attribute.set_field(tag::attribute::kType, static_cast<int64_t>(type));
  return attribute.serialise_scalar_fields();
}

NodeLabel make_node_label(Message& node) {
  NodeLabel label{node.get_string(tag::node::kName), node.get_string(tag::node::kOpType)};
  if (label.name.empty()) label.name = node.get_strings(tag::node::kOutput).front();
  label.scope = get_module_path(parse_node(node.original_bytes()));
  return label;
}

// Builds the replacement nodes for one match.
class ReplacementBuilder {
 public:
  ReplacementBuilder(GraphEditor& graph, const Match& match)
      : graph_(graph),
        match_(match),
        root_(*match.nodes.front()),
        output_name_(root_.get_strings(tag::node::kOutput).front()) {}

  // Returns the result type of `term` if it is known without full type inference.
  std::optional<DType> infer_result_type(const Term& term) const {
    if (term.kind == Kind::variable) return graph_.find_dtype(match_.tensors.at(term.name));
    const bool has_input_type = term.kind == Kind::call && !term.inputs.empty() &&
                                is_name_in(term.name, {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Clip"});
    return has_input_type ? infer_result_type(term.inputs[0]) : std::nullopt;
  }

  // The replacement reuses the root's output name, so consumers need no update.
  void build_replacement(const Term& term) {
    const std::optional<DType> original_type = graph_.find_dtype(output_name_);
    if (const std::optional<DType> replacement_type = infer_result_type(term);
        original_type && replacement_type && original_type != replacement_type) {
      throw RuleError(term.position,
                      fmt::format("at \"{}\" this gives {}, where the model has {}; add a Cast", output_name_,
                                  get_dtype_name(*replacement_type), get_dtype_name(*original_type)));
    }
    Names outputs = root_.get_strings(tag::node::kOutput);
    std::string name = root_.get_string(tag::node::kName);
    if (outputs.size() > 1 && !name.empty())
      name = graph_.model().make_unique_name(name);  // the root's other outputs may be in use
    outputs.front() = make_value_name("before");
    graph_.set_outputs(root_, outputs);
    graph_.mark_for_removal(outputs.front());
    if (term.kind == Kind::call) return add_call(term, name, output_name_);
    graph_.add_node("Identity", name, {match_.tensors.at(term.name)}, output_name_, &root_);
  }

 private:
  std::string make_value_name(std::string_view suffix) {
    return graph_.model().make_unique_name(fmt::format("{}_{}", output_name_, suffix));
  }

  void add_call(const Term& call, const std::string& name, const std::string& output) {
    if (call.domain.empty() && find_operator("", call.name, graph_.get_opset_version("").value_or(0)) == nullptr) {
      throw RuleError(call.position, fmt::format("unknown operator {} in opset {}", call.name,
                                                 graph_.get_opset_version("").value_or(0)));
    }
    Names inputs(call.inputs.size());
    std::string type_source;
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      const Term& input = call.inputs[slot];
      if (input.kind == Kind::variable) inputs[slot] = match_.tensors.at(input.name);
      if (input.kind == Kind::call)
        add_call(input, make_value_name("node_" + input.name), inputs[slot] = make_value_name(input.name));
      if (type_source.empty() && !(call.name == "Where" && slot == 0)) type_source = inputs[slot];
    }
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (call.inputs[slot].kind == Kind::numbers)
        inputs[slot] = add_numeric_constant(call.inputs[slot], call, type_source);
    }
    Message& node = graph_.add_node(call.name, name, inputs, output, &root_);
    if (!call.domain.empty()) {
      node.set_field(tag::node::kDomain, call.domain);
      graph_.import_domain(call.domain);
    }
    for (const Term& attribute : call.attributes) {
      if (attribute.kind != Kind::variable) {
        node.add_child(tag::node::kAttribute, graph_.model().retain_bytes(serialise_attribute(attribute)));
      } else if (const std::string_view bound_attribute = match_.attributes.at(attribute.name);
                 !bound_attribute.empty()) {
        node.add_child(tag::node::kAttribute, bound_attribute).set_field(tag::attribute::kName, attribute.key);
      }
    }
    node.set_field(tag::node::kDocString, root_.get_strings(tag::node::kDocString));
    node.set_field(tag::node::kMetadata, root_.get_strings(tag::node::kMetadata));
  }

  std::string add_numeric_constant(const Term& term, const Term& call, const std::string& type_source) {
    constexpr int64_t kMinOpsetWithCastLike = 15;
    std::optional<DType> type = term.type;
    const bool is_pad_value = call.name == "Pad" && call.inputs.size() > 2 && &term == &call.inputs[2];
    if (!type && term.is_integral() && !has_uniform_operand_type(call) && !is_pad_value) type = DType::i64;
    if (!type && call.name == "Resize") type = DType::f32;
    if (!type && !type_source.empty()) type = graph_.find_dtype(type_source);
    if (!type && (type_source.empty() || graph_.get_opset_version("") < kMinOpsetWithCastLike)) {
      throw RuleError(term.position, "the model does not tell this number's type; write it as in float16(0.5)");
    }
    if (type && !is_float(*type) && !term.is_integral()) {
      throw RuleError(term.position, fmt::format("the literal is not a valid {} value", get_dtype_name(*type)));
    }
    const Shape shape = term.is_list ? Shape{std::ssize(term.numbers)} : Shape();
    const Tensor values =
        term.is_integral() ? Tensor::from_ints(term.integers, shape) : Tensor::from_floats(term.numbers, shape);
    std::string constant = make_value_name("constant");
    graph_.set_constant(constant, values, type.value_or(DType::f64));
    if (type) return constant;
    std::string cast_output_name = make_value_name("CastLike");
    graph_.add_node("CastLike", make_value_name("node_CastLike"), {constant, type_source}, cast_output_name, &root_);
    return cast_output_name;
  }

  GraphEditor& graph_;
  const Match& match_;
  Message& root_;
  std::string output_name_;
};

class Rewriter {
 public:
  Rewriter(ModelEditor& model, const Rule& rule) : model_(model), rule_(rule) {}

  AppliedRule apply_rule() {
    rewrite_graph(model_.get_main_graph(), GraphEditor::Kind::graph, nullptr, "");
    for (Message* function : model_.model().get_children(tag::model::kFunction)) {
      model_operators_.emplace(function->get_string(tag::function::kDomain),
                               function->get_string(tag::function::kName));
      rewrite_graph(*function, GraphEditor::Kind::function, nullptr, function->get_string(tag::function::kName));
    }
    validate_operators(rule_.pattern, false);
    validate_operators(rule_.replacement, true);
    return {rule_.text, std::move(matches_)};
  }

 private:
  void rewrite_graph(Message& body, GraphEditor::Kind kind, GraphEditor* outer, const std::string& parent_name) {
    GraphEditor graph(model_, body, kind, outer);
    std::unordered_map<std::string, std::string> aliases;
    for (Message* node : graph.get_nodes()) {
      model_operators_.emplace(get_node_domain(*node), node->get_string(tag::node::kOpType));
      const Names outputs = node->get_strings(tag::node::kOutput);
      if (outputs.empty()) continue;
      for (Message* subgraph : get_subgraphs(*node)) {
        rewrite_graph(*subgraph, GraphEditor::Kind::graph, &graph, make_node_label(*node).name);
      }
      Names inputs = node->get_strings(tag::node::kInput);
      for (std::string& input : inputs) {
        if (aliases.contains(input)) input = aliases.at(input);
      }
      graph.set_inputs(*node, inputs);
      const std::optional<Match> match = match_pattern(graph, rule_.pattern, *node);
      if (!match || outputs.front().empty()) continue;
      matches_.push_back({.parent_name = parent_name});
      for (Message* matched_node : match->nodes) matches_.back().nodes.push_back(make_node_label(*matched_node));
      ReplacementBuilder(graph, *match).build_replacement(rule_.replacement);
      if (rule_.replacement.kind != Kind::variable) continue;
      aliases[outputs.front()] = match->tensors.at(rule_.replacement.name);
      graph.mark_for_removal(outputs.front());
    }
    graph.finalise_edits();
  }

  // Rejects misspelt operators, which would match nothing or produce a model that cannot run. A pattern may use
  // custom-domain operators of another model, so custom-domain operators are checked only if `check_all_domains` is
  // set.
  void validate_operators(const Term& term, bool check_all_domains) const {
    if (term.kind == Kind::call && (check_all_domains || term.domain.empty()) &&
        !model_operators_.contains({term.domain, term.name}) &&
        find_operator(term.domain, term.name, INT32_MAX) == nullptr) {
      throw RuleError(term.position,
                      fmt::format("unknown operator \"{}\", which the model does not use either", term.name));
    }
    for (const Term& input : term.inputs) validate_operators(input, check_all_domains);
  }

  ModelEditor& model_;
  const Rule& rule_;
  std::vector<RewriteMatch> matches_;
  std::set<std::pair<std::string, std::string>> model_operators_;  // (domain, name) of each operator and function
};

}  // namespace

std::vector<AppliedRule> apply_rules(ModelEditor& model, const std::vector<Rule>& rules) {
  std::vector<AppliedRule> applied_rules;
  applied_rules.reserve(rules.size());
  for (const Rule& rule : rules)
    model.run_translating_parse_errors([&] { applied_rules.push_back(Rewriter(model, rule).apply_rule()); });
  return applied_rules;
}

void reject_unknown_attributes(const Term& replacement, const std::vector<RejectedAttribute>& rejected_attributes) {
  for (const Term& input : replacement.inputs) reject_unknown_attributes(input, rejected_attributes);
  for (const Term& attribute : replacement.attributes) {
    if (std::ranges::count(rejected_attributes, RejectedAttribute{replacement.name, attribute.key}) == 0) continue;
    throw RuleError(attribute.position,
                    fmt::format("unknown attribute \"{}\" of {} in this opset", attribute.key, replacement.name));
  }
}

}  // namespace tensorblame::onnx
