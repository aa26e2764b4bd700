#pragma once

#include <optional>

#include "tensor/tensor.h"

// Tensor interpolation and resampling.
namespace tensorblame {

enum class Interpolation : uint8_t { nearest, linear, cubic };

// Maps output index o of n outputs to a position among m inputs.
enum class Alignment : uint8_t {
  asymmetric,            // o / scale
  half_pixel,            // (o + 0.5) / scale - 0.5
  half_pixel_symmetric,  // like `half_pixel`, centred if m * scale is not an integer
  pytorch_half_pixel,    // like `half_pixel`, but 0 if n is 1
  pixel_centre,          // (o + 0.5) / scale
  corners,               // o * (m - 1) / (n - 1)
  crop,                  // like corners, within a region
};

enum class NearestMode : uint8_t { half_down, half_up, floor, ceil };

struct ResamplingOptions {
  Interpolation interpolation = Interpolation::nearest;
  Alignment alignment = Alignment::half_pixel;
  NearestMode nearest = NearestMode::half_down;
  double cubic_coefficient = -0.75;
  bool antialias = false;           // widens the filter when downsampling
  bool exclude_outside = false;     // if false, edge values are replicated
  double outside_value = 0;         // for crop positions outside the input
  bool divides_in_float32 = false;  // division by the scale; can change the nearest index
};

struct ResizedAxis {
  int64_t axis = 0;
  int64_t output_size = 0;
  std::optional<double> scale;  // default: exactly output size / input size
  double crop_start = 0;        // as fractions of the axis
  double crop_end = 1;
};

// The result has float64 storage, except with nearest-neighbour interpolation.
Tensor resize(const Tensor& x, std::vector<ResizedAxis> axes, const ResamplingOptions& options);

enum class BorderMode : uint8_t { zeros, edge, reflect };

// Samples `x` [batch, channels, spatial...] at `grid` [batch, points..., coordinates]. Coordinates are in [-1, 1] and
// list the last axis first.
Tensor grid_sample(const Tensor& x, const Tensor& grid, Interpolation interpolation, BorderMode border,
                   bool align_corners);

// Applies the matrices `transforms` [batch, n, n + 1] to a regular grid with the n dimensions `sizes`.
Tensor affine_grid(const Tensor& transforms, const Shape& sizes, bool align_corners);

}  // namespace tensorblame
