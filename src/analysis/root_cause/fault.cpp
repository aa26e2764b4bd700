#include "analysis/root_cause/fault.h"

#include <algorithm>
#include <set>

#include "graph/generation.h"

namespace tensorblame {
namespace {

void run_adapter(OperatorContext& context) {
  LayoutTransform layout{.from = context.get_attribute<Shape>("from"),
                         .to = context.get_attribute<Shape>("to"),
                         .axes = context.get_attribute<Shape>("axes"),
                         .scale = context.get_attribute<double>("scale"),
                         .offset = context.get_attribute<double>("offset"),
                         .interleaving_period = context.get_attribute<int64_t>("interleaving_period"),
                         .separates_halves = context.get_bool_attribute("separates_halves")};
  if (const auto part = context.get_attribute<Shape>("part"); !part.empty()) layout.slice = {part[0], part[1], part[2]};
  const auto type = static_cast<DType>(context.get_attribute<int64_t>("type"));
  const Value& input = context.input_value(0);
  // An uncorrected upstream fault may have changed the shape.
  const bool has_expected_shape = input.tensor && input.tensor.shape() == layout.from;
  context.set_output(has_expected_shape ? Value(layout.apply(input.tensor).with_type(type)) : input);
}

constexpr Operator kAdapter = {"Adapter", run_adapter, kAlias};

Node make_adapter_node(const ReplacementSubgraph::Port& port, ValueId input, ValueId output) {
  const std::optional<LayoutTransform::AxisSlice>& part = port.layout.slice;
  return {.name = "adapter",
          .op_type = std::string(kAdapter.name),
          .op = &kAdapter,
          .traits = kAdapter.traits,
          .attributes = {{"from", port.layout.from},
                         {"to", port.layout.to},
                         {"axes", port.layout.axes},
                         {"scale", port.layout.scale},
                         {"offset", port.layout.offset},
                         {"interleaving_period", port.layout.interleaving_period},
                         {"separates_halves", static_cast<int64_t>(port.layout.separates_halves)},
                         {"part", part ? Shape{part->axis, part->start, part->length} : Shape()},
                         {"type", static_cast<int64_t>(port.type)}},
          .inputs = {input},
          .outputs = {output}};
}

// Returns true if `id` depends on `source`. Nodes are topologically sorted, so only nodes between the two are visited.
bool is_descendant_value(const Graph& graph, ValueId source, ValueId id) {
  const NodeId target_producer = graph.values[id].producer;
  std::set<NodeId> consumers(graph.values[source].consumers.begin(), graph.values[source].consumers.end());
  while (!consumers.empty() && *consumers.begin() < target_producer) {
    for (const ValueId output : graph.nodes[consumers.extract(consumers.begin()).value()].outputs) {
      if (output != kNoValue)
        consumers.insert(graph.values[output].consumers.begin(), graph.values[output].consumers.end());
    }
  }
  return consumers.contains(target_producer);
}

void splice_replacement(Graph& graph, const ReplacementSubgraph& replacement) {
  const auto id_offset = static_cast<ValueId>(graph.values.size());
  const auto remap_id = [&](ValueId id) { return id == kNoValue ? kNoValue : id_offset + id; };
  graph.values.insert(graph.values.end(), replacement.graph.values.begin(), replacement.graph.values.end());
  for (size_t index = 0; index < replacement.feeds.size(); ++index) {
    graph.nodes.push_back(make_adapter_node(replacement.feeds[index], replacement.feeds[index].candidate,
                                            remap_id(replacement.graph.inputs[index])));
  }
  for (Node node : replacement.graph.nodes) {
    std::ranges::transform(node.inputs, node.inputs.begin(), remap_id);
    std::ranges::transform(node.outputs, node.outputs.begin(), remap_id);
    graph.nodes.push_back(std::move(node));
  }
  const ValueId new_value = graph.add_value({.name = graph.values[replacement.target].name});
  if (replacement.output_index >= 0) {
    graph.outputs[replacement.output_index] = new_value;
  } else {
    std::ranges::replace(graph.nodes[graph.values[replacement.target].producer].outputs, replacement.target, new_value);
    graph.values[replacement.target].producer = static_cast<NodeId>(graph.nodes.size());
  }
  graph.nodes.push_back(make_adapter_node(replacement.result, remap_id(replacement.graph.outputs.front()),
                                          replacement.output_index >= 0 ? new_value : replacement.target));
}

}  // namespace

void merge_explanations(Explanation& first, Explanation& later_explanation) {
  std::vector<std::string>& nodes = first.finding.place.nodes;
  for (const std::string& node : later_explanation.finding.place.nodes) {
    if (nodes.size() < kMaxNodesPerLocation &&
        std::ranges::count(nodes, remove_step_suffix(node), remove_step_suffix) == 0)
      nodes.push_back(node);
  }
  later_explanation = first;
}

ReplacementSubgraph make_replacement(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                     const Mismatch& mismatch) {
  // A descendant of the target must not be an input of its replacement, which would create a cycle.
  const bool is_spliced = !candidate.is_paired(mismatch.candidate);
  const auto is_shared = [&](ValueId id) {
    return reference.is_paired(id) && !(is_spliced && is_descendant_value(candidate.graph(), mismatch.candidate,
                                                                          reference.get_match(id).matched_value));
  };
  BackwardSlice slice = extract_backward_slice(reference, mismatch.reference_match.matched_value, [&](ValueId id) {
    return !reference.is_activation(id) || is_shared(id);
  });

  const DType type = flatten_value(candidate.get_value(mismatch.candidate)).type();
  ReplacementSubgraph replacement{.target = mismatch.candidate,
                                  .result = {.layout = mismatch.reference_match.layout, .type = type}};
  for (ValueId id = 0; id < std::ssize(slice.graph.values); ++id) {
    ValueInfo& value = slice.graph.values[id];
    if (!value.constant || !is_shared(slice.source_values[id])) continue;
    const TensorMatch& match = reference.get_match(slice.source_values[id]);
    replacement.feeds.push_back({match.matched_value, match.layout, value.constant.type()});
    slice.graph.inputs.push_back(id);
    value.constant = {};
  }
  replacement.graph = std::move(slice.graph);
  return replacement;
}

Graph apply_replacements(const Graph& candidate, std::span<const ReplacementSubgraph* const> replacements) {
  Graph graph = candidate;
  for (const ReplacementSubgraph* replacement : replacements) splice_replacement(graph, *replacement);
  graph.link_nodes();
  return graph;
}

}  // namespace tensorblame
