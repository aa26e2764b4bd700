#include "formats/aten/lowering.h"

#include <algorithm>

#include "formats/aten/aliasing.h"
#include "formats/aten/attributes.h"
#include "formats/aten/operators.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame::aten {
namespace {

// Returns whether `target` is an assertion, print or profiler call, on which no output depends.
bool is_diagnostic_operator(std::string_view target) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"aten._assert", "aten.sym_constrain_range", "aten._print.", "profiler."},
      [&](std::string_view prefix) { return target.starts_with(prefix); });
}

Node get_node_metadata(const FxNode& fx_node) {
  return {.name = fx_node.name, .op_type = fx_node.target, .scope = fx_node.scope, .source_line = fx_node.line};
}

// Returns the first non-string argument (einsum's equation is a string), or null if that is not a tensor.
const Operand* find_first_tensor(const FxNode& fx_node) {
  for (const FxArgument& fx_argument : fx_node.inputs) {
    if (fx_argument.operands.empty()) return nullptr;
    const Operand& operand = fx_argument.operands.front();
    if (!std::holds_alternative<std::string>(operand.item))
      return std::holds_alternative<TensorId>(operand.item) ? &operand : nullptr;
  }
  return nullptr;
}

bool is_literal_true(const FxArgument& fx_argument) {
  return fx_argument.operands.size() == 1 && get_literal_number(fx_argument.operands.front().item) == 1;
}

bool is_complex(const TensorMeta* meta) { return meta != nullptr && meta->is_complex; }

// The analysis reads the scale and zero point of a quantiser from its inputs, so these literals become constants.
bool is_quantisation_parameter(const FxNode& fx_node, const FxArgument& fx_argument) {
  return fx_node.target.starts_with("quantized_decomposed.") && is_name_in(fx_argument.name, {"scale", "zero_point"});
}

// Removes secondary outputs without consumers, such as statistics and indices that only a backward pass reads.
void remove_unused_outputs(Graph& graph) {
  std::vector<bool> is_used(graph.values.size());
  for (const ValueId id : graph.outputs) is_used[id] = true;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) is_used[id] = true;
  }
  for (Node& node : graph.nodes) {
    for (size_t index = 1; index < node.outputs.size(); ++index) {
      if (node.outputs[index] != kNoValue && !is_used[node.outputs[index]]) node.outputs[index] = kNoValue;
    }
  }
}

}  // namespace

ValueInfo make_value_info(const std::string& name, const TensorMeta* meta) {
  return meta == nullptr ? ValueInfo{name} : ValueInfo{name, meta->type, meta->dimensions};
}

void finalise_graph(Graph& graph) {
  remove_unused_outputs(graph);
  graph.link_nodes();
}

const TensorMeta* Lowering::Scope::find_meta(const std::string& name) const {
  const auto it = fx_graph.value_metas.find(name);
  return it == fx_graph.value_metas.end() ? nullptr : &it->second;
}

std::vector<ValueId> Lowering::lower_graph(const FxGraph& fx_graph, std::span<const ValueId> inputs) {
  Handles handles;
  for (const ValueId id : inputs)
    handles.push_back(id == kNoValue ? std::nullopt : std::optional(functionaliser_.add_base(id)));
  std::vector<ValueId> outputs;
  for (const std::optional<Handle>& handle : lower_body(fx_graph, handles, false))
    outputs.push_back(handle ? functionaliser_.read_value(*handle) : kNoValue);
  return outputs;
}

ValueId Lowering::add_unsupported_value(ValueInfo value, std::string reason) {
  Node node{.name = value.name, .op_type = "weight", .unsupported_reason = std::move(reason)};
  node.outputs = {functionaliser_.add_value(std::move(value))};
  return graph_.nodes[functionaliser_.add_node(std::move(node))].outputs.front();
}

void Lowering::add_graph_output(ValueId id, const std::string& name) {
  const bool has_name =
      graph_.values[id].constant || std::ranges::count(graph_.inputs, id) + std::ranges::count(graph_.outputs, id) > 0;
  if (!name.empty() && !has_name && names_.values.is_name_available(name))
    graph_.values[id].name = names_.values.reserve_name(name);
  graph_.outputs.push_back(id);
}

Lowering::Handles Lowering::lower_body(const FxGraph& fx_graph, const Handles& inputs, bool is_autocast_enabled) {
  if (inputs.size() != fx_graph.inputs.size())
    fail("graph expects {} inputs, got {}", fx_graph.inputs.size(), inputs.size());
  Scope scope{fx_graph, is_autocast_enabled};
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (const std::optional<Handle> handle = inputs[index]) scope.handles[fx_graph.inputs[index].name] = *handle;
  }
  for (const FxNode& fx_node : fx_graph.nodes) {
    if (!is_diagnostic_operator(fx_node.target) && !try_inline_subgraph(scope, fx_node) &&
        !try_lower_control_flow(scope, fx_node))
      lower_call(scope, fx_node);
  }
  Handles outputs;
  for (const Operand& output : fx_graph.outputs) outputs.push_back(resolve_operand(scope, output));
  return outputs;
}

// A literal number becomes a constant.
std::optional<Lowering::Handle> Lowering::resolve_operand(const Scope& scope, const Operand& operand) {
  if (ArgumentValue item = operand.item; find_value_id(item) != nullptr) {
    const auto it = scope.handles.find(operand.name);
    if (it == scope.handles.end()) fail("value \"{}\" has no producer; export the model again", operand.name);
    return it->second;
  }
  const std::optional<double> number = get_literal_number(operand.item);
  if (!number) return std::nullopt;
  const auto* int_value = std::get_if<int64_t>(&operand.item);
  const Tensor constant =
      int_value != nullptr
          ? Tensor::from_ints({int_value, 1}, {})
          : Tensor::scalar(*number, std::holds_alternative<bool>(operand.item) ? DType::boolean : DType::f64);
  return functionaliser_.add_base(
      functionaliser_.add_value({.name = "literal", .type = constant.type(), .constant = constant}));
}

Lowering::Handles Lowering::resolve_operands(const Scope& scope, std::span<const FxArgument> inputs) {
  Handles handles;
  for (const FxArgument& fx_argument : inputs) {
    for (const Operand& operand : fx_argument.operands) handles.push_back(resolve_operand(scope, operand));
  }
  return handles;
}

std::vector<Argument> Lowering::resolve_arguments(const Scope& scope, const FxNode& fx_node, const TensorMeta* result) {
  std::vector<Argument> arguments;
  for (const FxArgument& fx_argument : fx_node.inputs) {
    if (fx_argument.graph) continue;
    Argument& argument = arguments.emplace_back(Argument{.name = fx_argument.name, .is_list = fx_argument.is_list});
    for (const Operand& operand : fx_argument.operands) {
      ArgumentValue& item = argument.items.emplace_back(operand.item);
      if (operand.complex_literal) {
        // The result's type leaves the promoted type unchanged, as a Python number does.
        const DType type = result != nullptr && result->is_complex ? result->type.value_or(DType::f32) : DType::f32;
        const Tensor constant = Tensor::from_floats(*operand.complex_literal, {2}, type);
        item = TensorId{functionaliser_.add_value({.name = "literal", .type = type, .constant = constant}), true};
        continue;
      }
      if (is_quantisation_parameter(fx_node, fx_argument) && get_literal_number(item)) item = NumberId();
      ValueId* id = find_value_id(item);
      if (const std::optional<Handle> handle = id == nullptr ? std::nullopt : resolve_operand(scope, operand))
        *id = functionaliser_.read_value(*handle);
      if (auto* tensor = std::get_if<TensorId>(&item)) tensor->is_complex = is_complex(scope.find_meta(operand.name));
    }
  }
  return arguments;
}

// Adds `node` to the graph, and registers each output as a base tensor with no aliases.
NodeId Lowering::emit_node(Scope& scope, const FxNode& fx_node, Node node) {
  node.name = fx_node.name;
  node.scope = fx_node.scope;
  node.source_line = fx_node.line;
  for (const Operand& output : fx_node.outputs) {
    node.outputs.push_back(output.name.empty()
                               ? kNoValue
                               : functionaliser_.add_value(make_value_info(output.name, scope.find_meta(output.name))));
    if (!output.name.empty()) scope.handles[output.name] = functionaliser_.add_base(node.outputs.back());
  }
  return functionaliser_.add_node(std::move(node));
}

void Lowering::lower_call(Scope& scope, const FxNode& fx_node) {
  const TensorMeta* result = fx_node.outputs.empty() ? nullptr : scope.find_meta(fx_node.outputs.front().name);
  std::vector<Argument> arguments = resolve_arguments(scope, fx_node, result);
  const Operand* first_operand = find_first_tensor(fx_node);
  std::optional<Handle> handle = first_operand == nullptr ? std::nullopt : resolve_operand(scope, *first_operand);
  const TensorMeta* input = first_operand == nullptr ? nullptr : scope.find_meta(first_operand->name);
  std::string unsupported_reason;
  if (handle && depends_on_strides(fx_node.target))
    unsupported_reason = permute_to_memory_order(fx_node, input, arguments.front(), *handle);
  for (const FxArgument& fx_argument : fx_node.inputs) {
    if (!fx_argument.unknown_kind.empty())
      unsupported_reason = fmt::format("an argument of the kind {} is not supported", fx_argument.unknown_kind);
  }
  if (scope.is_autocast_enabled) insert_autocasts(fx_node, make_node(fx_node.target, arguments), result, arguments);
  Node node = make_node(fx_node.target, arguments);
  if (has_complex_results(node) != is_complex(result))
    unsupported_reason = "this conversion between real and complex tensors is not supported";
  if (node.op != nullptr && !unsupported_reason.empty())
    node = {.op_type = node.op_type,
            .unsupported_reason = unsupported_reason,
            .attributes = node.attributes,
            .inputs = node.inputs};
  const bool is_first_input =
      handle && !node.inputs.empty() && node.inputs.front() == functionaliser_.read_value(*handle);
  const AliasEffect effect = get_alias_effect(fx_node, node, input, result);
  const NodeId id = emit_node(scope, fx_node, std::move(node));

  if (effect == AliasEffect::mutates_any) mark_inputs_mutated(scope, fx_node, id);
  if (effect == AliasEffect::returns_view_list) register_output_views(scope, fx_node, id);
  if (graph_.nodes[id].op != nullptr && get_running_statistics_mode(fx_node) != RunningStatisticsMode::none)
    update_running_statistics(scope, fx_node, input, id);
  for (size_t index = 0; handle && index < fx_node.outputs.size(); ++index) {
    const std::string& name = fx_node.outputs[index].name;
    if (name.empty()) continue;
    if (effect == AliasEffect::returns_view && is_first_input)
      scope.handles[name] = functionaliser_.add_view(*handle, id, index);
    if (effect == AliasEffect::mutates_first && index == 0) {
      functionaliser_.write_value(*handle, graph_.nodes[id].outputs.front(), id);
      scope.handles[name] = *handle;
    }
  }
}

void Lowering::register_output_views(Scope& scope, const FxNode& fx_node, NodeId id) {
  const Handles base_handles = resolve_operands(scope, fx_node.inputs);
  for (size_t index = 0;
       index < std::min({base_handles.size(), fx_node.outputs.size(), graph_.nodes[id].inputs.size()}); ++index) {
    const std::optional<Handle> handle = base_handles[index];
    if (handle && !fx_node.outputs[index].name.empty())
      scope.handles[fx_node.outputs[index].name] = functionaliser_.add_view(*handle, id, index, index);
  }
}

// Adds nodes that compute the updated running statistics. They are executed only if their outputs are used.
void Lowering::update_running_statistics(const Scope& scope, const FxNode& fx_node, const TensorMeta* input,
                                         NodeId norm_node) {
  const auto get_operand = [&](std::string_view name) {
    const auto fx_argument = std::ranges::find(fx_node.inputs, name, &FxArgument::name);
    return fx_argument == fx_node.inputs.end() || fx_argument->operands.empty() ? Operand()
                                                                                : fx_argument->operands.front();
  };
  const auto emit_call = [&](std::string_view target, const std::vector<Argument>& arguments, ValueInfo result = {}) {
    return ArgumentValue(
        TensorId{functionaliser_.add_call(target, arguments, get_node_metadata(fx_node), std::move(result))});
  };
  for (const bool is_mean : {true, false}) {
    const Operand running_statistic = get_operand(is_mean ? "running_mean" : "running_var");
    const std::optional<Handle> handle = resolve_operand(scope, running_statistic);
    if (!handle) continue;
    const std::optional<Handle> input_handle = resolve_operand(scope, get_operand("input"));
    if (!input_handle || input == nullptr || input->sizes.size() < 2)
      fail("{} \"{}\": the input must have a channel axis; export the model again", fx_node.target, fx_node.name);
    const bool is_per_instance = !is_mean && get_running_statistics_mode(fx_node) == RunningStatisticsMode::instances;
    Argument axes{.name = "dim", .is_list = true};
    if (!is_per_instance) axes.items.emplace_back(int64_t{0});
    for (int64_t axis = 2; axis < std::ssize(input->sizes); ++axis) axes.items.emplace_back(axis);

    const ArgumentValue previous = TensorId{functionaliser_.read_value(*handle)};
    const ArgumentValue x =
        emit_call("aten.type_as.default",
                  {{"self", {TensorId{functionaliser_.read_value(*input_handle)}}}, {"other", {previous}}});
    ArgumentValue batch_statistic = emit_call(is_mean ? "aten.mean.dim" : "aten.var.correction", {{"self", {x}}, axes});
    if (is_per_instance)
      batch_statistic = emit_call("aten.mean.dim", {{"self", {batch_statistic}}, {"dim", {int64_t{0}}, true}});
    const ArgumentValue updated_statistic =
        emit_call("aten.lerp.Scalar",
                  {{"self", {previous}}, {"end", {batch_statistic}}, {"weight", {get_operand("momentum").item}}},
                  make_value_info(running_statistic.name, scope.find_meta(running_statistic.name)));
    functionaliser_.write_value(*handle, std::get<TensorId>(updated_statistic).id, norm_node);
  }
}

// Returns an empty string on success, or the reason why the node is unsupported.
std::string Lowering::permute_to_memory_order(const FxNode& fx_node, const TensorMeta* meta, Argument& argument,
                                              Handle& handle) {
  const std::optional<Shape> order = meta == nullptr ? std::nullopt : find_memory_order(*meta);
  if (order && std::ranges::is_sorted(*order)) return {};
  if (!order || fx_node.target != "aten.as_strided.default")
    return "the operator depends on the memory layout of its input, which is not contiguous";
  const std::vector<Argument> arguments{{"self", argument.items}, {"dims", {order->begin(), order->end()}, true}};
  argument.items = {TensorId{functionaliser_.add_call("aten.permute.default", arguments, get_node_metadata(fx_node),
                                                      {.name = fx_node.name + "/step"})}};
  handle = functionaliser_.add_view(handle, static_cast<NodeId>(graph_.nodes.size() - 1), 0);
  return {};
}

// The archive omits autocast's casts, but records each result type. Inputs are cast to that type for contractions,
// and for any operator whose result type differs from all of its input types.
void Lowering::insert_autocasts(const FxNode& fx_node, const Node& node, const TensorMeta* result,
                                std::vector<Argument>& arguments) {
  if (result == nullptr || !result->type || !is_float(*result->type) || node.has_trait(kAlias | kDataMovement)) return;
  const DType type = *result->type;
  const auto get_value_type = [&](ValueId id) { return graph_.values[id].type.value_or(DType::i64); };
  if (!node.has_trait(kContraction) && std::ranges::count(node.inputs, type, get_value_type) > 0) return;
  for (Argument& argument : arguments) {
    for (ArgumentValue& item : argument.items) {
      auto* tensor = std::get_if<TensorId>(&item);
      if (tensor == nullptr || tensor->is_complex || !is_float(get_value_type(tensor->id)) ||
          get_value_type(tensor->id) == type)
        continue;
      const std::vector<Argument> cast_arguments{{"self", {item}},
                                                 {"dtype", {fmt::format("torch.{}", get_dtype_name(type))}}};
      tensor->id = functionaliser_.add_call(
          "aten._to_copy.default", cast_arguments,
          {.name = fx_node.name + "/autocast", .scope = fx_node.scope, .source_line = fx_node.line},
          {fx_node.name + "/autocast", type, graph_.values[tensor->id].shape});
    }
  }
}

void Lowering::mark_inputs_mutated(const Scope& scope, const FxNode& fx_node, NodeId id) {
  for (const FxArgument& fx_argument : fx_node.inputs) {
    for (const Operand& operand : fx_argument.operands) {
      const std::optional<Handle> handle =
          std::holds_alternative<TensorId>(operand.item) ? resolve_operand(scope, operand) : std::nullopt;
      if (!handle) continue;
      const ValueId mutated_value =
          functionaliser_.add_value(make_value_info(operand.name, scope.find_meta(operand.name)));
      graph_.nodes[id].outputs.push_back(mutated_value);
      functionaliser_.write_value(*handle, mutated_value, id);
    }
  }
}

// Inlines a subgraph that runs exactly once. Returns false if `fx_node` is not such a wrapper.
bool Lowering::try_inline_subgraph(Scope& scope, const FxNode& fx_node) {
  const bool is_autocast = fx_node.target == "higher_order.wrap_with_autocast";
  const bool is_invoke_subgraph = fx_node.target == "higher_order.invoke_subgraph";
  if (!is_autocast && !is_invoke_subgraph && fx_node.target != "higher_order.wrap_with_set_grad_enabled") return false;
  const size_t graph_index = is_autocast ? 4 : is_invoke_subgraph ? 0 : 1;
  const size_t first_operand = graph_index + (is_invoke_subgraph ? 2 : 1);
  if (fx_node.inputs.size() < first_operand || !fx_node.inputs[graph_index].graph) return false;
  const Handles results = lower_body(*fx_node.inputs[graph_index].graph,
                                     resolve_operands(scope, std::span(fx_node.inputs).subspan(first_operand)),
                                     is_autocast ? is_literal_true(fx_node.inputs[2]) : scope.is_autocast_enabled);
  for (size_t index = 0; index < std::min(results.size(), fx_node.outputs.size()); ++index) {
    if (const std::optional<Handle> handle = results[index]) scope.handles[fx_node.outputs[index].name] = *handle;
  }
  return true;
}

bool Lowering::try_lower_control_flow(Scope& scope, const FxNode& fx_node) {
  const std::span<const Operator> operators = get_control_operators();
  const auto op = std::ranges::find(operators, fx_node.target, &Operator::name);
  const bool is_map = fx_node.target == "higher_order.map_impl";
  if (op == operators.end() || fx_node.inputs.size() != (is_map ? 3 : 4) || scope.is_autocast_enabled) return false;
  Node node{.op_type = fx_node.target, .op = &*op, .traits = op->traits};
  for (const std::optional<Handle>& handle : resolve_operands(scope, fx_node.inputs)) {
    if (!handle) return false;
    node.inputs.push_back(functionaliser_.read_value(*handle));
  }
  const size_t input_count = node.inputs.size();
  const size_t capture_count = fx_node.inputs.back().operands.size();
  node.capture_count = static_cast<int>(capture_count);
  const auto lower_argument = [&](size_t graph_index, size_t graph_input_count) {
    return lower_subgraph(fx_node, fx_node.inputs[graph_index], graph_input_count);
  };
  if (node.has_trait(kConditional)) {
    node.attributes = {{"then_branch", lower_argument(1, capture_count)},
                       {"else_branch", lower_argument(2, capture_count)}};
  } else if (fx_node.target == "higher_order.while_loop") {
    node.attributes = {{"test", lower_argument(0, input_count)}, {"body", lower_argument(1, input_count)}};
  } else {
    node.attributes = {{"body", lower_argument(0, input_count)},
                       {"carried", is_map ? 0 : std::ssize(fx_node.inputs[1].operands)}};
  }
  emit_node(scope, fx_node, std::move(node));
  return true;
}

std::shared_ptr<const Graph> Lowering::lower_subgraph(const FxNode& fx_node, const FxArgument& fx_argument,
                                                      size_t input_count) {
  if (!fx_argument.graph || fx_argument.graph->inputs.size() != input_count)
    fail("{} \"{}\" requires a subgraph with {} inputs; export the model again", fx_node.target, fx_node.name,
         input_count);
  auto graph = std::make_shared<Graph>(graph_.copy_metadata());
  Lowering nested_lowering(*graph, names_);
  const Scope scope{*fx_argument.graph};
  for (const Operand& input : scope.fx_graph.inputs)
    graph->inputs.push_back(
        nested_lowering.functionaliser_.add_value(make_value_info(input.name, scope.find_meta(input.name))));
  graph->outputs = nested_lowering.lower_graph(scope.fx_graph, graph->inputs);
  if (std::ranges::count(graph->outputs, kNoValue) > 0)
    fail("{} \"{}\": a subgraph that returns None is not supported", fx_node.target, fx_node.name);
  finalise_graph(*graph);
  return graph;
}

}  // namespace tensorblame::aten
