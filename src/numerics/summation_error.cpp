#include "numerics/summation_error.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/norms.h"
#include "kernels/reduce.h"
#include "numerics/tensor_reductions.h"
#include "numerics/thresholds/kernel_error.h"

namespace tensorblame {
namespace {

// The reduction axes are unknown, so this returns an upper bound on the term count.
int64_t estimate_reduction_length(const Tensor& operand, const Tensor& result) {
  if (operand.count() == 0 || operand.rank() == 0) return 0;
  const int64_t per_channel = operand.rank() > 2 ? operand.count() / operand.size(0) / operand.size(1) : 0;
  return std::max({operand.count() / result.count(), per_channel, std::ranges::max(operand.shape())});
}

double estimate_contraction_length(std::vector<Tensor> operands, const Tensor& result) {
  std::ranges::sort(operands, std::greater<>(), &Tensor::count);
  operands.resize(2, Tensor::scalar(0));
  const auto result_count = static_cast<double>(result.count());
  const auto max_operand_count = static_cast<double>(operands[0].count());
  double size = std::max(std::sqrt(max_operand_count * static_cast<double>(operands[1].count()) / result_count),
                         max_operand_count / result_count);
  for (const Tensor& operand : operands) {
    const bool is_filter = operand.rank() > 2 && operand.rank() == result.rank() && operand.size(0) == result.size(1);
    if (is_filter) size = std::max(size, static_cast<double>(operand.count()) / static_cast<double>(operand.size(0)));
  }
  return size;
}

// Returns the maximum of |mean| / standard deviation over blocks of `length` elements, and at least 1.
double compute_max_mean_to_stddev(const Tensor& x, int64_t length) {
  if (x.count() % length != 0) return 1;
  const Moments block_moments =
      compute_moments(reshape(as_floats(x).with_type(DType::f64), {x.count() / length, length}), Shape{1});
  const Tensor ratios = apply(UnaryOp::abs, block_moments.mean) /
                        (apply(UnaryOp::sqrt, block_moments.variance) + get_unit_roundoff(DType::f64));
  return std::max(1.0, get_max_element(ratios));
}

}  // namespace

SummationErrorModel::SummationErrorModel(const SummationOperands& operands, const Tensor& result, double amplification)
    : amplification_(std::max(1.0, amplification)) {
  if (result.count() == 0) return;
  if (operands.contraction) contraction_length_ = estimate_contraction_length(*operands.contraction, result);
  for (const Tensor& operand : operands.reduction) {
    const auto length = static_cast<double>(estimate_reduction_length(operand, result));
    if (length <= reduction_length_) continue;
    reduction_length_ = length;
    reduced_operand_ = operand;
  }
}

// With equal terms, each addition can err by one roundoff of a partial sum, which is half of the total on average. A
// normalisation then divides the error of the mean by the standard deviation.
double SummationErrorModel::estimate_float32_error() const {
  if (!reduced_operand_) return 0;
  const double error = std::min(kMaxSummationBias, reduction_length_ * get_unit_roundoff(DType::f32) / 2);
  return amplification_ > 1 ? error * std::min(amplification_, compute_max_mean_to_stddev(
                                                                   reduced_operand_, std::llround(reduction_length_)))
                            : error;
}

// Each addition has a uniform error within one roundoff, whose variance is a third of a squared roundoff.
double SummationErrorModel::estimate_error(double roundoff) const {
  return amplification_ * roundoff * std::sqrt(std::max(reduction_length_, contraction_length_) / 3);
}

double SummationErrorModel::estimate_systematic_error(double roundoff) const {
  if (!reduced_operand_) return 0;
  const double sum_count = static_cast<double>(reduced_operand_.count()) / reduction_length_;
  return std::min(kMaxSummationBias, estimate_error(roundoff) / std::sqrt(sum_count));
}

}  // namespace tensorblame
