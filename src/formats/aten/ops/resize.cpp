// Resizing, sampling and padding.
#include "kernels/resize.h"

#include "formats/aten/ops/common.h"
#include "kernels/indexing.h"
#include "kernels/shape_inference.h"

namespace tensorblame::aten {
namespace {

std::vector<ResizedAxis> get_resized_axes(Args& args) {
  const Shape input_sizes = get_spatial_shape(args.get_first_tensor());
  const size_t spatial_rank = input_sizes.size();
  std::vector<Tensor> scales(spatial_rank);
  if (args.has_argument("scale_factors")) scales = get_tensor_list(args, "scale_factors");
  if (spatial_rank > 3 || scales.size() != spatial_rank)
    fail("{} scale factors are invalid for input shape {}", scales.size(), to_string(args.get_first_tensor().shape()));
  if (!args.has_parameter("scale_factors")) {
    constexpr Args::Name kNames[] = {"scales_d", "scales_h", "scales_w"};
    for (size_t axis = 0; axis < spatial_rank; ++axis)
      scales[axis] = args.get_optional_tensor(spatial_rank == 1 ? "scales" : kNames[3 - spatial_rank + axis]);
  }
  const bool has_output_size = args.has_argument("output_size");
  if (!has_output_size && !scales.front()) fail("either output_size or a scale factor is required");
  const Shape sizes = args.get_ints("output_size", spatial_rank, 0, 0);
  std::vector<ResizedAxis> axes;
  for (size_t axis = 0; axis < spatial_rank; ++axis) {
    ResizedAxis& resized_axis =
        axes.emplace_back(ResizedAxis{.axis = static_cast<int64_t>(axis) + 2, .output_size = sizes[axis]});
    if (scales[axis] && to_float(scales[axis]) > 0) resized_axis.scale = to_float(scales[axis]);
    if (!has_output_size)
      resized_axis.output_size = to_int(Tensor::scalar(static_cast<double>(input_sizes[axis])) * scales[axis]);
  }
  return axes;
}

// PyTorch computes the source coordinate in float32, whose rounding determines the index near an integer boundary.
template <bool is_exact>
Results run_upsample_nearest(Args& args) {
  Tensor x = args.get_first_tensor();
  for (const ResizedAxis& axis : get_resized_axes(args)) {
    const int64_t input_size = x.size(axis.axis);
    const float step_size = axis.scale ? static_cast<float>(1 / *axis.scale)
                                       : static_cast<float>(input_size) / static_cast<float>(axis.output_size);
    const Tensor source_indices = Tensor::allocate(DType::i64, {axis.output_size});
    for (int64_t output_index = 0; output_index < axis.output_size; ++output_index) {
      const float coordinate = (static_cast<float>(output_index) + (is_exact ? 0.5F : 0.0F)) * step_size;
      source_indices.mutable_data<int64_t>()[output_index] =
          coordinate < static_cast<float>(input_size) ? static_cast<int64_t>(coordinate) : input_size - 1;
      // For these two output sizes, PyTorch's kernel for small images ignores the scale and its kernel for large images
      // uses the scale.
      if (!is_exact && (axis.output_size == input_size || axis.output_size == 2 * input_size) &&
          source_indices.data<int64_t>()[output_index] != output_index * input_size / axis.output_size) {
        fail<Unsupported>(
            "PyTorch's kernels give different results for this scale factor; specify output_size instead");
      }
    }
    x = gather(x, source_indices, axis.axis);
  }
  return x;
}

template <Interpolation interpolation, bool antialias = false>
Results run_upsample_interpolated(Args& args) {
  if (!is_float(args.get_first_tensor().type()))
    fail<Unsupported>("integers, which PyTorch interpolates in fixed point, are not supported");
  const bool align_corners = args.get_bool("align_corners");
  if (align_corners && antialias) fail<Unsupported>("antialiasing with align_corners is not supported");
  std::vector<ResizedAxis> axes = get_resized_axes(args);
  for (ResizedAxis& axis : axes) {
    if ((interpolation == Interpolation::linear || antialias) &&
        axis.output_size == args.get_first_tensor().size(axis.axis))
      axis.scale.reset();
  }
  return resize(args.get_first_tensor(), axes,
                {.interpolation = interpolation,
                 .alignment = align_corners ? Alignment::corners : Alignment::half_pixel,
                 .cubic_coefficient = antialias ? -0.5 : -0.75,
                 .antialias = antialias,
                 .exclude_outside = antialias});
}

template <class T>
T parse_int_enum_argument(Args& args, Args::Name name, std::initializer_list<T> options) {
  const int64_t index = args.get_int(name);
  if (index < 0 || index >= std::ssize(options))
    fail<Unsupported>("the value {} of the argument \"{}\" is not supported", index, name);
  return options.begin()[index];
}

Results run_grid_sampler(Args& args) {
  return grid_sample(
      args.get_first_tensor(), args.get_tensor("grid"),
      parse_int_enum_argument(args, "interpolation_mode",
                              {Interpolation::linear, Interpolation::nearest, Interpolation::cubic}),
      parse_int_enum_argument(args, "padding_mode", {BorderMode::zeros, BorderMode::edge, BorderMode::reflect}),
      args.get_bool("align_corners"));
}

Results run_affine_grid(Args& args) {
  return affine_grid(args.get_first_tensor(), get_spatial_shape(full(args.get_ints("size"), 0, DType::f64)),
                     args.get_bool("align_corners"));
}

// The pads are (begin, end) pairs, starting from the last axis.
Tensor apply_padding(Args& args, Padding mode) {
  const Tensor x = args.get_first_tensor();
  const Shape pads = args.get_ints(args.get_parameter_name(1));
  if (pads.size() % 2 != 0 || std::ssize(pads) / 2 > x.rank())
    fail("padding {} is invalid for input shape {}", to_string(pads), to_string(x.shape()));
  Shape pads_begin(x.rank());
  Shape pads_end(x.rank());
  for (int64_t pair = 0; pair < std::ssize(pads) / 2; ++pair) {
    pads_begin.rbegin()[pair] = pads[2 * pair];
    pads_end.rbegin()[pair] = pads[2 * pair + 1];
  }
  const Tensor value = args.has_argument("value") ? args.get_tensor_as("value", x.type()) : Tensor();
  if (mode == Padding::constant || mode == Padding::wrap) return pad(x, pads_begin, pads_end, mode, value);
  // The other modes read the entire input, even if the opposite end is cropped, so pad first and then crop.
  const auto filter_pads = [](Shape sizes, bool select_negative) {
    for (int64_t& size : sizes) size = (size < 0) == select_negative ? size : 0;
    return sizes;
  };
  const Tensor padded_input = pad(x, filter_pads(pads_begin, false), filter_pads(pads_end, false), mode);
  return std::ranges::none_of(pads, [](int64_t pad_size) { return pad_size < 0; })
             ? padded_input
             : pad(padded_input, filter_pads(pads_begin, true), filter_pads(pads_end, true), Padding::constant);
}

template <Padding mode>
Results run_pad_with_mode(Args& args) {
  return apply_padding(args, mode);
}

Results run_pad(Args& args) {
  return apply_padding(args, parse_enum_argument<Padding>(args, "mode",
                                                          {{"constant", Padding::constant},
                                                           {"reflect", Padding::reflect},
                                                           {"replicate", Padding::edge},
                                                           {"circular", Padding::wrap}}));
}

template <Tensor (*function)(const Tensor&, int64_t, bool)>
Results run_pixel_shuffle(Args& args) {
  const Tensor x = args.get_first_tensor();
  require_min_rank(x, 3, "the input");
  const Tensor images = reshape(x, {count_elements_in_axes(x, 0, x.rank() - 3), x.size(-3), x.size(-2), x.size(-1)});
  const Tensor result = function(images, args.get_int(args.get_parameter_name(1)), true);
  Shape shape = x.shape();
  std::copy(result.shape().begin() + 1, result.shape().end(), shape.end() - 3);
  return reshape(result, shape);
}

constexpr OperatorDefinition kResizeOperators[] = {
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", run_upsample_nearest<false>, kDataMovement},
    {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", run_upsample_nearest<true>,
     kDataMovement},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", run_upsample_interpolated<Interpolation::linear>},
    {"upsample_bicubic2d", run_upsample_interpolated<Interpolation::cubic>},
    {"_upsample_bilinear2d_aa", run_upsample_interpolated<Interpolation::linear, true>},
    {"_upsample_bicubic2d_aa", run_upsample_interpolated<Interpolation::cubic, true>},
    {"grid_sampler grid_sampler_2d grid_sampler_3d", run_grid_sampler},
    {"affine_grid_generator", run_affine_grid},
    {"pad", run_pad, kDataMovement},
    {"constant_pad_nd", run_pad_with_mode<Padding::constant>, kDataMovement},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", run_pad_with_mode<Padding::reflect>, kDataMovement},
    {"replication_pad1d replication_pad2d replication_pad3d", run_pad_with_mode<Padding::edge>, kDataMovement},
    {"pixel_shuffle", run_pixel_shuffle<depth_to_space>, kDataMovement},
    {"pixel_unshuffle", run_pixel_shuffle<space_to_depth>, kDataMovement},
};

}  // namespace

std::span<const OperatorDefinition> get_resize_operators() { return kResizeOperators; }

}  // namespace tensorblame::aten
