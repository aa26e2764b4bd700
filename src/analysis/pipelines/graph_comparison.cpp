#include "analysis/pipelines/graph_comparison.h"

#include <set>
#include <string>
#include <utility>

#include "analysis/activation_matching/output_order.h"
#include "analysis/core/diagnostics.h"
#include "analysis/core/unsupported_error.h"
#include "analysis/input_search/matched_graphs.h"
#include "analysis/pipelines/cache_outputs.h"
#include "analysis/pipelines/diagnostics.h"
#include "analysis/pipelines/layer_selection.h"
#include "analysis/pipelines/selected_tensor_comparison.h"
#include "analysis/pipelines/subgraph_selection.h"
#include "analysis/root_cause/fault_confirmation.h"
#include "analysis/runtime_verification/reproducer_generation.h"
#include "graph/dependence.h"
#include "support/vector_utils.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

InstancePair substitute_matched_attributes(InstancePair instances, const ConstantPairs& constants) {
  for (const ConstantPairs::RoundedAttribute& attribute : constants.attributes)
    instances.candidate.graph.nodes[attribute.node].attributes[attribute.index].value = attribute.matched_value;
  return instances;
}

PairingResult match_activations(const InstancePair& instances, const ConstantPairs& constants,
                                const DiffOptions& options, size_t boundary_output_count) {
  const auto& [reference, candidate] = instances;
  const std::optional<Graph> decomposed_graph =
      options.decompose_operators ? options.decompose_operators(reference.graph, candidate.graph) : std::nullopt;
  std::optional<ConstantPairs> extended_constants;  // decomposition adds values
  if (decomposed_graph) extended_constants.emplace(constants).reference_noise.resize(decomposed_graph->values.size());
  const Graph& reference_graph = decomposed_graph ? *decomposed_graph : reference.graph;
  const ConstantPairs& used_constants = extended_constants ? *extended_constants : constants;
  PairingResult pairing =
      pair_tensors({reference_graph, reference.inputs}, {candidate.graph, candidate.inputs}, used_constants,
                   options.to.empty() ? OutputOrder::by_name : OutputOrder::as_listed, options.progress,
                   candidate.observer, boundary_output_count);
  if (options.matched_graphs != nullptr)
    *options.matched_graphs = make_matched_graphs(reference_graph, candidate.graph, used_constants, pairing);
  return pairing;
}

InstancePair assign_fused_activations(InstancePair instances, const PairingResult& pairing) {
  instances.candidate.activations = pairing.activations;
  return instances;
}

void report_pairing(const InstancePair& instances, const PairingResult& pairing, const DiffOptions& options,
                    Report& report) {
  append(report.diagnostics.unchecked,
         excuse_extra_cache_outputs(instances, pairing.unchecked, report.diagnostics.notes));
  report.paired_tensors = pairing.paired_count;
  report.computed_tensors = pairing.computed_count;
  try {
    report.tensors = compare_selected_tensors(instances, pairing, options, report.diagnostics.notes);
  } catch (const Unsupported& error) {
    report.diagnostics.unchecked.push_back(describe_unsupported_error(error));
  }
  check_output_order(instances.reference.graph, instances.candidate.graph, pairing.outputs, report);
}

// Returns the masked exact value of each of `pairs`, and adds a note on the effect of the mask.
Outputs collect_exact_outputs(const ModelInstance& candidate, const std::vector<OutputPair>& pairs,
                              Diagnostics& notes) {
  Outputs exact;
  for (const OutputPair& pair : pairs) {
    const Tensor& masked_output = exact.emplace_back(apply_output_mask(pair.exact, candidate.mask));
    if (!candidate.mask.user_mask) continue;
    const std::string& name = candidate.graph.values[candidate.graph.outputs[pair.candidate]].name;
    notes.push_back(masked_output.count() == pair.exact.count()
                        ? diagnostics::kMaskHasNoEffect(name)
                        : diagnostics::kMaskApplied(name, masked_output.size(0), candidate.mask.user_mask.count()));
  }
  return exact;
}

InstancePair select_matched_outputs(InstancePair instances, const std::vector<OutputPair>& pairs) {
  std::vector<ValueId> reference_outputs;
  std::vector<ValueId> candidate_outputs;
  for (const OutputPair& pair : pairs) {
    reference_outputs.push_back(instances.reference.graph.outputs[pair.reference]);
    candidate_outputs.push_back(instances.candidate.graph.outputs[pair.candidate]);
  }
  return {replace_outputs(std::move(instances.reference), std::move(reference_outputs)),
          replace_outputs(std::move(instances.candidate), std::move(candidate_outputs))};
}

// Makes the output index of each fault refer to the result of `select_matched_outputs`.
void renumber_faulty_outputs(PairingResult& pairing) {
  for (Fault& fault : pairing.faults) {
    int& output_index = fault.replacement.output_index;
    const auto pair = std::ranges::find(pairing.outputs, output_index, &OutputPair::candidate);
    if (pair != pairing.outputs.end()) output_index = static_cast<int>(pair - pairing.outputs.begin());
  }
}

// Moves the faults that affect no output of `candidate` from `faults` to `unchecked`.
void report_unconfirmed_faults(const Graph& candidate, std::vector<Fault>& faults, Diagnostics& unchecked) {
  const std::vector<bool> is_required =
      find_required_nodes(candidate, candidate.outputs, std::vector<bool>(candidate.values.size()));
  std::set<std::string> reported_kinds;
  std::erase_if(faults, [&](const Fault& fault) {
    if (fault.replacement.output_index >= 0 || is_required[candidate.values[fault.replacement.target].producer])
      return false;
    const Finding& finding = fault.explanation.finding;
    if (reported_kinds.insert(fault.explanation.kind).second) {
      unchecked.push_back(
          diagnostics::kUnconfirmedFault(finding.op_type, finding.place.nodes.front(), finding.diagnostics.summary));
    }
    return true;
  });
}

void report_defects(GraphComparison& comparison, const PairingResult& pairing, const ConstantPairs& constants,
                    const DiffOptions& options, Report& report) {
  const ModelInstance& candidate = comparison.instances.candidate;
  FaultConfirmationResult confirmation = confirm_faults(candidate, pairing, constants, comparison.exact);
  if (options.reproducers != nullptr) {
    append(*options.reproducers,
           create_defect_reproducers(candidate, confirmation.repaired, pairing, confirmation.findings));
  }
  if (options.corrections != nullptr) append(*options.corrections, std::move(confirmation.corrections));
  if (!confirmation.findings.empty()) {
    comparison.repaired = std::move(confirmation.repaired);
    comparison.faulty_outputs = std::move(confirmation.faulty_outputs);
  }
  append(report.findings, std::move(confirmation.findings));
  append(report.diagnostics.notes, std::move(confirmation.notes));
  append(report.diagnostics.unchecked, std::move(confirmation.unchecked));
}

}  // namespace

GraphComparison compare_graphs(InstancePair instances, const ConstantPairs& constants, const DiffOptions& options,
                               Report& report) {
  instances = substitute_matched_attributes(std::move(instances), constants);
  const size_t boundary_output_count = options.layers ? select_layers(instances, constants, options) : 0;
  InstancePair selected_instances = select_subgraphs(std::move(instances), constants, options);
  PairingResult pairing = match_activations(selected_instances, constants, options, boundary_output_count);
  InstancePair paired_instances = assign_fused_activations(std::move(selected_instances), pairing);
  report_pairing(paired_instances, pairing, options, report);
  Outputs exact = collect_exact_outputs(paired_instances.candidate, pairing.outputs, report.diagnostics.notes);

  GraphComparison comparison{.instances = select_matched_outputs(std::move(paired_instances), pairing.outputs),
                             .exact = std::move(exact)};
  for (const TensorMatch& match : pairing.candidate_matches) comparison.matched_values.push_back(match.matched_value);
  renumber_faulty_outputs(pairing);
  if (comparison.exact.empty() || !report.diagnostics.unchecked.empty())
    report_unconfirmed_faults(comparison.instances.candidate.graph, pairing.faults, report.diagnostics.unchecked);
  if (!comparison.exact.empty()) report_defects(comparison, pairing, constants, options, report);
  return comparison;
}

}  // namespace tensorblame
