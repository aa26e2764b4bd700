#include <atomic>
#include <numeric>
#include <thread>
#include <utility>

#include "kernels/elementwise.h"
#include "simd_test_support.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

using testing::ElementsAre;

ON_EVERY_TARGET(Convert);

Tensor make_tensor_from_bytes(DType type, int64_t count, const std::vector<uint8_t>& bytes) {
  const auto buffer = Buffer::allocate(bytes.size());
  std::memcpy(buffer->data(), bytes.data(), bytes.size());
  return {type, {count}, buffer};
}

// Reads `view` by the definition of strides from `values`, the elements of its base tensor.
std::vector<double> read_reference(const Tensor& view, const std::vector<double>& values) {
  std::vector<double> result;
  for (int64_t i = 0; i < view.count(); ++i) {
    const Shape index = unravel_index(i, view.shape());
    result.push_back(values[std::inner_product(index.begin(), index.end(), view.strides().begin(), view.offset())]);
  }
  return result;
}

TEST_P(Convert, DecodesKnownBytes) {
  const struct {
    DType type;
    std::vector<uint8_t> bytes;
    std::vector<double> values;
  } cases[] = {
      {DType::f16, {0x00, 0x3C, 0x01, 0x00, 0xFF, 0x7B, 0x00, 0xFC, 0x01, 0x7C}, {1, 0x1p-24, 65504, -kInf, kNan}},
      {DType::bf16, {0x80, 0x3F, 0x80, 0xFF, 0x01, 0x00}, {1, -kInf, 0x1p-133}},
      {DType::f8e4m3fn, {0x01, 0x38, 0x7E, 0x7F, 0xFE}, {0x1p-9, 1, 448, kNan, -448}},
      {DType::f8e4m3fnuz, {0x01, 0x40, 0x7F, 0x80}, {0x1p-10, 1, 240, kNan}},
      {DType::f8e5m2, {0x01, 0x3C, 0x7B, 0x7C, 0x7D, 0xFC}, {0x1p-16, 1, 57344, kInf, kNan, -kInf}},
      {DType::f8e5m2fnuz, {0x01, 0x40, 0x7F, 0x80}, {0x1p-17, 1, 57344, kNan}},
      {DType::f4e2m1, {0x21, 0xF5}, {0.5, 1, 3, -6}},
      {DType::i4, {0x87, 0x0F}, {7, -8, -1}},
      {DType::u4, {0x87, 0x0F}, {7, 8, 15}},
      {DType::i2, {0xE4, 0x01}, {0, 1, -2, -1, 1}},
      {DType::u2, {0xE4, 0x03}, {0, 1, 2, 3, 3}},
      {DType::f8e8m0, {0, 127, 254, 255}, {0x1p-127, 1, 0x1p127, kNan}},
      {DType::i8, {0x80, 0x7F}, {-128, 127}},
      {DType::u16, {0xFF, 0xFF}, {65535}},
      {DType::u32, {0xFF, 0xFF, 0xFF, 0xFF}, {4294967295}},
      {DType::u64, {0, 0, 0, 0, 0, 0, 0, 0x80}, {0x1p63}},
      {DType::boolean, {0, 1, 2}, {0, 1, 1}},
  };
  for (const auto& [type, bytes, values] : cases) {
    EXPECT_TRUE(matches_values(make_tensor_from_bytes(type, std::ssize(values), bytes), values))
        << get_dtype_name(type);
  }
}

TEST_P(Convert, ReadsEveryViewOfEveryStorage) {
  for (int code = 0; code <= static_cast<int>(DType::boolean); ++code) {
    const auto type = static_cast<DType>(code);
    std::vector<double> values = to_floats(make_random_tensor({3, 70, 37}, 1, 4));
    for (double& value : values) value = std::min(std::floor(std::abs(value)), get_dtype_info(type).highest);
    if (type == DType::f8e8m0) values = to_floats(apply(BinaryOp::power, Tensor::scalar(2), make_float_tensor(values)));
    const Tensor base = encode_unaligned(Tensor::from_floats(values, {3, 70, 37}), type);
    for (const Tensor& view :
         {base, base.swap_axes(1, 2), base.swap_axes(0, 2), base.slice(2, 36, 19, -2), base.slice(2, 1, 33),
          base.slice(2, 5, 1).broadcast_to({3, 70, 21}), base.slice(1, 9, 1).broadcast_to({2, 3, 40, 37}),
          base.as_strided({2000}, {0}, 11), base.as_strided({}, {}, 5), base.slice(1, 0, 0)}) {
      SCOPED_TRACE(std::string(get_dtype_name(type)) + to_string(view.strides()));
      const std::vector<double> expected = read_reference(view, values);
      EXPECT_TRUE(matches_values(view, expected));
      EXPECT_TRUE(matches_values(as_ints(view), expected));
      EXPECT_TRUE(matches_values(clamp(view, -kInf, kInf), expected));  // `clamp` reads block by block
      if (view.count() == 0) continue;
      EXPECT_THAT(read_elements_at(view, Shape{view.count() - 1, 0}), ElementsAre(expected.back(), expected.front()));
      std::vector<double> partial_values(view.count() / 2);
      read_elements(view, view.count() / 3, partial_values);
      EXPECT_TRUE(std::equal(partial_values.begin(), partial_values.end(), expected.begin() + view.count() / 3));
    }
  }
}

TEST_P(Convert, TransposesOnSeveralThreads) {
  const Tensor base = make_random_tensor({301, 523}, 2);
  const Tensor view = base.swap_axes(0, 1);
  set_thread_count(3);
  EXPECT_TRUE(matches_values(view, read_reference(view, to_floats(base))));
  EXPECT_TRUE(matches_values(view * 1, read_reference(view, to_floats(base))));
}

TEST_P(Convert, TruncatesFloatsToIntegers) {
  EXPECT_THAT(to_ints(make_float_tensor({-1.9, 1.9, kNan, kInf, -1e30, 0x1p63, -0x1p63, 0x1p62, -0.5, -kInf})),
              ElementsAre(-1, 1, 0, INT64_MAX, INT64_MIN, INT64_MAX, INT64_MIN, int64_t{1} << 62, 0, INT64_MIN));
  const int64_t tie = (int64_t{1} << 53) + 1;
  EXPECT_THAT(to_floats(make_int_tensor({0, -1, INT64_MAX, INT64_MIN, tie, tie + 2, -tie, 1 << 30})),
              ElementsAre(0, -1, 0x1p63, -0x1p63, 0x1p53, 0x1p53 + 4, -0x1p53, 0x1p30));
  EXPECT_THAT(to_ints(make_float_tensor({0x1p63, 1e30}).with_type(DType::u64)), ElementsAre(INT64_MIN, -1));
  EXPECT_EQ(to_float(make_int_tensor({-1}, DType::u64)), 0x1p64);
}

TEST_P(Convert, CopiesOnlyWhenViewIsImpossible) {
  const Tensor wide_tensor = make_random_tensor({4, 6}, 3);
  EXPECT_EQ(as_wide(wide_tensor).buffer(), wide_tensor.buffer());
  EXPECT_EQ(reshape(wide_tensor.swap_axes(0, 1), {3, 2, 4}).buffer(), wide_tensor.buffer());
  EXPECT_TRUE(matches_values(reshape(wide_tensor.swap_axes(0, 1), {24}), to_floats(wide_tensor.swap_axes(0, 1))));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(as_floats(encode_unaligned(wide_tensor, DType::f64)).data<double>()) % 8, 0);
}

TEST_P(Convert, CopiesIntoViews) {
  const Tensor destination = Tensor::allocate(DType::f32, {2, 4});
  copy_into(destination, Tensor::scalar(9));
  copy_into(destination.slice(1, 0, 2), make_int_tensor({1, 2}));
  copy_into(destination.slice(1, 3, 1).swap_axes(0, 1), make_float_tensor({5, 6}));
  EXPECT_TRUE(matches_values(destination, {1, 2, 9, 5, 1, 2, 9, 6}));
}

TEST_P(Convert, RejectsNonScalarAndOutOfBoundsReads) {
  std::vector<double> out(2);
  EXPECT_THROW(to_float(make_float_tensor({1, 2})), Error);
  EXPECT_THROW(to_int(make_float_tensor({})), Error);
  EXPECT_THROW(read_elements(make_float_tensor({1, 2}), 1, out), Error);
  EXPECT_THROW(read_elements_at(make_float_tensor({1, 2}), Shape{2}), Error);
}

TEST(Parallel, VisitsEachIndexOnceAndPropagatesExceptions) {
  set_thread_count(3);
  EXPECT_EQ(get_thread_count(), 3);
  std::vector<std::atomic<int>> visits(1000);
  parallel_for(1000, 7, [&](int64_t begin, int64_t end) {
    EXPECT_GE(end - begin, 7);
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  EXPECT_EQ(std::count(visits.begin(), visits.end(), 1), 1000);
  EXPECT_THROW(parallel_for(1000, 1, [](int64_t, int64_t) { throw Unsupported("no"); }), Unsupported);
  set_thread_count(0);
}

TEST(Parallel, WaitingThreadRunsNoOuterTask) {
  set_thread_count(16);
  std::atomic<int> reentry_count = 0;
  parallel_for(400, 1, [&](int64_t, int64_t) {
    thread_local bool is_in_outer_task = false;
    reentry_count += std::exchange(is_in_outer_task, true) ? 1 : 0;
    parallel_for(64, 1, [](int64_t, int64_t) { std::this_thread::yield(); });
    is_in_outer_task = false;
  });
  EXPECT_EQ(reentry_count, 0);
  set_thread_count(0);
}

}  // namespace
}  // namespace tensorblame
