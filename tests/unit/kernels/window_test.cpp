#include "kernels/window.h"

#include "simd_test_support.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

ON_EVERY_TARGET(Windows);

struct Case {
  Shape input;  // spatial dimensions
  Window window;
};

// size, stride, dilation, pad_begin, pad_end, outputs
const Case kCases[] = {
    {{40}, {{5, 1, 2, 4, 4, 40}}},
    {{90}, {{70, 3, 1, 2, 2, 9}}},
    {{7, 7}, {{3, 1, 1, 1, 1, 7}, {3, 1, 1, 1, 1, 7}}},
    {{14, 14}, {{3, 1, 1, 0, 0, 12}, {3, 1, 1, 0, 0, 12}}},
    {{34, 37}, {{2, 1, 1, 1, 0, 34}, {2, 1, 1, 0, 1, 37}}},
    {{9, 39}, {{3, 2, 1, 1, 1, 5}, {3, 2, 1, 1, 1, 20}}},
    {{6, 6}, {{3, 2, 1, 1, 1, 4}, {3, 2, 1, 1, 1, 4}}},  // ceil mode
    {{5, 9}, {{1, 1, 1, 0, 0, 5}, {1, 1, 1, 0, 0, 9}}},
    {{5, 9}, {{1, 2, 1, 0, 0, 3}, {1, 2, 1, 0, 0, 5}}},
    {{4, 5, 6}, {{2, 1, 2, 1, 1, 4}, {3, 2, 1, 1, 0, 2}, {2, 3, 1, 0, 0, 2}}},
    {{3, 3}, {{3, 1, 1, 0, 0, 1}, {4, 1, 1, 0, 0, 0}}},
};

Shape get_window_field(const Window& window, int64_t WindowAxis::*field) {
  Shape shape;
  for (const WindowAxis& axis : window) shape.push_back(axis.*field);
  return shape;
}

Shape prepend_axes(int64_t first, int64_t second, Shape shape) {
  shape.insert(shape.begin(), {first, second});
  return shape;
}

// One tap at one output position: its input index (-1 if out of bounds), and whether it is within the declared padding.
struct TapMapping {
  int64_t output_index, tap, input_index;
  bool is_declared;
};

std::vector<TapMapping> list_tap_mappings(const Shape& output_shape, const Window& window, const Shape& input_shape) {
  const Shape taps = get_window_field(window, &WindowAxis::size);
  std::vector<TapMapping> result;
  for (int64_t position = 0; position < get_element_count(output_shape); ++position) {
    for (int64_t tap = 0; tap < get_element_count(taps); ++tap) {
      TapMapping mapping{position, tap, 0, true};
      for (size_t i = 0; i < window.size(); ++i) {
        const int64_t coordinate = unravel_index(position, output_shape)[i] * window[i].stride - window[i].pad_begin +
                                   unravel_index(tap, taps)[i] * window[i].dilation;
        mapping.input_index = mapping.input_index >= 0 && coordinate >= 0 && coordinate < input_shape[i]
                                  ? mapping.input_index * input_shape[i] + coordinate
                                  : -1;
        mapping.is_declared &= coordinate < input_shape[i] + window[i].pad_end;
      }
      result.push_back(mapping);
    }
  }
  return result;
}

// A transposed convolution swaps the roles of input and output, so one reference loop checks both.
TEST_P(Windows, ConvolutionsMatchReference) {
  for (const auto& [sizes, window] : kCases) {
    const Shape out_sizes = get_window_field(window, &WindowAxis::output_size);
    const std::vector<TapMapping> mappings = list_tap_mappings(out_sizes, window, sizes);
    Window transposed_window = window;
    for (size_t i = 0; i < window.size(); ++i) transposed_window[i].output_size = sizes[i];
    for (const auto& [groups, input_channels, output_channels] : {std::tuple{1, 31, 7}, {2, 3, 2}, {3, 1, 2}}) {
      SCOPED_TRACE(to_string(sizes) + " in groups: " + std::to_string(groups));
      const Tensor x = make_random_quarters(prepend_axes(2, groups * input_channels, sizes), 1);
      const Tensor y = make_random_quarters(prepend_axes(2, groups * output_channels, out_sizes), 2);
      const Tensor weight = encode_unaligned(
          make_random_quarters(
              prepend_axes(groups * output_channels, input_channels, get_window_field(window, &WindowAxis::size)), 3),
          DType::f16);
      const Tensor x_bias = make_random_quarters({groups * input_channels}, 4);
      const Tensor y_bias = make_random_quarters({groups * output_channels}, 5);
      const int64_t x_plane = get_element_count(sizes);
      const int64_t y_plane = get_element_count(out_sizes);
      const int64_t taps = weight.count() / (groups * output_channels * input_channels);
      const std::vector<double> xs = to_floats(x), ys = to_floats(y), weights = to_floats(weight);
      std::vector<double> forward =
          to_floats(y_bias.view_as({groups * output_channels, 1}).broadcast_to({2, groups * output_channels, y_plane}));
      std::vector<double> backward =
          to_floats(x_bias.view_as({groups * input_channels, 1}).broadcast_to({2, groups * input_channels, x_plane}));
      for (int64_t out = 0; out < 2 * groups * output_channels; ++out) {
        for (int64_t in = 0; in < input_channels; ++in) {
          for (const TapMapping& mapping : mappings) {
            if (mapping.input_index < 0) continue;
            const double factor =
                weights[(out % (groups * output_channels) * input_channels + in) * taps + mapping.tap];
            const int64_t x_index = (out / output_channels * input_channels + in) * x_plane + mapping.input_index;
            forward[out * y_plane + mapping.output_index] += factor * xs[x_index];
            backward[x_index] += factor * ys[out * y_plane + mapping.output_index];
          }
        }
      }
      for (const Accumulator accumulator : {Accumulator::f64, Accumulator::f32}) {
        EXPECT_TRUE(matches_values(convolve(x, weight, y_bias, window, groups, accumulator), forward));
        EXPECT_TRUE(matches_values(
            convolve_transposed(to_column_major(y), weight, x_bias, transposed_window, groups, accumulator), backward));
      }
    }
  }
}

TEST_P(Windows, PoolingMatchesReference) {
  for (const auto& [sizes, window] : kCases) {
    SCOPED_TRACE(to_string(sizes));
    const Tensor x = make_random_quarters(prepend_axes(2, 3, sizes), 1);
    const std::vector<double> values = to_floats(x);
    const Shape out_sizes = get_window_field(window, &WindowAxis::output_size);
    const std::vector<TapMapping> mappings = list_tap_mappings(out_sizes, window, sizes);
    const size_t count = 6 * get_element_count(out_sizes);
    std::vector<double> maxima(count, -kInf), max_indices(count, -1), sums(count), valid_counts(count),
        padded_counts(count);
    for (int64_t plane = 0; plane < 6; ++plane) {
      for (const TapMapping& mapping : mappings) {
        const int64_t out = plane * get_element_count(out_sizes) + mapping.output_index;
        padded_counts[out] += mapping.is_declared ? 1 : 0;
        if (mapping.input_index < 0) continue;
        const double value = values[plane * get_element_count(sizes) + mapping.input_index];
        if (value > maxima[out]) std::tie(maxima[out], max_indices[out]) = std::pair(value, mapping.input_index);
        sums[out] += value;
        ++valid_counts[out];
      }
    }
    Tensor positions;
    EXPECT_TRUE(matches_values(max_pool(x, window), maxima));
    EXPECT_TRUE(matches_values(max_pool(x, window, &positions), maxima));
    EXPECT_TRUE(matches_values(positions, max_indices));
    EXPECT_TRUE(matches_values(sum_pool(x, window), sums));
    for (const bool count_padding : {false, true}) {
      std::vector<double> means(count);
      std::ranges::transform(sums, count_padding ? padded_counts : valid_counts, means.begin(), std::divides<>());
      EXPECT_TRUE(matches_values(average_pool(x, window, count_padding), means));
    }
  }
}

TEST_P(Windows, PropagatesNanAndPreservesIntegerStorage) {
  const Window pairs = {{.size = 2, .output_size = 3}};
  Tensor positions;
  EXPECT_TRUE(matches_values(max_pool(make_float_tensor({1, kNan, 3, 2}).view_as({1, 1, 4}), pairs), {kNan, kNan, 3}));
  EXPECT_TRUE(matches_values(max_pool(make_float_tensor({1, kNan, 3, 2}).view_as({1, 1, 4}), pairs, &positions),
                             {kNan, kNan, 3}));
  const Tensor bytes = make_int_tensor({1, -5, 3, 2}, DType::i8).view_as({1, 1, 4});
  EXPECT_EQ(max_pool(bytes, pairs).storage(), DType::i64);
  EXPECT_EQ(convolve(bytes, bytes.slice(2, 0, 2), {}, pairs, 1, Accumulator::f32).storage(), DType::i64);
}

TEST_P(Windows, RejectsInvalidShapesAndParameters) {
  const Tensor x = make_random_quarters({1, 4, 8}, 1);
  const Window window = {{.size = 3, .output_size = 6}};
  const auto convolve_with = [&](const Shape& weight, const Tensor& bias, int64_t groups) {
    convolve(x, make_random_quarters(weight, 2), bias, window, groups, Accumulator::f64);
  };
  EXPECT_THROW(convolve_with({2, 3, 3}, {}, 1), Error);
  EXPECT_THROW(convolve_with({2, 4, 2}, {}, 1), Error);
  EXPECT_THROW(convolve_with({2, 4, 3}, {}, 0), Error);
  EXPECT_THROW(convolve_with({2, 4, 3}, make_float_tensor({1, 2, 3}), 1), Error);
  EXPECT_THROW(max_pool(x, {{.stride = 0, .output_size = 1}}), Error);
  EXPECT_THROW(max_pool(x, {{.size = 1 << 30, .output_size = 1}}), Error);
  EXPECT_THROW(max_pool(x, {window[0], window[0]}), Error);
}

}  // namespace
}  // namespace tensorblame
