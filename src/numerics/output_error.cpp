#include "numerics/output_error.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/reader.h"
#include "kernels/simd/comparison.h"
#include "numerics/error_model.h"
#include "numerics/relative_error.h"
#include "numerics/thresholds/output_error.h"

namespace tensorblame {
namespace {

// The upper limit of probabilities. Smaller magnitudes never form a second scale below this one.
constexpr double kUnitScale = 1;
// The smallest scale that errors are divided by. Without it, a nearly zero slice or a nearly constant row would turn
// any rounding into a large error.
constexpr double kMinOutputScale = kUnitScale / kMinScaleRatio;
// Limits the memory of the sums for one axis. The elements of a longer axis are still grouped by their own magnitude.
constexpr int64_t kMaxSlicedAxisSize = int64_t{1} << 14;

// The number of elements after which the mapped pages of an output are released.
constexpr int64_t kReleaseInterval = 256 * kGrainSize;

// Sums over a set of elements of an output.
struct ElementSums {
  double count = 0;
  double nonzero_count = 0;
  double max_magnitude = 0;
  double value_squares = 0;
  double error_squares = 0;

  void merge(const ElementSums& other) {
    count += other.count;
    nonzero_count += other.nonzero_count;
    max_magnitude = std::max(max_magnitude, other.max_magnitude);
    value_squares += other.value_squares;
    error_squares += other.error_squares;
  }

  double compute_relative_error() const {
    return std::sqrt(error_squares / value_squares) * std::min(1.0, max_magnitude / kMinOutputScale);
  }
};

// The elements below a gap in the distribution of scales.
struct SmallScaleGroup {
  ElementSums sums;
  double next_scale = 0;  // the smallest scale above the gap
};

// Groups elements or slices by the binary exponent of their scale.
class ScaleHistogram {
 public:
  void add(double scale, const ElementSums& sums) {
    constexpr int64_t kExponentBias = 1023;
    const int64_t exponent = (std::bit_cast<int64_t>(scale) >> 52) - kExponentBias;
    Bin& bin = bins_[std::clamp<int64_t>(exponent, 0, std::ssize(bins_) - 1)];
    bin.min_scale = std::min(bin.min_scale, scale);
    bin.sums.merge(sums);
  }

  // Returns the groups in ascending order. Each contains the previous one.
  std::vector<SmallScaleGroup> find_small_scale_groups() const {
    std::vector<SmallScaleGroup> groups;
    ElementSums smaller;
    for (const Bin& bin : bins_) {
      if (bin.sums.count == 0) continue;
      if (smaller.nonzero_count >= kMinScaleElementCount &&
          bin.min_scale > kMinScaleRatio * std::max(smaller.max_magnitude, kUnitScale))
        groups.push_back({smaller, bin.min_scale});
      smaller.merge(bin.sums);
    }
    return groups;
  }

 private:
  struct Bin {
    double min_scale = HUGE_VAL;
    ElementSums sums;
  };
  std::array<Bin, 64> bins_;
};

// Sums of squared deviations from the mean of each row.
class CentredSums {
 public:
  // `sums` are shifted by `origin`, an element of the row: a large offset would otherwise cancel in `finish_row`.
  void add(const simd::BoundedSums& sums, double origin) {
    if (row_.count == 0) row_.origin = origin;
    const auto count = static_cast<double>(sums.count);
    const double shift = origin - row_.origin;
    row_.count += count;
    row_.value_sum += sums.shifted_sum + count * shift;
    row_.value_squares += sums.shifted_squares + shift * (2 * sums.shifted_sum + count * shift);
    row_.error_sum += sums.error_sum;
    row_.error_squares += sums.error_squares;
  }

  void finish_row() {
    if (row_.count == 0) return;
    degrees_of_freedom_ += row_.count - 1;
    value_squares_ += std::max(0.0, row_.value_squares - row_.value_sum * row_.value_sum / row_.count);
    error_squares_ += std::max(0.0, row_.error_squares - row_.error_sum * row_.error_sum / row_.count);
    row_ = {};
  }

  double compute_standard_deviation() const {
    return std::max(std::sqrt(value_squares_ / std::max(degrees_of_freedom_, 1.0)), kMinOutputScale);
  }

  // Returns 0 unless the row means dominate `total`, the sums of the same elements.
  double compute_relative_error(const ElementSums& total) const {
    if (degrees_of_freedom_ < kMinScaleElementCount) return 0;
    const double standard_deviation = compute_standard_deviation();
    if (!(std::sqrt(total.value_squares / total.count) > kMinOffsetNormRatio * standard_deviation)) return 0;
    return std::sqrt(error_squares_ / degrees_of_freedom_) / standard_deviation;
  }

 private:
  struct ShiftedSums {
    double count = 0;
    double origin = 0;
    double value_sum = 0;
    double value_squares = 0;
    double error_sum = 0;
    double error_squares = 0;
  };
  ShiftedSums row_;
  double degrees_of_freedom_ = 0;
  double value_squares_ = 0;
  double error_squares_ = 0;
};

// Returns the axis along which rows extend: the last one that is longer than 1.
int find_row_axis(const Tensor& tensor) {
  int axis = tensor.rank() - 1;
  while (axis > 0 && tensor.size(axis) == 1) --axis;
  return axis;
}

// Calls `visit_element(column, expected_value, actual_value)` in row-major order, and `finish_row(row)` after each row.
template <class ElementVisitor, class RowVisitor>
void scan_rows(const Tensor& expected, const Tensor& actual, ElementVisitor visit_element, RowVisitor finish_row) {
  const int64_t width = expected.size(find_row_axis(expected));
  Reader<double> expected_reader(expected, expected.count());
  Reader<double> actual_reader(actual, expected.count());
  int64_t row = 0;
  int64_t column = 0;
  for (int64_t start = 0; start < expected.count(); start += kReleaseInterval) {
    const int64_t stop = std::min(start + kReleaseInterval, expected.count());
    for_each_block(start, stop, [&](int64_t first, int64_t count) {
      const double* expected_values = expected_reader.view(first, count);
      const double* actual_values = actual_reader.view(first, count);
      for (int64_t index = 0; index < count; ++index) {
        visit_element(column, expected_values[index], actual_values[index]);
        if (++column < width) continue;
        column = 0;
        finish_row(row++);
      }
    });
    for (const Tensor* tensor : {&expected, &actual}) release_pages(*tensor, start, stop);
  }
}

struct RowSums {
  simd::BoundedSums sums;
  double origin = 0;  // the first element that the sums include
};

// Writes the sums of `rows.size()` rows, from `first_row` on.
void sum_rows(const Tensor& expected, const Tensor& actual, double magnitude_limit, int64_t first_row,
              std::span<RowSums> rows) {
  const int64_t width = expected.size(find_row_axis(expected));
  const auto is_included = [&](double value) { return std::abs(value) < magnitude_limit; };
  parallel_for(std::ssize(rows), kGrainSize / width, [&](int64_t begin, int64_t end) {
    Reader<double> expected_reader(expected, (first_row + end) * width);
    Reader<double> actual_reader(actual, (first_row + end) * width);
    for (int64_t index = begin; index < end; ++index) {
      RowSums& row = rows[index] = {};
      for_each_block((first_row + index) * width, (first_row + index + 1) * width, [&](int64_t first, int64_t count) {
        const double* values = expected_reader.view(first, count);
        const double* origin = row.sums.count > 0 ? &row.origin : std::find_if(values, values + count, is_included);
        if (row.sums.count == 0 && origin == values + count) return;
        row.origin = *origin;
        simd::add_bounded_sums(values, actual_reader.view(first, count), count, magnitude_limit, row.origin, row.sums);
      });
    }
  });
  for (const Tensor* tensor : {&expected, &actual})
    release_pages(*tensor, first_row * width, (first_row + std::ssize(rows)) * width);
}

// Returns false if the magnitudes, whose binary exponents are the bits of `exponent_set`, have no gap of
// kMinScaleRatio.
bool may_have_scale_gap(uint64_t exponent_set) {
  static_assert(kMinScaleRatio >= 8, "a smaller ratio fits in fewer than two empty bins");
  const uint64_t bins_above_gap = exponent_set & ~(exponent_set << 1) & ~(exponent_set << 2);
  return std::popcount(bins_above_gap) > 1;  // the lowest bin is one of them
}

// The sums over the elements whose expected magnitude is below `magnitude_limit`.
class OutputSums {
 public:
  OutputSums(const Tensor& expected, const Tensor& actual, double magnitude_limit)
      : slices_(find_row_axis(expected) + 1) {
    for (int axis = 0; axis < std::ssize(slices_); ++axis) {
      if (expected.size(axis) <= kMaxSlicedAxisSize) slices_[axis].resize(expected.size(axis));
    }
    add_rows(expected, actual, magnitude_limit);
    // The sums of single elements and of columns serve only to find gaps, and take several times as long.
    const bool may_have_column_gap = !slices_.back().empty() && total_.max_magnitude > kMinScaleRatio * kUnitScale;
    if (may_have_column_gap || may_have_scale_gap(exponent_set_)) add_elements(expected, actual, magnitude_limit);
  }

  // Returns the elements below the highest gap between the magnitudes of single elements.
  std::optional<SmallScaleGroup> find_small_elements() const {
    const std::vector<SmallScaleGroup> groups = elements_.find_small_scale_groups();
    return groups.empty() ? std::nullopt : std::optional(groups.back());
  }

  double compute_small_slice_error() const {
    double max_error = 0;
    for (const std::vector<ElementSums>& axis_slices : slices_) {
      ScaleHistogram histogram;
      for (const ElementSums& slice : axis_slices) {
        if (slice.count > 0) histogram.add(std::sqrt(slice.value_squares / slice.count), slice);
      }
      for (const SmallScaleGroup& group : histogram.find_small_scale_groups())
        max_error = std::max(max_error, group.sums.compute_relative_error());
    }
    return max_error;
  }

  double compute_centred_error() const { return centred_.compute_relative_error(total_); }
  double compute_standard_deviation() const { return centred_.compute_standard_deviation(); }

 private:
  void add_rows(const Tensor& expected, const Tensor& actual, double magnitude_limit) {
    const int row_axis = find_row_axis(expected);
    const int64_t row_count = expected.count() / expected.size(row_axis);
    const int64_t batch_size = std::clamp<int64_t>(kReleaseInterval / expected.size(row_axis), 1, kGrainSize);
    std::vector<RowSums> rows;
    for (int64_t row = 0; row < row_count;) {
      rows.resize(std::min(batch_size, row_count - row));
      sum_rows(expected, actual, magnitude_limit, row, rows);
      for (const RowSums& row_sums : rows) add_row(expected, row++, row_sums);
    }
    centred_.finish_row();
  }

  void add_row(const Tensor& expected, int64_t row, const RowSums& row_sums) {
    const simd::BoundedSums& sums = row_sums.sums;
    const ElementSums element_sums{static_cast<double>(sums.count), static_cast<double>(sums.nonzero_count),
                                   sums.max_magnitude, sums.value_squares, sums.error_squares};
    const int64_t row_axis = std::ssize(slices_) - 1;
    for (int64_t axis = row_axis - 1; axis >= 0; row /= expected.size(axis--)) {
      if (!slices_[axis].empty()) slices_[axis][row % expected.size(axis)].merge(element_sums);
    }
    total_.merge(element_sums);
    exponent_set_ |= sums.exponent_set;
    if (sums.count > 0) centred_.add(sums, row_sums.origin);
    // The class axis of an image depends on its layout, so only the offset of the whole tensor is removed.
    if (row_axis < 3) centred_.finish_row();
  }

  void add_elements(const Tensor& expected, const Tensor& actual, double magnitude_limit) {
    std::vector<ElementSums>& columns = slices_.back();
    const bool has_element_gap = may_have_scale_gap(exponent_set_);
    const auto add_element = [&](int64_t column, double expected_value, double actual_value) {
      const double magnitude = std::abs(expected_value);
      if (!(magnitude < magnitude_limit)) return;
      const double error = actual_value - expected_value;
      const ElementSums sums{1, magnitude > 0 ? 1.0 : 0.0, magnitude, magnitude * magnitude, error * error};
      if (has_element_gap) elements_.add(magnitude, sums);
      if (!columns.empty()) columns[column].merge(sums);
    };
    scan_rows(expected, actual, add_element, [](int64_t) {});
  }

  uint64_t exponent_set_ = 0;
  std::vector<std::vector<ElementSums>> slices_;  // indexed by axis, and then by the index along that axis
  ScaleHistogram elements_;
  CentredSums centred_;
  ElementSums total_;
};

}  // namespace

double compute_output_error(const Tensor& expected, const Tensor& actual) {
  if (!expected || !actual) return HUGE_VAL;
  double error = compute_relative_error(expected, actual);
  if (error == 0 || !std::isfinite(error) || !is_float(expected.storage()) || expected.rank() == 0) return error;
  // Only an output with a gap between its magnitudes needs a further pass, which excludes the large elements.
  for (double magnitude_limit = HUGE_VAL;;) {
    const OutputSums sums(expected, actual, magnitude_limit);
    error = std::max({error, sums.compute_small_slice_error(), sums.compute_centred_error()});
    const std::optional<SmallScaleGroup> small_elements = sums.find_small_elements();
    if (!small_elements) return error;
    error = std::max(error, small_elements->sums.compute_relative_error());
    magnitude_limit = small_elements->next_scale;
  }
}

double compute_top1_agreement(const Tensor& expected, const Tensor& actual) {
  if (expected.rank() == 0 || expected.count() == 0) return 1;
  OutputSums sums(expected, actual, HUGE_VAL);
  while (const std::optional<SmallScaleGroup> small_elements = sums.find_small_elements())
    sums = OutputSums(expected, actual, small_elements->next_scale);
  const double standard_deviation = sums.compute_standard_deviation();
  const double max_tie_margin = std::min(std::max(kMaxOutputRelativeError, kMinTieMargin * standard_deviation),
                                         2 * kMaxOutputRelativeError * standard_deviation);

  struct RowMaxima {
    double expected = -HUGE_VAL;
    double actual = -HUGE_VAL;
    double selected = -HUGE_VAL;  // the expected score of the class that `actual` selects
  } maxima;
  double row_count = 0;
  double agreeing_count = 0;
  const auto update_maxima = [&](int64_t, double expected_value, double actual_value) {
    maxima.expected = std::max(maxima.expected, expected_value);
    if (actual_value > maxima.actual) maxima = {maxima.expected, actual_value, expected_value};
  };
  scan_rows(expected, actual, update_maxima, [&](int64_t) {
    ++row_count;
    if (!(maxima.expected - maxima.selected > max_tie_margin)) ++agreeing_count;
    maxima = {};
  });
  return agreeing_count / row_count;
}

}  // namespace tensorblame
