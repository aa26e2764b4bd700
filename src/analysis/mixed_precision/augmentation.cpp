#include "analysis/mixed_precision/augmentation.h"

#include <fmt/core.h>

#include <optional>

#include "kernels/convert.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/input_heuristics.h"

namespace tensorblame::repair {
namespace {

// Returns the row axis of `x` if `x` is an image. The column axis is the row axis + 1.
std::optional<int> find_image_row_axis(const Tensor& x) {
  if (!x || x.rank() != 4 || x.count() == 0 || !is_float(x.type())) return std::nullopt;
  const int row_axis = x.size(1) <= kMaxImageChannelCount ? 2 : 1;
  const bool is_image = x.size(row_axis == 2 ? 1 : 3) <= kMaxImageChannelCount &&
                        x.size(row_axis) >= kMinImageSideLength && x.size(row_axis + 1) >= kMinImageSideLength;
  return is_image ? std::optional(row_axis) : std::nullopt;
}

Tensor roll_axis(const Tensor& x, int axis, int64_t shift) {
  const int64_t tail_length = shift % x.size(axis);
  return concatenate(
      {x.slice(axis, x.size(axis) - tail_length, tail_length), x.slice(axis, 0, x.size(axis) - tail_length)}, axis);
}

}  // namespace

std::optional<Sample> augment_images(const std::vector<Sample>& samples, int augmentation_number) {
  // Each shift changes which pixels a strided layer combines.
  const int row_shift = 3 * augmentation_number + augmentation_number / 4;
  const int column_shift = 5 * augmentation_number + augmentation_number / 2 + augmentation_number / 32;
  const bool flips_rows = (augmentation_number & 2) != 0;
  const bool flips_columns = (augmentation_number & 1) != 0;
  Sample sample = samples[(augmentation_number - 1) / 4 % samples.size()];
  bool is_augmented = false;
  for (std::vector<Tensor>& inputs : sample.values) {
    for (Tensor& input : inputs) {
      const std::optional<int> row_axis = find_image_row_axis(input);
      if (!row_axis) continue;
      input = roll_axis(roll_axis(input, *row_axis, row_shift), *row_axis + 1, column_shift);
      if (flips_rows) input = flip(input, *row_axis);
      if (flips_columns) input = flip(input, *row_axis + 1);
      input = as_floats(input);
      is_augmented = true;
    }
  }
  if (!is_augmented) return std::nullopt;
  for (InputDescription& input : sample.description.inputs) {
    if (input.shape.size() != 4) continue;
    input.source += fmt::format("; rolled {} down and {} right{}{}", row_shift, column_shift,
                                flips_rows ? ", upside down" : "", flips_columns ? ", mirrored" : "");
  }
  return sample;
}

}  // namespace tensorblame::repair
