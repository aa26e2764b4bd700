#include "formats/aten/decomposition.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "formats/aten/attributes.h"
#include "formats/formulas.h"
#include "formats/model_format.h"

namespace tensorblame::aten {
namespace {

// Adds the decomposition of one fused node to the graph.
class Decomposer {
 public:
  Decomposer(Graph& graph, const Node& fused_node)
      : graph_(graph), fused_node_(fused_node), arguments_(get_arguments(fused_node)) {}

  // Each method returns false and adds no nodes if the node should stay fused.
  bool decompose_linear() {
    if (get_rank(get_argument("input")) < 3 || get_rank(get_argument("weight")) != 2) return false;
    const ArgumentValue weight = add_call("weight", "aten.t.default", {{"self", {get_argument("weight")}}});
    const ArgumentValue matmul_result = add_matmul("product", get_argument("input"), weight);
    if (has_argument("bias"))
      add_call("bias", "aten.add.Tensor", {{"self", {matmul_result}}, {"other", {get_argument("bias")}}});
    return connect_outputs();
  }

  bool decompose_attention() {
    const ValueInfo* query = find_value_info(get_argument("query"));
    const ValueInfo* mask = find_value_info(get_argument("attn_mask"));
    if (std::min({get_rank(get_argument("query")), get_rank(get_argument("key")), get_rank(get_argument("value"))}) <
            2 ||
        (has_argument("attn_mask") && get_literal_number(get_argument("is_causal")) == 1) ||
        (mask != nullptr && !mask->type) || std::holds_alternative<NumberId>(get_argument("scale")))
      return false;
    const double scale = get_literal_number(get_argument("scale")).value_or(1 / std::sqrt(query->shape->back().size));
    if (!std::isfinite(scale) || scale < 0) return false;

    const ArgumentValue bias = add_attention_bias(mask != nullptr && mask->type == DType::boolean);
    const auto apply_scale = [&](const char* name_suffix, const ArgumentValue& x) {
      return add_call(name_suffix, "aten.mul.Tensor", {{"self", {x}}, {"other", {std::sqrt(scale)}}});
    };
    const ArgumentValue queries = apply_scale("query", get_argument("query"));
    const ArgumentValue keys =
        apply_scale("key", add_call("transpose", "aten.mT.default", {{"self", {expand_gqa_heads("key")}}}));
    ArgumentValue scores = add_matmul("scores", queries, keys);
    const bool is_masked = !std::holds_alternative<std::monostate>(bias);
    if (is_masked) scores = add_call("mask", "aten.add.Tensor", {{"self", {scores}}, {"other", {bias}}});
    const ArgumentValue weights = add_call("softmax", is_masked ? "aten._safe_softmax.default" : "aten.softmax.int",
                                           {{"self", {scores}}, {"dim", {kLastAxis}}});
    add_matmul("values", weights, expand_gqa_heads("value"));
    return connect_outputs();
  }

 private:
  static constexpr int64_t kLastAxis = -1;
  static constexpr int64_t kSequenceAxis = -2;
  static constexpr int64_t kHeadAxis = -3;

  ArgumentValue get_argument(std::string_view name) const {
    const auto it = std::ranges::find(arguments_, name, &Argument::name);
    return it == arguments_.end() || it->items.size() != 1 ? ArgumentValue() : it->items.front();
  }
  bool has_argument(std::string_view name) const { return !std::holds_alternative<std::monostate>(get_argument(name)); }
  const ValueInfo* find_value_info(const ArgumentValue& item) const {
    const auto* tensor = std::get_if<TensorId>(&item);
    return tensor == nullptr ? nullptr : &graph_.values[tensor->id];
  }
  int64_t get_rank(const ArgumentValue& item) const {
    const ValueInfo* value = find_value_info(item);
    return value == nullptr || !value->shape ? -1 : std::ssize(*value->shape);
  }

  ValueId add_node(std::string_view name_suffix, Node node) {
    node.name = fused_node_.name + '/' + std::string(name_suffix);
    node.scope = fused_node_.scope;
    node.source_line = fused_node_.source_line;
    node.outputs = {graph_.add_value({.name = node.name})};
    return graph_.nodes.emplace_back(std::move(node)).outputs.front();
  }

  ArgumentValue add_call(std::string_view name_suffix, std::string_view target,
                         const std::vector<Argument>& arguments) {
    return TensorId{add_node(name_suffix, make_node(target, arguments))};
  }

  ArgumentValue add_size_node(std::string_view name, int64_t axis) {
    return NumberId{add_node(
        std::string(name) + "_size",
        make_node("aten.sym_size.int", std::vector<Argument>{{"self", {get_argument(name)}}, {"dim", {axis}}}))};
  }

  ArgumentValue add_matmul(std::string_view name_suffix, const ArgumentValue& lhs, const ArgumentValue& rhs) {
    return TensorId{add_node(name_suffix, {.op_type = std::string(kMatMulOperator.name),
                                           .op = &kMatMulOperator,
                                           .traits = kMatMulOperator.traits,
                                           .inputs = {std::get<TensorId>(lhs).id, std::get<TensorId>(rhs).id}})};
  }

  ArgumentValue expand_gqa_heads(std::string_view name) {
    if (get_literal_number(get_argument("enable_gqa")) != 1) return get_argument(name);
    const std::vector<Argument> head_counts{{"a", {add_size_node("query", kHeadAxis)}},
                                            {"b", {add_size_node(name, kHeadAxis)}}};
    const ArgumentValue group_size = NumberId{add_node("group", make_node("_operator.floordiv", head_counts))};
    return add_call(std::string(name) + "_heads", "aten.repeat_interleave.self_int",
                    {{"self", {get_argument(name)}}, {"repeats", {group_size}}, {"dim", {kHeadAxis}}});
  }

  // Returns the additive attention bias, or None if there is no mask.
  ArgumentValue add_attention_bias(bool is_bool_mask) {
    ArgumentValue mask = get_argument("attn_mask");
    if (get_literal_number(get_argument("is_causal")) == 1) {
      const ArgumentValue ones =
          add_call("square", "aten.ones.default",
                   {{"size", {add_size_node("query", kSequenceAxis), add_size_node("key", kSequenceAxis)}, true},
                    {"dtype", {"torch.bool"}}});
      mask = add_call("causal", "aten.tril.default", {{"self", {ones}}});
    } else if (!is_bool_mask) {
      return mask;
    }
    return add_call("bias", "aten.where.Scalar", {{"condition", {mask}}, {"self", {0.0}}, {"other", {-HUGE_VAL}}});
  }

  // Assigns the fused node's outputs to the last added node, whose original output value remains unused.
  bool connect_outputs() {
    graph_.nodes.back().outputs = fused_node_.outputs;
    return true;
  }

  Graph& graph_;
  const Node& fused_node_;
  std::vector<Argument> arguments_;
};

bool is_attention(const Node& node) { return node.op_type.find("ttention") != std::string::npos; }

bool try_decompose_node(Graph& graph, const Node& node, const Graph& other, bool has_fused_attention) {
  if (node.op == nullptr || node.outputs.size() != 1 || node.inputs.size() < 2) return false;
  if (node.op_type == "aten.linear.default")
    return other.model_format->properties().has_decomposed_linear_layers && Decomposer(graph, node).decompose_linear();
  return node.op_type == "aten.scaled_dot_product_attention.default" && !has_fused_attention &&
         Decomposer(graph, node).decompose_attention();
}

}  // namespace

std::optional<Graph> decompose_operators(const Graph& model, const Graph& other) {
  if (other.model_format == model.model_format) return std::nullopt;
  const bool has_fused_attention = std::ranges::any_of(other.nodes, is_attention);
  Graph graph = model;
  graph.nodes.clear();
  for (const Node& node : model.nodes) {
    if (!try_decompose_node(graph, node, other, has_fused_attention)) graph.nodes.push_back(node);
  }
  graph.link_nodes();
  return graph;
}

}  // namespace tensorblame::aten
