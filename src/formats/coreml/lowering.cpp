#include "formats/coreml/lowering.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "formats/distributions.h"
#include "formats/unique_names.h"
#include "kernels/convert.h"
#include "support/fail.h"

namespace tensorblame::coreml {
namespace {

constexpr int64_t kMaxAttributeElementCount = 4096;

struct LoweringContext {
  const std::string& file;
  int version;
  BlobReader& blob_reader;
  bool has_missing_types;
};

// An Error whose message already names the file and the statement.
class LocatedError : public Error {
 public:
  using Error::Error;
};

std::vector<std::string_view> split_on_spaces(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    tokens.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(tokens.back().size() + 1, text.size()));
  }
  return tokens;
}

const OperatorDefinition* find_definition(std::string_view op_type, int version) {
  for (const OperatorDefinition& definition : get_control_operators()) {
    if (definition.op.name == op_type) return &definition;
  }
  return find_operator(op_type, version);
}

ValueInfo make_value_info(const std::string& name, const Type& type) {
  ValueInfo value{.name = name};
  if (type.element_type != nullptr) value.type = type.element_type->storage_dtype;
  if (type.shape) {
    value.shape.emplace();
    for (const int64_t size : *type.shape) value.shape->push_back({.size = size});
  }
  return value;
}

// Schedules each node that is the only consumer of a producer directly after that producer. Attention that is split by
// head is stored in breadth-first order, in which the scores of all heads would be in memory at once.
void schedule_chains_depth_first(Graph& graph) {
  std::vector<bool> is_scheduled(graph.nodes.size());
  const auto is_ready = [&](ValueId id) {
    return id == kNoValue || graph.values[id].producer == kNoNode || is_scheduled[graph.values[id].producer];
  };
  const auto has_ready_producer = [&](ValueId id) {
    return is_ready(id) || std::ranges::all_of(graph.nodes[graph.values[id].producer].inputs, is_ready);
  };
  std::vector<Node> scheduled_nodes;
  scheduled_nodes.reserve(graph.nodes.size());
  const auto schedule_node = [&](size_t id) {
    is_scheduled[id] = true;
    scheduled_nodes.push_back(std::move(graph.nodes[id]));
  };
  for (size_t start_index = 0; start_index < graph.nodes.size(); ++start_index) {
    for (size_t id = start_index;
         !is_scheduled[id] && std::ranges::all_of(graph.nodes[id].inputs, has_ready_producer);) {
      for (const ValueId input : graph.nodes[id].inputs) {
        if (!is_ready(input)) schedule_node(graph.values[input].producer);
      }
      schedule_node(id);
      const std::vector<ValueId>& outputs = scheduled_nodes.back().outputs;
      if (outputs.size() == 1 && graph.values[outputs[0]].consumers.size() == 1) {
        id = graph.values[outputs[0]].consumers[0];
      }
    }
  }
  graph.nodes = std::move(scheduled_nodes);
  graph.link_nodes();
}

// Builds the graph of one block.
class BlockGraphBuilder {
 public:
  BlockGraphBuilder(LoweringContext& context, BlockGraphBuilder* parent) : context_(context), parent_(parent) {
    graph_.source = context.file;
    graph_.has_ordered_outputs = false;  // a prediction is a dictionary
    graph_.has_binding_shapes = true;
  }

  void lower_block(const Block& block) {
    for (const Variable& input : block.inputs) graph_.inputs.push_back(define_variable(input));
    for (const Statement& statement : block.statements) {
      run_with_error_location(statement, [&] { lower_statement(statement); });
    }
    for (const std::string& output : block.outputs) {
      if (!class_label_outputs_.contains(output)) graph_.outputs.push_back(resolve_value(output));
    }
    for (const Variable& input : block.inputs) {
      const ValueId final_value = bindings_.at(input.name).id;
      if (final_value >= std::ssize(block.inputs)) graph_.outputs.push_back(final_value);
    }
  }

  Graph finalise_graph() {
    std::vector<std::string*> names;
    names.reserve(graph_.values.size());
    for (ValueInfo& value : graph_.values) names.push_back(&value.name);
    deduplicate_names(names);
    for (Node& node : graph_.nodes) {
      if (!node.outputs.empty()) node.name = graph_.values[node.outputs.front()].name;
    }
    graph_.link_nodes();
    schedule_chains_depth_first(graph_);
    return std::move(graph_);
  }

 private:
  // A constant is assigned a `ValueId` only when it is used as an input, since most constants become attributes.
  struct Binding {
    ValueId id = kNoValue;
    const Literal* literal = nullptr;
    bool is_state = false;
  };

  template <class Action>
  void run_with_error_location(const Statement& statement, const Action& action) {
    try {
      action();
    } catch (const LocatedError&) {
      throw;
    } catch (const Error& error) {
      throw LocatedError(fmt::format("{}{}: {} \"{}\": {}", context_.file,
                                     statement.line > 0 ? fmt::format(":{}", statement.line) : "", statement.op_type,
                                     statement.results.empty() ? "" : statement.results.front().name, error.what()));
    }
  }

  void bind_name(const std::string& name, Binding binding) {
    if (!bindings_.emplace(name, binding).second) fail("\"{}\" is defined twice; convert the model again", name);
  }

  ValueId define_variable(const Variable& variable) {
    const ValueId id = graph_.add_value(make_value_info(variable.name, variable.type));
    bind_name(variable.name, {.id = id, .is_state = variable.type.is_state});
    return id;
  }

  const Literal* find_literal(const Operand& operand) const {
    if (operand.literal) return operand.literal.get();
    for (const BlockGraphBuilder* scope = this; scope != nullptr; scope = scope->parent_) {
      const auto entry_it = scope->bindings_.find(operand.variable);
      if (entry_it != scope->bindings_.end()) return entry_it->second.literal;
    }
    return nullptr;
  }

  Tensor load_literal_tensor(const Literal& literal) const {
    if (context_.has_missing_types) return Tensor::scalar(0);
    return literal.blob ? context_.blob_reader.read_tensor(literal.type, *literal.blob) : literal.tensor;
  }

  ValueId add_constant(const std::string& name, const Literal& literal) {
    ValueInfo value = make_value_info(name, literal.type);
    value.constant = load_literal_tensor(literal);
    const bool is_numeric_tensor = static_cast<bool>(value.constant);
    const ValueId id = graph_.add_value(std::move(value));
    if (!is_numeric_tensor) {
      graph_.nodes.push_back(
          {.op_type = "const", .unsupported_reason = "it is not a tensor of numbers", .outputs = {id}});
    }
    return id;
  }

  ValueId resolve_value(const std::string& name) {
    if (const auto entry_it = bindings_.find(name); entry_it != bindings_.end()) {
      Binding& binding = entry_it->second;
      if (binding.id == kNoValue) binding.id = add_constant(name, *binding.literal);
      return binding.id;
    }
    if (parent_ == nullptr) fail("undefined variable \"{}\"; convert the model again", name);
    return capture_value(parent_->resolve_value(name));
  }

  ValueId capture_value(ValueId outer_id) {
    const auto [entry, is_new] = captures_.try_emplace(outer_id, static_cast<ValueId>(graph_.values.size()));
    if (is_new) graph_.add_value({.name = parent_->graph_.values[outer_id].name});
    return entry->second;
  }

  void add_inputs(Node& node, std::string_view parameter, const std::vector<Operand>& operands) {
    for (const Operand& operand : operands) {
      node.inputs.push_back(operand.literal ? add_constant(fmt::format("{}/{}", node.name, parameter), *operand.literal)
                                            : resolve_value(operand.variable));
    }
  }

  static const Operand& get_single_operand(const Statement& statement, std::string_view parameter) {
    const auto entry_it = statement.arguments.find(parameter);
    if (entry_it == statement.arguments.end() || entry_it->second.size() != 1) {
      fail("parameter \"{}\" must have exactly one value; convert the model again", parameter);
    }
    return entry_it->second.front();
  }

  // Returns the attribute for a tuple of integers or bools, or nullopt if `operands` has any other element.
  std::optional<Attribute> make_tuple_attribute(const std::string& name, const std::vector<Operand>& operands) const {
    std::vector<int64_t> values;
    for (const Operand& operand : operands) {
      const std::optional<Attribute> item = make_attribute(name, {operand});
      if (!item || !std::holds_alternative<int64_t>(item->value)) return std::nullopt;
      values.push_back(std::get<int64_t>(item->value));
    }
    return Attribute{name, std::move(values)};
  }

  std::optional<Attribute> make_attribute(const std::string& name, const std::vector<Operand>& operands) const {
    if (operands.size() > 1) return make_tuple_attribute(name, operands);
    const Literal* literal = operands.size() == 1 ? find_literal(operands.front()) : nullptr;
    if (literal == nullptr) return std::nullopt;
    const bool is_scalar = literal->type.shape && literal->type.shape->empty();
    const auto to_attribute = [&](auto values) {
      return is_scalar && values.size() == 1 ? Attribute{name, values.front()} : Attribute{name, std::move(values)};
    };
    if (literal->strings) return to_attribute(*literal->strings);
    const Tensor tensor = load_literal_tensor(*literal);
    if (!tensor || tensor.count() > kMaxAttributeElementCount) return std::nullopt;
    return is_float(tensor.type()) ? to_attribute(to_floats(tensor)) : to_attribute(to_ints(tensor));
  }

  void add_arguments(Node& node, const Statement& statement, const OperatorDefinition* definition) {
    std::vector<std::string_view> parameters = split_on_spaces(definition != nullptr ? definition->inputs : "");
    for (std::string_view& parameter : parameters) {
      const bool is_tuple = parameter.ends_with("...");
      if (is_tuple) parameter.remove_suffix(3);
      const auto entry_it = statement.arguments.find(parameter);
      if (entry_it == statement.arguments.end()) {
        node.inputs.push_back(kNoValue);
        continue;
      }
      if (!is_tuple) get_single_operand(statement, parameter);
      add_inputs(node, parameter, entry_it->second);
    }
    while (!node.inputs.empty() && node.inputs.back() == kNoValue) node.inputs.pop_back();
    for (const auto& [name, operands] : statement.arguments) {
      if (std::ranges::count(parameters, name) > 0) continue;
      if (node.op_type == "make_list" && name == "elem_shape") continue;  // only declares sizes and symbols
      if (std::optional<Attribute> attribute = make_attribute(name, operands)) {
        node.attributes.push_back(*std::move(attribute));
        continue;
      }
      add_inputs(node, name, operands);  // an unsupported node keeps its dataflow edges
      if (node.unsupported_reason.empty())
        node.unsupported_reason = fmt::format("\"{}\" must be a small constant", name);
    }
  }

  void add_blocks(Node& node, const Statement& statement) {
    if (statement.blocks.empty()) return;
    if (statement.blocks.size() != 2)
      fail("expected 2 blocks, got {}; convert the model again", statement.blocks.size());
    BlockGraphBuilder block_builders[] = {{context_, this}, {context_, this}};
    std::set<ValueId> captured_values;
    for (size_t index = 0; index < 2; ++index) {
      block_builders[index].lower_block(statement.blocks[index]);
      for (const auto& entry : block_builders[index].captures_) captured_values.insert(entry.first);
    }
    node.inputs.insert(node.inputs.end(), captured_values.begin(), captured_values.end());
    node.capture_count = static_cast<int>(captured_values.size());
    const bool is_conditional = statement.op_type == "cond";
    const char* const names[] = {is_conditional ? "then_branch" : "test", is_conditional ? "else_branch" : "body"};
    for (size_t index = 0; index < 2; ++index) {
      BlockGraphBuilder& block_builder = block_builders[index];
      for (const ValueId id : captured_values) block_builder.graph_.inputs.push_back(block_builder.capture_value(id));
      auto subgraph = std::make_shared<Graph>(block_builder.finalise_graph());
      subgraph->source = names[index];  // errors propagate through the outer node, which adds the file name
      node.attributes.push_back({names[index], std::move(subgraph)});
    }
  }

  // Adds an output for the updated state, and rebinds the state so that later reads use it.
  void add_written_state(Node& node, const Statement& statement) {
    const std::string& name = get_single_operand(statement, "input").variable;
    if (parent_ != nullptr) fail("writing a state inside a cond or a while_loop is not supported");
    const auto state = bindings_.find(name);
    if (state == bindings_.end() || !state->second.is_state)
      fail("\"{}\" is not a state; convert the model again", name);
    ValueInfo updated_state = graph_.values[state->second.id];
    updated_state.name = name + "_updated";
    if (state->second.id >= std::ssize(graph_.inputs)) graph_.values[state->second.id].name = name + "_written";
    state->second.id = graph_.add_value(std::move(updated_state));
    node.outputs.push_back(state->second.id);
  }

  void assign_operator(Node& node, const OperatorDefinition& definition) const {
    const std::optional<DType> type = node.outputs.empty() ? std::nullopt : graph_.values[node.outputs.front()].type;
    node.op = &definition.op;
    node.traits = definition.op.traits;
    if (!type) return;
    if (definition.needs_result_type) node.attributes.push_back({"result_type", static_cast<int64_t>(*type)});
    if (node.op_type == "cast" && !is_float(*type)) node.traits |= kDiscontinuous;
  }

  void lower_statement(const Statement& statement) {
    if (statement.op_type == "const") {
      const Literal* literal = find_literal(get_single_operand(statement, "val"));
      if (literal == nullptr || statement.results.size() != 1)
        fail("expected one literal and one result; convert the model again");
      return bind_name(statement.results.front().name, {.literal = literal});
    }
    // As in a compiled model, the graph of a classifier outputs only the probabilities.
    if (statement.op_type == "classify" && parent_ == nullptr && statement.results.size() == 2) {
      class_label_outputs_.insert(statement.results.front().name);
      return bind_name(statement.results.back().name,
                       {.id = resolve_value(get_single_operand(statement, "probabilities").variable)});
    }
    Node node{.name = statement.results.empty() ? statement.op_type : statement.results.front().name,
              .op_type = statement.op_type};
    const OperatorDefinition* definition = find_definition(statement.op_type, context_.version);
    if (definition == nullptr) node.unsupported_reason = "the operator is not supported";
    if (context_.version > kMaxSupportedVersion) {
      node.unsupported_reason = fmt::format("the operators of iOS {} are not supported", context_.version);
    }
    add_arguments(node, statement, definition);
    add_blocks(node, statement);
    for (const Variable& result : statement.results) node.outputs.push_back(define_variable(result));
    // coremltools declares one crop of each image, even if each box selects a single image.
    if (statement.op_type == "crop_resize" && context_.version < 17 && !node.outputs.empty())
      graph_.values[node.outputs.front()].shape.reset();
    if (statement.op_type == "write_state") add_written_state(node, statement);
    if (definition != nullptr && node.unsupported_reason.empty()) assign_operator(node, *definition);
    graph_.nodes.push_back(std::move(node));
  }

  LoweringContext& context_;
  BlockGraphBuilder* parent_;
  Graph graph_;
  std::unordered_map<std::string, Binding> bindings_;
  std::unordered_map<ValueId, ValueId> captures_;  // parent value to local value
  std::set<std::string> class_label_outputs_;      // outputs that hold a class label
};

}  // namespace

Graph lower_function(const Function& function, const std::string& file, BlobReader& blob_reader,
                     bool has_missing_types) {
  LoweringContext context{file, function.version > 0 ? function.version : kMaxSupportedVersion, blob_reader,
                          has_missing_types};
  BlockGraphBuilder builder(context, nullptr);
  try {
    if (function.body.outputs.empty()) fail("it has no outputs; convert the model again");
    builder.lower_block(function.body);
  } catch (const LocatedError&) {
    throw;
  } catch (const Error& error) {
    fail("{}: the function \"{}\": {}", file, function.name, error.what());
  }
  Graph graph = builder.finalise_graph();
  assign_random_streams(graph);
  return graph;
}

}  // namespace tensorblame::coreml
