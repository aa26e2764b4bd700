#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/rounding.h"
#include "numerics/rescaling.h"
#include "numerics/scaled_distance.h"

namespace tensorblame {
namespace {

Tensor make_random_tensor(const Shape& shape, unsigned seed = 1) {
  std::mt19937 generator(seed);
  std::normal_distribution<double> normal;
  std::vector<double> values(get_element_count(shape));
  std::ranges::generate(values, [&] { return normal(generator); });
  return Tensor::from_floats(values, shape);
}

Tensor replace_element(const Tensor& tensor, int64_t index, double value) {
  std::vector<double> values = to_floats(tensor);
  values[index] = value;
  return Tensor::from_floats(values, tensor.shape());
}

TEST(TensorSimilarity, DetectsSingleElementMismatchAtAnyIndex) {
  const Tensor expected = make_random_tensor({300, 300});
  EXPECT_TRUE(rc::check([&] {
    const int64_t index = *rc::gen::inRange<int64_t>(0, expected.count());
    RC_ASSERT(!tensors_match(expected, replace_element(expected, index, to_floats(expected)[index] + 0.001)));
  }));
}

TEST(TensorSimilarity, DetectsMismatchDespiteMaskValues) {
  const Tensor is_masked = apply(BinaryOp::less, make_random_tensor({64, 64}, 2), Tensor::scalar(0.7));
  for (const double mask_value : {-1e4, -3e38, -HUGE_VAL}) {
    const auto apply_mask = [&](const Tensor& scores) { return where(is_masked, Tensor::scalar(mask_value), scores); };
    const Tensor scores = make_random_tensor({64, 64});
    EXPECT_TRUE(tensors_match(apply_mask(scores), apply_mask(scores + 1e-9))) << mask_value;
    EXPECT_FALSE(tensors_match(apply_mask(scores), apply_mask(scores * 1.001))) << mask_value;
  }
}

TEST(TensorSimilarity, RoundedTensorMatchesOnlyWithinItsFormatErrorBound) {
  const Tensor exact = make_random_tensor({100, 100});
  EXPECT_TRUE(tensors_match(exact, round_to(exact, DType::f32)));
  EXPECT_FALSE(tensors_match(exact, round_to(exact, DType::f16)));
  EXPECT_TRUE(tensors_match(exact, round_to(exact, DType::f16), ErrorBound(get_unit_roundoff(DType::f16))));
  EXPECT_FALSE(tensors_match(exact, round_to(exact, DType::bf16), ErrorBound(get_unit_roundoff(DType::f16))));
}

TEST(TensorSimilarity, FitsPerTensorAndPerChannelRescaling) {
  const Tensor x = make_random_tensor({6, 7, 8});
  const Rescaling per_tensor_fit = find_rescaling(x, x * 3 + 2, ErrorBound()).value_or(Rescaling());
  EXPECT_NEAR(per_tensor_fit.scale, 3, 1e-12);
  EXPECT_NEAR(per_tensor_fit.offset, 2, 1e-12);
  EXPECT_EQ(find_rescaling(x, x * make_random_tensor({7, 1}, 2), ErrorBound()).value_or(Rescaling()).axis, 1);
  EXPECT_FALSE(find_rescaling(x, x * x, ErrorBound()));
}

}  // namespace
}  // namespace tensorblame
