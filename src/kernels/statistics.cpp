#include "kernels/statistics.h"

#include <cmath>
#include <numeric>

#include "kernels/convert.h"
#include "kernels/scan.h"
#include "kernels/simd/comparison.h"
#include "kernels/simd/rows.h"

namespace tensorblame {
namespace {

using Block = std::array<double, kBlockSize>;
enum Series : uint8_t { kExpected, kActual, kDifference };

// Means and sums of squared deviations of the three series. Each mean is stored as an offset from one sample, so a
// large common offset loses no accuracy and a constant series has exactly zero deviation.
class RunningMoments {
 public:
  void add_block(const std::array<const double*, 3>& arrays, int64_t count, double scale) {
    const simd::ShiftedSums sums = simd::compute_shifted_sums(arrays, count, scale);
    RunningMoments block;
    block.count_ = static_cast<double>(count);
    for (size_t i = 0; i < 3; ++i) {
      block.origin_[i] = arrays[i][0] * scale;
      block.offset_[i] = sums.linear[i] / block.count_;
      block.deviations_[i] = std::max(sums.squares[i] - sums.linear[i] * block.offset_[i], 0.0);
    }
    block.joint_deviations_ = sums.products - sums.linear[kExpected] * block.offset_[kActual];
    block.max_abs_value_ = sums.max_magnitude;
    merge(block);
  }

  // The pairwise update of Chan, Golub and LeVeque.
  void merge(const RunningMoments& other) {
    if (other.count_ == 0) return;
    if (count_ == 0) origin_ = other.origin_;
    const double fraction = other.count_ / (count_ + other.count_);
    std::array<double, 3> mean_delta{};
    for (size_t i = 0; i < 3; ++i) {
      mean_delta[i] = (other.origin_[i] - origin_[i]) + (other.offset_[i] - offset_[i]);
      offset_[i] += mean_delta[i] * fraction;
      deviations_[i] += other.deviations_[i] + mean_delta[i] * mean_delta[i] * count_ * fraction;
    }
    joint_deviations_ += other.joint_deviations_ + mean_delta[kExpected] * mean_delta[kActual] * count_ * fraction;
    count_ += other.count_;
    max_abs_value_ = std::max(max_abs_value_, other.max_abs_value_);
  }

  double max_abs_value() const { return max_abs_value_; }
  double get_centred_norm(Series series) const { return std::sqrt(deviations_[series]); }
  double get_norm(Series series) const {
    return std::sqrt(deviations_[series] + count_ * get_mean(series) * get_mean(series));
  }
  double get_centred_dot() const { return joint_deviations_; }
  double get_dot_product() const { return joint_deviations_ + count_ * get_mean(kExpected) * get_mean(kActual); }

 private:
  double get_mean(Series series) const { return origin_[series] + offset_[series]; }

  double count_ = 0;
  std::array<double, 3> origin_{};
  std::array<double, 3> offset_{};
  std::array<double, 3> deviations_{};
  double joint_deviations_ = 0;
  double max_abs_value_ = 0;
};

void merge_histogram(Histogram& total, const Histogram& part) {
  for (size_t bin = 0; bin < total.counts.size(); ++bin) total.counts[bin] += part.counts[bin];
  total.beyond += part.beyond;
}

// Accumulated statistics of a range of the two tensors.
struct ComparisonTotals {
  int64_t equal_count = 0;
  int64_t equal_infinity_count = 0;
  int64_t excluded_count = 0;  // other pairs with a non-finite value
  int64_t unequal_nonfinite_count = 0;
  std::array<int64_t, 2> nan_counts{};  // expected, actual
  std::array<int64_t, 2> infinity_counts{};
  int64_t first_unequal_nonfinite = 0;
  int64_t max_error_position = 0;  // first position of `metrics.max_abs`
  simd::ErrorMetrics metrics;
  Histogram absolute_histogram;
  Histogram relative_histogram;
  RunningMoments moments;

  void merge_metrics(const simd::ErrorMetrics& other) {
    metrics.matching_count += other.matching_count;
    metrics.abs_sum += other.abs_sum;
    metrics.max_abs = std::max(metrics.max_abs, other.max_abs);
    metrics.max_rel = std::max(metrics.max_rel, other.max_rel);
    metrics.max_mixed = std::max(metrics.max_mixed, other.max_mixed);
    metrics.max_ulps = std::max(metrics.max_ulps, other.max_ulps);
  }

  void merge(const ComparisonTotals& other) {
    if (unequal_nonfinite_count == 0) first_unequal_nonfinite = other.first_unequal_nonfinite;
    if (other.metrics.max_abs > metrics.max_abs) max_error_position = other.max_error_position;
    equal_count += other.equal_count;
    equal_infinity_count += other.equal_infinity_count;
    excluded_count += other.excluded_count;
    unequal_nonfinite_count += other.unequal_nonfinite_count;
    for (const Series side : {kExpected, kActual}) {
      nan_counts[side] += other.nan_counts[side];
      infinity_counts[side] += other.infinity_counts[side];
    }
    merge_metrics(other.metrics);
    merge_histogram(absolute_histogram, other.absolute_histogram);
    merge_histogram(relative_histogram, other.relative_histogram);
    moments.merge(other.moments);
  }

  void add_nonfinite(double expected, double actual, int64_t position) {
    for (const auto& [side, value] : {std::pair{kExpected, expected}, {kActual, actual}}) {
      nan_counts[side] += std::isnan(value) ? 1 : 0;
      infinity_counts[side] += std::isinf(value) ? 1 : 0;
    }
    ++(expected == actual ? equal_infinity_count : excluded_count);
    if (expected == actual || (std::isnan(expected) && std::isnan(actual))) return;
    if (unequal_nonfinite_count++ == 0) first_unequal_nonfinite = position;
  }
};

class Comparison {
 public:
  Comparison(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance)
      : expected_(expected), actual_(actual), tolerance_(tolerance) {
    const bool is_expected_coarser =
        get_dtype_info(expected.type()).precision <= get_dtype_info(actual.type()).precision;
    coarser_type_ = is_expected_coarser ? expected.type() : actual.type();
  }

  // Only the moments are scaled.
  ComparisonTotals compute_totals(double scale) const {
    return scan_tensor_pair<ComparisonTotals>(
        expected_, actual_,
        [&](auto& expected, auto& actual, int64_t first, int64_t count, ComparisonTotals& totals) {
          add_block(expected.view(first, count), actual.view(first, count), first, count, scale, totals);
        },
        [](ComparisonTotals& total, const ComparisonTotals& other) { total.merge(other); });
  }

  bool has_integer_ulps() const { return !is_float(coarser_type_); }

 private:
  void add_block(const double* expected, const double* actual, int64_t first, int64_t count, double scale,
                 ComparisonTotals& totals) const {
    alignas(64) Block difference;
    const simd::SubtractionResult subtraction = simd::subtract(expected, actual, count, difference.data());
    const bool is_integer = is_integer_tensor(expected_) && is_integer_tensor(actual_);
    totals.equal_count += is_integer ? subtract_ints(first, count, difference.data()) : subtraction.equal_count;
    const double previous_max_error = totals.metrics.max_abs;
    if (subtraction.is_finite) {
      add_finite({expected, actual, difference.data()}, count, scale, totals);
    } else {
      alignas(64) std::array<Block, 3> finite_values;
      int64_t finite_count = 0;
      for (int64_t i = 0; i < count; ++i) {
        if (std::isfinite(expected[i]) && std::isfinite(actual[i])) {
          finite_values[kExpected][finite_count] = expected[i];
          finite_values[kActual][finite_count] = actual[i];
          finite_values[kDifference][finite_count++] = difference[i];
        } else {
          totals.add_nonfinite(expected[i], actual[i], first + i);
        }
      }
      if (finite_count > 0)
        add_finite({finite_values[0].data(), finite_values[1].data(), finite_values[2].data()}, finite_count, scale,
                   totals);
    }
    if (totals.metrics.max_abs > previous_max_error) {
      const auto is_max_error = [&](double value) { return std::abs(value) == totals.metrics.max_abs; };
      totals.max_error_position = first + (std::ranges::find_if(difference, is_max_error) - difference.begin());
    }
  }

  void add_finite(const std::array<const double*, 3>& arrays, int64_t count, double scale,
                  ComparisonTotals& totals) const {
    alignas(64) Block absolute;
    alignas(64) Block relative;
    totals.merge_metrics(simd::compute_error_metrics(arrays[kExpected], arrays[kDifference], count, tolerance_,
                                                     coarser_type_, absolute.data(), relative.data()));
    simd::add_to_histogram(absolute.data(), count, totals.absolute_histogram);
    simd::add_to_histogram(relative.data(), count, totals.relative_histogram);
    totals.moments.add_block(arrays, count, scale);
  }

  // Subtracts exactly, because distinct integers above 2^53 can round to the same float64. Returns the equal count.
  int64_t subtract_ints(int64_t first, int64_t count, double* difference) const {
    Reader<int64_t> expected_reader(expected_, first + count);
    Reader<int64_t> actual_reader(actual_, first + count);
    const int64_t* expected = expected_reader.view(first, count);
    const int64_t* actual = actual_reader.view(first, count);
    const auto to_int128 = [](const Tensor& tensor, int64_t bits) {
      return tensor.type() == DType::u64 ? __int128_t{static_cast<uint64_t>(bits)} : __int128_t{bits};
    };
    for (int64_t i = 0; i < count; ++i)
      difference[i] = static_cast<double>(to_int128(actual_, actual[i]) - to_int128(expected_, expected[i]));
    return std::count(difference, difference + count, 0);
  }

  const Tensor& expected_;
  const Tensor& actual_;
  Tolerance tolerance_;
  DType coarser_type_;
};

double compute_error_ratio(double error, double magnitude) {
  return error == 0 ? 0 : std::isnan(error) ? INFINITY : error / magnitude;
}

std::optional<double> compute_correlation(double dot_product, double expected_norm, double actual_norm) {
  if (expected_norm == 0 && actual_norm == 0) return std::nullopt;
  if (expected_norm == 0 || actual_norm == 0) return 0;
  return std::clamp(dot_product / expected_norm / actual_norm, -1.0, 1.0);
}

void set_moment_statistics(const RunningMoments& moments, bool is_equal, Statistics& result) {
  result.relative_error = compute_error_ratio(moments.get_norm(kDifference), moments.get_norm(kExpected));
  result.centred_error =
      compute_error_ratio(moments.get_centred_norm(kDifference), moments.get_centred_norm(kExpected));
  result.sqnr_db = -20 * std::log10(result.relative_error);
  result.pcc = is_equal ? 1
                        : compute_correlation(moments.get_centred_dot(), moments.get_centred_norm(kExpected),
                                              moments.get_centred_norm(kActual));
  result.cosine =
      is_equal ? 1
               : compute_correlation(moments.get_dot_product(), moments.get_norm(kExpected), moments.get_norm(kActual));
}

}  // namespace

Statistics compute_statistics(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance) {
  const Comparison comparison(expected, actual, tolerance);
  ComparisonTotals totals = comparison.compute_totals(1);
  // Squares of these magnitudes overflow or underflow float64, so a second, scaled pass is required.
  if (const double max_abs_value = totals.moments.max_abs_value();
      max_abs_value > 0x1p400 || (max_abs_value > 0 && max_abs_value < 0x1p-400)) {
    totals = comparison.compute_totals(max_abs_value > 1 ? 0x1p-600 : 0x1p600);
  }
  const int64_t measured_count = expected.count() - totals.excluded_count;
  Statistics result{
      .expected_dtype = std::string(get_dtype_name(expected.type())),
      .actual_dtype = std::string(get_dtype_name(actual.type())),
      .shape = expected.shape(),
      .count = expected.count(),
      .equal = totals.equal_count,
      .matching = totals.metrics.matching_count + totals.equal_infinity_count,
      .tolerance = tolerance,
      .max_abs_diff = totals.metrics.max_abs,
      .max_rel_diff = totals.metrics.max_rel,
      .max_mixed_diff = totals.metrics.max_mixed,
      .mean_abs_diff = compute_error_ratio(totals.metrics.abs_sum, static_cast<double>(measured_count)),
      .max_ulps = comparison.has_integer_ulps() ? totals.metrics.max_abs : totals.metrics.max_ulps,
      .abs_diff_hist = totals.absolute_histogram,
      .rel_diff_hist = totals.relative_histogram,
      .expected_nans = totals.nan_counts[kExpected],
      .actual_nans = totals.nan_counts[kActual],
      .expected_infinities = totals.infinity_counts[kExpected],
      .actual_infinities = totals.infinity_counts[kActual],
      .unequal_nonfinite = totals.unequal_nonfinite_count,
  };
  for (Histogram* histogram : {&result.abs_diff_hist, &result.rel_diff_hist}) {
    merge_histogram(*histogram, {.counts = {totals.equal_infinity_count}, .beyond = totals.excluded_count});
  }
  set_moment_statistics(totals.moments, totals.metrics.max_abs == 0 && totals.unequal_nonfinite_count == 0, result);
  if (expected.count() > 0) {
    const int64_t worst_position =
        totals.unequal_nonfinite_count > 0 ? totals.first_unequal_nonfinite : totals.max_error_position;
    result.worst_index = unravel_index(worst_position, expected.shape());
    read_elements(expected, worst_position, {&result.worst_expected, 1});
    read_elements(actual, worst_position, {&result.worst_actual, 1});
  }
  return result;
}

ScoreAgreement compare_scores(const Tensor& expected, const Tensor& actual) {
  const int64_t width = actual.size(-1);
  const int64_t row_count = actual.count() / width;
  const int64_t rows_per_chunk = ceil_divide(16 * kGrainSize, width);
  struct ScoreTotals {
    double top1_match_count = 0;
    double kl_divergence = 0;
    double value_square_sum = 0;
    double error_square_sum = 0;

    ScoreTotals operator+(const ScoreTotals& other) const {
      return {top1_match_count + other.top1_match_count, kl_divergence + other.kl_divergence,
              value_square_sum + other.value_square_sum, error_square_sum + other.error_square_sum};
    }
  };
  std::vector<ScoreTotals> chunk_totals(ceil_divide(row_count, rows_per_chunk));
  parallel_for(std::ssize(chunk_totals), 1, [&](int64_t begin, int64_t end) {
    const Reader<double> expected_reader(expected, actual.count());
    const Reader<double> actual_reader(actual, actual.count());
    std::vector<double> expected_row(width);
    std::vector<double> actual_row(width);
    for (int64_t chunk_index = begin; chunk_index < end; ++chunk_index) {
      const int64_t first = chunk_index * rows_per_chunk;
      const int64_t last = std::min(first + rows_per_chunk, row_count);
      for (int64_t row = first; row < last; ++row) {
        expected_reader.copy(row * width, width, expected_row.data());
        actual_reader.copy(row * width, width, actual_row.data());
        const simd::RowScores row_scores = simd::compare_scores(expected_row.data(), actual_row.data(), width);
        chunk_totals[chunk_index] =
            chunk_totals[chunk_index] + ScoreTotals{row_scores.has_same_argmax ? 1.0 : 0.0, row_scores.kl_divergence,
                                                    row_scores.value_square_sum, row_scores.error_square_sum};
      }
      for (const Tensor* tensor : {&expected, &actual}) release_pages(*tensor, first * width, last * width);
    }
  });
  const ScoreTotals total = std::accumulate(chunk_totals.begin(), chunk_totals.end(), ScoreTotals{});
  return {.top1 = total.top1_match_count / static_cast<double>(row_count),
          .kl_divergence = std::max(0.0, total.kl_divergence / static_cast<double>(row_count)),
          .centred_error = std::sqrt(compute_error_ratio(total.error_square_sum, total.value_square_sum))};
}

}  // namespace tensorblame
