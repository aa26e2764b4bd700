// Pooling, resizing and rearrangement of [batch, height, width, channels].
#include <algorithm>
#include <cmath>

#include "formats/formulas.h"
#include "formats/tflite/integer_kernels.h"
#include "formats/tflite/ops/tables.h"
#include "formats/tflite/ops/window.h"
#include "kernels/convert.h"
#include "kernels/norms.h"
#include "kernels/resize.h"
#include "kernels/shape_inference.h"

namespace tensorblame::tflite {
namespace {

Tensor get_channels_first_image(const Operands& operands) {
  require_rank(operands[0], 4, "the input");
  return to_channels_first(operands[0]);
}

Window read_pool_window(OperatorContext& context, const Tensor& image) {
  return read_window(context, get_spatial_shape(image),
                     {context.get_attribute<int64_t>("filter_height"), context.get_attribute<int64_t>("filter_width")});
}

Tensor compute_max_pool(const Operands& operands) {
  const Tensor image = get_channels_first_image(operands);
  return to_channels_last(max_pool(image, read_pool_window(operands.context, image)));
}

Tensor compute_average_pool(const Operands& operands) {
  const Tensor image = get_channels_first_image(operands);
  return to_channels_last(average_pool(image, read_pool_window(operands.context, image), false));
}

Tensor compute_local_response_norm(const Operands& operands) {
  OperatorContext& context = operands.context;
  const int64_t size = 2 * context.get_attribute<int64_t>("radius") + 1;
  const double alpha = context.get_attribute<double>("alpha") * static_cast<double>(size);  // it scales the sum
  const auto beta = context.get_attribute<double>("beta");
  return to_channels_last(local_response_norm(get_channels_first_image(operands), size, alpha, beta,
                                              context.get_attribute<double>("bias")));
}

Shape read_resized_sizes(const Operands& operands) {
  require_rank(operands[0], 4, "the input");
  Shape sizes = to_ints(operands[1]);
  validate_window_attribute("the output height and width", sizes, 2, 1);
  return sizes;
}

Tensor compute_bilinear_resize(const Operands& operands) {
  const Shape sizes = read_resized_sizes(operands);
  const bool aligns_corners = operands.context.get_bool_attribute("align_corners");
  const bool has_half_pixel_centres = operands.context.get_bool_attribute("half_pixel_centers");
  if (aligns_corners && has_half_pixel_centres) fail("align_corners and half_pixel_centers cannot both be set");
  const Alignment alignment = aligns_corners           ? Alignment::corners
                              : has_half_pixel_centres ? Alignment::half_pixel
                                                       : Alignment::asymmetric;
  return resize(operands[0], {{1, sizes[0]}, {2, sizes[1]}},
                {.interpolation = Interpolation::linear, .alignment = alignment});
}

// The kernels multiply by the ratio of the sizes in float32, which decides the index at a boundary.
Tensor compute_nearest_resize(const Operands& operands) {
  const Shape sizes = read_resized_sizes(operands);
  const bool aligns_corners = operands.context.get_bool_attribute("align_corners");
  const float offset = operands.context.get_bool_attribute("half_pixel_centers") ? 0.5F : 0;
  Tensor x = operands[0];
  for (const int axis : {1, 2}) {
    Shape indices(sizes[axis - 1]);
    const int64_t excluded_count = aligns_corners && indices.size() > 1 ? 1 : 0;
    const float ratio =
        static_cast<float>(x.size(axis) - excluded_count) / static_cast<float>(std::ssize(indices) - excluded_count);
    for (size_t index = 0; index < indices.size(); ++index) {
      const float position = (static_cast<float>(index) + offset) * ratio;
      indices[index] =
          std::min(static_cast<int64_t>(aligns_corners ? std::round(position) : position), x.size(axis) - 1);
    }
    x = gather(x, make_int_vector(indices), axis);
  }
  return x;
}

template <Tensor (*rearrange)(const Tensor&, int64_t, bool)>
Tensor compute_depth_rearrangement(const Operands& operands) {
  const auto block_size = operands.context.get_attribute<int64_t>("block_size");
  return to_channels_last(rearrange(get_channels_first_image(operands), block_size, false));
}

// Returns the block size of each spatial axis. Operand 2 has two margins for each.
Shape read_block_sizes(const Operands& operands) {
  Shape block_sizes = to_ints(operands[1]);
  validate_window_attribute("the block shape", block_sizes, block_sizes.size(), 1);
  require_shape(operands[2], {std::ssize(block_sizes), 2}, "the margins");
  require_min_rank(operands[0], static_cast<int>(block_sizes.size()) + 1, "the input");
  return block_sizes;
}

Tensor pad_axis(const Tensor& x, int axis, int64_t before, int64_t after) {
  Shape leading_counts(x.rank());
  Shape trailing_counts(x.rank());
  leading_counts[axis] = before;
  trailing_counts[axis] = after;
  return pad(x, leading_counts, trailing_counts, Padding::constant);
}

// Each spatial axis in turn, from the last, gives its block index to the batch axis as the most significant part.
Tensor compute_space_to_batch(const Operands& operands) {
  const Shape block_sizes = read_block_sizes(operands);
  const Shape margins = to_ints(operands[2]);
  Tensor x = operands[0];
  for (auto axis = static_cast<int>(block_sizes.size()); axis >= 1; --axis) {
    const int64_t block_size = block_sizes[axis - 1];
    x = pad_axis(x, axis, margins[2 * axis - 2], margins[2 * axis - 1]);
    Shape shape = x.shape();
    shape[axis] = divide_evenly(shape[axis], block_size);
    Shape split_shape = shape;
    split_shape.insert(split_shape.begin() + axis + 1, block_size);
    shape[0] *= block_size;
    x = reshape(move_axis(reshape(x, split_shape), axis + 1, 0), shape);
  }
  return x;
}

Tensor compute_batch_to_space(const Operands& operands) {
  const Shape block_sizes = read_block_sizes(operands);
  const Shape margins = to_ints(-operands[2]);
  Tensor x = operands[0];
  for (int axis = 1; axis <= std::ssize(block_sizes); ++axis) {
    const int64_t block_size = block_sizes[axis - 1];
    Shape shape = x.shape();
    shape[0] = divide_evenly(shape[0], block_size);
    Shape split_shape = shape;
    split_shape.insert(split_shape.begin(), block_size);
    shape[axis] *= block_size;
    x = reshape(move_axis(reshape(x, split_shape), 0, axis + 1), shape);
    x = pad_axis(x, axis, margins[2 * axis - 2], margins[2 * axis - 1]);
  }
  return x;
}

constexpr OperatorDefinition kImageOperators[] = {
    define_operator<compute_max_pool, kKeepsLevels>(17, "MAX_POOL_2D", 0, OptionsType::pool_2d),
    define_operator<compute_average_pool, kKeepsLevels>(1, "AVERAGE_POOL_2D", kReduction, OptionsType::pool_2d),
    define_operator<compute_local_response_norm>(13, "LOCAL_RESPONSE_NORMALIZATION", kReduction,
                                                 OptionsType::local_response_norm),
    define_operator<compute_bilinear_resize, kKeepsLevels, simulate_bilinear_resize>(23, "RESIZE_BILINEAR", 0,
                                                                                     OptionsType::resize_bilinear),
    define_operator<compute_nearest_resize, kKeepsLevels>(97, "RESIZE_NEAREST_NEIGHBOR", 0,
                                                          OptionsType::resize_nearest),
    define_operator<compute_depth_rearrangement<depth_to_space>, kKeepsLevels>(5, "DEPTH_TO_SPACE", kDataMovement,
                                                                               OptionsType::depth_to_space),
    define_operator<compute_depth_rearrangement<space_to_depth>, kKeepsLevels>(26, "SPACE_TO_DEPTH", kDataMovement,
                                                                               OptionsType::space_to_depth),
    define_operator<compute_space_to_batch, kKeepsLevels>(38, "SPACE_TO_BATCH_ND", kDataMovement),
    define_operator<compute_batch_to_space, kKeepsLevels>(37, "BATCH_TO_SPACE_ND", kDataMovement),
};

}  // namespace

std::span<const OperatorDefinition> get_image_operators() { return kImageOperators; }

}  // namespace tensorblame::tflite
