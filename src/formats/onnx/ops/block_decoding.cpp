#include "formats/onnx/ops/block_decoding.h"

#include <vector>

#include "kernels/convert.h"
#include "kernels/simd/quantisation.h"
#include "support/fail.h"

namespace tensorblame::onnx {
namespace {

template <int kBits>
void unpack_row(const uint8_t* bytes, int64_t byte_count, uint8_t* fields) {
  constexpr int kFieldsPerByte = 8 / kBits;
  for (int64_t index = 0; index < byte_count; ++index) {
    for (int field = 0; field < kFieldsPerByte; ++field)
      fields[index * kFieldsPerByte + field] = bytes[index] >> (field * kBits) & ((1 << kBits) - 1);
  }
}

}  // namespace

Tensor decode_packed_rows(const PackedRows& rows, std::optional<double> level) {
  const int64_t row_count = rows.scales.size(0);
  const int64_t block_count = rows.scales.size(1);
  const int64_t byte_count = rows.bytes.size(1);
  std::vector<uint8_t> fields(byte_count * (8 / rows.bits), static_cast<uint8_t>(level.value_or(0)));
  if (std::ssize(fields) < rows.column_count) {
    fail("a row of {} bytes cannot hold {} weights of {} bits", byte_count, rows.column_count, rows.bits);
  }
  const bool is_stored_as_bytes = rows.bytes.storage() == DType::u8 && rows.bytes.is_row_major();
  const Tensor bytes = is_stored_as_bytes ? rows.bytes : encode_tensor(rows.bytes, DType::u8);
  const Tensor scales = as_floats(rows.scales);
  const Tensor zero_points = as_floats(rows.zero_points.broadcast_to(scales.shape()));
  const auto unpack = rows.bits == 2 ? unpack_row<2> : rows.bits == 4 ? unpack_row<4> : unpack_row<8>;
  Tensor result =
      Tensor::allocate(is_float(scales.type()) ? scales.type() : DType::f32, {row_count, rows.column_count});
  for (int64_t row = 0; row < row_count; ++row) {
    if (!level) unpack(bytes.data<uint8_t>() + row * byte_count, byte_count, fields.data());
    simd::dequantise_row({fields.data(), scales.data<double>() + row * block_count,
                          zero_points.data<double>() + row * block_count, rows.block_size, rows.column_count},
                         result.mutable_data<double>() + row * rows.column_count);
  }
  return result;
}

}  // namespace tensorblame::onnx
