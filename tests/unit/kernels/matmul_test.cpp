#include "kernels/matmul.h"

#include "simd_test_support.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

ON_EVERY_TARGET(Matmul);

std::vector<double> compute_reference_matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Shape& shape) {
  const int64_t rows = a.size(-2);
  const int64_t depth = a.size(-1);
  const int64_t columns = b.size(-1);
  Shape left_shape = shape;
  Shape right_shape = shape;
  left_shape.back() = right_shape[shape.size() - 2] = depth;
  const std::vector<double> left = to_floats(a.broadcast_to(left_shape));
  const std::vector<double> right = to_floats(b.broadcast_to(right_shape));
  std::vector<double> result = to_floats((bias ? bias : Tensor::scalar(0)).broadcast_to(shape));
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    const int64_t row = i / columns;
    for (int64_t k = 0; k < depth; ++k)
      result[i] += left[row * depth + k] * right[(row / rows * depth + k) * columns + i % columns];
  }
  return result;
}

TEST_P(Matmul, MatchesReferenceForEveryTileShape) {
  for (int64_t rows = 1; rows <= 7; ++rows) {
    for (int64_t columns = 1; columns <= 82; ++columns) {
      const Tensor a = make_random_quarters({rows, 5}, 1);
      const Tensor b = make_random_quarters({5, columns}, 2);
      for (const Accumulator accumulator : {Accumulator::f64, Accumulator::f32}) {
        ASSERT_TRUE(matches_values(matmul(a, b, accumulator), compute_reference_matmul(a, b, {}, {rows, columns})))
            << rows << "x" << columns;
      }
    }
  }
}

TEST_P(Matmul, SupportsAnyStorageStridesBatchesAndBias) {
  const struct {
    Shape a, b, bias, result;
  } cases[] = {
      {{29, 600}, {600, 430}, {430}, {29, 430}},
      {{2, 3, 20}, {2, 20, 13}, {3, 1}, {2, 3, 13}},
      {{300, 70}, {70, 49}, {300, 1}, {300, 49}},
      {{1, 700}, {700, 1100}, {1100}, {1, 1100}},
      {{530, 520}, {520, 1}, {}, {530, 1}},
      {{1, 48}, {48, 4112}, {4112}, {1, 4112}},
      {{3, 2, 32}, {3, 32, 432}, {2, 1}, {3, 2, 432}},
      {{2, 3, 9, 20}, {20, 33}, {33}, {2, 3, 9, 33}},
      {{2, 9, 20}, {20, 33}, {9, 33}, {2, 9, 33}},
      {{2, 1, 9, 20}, {3, 20, 17}, {2, 3, 9, 17}, {2, 3, 9, 17}},
      {{2, 0}, {0, 3}, {3}, {2, 3}},
      {{0, 2, 4}, {4, 3}, {3}, {0, 2, 3}},
  };
  for (const auto& shapes : cases) {
    const Tensor a = make_random_quarters(shapes.a, 1);
    const Tensor b = make_random_quarters(shapes.b, 2);
    const Tensor bias = encode_unaligned(make_random_quarters(shapes.bias, 3), DType::f16);
    const std::vector<double> expected = compute_reference_matmul(a, b, bias, shapes.result);
    for (const Accumulator accumulator : {Accumulator::f64, Accumulator::f32}) {
      SCOPED_TRACE(to_string(shapes.a) + to_string(shapes.b));
      EXPECT_EQ(matmul(a, b, accumulator, bias).shape(), shapes.result);
      EXPECT_TRUE(matches_values(matmul(a, encode_unaligned(b, DType::f16), accumulator, bias), expected));
      EXPECT_TRUE(matches_values(matmul(encode_tensor(a, DType::f32), b, accumulator, bias), expected));
      EXPECT_TRUE(matches_values(
          matmul(encode_unaligned(a, DType::f32), to_column_major(b, DType::bf16), accumulator, bias), expected));
      EXPECT_TRUE(
          matches_values(matmul(to_column_major(a), to_column_major(b, DType::f8e4m3fn), accumulator, bias), expected));
    }
  }
}

TEST_P(Matmul, SqueezesVectorOperandAxis) {
  const Tensor matrix = Tensor::from_floats(std::vector<double>{1, 2, 3, 4}, {2, 2});
  EXPECT_TRUE(matches_values(matmul(make_float_tensor({1, 10}), matrix, Accumulator::f64), {31, 42}));
  EXPECT_TRUE(matches_values(
      matmul(matrix, make_float_tensor({1, 10}), Accumulator::f64, make_float_tensor({100, 200})), {121, 243}));
  EXPECT_EQ(matmul(make_float_tensor({1, 2}), make_float_tensor({3, 4}), Accumulator::f64).shape(), Shape{});
  EXPECT_THROW(matmul(matrix, make_float_tensor({1, 2, 3}), Accumulator::f64), Error);
  EXPECT_THROW(matmul(Tensor::scalar(1), matrix, Accumulator::f64), Error);
}

TEST_P(Matmul, AccumulatesInAccumulatorType) {
  const Tensor ones = make_float_tensor({1, 1, 1});
  EXPECT_EQ(to_float(matmul(make_float_tensor({1e8, 1, -1e8}), ones, Accumulator::f64)), 1);
  EXPECT_EQ(to_float(matmul(make_float_tensor({1e8, 1, -1e8}), ones, Accumulator::f32)), 0);
  EXPECT_EQ(to_float(matmul(make_float_tensor({3e38, 3e38, 0}), ones, Accumulator::f32)), kInf);
}

TEST_P(Matmul, IntegersAreExact) {
  const int64_t large = (int64_t{1} << 60) + 1;
  EXPECT_EQ(to_int(matmul(make_int_tensor({large, 1}), make_int_tensor({3, -1}), Accumulator::f32)), 3 * large - 1);
  EXPECT_EQ(to_int(matmul(make_int_tensor({1 << 25, 1}), encode_unaligned(make_int_tensor({3, -1}), DType::i8),
                          Accumulator::f32, make_int_tensor({5}).view_as({}))),
            (3 << 25) + 4);
}

TEST_P(Matmul, DoesNotDependOnTheThreadCount) {
  const Tensor a = make_random_tensor({101, 530}, 1);
  const Tensor b = make_random_tensor({530, 75}, 2);
  for (const Accumulator accumulator : {Accumulator::f64, Accumulator::f32}) {
    set_thread_count(1);
    const std::vector<double> single_thread_result = to_floats(matmul(a, b, accumulator));
    set_thread_count(6);
    EXPECT_TRUE(matches_values(matmul(a, b, accumulator), single_thread_result));
  }
}

}  // namespace
}  // namespace tensorblame
