#include "analysis/pipelines/diff.h"

#include <algorithm>
#include <utility>

#include "analysis/activation_matching/diagnostics.h"
#include "analysis/constant_matching/constant_matching.h"
#include "analysis/core/diagnostics.h"
#include "analysis/core/verdict.h"
#include "analysis/input_search/input_search.h"
#include "analysis/inputs/image_scaling.h"
#include "analysis/pipelines/diagnostics.h"
#include "analysis/pipelines/packed_weight_sharing.h"
#include "analysis/pipelines/random_streams.h"
#include "analysis/pipelines/sample_diff.h"
#include "analysis/pipelines/tensor_selection.h"
#include "analysis/precision/diagnostics.h"
#include "support/fail.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

InstancePair create_instance_pair(const Graph& reference, const Graph& candidate, const Sample& sample,
                                  const DiffOptions& options) {
  InstancePair instances{create_instance(reference, sample.values[0], options.progress),
                         create_instance(candidate, sample.values[1], options.progress)};
  instances.candidate.accumulate_in_fp16 = options.accumulate_in_fp16;
  share_random_streams(instances.reference.graph, instances.candidate.graph);
  return instances;
}

// A generated sample can fail on a model that declares more general shapes than it supports.
Report report_edge_case_failure(const ModelInstance& reference, const Error& error) {
  Report report;
  try {
    reference.run("running the reference", {reference.create_policy({})});
    report.diagnostics.unchecked.push_back(diagnostics::kCandidateFailsEdgeCaseSample(error.what()));
  } catch (const Error& reference_error) {
    report.diagnostics.notes.push_back(diagnostics::kEdgeCaseSampleSkipped(reference_error.what()));
  }
  return report;
}

void report_partial_weight_mismatches(const Graph& candidate, const ConstantPairs& constants, Report& report) {
  if (!report.findings.empty()) return;
  for (const ConstantPairs::PartialMatch& mismatch : constants.partial_matches) {
    report.diagnostics.notes.push_back(diagnostics::kBenignWeightMismatch(candidate.values[mismatch.candidate].name));
  }
}

NamedSample name_inputs(std::span<const Graph* const> models, const Sample& sample) {
  NamedSample named_sample{sample.description};
  for (size_t model_index = 0; model_index < models.size(); ++model_index) {
    const Graph& model = *models[model_index];
    for (size_t index = 0; index < model.inputs.size(); ++index) {
      const std::string& name = model.values[model.inputs[index]].name;
      if (std::ranges::count(sample.description.inputs, name, &InputDescription::name) > 0 &&
          std::ranges::count(named_sample.inputs, name, &NamedTensor::name) == 0)
        named_sample.inputs.push_back({name, sample.values[model_index][index]});
    }
  }
  return named_sample;
}

// Compares two models on one sample after another, and merges the results into one report.
class SampleComparer {
 public:
  SampleComparer(std::span<const Graph* const> models, const ConstantPairs& constants, const DiffOptions& options,
                 Report& report)
      : models_(models), constants_(constants), options_(options), report_(report) {}

  void compare_given_samples(std::span<const Sample> samples) {
    for (const Sample& sample : samples) {
      DiffOptions options = options_;
      if (&sample == samples.data() && is_search_enabled()) options.matched_graphs = &matched_graphs_;
      try {
        add_sample(sample, compare_sample(sample, options));
      } catch (const Error& error) {
        if (!sample.is_edge_case_sample) rethrow_with_input_hint(error, sample);
        const ModelInstance instance = create_instance(*models_[0], sample.values[0], options.progress);
        merge_sample_report(report_, report_edge_case_failure(instance, error));
      }
    }
  }

  // A defect in the graphs decides the verdict already, and leaves matches that are no equivalences.
  void search_further_samples(const InputRequest& request, std::span<const Sample> samples) {
    const auto is_graph_defect = [](const Finding& finding) {
      return finding.cause == Cause::graph || finding.cause == Cause::weights;
    };
    if (!is_search_enabled() || report_.outputs.empty() || std::ranges::any_of(report_.findings, is_graph_defect))
      return;
    InputSearchResult result =
        search_inputs({models_, request, samples, matched_graphs_, report_,
                       [this](const Sample& sample) { return simulate_sample(sample); }, options_.progress});
    append(report_.diagnostics.notes, std::move(result.notes));
    append(report_.diagnostics.unchecked, std::move(result.unchecked));
    if (!result.counterexample) return;
    SampleComparison& comparison = result.counterexample->comparison;
    add_sample(result.counterexample->sample, std::move(comparison.report));
    if (options_.reproducers != nullptr) append(*options_.reproducers, std::move(comparison.reproducers));
  }

 private:
  // A comparison that starts inside the models has no model inputs to vary.
  bool is_search_enabled() const { return !options_.disable_search && options_.from.empty() && !options_.layers; }

  Report compare_sample(const Sample& sample, const DiffOptions& options) const {
    return diff_sample(create_instance_pair(*models_[0], *models_[1], sample, options), constants_, options);
  }

  SampleComparison simulate_sample(const Sample& sample) const {
    SampleComparison comparison;
    DiffOptions options = options_;
    options.runtime = options.reference_runtime = nullptr;
    if (options.reproducers != nullptr) options.reproducers = &comparison.reproducers;
    comparison.report = compare_sample(sample, options);
    return comparison;
  }

  void add_sample(const Sample& sample, Report sample_report) {
    merge_sample_report(report_, std::move(sample_report));
    report_.samples.push_back(sample.description);
    if (options_.used_samples != nullptr) options_.used_samples->push_back(name_inputs(models_, sample));
  }

  std::span<const Graph* const> models_;
  const ConstantPairs& constants_;
  const DiffOptions& options_;
  Report& report_;
  MatchedGraphs matched_graphs_;
};

}  // namespace

Report diff(const Graph& reference, const Graph& candidate, const DiffOptions& options) {
  if (const auto unscaled_graph = remove_pixel_scaling(candidate, reference))
    return diff(reference, *unscaled_graph, options);
  if (const auto unscaled_graph = remove_pixel_scaling(reference, candidate))
    return diff(*unscaled_graph, candidate, options);
  if (const auto separated_graph = separate_packed_weights(candidate))
    return diff(reference, *separated_graph, options);
  if (const auto separated_graph = separate_packed_weights(reference))
    return diff(*separated_graph, candidate, options);
  validate_selected_names(reference, candidate, options);
  if ((options.runtime != nullptr || options.reference_runtime != nullptr) &&
      !(options.from.empty() && options.to.empty())) {
    fail("--from and --to cannot be combined with a runtime, which executes complete models; remove one or the other");
  }
  const Graph* const models[] = {&reference, &candidate};
  InputRequest request = options.inputs;
  request.allow_unmatched_inputs = !options.from.empty();
  const std::vector<Sample> samples = create_samples(models, request);
  if (options.progress) options.progress("matching weights", 0);
  const ConstantPairs constants = pair_constants(reference, candidate);

  Report report{.reference = describe_model(reference),
                .candidate = describe_model(candidate),
                .seed = options.inputs.seed,
                .gate = options.gate};
  SampleComparer comparer(models, constants, options, report);
  comparer.compare_given_samples(samples);
  comparer.search_further_samples(request, samples);
  if (!request.allow_unmatched_inputs) append(report.diagnostics.notes, describe_unmatched_inputs(models, request));
  append(report.diagnostics.unchecked, find_image_range_mismatches(models, request));
  report_partial_weight_mismatches(candidate, constants, report);
  if (!constants.unmatched_weights.empty()) {
    report.diagnostics.notes.push_back(diagnostics::kUnmatchedQuantisedWeights(
        candidate.values[constants.unmatched_weights.front()].name, std::ssize(constants.unmatched_weights)));
  }
  if (constants.compressed_count > 0)
    report.diagnostics.notes.push_back(diagnostics::kCompressedWeights(constants.compressed_count));
  if (options.reference_runtime != nullptr) report.reference.runtime = options.reference_runtime->get_description();
  if (options.runtime != nullptr) report.candidate.runtime = options.runtime->get_description();
  if (options.accumulate_in_fp16) report.diagnostics.notes.push_back(diagnostics::kFp16Accumulation());
  finalise_report(report);
  return report;
}

}  // namespace tensorblame
