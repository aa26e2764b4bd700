#include "analysis/profile/error_map.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "kernels/convert.h"
#include "numerics/relative_error.h"

namespace tensorblame {
namespace {

constexpr int64_t kMaxBinCount = 64;
constexpr int64_t kErrorMapChunkSize = 2048;

int64_t get_bin_count(int64_t size) { return std::min(size, kMaxBinCount); }
int64_t get_bin_index(int64_t index, int64_t size) { return index * get_bin_count(size) / size; }
int64_t get_bin_start(int64_t bin, int64_t size) {
  return (bin * size + get_bin_count(size) - 1) / get_bin_count(size);
}

// Consumes differences in row-major order and stores the maximum of each bin.
class ErrorBins {
 public:
  explicit ErrorBins(Shape shape) : shape_(std::move(shape)), index_(shape_.size()) {
    for (const int64_t size : shape_) axes_.emplace_back(get_bin_count(size));
    if (shape_.size() > 1) rows_.assign(axes_[shape_.size() - 2].size(), axes_.back());
  }

  void add_differences(std::span<const double> differences) {
    const int64_t width = shape_.back();
    while (!differences.empty()) {
      const int64_t end = get_bin_start(column_ + 1, width);
      const int64_t run_length = std::min(end - index_.back(), std::ssize(differences));
      double max_difference = 0;
      for (const double abs_difference : differences.first(run_length))
        max_difference = std::max(max_difference, abs_difference);
      differences = differences.subspan(run_length);
      update_maximum(axes_.back()[column_], max_difference);
      update_maximum(row_maximum_, max_difference);
      if (!rows_.empty()) update_maximum(rows_[row_][column_], max_difference);
      if (std::isfinite(max_difference)) update_maximum(max_finite_error_, max_difference);
      index_.back() += run_length;
      if (index_.back() == end) ++column_;
      if (index_.back() == width) end_row();
    }
  }

  std::optional<ErrorMap> to_error_map(const Shape& full_shape) const {
    if (std::ranges::max(axes_.back()) == 0) return std::nullopt;
    ErrorMap map{.shape = full_shape, .largest = max_finite_error_};
    for (const std::vector<double>& bins : axes_) map.axes.push_back(encode_bins(bins));
    for (const std::vector<double>& bins : rows_) map.rows.push_back(encode_bins(bins));
    return map;
  }

 private:
  static void update_maximum(double& bin, double value) { bin = std::max(bin, value); }

  void end_row() {
    if (rows_.empty()) return;
    const size_t last = shape_.size() - 1;
    for (size_t axis = 0; axis < last; ++axis)
      update_maximum(axes_[axis][get_bin_index(index_[axis], shape_[axis])], row_maximum_);
    for (size_t axis = last; axis > 0 && index_[axis] == shape_[axis]; --axis) {
      index_[axis] = 0;
      ++index_[axis - 1];
    }
    row_ = get_bin_index(index_[last - 1], shape_[last - 1]);
    column_ = 0;
    row_maximum_ = 0;
  }

  std::string encode_bins(const std::vector<double>& bins) const {
    std::string text;
    for (const double bin : bins) {
      text +=
          std::isinf(bin) ? '!' : static_cast<char>('0' + (bin == 0 ? 0 : std::lround(bin / max_finite_error_ * 9)));
    }
    return text;
  }

  Shape shape_;
  Shape index_;
  int64_t row_ = 0;
  int64_t column_ = 0;
  double row_maximum_ = 0;
  double max_finite_error_ = 0;
  std::vector<std::vector<double>> axes_;
  std::vector<std::vector<double>> rows_;
};

}  // namespace

std::optional<ErrorMap> compute_error_map(const Tensor& expected, const Tensor& actual) {
  if (expected.count() != actual.count() || actual.count() < 2) return std::nullopt;
  ErrorBins bins(remove_unit_axes(actual.shape()));
  std::array<double, kErrorMapChunkSize> expected_buffer{};
  std::array<double, kErrorMapChunkSize> actual_buffer{};
  for (int64_t offset = 0; offset < actual.count(); offset += kErrorMapChunkSize) {
    const std::span chunk = std::span(actual_buffer).first(std::min(kErrorMapChunkSize, actual.count() - offset));
    read_elements(expected, offset, std::span(expected_buffer).first(chunk.size()));
    read_elements(actual, offset, chunk);
    for (size_t index = 0; index < chunk.size(); ++index)
      chunk[index] = compute_abs_difference(expected_buffer[index], chunk[index]);
    bins.add_differences(chunk);
  }
  return bins.to_error_map(actual.shape());
}

}  // namespace tensorblame
