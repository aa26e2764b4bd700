#include "analysis/constant_matching/quantisation_grid.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <set>
#include <vector>

#include "analysis/constant_matching/row_blocks.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reader.h"
#include "kernels/reduce.h"
#include "kernels/simd/comparison.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/error_model.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame {
namespace {

struct GridElement {
  double original;
  double decoded;
  double step;       // non-negative
  double tolerance;  // the rounding error of encoding and decoding
  double lowest;     // the range of the decoded values
  double highest;
  std::array<int64_t, 2> channel;  // the indices on axes 0 and 1

  double compute_step_error(double value) const {
    const double error = std::abs(decoded - value) - tolerance;
    return error <= 0 ? 0 : std::isnan(error) ? HUGE_VAL : error / step;
  }
  double clip_original() const { return step > 0 ? std::min(std::max(original, lowest), highest) : original; }
  void add_loss(EncodingStatistics& loss) const {
    if (const double difference = decoded - original; std::isfinite(difference)) {
      loss.value_square_sum += original * original;
      loss.error_square_sum += difference * difference;
    }
  }
};

int64_t get_axis_size(const Tensor& tensor, int axis) { return axis < tensor.rank() ? tensor.size(axis) : 1; }

bool has_long_channels(const Tensor& tensor, int axis) {
  return axis < tensor.rank() && tensor.size(axis) > 1 && tensor.count() >= kMinElementsForEstimate * tensor.size(axis);
}

// Consecutive elements of an original and of its quantised copy.
struct GridBlock {
  const double* originals;
  const double* decoded;
  const double* steps;
  const double* offsets;
  int64_t count;

  // Leaves `element.channel` unchanged.
  void read_element(const QuantisedTensor& copy, double relative_tolerance, int64_t index, GridElement& element) const {
    const double first_limit = offsets[index] + copy.min_level * steps[index];
    const double second_limit = offsets[index] + copy.max_level * steps[index];
    element.original = originals[index];
    element.decoded = decoded[index];
    element.step = std::abs(steps[index]);
    element.tolerance = relative_tolerance * (std::abs(decoded[index]) + std::abs(offsets[index]) + element.step);
    element.lowest = std::min(first_limit, second_limit);
    element.highest = std::max(first_limit, second_limit);
  }
};

// Encoding and decoding each contribute up to one ULP.
double get_relative_tolerance(const Tensor& decoded) {
  return 2 * kRoundoffsPerUlp * get_unit_roundoff(decoded.type());
}

int64_t get_row_block_height(const Tensor& original) { return original.rank() == 0 ? 1 : get_rows_per_block(original); }

// Visits the row block that starts at `first_row` until `visit` returns false. Returns true if all of it was visited.
template <class Visitor>
bool visit_row_block(const Tensor& original, const QuantisedTensor& copy, int64_t first_row, Visitor visit) {
  const std::array blocks = {get_row_block(original, first_row), get_row_block(copy.decoded, first_row),
                             get_row_block(copy.step, first_row), get_row_block(copy.offset, first_row)};
  const int64_t element_count = blocks[0].count();
  Reader<double> original_reader(blocks[0], element_count);
  Reader<double> decoded_reader(blocks[1], element_count);
  Reader<double> step_reader(blocks[2], element_count);
  Reader<double> offset_reader(blocks[3], element_count);
  for (int64_t first = 0; first < element_count; first += kBlockSize) {
    const int64_t count = std::min(kBlockSize, element_count - first);
    if (!visit(GridBlock{original_reader.view(first, count), decoded_reader.view(first, count),
                         step_reader.view(first, count), offset_reader.view(first, count), count}))
      return false;
  }
  return true;
}

// Visits the elements in row-major order until `visit` returns false. Returns true if all were visited.
template <class Visitor>
bool visit_elements(const Tensor& original, const QuantisedTensor& copy, Visitor visit) {
  const double relative_tolerance = get_relative_tolerance(copy.decoded);
  const int64_t column_count = get_axis_size(original, 1);
  const int64_t inner_count = original.count() / get_axis_size(original, 0) / column_count;
  GridElement element{};
  int64_t inner_index = 0;
  const auto visit_block = [&](const GridBlock& block) {
    for (int64_t index = 0; index < block.count; ++index) {
      block.read_element(copy, relative_tolerance, index, element);
      if (!visit(element)) return false;
      if (++inner_index < inner_count) continue;
      inner_index = 0;
      if (++element.channel[1] == column_count) element.channel = {element.channel[0] + 1, 0};
    }
    return true;
  };
  for (int64_t row = 0; row < get_axis_size(original, 0); row += get_row_block_height(original)) {
    if (!visit_row_block(original, copy, row, visit_block)) return false;
  }
  return true;
}

bool has_nearest_levels(const QuantisedTensor& copy, const GridBlock& block) {
  const double relative_tolerance = get_relative_tolerance(copy.decoded);
  GridElement element{};
  for (int64_t index = 0; index < block.count; ++index) {
    if (std::abs(block.decoded[index] - block.originals[index]) <=
        kNearestRoundingErrorInSteps * std::abs(block.steps[index]))
      continue;
    block.read_element(copy, relative_tolerance, index, element);
    if (element.compute_step_error(element.original) > kMaxEncodingErrorInSteps ||
        element.compute_step_error(element.clip_original()) > kNearestRoundingErrorInSteps)
      return false;
  }
  return true;
}

void add_square_sums(EncodingStatistics& total, const EncodingStatistics& part) {
  total.value_square_sum += part.value_square_sum;
  total.error_square_sum += part.error_square_sum;
}

// The interval of the factors that are consistent with every element of one channel.
struct FactorInterval {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  double original_squares = 0;

  bool add_constraint(const GridElement& element) {
    // A quantiser that maps the largest magnitude to the lowest level clips the opposite sign by up to one step.
    const bool is_at_limit = std::min(element.decoded - element.lowest, element.highest - element.decoded) <
                             kNearestRoundingErrorInSteps * element.step;
    const double radius =
        (is_at_limit ? kMaxEncodingErrorInSteps : kNearestRoundingErrorInSteps) * element.step + element.tolerance;
    if (!std::isfinite(element.original) || !std::isfinite(radius)) return false;
    if (element.original == 0) return std::abs(element.decoded) <= radius;
    low = std::max(low, element.decoded / element.original - radius / std::abs(element.original));
    high = std::min(high, element.decoded / element.original + radius / std::abs(element.original));
    original_squares += element.original * element.original;
    return low <= high;
  }
};

// Returns the step for which every element of `copy` is an integer level; `max_magnitudes` is the highest level.
Tensor infer_grid_step(const Tensor& copy, const Tensor& max_magnitudes) {
  const std::vector<double> ratios = to_floats(copy / max_magnitudes);
  const double relative_tolerance = get_relative_tolerance(copy);
  for (double max_level = 1; max_level <= get_dtype_info(DType::u8).highest; ++max_level) {
    const auto is_off_grid = [&](double ratio) {
      return std::abs(std::remainder(ratio * max_level, 1)) > relative_tolerance * std::abs(ratio) * max_level;
    };
    if (std::ranges::none_of(ratios, is_off_grid)) return (max_magnitudes / max_level).broadcast_to(copy.shape());
  }
  return {};
}

}  // namespace

Tensor crop_tensor(const Tensor& tensor) {
  Tensor cropped_tensor = tensor;
  for (int axis = 0; axis < tensor.rank(); ++axis)
    cropped_tensor = cropped_tensor.slice(axis, 0, std::min(tensor.size(axis), kMinElementsForEstimate));
  return expand_view(cropped_tensor);
}

QuantisedTensor crop_tensor(const QuantisedTensor& tensor) {
  return {crop_tensor(tensor.decoded), crop_tensor(tensor.step), crop_tensor(tensor.offset), tensor.min_level,
          tensor.max_level};
}

StepErrors measure_step_errors(const Tensor& original, const QuantisedTensor& copy, double error_limit) {
  StepErrors errors;
  double squared_error_sum = 0;
  std::array is_inexact = {std::vector<bool>(get_axis_size(original, 0)),
                           std::vector<bool>(get_axis_size(original, 1))};
  visit_elements(original, copy, [&](const GridElement& element) {
    const double clipped_original = element.clip_original();
    const double error = element.compute_step_error(element.original);
    const bool is_clipped = element.step > 0 && clipped_original != element.original;
    const double error_after_clipping = is_clipped ? element.compute_step_error(clipped_original) : error;
    errors.max_error = std::max(errors.max_error, error);
    errors.max_error_after_clipping = std::max(errors.max_error_after_clipping, error_after_clipping);
    errors.clipped_count += is_clipped ? 1 : 0;
    element.add_loss(errors.loss);
    squared_error_sum += error_after_clipping * error_after_clipping;
    if (error_after_clipping > kNearestRoundingErrorInSteps) {
      is_inexact[0][element.channel[0]] = is_inexact[1][element.channel[1]] = true;
      ++errors.inexact_count;
    }
    return errors.max_error <= error_limit;
  });
  errors.rms_error = std::sqrt(squared_error_sum / static_cast<double>(original.count()));
  const auto is_minority = [](int64_t count, int64_t total_count) {
    return static_cast<double>(count) < kMajorityFraction * static_cast<double>(total_count);
  };
  for (int axis = 0; axis < 2; ++axis) {
    errors.has_nearest_rounding |= has_long_channels(original, axis) &&
                                   is_minority(std::ranges::count(is_inexact[axis], true), original.size(axis));
  }
  // In a vector, runs of the minimum channel length take the role of channels.
  if (!has_long_channels(original, 0) && !has_long_channels(original, 1))
    errors.has_nearest_rounding = is_minority(errors.inexact_count, original.count() / kMinElementsForEstimate);
  return errors;
}

std::optional<EncodingStatistics> check_nearest_rounding(const Tensor& original, const QuantisedTensor& copy) {
  const int64_t block_height = get_row_block_height(original);
  std::vector<EncodingStatistics> block_losses(ceil_divide(get_axis_size(original, 0), block_height));
  std::atomic<bool> is_rounded = true;
  parallel_for(std::ssize(block_losses), 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end && is_rounded; ++index) {
      const auto check_block = [&](const GridBlock& block) {
        add_square_sums(block_losses[index],
                        simd::check_encoding(block.originals, block.decoded, block.count, DType::f64));
        return has_nearest_levels(copy, block);
      };
      if (!visit_row_block(original, copy, index * block_height, check_block)) is_rounded = false;
    }
  });
  if (!is_rounded) return std::nullopt;
  EncodingStatistics loss;
  for (const EncodingStatistics& block_loss : block_losses) add_square_sums(loss, block_loss);
  return loss;
}

std::optional<RescaledWeight> solve_scale_factors(const Tensor& original, const QuantisedTensor& copy,
                                                  std::optional<int> channel_axis) {
  if (channel_axis ? !has_long_channels(original, *channel_axis) : original.count() < kMinElementsForEstimate)
    return std::nullopt;
  std::vector<FactorInterval> intervals(channel_axis ? original.size(*channel_axis) : 1);
  const bool is_feasible = visit_elements(original, copy, [&](const GridElement& element) {
    return intervals[channel_axis ? element.channel[*channel_axis] : 0].add_constraint(element);
  });
  if (!is_feasible) return std::nullopt;
  std::vector<double> factors;
  double error_squares = 0;
  double value_squares = 0;
  for (const auto& [low, high, original_squares] : intervals) {
    const double factor = low <= 1 && 1 <= high ? 1 : low <= 0 && 0 <= high ? 0 : (low + high) / 2;
    factors.push_back(factor);
    if (original_squares == 0) continue;
    error_squares += std::pow(std::max(high - factor, factor - low), 2) * original_squares;
    value_squares += factor * factor * original_squares;
  }
  const Tensor factor_tensor =
      channel_axis ? align_to_axis(Tensor::from_floats(factors, {std::ssize(factors)}), *channel_axis, original.rank())
                   : Tensor::scalar(factors.front());
  // If each channel is either unchanged or zeroed, nothing was rescaled, and the factors are exact.
  const bool is_exact = std::ranges::all_of(factors, [](double factor) { return factor == 0 || factor == 1; });
  return RescaledWeight{original * factor_tensor, is_exact ? 0 : std::sqrt(error_squares / value_squares)};
}

bool is_rounded_to_grid(const Tensor& original, const Tensor& copy) {
  if (copy.count() > kMaxEagerElementCount) return false;
  // A few distinct values, such as a gain of all ones, lie on some grid without having been quantised.
  const std::vector<double> leading_values = to_floats(crop_tensor(copy));
  if (std::ranges::any_of(leading_values, [](double value) { return !std::isfinite(value); }) ||
      std::set(leading_values.begin(), leading_values.end()).size() < kMinDistinctValueCount)
    return false;
  const Tensor magnitudes = apply(UnaryOp::abs, copy);
  std::vector<Tensor> max_magnitudes = {Tensor::scalar(get_max_element(magnitudes))};
  for (int axis = 0; axis < std::min(copy.rank(), 2); ++axis) {
    // In a channel with one element, every value is a level.
    if (copy.count() == copy.size(axis)) continue;
    const Tensor maxima = reduce(Reduction::maximum, magnitudes, get_axes_except(copy.rank(), axis));
    max_magnitudes.push_back(align_to_axis(reshape(maxima, {copy.size(axis)}), axis, copy.rank()));
  }
  return std::ranges::any_of(max_magnitudes, [&](const Tensor& maxima) {
    const Tensor step = infer_grid_step(copy, maxima);
    return step && measure_step_errors(original, {copy, step, Tensor::scalar(0).broadcast_to(copy.shape())},
                                       kNearestRoundingErrorInSteps)
                           .max_error <= kNearestRoundingErrorInSteps;
  });
}

}  // namespace tensorblame
