#include "analysis/pipelines/precision_comparison.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "analysis/core/tensor_comparison.h"
#include "analysis/core/verdict.h"
#include "analysis/pipelines/diagnostics.h"
#include "analysis/precision/diagnostics.h"
#include "analysis/precision/near_ties.h"
#include "analysis/precision/precision.h"
#include "analysis/profile/error_map.h"
#include "numerics/error_model.h"
#include "numerics/relative_error.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

// The ratio of a fault's error to the rounding error above which rounding changes the reported error by under 0.1%.
constexpr double kMinFaultToRoundingRatio = 30;

// An output whose element count differs between the two models.
struct ResizedOutput {
  NamedTensor expected;
  NamedTensor actual;
  Diagnostic mismatch;
  bool is_simulated;  // declared mode gives both element counts, so no runtime causes the difference
};

bool is_near_tie_note(const Diagnostic& note) { return diagnostics::kFlippedNearTie.matches(note); }

NamedTensor get_named_output(const ModelInstance& instance, size_t index, const Observations& observed,
                             const Outputs& declared_outputs) {
  const ValueId id = instance.graph.outputs[index];
  return {instance.graph.values[id].name,
          observed.contains(id) ? apply_output_mask(observed.at(id), instance.mask) : declared_outputs[index]};
}

class PrecisionComparer {
 public:
  PrecisionComparer(const PrecisionComparisonInputs& inputs, Report& report)
      : reference_(inputs.reference.instance),
        candidate_(inputs.candidate.instance),
        reference_observed_(inputs.reference.observed),
        candidate_observed_(inputs.candidate.observed),
        exact_(inputs.exact),
        constants_(inputs.constants),
        options_(inputs.options),
        compared_outputs_(inputs.compared_outputs),
        report_(report) {}

  // When the graph has a defect, overflow is the only precision loss that is likely to be significant.
  void assess_precision_with_defects(ModelInstance repaired_instance, Outputs faulty_outputs) {
    record_failing_outputs(faulty_outputs);
    repaired_instance.observer = candidate_.observer;
    const RoundingErrorEstimate rounding_error = estimate_rounding_error(repaired_instance, constants_, exact_);
    repaired_instance.observer = nullptr;  // the profile must contain the unrepaired candidate's errors
    PrecisionAssessment assessment = assess_overflow(repaired_instance, constants_, exact_, rounding_error);
    if (assessment.is_within_rounding() && is_rounding_negligible(faulty_outputs, assessment.rounding_errors)) {
      compare_outputs(exact_, faulty_outputs);
    } else {
      faulty_outputs.clear();
      compare_outputs(run_declared(reference_).outputs, run_declared(candidate_).outputs);
    }
    merge_assessment(std::move(assessment), false);
    report_resized_outputs();
  }

  void assess_both_precisions() {
    DeclaredRun reference_run = run_declared(reference_);
    DeclaredRun candidate_run = run_declared(candidate_);
    compare_outputs(reference_run.outputs, candidate_run.outputs);
    if (report_.findings.empty()) record_failing_outputs(candidate_run.outputs);  // a runtime's finding is not in them
    if (resized_outputs_.empty() && std::ranges::all_of(report_.outputs, is_identical)) return;

    append(report_.diagnostics.unchecked, describe_nans(reference_.graph, exact_));
    // The reference's number formats may be less precise than the candidate's.
    const std::vector<double> reference_errors = compute_output_errors(exact_, reference_run.outputs);
    const double reference_error = get_max_error(reference_errors);
    const double candidate_error = get_max_error(compute_output_errors(exact_, candidate_run.outputs));
    const bool is_reference_dominant = reference_error > kNoiseMargin * candidate_error;
    const bool may_reference_fail = reference_error > std::max(candidate_error, kMinSignificantRelativeError);
    if (!is_reference_dominant && !may_reference_fail) reference_run = {};
    report_.error_shares = is_reference_dominant ? compute_error_contributions(reference_.graph, reference_run.logs, 0)
                                                 : compute_error_contributions(candidate_.graph, candidate_run.logs,
                                                                               constants_.squared_error);
    PrecisionAssessment assessment = assess_precision(candidate_, constants_, exact_, std::move(candidate_run));
    // The outputs differ by the rounding of both models. A significant error of the reference is assessed below.
    for (size_t index = 0; index < exact_.size() && reference_error <= kMinSignificantRelativeError; ++index)
      assessment.rounding_errors[index] += reference_errors[index];
    // If both errors have the same order, a finding for the reference would repeat that for the candidate.
    const bool assesses_reference = is_reference_dominant || (may_reference_fail && assessment.findings.empty());
    merge_assessment(std::move(assessment), false);
    if (assesses_reference) merge_assessment(assess_precision(reference_, {}, exact_, std::move(reference_run)), true);
    report_resized_outputs();
  }

 private:
  void record_failing_outputs(const Outputs& outputs) {
    if (!std::ranges::equal(exact_, outputs, {}, &Tensor::count, &Tensor::count)) return;
    for (size_t index = 0; index < exact_.size(); ++index) compared_outputs_.push_back({exact_[index], outputs[index]});
  }

  void compare_outputs(const Outputs& expected, const Outputs& actual) {
    for (size_t index = 0; index < exact_.size(); ++index) {
      const NamedTensor reference_output = get_named_output(reference_, index, reference_observed_, expected);
      const NamedTensor candidate_output = get_named_output(candidate_, index, candidate_observed_, actual);
      if (reference_output.tensor.shape() != candidate_output.tensor.shape()) {
        const Diagnostic mismatch = diagnostics::kComparedOutputShapeMismatch(
            candidate_output.name, candidate_output.tensor.shape(), reference_output.tensor.shape());
        if (reference_output.tensor.count() != candidate_output.tensor.count()) {
          const bool is_simulated = reference_output.tensor.count() == expected[index].count() &&
                                    candidate_output.tensor.count() == actual[index].count();
          resized_outputs_.push_back({reference_output, candidate_output, mismatch, is_simulated});
          continue;
        }
        report_.diagnostics.notes.push_back(mismatch);
      }
      compared_indices_.push_back(index);
      report_.outputs.push_back(compare_tensors(reference_output, candidate_output, options_.gate, true));
      if (options_.collect_profile)
        report_.outputs.back().map = compute_error_map(reference_output.tensor, candidate_output.tensor);
    }
  }

  // A different element count is rounding only if a near-tie explains it.
  void report_resized_outputs() {
    const bool has_near_tie = std::ranges::any_of(report_.diagnostics.notes, is_near_tie_note);
    for (const ResizedOutput& output : resized_outputs_) {
      const bool is_explained = has_near_tie && output.is_simulated;
      (is_explained ? report_.diagnostics.notes : report_.diagnostics.unchecked).push_back(output.mismatch);
      if (is_explained)
        report_.outputs.push_back(compare_resized_outputs(output.expected, output.actual, options_.gate));
    }
  }

  void merge_assessment(PrecisionAssessment assessment, bool in_reference) {
    for (Finding& finding : assessment.findings) finding.in_reference = in_reference;
    append(report_.findings, std::move(assessment.findings));
    if (in_reference) {
      std::ranges::copy_if(assessment.notes, std::back_inserter(report_.diagnostics.notes), is_near_tie_note);
    } else {
      append(report_.diagnostics.notes, std::move(assessment.notes));
      report_.headroom = std::move(assessment.headroom);
      report_.layer_shares = std::move(assessment.layer_contributions);
    }
    append(report_.diagnostics.unchecked, std::move(assessment.unexplained));
    for (size_t index = 0; index < compared_indices_.size(); ++index) {
      std::optional<double>& rounding_error = report_.outputs[index].rounding_floor;
      const double estimate = assessment.rounding_errors[compared_indices_[index]];
      if (std::isfinite(estimate)) rounding_error = std::max(rounding_error.value_or(0), estimate);
    }
  }

  // Returns true if the fault's error is so much larger than the rounding error that declared-mode runs are redundant.
  bool is_rounding_negligible(const Outputs& faulty_outputs, const std::vector<double>& rounding_error) const {
    const Gate& gate = options_.gate;
    if (faulty_outputs.empty() || gate.rtol || gate.atol || gate.min_pcc || !constants_.out_of_range_values.empty())
      return false;
    return std::ranges::equal(
        compute_output_errors(exact_, faulty_outputs), rounding_error,
        [](double fault_error, double rounding) { return fault_error > kMinFaultToRoundingRatio * rounding; });
  }

  const ModelInstance& reference_;
  const ModelInstance& candidate_;
  const Observations& reference_observed_;
  const Observations& candidate_observed_;
  const Outputs& exact_;
  const ConstantPairs& constants_;
  const DiffOptions& options_;
  ComparedOutputs& compared_outputs_;
  Report& report_;
  std::vector<size_t> compared_indices_;  // for each of the report's outputs, its index in `exact_`
  std::vector<ResizedOutput> resized_outputs_;
};

}  // namespace

void compare_precision(const PrecisionComparisonInputs& inputs, Report& report) {
  PrecisionComparer(inputs, report).assess_both_precisions();
}

void compare_precision_with_defects(const PrecisionComparisonInputs& inputs, ModelInstance repaired_instance,
                                    Outputs faulty_outputs, Report& report) {
  PrecisionComparer(inputs, report)
      .assess_precision_with_defects(std::move(repaired_instance), std::move(faulty_outputs));
}

}  // namespace tensorblame
