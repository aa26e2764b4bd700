#include "analysis/core/layout.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <random>

#include "kernels/convert.h"
#include "kernels/distance.h"

namespace tensorblame {
namespace {

Tensor make_random_tensor(const Shape& shape, unsigned seed = 1) {
  std::mt19937 generator(seed);
  std::normal_distribution<double> normal;
  std::vector<double> values(get_element_count(shape));
  std::ranges::generate(values, [&] { return normal(generator); });
  return Tensor::from_floats(values, shape);
}

TEST(LayoutTransform, EnumeratesAndInvertsAllTranspositions) {
  EXPECT_TRUE(rc::check([] {
    const auto shape = *rc::gen::container<Shape>(4, rc::gen::inRange<int64_t>(1, 4));
    Shape axes = {0, 1, 2, 3};
    for (int permutation_count = *rc::gen::inRange(0, 24); permutation_count > 0; --permutation_count)
      std::next_permutation(axes.begin(), axes.end());
    const Tensor original = make_random_tensor(shape);
    const Tensor transposed_tensor = original.permute(axes);

    std::vector<LayoutTransform> layouts = enumerate_transpositions(shape, transposed_tensor.shape());
    layouts.push_back({.from = shape, .to = transposed_tensor.shape()});
    RC_ASSERT(std::ranges::any_of(layouts, [&](const LayoutTransform& layout) {
      return has_equal_values(layout.apply(original), transposed_tensor);
    }));
    for (const LayoutTransform& layout : layouts)
      RC_ASSERT(has_equal_values(layout.inverse().apply(layout.apply(original)), original));
  }));
}

TEST(LayoutTransform, RegroupingPreservesAxisBoundaries) {
  EXPECT_TRUE(is_regrouping({1, 12, 4, 8}, {12, 32}));
  EXPECT_FALSE(is_regrouping({12, 8, 4}, {12, 4, 8}));
}

}  // namespace
}  // namespace tensorblame
