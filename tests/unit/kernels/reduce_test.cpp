#include "kernels/reduce.h"

#include "kernels/elementwise.h"
#include "simd_test_support.h"

namespace tensorblame {
namespace {

ON_EVERY_TARGET(Reduce);

// Returns the flat indices of `shape`, grouped so that each set differs only along `axes`.
std::vector<Shape> group_reduction_indices(const Shape& shape, const Shape& axes) {
  Shape reduced_shape = shape;
  for (const int64_t axis : axes) reduced_shape[axis] = 1;
  std::vector<Shape> sets(get_element_count(reduced_shape));
  for (int64_t position = 0; position < get_element_count(shape); ++position) {
    const Shape index = unravel_index(position, shape);
    int64_t set = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      set = set * reduced_shape[axis] + index[axis] % reduced_shape[axis];
    sets[set].push_back(position);
  }
  return sets;
}

TEST_P(Reduce, MatchesReferenceAlongAnyAxes) {
  const Tensor x = make_random_tensor({5, 43, 37}, 1, 0.1) + 1;
  const std::vector<double> values = to_floats(x);
  for (const Shape& axes : std::vector<Shape>{{}, {0}, {1}, {2}, {0, 2}, {2, 1}, {0, 1, 2}}) {
    std::array<std::vector<double>, 5> expected;
    for (const Shape& set : group_reduction_indices(x.shape(), axes)) {
      std::array<double, 5> totals = {0, 0, 1, kInf, -kInf};
      for (const int64_t i : set) {
        const double v = values[i];
        totals = {totals[0] + v, totals[1] + v / std::ssize(set), totals[2] * v, std::min(totals[3], v),
                  std::max(totals[4], v)};
      }
      for (int reduction_index = 0; reduction_index < 5; ++reduction_index)
        expected[reduction_index].push_back(totals[reduction_index]);
    }
    for (int reduction_index = 0; reduction_index < 5; ++reduction_index) {
      EXPECT_TRUE(
          matches_values(reduce(static_cast<Reduction>(reduction_index), x, axes), expected[reduction_index], 1e-13))
          << reduction_index << to_string(axes);
    }
  }
}

TEST_P(Reduce, HandlesNanEmptySetsAndIntegers) {
  const Shape first_axis = {0};
  for (size_t nan_index = 0; nan_index < 45; ++nan_index) {
    std::vector<double> values(45, 1);
    values[nan_index] = kNan;
    EXPECT_TRUE(matches_values(reduce(Reduction::minimum, make_float_tensor(values), first_axis), {kNan}));
    EXPECT_TRUE(matches_values(reduce(Reduction::maximum, make_float_tensor(values), first_axis), {kNan}));
  }
  EXPECT_TRUE(matches_values(reduce(Reduction::product, make_random_tensor({0, 2}, 1), first_axis), {1, 1}));
  EXPECT_TRUE(matches_values(reduce(Reduction::maximum, make_float_tensor({}), first_axis), {-kInf}));
  EXPECT_TRUE(matches_values(reduce(Reduction::mean, make_float_tensor({}), first_axis), {kNan}));
  EXPECT_TRUE(matches_values(reduce(Reduction::sum, make_random_tensor({2, 0}, 1), first_axis), {}));
  EXPECT_TRUE(matches_values(reduce(Reduction::sum, Tensor::scalar(3), {}), {3}));
  EXPECT_EQ(to_int(reduce(Reduction::minimum, make_int_tensor({}, DType::i8), first_axis)), 127);
  EXPECT_EQ(to_int(reduce(Reduction::sum, make_int_tensor({INT64_MAX, 1}), first_axis)), INT64_MIN);
  EXPECT_EQ(to_int(reduce(Reduction::mean, make_int_tensor({-3, -4}), first_axis)), -3);
  EXPECT_EQ(to_int(reduce(Reduction::maximum, make_int_tensor({-1, 5}, DType::u64), first_axis)), -1);
}

TEST_P(Reduce, SumsDoNotDependOnTheThreadCount) {
  const Tensor x = make_random_tensor({300001}, 2);
  set_thread_count(1);
  const double single_thread_sum = to_float(reduce(Reduction::sum, x, Shape{0}));
  set_thread_count(5);
  EXPECT_EQ(to_float(reduce(Reduction::sum, x, Shape{0})), single_thread_sum);
}

TEST_P(Reduce, SoftmaxMatchesReference) {
  const Tensor x = make_random_tensor({3, 19, 45}, 3, 30);
  const std::vector<double> values = to_floats(x);
  for (const int64_t axis : {0, 1, 2}) {
    std::vector<double> expected(values.size());
    std::vector<double> logs(values.size());
    for (const Shape& set : group_reduction_indices(x.shape(), {axis})) {
      double total = 0;
      for (const int64_t i : set) total += std::exp(values[i]);
      for (const int64_t i : set) expected[i] = std::exp(values[i]) / total;
      for (const int64_t i : set) logs[i] = values[i] - std::log(total);
    }
    EXPECT_TRUE(matches_values(softmax(x, axis), expected, 1e-14));
    EXPECT_TRUE(matches_values(log_softmax(x, axis), logs, 1e-14));
  }
}

TEST_P(Reduce, SoftmaxHandlesMasks) {
  EXPECT_TRUE(matches_values(softmax(make_float_tensor({900, -1e4, -3e38, -kInf, 900}), 0), {0.5, 0, 0, 0, 0.5}));
  EXPECT_TRUE(matches_values(softmax(make_float_tensor({-3e38, -3e38}), 0), {0.5, 0.5}));
  EXPECT_TRUE(matches_values(log_softmax(make_float_tensor({0, -kInf}), 0), {0, -kInf}));
  for (const double nonfinite_value : {-kInf, kInf, kNan})
    EXPECT_TRUE(matches_values(softmax(make_float_tensor({-kInf, nonfinite_value}), 0), {kNan, kNan}));
  EXPECT_TRUE(matches_values(softmax(make_random_tensor({2, 0}, 1), 1), {}));
}

TEST_P(Reduce, NormalisationMatchesReferenceWithLargeOffset) {
  const Tensor input = make_random_quarters({3, 30, 41}, 4);
  const Tensor scale = make_random_tensor({30, 1}, 5);
  const Tensor bias = encode_unaligned(make_random_tensor({41}, 6), DType::f16);
  const std::vector<double> values = to_floats(input);
  const std::vector<double> scales = to_floats(scale);
  const std::vector<double> biases = to_floats(bias);
  std::vector<double> layer(values.size());
  std::vector<double> rms(values.size());
  for (const Shape& set : group_reduction_indices(input.shape(), {1, 2})) {
    double mean = 0;
    double square = 0;
    for (const int64_t i : set) mean += values[i] / std::ssize(set);
    for (const int64_t i : set) square += values[i] * values[i] / std::ssize(set);
    for (const int64_t i : set) {
      layer[i] = (values[i] - mean) / std::sqrt(square - mean * mean + 0.01) * scales[i / 41 % 30] + biases[i % 41];
      rms[i] = values[i] / std::sqrt(square);
    }
  }
  EXPECT_TRUE(matches_values(normalise(input + 1e6, {.first_axis = 1, .epsilon = 0.01, .scale = scale, .bias = bias}),
                             layer, 1e-9));
  EXPECT_TRUE(
      matches_values(normalise(to_column_major(input), {.first_axis = -2, .subtract_mean = false}), rms, 1e-13));
  EXPECT_TRUE(matches_values(normalise(make_random_tensor({2, 0}, 1), {}), {}));
}

}  // namespace
}  // namespace tensorblame
