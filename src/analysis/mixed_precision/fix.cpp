#include "analysis/mixed_precision/fix.h"

#include <algorithm>

#include "analysis/core/diagnostics.h"
#include "analysis/core/verdict.h"
#include "analysis/inputs/padding_detection.h"
#include "analysis/mixed_precision/augmentation.h"
#include "analysis/mixed_precision/diagnostics.h"
#include "analysis/mixed_precision/fix_report.h"
#include "analysis/mixed_precision/ranking.h"
#include "analysis/mixed_precision/search.h"
#include "analysis/precision/precision.h"
#include "analysis/root_cause/lockstep.h"
#include "numerics/error_limits.h"
#include "numerics/precision_limits.h"
#include "numerics/relative_error.h"
#include "numerics/search_limits.h"
#include "support/fail.h"
#include "support/number_format.h"

namespace tensorblame {
namespace {

using namespace repair;

constexpr size_t kMaxCachedWeightBytes = size_t{1} << 30;
// The number of augmented samples in one batch. That many given samples need no augmentation.
constexpr int kMinValidationSampleCount = 24;

void update_elementwise_max(std::vector<double>& maxima, const std::vector<double>& values) {
  maxima.resize(values.size());
  std::ranges::transform(maxima, values, maxima.begin(), [](double a, double b) { return std::max(a, b); });
}

class PrecisionFixer {
 public:
  PrecisionFixer(const Graph& model, const FixOptions& options, DiagnosticRenderer render_diagnostic)
      : model_(model),
        options_(options),
        render_diagnostic_(render_diagnostic),
        profile_(
            model, options.low_type,
            options.reference == nullptr ? RangeProfile::ConversionMode::lower : RangeProfile::ConversionMode::raise,
            options.rules),
        builder_(profile_, kMaxCachedWeightBytes),
        all_low_precision_{std::vector<bool>(model.nodes.size())} {}

  FixReport run_repair() {
    result_ = {.model = describe_model(model_), .seed = options_.inputs.seed};
    if (options_.reference != nullptr) {
      result_.reference = describe_model(*options_.reference);
      constants_ = pair_constants(*options_.reference, model_);
      profile_.match_dequantised_equivalents(*options_.reference, constants_);
    }
    AssignmentEvaluator evaluator(builder_, create_validation_samples(), options_.progress);
    profile_.finalise_roles();
    losses_ = find_precision_losses(profile_, options_.reference != nullptr && options_.write_model);
    record_precision_label();
    evaluator.set_stage("running in low precision");
    const std::vector<double> errors_before = measure_max_errors(evaluator, all_low_precision_, true);

    std::vector<double> budgets = choose_budgets(evaluator);
    AssignmentSearchResult search_result = search_assignment(profile_, losses_, evaluator, budgets, options_.headroom);
    if (search_result.meets_budget && result_.precision == "quantised")
      validate_on_augmented_samples(evaluator, budgets, search_result);
    // The error limits of `diff` decrease as more nodes use float32, so the default budgets may need to be reduced.
    for (int iteration = 0; iteration < kMaxBudgetHalvingCount && search_result.meets_budget && !options_.budget &&
                            !has_only_rounding_error(evaluator, search_result.assignment);
         ++iteration) {
      std::vector<double> halved_budgets = budgets;
      for (double& budget : halved_budgets) budget /= 2;
      AssignmentSearchResult refined_result =
          search_assignment(profile_, losses_, evaluator, halved_budgets, options_.headroom);
      if (!refined_result.meets_budget) break;
      search_result = std::move(refined_result);
      budgets = std::move(halved_budgets);
    }
    const bool should_write = search_result.meets_budget && options_.write_model;
    const std::vector<double> errors_after = should_write
                                                 ? write_and_verify(evaluator, search_result.assignment, budgets)
                                                 : measure_max_errors(evaluator, search_result.assignment);
    for (size_t index = 0; index < budgets.size(); ++index) {
      result_.outputs.push_back(
          {model_.values[model_.outputs[index]].name, budgets[index], errors_before[index], errors_after[index]});
    }
    result_.run_count = evaluator.run_count();
    if (!search_result.meets_budget && graphs_differ_) {
      result_.diagnostics.notes.push_back(diagnostics::kGraphsDifferBeyondPrecision());
    }
    populate_fix_report(profile_, losses_, search_result, result_);
    return std::move(result_);
  }

 private:
  ValidationSample create_validation_sample(const Sample& sample) {
    ModelInstance instance = create_instance(model_, sample.values.back(), options_.progress);
    Outputs expected(model_.outputs.size());
    if (options_.reference != nullptr) {
      const KnownValues reference_inputs =
          bind_inputs(*options_.reference, std::vector<Value>(sample.values[0].begin(), sample.values[0].end()));
      const PairingResult pairing = pair_tensors({*options_.reference, reference_inputs}, {model_, instance.inputs},
                                                 constants_, OutputOrder::by_name, options_.progress);
      reference_output_indices_.resize(expected.size());
      for (const OutputPair& pair : pairing.outputs) {
        expected[pair.candidate] = pair.exact;
        reference_output_indices_[pair.candidate] = pair.reference;
      }
      if (!std::ranges::all_of(expected, &Tensor::operator bool)) {
        fail<Unsupported>(
            "{}: not every output can be compared with the reference's. {}", model_.source,
            pairing.unchecked.empty() ? "See `tensorblame diff`." : render_diagnostic_(pairing.unchecked.front()));
      }
      instance.activations = pairing.activations;
      graphs_differ_ |= !pairing.faults.empty();
    }
    const Outputs exact = profile_.profile_sample(instance, constants_.matched_values);
    if (options_.reference == nullptr) expected = exact;
    if (const Diagnostics nan_outputs = describe_nans(model_, expected); !nan_outputs.empty()) {
      fail<Unsupported>("{}: {}", model_.source, render_diagnostic_(nan_outputs.front()));
    }
    ValidationSample validation_sample{instance.inputs, instance.activations, std::move(expected)};
    exclude_padding(sample, validation_sample);
    return validation_sample;
  }

  void exclude_padding(const Sample& sample, ValidationSample& validation_sample) {
    const Graph& original = options_.reference == nullptr ? model_ : *options_.reference;
    const std::optional<SamplePadding> padding = find_padding(create_instance(original, sample.values.front(), {}));
    if (!padding) return;
    validation_sample.mask = padding->mask;
    for (Tensor& output : validation_sample.expected) output = apply_output_mask(output, padding->mask);
    Diagnostics& notes = result_.diagnostics.notes;
    if (std::ranges::count(notes, padding->note.code, &Diagnostic::code) == 0) notes.push_back(padding->note);
  }

  std::vector<ValidationSample> create_validation_samples() {
    std::vector<const Graph*> models = {&model_};
    if (options_.reference != nullptr) models.insert(models.begin(), options_.reference);
    std::vector<ValidationSample> validation_samples;
    for (const Sample& sample : create_samples(models, options_.inputs)) {
      try {
        validation_samples.push_back(create_validation_sample(sample));
        result_.samples.push_back(sample.description);
        samples_.push_back(sample);
      } catch (const Error& error) {
        if (!sample.is_edge_case_sample) rethrow_with_input_hint(error, sample);
        result_.diagnostics.notes.push_back(diagnostics::kEdgeCaseSampleSkipped(error.what()));
      }
    }
    return validation_samples;
  }

  void record_precision_label() {
    bool has_floats = false;
    bool has_quantisers = false;
    for (NodeId id = 0; id < std::ssize(model_.nodes); ++id) {
      has_floats |= profile_.role(id) == ConversionRole::convertible;
      has_quantisers |= model_.nodes[id].has_trait(kQuantises | kDequantises | kPackedWeight);
    }
    if (options_.reference == nullptr && !has_floats) {
      const auto& reasons = profile_.exclusion_reasons();
      fail("{}: has no float32 node that can be converted{}", model_.source,
           reasons.empty() ? "; if it is already converted, specify the original with --reference"
                           : ", since " + render_diagnostic_(reasons.begin()->second));
    }
    result_.precision = has_floats || !has_quantisers ? get_dtype_name(options_.low_type) : "quantised";
  }

  static std::vector<double> measure_max_errors(AssignmentEvaluator& evaluator, const PrecisionAssignment& assignment,
                                                bool save_checkpoints = false) {
    std::vector<double> max_errors;
    for (size_t sample_index = 0; sample_index < evaluator.validation_samples().size(); ++sample_index) {
      update_elementwise_max(
          max_errors, compute_output_errors(evaluator.validation_samples()[sample_index].expected,
                                            evaluator.run_assignment(assignment, sample_index, save_checkpoints)));
    }
    return max_errors;
  }

  std::vector<double> choose_budgets(AssignmentEvaluator& evaluator) const {
    if (options_.budget) return std::vector(model_.outputs.size(), *options_.budget);
    std::vector<double> rounding_errors;
    for (size_t sample_index = 0; sample_index < evaluator.validation_samples().size(); ++sample_index) {
      const Outputs& expected = evaluator.validation_samples()[sample_index].expected;
      try {
        update_elementwise_max(
            rounding_errors,
            estimate_rounding_error(evaluator.create_instance(all_low_precision_, sample_index), constants_, expected)
                .errors);
      } catch (const Error&) {  // a size is not representable in `low_type`; assumes only the outputs' own rounding
        update_elementwise_max(rounding_errors,
                               std::vector(expected.size(), kRoundoffsPerUlp * get_unit_roundoff(options_.low_type)));
      }
    }
    return compute_default_budgets(rounding_errors);
  }

  ValidationSample create_augmented_sample(const Sample& sample, const ValidationSample& base_sample) const {
    const ModelInstance reference_instance =
        create_instance(*options_.reference, sample.values.front(), options_.progress);
    const Outputs outputs =
        reference_instance.run("running the reference on augmented samples", {reference_instance.create_policy({})});
    ValidationSample validation_sample{
        bind_inputs(model_, std::vector<Value>(sample.values.back().begin(), sample.values.back().end())),
        base_sample.activations};
    for (const int index : reference_output_indices_) validation_sample.expected.push_back(outputs[index]);
    return validation_sample;
  }

  // Validates `search_result` on augmented samples, and repeats the search with those that fail. Quantiser ranges are
  // calibrated without a margin, so a quantiser that is accurate on a few samples may saturate on others.
  void validate_on_augmented_samples(AssignmentEvaluator& evaluator, const std::vector<double>& budgets,
                                     AssignmentSearchResult& search_result) {
    constexpr int kMaxAugmentedSampleCount = kMaxAugmentedBatchCount * kMinValidationSampleCount;
    if (std::ssize(samples_) >= kMinValidationSampleCount) return;
    if (!options_.augments_images || !augment_images(samples_, 1)) {
      result_.diagnostics.notes.push_back(diagnostics::kFewValidationSamples());
      return;
    }
    int augmented_count = 0;
    while (augmented_count < kMaxAugmentedSampleCount) {
      ModelInstance instance = evaluator.create_instance(search_result.assignment, 0);
      std::vector<SampleDescription> failed_samples;
      for (int batch_index = 0; batch_index < kMinValidationSampleCount; ++batch_index) {
        const Sample sample = *augment_images(samples_, ++augmented_count);
        ValidationSample validation_sample = create_augmented_sample(sample, evaluator.validation_samples().front());
        instance.inputs = validation_sample.inputs;
        instance.mask = validation_sample.mask;
        const Outputs outputs = instance.run("validating on augmented samples",
                                             {instance.create_policy({.mode = PrecisionConfig::Mode::declared})});
        if (compute_budget_ratio(compute_output_errors(validation_sample.expected, outputs), budgets) <=
            extrapolate_sample_error(1))
          continue;
        evaluator.add_sample(std::move(validation_sample));
        failed_samples.push_back(sample.description);
      }
      if (failed_samples.empty()) break;
      AssignmentSearchResult refined_result =
          search_assignment(profile_, losses_, evaluator, budgets, options_.headroom);
      if (!refined_result.meets_budget) {
        evaluator.truncate_samples(result_.samples.size());
        result_.diagnostics.notes.push_back(diagnostics::kAugmentedSamplesInfeasible());
        return;
      }
      search_result = std::move(refined_result);
      append(result_.samples, std::move(failed_samples));
    }
    const int64_t added_count = std::ssize(result_.samples) - std::ssize(samples_);
    result_.diagnostics.notes.push_back(added_count == 0
                                            ? diagnostics::kAugmentedSamplesPassed(augmented_count)
                                            : diagnostics::kAugmentedSamplesAdded(augmented_count, added_count));
  }

  // Returns whether rounding explains all errors.
  bool has_only_rounding_error(AssignmentEvaluator& evaluator, const PrecisionAssignment& assignment) const {
    for (size_t sample_index = 0; sample_index < evaluator.validation_samples().size(); ++sample_index) {
      const Outputs& expected = evaluator.validation_samples()[sample_index].expected;
      const std::vector<double> errors =
          compute_output_errors(expected, evaluator.run_assignment(assignment, sample_index, true));
      if (get_max_error(errors) < kMinSignificantRelativeError) continue;
      const ModelInstance instance = evaluator.create_instance(assignment, sample_index);
      if (!assess_precision(instance, constants_, expected, run_declared(instance)).is_within_rounding()) return false;
    }
    return true;
  }

  std::vector<double> write_and_verify(AssignmentEvaluator& evaluator, const PrecisionAssignment& assignment,
                                       const std::vector<double>& budgets) {
    if (options_.progress) options_.progress("writing the model", 0);
    ModelInstance reloaded_instance{.graph = options_.write_model(builder_.build_revision(assignment)),
                                    .progress = options_.progress};
    std::vector<double> max_errors;
    for (const ValidationSample& validation_sample : evaluator.validation_samples()) {
      std::vector<Value> inputs;
      for (const auto& input : validation_sample.inputs) inputs.push_back(input.second);
      reloaded_instance.inputs = bind_inputs(reloaded_instance.graph, inputs);
      reloaded_instance.mask = validation_sample.mask;
      reloaded_instance.activations.clear();
      for (const auto& [id, range] : validation_sample.activations) {
        reloaded_instance.activations[reloaded_instance.graph.find_value(model_.values[id].name)] = range;
      }
      const Outputs outputs = reloaded_instance.run(
          "verifying the file", {reloaded_instance.create_policy({.mode = PrecisionConfig::Mode::declared})});
      update_elementwise_max(max_errors, compute_output_errors(validation_sample.expected, outputs));
    }
    if (exceeds_limits(max_errors, budgets)) {
      fail<Unsupported>("{}: the repaired file was discarded because its output error of {} exceeds the budget",
                        model_.source, format_percent(get_max_error(max_errors)));
    }
    result_.is_verified = true;
    return max_errors;
  }

  const Graph& model_;
  const FixOptions& options_;
  DiagnosticRenderer render_diagnostic_;
  RangeProfile profile_;
  MixedPrecisionBuilder builder_;
  PrecisionAssignment all_low_precision_;
  ConstantPairs constants_;
  std::vector<Sample> samples_;
  std::vector<int> reference_output_indices_;  // indexed by the outputs of `model_`
  std::vector<PrecisionLoss> losses_;
  bool graphs_differ_ = false;
  FixReport result_;
};

}  // namespace

FixReport fix_precision(const Graph& model, const FixOptions& options, DiagnosticRenderer render_diagnostic) {
  return PrecisionFixer(model, options, render_diagnostic).run_repair();
}

DType find_low_precision_type(const Graph& model) {
  const auto count_values_of_type = [&](DType type) {
    return std::ranges::count_if(model.values, [&](const ValueInfo& value) { return value.type == type; });
  };
  return count_values_of_type(DType::bf16) > count_values_of_type(DType::f16) ? DType::bf16 : DType::f16;
}

}  // namespace tensorblame
