#include "analysis/runtime_verification/region_scalars.h"

#include "analysis/root_cause/parameter_listing.h"
#include "analysis/root_cause/parameter_search.h"
#include "graph/region.h"
#include "graph/subgraph.h"
#include "numerics/error_model.h"
#include "numerics/scaled_distance.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

std::vector<Parameter> list_real_parameters(const SliceEvaluator& evaluator) {
  std::vector<Parameter> parameters;
  for (const NodeId id : evaluator.slice().get_compute_nodes()) append(parameters, list_node_parameters(evaluator, id));
  std::erase_if(parameters,
                [](const Parameter& parameter) { return !std::holds_alternative<double>(parameter.value); });
  return parameters;
}

}  // namespace

RegionScalarSearch::RegionScalarSearch(const Graph& graph, const Anomaly& anomaly) : anomaly_(anomaly) {
  const std::set<NodeId> ancestors =
      find_ancestor_nodes(graph, {anomaly.value}, [&](ValueId id) { return anomaly.boundary.contains(id); });
  nodes_.assign(ancestors.begin(), ancestors.end());
  const auto get_no_type = [](ValueId) { return std::optional<TensorType>(); };
  const auto get_observed = [&](ValueId id) {
    return anomaly.boundary.contains(id) ? anomaly.boundary.at(id) : Tensor();
  };
  BackwardSlice& region = subgraphs_.candidate;
  region.graph = extract_subgraph(graph, nodes_, {&anomaly.value, 1}, get_no_type, get_observed).graph;
  subgraphs_.candidate_operands.resize(region.graph.values.size());
  const PrecisionPolicy exact_policy = make_exact_policy(graph);
  for (size_t index = 0; index < nodes_.size(); ++index) {
    region.precision_config.push_back(exact_policy(nodes_[index]));
    const std::vector<ValueId>& inputs = graph.nodes[nodes_[index]].inputs;
    for (size_t input_index = 0; input_index < inputs.size(); ++input_index) {
      if (inputs[input_index] != kNoValue && graph.values[inputs[input_index]].constant)
        subgraphs_.candidate_operands[region.graph.nodes[index].inputs[input_index]] = true;
    }
  }
  Graph& observation = subgraphs_.reference.graph;
  observation.outputs = {observation.add_value({.constant = anomaly.observed})};
  subgraphs_.reference_operands = {false};
  subgraphs_.layout = {.from = anomaly.observed.shape(), .to = anomaly.observed.shape()};
  subgraphs_.noise = anomaly.bound.rms / kNoiseMargin;
}

// The change can make the anomaly a defect, so it must also meet the verifier's own bound.
std::optional<ScalarChange> RegionScalarSearch::accept_edit(SliceComparison& comparison,
                                                            const std::optional<ParameterEdit>& edit) const {
  if (!edit) return std::nullopt;
  const ParameterChange& change = edit->changes.front();
  const Tensor result =
      comparison.get_evaluator(Side::candidate).evaluate(change.parameter.make_assignments(change.value));
  const Distance residual = comparison.measure_error(Side::candidate, result);
  if (kMinErrorReduction * residual.rms > anomaly_.error.rms || !is_within_bound(residual, anomaly_.bound))
    return std::nullopt;
  return ScalarChange{nodes_[change.parameter.nodes.front()], change};
}

std::optional<ScalarChange> RegionScalarSearch::verify_changes(std::span<const ScalarChange> changes) const {
  if (changes.empty()) return std::nullopt;
  SliceComparison comparison(subgraphs_);
  const std::vector<Parameter> parameters = list_real_parameters(comparison.get_evaluator(Side::candidate));
  const std::vector<Parameter> no_parameters;
  for (const ScalarChange& earlier : changes) {
    ParameterSearch search(comparison, Side::candidate, parameters, no_parameters);
    if (auto change = accept_edit(comparison, search.verify_edit({.changes = {earlier.change}}))) return change;
  }
  return std::nullopt;
}

std::optional<ScalarChange> RegionScalarSearch::fit_scalar() const {
  const std::vector<Parameter> no_parameters;
  for (const Parameter& parameter :
       list_real_parameters(SliceEvaluator(subgraphs_.candidate, subgraphs_.candidate_operands))) {
    SliceComparison comparison(subgraphs_);  // gives each scalar the whole budget
    const std::vector<Parameter> parameters = {parameter};
    ParameterSearch search(comparison, Side::candidate, parameters, no_parameters);
    if (auto change = accept_edit(comparison, search.search_values())) return change;
  }
  return std::nullopt;
}

}  // namespace tensorblame
