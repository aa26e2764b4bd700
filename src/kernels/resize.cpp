#include "kernels/resize.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/matmul.h"
#include "kernels/parallel.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

constexpr int64_t kResizeGrainSize = 1 << 14;

struct Tap {
  int64_t index;
  double weight;
};
using Taps = std::vector<Tap>;

double evaluate_filter(Interpolation interpolation, double distance, double cubic_coefficient) {
  const double d = std::abs(distance);
  if (interpolation == Interpolation::linear) return std::max(1 - d, 0.0);
  if (d <= 1) return ((cubic_coefficient + 2) * d - (cubic_coefficient + 3)) * d * d + 1;
  return d < 2 ? cubic_coefficient * (((d - 5) * d + 8) * d - 4) : 0;
}

double get_filter_radius(Interpolation interpolation) { return interpolation == Interpolation::linear ? 1 : 2; }

int64_t clamp_to_index(double position, int64_t size) {
  return position > 0 ? static_cast<int64_t>(std::min(position, static_cast<double>(size - 1))) : 0;
}

double get_source_position(int64_t output, int64_t size, const ResizedAxis& axis, const ResamplingOptions& options) {
  const auto sample_position = static_cast<double>(output);
  const auto input_size = static_cast<double>(size);
  const auto output_size = static_cast<double>(axis.output_size);
  const auto divide_by_scale = [&](double value) -> double {
    if (!axis.scale) return value * input_size / output_size;
    return options.divides_in_float32 ? static_cast<float>(value) / static_cast<float>(*axis.scale)
                                      : value / *axis.scale;
  };
  switch (options.alignment) {
    case Alignment::asymmetric:
      return divide_by_scale(sample_position);
    case Alignment::half_pixel:
      return divide_by_scale(sample_position + 0.5) - 0.5;
    case Alignment::half_pixel_symmetric:
      return (input_size - divide_by_scale(output_size)) / 2 + divide_by_scale(sample_position + 0.5) - 0.5;
    case Alignment::pytorch_half_pixel:
      return output_size > 1 ? divide_by_scale(sample_position + 0.5) - 0.5 : 0;
    case Alignment::pixel_centre:
      return divide_by_scale(sample_position + 0.5);
    case Alignment::corners:
      return output_size > 1 ? sample_position * (input_size - 1) / (output_size - 1) : 0;
    default:
      if (output_size == 1) return (axis.crop_start + axis.crop_end) * (input_size - 1) / 2;
      return axis.crop_start * (input_size - 1) +
             sample_position * (axis.crop_end - axis.crop_start) * (input_size - 1) / (output_size - 1);
  }
}

double round_position(double position, NearestMode nearest) {
  switch (nearest) {
    case NearestMode::half_down:
      return std::ceil(position - 0.5);
    case NearestMode::half_up:
      return std::floor(position + 0.5);
    case NearestMode::floor:
      return std::floor(position);
    default:
      return std::ceil(position);
  }
}

// `filter_scale` is at least 1 and multiplies the filter radius.
Taps compute_filter_taps(double position, int64_t size, double filter_scale, const ResamplingOptions& options) {
  const double radius = get_filter_radius(options.interpolation) * filter_scale;
  Taps taps;
  double weight_sum = 0;
  // Positions more than `radius` outside the input are cropped or read only the edge, so they are clamped.
  const double centre = position > -radius ? std::min(position, static_cast<double>(size) + radius) : -radius;
  for (auto index = static_cast<int64_t>(std::ceil(centre - radius)); static_cast<double>(index) <= centre + radius;
       ++index) {
    const double weight = evaluate_filter(options.interpolation, (static_cast<double>(index) - centre) / filter_scale,
                                          options.cubic_coefficient);
    if (weight == 0 || (options.exclude_outside && (index < 0 || index >= size))) continue;
    taps.push_back({std::clamp<int64_t>(index, 0, size - 1), weight});
    weight_sum += weight;
  }
  if (filter_scale > 1 || options.exclude_outside) {
    for (Tap& tap : taps) tap.weight /= weight_sum;
  }
  return taps;
}

Tensor interpolate_axis(const Tensor& x, int axis, const std::vector<Taps>& taps) {
  const Tensor source = as_floats(x);
  Shape shape = x.shape();
  const int64_t input_size = shape[axis];
  const int64_t output_size = shape[axis] = std::ssize(taps);
  const int64_t inner_size = count_elements_in_axes(x, axis + 1, x.rank());
  Tensor result = allocate_like(source, shape);
  parallel_for(result.count() / inner_size, kResizeGrainSize / inner_size + 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const double* plane = source.data<double>() + row / output_size * input_size * inner_size;
      double* out = result.mutable_data<double>() + row * inner_size;
      std::fill_n(out, inner_size, 0.0);
      for (const Tap& tap : taps[row % output_size]) {
        const double* in = plane + tap.index * inner_size;
        for (int64_t index = 0; index < inner_size; ++index) out[index] += tap.weight * in[index];
      }
    }
  });
  return result;
}

Tensor compute_source_positions(int64_t size, const ResizedAxis& axis, const ResamplingOptions& options) {
  Tensor positions = Tensor::allocate(DType::f64, {axis.output_size});
  for (int64_t output = 0; output < axis.output_size; ++output) {
    positions.mutable_data<double>()[output] = get_source_position(output, size, axis, options);
  }
  return positions;
}

Tensor resize_axis(const Tensor& x, const ResizedAxis& axis, const Tensor& positions,
                   const ResamplingOptions& options) {
  const int64_t size = x.size(axis.axis);
  const std::span source_positions(positions.data<double>(), positions.count());
  if (options.interpolation == Interpolation::nearest) {
    const Tensor indices = Tensor::allocate(DType::i64, {axis.output_size});
    std::ranges::transform(source_positions, indices.mutable_data<int64_t>(), [&](double sample_position) {
      return clamp_to_index(round_position(sample_position, options.nearest), size);
    });
    return gather(x, indices, axis.axis);
  }
  const double scale = axis.scale.value_or(static_cast<double>(axis.output_size) / static_cast<double>(size));
  const double filter_scale = options.antialias ? std::clamp(1 / scale, 1.0, 2.0 * static_cast<double>(size)) : 1;
  std::vector<Taps> taps;
  for (const double sample_position : source_positions)
    taps.push_back(compute_filter_taps(sample_position, size, filter_scale, options));
  return interpolate_axis(x, normalise_axis(axis.axis, x.rank()), taps);
}

// One axis of the input of grid_sample.
struct GridAxis {
  int64_t size;
  BorderMode border;
  bool align_corners;

  double apply_border(double position) const {
    const auto last = static_cast<double>(size - 1);
    if (border == BorderMode::zeros) return position;
    if (border == BorderMode::reflect) {
      const double low = align_corners ? 0 : -0.5;
      const double span = last - 2 * low;
      position = span > 0 ? low + span - std::abs(std::fmod(std::abs(position - low), 2 * span) - span) : 0;
    }
    return position > 0 ? std::min(position, last) : 0;
  }

  void find_taps(double coordinate, Interpolation interpolation, Taps& taps) const {
    const auto input_size = static_cast<double>(size);
    const double position =
        align_corners ? (coordinate + 1) / 2 * (input_size - 1) : ((coordinate + 1) * input_size - 1) / 2;
    taps.clear();
    const auto add_tap = [&](double sample_position, double weight) {
      if (sample_position >= 0 && sample_position < input_size)
        taps.push_back({static_cast<int64_t>(sample_position), weight});
    };
    if (interpolation == Interpolation::nearest) return add_tap(std::nearbyint(apply_border(position)), 1);
    const double centre = interpolation == Interpolation::linear ? apply_border(position) : position;
    const auto radius = static_cast<int>(get_filter_radius(interpolation));
    for (int shift = 1 - radius; shift <= radius; ++shift) {
      const double sample_position = std::floor(centre) + shift;
      add_tap(apply_border(sample_position),
              evaluate_filter(interpolation, sample_position - centre, ResamplingOptions().cubic_coefficient));
    }
  }
};

// Replaces `taps` with the outer product of `taps` and `axis_taps`, which index an additional axis of `size` elements.
void combine_taps(Taps& taps, const Taps& axis_taps, int64_t size) {
  Taps product;
  product.reserve(taps.size() * axis_taps.size());
  for (const Tap& a : taps) {
    for (const Tap& b : axis_taps) product.push_back({a.index * size + b.index, a.weight * b.weight});
  }
  taps = std::move(product);
}

}  // namespace

Tensor resize(const Tensor& x, std::vector<ResizedAxis> axes, const ResamplingOptions& options) {
  Shape shape = x.shape();
  for (const ResizedAxis& axis : axes) shape[normalise_axis(axis.axis, x.rank())] = axis.output_size;
  if (get_element_count(shape) == 0) return allocate_like(x, shape);
  if (x.count() == 0) fail("cannot resize an empty tensor of shape {} to {}", to_string(x.shape()), to_string(shape));

  // Inner axes are resized first, while the number of short rows is smallest.
  std::ranges::sort(axes, std::greater(), [&](const ResizedAxis& axis) { return normalise_axis(axis.axis, x.rank()); });
  Tensor result = x;
  Tensor is_in_bounds = Tensor::scalar(1, DType::boolean);
  for (const ResizedAxis& axis : axes) {
    const int64_t size = x.size(axis.axis);
    if (axis.output_size == size && axis.scale.value_or(1) == 1 && axis.crop_start == 0 && axis.crop_end == 1) continue;
    const Tensor positions = compute_source_positions(size, axis, options);
    result = resize_axis(result, axis, positions, options);
    if (options.alignment != Alignment::crop) continue;
    const Tensor is_axis_in_bounds =
        apply(BinaryOp::equal, positions, clamp(positions, 0, static_cast<double>(size - 1)));
    is_in_bounds = apply(BinaryOp::logical_and, is_in_bounds, align_to_axis(is_axis_in_bounds, axis.axis, x.rank()));
  }
  return options.alignment == Alignment::crop ? where(is_in_bounds, result, Tensor::scalar(options.outside_value))
                                              : result;
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, Interpolation interpolation, BorderMode border,
                   bool align_corners) {
  require_min_rank(x, 3, "the input");
  require_rank(grid, x.rank(), "the grid");
  const int spatial_rank = x.rank() - 2;
  if (spatial_rank > 3) fail<Unsupported>("sampling along {} axes is not supported", spatial_rank);
  if (grid.size(0) != x.size(0) || grid.size(-1) != spatial_rank) {
    fail("grid shape {} is incompatible with input shape {}", to_string(grid.shape()), to_string(x.shape()));
  }
  Shape shape(grid.shape().begin(), grid.shape().end() - 1);
  shape.insert(shape.begin() + 1, x.size(1));
  const Tensor source = as_floats(x);
  const Tensor coordinates = as_floats(grid);
  Tensor result = allocate_like(source, shape);
  if (result.count() == 0) return result;
  const int64_t channel_count = x.size(1);
  const int64_t plane_size = count_elements_in_axes(x, 2, x.rank());
  const int64_t point_count = count_elements_in_axes(result, 2, x.rank());
  parallel_for(x.size(0) * point_count, kResizeGrainSize / channel_count + 1, [&](int64_t begin, int64_t end) {
    Taps taps;
    Taps axis_taps;
    for (int64_t point = begin; point < end; ++point) {
      taps = {{0, 1}};
      for (int axis = 0; axis < spatial_rank; ++axis) {
        const GridAxis grid_axis{x.size(axis + 2), border, align_corners};
        grid_axis.find_taps(coordinates.data<double>()[(point + 1) * spatial_rank - 1 - axis], interpolation,
                            axis_taps);
        combine_taps(taps, axis_taps, grid_axis.size);
      }
      const int64_t first = point / point_count * channel_count;
      for (int64_t channel = first; channel < first + channel_count; ++channel) {
        double sum = 0;
        for (const Tap& tap : taps) sum += tap.weight * source.data<double>()[channel * plane_size + tap.index];
        result.mutable_data<double>()[channel * point_count + point % point_count] = sum;
      }
    }
  });
  return result;
}

Tensor affine_grid(const Tensor& transforms, const Shape& sizes, bool align_corners) {
  const auto spatial_rank = static_cast<int>(sizes.size());
  require_shape(transforms, {transforms.size(0), spatial_rank, spatial_rank + 1}, "the matrices");
  std::vector<Tensor> coordinates;
  for (int axis = spatial_rank - 1; axis >= 0; --axis) {
    const auto size = static_cast<double>(sizes[axis]);
    const Tensor doubled_indices = cast(iota(sizes[axis]), DType::f64) * 2;
    const Tensor line = (align_corners ? doubled_indices / std::max(size - 1, 1.0) : (doubled_indices + 1) / size) - 1;
    coordinates.push_back(align_to_axis(line, axis, spatial_rank).broadcast_to(sizes));
  }
  coordinates.push_back(full(sizes, 1, DType::f64));
  const Tensor points = flatten(stack(coordinates, -1), spatial_rank);
  Shape shape = sizes;
  shape.insert(shape.begin(), transforms.size(0));
  shape.push_back(spatial_rank);
  return reshape(matmul(points, transforms.swap_axes(1, 2), Accumulator::f64), shape).with_type(transforms.type());
}

}  // namespace tensorblame
