#pragma once

#include "kernels/simd/targets.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "kernels/convert.h"
#include "kernels/parallel.h"

namespace tensorblame {

inline constexpr double kInf = INFINITY;
inline constexpr double kNan = NAN;

// Runs a test once for each instruction set that this machine supports.
class SimdTargetTest : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override {
    hwy::SetSupportedTargetsForTest(0);
    set_thread_count(0);
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a type
#define ON_EVERY_TARGET(Suite)                                                                \
  using Suite = SimdTargetTest;                                                               \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
                           [](const auto& target) { return hwy::TargetName(target.param); })
// NOLINTEND(bugprone-macro-parentheses)

inline Tensor make_float_tensor(const std::vector<double>& values) {
  return Tensor::from_floats(values, {std::ssize(values)});
}

inline Tensor make_int_tensor(const std::vector<int64_t>& values, DType type = DType::i64) {
  return Tensor::from_ints(values, {std::ssize(values)}, type);
}

// Encodes `values` as `type` at a one-byte misalignment, which a weight in a file can have.
inline Tensor encode_unaligned(const Tensor& values, DType type) {
  const auto bytes = encode_tensor(values, type).buffer();
  const auto padded_buffer = Buffer::allocate(bytes->size() + 1);
  std::ranges::copy(bytes->bytes(), padded_buffer->data() + 1);
  return {type, values.shape(), Buffer::make_subbuffer(padded_buffer, padded_buffer->bytes().subspan(1))};
}

inline Tensor make_random_tensor(const Shape& shape, uint64_t seed, double amplitude = 1) {
  std::mt19937_64 engine(seed);
  std::vector<double> values(get_element_count(shape));
  for (double& value : values) value = (static_cast<double>(engine() >> 11) * 0x1p-52 - 1) * amplitude;
  return Tensor::from_floats(values, shape);
}

// Returns multiples of 0.25 in [-2, 2]. Sums of their products are exact in float32, in any order.
inline Tensor make_random_quarters(const Shape& shape, uint64_t seed) {
  std::vector<double> values = to_floats(make_random_tensor(shape, seed, 8));
  for (double& value : values) value = std::round(value) / 4;
  return Tensor::from_floats(values, shape);
}

// Returns the same values with the last two axes swapped in memory.
inline Tensor to_column_major(const Tensor& values, DType type = DType::f64) {
  return encode_unaligned(values.swap_axes(-1, -2), type).swap_axes(-1, -2);
}

inline bool is_bitwise_equal(double a, double b) {
  return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b) || (std::isnan(a) && std::isnan(b));
}

// Checks that each element is within `tolerance * (1 + |expected|)`. NaN matches NaN.
inline testing::AssertionResult matches_values(const Tensor& actual, const std::vector<double>& expected,
                                               double tolerance = 0) {
  const std::vector<double> values = to_floats(actual);
  if (values.size() != expected.size())
    return testing::AssertionFailure() << "the shape is " << to_string(actual.shape());
  for (size_t i = 0; i < values.size(); ++i) {
    const double error = std::abs(values[i] - expected[i]) / (1 + std::abs(expected[i]));
    if (!is_bitwise_equal(values[i], expected[i]) && !(error <= tolerance)) {
      return testing::AssertionFailure() << "element " << i << " is " << values[i] << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace tensorblame
