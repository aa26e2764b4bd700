#include "kernels/deferred.h"

#include <cstdint>
#include <vector>

#include "kernels/convert.h"
#include "kernels/dequantise.h"
#include "kernels/distance.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/rounding.h"
#include "kernels/tensor_manipulation.h"
#include "kernels/unpack.h"
#include "kernels/unrounded_levels.h"
#include "kernels/window.h"
#include "simd_test_support.h"

namespace tensorblame {
namespace {

ON_EVERY_TARGET(Deferred);

Tensor make_random_codes(const Shape& shape, int bits) {
  return as_ints((make_random_tensor(shape, 1) + 1) * static_cast<double>(1 << bits) / 2).with_type(DType::i64);
}

Tensor pack_codes(const Tensor& values, int bits) {
  std::vector<int64_t> bytes((values.count() * bits + 7) / 8 + 1);
  int64_t bit_offset = 0;
  for (const int64_t value : to_ints(values)) {
    bytes[bit_offset / 8] |= value << bit_offset % 8 & 255;
    bytes[bit_offset / 8 + 1] |= value << bit_offset % 8 >> 8;
    bit_offset += bits;
  }
  bytes.pop_back();
  return encode_tensor(make_int_vector(bytes), DType::u8);
}

struct Weight {
  Tensor deferred_tensor;
  Tensor eager;
};

Weight make_quantised_weight(const Shape& shape) {
  const Tensor levels = encode_tensor(make_random_codes(shape, 8), DType::u8);
  const Tensor scale = align_to_axis(make_random_tensor({shape[0]}, 2), 0, levels.rank());
  return {dequantise_weight(levels, scale, Tensor::scalar(7)), dequantise(levels, scale, Tensor::scalar(7))};
}

// Also checks a range that starts at an unaligned offset.
void expect_elements(const Tensor& deferred_tensor, const Tensor& expected) {
  ASSERT_TRUE(is_unexpanded(deferred_tensor));
  const auto slice_middle = [](const Tensor& x) { return reshape(x, {x.count()}).slice(0, 70001, 200003); };
  EXPECT_TRUE(has_equal_values(expand_view(slice_middle(deferred_tensor)), slice_middle(expected)));
  EXPECT_TRUE(is_unexpanded(deferred_tensor));
  EXPECT_TRUE(has_equal_values(deferred_tensor, expected));
  EXPECT_FALSE(is_unexpanded(deferred_tensor));
}

TEST_P(Deferred, DequantisesTransposedWeightInStorageOrder) {
  const Tensor levels = encode_tensor(make_random_codes({1100, 1000}, 8), DType::u8).swap_axes(0, 1);
  const Tensor zero_point = Tensor::scalar(7);
  for (const Shape& scale_shape : {Shape{}, Shape{1100}, Shape{1000, 1}}) {
    const Tensor scale = make_random_tensor(scale_shape, 2);
    const Tensor weight = dequantise_weight(levels, scale, zero_point);
    EXPECT_TRUE(is_expandable_by_panels(weight, 1));
    EXPECT_TRUE(has_equal_values(weight, dequantise(levels, scale, zero_point)));
  }
}

TEST_P(Deferred, DequantiserUndoesUnroundedQuantiserWithEqualParameters) {
  const Tensor values = make_random_quarters({60, 50}, 1).slice(0, 10, 40);
  const Tensor levels = make_unrounded_levels(values, 0.5, 3).with_type(DType::u8);
  const auto select_part = [](const Tensor& x) { return x.swap_axes(0, 1).slice(0, 5, 20); };
  const Tensor restored = dequantise(select_part(levels), Tensor::scalar(0.5), Tensor::scalar(3, DType::u8));
  EXPECT_TRUE(is_unexpanded(levels));
  EXPECT_TRUE(has_equal_values(restored, select_part(values)));
  EXPECT_TRUE(has_equal_values(dequantise(levels, Tensor::scalar(1), Tensor::scalar(3, DType::u8)), values * 2));
  EXPECT_TRUE(has_equal_values(dequantise(levels, Tensor::scalar(0.5), {}), values + 1.5));
}

TEST_P(Deferred, DecodesPalettesOfEveryBitWidth) {
  const Shape shape{3, 350003};
  for (const int bits : {1, 2, 3, 4, 6, 8}) {
    const Tensor indices = make_random_codes(shape, bits);
    const Tensor palettes = encode_tensor(make_random_tensor({3, int64_t{1} << bits}, 3), DType::f16);
    expect_elements(decode_palettised({pack_codes(indices, bits), bits}, palettes, shape),
                    gather_elements(palettes, indices, 1));
  }
}

TEST_P(Deferred, ExpandsAndExtractsSparseWeights) {
  const int64_t count = 2200003;
  const Tensor mask = make_random_codes({count}, 1);
  const Tensor dense = where(mask, make_random_tensor({count}, 4), Tensor::scalar(0));
  const Tensor values = gather(dense, select(nonzero(mask), 0, 0), 0);
  for (const PackedCodes& packed_mask :
       {PackedCodes{pack_codes(mask, 1), 1}, PackedCodes{encode_tensor(mask * 128, DType::u8), 8}}) {
    expect_elements(expand_sparse(packed_mask, extract_masked_values(packed_mask, dense), {count}), dense);
    expect_elements(extract_masked_values(packed_mask, dense), values);
  }
}

TEST_P(Deferred, MatmulConvolutionAndGatherMatchEagerWeight) {
  for (const int64_t channels : {2112, 2081}) {
    const auto [deferred_tensor, eager] = make_quantised_weight({channels, 512});
    const Tensor bias = make_random_tensor({channels}, 5);
    for (const Accumulator accumulator : {Accumulator::f64, Accumulator::f32}) {
      for (const int64_t rows : {1, 5}) {
        const Tensor x = make_random_tensor({rows, 512}, 6);
        EXPECT_TRUE(has_equal_values(matmul(x, deferred_tensor.swap_axes(0, 1), accumulator, bias),
                                     matmul(x, eager.swap_axes(0, 1), accumulator, bias)));
        EXPECT_TRUE(has_equal_values(matmul(deferred_tensor, x.swap_axes(0, 1), accumulator),
                                     matmul(eager, x.swap_axes(0, 1), accumulator)));
      }
      const Tensor x = make_random_tensor({2, 256, 17}, 7);
      const Window window = {{.size = 2, .output_size = 16}};
      EXPECT_TRUE(
          has_equal_values(convolve(x, reshape(deferred_tensor, {channels, 256, 2}), bias, window, 1, accumulator),
                           convolve(x, reshape(eager, {channels, 256, 2}), bias, window, 1, accumulator)));
    }
    const Tensor rows = make_int_vector(Shape{5, -1, 0, 5});
    EXPECT_TRUE(has_equal_values(gather(deferred_tensor, rows, 0), gather(eager, rows, 0)));
    expect_elements(deferred_tensor, eager);
  }
}

TEST_P(Deferred, RoundingStaysDeferredAndMatchesEagerStatistics) {
  const auto [deferred_tensor, eager] = make_quantised_weight({1100, 1001});
  RoundingStatistics statistics;
  RoundingStatistics expected;
  expect_elements(round_to(deferred_tensor, DType::f16, {.seed = 3}, &statistics),
                  round_to(eager, DType::f16, {.seed = 3}, &expected));
  EXPECT_TRUE(is_unexpanded(deferred_tensor));
  EXPECT_EQ(statistics.error_square_sum, expected.error_square_sum);
  EXPECT_EQ(statistics.max_abs_value, expected.max_abs_value);
}

}  // namespace
}  // namespace tensorblame
