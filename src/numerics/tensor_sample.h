#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "numerics/error_model.h"
#include "numerics/sample_sizes.h"
#include "tensor/tensor.h"

// Estimates the similarity of tensors from sampled elements. Only a full comparison confirms a match.
namespace tensorblame {

inline bool is_mask_value(double value) { return value <= kMaxMaskValue; }

// Returns up to `sample_size` elements, at indices that depend only on the element count. The first two are the
// tensor's first and last elements, which are invariant under reshaping and transposition.
std::vector<double> sample_elements(const Tensor& tensor, int sample_size);

// Sampled elements of a tensor, with the metadata needed to compare them.
struct TensorSample {
  Shape shape;
  DType type = DType::f64;
  bool is_integer = false;
  std::vector<double> values;

  TensorSample() = default;
  explicit TensorSample(const Tensor& tensor, int sample_size = kDefaultSampleSize);

  bool is_uniform() const;
  // Returns the upper quartile of the magnitudes, which ignores zeros, outliers and mask values.
  double get_typical_magnitude() const;

 private:
  // Computed lazily: comparisons of equal samples do not read this value.
  mutable std::optional<double> typical_magnitude_;
};

// Returns the maximum scaled error (see `scaled_distance`) among the first `count` sampled elements.
double compute_sample_error(const TensorSample& a, const TensorSample& b, size_t count = SIZE_MAX);

// Returns the Pearson correlation, or 0 if either sample is uniform.
double compute_sample_correlation(const TensorSample& a, const TensorSample& b);

// Returns the relative L2 error between two samples of one tensor, excluding mask constants.
double compute_sampled_error(std::span<const double> expected, std::span<const double> actual);

// Returns `compute_sampled_error`, limited to 1. Different shapes have the error 1, unless `exact_sample` is empty.
double compute_clamped_error(const TensorSample& exact_sample, const TensorSample& declared_sample);

}  // namespace tensorblame
