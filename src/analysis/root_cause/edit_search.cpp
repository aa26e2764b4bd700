#include "analysis/root_cause/edit_search.h"

#include <algorithm>
#include <charconv>

#include "analysis/constant_matching/interleaved_weights.h"
#include "analysis/root_cause/parameter_listing.h"
#include "analysis/root_cause/parameter_search.h"
#include "kernels/convert.h"
#include "numerics/error_model.h"
#include "numerics/parameter_search_limits.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

using Kind = GraphEdit::Kind;
using GraphMutation = std::function<void(Graph&)>;

const ResolvedAttribute* find_resolved_attribute(const std::vector<ResolvedAttribute>& resolved_attributes,
                                                 const std::string& name) {
  const auto iterator = std::ranges::find(resolved_attributes, name, &ResolvedAttribute::name);
  return iterator == resolved_attributes.end() ? nullptr : &*iterator;
}

void copy_attribute(Node& target, const Node& source, const std::string& name) {
  std::erase_if(target.attributes, [&](const Attribute& attribute) { return attribute.name == name; });
  const auto iterator = std::ranges::find(source.attributes, name, &Attribute::name);
  if (iterator != source.attributes.end()) target.attributes.push_back(*iterator);
}

void set_operand(Graph& graph, NodeId id, size_t input_index, const Tensor& tensor) {
  const ValueId operand = graph.add_value({.constant = tensor});
  graph.nodes[id].inputs[input_index] = operand;
}

// Reconnects the consumers of node `id` to its input `input_index`.
void bypass_node(Graph& graph, NodeId id, size_t input_index) {
  const ValueId input = graph.nodes[id].inputs[input_index];
  const ValueId output = graph.nodes[id].outputs[0];
  for (Node& node : graph.nodes) std::ranges::replace(node.inputs, output, input);
  std::ranges::replace(graph.outputs, output, input);
}

// Returns the equal slices of `fused_weight` that have the shape of `operand`.
std::vector<Tensor> slice_fused_weight(const Tensor& fused_weight, const Tensor& operand) {
  std::vector<Tensor> parts;
  if (remove_unit_axes(operand.shape()).size() < 2 ||
      fused_weight.count() > kMaxEditedWeightSliceCount * operand.count())
    return parts;
  for (const LayoutTransform& layout : enumerate_slice_layouts(fused_weight.shape(), operand.shape()))
    parts.push_back(layout.apply(fused_weight));
  return parts;
}

int64_t count_activation_inputs(const Node& node, const std::vector<bool>& operands) {
  return std::ranges::count_if(node.inputs, [&](ValueId id) { return id != kNoValue && !operands[id]; });
}

size_t count_slice_nodes(const SubgraphMismatch& subgraphs) {
  return std::max(subgraphs.candidate.graph.nodes.size(), subgraphs.reference.graph.nodes.size());
}

class EditFinder {
 public:
  EditFinder(const SubgraphMismatch& subgraphs, ParameterSearchHistory& history)
      : subgraphs_(subgraphs),
        history_(history),
        candidate_graph_(subgraphs.candidate.graph),
        reference_graph_(subgraphs.reference.graph),
        comparison_(subgraphs),
        candidate_parameters_(list_parameters(comparison_.get_evaluator(Side::candidate))),
        reference_parameters_(list_parameters(comparison_.get_evaluator(Side::reference))) {}

  std::optional<GraphEdit> try_derived_edits() {
    std::optional<GraphEdit> edit = try_known_edits();
    if (!edit && is_small()) edit = try_each_node({&EditFinder::try_attributes, &EditFinder::try_operands});
    if (!edit) edit = record_edit(create_search(Side::candidate).try_other_values());
    if (edit || !is_small()) return edit;
    edit = try_each_node({&EditFinder::try_cross_format_axes, &EditFinder::try_swapping_inputs});
    if (!edit) edit = try_missing_nodes();
    if (!edit && subgraphs_.may_have_extra_node)
      edit = try_removing_nodes(subgraphs_.candidate, subgraphs_.candidate_operands);
    return edit || !is_same_format() ? edit : try_operators();
  }

  // Across formats, the reference's operator repairs any fault of a single node, so it is the last hypothesis.
  std::optional<GraphEdit> try_fitted_edits() {
    std::optional<GraphEdit> edit = search_parameters({Side::candidate, Side::reference});
    if (!edit && is_small()) edit = try_each_node({&EditFinder::try_permuting_inputs});
    return edit || !is_small() || is_same_format() ? edit : try_operators();
  }

  const std::vector<Node>& edited_nodes() const { return edited_nodes_; }

 private:
  using Strategy = std::optional<GraphEdit> (EditFinder::*)(NodeId);

  // Each structural trial evaluates a whole slice.
  bool is_small() const { return count_slice_nodes(subgraphs_) <= kMaxSliceNodeCount; }
  bool is_same_format() const { return candidate_graph_.model_format == reference_graph_.model_format; }

  std::optional<GraphEdit> try_each_node(std::initializer_list<Strategy> strategies) {
    for (const Strategy strategy : strategies) {
      for (NodeId id = 0; id < std::ssize(candidate_graph_.nodes); ++id) {
        if (std::optional<GraphEdit> edit = (this->*strategy)(id)) return edit;
      }
    }
    return std::nullopt;
  }

  ParameterSearch create_search(Side side) {
    return side == Side::candidate ? ParameterSearch(comparison_, side, candidate_parameters_, reference_parameters_)
                                   : ParameterSearch(comparison_, side, reference_parameters_, candidate_parameters_);
  }

  std::optional<GraphEdit> record_edit(const std::optional<ParameterEdit>& edit) {
    if (!edit) return std::nullopt;
    history_.edits.push_back(*edit);
    return GraphEdit{.kind = Kind::parameters, .parameter_edit = *edit};
  }

  std::optional<GraphEdit> try_known_edits() {
    for (const ParameterEdit& known_edit : history_.edits) {
      if (const std::optional<ParameterEdit> edit = create_search(known_edit.side).verify_edit(known_edit))
        return GraphEdit{.kind = Kind::parameters, .parameter_edit = *edit};
    }
    return std::nullopt;
  }

  // Returns the first repair in the order of `sides`.
  std::optional<GraphEdit> search_parameters(std::initializer_list<Side> sides) {
    std::string op_types;
    for (const Graph* graph : {&candidate_graph_, &reference_graph_}) {
      for (const Node& node : graph->nodes) op_types += node.op_type + ' ';
    }
    for (const Side side : sides) {
      int& failure_count = history_.failure_counts[{side, op_types}];
      if (failure_count == kMaxFailedSearchCount) continue;
      if (std::optional<GraphEdit> edit = record_edit(create_search(side).search_values())) return edit;
      ++failure_count;
    }
    return std::nullopt;
  }

  // A fused candidate may have an attribute for the step that it lacks, as an attention has for its soft cap.
  std::optional<GraphEdit> try_missing_nodes() {
    std::optional<GraphEdit> edit = try_removing_nodes(subgraphs_.reference, subgraphs_.reference_operands);
    const size_t candidate_node_count = subgraphs_.candidate.get_compute_nodes().size();
    if (!edit || subgraphs_.reference.get_compute_nodes().size() <= candidate_node_count + 1) return edit;
    std::optional<GraphEdit> parameter_edit = search_parameters({Side::candidate});
    return parameter_edit ? parameter_edit : edit;
  }

  const std::vector<ResolvedAttribute>& get_attributes(Side side, NodeId id) {
    return comparison_.get_evaluator(side).get_attributes(id);
  }

  bool try_mutation(const BackwardSlice& slice, const GraphMutation& mutation) {
    if (++trial_count_ > kMaxEditTrialCount) return false;
    BackwardSlice mutated_slice = slice;
    mutation(mutated_slice.graph);
    const Side side = &slice == &subgraphs_.candidate ? Side::candidate : Side::reference;
    try {
      const Tensor result = mutated_slice.evaluate();
      edited_nodes_ = std::move(mutated_slice.graph.nodes);
      return comparison_.is_repaired(comparison_.measure_error(side, result));
    } catch (const Error&) {
      return false;  // the mutated graph is invalid
    }
  }

  bool try_attribute_value(NodeId id, const Attribute& attribute) {
    const Node source{.attributes = {attribute}};
    return try_mutation(subgraphs_.candidate,
                        [&](Graph& graph) { copy_attribute(graph.nodes[id], source, attribute.name); });
  }

  std::optional<GraphEdit> try_attributes(NodeId id) {
    for (NodeId reference_id = 0; reference_id < std::ssize(reference_graph_.nodes); ++reference_id) {
      const Node& equivalent_node = reference_graph_.nodes[reference_id];
      if (equivalent_node.op_type != candidate_graph_.nodes[id].op_type || is_value_preserving(equivalent_node))
        continue;
      const std::vector<GraphEdit::AttributeChange> changes =
          diff_attributes(get_attributes(Side::candidate, id), get_attributes(Side::reference, reference_id));
      GraphEdit edit{.kind = Kind::attribute, .node = id, .reference_node = reference_id};
      for (const GraphEdit::AttributeChange& change : changes) {
        edit.attributes = {change};
        if (try_mutation(subgraphs_.candidate,
                         [&](Graph& graph) { copy_attribute(graph.nodes[id], equivalent_node, change.name); }))
          return edit;
      }
      if (changes.size() < 2 && equivalent_node.op == candidate_graph_.nodes[id].op) continue;
      edit.attributes = changes;
      const auto copy_all_attributes = [&](Graph& graph) {
        graph.nodes[id].attributes = equivalent_node.attributes;
        graph.nodes[id].op = equivalent_node.op;
      };
      if (try_mutation(subgraphs_.candidate, copy_all_attributes)) return edit;
    }
    return std::nullopt;
  }

  static std::vector<GraphEdit::AttributeChange> diff_attributes(
      const std::vector<ResolvedAttribute>& candidate_attributes,
      const std::vector<ResolvedAttribute>& reference_attributes) {
    std::set<std::string> names;
    for (const std::vector<ResolvedAttribute>* resolved_attributes : {&candidate_attributes, &reference_attributes}) {
      for (const ResolvedAttribute& resolved_attribute : *resolved_attributes) names.insert(resolved_attribute.name);
    }
    const auto get_value_text = [](const ResolvedAttribute* resolved_attribute) {
      return resolved_attribute == nullptr ? std::nullopt : std::optional(resolved_attribute->text);
    };
    std::vector<GraphEdit::AttributeChange> changes;
    for (const std::string& name : names) {
      GraphEdit::AttributeChange change{name, get_value_text(find_resolved_attribute(candidate_attributes, name)),
                                        get_value_text(find_resolved_attribute(reference_attributes, name))};
      if (change.candidate_value != change.reference_value) changes.push_back(std::move(change));
    }
    return changes;
  }

  // Replaces each candidate operand with each compatible reference operand. Operands in the same role are tried first,
  // because others may match by chance.
  std::optional<GraphEdit> try_operands(NodeId id) {
    std::optional<GraphEdit> edit = try_quantised_operands(id);
    if (!edit) edit = try_operands_by_role(id, true);
    return edit ? edit : try_operands_by_role(id, false);
  }

  // Replaces each quantised constant of node `id` with the unrounded levels of each reference operand of the same size.
  std::optional<GraphEdit> try_quantised_operands(NodeId id) {
    const std::vector<ValueId>& inputs = candidate_graph_.nodes[id].inputs;
    for (size_t input_index = 0; input_index < inputs.size(); ++input_index) {
      if (!subgraphs_.operand_encodings.contains(inputs[input_index])) continue;
      for (ValueId operand = 0; operand < std::ssize(reference_graph_.values); ++operand) {
        if (std::optional<GraphEdit> edit = try_encoding_operand(id, input_index, operand)) return edit;
      }
    }
    return std::nullopt;
  }

  std::optional<GraphEdit> try_encoding_operand(NodeId id, size_t input_index, ValueId reference_operand) {
    const ValueId levels_id = candidate_graph_.nodes[id].inputs[input_index];
    const Tensor& levels = candidate_graph_.values[levels_id].constant;
    const ValueInfo& original = reference_graph_.values[reference_operand];
    if (!subgraphs_.reference_operands[reference_operand] || original.consumers.empty() ||
        !is_float(original.constant.type()) || original.constant.count() != levels.count())
      return std::nullopt;
    for (const LayoutTransform& layout : enumerate_layouts(original.constant.shape(), levels.shape())) {
      const Tensor expected = layout.apply(original.constant);
      for (const LevelEncoding& encoding : subgraphs_.operand_encodings.at(levels_id)) {
        const auto set_levels = [&](Graph& graph) {
          set_operand(graph, id, input_index, encoding.encode(expected, levels.type()));
        };
        if (try_mutation(subgraphs_.candidate, set_levels)) {
          return GraphEdit{
              Kind::operand,     id,       original.consumers.front(), {}, static_cast<int>(input_index), expected,
              reference_operand, &encoding};
        }
      }
    }
    return std::nullopt;
  }

  std::optional<GraphEdit> try_operands_by_role(NodeId id, bool in_same_role) {
    const Node& node = candidate_graph_.nodes[id];
    for (size_t input_index = 0; input_index < node.inputs.size(); ++input_index) {
      if (node.inputs[input_index] == kNoValue || !subgraphs_.candidate_operands[node.inputs[input_index]]) continue;
      const Tensor& candidate_tensor = candidate_graph_.values[node.inputs[input_index]].constant;
      for (NodeId reference_id = 0; reference_id < std::ssize(reference_graph_.nodes); ++reference_id) {
        const Node& equivalent_node = reference_graph_.nodes[reference_id];
        for (size_t reference_input_index = 0; reference_input_index < equivalent_node.inputs.size();
             ++reference_input_index) {
          const ValueId operand = equivalent_node.inputs[reference_input_index];
          if (operand == kNoValue || !subgraphs_.reference_operands[operand]) continue;
          // Gather operators have format-specific names, but all take the table first and the indices second.
          const bool same_kind = equivalent_node.op_type == node.op_type ||
                                 (equivalent_node.has_trait(kGather) && node.has_trait(kGather));
          const bool same_role = same_kind && (reference_input_index == input_index || node.has_trait(kCommutative));
          if (same_role != in_same_role) continue;
          const Tensor& reference_tensor = reference_graph_.values[operand].constant;
          const bool may_be_fused = !same_role && node.has_trait(kContraction) &&
                                    equivalent_node.has_trait(kContraction) &&
                                    reference_tensor.count() > candidate_tensor.count();
          for (const Tensor& expected :
               may_be_fused ? slice_fused_weight(reference_tensor, candidate_tensor)
                            : list_replacement_operands(reference_tensor, candidate_tensor, same_role)) {
            if (!try_mutation(subgraphs_.candidate,
                              [&](Graph& graph) { set_operand(graph, id, input_index, expected); }))
              continue;
            return GraphEdit{Kind::operand, id, reference_id, {}, static_cast<int>(input_index), expected, operand};
          }
        }
      }
    }
    return std::nullopt;
  }

  std::vector<Tensor> list_replacement_operands(const Tensor& reference_tensor, const Tensor& candidate_tensor,
                                                bool same_role) const {
    std::vector<Tensor> replacements;
    const bool are_floats = is_float(reference_tensor.storage()) && is_float(candidate_tensor.storage());
    if (reference_tensor.count() != candidate_tensor.count())
      return same_role ? std::vector{reference_tensor} : replacements;
    if (!same_role && !are_floats) return replacements;
    if (same_role) replacements.push_back(reference_tensor);
    if (reference_tensor.shape() != candidate_tensor.shape() || !same_role)
      replacements.push_back(reshape(reference_tensor, candidate_tensor.shape()));
    if (remove_unit_axes(candidate_tensor.shape()).size() == 2 ||
        reference_tensor.shape() != candidate_tensor.shape()) {
      for (const LayoutTransform& layout : enumerate_transpositions(reference_tensor.shape(), candidate_tensor.shape()))
        replacements.push_back(layout.apply(reference_tensor));
    }
    for (Tensor& replacement : replacements) {
      const int64_t period = subgraphs_.layout.interleaving_period;
      if (period != 0 && are_floats && replacement.rank() > 0 && replacement.size(0) % period == 0)
        replacement = interleave_rows(replacement, period);
    }
    std::erase_if(replacements, [&](const Tensor& replacement) {
      return replacement.shape() == candidate_tensor.shape() && tensors_match(replacement, candidate_tensor);
    });
    return replacements;
  }

  // An axis has another name in each format.
  std::optional<GraphEdit> try_cross_format_axes(NodeId id) {
    const auto parse_axis = [](const ResolvedAttribute& resolved_attribute) -> std::optional<int64_t> {
      int64_t axis = 0;
      const bool is_number = std::from_chars(resolved_attribute.text.data(),
                                             resolved_attribute.text.data() + resolved_attribute.text.size(), axis)
                                 .ec == std::errc();
      return is_number && (resolved_attribute.name == "axis" || resolved_attribute.name == "dim") ? std::optional(axis)
                                                                                                  : std::nullopt;
    };
    for (NodeId reference_id = 0; reference_id < std::ssize(reference_graph_.nodes); ++reference_id) {
      const Node& equivalent_node = reference_graph_.nodes[reference_id];
      if (is_same_format() ||
          equivalent_node.has_trait(kDataMovement) != candidate_graph_.nodes[id].has_trait(kDataMovement) ||
          is_value_preserving(equivalent_node))
        continue;
      for (const ResolvedAttribute& candidate_attribute : get_attributes(Side::candidate, id)) {
        for (const ResolvedAttribute& reference_attribute : get_attributes(Side::reference, reference_id)) {
          const std::optional<int64_t> axis = parse_axis(reference_attribute);
          if (axis && parse_axis(candidate_attribute) && candidate_attribute.text != reference_attribute.text &&
              try_attribute_value(id, {candidate_attribute.name, *axis})) {
            return GraphEdit{Kind::attribute,
                             id,
                             reference_id,
                             {{candidate_attribute.name, candidate_attribute.text, reference_attribute.text}}};
          }
        }
      }
    }
    return std::nullopt;
  }

  std::optional<GraphEdit> try_swapping_inputs(NodeId id) {
    const Node& node = candidate_graph_.nodes[id];
    const auto is_activation = [&](size_t input_index) {
      return input_index < node.inputs.size() && node.inputs[input_index] != kNoValue &&
             !subgraphs_.candidate_operands[node.inputs[input_index]];
    };
    for (size_t input_index = 0;
         input_index < 2 && input_index + 1 < node.inputs.size() && !node.has_trait(kCommutative | kAlias);
         ++input_index) {
      if (!is_activation(input_index) && !is_activation(input_index + 1)) continue;
      const auto swap_inputs = [&](Graph& graph) {
        std::swap(graph.nodes[id].inputs[input_index], graph.nodes[id].inputs[input_index + 1]);
      };
      if (try_mutation(subgraphs_.candidate, swap_inputs))
        return GraphEdit{.kind = Kind::swapped_inputs, .node = id, .input_index = static_cast<int>(input_index)};
    }
    return std::nullopt;
  }

  // A conversion to another layout needs transpositions that the reference lacks. Equal sizes hide a lost one.
  std::optional<GraphEdit> try_permuting_inputs(NodeId id) {
    const std::vector<ValueId>& inputs = candidate_graph_.nodes[id].inputs;
    for (int input_index = 0; input_index < std::ssize(inputs); ++input_index) {
      if (inputs[input_index] == kNoValue || subgraphs_.candidate_operands[inputs[input_index]]) continue;
      const Tensor& input = candidate_graph_.values[inputs[input_index]].constant;
      for (const LayoutTransform& layout : enumerate_transpositions(input.shape(), input.shape())) {
        if (try_mutation(subgraphs_.candidate,
                         [&](Graph& graph) { set_operand(graph, id, input_index, layout.apply(input)); }))
          return GraphEdit{.kind = Kind::permuted_input, .node = id, .input_index = input_index, .axes = layout.axes};
      }
    }
    return std::nullopt;
  }

  // Replaces each candidate operator with an operator type that occurs more often in the reference slice.
  std::optional<GraphEdit> try_operators() {
    const auto get_count_difference = [&](const Node& node) {
      return std::ranges::count(candidate_graph_.nodes, node.op_type, &Node::op_type) -
             std::ranges::count(reference_graph_.nodes, node.op_type, &Node::op_type);
    };
    trial_count_ = 0;
    for (const NodeId id : subgraphs_.candidate.get_compute_nodes()) {
      for (const NodeId reference_id : subgraphs_.reference.get_compute_nodes()) {
        const Node& equivalent_node = reference_graph_.nodes[reference_id];
        if (get_count_difference(candidate_graph_.nodes[id]) <= 0 || get_count_difference(equivalent_node) >= 0)
          continue;
        if (count_activation_inputs(candidate_graph_.nodes[id], subgraphs_.candidate_operands) !=
            count_activation_inputs(equivalent_node, subgraphs_.reference_operands)) {
          continue;
        }
        const auto replace_operator = [&](Graph& graph) {
          Node& node = graph.nodes[id];
          std::tie(node.op, node.traits, node.attributes) =
              std::tie(equivalent_node.op, equivalent_node.traits, equivalent_node.attributes);
          node.inputs.resize(equivalent_node.inputs.size(), kNoValue);
          for (size_t input_index = 1; input_index < equivalent_node.inputs.size(); ++input_index) {
            const ValueId operand = equivalent_node.inputs[input_index];
            if (operand == kNoValue || !subgraphs_.reference_operands[operand]) continue;
            if (!is_float(reference_graph_.values[operand].constant.type())) {
              set_operand(graph, id, input_index,
                          reference_graph_.values[operand].constant);  // integer parameters such as axes
            }
          }
        };
        if (equivalent_node.capture_count == 0 && candidate_graph_.nodes[id].capture_count == 0 &&
            try_mutation(subgraphs_.candidate, replace_operator)) {
          return GraphEdit{Kind::operator_type, id, reference_id};
        }
      }
    }
    return std::nullopt;
  }

  // Removes each node or optional operand of `slice`, to find one that the other graph lacks.
  std::optional<GraphEdit> try_removing_nodes(const BackwardSlice& slice, const std::vector<bool>& operands) {
    const bool is_candidate = &slice == &subgraphs_.candidate;
    for (const NodeId id : slice.get_compute_nodes()) {
      const Node& node = slice.graph.nodes[id];
      const auto make_edit = [&](Kind extra, Kind missing, size_t input_index) {
        return GraphEdit{.kind = is_candidate ? extra : missing,
                         .node = is_candidate ? id : kNoNode,
                         .reference_node = is_candidate ? kNoNode : id,
                         .input_index = static_cast<int>(input_index)};
      };
      for (size_t input_index = 0; input_index < node.inputs.size(); ++input_index) {
        if (node.inputs[input_index] == kNoValue) continue;
        if (!operands[node.inputs[input_index]] && input_index < kMaxBypassedInputCount &&
            !node.has_trait(kContraction) &&
            try_mutation(slice, [&](Graph& graph) { bypass_node(graph, id, input_index); })) {
          return make_edit(Kind::extra_node, Kind::missing_node, input_index);
        }
        if (input_index >= 2 &&
            try_mutation(slice, [&](Graph& graph) { graph.nodes[id].inputs[input_index] = kNoValue; })) {
          return make_edit(Kind::extra_operand, Kind::missing_operand, input_index);
        }
      }
    }
    return std::nullopt;
  }

  const SubgraphMismatch& subgraphs_;
  ParameterSearchHistory& history_;
  const Graph& candidate_graph_;
  const Graph& reference_graph_;
  SliceComparison comparison_;
  std::vector<Parameter> candidate_parameters_;
  std::vector<Parameter> reference_parameters_;
  int trial_count_ = 0;
  std::vector<Node> edited_nodes_;  // of the last trial
};

}  // namespace

bool is_error_removed(double initial_error, const Distance& error, double noise) {
  return error.rms < initial_error / kMinErrorReduction &&
         (ErrorBound(kNoiseMargin * noise).contains(error) || error.rms < initial_error / kConclusiveErrorReduction);
}

std::optional<GraphEdit> find_edit(const SubgraphMismatch& subgraphs, ParameterSearchHistory& history) {
  if (count_slice_nodes(subgraphs) > kMaxParameterSliceNodeCount) return std::nullopt;
  EditFinder finder(subgraphs, history);
  std::optional<GraphEdit> edit = finder.try_derived_edits();
  if (edit && edit->kind == Kind::attribute) edit->corrected_attributes = finder.edited_nodes()[edit->node].attributes;
  return edit;
}

std::optional<GraphEdit> find_fitted_edit(const SubgraphMismatch& subgraphs, ParameterSearchHistory& history) {
  if (count_slice_nodes(subgraphs) > kMaxParameterSliceNodeCount) return std::nullopt;
  return EditFinder(subgraphs, history).try_fitted_edits();
}

}  // namespace tensorblame
