#include "analysis/runtime_verification/convolution_patches.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "kernels/convert.h"
#include "kernels/indexing.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame {
namespace {

// Returns a weight whose output channel i reads only tap `first_tap` + i of its first input channel.
Tensor make_tap_selector(const Tensor& weight, int64_t tap_count, int64_t first_tap) {
  std::vector<int64_t> elements(weight.count());
  for (int64_t channel = 0; channel < std::min(weight.size(0), tap_count - first_tap); ++channel)
    elements[channel * (weight.count() / weight.size(0)) + first_tap + channel] = 1;
  return Tensor::from_ints(elements, weight.shape(), weight.type());
}

// The input position that each tap reads at each output position.
struct TapPositions {
  std::vector<int64_t> indices;  // the number of input positions denotes the padding
  double zero_point = 0;

  // Adds one tap, from its results for images of zeros, of ones and of position indices.
  bool add_tap(const std::vector<double>& offsets, const std::vector<double>& unit_results,
               const std::vector<double>& index_results, int64_t position_count) {
    std::optional<size_t> inner_position;
    std::optional<size_t> padded_position;
    for (size_t position = 0; position < offsets.size(); ++position) {
      const double gain = unit_results[position] - offsets[position];
      const double index = gain == 0 ? static_cast<double>(position_count)
                                     : std::round((index_results[position] - offsets[position]) / gain);
      if (!(index >= 0 && index <= static_cast<double>(position_count))) return false;
      indices.push_back(static_cast<int64_t>(index));
      (gain == 0 ? padded_position : inner_position) = position;
    }
    if (inner_position && padded_position) {
      zero_point = std::round((offsets[*padded_position] - offsets[*inner_position]) /
                              (unit_results[*inner_position] - offsets[*inner_position]));
    }
    return std::abs(zero_point) <= UINT8_MAX;
  }
};

}  // namespace

Tensor extract_convolution_patches(const ConvolutionFunction& convolve, const Tensor& levels, const Tensor& weight) {
  const int64_t position_count = count_elements_in_axes(levels, 2, levels.rank());
  const int64_t tap_count = count_elements_in_axes(weight, 2, weight.rank());
  Shape image_shape = levels.shape();
  image_shape[0] = 1;
  const Shape spatial_shape(image_shape.begin() + 2, image_shape.end());
  TapPositions positions;
  for (int64_t first_tap = 0; first_tap < tap_count; first_tap += weight.size(0)) {
    const Tensor selector = make_tap_selector(weight, tap_count, first_tap);
    const auto convolve_image = [&](const Tensor& image) {
      return convolve(as_floats(image.broadcast_to(image_shape)).with_type(levels.type()), selector);
    };
    const Tensor results[] = {convolve_image(Tensor::scalar(0)), convolve_image(Tensor::scalar(1)),
                              convolve_image(reshape(iota(position_count), spatial_shape))};
    for (int64_t channel = 0; channel < std::min(weight.size(0), tap_count - first_tap); ++channel) {
      const auto read_channel = [&](const Tensor& result) { return to_floats(result.slice(1, channel, 1)); };
      if (!positions.add_tap(read_channel(results[0]), read_channel(results[1]), read_channel(results[2]),
                             position_count))
        return {};
    }
  }
  const Tensor padded_levels =
      concatenate({reshape(levels, {levels.size(0), levels.size(1), position_count}),
                   full({levels.size(0), levels.size(1), 1}, positions.zero_point, levels.type())},
                  2);
  return gather(padded_levels,
                Tensor::from_ints(positions.indices, {tap_count, std::ssize(positions.indices) / tap_count}), 2);
}

}  // namespace tensorblame
