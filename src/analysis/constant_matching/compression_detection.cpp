#include "analysis/constant_matching/compression_detection.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "analysis/constant_matching/quantisation_grid.h"
#include "analysis/constant_matching/row_blocks.h"
#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/rounding.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/error_model.h"
#include "numerics/sample_sizes.h"
#include "numerics/scale_regression.h"
#include "numerics/tensor_reductions.h"
#include "numerics/tensor_sample.h"
#include "numerics/thresholds/matching.h"

namespace tensorblame {
namespace {

// Returns true if the error is the lesser part of the weight, and a per-tensor scale factor the lesser part of the
// error.
bool is_noise(const Tensor& original, const Tensor& copy) {
  const SquaredSums sums(original, copy);
  const double relative_error = std::sqrt(sums.error_squares / sums.original_squares);
  return relative_error < kMajorityFraction &&
         std::abs(sums.dot_product() / sums.original_squares - 1) <= relative_error * kMajorityFraction;
}

// Returns how many of the first `kDuplicateSampleSize` elements equal an earlier nonzero element when rounded to
// `format`.
int64_t count_duplicates(const Tensor& x, DType format) {
  std::vector<double> values(std::min(x.count(), kDuplicateSampleSize));
  read_elements(x, 0, values);
  std::erase_if(values, [](double value) { return value == 0 || std::isnan(value); });
  std::set<double> distinct_values;
  for (const double value : values) distinct_values.insert(round_to(value, format));
  return std::ssize(values) - std::ssize(distinct_values);
}

// Values with a common quantisation scale have few distinct levels, so they repeat along some axis.
bool has_discrete_levels(const Tensor& original, const Tensor& copy) {
  for (int axis = 0; axis < copy.rank(); ++axis) {
    const auto count_axis_duplicates = [&](const Tensor& x) {
      return static_cast<double>(count_duplicates(move_axis(x, axis, x.rank() - 1), copy.type()));
    };
    // Most duplicates must be new, and their count must exceed the deviation of a Poisson variable.
    const double copy_count = count_axis_duplicates(copy);
    const double chance_count = count_axis_duplicates(original);
    if (copy_count - chance_count >
        std::max(kMajorityFraction * copy_count, kNoiseMargin * std::sqrt(chance_count + 1)))
      return true;
  }
  return false;
}

bool is_fake_quantised(const Tensor& original, const Tensor& copy) {
  if (copy.count() < kMinElementsForDistribution || !has_discrete_levels(original, copy) ||
      static_cast<double>(check_encoding(original, copy, copy.type()).inaccurate_count) <
          kMajorityFraction * static_cast<double>(copy.count())) {
    return false;
  }
  double max_abs_error = 0;
  std::vector<double> typical_errors;
  for_each_row_block(
      [&](const Tensor& original_block, const Tensor& copy_block) {
        const Tensor error = copy_block - original_block;
        max_abs_error = std::max(max_abs_error, compute_max_magnitude(error));
        typical_errors.push_back(TensorSample(error).get_typical_magnitude());
      },
      original, copy);
  return is_noise(original, copy) && max_abs_error < kMaxChannelStepRatio * std::ranges::max(typical_errors);
}

// Returns true if, in each group of `group_size` elements along `axis`, no removed element exceeds a retained one.
bool are_smallest_removed(const Tensor& removed_elements, const Tensor& retained_elements, int axis,
                          int64_t group_size) {
  const auto reduce_groups = [&](Reduction reduction, const Tensor& x) {
    return reduce(reduction, reshape(move_axis(x, axis, -1), {x.count() / group_size, group_size}), Shape{1});
  };
  const Tensor min_retained = reduce_groups(Reduction::minimum, retained_elements);
  return std::isfinite(compute_max_magnitude(min_retained)) &&
         compute_max_magnitude(
             as_floats(apply(BinaryOp::less, min_retained, reduce_groups(Reduction::maximum, removed_elements)))) == 0;
}

// Detects magnitude pruning, per tensor or with n:m sparsity. The test is exact, so it needs no minimum element count.
bool is_pruned_by_magnitude(const Tensor& original, const Tensor& is_zero) {
  constexpr int64_t kSparsityGroupSize = 4;  // of 2:4 sparsity
  const Tensor magnitudes = apply(UnaryOp::abs, original);
  const Tensor removed_elements = where(is_zero, magnitudes, Tensor::scalar(0));
  const Tensor retained_elements = where(is_zero, Tensor::scalar(HUGE_VAL), magnitudes);
  if (are_smallest_removed(removed_elements, retained_elements, 0, original.count())) return true;
  for (int axis = 0; axis < original.rank(); ++axis) {
    for (const int64_t group_size : {kSparsityGroupSize, original.size(axis)}) {
      // With less than one zero per group, the zeros may be the smallest elements by chance.
      const bool has_zero_per_group =
          compute_element_mean(as_floats(is_zero).with_type(DType::f64)) * static_cast<double>(group_size) >= 1;
      if (original.size(axis) % group_size == 0 && has_zero_per_group &&
          are_smallest_removed(removed_elements, retained_elements, axis, group_size))
        return true;
    }
  }
  return false;
}

bool is_unstructured_mask(const Tensor& mask) {
  for (int axis = 0; axis < mask.rank(); ++axis) {
    if (compute_element_mean(reduce(Reduction::maximum, mask, get_axes_except(mask.rank(), axis))) <= kMajorityFraction)
      return false;
  }
  return mask.count() >= kMinElementsForDistribution;
}

// Returns true if small elements throughout the weight are zero in `copy`, and all other elements are unchanged.
bool is_pruned(const Tensor& original, const Tensor& copy) {
  if (std::ranges::count(TensorSample(copy, kWeightSampleSize).values, 0.0) == 0) return false;
  // A zero in an attention mask makes a position visible.
  if (std::ranges::any_of(TensorSample(original, kWeightSampleSize).values, is_mask_value)) return false;
  const Tensor zero = Tensor::scalar(0);
  const auto compute_pruning_mask = [&](const Tensor& original_block, const Tensor& copy_block) {
    const Tensor removed_elements = where(apply(BinaryOp::equal, copy_block, zero), original_block, zero);
    return as_floats(apply(BinaryOp::less, zero, apply(UnaryOp::abs, removed_elements))).with_type(DType::f64);
  };
  int64_t changed_count = 0;
  double removed_count = 0;
  for_each_row_block(
      [&](const Tensor& original_block, const Tensor& copy_block) {
        if (changed_count > 0) return;
        changed_count = check_encoding(where(apply(BinaryOp::equal, copy_block, zero), zero, original_block),
                                       copy_block, copy_block.type())
                            .inaccurate_count;
        removed_count += compute_element_sum(compute_pruning_mask(original_block, copy_block));
      },
      original, copy);
  if (changed_count > 0) return false;
  const SquaredSums sums(original, copy);
  const bool are_removed_values_small = sums.error_squares < removed_count / static_cast<double>(copy.count()) *
                                                                 sums.original_squares * kMajorityFraction;
  return (are_removed_values_small &&
          is_unstructured_mask(compute_pruning_mask(get_row_block(original, 0), get_row_block(copy, 0)))) ||
         (copy.count() <= kMaxEagerElementCount &&
          is_pruned_by_magnitude(original, apply(BinaryOp::equal, copy, zero)));
}

struct ScaleFactor {
  double value = 1;
  double interval_width = 0;

  bool is_one() const { return std::abs(std::log(value)) <= interval_width + kScaleTolerance; }
};

// Uniform quantisation adds an error that is uncorrelated with `original`. Clustering and pruning remove a component
// that is uncorrelated with `copy`. The factor therefore lies between the slopes of the two regressions.
std::optional<ScaleFactor> estimate_scale_factor(const Tensor& original, const Tensor& copy) {
  const SquaredSums sums(original, copy);
  const double min_slope = sums.dot_product() / sums.original_squares;
  const double max_slope = sums.copy_squares / sums.dot_product();
  if (!(min_slope > 0 && min_slope / max_slope >= kMinCorrelation * kMinCorrelation)) return std::nullopt;
  if (has_uncorrelated_channel(original, copy)) return std::nullopt;
  const double slope_difference = std::max(max_slope / min_slope - 1, 0.0);
  return ScaleFactor{std::sqrt(min_slope * max_slope),
                     compute_scale_interval_width(slope_difference, static_cast<double>(copy.count()))};
}

}  // namespace

bool is_calibrated_copy(const Tensor& original, const Tensor& copy, const Tensor& step) {
  double max_step_error = 0;
  double error_sum = 0;
  double squared_error_sum = 0;
  for_each_row_block(
      [&](const Tensor& original_block, const Tensor& copy_block, const Tensor& step_block) {
        if (!(max_step_error <= kMaxElementToRmsErrorRatio * kMaxCalibrationErrorInSteps)) return;
        const Tensor tolerance = apply(UnaryOp::abs, step_block) +
                                 apply(UnaryOp::abs, copy_block) * (kRoundoffsPerUlp * get_unit_roundoff(copy.type()));
        const Tensor step_errors = (copy_block - original_block) / (tolerance + std::numeric_limits<double>::min());
        max_step_error = std::max(compute_max_magnitude(step_errors), max_step_error);
        error_sum += compute_element_sum(step_errors);
        squared_error_sum += compute_element_sum(step_errors * step_errors);
      },
      original, copy, step);
  const auto count = static_cast<double>(copy.count());
  const double rms_error = std::sqrt(squared_error_sum / count);
  return copy.count() >= kMinElementsForDistribution && rms_error <= kMaxCalibrationErrorInSteps &&
         max_step_error <= kMaxElementToRmsErrorRatio * rms_error &&
         std::abs(error_sum) / count <= kMajorityFraction * rms_error && is_noise(original, copy) &&
         !fit_anomalous_channels(original, copy);
}

std::optional<RescaledWeight> fit_scale_factors(const Tensor& original, const Tensor& copy) {
  const std::optional<RescaledWeight> channel_fit = fit_anomalous_channels(original, copy);
  const RescaledWeight corrected_weight = channel_fit.value_or(RescaledWeight{original});
  const std::optional<ScaleFactor> factor = estimate_scale_factor(corrected_weight.weight, copy);
  if (!factor) return std::nullopt;
  return channel_fit && factor->is_one()
             ? corrected_weight
             : RescaledWeight{corrected_weight.weight * factor->value,
                              corrected_weight.relative_uncertainty + factor->interval_width / 2};
}

bool is_noisy_copy(const Tensor& original, const Tensor& copy) {
  const std::optional<ScaleFactor> factor = estimate_scale_factor(original, copy);
  return factor && factor->is_one() && !fit_anomalous_channels(original, copy);
}

bool is_compressed_copy(const Tensor& original, const Tensor& copy) {
  return is_rounded_to_grid(original, copy) ||
         ((is_fake_quantised(original, copy) || is_pruned(original, copy)) && !fit_anomalous_channels(original, copy));
}

}  // namespace tensorblame
