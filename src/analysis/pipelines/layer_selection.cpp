#include "analysis/pipelines/layer_selection.h"

#include <algorithm>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "analysis/core/verdict.h"
#include "analysis/pipelines/diagnostics.h"
#include "analysis/root_cause/lockstep.h"
#include "graph/dependence.h"
#include "graph/layer_labels.h"
#include "graph/region.h"
#include "support/fail.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

// The layer index of each node or of each value.
using LayerIndices = std::vector<int64_t>;

// Returns the activations that `layer` and later layers read from earlier ones.
std::vector<ValueId> find_layer_inputs(const Graph& graph, const LayerIndices& node_layers, int64_t layer) {
  const std::vector<ValueCategory> categories = categorise_values(graph);
  std::vector<ValueId> inputs;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const ValueInfo& value = graph.values[id];
    if (categories[id] == ValueCategory::activation && value.producer != kNoNode &&
        node_layers[value.producer] < layer &&
        std::ranges::any_of(value.consumers, [&](NodeId consumer) { return node_layers[consumer] >= layer; }))
      inputs.push_back(id);
  }
  return inputs;
}

int64_t get_value_layer(const Graph& graph, const LayerIndices& node_layers, ValueId id) {
  const NodeId producer = id == kNoValue ? kNoNode : graph.values[id].producer;
  return producer == kNoNode ? kBeforeFirstLayer : node_layers[producer];
}

// Returns, for each value, the maximum of 0 and of `get_layer` over the value and its ancestors.
template <class LayerFunction>
LayerIndices find_last_layers(const Graph& graph, LayerFunction get_layer) {
  LayerIndices last_layers(graph.values.size());
  for (const Node& node : graph.nodes) {
    int64_t input_layer = 0;
    for (const ValueId id : node.inputs) {
      if (id != kNoValue) input_layer = std::max(input_layer, last_layers[id]);
    }
    for (const ValueId id : node.outputs) {
      if (id != kNoValue) last_layers[id] = std::max(input_layer, get_layer(id));
    }
  }
  return last_layers;
}

LayerIndices find_last_labelled_layers(const Graph& graph, const LayerIndices& node_layers) {
  return find_last_layers(graph, [&](ValueId id) { return get_value_layer(graph, node_layers, id); });
}

void append_new_values(std::vector<ValueId>& ids, std::span<const ValueId> new_ids) {
  for (const ValueId id : new_ids) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
}

struct LayerOutput {
  ValueId id = kNoValue;
  int64_t layer = 0;  // the last one that the output depends on
  bool is_paired = false;
};

// Only the reference's labels count. The candidate's values have the layers of their matches.
class LayerSelector {
 public:
  LayerSelector(InstancePair& instances, const DiffOptions& options)
      : reference_(instances.reference),
        candidate_(instances.candidate),
        range_(*options.layers),
        model_output_names_(options.model_output_names),
        node_layers_(assign_layer_indices(reference_.graph)) {}

  size_t select_range(const ConstantPairs& constants) {
    pair_activations(constants);
    const auto [reference_outputs, candidate_outputs] = find_model_outputs_in_range();
    reference_.graph.outputs.clear();
    candidate_.graph.outputs.clear();
    if (range_.end) add_boundary_outputs();
    const size_t boundary_output_count = reference_.graph.outputs.size();
    append(reference_.graph.outputs, reference_outputs);
    append(candidate_.graph.outputs, candidate_outputs);
    if (range_.first > 0) add_boundary_inputs();
    return boundary_output_count;
  }

 private:
  int64_t get_reference_layer(ValueId id) const { return get_value_layer(reference_.graph, node_layers_, id); }

  // The pairing retains the inputs of the first layer. It also retains those of the previous layer, because a candidate
  // that fuses operators across the boundary starts from tensors inside that layer.
  void pair_activations(const ConstantPairs& constants) {
    std::vector<ValueId>& outputs = reference_.graph.outputs;
    const size_t output_count = outputs.size();
    for (const int64_t layer : {range_.first - 1, range_.first}) {
      if (range_.first > 0) append_new_values(outputs, find_layer_inputs(reference_.graph, node_layers_, layer));
    }
    pairing_ = pair_tensors({reference_.graph, reference_.inputs}, {candidate_.graph, candidate_.inputs}, constants,
                            OutputOrder::none, candidate_.progress);
    outputs.resize(output_count);
  }

  std::vector<LayerOutput> list_model_outputs(const Graph& graph, const LayerIndices& last_layers) const {
    std::vector<LayerOutput> outputs;
    for (const ValueId id : graph.outputs) {
      if (model_output_names_.contains(graph.values[id].name)) outputs.push_back({id, last_layers[id]});
    }
    return outputs;
  }

  // Gives each candidate output the layer of the reference output that it pairs with: by name, else by value, else by
  // shape and order. Until then it has the layer of its last matched ancestor, which a fault can make too early.
  void assign_paired_layers(std::vector<LayerOutput> reference_outputs, std::vector<LayerOutput>& outputs) const {
    using Output = const LayerOutput&;
    const auto pair_outputs_if = [&](const std::function<bool(Output, Output)>& is_match) {
      for (LayerOutput& output : outputs) {
        const auto match =
            std::ranges::find_if(reference_outputs, [&](Output other) { return is_match(other, output); });
        if (output.is_paired || match == reference_outputs.end()) continue;
        output = {output.id, match->layer, true};
        reference_outputs.erase(match);
      }
    };
    const auto is_compatible = [&](Output expected, Output actual) {
      return expected.layer >= actual.layer && remove_unit_axes(pairing_.reference_samples[expected.id].shape) ==
                                                   remove_unit_axes(pairing_.candidate_samples[actual.id].shape);
    };
    pair_outputs_if([&](Output expected, Output actual) {
      return reference_.graph.values[expected.id].name == candidate_.graph.values[actual.id].name;
    });
    pair_outputs_if([&](Output expected, Output actual) {
      const ValueId match = pairing_.candidate_matches[actual.id].matched_value;
      return match == expected.id ||
             (match != kNoValue && expected.layer == actual.layer && is_compatible(expected, actual));
    });
    pair_outputs_if(is_compatible);
    if (reference_outputs.size() == 1 && std::ranges::count(outputs, false, &LayerOutput::is_paired) == 1)
      pair_outputs_if([](Output expected, Output actual) { return expected.layer >= actual.layer; });
  }

  // Returns those of the reference and those of the candidate.
  std::pair<std::vector<ValueId>, std::vector<ValueId>> find_model_outputs_in_range() const {
    const auto filter_outputs = [&](const std::vector<LayerOutput>& outputs) {
      std::vector<ValueId> ids;
      for (const LayerOutput& output : outputs) {
        if (output.layer >= range_.first && (!range_.end || output.layer < *range_.end)) ids.push_back(output.id);
      }
      return ids;
    };
    const auto get_matched_layer = [&](ValueId id) {
      return get_reference_layer(pairing_.candidate_matches[id].matched_value);
    };
    const std::vector<LayerOutput> reference_outputs =
        list_model_outputs(reference_.graph, find_last_labelled_layers(reference_.graph, node_layers_));
    std::vector<LayerOutput> candidate_outputs =
        list_model_outputs(candidate_.graph, find_last_layers(candidate_.graph, get_matched_layer));
    assign_paired_layers(reference_outputs, candidate_outputs);
    return {filter_outputs(reference_outputs), filter_outputs(candidate_outputs)};
  }

  void add_boundary_outputs() {
    Graph& reference = reference_.graph;
    Graph& candidate = candidate_.graph;
    for (const ValueId id : find_layer_inputs(reference, node_layers_, *range_.end)) {
      const ValueId candidate_id = pairing_.reference_matches[id].matched_value;
      if (candidate_id == kNoValue) {
        fail("--layers: \"{}\", which layer {} reads, matches no tensor of {}; select another end, or use --to",
             reference.values[id].name, *range_.end, candidate.source);
      }
      if (std::ranges::count(candidate.outputs, candidate_id) > 0) continue;
      reference.outputs.push_back(id);
      candidate.outputs.push_back(candidate_id);
    }
  }

  // Returns the candidate's last activations whose matches precede the first layer.
  std::vector<ValueId> find_start_values() const {
    const Graph& candidate = candidate_.graph;
    std::set<ValueId> boundary_values;
    const std::set<NodeId> selected_nodes = find_ancestor_nodes(candidate, candidate.outputs, [&](ValueId id) {
      const ValueId match = pairing_.candidate_matches[id].matched_value;
      // The candidate's inputs and constants keep their values, so that a wrong one still counts.
      if (match == kNoValue || reference_.graph.values[match].producer == kNoNode ||
          get_reference_layer(match) >= range_.first || candidate.values[id].producer == kNoNode)
        return false;
      boundary_values.insert(id);
      return true;
    });
    // A fused node can compute both the last result of one layer and the first result of the next.
    std::erase_if(boundary_values, [&](ValueId id) { return selected_nodes.contains(candidate.values[id].producer); });
    return {boundary_values.begin(), boundary_values.end()};
  }

  void add_boundary_inputs() {
    const std::vector<ValueId> candidate_ids = find_start_values();
    std::vector<ValueId> reference_ids;
    reference_ids.reserve(candidate_ids.size());
    for (const ValueId id : candidate_ids) reference_ids.push_back(pairing_.candidate_matches[id].matched_value);
    ModelInstance earlier_layers = replace_outputs(reference_, reference_ids);
    earlier_layers.mask = {};  // the later layers also read the padded positions
    const Outputs values = earlier_layers.run("running the earlier layers", {earlier_layers.create_policy({})},
                                              pairing_.reference_outputs);
    for (size_t index = 0; index < values.size(); ++index) {
      const ValueId id = candidate_ids[index];
      reference_.inputs.emplace_back(reference_ids[index], values[index]);
      candidate_.inputs.emplace_back(
          id,
          pairing_.candidate_matches[id].layout.apply(values[index]).with_type(pairing_.candidate_samples[id].type));
    }
  }

  ModelInstance& reference_;
  ModelInstance& candidate_;
  LayerRange range_;
  const std::set<std::string>& model_output_names_;
  LayerIndices node_layers_;  // of the reference
  PairingResult pairing_;
};

// Returns `range` with no end if it includes the last layer.
LayerRange resolve_layer_range(const Graph& reference, const LayerIndices& node_layers, LayerRange range) {
  const int64_t layer_count = node_layers.empty() ? 0 : std::ranges::max(node_layers) + 1;
  if (layer_count == 0)
    fail("--layers: the node names of {} contain no layer index; use --from and --to", reference.source);
  if (range.first >= layer_count)
    fail("--layers starts at {}, but {} has layers 0 to {}", range.first, reference.source, layer_count - 1);
  if (range.end >= layer_count) range.end.reset();
  return range;
}

// Returns `graph` without the nodes that `select_layers` does not need.
Graph remove_later_layers(Graph graph, const LayerIndices& node_layers, const LayerRange& range) {
  if (!range.end) return graph;
  // Matching needs one further layer to locate a fault at the end of the range.
  const std::vector<ValueId> boundary_values = find_layer_inputs(graph, node_layers, *range.end + 1);
  if (boundary_values.empty()) return graph;
  const LayerIndices last_layers = find_last_labelled_layers(graph, node_layers);
  std::erase_if(graph.outputs, [&](ValueId id) { return last_layers[id] > *range.end; });
  append_new_values(graph.outputs, boundary_values);
  const std::vector<bool> is_required =
      find_required_nodes(graph, graph.outputs, std::vector<bool>(graph.values.size()));
  std::vector<Node> nodes;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (is_required[id]) nodes.push_back(std::move(graph.nodes[id]));
  }
  graph.nodes = std::move(nodes);
  graph.link_nodes();
  return graph;
}

}  // namespace

Report diff_layers(const Graph& reference, const Graph& candidate, LayerRange range, DiffOptions options) {
  const LayerIndices reference_layers = assign_layer_indices(reference);
  range = resolve_layer_range(reference, reference_layers, range);
  options.layers = range;
  for (const Graph* model : {&reference, &candidate}) {
    for (const ValueId id : model->outputs) options.model_output_names.insert(model->values[id].name);
  }
  Report report = diff(remove_later_layers(reference, reference_layers, range),
                       remove_later_layers(candidate, assign_layer_indices(candidate), range), options);
  report.reference = describe_model(reference);
  report.candidate = describe_model(candidate);
  report.diagnostics.notes.push_back(range.end ? diagnostics::kLayersSelected(range.first, *range.end - 1)
                                               : diagnostics::kLastLayersSelected(range.first));
  return report;
}

size_t select_layers(InstancePair& instances, const ConstantPairs& constants, const DiffOptions& options) {
  return LayerSelector(instances, options).select_range(constants);
}

}  // namespace tensorblame
