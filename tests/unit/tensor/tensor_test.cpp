#include "tensor/tensor.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <numeric>

#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// Returns the buffer offset of each element of `view`, in row-major order.
Shape get_buffer_offsets(const Tensor& view) {
  Shape result;
  for (int64_t i = 0; i < view.count(); ++i) {
    const Shape index = unravel_index(i, view.shape());
    result.push_back(std::inner_product(index.begin(), index.end(), view.strides().begin(), view.offset()));
  }
  return result;
}

TEST(Shapes, ElementCountEnforcesLimits) {
  EXPECT_EQ(get_element_count(Shape{}), 1);
  EXPECT_EQ(get_element_count(Shape{3, 0, 5}), 0);
  for (const Shape& invalid_shape :
       {Shape{-1}, Shape{INT64_MAX, 2}, Shape{0, kMaxElements, 2}, Shape(kMaxRank + 1, 1)}) {
    EXPECT_THROW(get_element_count(invalid_shape), Error) << to_string(invalid_shape);
  }
}

TEST(Shapes, BroadcastAsInNumPy) {
  EXPECT_EQ(broadcast_shapes({3, 1, 0}, {4, 1}), (Shape{3, 4, 0}));
  EXPECT_THROW(broadcast_shapes({2}, {3}), Error);
  EXPECT_EQ(normalise_axis(-1, 3), 2);
  EXPECT_THROW(normalise_axis(3, 3), Error);
}

TEST(Types, ReportNamesAndRepresentability) {
  EXPECT_EQ(find_dtype_by_name("bfloat16"), DType::bf16);
  EXPECT_EQ(find_dtype_by_name("half"), std::nullopt);
  EXPECT_EQ(get_unit_roundoff(DType::f16), 0x1p-11);
  const struct {
    DType wide_type, narrow;
    bool is_representable;
  } cases[] = {{DType::f32, DType::bf16, true}, {DType::bf16, DType::f16, false},  {DType::f16, DType::f8e5m2, true},
               {DType::f16, DType::u8, true},   {DType::f32, DType::i32, false},   {DType::i16, DType::u8, true},
               {DType::u64, DType::i8, false},  {DType::i64, DType::f4e2m1, false}};
  for (const auto& [wide_type, narrow, is_representable] : cases)
    EXPECT_EQ(can_represent_all(wide_type, narrow), is_representable)
        << get_dtype_name(wide_type) << get_dtype_name(narrow);
}

TEST(Views, MapToExpectedOffsets) {
  const Tensor base = Tensor::allocate(DType::f32, {2, 3});
  EXPECT_EQ(get_buffer_offsets(base.swap_axes(0, 1)), (Shape{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(get_buffer_offsets(base.slice(1, 2, 2, -2)), (Shape{2, 0, 5, 3}));
  EXPECT_EQ(get_buffer_offsets(base.slice(1, 1, 1).broadcast_to({2, 2})), (Shape{1, 1, 4, 4}));
  EXPECT_TRUE(base.slice(0, 1, 1).is_row_major());
  EXPECT_FALSE(base.slice(1, 1, 2).is_row_major());
}

TEST(Views, RejectOutOfBoundsAccess) {
  const Tensor base = Tensor::allocate(DType::f32, {2, 3});
  EXPECT_THROW(base.slice(1, 2, 2), Error);
  EXPECT_THROW(base.slice(1, 0, 3, INT64_MAX), Error);
  EXPECT_THROW(base.permute(Shape{0, 0}), Error);
  EXPECT_THROW(base.broadcast_to({3}), Error);
  EXPECT_THROW(base.view_as({7}), Error);
  EXPECT_THROW(Tensor(DType::i4, {5}, Buffer::allocate(2)), Error);
}

TEST(Views, ReshapePreservesOrderOrReturnsEmpty) {
  const Tensor base = Tensor::allocate(DType::f32, {2, 4, 6});
  const Tensor wider = Tensor::allocate(DType::f32, {2, 4, 12});
  for (const Tensor& view : {base, base.swap_axes(0, 1), base.swap_axes(1, 2), wider.slice(2, 0, 6),
                             wider.slice(2, 11, 6, -2), base.slice(1, 0, 1).broadcast_to({2, 4, 6})}) {
    for (const Shape& shape :
         std::vector<Shape>{{48}, {8, 6}, {6, 8}, {2, 24}, {3, 16}, {2, 2, 2, 1, 2, 3}, {4, 2, 6}, {1, 48, 1}}) {
      const Tensor reshaped_tensor = view.view_as(shape);
      EXPECT_TRUE(!reshaped_tensor || get_buffer_offsets(reshaped_tensor) == get_buffer_offsets(view))
          << to_string(view.strides()) << to_string(shape);
    }
  }
  EXPECT_TRUE(wider.slice(2, 0, 6).view_as({8, 2, 3}));
  EXPECT_FALSE(wider.slice(2, 0, 6).view_as({48}));
}

TEST(Buffers, AreAlignedAndDistinct) {
  std::vector<std::shared_ptr<Buffer>> live_buffers;
  for (size_t iteration = 0; iteration < 200; ++iteration) {
    const auto buffer = Buffer::allocate(iteration * iteration * 7919 % 3000000);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer->data()) % 64, 0);
    std::fill_n(buffer->data(), buffer->size(), std::byte{1});
    for (const auto& other : live_buffers) {
      EXPECT_TRUE(buffer->data() + buffer->size() <= other->data() || other->data() + other->size() <= buffer->data());
    }
    live_buffers.push_back(buffer);
    if (live_buffers.size() > 8) live_buffers.erase(live_buffers.begin() + static_cast<int>(iteration * 5 % 8));
  }
}

TEST(Buffers, MappedFileIsReadableAfterPageRelease) {
  const std::filesystem::path path = testing::TempDir() + "tensorblame_buffer_" + std::to_string(getpid());
  std::ofstream(path) << std::string(1 << 20, 'x');
  const auto file_buffer = Buffer::map_file(path);
  std::filesystem::remove(path);
  const auto subbuffer = Buffer::make_subbuffer(file_buffer, file_buffer->bytes().subspan(3));
  subbuffer->release_pages();
  EXPECT_FALSE(subbuffer->is_writable());
  EXPECT_EQ(std::ranges::count(subbuffer->bytes(), std::byte{'x'}), (1 << 20) - 3);
  EXPECT_THROW(Buffer::map_file(path), Error);
  EXPECT_THROW(Buffer::map_file(testing::TempDir()), Error);
}

}  // namespace
}  // namespace tensorblame
