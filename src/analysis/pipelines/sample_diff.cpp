#include "analysis/pipelines/sample_diff.h"

#include <optional>
#include <utility>

#include "analysis/core/branch_inlining.h"
#include "analysis/pipelines/graph_comparison.h"
#include "analysis/pipelines/padded_differences.h"
#include "analysis/pipelines/precision_comparison.h"
#include "analysis/pipelines/stored_graph.h"
#include "analysis/profile/graph_neighbourhood.h"
#include "analysis/profile/profiler.h"
#include "analysis/runtime_verification/reproducer_generation.h"
#include "analysis/runtime_verification/runtime_check.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

// Verifies `instance` on `runtime`, if not null, and returns the observed outputs.
Observations verify_on_runtime(const ModelInstance& compared_instance, Runtime* runtime, bool in_reference,
                               const DiffOptions& options, Report& report) {
  if (runtime == nullptr) return {};
  const Graph* stored_graph = in_reference ? options.stored_reference : options.stored_candidate;
  std::optional<ModelInstance> stored_instance;
  if (stored_graph != nullptr) stored_instance = create_stored_instance(compared_instance, *stored_graph);
  const ModelInstance& instance = stored_instance ? *stored_instance : compared_instance;
  std::vector<Reproducer> reproducers;
  RuntimeCheckResult check_result =
      check_runtime_or_trace(instance, {},
                             {.runtime = runtime,
                              .progress = options.progress,
                              .reproducers = options.reproducers == nullptr ? nullptr : &reproducers,
                              .assess_model_precision = false,
                              .uses_simulated_draws = true});
  for (Finding& finding : check_result.report.findings) finding.in_reference = in_reference;
  for (Reproducer& reproducer : reproducers) {
    if (in_reference) reproducer.runner = Reproducer::Runner::reference_runtime;
    options.reproducers->push_back(std::move(reproducer));
  }
  append(report.findings, std::move(check_result.report.findings));
  append(report.diagnostics.notes, std::move(check_result.report.diagnostics.notes));
  append(report.diagnostics.unchecked, std::move(check_result.report.diagnostics.unchecked));
  report.checked_nodes += check_result.report.checked_nodes;
  report.unchecked_nodes += check_result.report.unchecked_nodes;
  Observations observed;
  for (size_t index = 0; index < check_result.observed.size(); ++index) {
    if (check_result.observed[index]) observed[instance.graph.outputs[index]] = check_result.observed[index];
  }
  return stored_instance ? convert_stored_outputs(compared_instance, observed) : observed;
}

Report run_diff_stages(InstancePair instances, const ConstantPairs& constants, const DiffOptions& options,
                       ComparedOutputs& outputs) {
  Report report;
  std::optional<Profiler> profiler;
  if (options.collect_profile) instances.candidate.observer = &profiler.emplace(instances.candidate.graph);
  const Observations reference_observed =
      verify_on_runtime(instances.reference, options.reference_runtime, true, options, report);
  const Observations candidate_observed =
      verify_on_runtime(instances.candidate, options.runtime, false, options, report);

  // Graph comparison uses the reference's values of rounded attributes, and precision analysis uses the candidate's.
  // Only a candidate that has such attributes needs a second graph.
  std::optional<Graph> rounded_graph;
  if (!constants.attributes.empty()) rounded_graph = instances.candidate.graph;
  GraphComparison comparison = compare_graphs(std::move(instances), constants, options, report);
  const auto& [reference, compared_candidate] = comparison.instances;
  std::optional<ModelInstance> rounded_candidate;
  if (rounded_graph) {
    rounded_candidate =
        replace_outputs(compared_candidate.with_graph(*std::move(rounded_graph)), compared_candidate.graph.outputs);
  }
  const ModelInstance& candidate = rounded_candidate ? *rounded_candidate : compared_candidate;

  if (!comparison.exact.empty()) {
    const PrecisionComparisonInputs inputs{{reference, reference_observed},
                                           {candidate, candidate_observed},
                                           comparison.exact,
                                           constants,
                                           options,
                                           outputs};
    if (comparison.repaired) {
      compare_precision_with_defects(inputs, *std::move(comparison.repaired), std::move(comparison.faulty_outputs),
                                     report);
    } else {
      compare_precision(inputs, report);
    }
    if (options.reproducers != nullptr)
      append(*options.reproducers, create_range_reproducers(candidate, report.findings));
  }
  if (profiler) {
    report.profile = profiler->build_profile(candidate.graph, constants);
    add_neighbourhoods(report.findings, candidate.graph, *profiler, reference.graph, comparison.matched_values);
  }
  return report;
}

Report diff_with_inlined_branches(InstancePair instances, const ConstantPairs& constants, const DiffOptions& options,
                                  ComparedOutputs& outputs) {
  // A runtime receives the unmodified model, so its branches are not inlined.
  std::optional<ModelInstance> reference =
      options.reference_runtime == nullptr ? inline_static_branches(instances.reference) : std::nullopt;
  std::optional<ModelInstance> candidate =
      options.runtime == nullptr ? inline_static_branches(instances.candidate) : std::nullopt;
  if (!reference && !candidate) return run_diff_stages(std::move(instances), constants, options, outputs);
  InstancePair inlined_instances{std::move(reference).value_or(std::move(instances.reference)),
                                 std::move(candidate).value_or(std::move(instances.candidate))};
  const ConstantPairs inlined_constants =
      pair_constants(inlined_instances.reference.graph, inlined_instances.candidate.graph);
  return run_diff_stages(std::move(inlined_instances), inlined_constants, options, outputs);
}

}  // namespace

Report diff_sample(InstancePair instances, const ConstantPairs& constants, const DiffOptions& options) {
  if (!options.mask.empty() || !options.from.empty() || !options.to.empty()) {
    ComparedOutputs outputs;
    return diff_with_inlined_branches(std::move(instances), constants, options, outputs);
  }
  DiffOptions run_options = options;
  const auto diff_transformed = [&](const InstanceTransform& transform, ComparedOutputs& outputs) {
    Report report = diff_with_inlined_branches({transform(instances.reference), transform(instances.candidate)},
                                               constants, run_options, outputs);
    run_options.matched_graphs = nullptr;  // a later run may have other inputs
    return report;
  };
  return analyse_real_positions(
      {instances.reference, &instances.candidate, options.gate, options.reproducers, diff_transformed});
}

}  // namespace tensorblame
