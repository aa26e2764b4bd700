#include <algorithm>
#include <cmath>

#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/resize.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::onnx {
namespace {

Interpolation read_interpolation_mode(OperatorContext& context) {
  return read_enum_attribute<Interpolation>(
      context, "mode",
      {{"nearest", Interpolation::nearest}, {"linear", Interpolation::linear}, {"cubic", Interpolation::cubic}});
}

ResamplingOptions read_resampling_options(OperatorContext& context) {
  return {
      .interpolation = read_interpolation_mode(context),
      .alignment = read_enum_attribute<Alignment>(context, "coordinate_transformation_mode",
                                                  {{"half_pixel", Alignment::half_pixel},
                                                   {"half_pixel_symmetric", Alignment::half_pixel_symmetric},
                                                   {"pytorch_half_pixel", Alignment::pytorch_half_pixel},
                                                   {"tf_half_pixel_for_nn", Alignment::pixel_centre},
                                                   {"align_corners", Alignment::corners},
                                                   {"asymmetric", Alignment::asymmetric},
                                                   {"tf_crop_and_resize", Alignment::crop}}),
      .nearest = read_enum_attribute<NearestMode>(context, "nearest_mode",
                                                  {{"round_prefer_floor", NearestMode::half_down},
                                                   {"round_prefer_ceil", NearestMode::half_up},
                                                   {"floor", NearestMode::floor},
                                                   {"ceil", NearestMode::ceil}}),
      .cubic_coefficient = read_float_attribute(context, "cubic_coeff_a", -0.75F),
      .antialias = context.get_bool_attribute("antialias"),
      .exclude_outside = context.get_bool_attribute("exclude_outside"),
      .outside_value = read_float_attribute(context, "extrapolation_value", 0),
  };
}

int64_t as_size(double size) {
  if (!(size >= 0 && size <= kMaxElements)) fail("an axis cannot be resized to {} elements", size);
  return static_cast<int64_t>(size);
}

std::vector<ResizedAxis> compute_axes_from_scales(const Tensor& x, const Shape& axes,
                                                  const std::vector<double>& scales) {
  if (scales.size() != axes.size()) fail("scales has {} elements, but there are {} axes", scales.size(), axes.size());
  std::vector<ResizedAxis> result;
  for (size_t index = 0; index < axes.size(); ++index) {
    // Scales and their product are float32 in every mode, as in ONNX Runtime: 10 * 0.7f gives 7, not 6.
    const auto scale = static_cast<float>(scales[index]);
    result.push_back({axes[index], as_size(scale * static_cast<float>(x.size(axes[index]))), scale});
  }
  return result;
}

enum class AspectRatioPolicy : uint8_t { stretch, not_larger, not_smaller };

std::vector<ResizedAxis> compute_axes_from_sizes(const Tensor& x, const Shape& axes, const Shape& sizes,
                                                 AspectRatioPolicy aspect_policy) {
  if (sizes.size() != axes.size()) fail("sizes has {} elements, but there are {} axes", sizes.size(), axes.size());
  std::vector<ResizedAxis> result;
  std::vector<double> scales;
  for (size_t index = 0; index < axes.size(); ++index) {
    result.push_back({axes[index], sizes[index]});
    scales.push_back(static_cast<double>(sizes[index]) / static_cast<double>(x.size(axes[index])));
  }
  if (aspect_policy == AspectRatioPolicy::stretch) return result;
  for (ResizedAxis& axis : result) {
    axis.scale = aspect_policy == AspectRatioPolicy::not_larger ? std::ranges::min(scales) : std::ranges::max(scales);
    axis.output_size = as_size(*axis.scale * static_cast<double>(x.size(axis.axis)) + 0.5);
  }
  return result;
}

// The rounding of interpolated integers is unspecified. ONNX's reference rounds to nearest; other runtimes truncate.
void set_resampled_output(OperatorContext& context, const Tensor& y) {
  const Tensor& x = context.input(0);
  if (is_float(x.storage()) || !is_float(y.storage())) return context.set_output(y.with_type(x.type()));
  const Tensor rounded_output =
      apply(context.precision().spec_variant == 2 ? UnaryOp::truncate : UnaryOp::round_even, y.with_type(DType::f64));
  context.set_output(
      cast(clamp(rounded_output, get_dtype_info(x.type()).lowest, get_dtype_info(x.type()).highest), x.type()));
}

// ONNX's tests up to 1.21 align the last corner to size * scale, which need not be an integer.
void align_to_fractional_sizes(const Tensor& x, std::vector<ResizedAxis>& axes, ResamplingOptions& options) {
  options.alignment = Alignment::crop;
  for (ResizedAxis& axis : axes) {
    const auto output_size = static_cast<double>(axis.output_size);
    const double fractional_size = axis.scale ? *axis.scale * static_cast<double>(x.size(axis.axis)) : output_size;
    axis.crop_end =
        fractional_size > output_size ? (output_size - 1) / (fractional_size - 1) : std::min(output_size - 1, 1.0);
  }
}

// The precision is unspecified. Runtimes divide by an explicit scale in float32, so that 2 / 0.4f is exactly 5, not
// slightly less. The ratio of two sizes is exact.
void select_division_precision(const OperatorContext& context, bool has_scales, ResamplingOptions& options) {
  options.divides_in_float32 =
      options.interpolation == Interpolation::nearest && has_scales && context.precision().spec_variant != 2;
}

void resize_11(OperatorContext& context) {
  const Tensor& x = context.input(0);
  ResamplingOptions options = read_resampling_options(context);
  const Shape axes = normalise_axes(context.get_attribute<Shape>("axes", make_axis_range(0, x.rank())), x.rank());
  const auto aspect_policy = read_enum_attribute<AspectRatioPolicy>(context, "keep_aspect_ratio_policy",
                                                                    {{"stretch", AspectRatioPolicy::stretch},
                                                                     {"not_larger", AspectRatioPolicy::not_larger},
                                                                     {"not_smaller", AspectRatioPolicy::not_smaller}});
  const auto has_nonempty_input = [&](int index) {
    return context.has_input(index) && context.input(index).count() > 0;
  };
  if (has_nonempty_input(2) == has_nonempty_input(3)) fail("needs either scales or sizes");
  std::vector<ResizedAxis> resized_axes =
      has_nonempty_input(2) ? compute_axes_from_scales(x, axes, to_floats(context.input(2)))
                            : compute_axes_from_sizes(x, axes, to_ints(context.input(3)), aspect_policy);
  if (options.alignment == Alignment::crop) {
    require_shape(context.input(1), {2 * std::ssize(axes)}, "the region");
    const std::vector<double> region = to_floats(context.input(1));
    for (size_t index = 0; index < axes.size(); ++index) {
      resized_axes[index].crop_start = region[index];
      resized_axes[index].crop_end = region[index + axes.size()];
    }
  }
  select_division_precision(context, has_nonempty_input(2), options);
  if (context.precision().spec_variant == 1 && options.alignment == Alignment::corners)
    align_to_fractional_sizes(x, resized_axes, options);
  set_resampled_output(context, resize(x, resized_axes, options));
}

template <ArgumentSource source>
void upsample(OperatorContext& context) {
  const Tensor& x = context.input(0);
  const auto scales = source == ArgumentSource::input ? to_floats(context.input(1))
                                                      : context.get_attribute<std::vector<double>>("scales");
  ResamplingOptions options{.interpolation = read_interpolation_mode(context), .alignment = Alignment::asymmetric};
  select_division_precision(context, true, options);
  Tensor y = x;
  for (const ResizedAxis& axis : compute_axes_from_scales(x, make_axis_range(0, x.rank()), scales)) {
    // The rounding direction is unspecified; this matches ONNX Runtime.
    options.nearest = axis.scale < 1 ? NearestMode::ceil : NearestMode::floor;
    y = resize(y, {axis}, options);
  }
  set_resampled_output(context, y);
}

void sample_grid(OperatorContext& context, std::string_view linear_mode_name, std::string_view cubic_mode_name) {
  const auto interpolation = read_enum_attribute<Interpolation>(context, "mode",
                                                                {{linear_mode_name, Interpolation::linear},
                                                                 {"nearest", Interpolation::nearest},
                                                                 {cubic_mode_name, Interpolation::cubic}});
  const auto border = read_enum_attribute<BorderMode>(
      context, "padding_mode",
      {{"zeros", BorderMode::zeros}, {"border", BorderMode::edge}, {"reflection", BorderMode::reflect}});
  const Tensor& x = context.input(0);
  context.set_output(cast(grid_sample(cast(x, DType::f64), context.input(1), interpolation, border,
                                      context.get_bool_attribute("align_corners")),
                          x.type()));
}

void grid_sample_16(OperatorContext& context) { sample_grid(context, "bilinear", "bicubic"); }

void grid_sample_20(OperatorContext& context) { sample_grid(context, "linear", "cubic"); }

void make_affine_grid(OperatorContext& context) {
  const Shape sizes = to_ints(slice(context.input(1), 0, 2, kMaxRank, 1));
  context.set_output(affine_grid(get_float_input(context, 0), sizes, context.get_bool_attribute("align_corners")));
}

constexpr OperatorDefinition kResizeOperators[] = {
    {7, {"Upsample", upsample<ArgumentSource::attribute>, kHasSpecVariants}},
    {9, {"Upsample", upsample<ArgumentSource::input>, kHasSpecVariants}},
    {10, {"Resize", upsample<ArgumentSource::input>, kHasSpecVariants}},
    {11, {"Resize", resize_11, kHasSpecVariants}},
    {16, {"GridSample", grid_sample_16}},
    {20, {"GridSample", grid_sample_20}},
    {20, {"AffineGrid", make_affine_grid}},
};

}  // namespace

std::span<const OperatorDefinition> get_resize_operators() { return kResizeOperators; }

}  // namespace tensorblame::onnx
