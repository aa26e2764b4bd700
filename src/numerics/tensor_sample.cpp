#include "numerics/tensor_sample.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "kernels/convert.h"

namespace tensorblame {
namespace {

std::vector<int64_t> generate_sample_indices(int64_t count, int sample_size) {
  if (count == 0) return {};
  std::vector<int64_t> indices = {0, count - 1};
  indices.reserve(sample_size);
  uint64_t state = 0;
  for (int64_t index = 1; index < std::min<int64_t>(count, sample_size) - 1; ++index) {
    state += 0x9E3779B97F4A7C15;  // the golden ratio spreads indices evenly and avoids aliasing with axis strides
    const auto scattered_index =
        static_cast<int64_t>(static_cast<double>(state >> 11) * 0x1p-53 * static_cast<double>(count));
    indices.push_back(count <= sample_size ? index : scattered_index);
  }
  return indices;
}

double compute_typical_magnitude(const std::vector<double>& values) {
  std::vector<double> magnitudes;
  magnitudes.reserve(values.size());
  for (const double value : values) {
    if (value != 0 && std::isfinite(value) && !is_mask_value(value)) magnitudes.push_back(std::abs(value));
  }
  if (magnitudes.empty()) return 0;
  const auto upper_quartile = magnitudes.begin() + std::ssize(magnitudes) * 3 / 4;
  std::ranges::nth_element(magnitudes, upper_quartile);
  return *upper_quartile;
}

}  // namespace

std::vector<double> sample_elements(const Tensor& tensor, int sample_size) {
  return read_elements_at(tensor, generate_sample_indices(tensor.count(), sample_size));
}

double compute_sample_error(const TensorSample& a, const TensorSample& b, size_t count) {
  double max_error = 0;
  for (size_t index = 0; index < std::min(count, a.values.size()); ++index) {
    const double x = a.values[index];
    const double y = b.values[index];
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    const double error = std::abs(x - y) / (std::max(std::abs(x), std::abs(y)) +
                                            std::max(a.get_typical_magnitude(), b.get_typical_magnitude()));
    max_error = std::max(max_error, std::isnan(error) ? 1 : error);
  }
  return max_error;
}

double compute_sample_correlation(const TensorSample& a, const TensorSample& b) {
  double dot_product = 0;
  double a_squares = 0;
  double b_squares = 0;
  const auto count = static_cast<double>(a.values.size());
  const double a_mean = std::reduce(a.values.begin(), a.values.end()) / count;
  const double b_mean = std::reduce(b.values.begin(), b.values.end()) / count;
  for (size_t index = 0; index < a.values.size(); ++index) {
    const double x = a.values[index] - a_mean;
    const double y = b.values[index] - b_mean;
    dot_product += x * y;
    a_squares += x * x;
    b_squares += y * y;
  }
  const double correlation = dot_product / std::sqrt(a_squares * b_squares);
  return std::isfinite(correlation) ? correlation : 0;
}

double compute_sampled_error(std::span<const double> expected, std::span<const double> actual) {
  if (expected.size() != actual.size()) return expected.empty() ? 0 : HUGE_VAL;
  double error_squares = 0;
  double value_squares = 0;
  for (size_t index = 0; index < expected.size(); ++index) {
    const double value = expected[index];
    if (!std::isfinite(value) || (is_mask_value(value) && is_mask_value(actual[index]))) continue;
    error_squares += (actual[index] - value) * (actual[index] - value);
    value_squares += value * value;
  }
  if (error_squares == 0) return 0;
  if (!std::isfinite(error_squares)) return HUGE_VAL;
  return value_squares > 0 ? std::sqrt(error_squares / value_squares) : 1;
}

double compute_clamped_error(const TensorSample& exact_sample, const TensorSample& declared_sample) {
  if (exact_sample.shape != declared_sample.shape) return exact_sample.values.empty() ? 0 : 1;
  return std::min(compute_sampled_error(exact_sample.values, declared_sample.values), 1.0);
}

TensorSample::TensorSample(const Tensor& tensor, int sample_size)
    : shape(tensor.shape()),
      type(tensor.type()),
      is_integer(!is_float(tensor.storage())),
      values(sample_elements(tensor, sample_size)) {}

double TensorSample::get_typical_magnitude() const {
  if (!typical_magnitude_) typical_magnitude_ = compute_typical_magnitude(values);
  return *typical_magnitude_;
}

bool TensorSample::is_uniform() const {
  return std::ranges::adjacent_find(values, std::not_equal_to<>()) == values.end();
}

}  // namespace tensorblame
