#include "executor/executor.h"

#include <algorithm>
#include <new>

#include "graph/dependence.h"
#include "support/error_context.h"
#include "support/fail.h"
#include "support/interrupt.h"

namespace tensorblame {
namespace {

// Returns the file's node order, except that nodes that depend only on constants are deferred until their first
// consumer. Otherwise all widened weights would be in memory at once.
std::vector<NodeId> build_schedule(const Graph& graph, std::vector<bool> is_pending,
                                   const std::vector<ValueId>& requested_values) {
  const std::vector<ValueCategory> categories = categorise_values(graph);
  std::vector<NodeId> order;
  std::vector<NodeId> stack;
  const auto get_pending_producer = [&](ValueId id) {
    const NodeId producer = id == kNoValue ? kNoNode : graph.values[id].producer;
    return producer != kNoNode && is_pending[producer] ? producer : kNoNode;
  };
  const auto add_with_inputs = [&](NodeId root) {
    for (stack = {root}; !stack.empty();) {
      const NodeId id = stack.back();
      const size_t previous_size = stack.size();
      for (const ValueId input : graph.nodes[id].inputs) {
        if (is_pending[id] && get_pending_producer(input) != kNoNode) stack.push_back(get_pending_producer(input));
      }
      if (stack.size() > previous_size) continue;
      stack.pop_back();
      if (is_pending[id]) order.push_back(id);
      is_pending[id] = false;
    }
  };
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const auto is_input_dependent = [&](ValueId output) {
      return output != kNoValue && categories[output] > ValueCategory::weight;
    };
    if (is_pending[id] && std::ranges::any_of(graph.nodes[id].outputs, is_input_dependent)) add_with_inputs(id);
  }
  for (const ValueId id : requested_values) {
    if (get_pending_producer(id) != kNoNode) add_with_inputs(get_pending_producer(id));
  }
  return order;
}

bool has_declared_shape(const Tensor& tensor, const std::vector<Dimension>& dimensions) {
  return std::ranges::equal(tensor.shape(), dimensions, [](int64_t size, const Dimension& dimension) {
    return dimension.size < 0 || dimension.size == size;
  });
}

// Throws Unsupported if the inputs of `node` have their declared shapes and an output does not: the operator's
// implementation then differs from the one that wrote the file, and its result is no evidence of a defect.
void verify_output_shapes(const Graph& graph, const Node& node, std::span<const Value> inputs,
                          std::span<const Value> outputs) {
  for (size_t index = 0; index < std::min(inputs.size(), node.inputs.size()); ++index) {
    if (node.inputs[index] == kNoValue) continue;
    const auto& dimensions = graph.values[node.inputs[index]].shape;
    if (!dimensions || !inputs[index].tensor || !has_declared_shape(inputs[index].tensor, *dimensions)) return;
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& output = outputs[index].tensor;
    if (!output) continue;
    const ValueInfo& value = graph.values[node.outputs[index]];
    if (!value.shape || has_declared_shape(output, *value.shape)) continue;
    Shape declared_shape;
    for (const Dimension& dimension : *value.shape) declared_shape.push_back(dimension.size);
    fail<Unsupported>("the computed shape {} of \"{}\" differs from its declared shape {}; convert the model again",
                      to_string(output.shape()), value.name, to_string(declared_shape));
  }
}

}  // namespace

std::vector<Value> run_node(const Graph& graph, const Node& node, std::span<const Value> inputs,
                            const PrecisionConfig& precision, NodeLog& log) {
  throw_if_interrupted();
  try {
    if (node.op == nullptr) throw Unsupported(node.unsupported_reason);
    OperatorContext context(node, inputs, precision, log);
    node.op->run(context);
    for (const Value& input : inputs) {
      if (input.tensor) input.tensor.buffer()->release_pages();
    }
    std::vector<Value> outputs = context.finalise_outputs();
    if (graph.has_binding_shapes) verify_output_shapes(graph, node, inputs, outputs);
    return outputs;
  } catch (const UnsupportedAttribute& error) {
    throw ErrorWithContext(format_node_label(graph, node), error);
  } catch (const Unsupported& error) {
    throw ErrorWithContext(format_node_label(graph, node), error);
  } catch (const Error& error) {
    throw ErrorWithContext(format_node_label(graph, node), error);
  } catch (const std::bad_alloc&) {
    throw ErrorWithContext(format_node_label(graph, node), Error("out of memory; try smaller inputs"));
  }
}

PrecisionPolicy make_exact_policy(const Graph& graph) {
  return [uses_float32 = find_index_computation_nodes(graph)](NodeId id) {
    return PrecisionConfig{.mode = uses_float32[id] ? PrecisionConfig::Mode::float32 : PrecisionConfig::Mode::exact};
  };
}

PrecisionPolicy make_declared_policy() {
  return [](NodeId) { return PrecisionConfig{.mode = PrecisionConfig::Mode::declared}; };
}

GraphExecution::GraphExecution(const Graph& graph, const KnownValues& known_values,
                               const std::vector<ValueId>& requested_values, RunOptions options)
    : graph_(graph),
      options_(std::move(options)),
      values_(graph.values.size()),
      is_ready_(graph.values.size()),
      consumer_counts_(graph.values.size()) {
  for (const auto& [id, value] : known_values) is_ready_[id] = true;
  schedule_ = build_schedule(graph, find_required_nodes(graph, requested_values, is_ready_), requested_values);
  for (const ValueId id : requested_values) ++consumer_counts_[id];
  for (const NodeId id : schedule_) {
    for (const ValueId input : graph.nodes[id].inputs) {
      if (input != kNoValue) ++consumer_counts_[input];
    }
  }
  for (size_t id = 0; id < graph.values.size(); ++id) {
    if (!graph.values[id].constant) continue;
    values_[id] = graph.values[id].constant;
    is_ready_[id] = true;
  }
  for (const auto& [id, value] : known_values) {
    if (consumer_counts_[id] > 0) values_[id] = value;
  }
}

Value GraphExecution::take_value(ValueId id) {
  while (!is_ready_[id]) {
    if (next_index_ == schedule_.size())
      fail("{}: no value was provided for \"{}\"", graph_.source, graph_.values[id].name);
    run_next_node();
  }
  Value value = values_[id];
  release_value(id);
  return value;
}

void GraphExecution::release_value(ValueId id) {
  if (id != kNoValue && --consumer_counts_[id] == 0) values_[id] = {};
}

void GraphExecution::run_next_node() {
  const NodeId id = schedule_[next_index_++];
  const Node& node = graph_.nodes[id];
  std::vector<Value> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) {
    inputs.push_back(input == kNoValue ? Value() : values_[input]);
    release_value(input);
  }
  if (options_.on_node_started) options_.on_node_started(id, inputs);
  NodeLog log{.record_attributes = options_.record_attributes};
  std::vector<Value> outputs = run_node(graph_, node, inputs, options_.precision_policy(id), log);
  if (options_.on_node_finished) options_.on_node_finished(id, outputs, log);
  for (size_t index = 0; index < outputs.size(); ++index) {
    const ValueId output = node.outputs[index];
    if (output == kNoValue || is_ready_[output]) continue;
    is_ready_[output] = true;
    if (consumer_counts_[output] > 0) values_[output] = std::move(outputs[index]);
  }
}

KnownValues bind_inputs(const Graph& graph, std::span<const Value> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    fail("{}: the graph takes {} inputs, but received {}", graph.source, graph.inputs.size(), inputs.size());
  }
  KnownValues known_values;
  for (size_t index = 0; index < inputs.size(); ++index) known_values.emplace_back(graph.inputs[index], inputs[index]);
  return known_values;
}

std::vector<Value> run_graph(const Graph& graph, const KnownValues& known_values, const RunOptions& options) {
  GraphExecution execution(graph, known_values, graph.outputs, options);
  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueId id : graph.outputs) outputs.push_back(execution.take_value(id));
  return outputs;
}

}  // namespace tensorblame
