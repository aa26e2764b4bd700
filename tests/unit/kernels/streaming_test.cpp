#include "kernels/streaming.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/attention.h"
#include "kernels/deferred.h"
#include "kernels/distance.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/rounding.h"
#include "kernels/tensor_manipulation.h"
#include "simd_test_support.h"

namespace tensorblame {
namespace {

// Two matrices of this size just exceed kMaxMaterialisedElementCount.
constexpr int64_t kLongSequenceLength = 5800;

Tensor make_long_sequence(uint64_t seed) { return make_random_quarters({1, 2, kLongSequenceLength, 2}, seed); }

// Returns a streamed view of `values`, which is small enough to compare with.
Tensor make_streamed_copy(const Tensor& values) {
  return stream_rows(values.shape(),
                     [=](int64_t first_row, int64_t row_count) { return read_rows(values, first_row, row_count); });
}

TEST(Streaming, AttentionMatchesItsUnstreamedRows) {
  const Tensor query = make_long_sequence(1);
  const Tensor key = make_long_sequence(2);
  const Tensor value = make_long_sequence(3);
  const auto attend = [&](int64_t first_query, int64_t query_count, Tensor* scores) {
    AttentionOptions options{.output_stage = AttentionOptions::Stage::weights};
    const Tensor offset = Tensor::scalar(static_cast<double>(first_query), DType::i64);
    options.add_mask(make_attention_window_mask(query_count, kLongSequenceLength, offset, -1, 0), -HUGE_VAL);
    return compute_attention(query.slice(2, first_query, query_count), key, value, options, scores);
  };
  Tensor scores;
  const Tensor result = attend(0, kLongSequenceLength, &scores);
  EXPECT_TRUE(is_streamed(scores));
  for (const int64_t first_query : {int64_t{0}, kLongSequenceLength - 100})
    EXPECT_TRUE(matches_values(result.slice(2, first_query, 100), to_floats(attend(first_query, 100, nullptr)), 1e-14));
}

TEST(Streaming, OnlyResultsLargerThanTheirOperandsAreStreamed) {
  const Tensor column = make_random_quarters({2 * kLongSequenceLength, 1}, 1);
  const Tensor row = make_random_quarters({kLongSequenceLength}, 2);
  EXPECT_FALSE(is_streamed(column.slice(0, 0, 10) + row));
  const Tensor sums = column + row;
  const Tensor mask = cast(wrap_to(apply(BinaryOp::less, column, row), DType::boolean), DType::f32);
  const Tensor result = round_to(where(mask, clamp(sums, 0, 1), apply(UnaryOp::exp, sums)), DType::f16);
  ASSERT_TRUE(is_streamed(result));
  const int64_t row_index = 7001;
  std::vector<int64_t> positions(40);
  std::vector<double> expected(positions.size());
  const double a = to_float(column.slice(0, row_index, 1));
  for (int64_t index = 0; index < std::ssize(positions); ++index) {
    const double b = to_float(row.slice(0, index, 1));
    positions[index] = row_index * kLongSequenceLength + index;
    expected[index] = round_to(a < b ? std::clamp(a + b, 0.0, 1.0) : std::exp(a + b), DType::f16);
  }
  EXPECT_EQ(read_elements_at(result, positions), expected);
  EXPECT_TRUE(is_streamed(result) && is_streamed(sums) && is_streamed(mask));
}

TEST(Streaming, ProductDoesNotDependOnTheRangeThatIsRead) {
  const Tensor product = matmul(make_random_tensor({8208, 16}, 1), make_random_tensor({16, 8208}, 2), Accumulator::f32);
  ASSERT_TRUE(is_streamed(product));
  EXPECT_TRUE(has_equal_values(read_rows(product, 7, 1), read_rows(product, 0, 48).slice(0, 7, 1)));
}

TEST(Streaming, ReductionsProductsAndComparisonsDoNotExpand) {
  const Tensor values = make_random_quarters({3, 250, 6000}, 1);  // more than one segment of a comparison
  const Tensor streamed = make_streamed_copy(values);
  for (const Shape& axes : {Shape{-1}, Shape{0, 2}})
    EXPECT_TRUE(has_equal_values(reduce(Reduction::sum, streamed, axes), reduce(Reduction::sum, values, axes)));
  const Tensor factor = make_random_quarters({3, 6000, 2}, 2);
  EXPECT_TRUE(has_equal_values(matmul(streamed, factor, Accumulator::f64), matmul(values, factor, Accumulator::f64)));
  EXPECT_TRUE(has_equal_values(streamed, values));
  const Tensor changed = copy_tensor(values);
  changed.mutable_data<double>()[changed.count() - 1] += 1;
  EXPECT_FALSE(has_equal_values(streamed, changed));
  EXPECT_EQ(compute_scaled_distance(streamed, changed, 1).rms, compute_scaled_distance(values, changed, 1).rms);
  EXPECT_TRUE(is_streamed(streamed));

  EXPECT_TRUE(has_equal_values(as_floats(streamed.swap_axes(1, 2)), values.swap_axes(1, 2)));
  EXPECT_FALSE(is_unexpanded(streamed));
}

}  // namespace
}  // namespace tensorblame
