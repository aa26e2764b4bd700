#include "analysis/pipelines/selected_tensor_comparison.h"

#include <algorithm>

#include "analysis/core/tensor_comparison.h"
#include "analysis/pipelines/diagnostics.h"
#include "analysis/pipelines/tensor_selection.h"
#include "numerics/tensor_sample.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

// Selects the output of every node of `op_type`, in either model, with its matched value.
void select_by_op_type(const Graph& reference, const Graph& candidate, const PairingResult& pairing,
                       const std::string& op_type, std::vector<SelectedPair>& selections, Diagnostics& notes) {
  int64_t unmatched_count = 0;
  const bool in_candidate = std::ranges::count(candidate.nodes, op_type, &Node::op_type) > 0;
  for (const Node& node : (in_candidate ? candidate : reference).nodes) {
    if (node.op_type != op_type || node.outputs.empty() || node.outputs[0] == kNoValue) continue;
    SelectedPair selection;
    (in_candidate ? selection.candidate : selection.reference) = node.outputs[0];
    complete_by_value(selection, pairing);
    selection.is_complete() ? selections.push_back(selection) : void(++unmatched_count);
  }
  if (unmatched_count > 0) notes.push_back(diagnostics::kSelectedNodesUnmatched(op_type, unmatched_count));
}

// Returns the axis permutation of `expected` that correlates best with `actual`.
LayoutTransform find_closest_layout(const Tensor& expected, const Tensor& actual) {
  std::vector<LayoutTransform> layouts = enumerate_transpositions(expected.shape(), actual.shape());
  if (layouts.empty() || expected.shape() == actual.shape()) return {.from = expected.shape(), .to = actual.shape()};
  const TensorSample actual_sample(actual);
  return *std::ranges::max_element(layouts, {}, [&](const LayoutTransform& layout) {
    return compute_sample_correlation(TensorSample(layout.apply(expected)), actual_sample);
  });
}

}  // namespace

std::vector<TensorComparison> compare_selected_tensors(const InstancePair& instances, const PairingResult& pairing,
                                                       const DiffOptions& options, Diagnostics& notes) {
  const ModelInstance& reference = instances.reference;
  const ModelInstance& candidate = instances.candidate;
  std::vector<SelectedPair> selections;
  for (const std::string& specifier : options.pairs) {
    selections.push_back(resolve_selection(reference.graph, candidate.graph, specifier));
    complete_by_value(selections.back(), pairing);
    if (!selections.back().is_complete()) fail_unmatched_tensor(specifier);
  }
  for (const std::string& op_type : options.at)
    select_by_op_type(reference.graph, candidate.graph, pairing, op_type, selections, notes);
  if (selections.empty()) return {};
  std::ranges::stable_sort(selections, {}, [&](const SelectedPair& selection) {
    return candidate.graph.values[selection.candidate].producer;
  });

  std::vector<ValueId> reference_ids;
  std::vector<ValueId> candidate_ids;
  for (const SelectedPair& selection : selections) {
    reference_ids.push_back(selection.reference);
    candidate_ids.push_back(selection.candidate);
  }
  const PrecisionConfig declared_config{.mode = PrecisionConfig::Mode::declared};
  GraphExecution reference_run(reference.graph, reference.inputs, reference_ids,
                               {reference.create_policy(declared_config)});
  GraphExecution candidate_run(candidate.graph, candidate.inputs, candidate_ids,
                               {candidate.create_policy(declared_config)});
  std::vector<TensorComparison> comparisons;
  for (const SelectedPair& selection : selections) {
    NamedTensor expected{reference.graph.values[selection.reference].name,
                         flatten_value(reference_run.take_value(selection.reference))};
    const NamedTensor actual{candidate.graph.values[selection.candidate].name,
                             flatten_value(candidate_run.take_value(selection.candidate))};
    if (expected.tensor.count() != actual.tensor.count()) {
      fail("tensor \"{}\" has shape {} and tensor \"{}\" has shape {}; select tensors with equal element counts",
           expected.name, to_string(expected.tensor.shape()), actual.name, to_string(actual.tensor.shape()));
    }
    expected.tensor = (selection.layout ? *selection.layout : find_closest_layout(expected.tensor, actual.tensor))
                          .apply(expected.tensor);
    comparisons.push_back(compare_tensors(expected, actual, options.gate, false));
    if (options.progress)
      options.progress("comparing tensors",
                       static_cast<double>(comparisons.size()) / static_cast<double>(selections.size()));
  }
  return comparisons;
}

}  // namespace tensorblame
