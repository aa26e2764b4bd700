#include "analysis/pipelines/check.h"

#include <algorithm>
#include <cmath>

#include "analysis/core/diagnostics.h"
#include "analysis/core/tensor_comparison.h"
#include "analysis/core/verdict.h"
#include "analysis/pipelines/diagnostics.h"
#include "analysis/pipelines/padded_differences.h"
#include "analysis/precision/diagnostics.h"
#include "analysis/precision/near_ties.h"
#include "analysis/precision/precision.h"
#include "analysis/profile/error_map.h"
#include "analysis/profile/graph_neighbourhood.h"
#include "analysis/runtime_verification/reproducer_generation.h"
#include "analysis/runtime_verification/runtime_check.h"
#include "graph/dependence.h"
#include "support/fail.h"
#include "support/number_format.h"

namespace tensorblame {
namespace {

// Compares the model's outputs in declared mode with those in exact mode.
Report check_model_precision(const ModelInstance& instance, const CheckOptions& options, ComparedOutputs& outputs) {
  Report report;
  const int64_t node_count = std::ranges::count(
      find_required_nodes(instance.graph, instance.graph.outputs, std::vector<bool>(instance.graph.values.size())),
      true);
  Outputs exact;
  try {
    exact = run_exact(instance);
  } catch (const Unsupported& error) {
    report.diagnostics.unchecked.push_back(diagnostics::kUnsupported(error.what()));
    report.unchecked_nodes = node_count;
    return report;
  }
  const DeclaredRun declared_run = run_declared(instance);
  PrecisionAssessment assessment = assess_precision(instance, {}, exact, declared_run);
  for (size_t index = 0; index < exact.size(); ++index) {
    const std::string& name = instance.graph.values[instance.graph.outputs[index]].name;
    if (exact[index].count() != declared_run.outputs[index].count()) {
      report.outputs.push_back(
          compare_resized_outputs({name, exact[index]}, {name, declared_run.outputs[index]}, options.gate));
      continue;
    }
    report.outputs.push_back(
        compare_tensors({name, exact[index]}, {name, declared_run.outputs[index]}, options.gate, true));
    outputs.push_back({exact[index], declared_run.outputs[index]});
    if (std::isfinite(assessment.rounding_errors[index]))
      report.outputs.back().rounding_floor = assessment.rounding_errors[index];
    if (options.collect_profile)
      report.outputs.back().map = compute_error_map(exact[index], declared_run.outputs[index]);
  }
  report.findings = std::move(assessment.findings);
  report.diagnostics.notes = std::move(assessment.notes);
  report.diagnostics.unchecked = describe_nans(instance.graph, exact);
  append(report.diagnostics.unchecked, std::move(assessment.unexplained));
  report.error_shares = compute_error_contributions(instance.graph, declared_run.logs, 0);
  report.layer_shares = std::move(assessment.layer_contributions);
  report.headroom = std::move(assessment.headroom);
  report.checked_nodes = node_count;
  if (options.reproducers != nullptr) append(*options.reproducers, create_range_reproducers(instance, report.findings));
  return report;
}

Report check_device(const ModelInstance& instance, std::span<const NamedTensor> trace_tensors,
                    const RuntimeCheckOptions& options, ComparedOutputs& outputs) {
  RuntimeCheckResult result = check_runtime_or_trace(instance, trace_tensors, options);
  for (size_t index = 0; index < std::min(result.exact.size(), result.observed.size()); ++index) {
    if (result.observed[index] && result.observed[index].count() == result.exact[index].count())
      outputs.push_back({result.exact[index], result.observed[index]});
  }
  return std::move(result.report);
}

Report check_masked_sample(ModelInstance instance, std::span<const NamedTensor> trace_tensors,
                           const CheckOptions& options, ComparedOutputs& outputs) {
  std::optional<Profiler> profiler;
  if (options.collect_profile) instance.observer = &profiler.emplace(instance.graph);
  const bool is_simulated = options.runtime == nullptr && !options.trace;
  const RuntimeCheckOptions runtime_options{.runtime = options.runtime,
                                            .trace = options.trace ? &*options.trace : nullptr,
                                            .gate = options.gate,
                                            .progress = options.progress,
                                            .reproducers = options.reproducers,
                                            .assess_model_precision = options.assess_model_precision};
  Report report = is_simulated ? check_model_precision(instance, options, outputs)
                               : check_device(instance, trace_tensors, runtime_options, outputs);
  if (profiler) {
    report.profile = profiler->build_profile(instance.graph, {});
    add_neighbourhoods(report.findings, instance.graph, *profiler);
  }
  return report;
}

Report check_sample(const ModelInstance& instance, std::span<const NamedTensor> trace_tensors,
                    const CheckOptions& options) {
  const auto check_transformed = [&](const InstanceTransform& transform, ComparedOutputs& outputs) {
    return check_masked_sample(transform(instance), trace_tensors, options, outputs);
  };
  return analyse_real_positions(
      {instance, nullptr, options.gate, options.reproducers, check_transformed, options.trace.has_value()});
}

// Returns `request` with the model inputs that `trace` contains, unless the user supplied inputs.
InputRequest add_trace_inputs(const Trace& trace, const Graph& model, InputRequest request) {
  if (!request.user_inputs.empty()) return request;
  for (const std::vector<NamedTensor>& trace_tensors : trace.samples) {
    std::vector<UserInputTensor>& user_inputs = request.user_inputs.emplace_back();
    for (const ValueId id : model.inputs) {
      const auto match = std::ranges::find(trace_tensors, model.values[id].name, &NamedTensor::name);
      if (match != trace_tensors.end()) user_inputs.push_back({match->name, match->tensor, trace.source});
    }
  }
  return request;
}

// If the inputs differ from those of `trace`, the first node on every path would be a false positive.
void downgrade_to_inconclusive(Report& report, const Trace& trace) {
  if (report.findings.empty()) return;
  report.findings.clear();
  report.diagnostics.unchecked.push_back(diagnostics::kTraceInputsMissing(trace.source));
}

}  // namespace

Report check(const Graph& model, const CheckOptions& options) {
  const Graph* const models[] = {&model};
  const InputRequest request = options.trace ? add_trace_inputs(*options.trace, model, options.inputs) : options.inputs;
  std::vector<Sample> samples = create_samples(models, request);
  Report report{
      .command = Command::check, .candidate = describe_model(model), .seed = options.inputs.seed, .gate = options.gate};
  if (options.trace) {
    std::erase_if(samples, [](const Sample& sample) { return sample.is_edge_case_sample; });
    if (samples.size() != options.trace->samples.size()) {
      fail("{}: the trace has {}, but the input sample count is {}; pass the inputs that the trace was recorded with",
           options.trace->source, format_count(std::ssize(options.trace->samples), "sample"), samples.size());
    }
    if (!options.trace->is_reference) report.candidate.runtime = options.trace->source;
  }

  for (size_t index = 0; index < samples.size(); ++index) {
    ModelInstance instance = create_instance(model, samples[index].values[0], options.progress);
    instance.accumulate_in_fp16 = options.accumulate_in_fp16;
    const std::span<const NamedTensor> trace_tensors =
        options.trace ? options.trace->samples[index] : std::span<const NamedTensor>();
    try {
      // Verifies that the model can run this sample, so that a failure of the model is not attributed to the runtime.
      if (samples[index].is_edge_case_sample) instance.run("validating an edge-case sample", {make_declared_policy()});
    } catch (const Error& error) {
      report.diagnostics.notes.push_back(diagnostics::kEdgeCaseSampleSkipped(error.what()));
      continue;
    }
    try {
      merge_sample_report(report, check_sample(instance, trace_tensors, options));
    } catch (const Error& error) {
      rethrow_with_input_hint(error, samples[index]);
    }
    report.samples.push_back(samples[index].description);
  }
  const auto has_missing_inputs = [&](const std::vector<UserInputTensor>& user_inputs) {
    return user_inputs.size() < model.inputs.size();
  };
  if (options.trace && std::ranges::any_of(request.user_inputs, has_missing_inputs))
    downgrade_to_inconclusive(report, *options.trace);
  if (options.runtime != nullptr) report.candidate.runtime = options.runtime->get_description();
  if (options.accumulate_in_fp16) report.diagnostics.notes.push_back(diagnostics::kFp16Accumulation());
  finalise_report(report);
  return report;
}

}  // namespace tensorblame
