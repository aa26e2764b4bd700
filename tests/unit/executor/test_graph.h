#pragma once

#include <string>
#include <vector>

#include "executor/operator_context.h"
#include "kernels/elementwise.h"

namespace tensorblame {

inline constexpr Operator kIncrement = {"Increment",
                                        [](OperatorContext& context) { context.set_output(context.input(0) + 1.0); }};
inline constexpr Operator kSum = {
    "Sum", [](OperatorContext& context) { context.set_output(context.input(0) + context.input(1)); }};

struct NodeSpec {
  std::string output;  // also the node's name
  const Operator* op;
  std::vector<std::string> inputs;
  std::vector<Attribute> attributes;
};

// Returns an unlinked graph whose only input is "x".
inline Graph build_test_graph(const std::vector<NodeSpec>& nodes, const std::vector<std::string>& outputs) {
  Graph graph{.source = "test_graph"};
  const auto get_or_add_value = [&](const std::string& name) {
    const ValueId id = graph.find_value(name);
    return id == kNoValue ? graph.add_value({.name = name}) : id;
  };
  graph.inputs = {get_or_add_value("x")};
  for (const NodeSpec& spec : nodes) {
    Node node{.name = spec.output, .op_type = std::string(spec.op->name), .op = spec.op, .attributes = spec.attributes};
    for (const std::string& input : spec.inputs) node.inputs.push_back(get_or_add_value(input));
    node.outputs = {get_or_add_value(spec.output)};
    graph.nodes.push_back(node);
  }
  for (const std::string& output : outputs) graph.outputs.push_back(get_or_add_value(output));
  return graph;
}

}  // namespace tensorblame
