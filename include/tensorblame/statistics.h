#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tensorblame {

// An element matches when |actual - expected| <= atol + rtol * |expected|. NaN never matches.
struct Tolerance {
  double rtol = 1e-3;
  double atol = 1e-3;
};

// The edges that torch.onnx.verification uses.
inline constexpr std::array<double, 10> kHistogramEdges = {0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 10, 1e6};

// `counts[i]` counts the differences in [edge i, edge i + 1); the last bin is closed. The sum of `counts` and `beyond`
// equals the element count.
struct Histogram {
  std::array<int64_t, kHistogramEdges.size() - 1> counts{};
  int64_t beyond = 0;  // differences that exceed the last edge or are NaN
};

// Difference metrics for two tensors of equal shape.
//
// Equal infinities differ by zero. Any other pair with a non-finite value is counted in `unequal_nonfinite` (unless
// both are NaN) and in `beyond`, and is excluded from every sum and maximum.
struct Statistics {
  std::string expected_dtype;
  std::string actual_dtype;
  std::vector<int64_t> shape;
  int64_t count = 0;
  int64_t equal = 0;     // bitwise equal after widening
  int64_t matching = 0;  // at `tolerance`
  Tolerance tolerance;

  double max_abs_diff = 0;
  double max_rel_diff = 0;    // |e - a| / (|e| + 1e-7)
  double max_mixed_diff = 0;  // |e - a| / (|e| + 1)
  double mean_abs_diff = 0;
  double max_ulps = 0;  // |e - a| over the spacing at e of the coarser of the two types; for integers, |e - a|
  Histogram abs_diff_hist;
  Histogram rel_diff_hist;

  double relative_error = 0;     // |e - a| / |e| in the 2-norm; infinite if only e is all zero
  double centred_error = 0;      // `relative_error` after subtracting each tensor's mean
  double sqnr_db = 0;            // infinite for equal tensors
  std::optional<double> pcc;     // 1 for equal tensors; else 0 if one is constant, and nullopt if both are
  std::optional<double> cosine;  // 1 for equal tensors; else 0 if one is all zero, and nullopt if both are

  int64_t expected_nans = 0;
  int64_t actual_nans = 0;
  int64_t expected_infinities = 0;
  int64_t actual_infinities = 0;
  int64_t unequal_nonfinite = 0;

  // The first element with `max_abs_diff`, or the first of `unequal_nonfinite` if there is one.
  std::vector<int64_t> worst_index;
  double worst_expected = 0;
  double worst_actual = 0;
};

// Metrics for outputs that appear to hold class scores along the last axis.
struct ScoreAgreement {
  double top1 = 0;           // fraction of rows with the same argmax
  double kl_divergence = 0;  // mean over rows, of the softmaxes
  double centred_error = 0;  // relative error after subtracting each row's mean
};

}  // namespace tensorblame
