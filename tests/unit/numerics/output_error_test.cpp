#include "numerics/output_error.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/convert.h"
#include "numerics/error_model.h"
#include "numerics/relative_error.h"
#include "numerics/thresholds/output_error.h"
#include "test_tensors.h"

namespace tensorblame {
namespace {

Tensor generate_output(const Shape& shape, const std::function<double(int64_t)>& get_element) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  std::vector<double> values;
  values.reserve(count);
  for (int64_t index = 0; index < count; ++index) values.push_back(get_element(index));
  return Tensor::from_floats(values, shape, DType::f64);
}

double get_alternating_sign(int64_t index) { return index % 2 == 0 ? 1 : -1; }

// Returns the error of a vector with one element `large_value` and `small_count` elements of magnitude `small_value`,
// if the small elements become zero.
double measure_flushed_elements(double large_value, double small_value, int64_t small_count) {
  const auto generate = [&](double magnitude) {
    return generate_output({small_count + 1}, [&](int64_t index) {
      return index == 0 ? large_value : magnitude * get_alternating_sign(index);
    });
  };
  return compute_output_error(generate(small_value), generate(0));
}

// Returns the error of `offset` + 1 and `offset` - 1 in alternation, if each element moves by 0.5 towards `offset`.
double measure_compressed_spread(double offset, const Shape& shape) {
  const auto generate = [&](double spread) {
    return generate_output(shape, [&](int64_t index) { return offset + spread * get_alternating_sign(index); });
  };
  return compute_output_error(generate(1), generate(0.5));
}

TEST(OutputError, EqualsRelativeErrorForOneScale) {
  const Tensor expected = generate_output({8, 50}, [](int64_t index) { return 30 * std::sin(index * index); });
  const Tensor actual =
      generate_output({8, 50}, [](int64_t index) { return std::round(30 * std::sin(index * index)); });
  EXPECT_EQ(compute_output_error(expected, actual), compute_relative_error(expected, actual));
}

TEST(OutputError, IsInfiniteForIncomparableTensors) {
  EXPECT_EQ(compute_output_error(make_vector({1, 2}), Tensor()), HUGE_VAL);
  EXPECT_EQ(compute_output_error(make_vector({1, 2}), make_vector({1})), HUGE_VAL);
  EXPECT_EQ(compute_output_error(make_vector({1, 2}), make_vector({1, NAN})), HUGE_VAL);
}

TEST(OutputError, CountsUnequalIntegers) {
  EXPECT_EQ(compute_output_error(as_ints(make_vector({170, 2})), as_ints(make_vector({165, 2}))), 0.5);
}

TEST(OutputError, IsIndependentOfMaskValue) {
  for (const double mask_value : {-1e3, -1e4, -1e9, -3e38, -HUGE_VAL})
    EXPECT_DOUBLE_EQ(measure_flushed_elements(mask_value, 2, 20), 1) << mask_value;
}

TEST(OutputError, SeparatesScalesAboveMinimumRatio) {
  EXPECT_DOUBLE_EQ(measure_flushed_elements(2 * kMinScaleRatio * 1.01, 2, 20), 1);
  EXPECT_LT(measure_flushed_elements(2 * kMinScaleRatio * 0.99, 2, 20), 0.5);
}

TEST(OutputError, ScaleRequiresMinimumElementCount) {
  EXPECT_DOUBLE_EQ(measure_flushed_elements(1e3, 1, kMinScaleElementCount), 1);
  EXPECT_LT(measure_flushed_elements(1e3, 1, kMinScaleElementCount - 1), 0.01);
}

TEST(OutputError, SmallProbabilitiesAndNearlyZeroElementsHaveNoScale) {
  EXPECT_LT(measure_flushed_elements(0.98, 1e-3, 20), 0.01);
  EXPECT_LT(measure_flushed_elements(255, 1e-6, 20), 1e-4);
}

TEST(OutputError, SeparatesSlicesAlongEachAxis) {
  // The coordinates range from 0 to 600, so only the slices have a gap between their scales.
  for (const int64_t stride : {1, 6, 36}) {
    const auto generate = [&](double score) {
      return generate_output({6, 6, 6}, [&](int64_t index) {
        return index / stride % 6 == 5 ? score : std::pow(600, static_cast<double>(index * 7 % 11) / 10);
      });
    };
    EXPECT_DOUBLE_EQ(compute_output_error(generate(0.5), generate(0)), 1) << stride;
  }
}

TEST(OutputError, RemovesOffsetAboveMinimumRatio) {
  const double boundary_offset = std::sqrt(kMinOffsetNormRatio * kMinOffsetNormRatio - 1);
  EXPECT_NEAR(measure_compressed_spread(boundary_offset * 1.02, {2, 100}), 0.5, 1e-12);
  EXPECT_LT(measure_compressed_spread(boundary_offset * 0.98, {2, 100}), 0.21);
  EXPECT_NEAR(measure_compressed_spread(-100, {1, 100, 1, 1}), 0.5, 1e-12);
  EXPECT_NEAR(measure_compressed_spread(-100, {1, 4, 4, 4}), 0.5, 1e-12);
}

TEST(OutputError, OffsetRequiresMinimumDegreesOfFreedom) {
  EXPECT_NEAR(measure_compressed_spread(100, {kMinScaleElementCount, 2}), 0.5, 1e-12);
  EXPECT_LT(measure_compressed_spread(100, {kMinScaleElementCount - 1, 2}), 0.01);
}

TEST(OutputError, RemovesOffsetBesideMaskValue) {
  const auto generate = [](double spread) {
    return generate_output(
        {21}, [&](int64_t index) { return index == 20 ? -1e9 : spread * get_alternating_sign(index) - 100; });
  };
  EXPECT_NEAR(compute_output_error(generate(1), generate(0.5)), 0.5, 1e-12);
}

TEST(OutputError, NearlyConstantRowDoesNotMagnifyRounding) {
  const auto generate = [](double spread) {
    return generate_output({100}, [&](int64_t index) { return 0.5 + spread * get_alternating_sign(index); });
  };
  EXPECT_LT(compute_output_error(generate(1e-4), generate(0)), 1e-3);
}

// Returns the agreement of one row with a mask value, if the selected class is `margin` below the expected top class.
double measure_top1_agreement(double standard_deviation, double margin) {
  const auto generate = [&](int64_t top_class) {
    return generate_output({1000}, [&](int64_t index) {
      return index == 999 ? -1e9 : standard_deviation * get_alternating_sign(index) + (index == top_class ? margin : 0);
    });
  };
  return compute_top1_agreement(generate(0), generate(2));
}

TEST(Top1Agreement, CountsNearTiesAsAgreeing) {
  const double tie_margins[][2] = {
      {0.25, 0.25 * 2 * kMaxOutputRelativeError}, {2, kMaxOutputRelativeError}, {100, 100 * kMinTieMargin}};
  for (const auto& [standard_deviation, margin] : tie_margins) {
    EXPECT_EQ(measure_top1_agreement(standard_deviation, margin * 0.95), 1) << standard_deviation;
    EXPECT_EQ(measure_top1_agreement(standard_deviation, margin * 1.05), 0) << standard_deviation;
  }
}

}  // namespace
}  // namespace tensorblame
