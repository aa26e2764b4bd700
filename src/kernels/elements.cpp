#include "kernels/elements.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "kernels/simd/widen.h"

namespace tensorblame {
namespace {

bool lacks_negative_zero(DType type) { return type == DType::f8e4m3fnuz || type == DType::f8e5m2fnuz; }

// Returns the bit pattern of a finite `magnitude`. The mapping is monotonic across subnormal and normal values.
unsigned encode_magnitude(double magnitude, const DTypeInfo& format) {
  const int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023, format.min_exponent);
  const auto inverse_ulp = std::bit_cast<double>(static_cast<uint64_t>(1023 + format.precision - 1 - exponent) << 52);
  return ((exponent - format.min_exponent) << (format.precision - 1)) + static_cast<unsigned>(magnitude * inverse_ulp);
}

constexpr unsigned kExponentOnlyNan = 255;

float decode_small_float(unsigned bits, DType type) {
  const DTypeInfo& format = get_dtype_info(type);
  if (type == DType::f8e8m0)
    return bits == kExponentOnlyNan ? NAN : std::ldexp(1.0F, static_cast<int>(bits) + format.min_exponent);
  const unsigned sign = 1U << (format.bits - 1);
  const unsigned magnitude = bits & (sign - 1);
  const unsigned max_finite_bits = encode_magnitude(format.highest, format);
  if (bits == sign && lacks_negative_zero(type)) return NAN;
  if (magnitude > max_finite_bits + (format.has_infinity ? 1 : 0)) return NAN;
  const int fraction_bits = format.precision - 1;
  const int binade = std::max(static_cast<int>(magnitude >> fraction_bits) - 1, 0);
  const auto significand = static_cast<float>(magnitude - (binade << fraction_bits));
  const float value =
      magnitude > max_finite_bits ? INFINITY : std::ldexp(significand, binade + format.min_exponent - fraction_bits);
  return (bits & sign) != 0 ? -value : value;
}

template <DType type>
const std::array<float, 256>& get_decode_table() {
  static const auto table = [] {
    std::array<float, 256> values{};
    for (unsigned bits = 0; bits < 1U << get_dtype_info(type).bits; ++bits)
      values[bits] = decode_small_float(bits, type);
    return values;
  }();
  return table;
}

float decode_float16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  float value = std::bit_cast<float>((magnitude << 13) + (magnitude >= 0x7C00 ? 224U << 23 : 112U << 23));
  if (magnitude < 0x400) value = static_cast<float>(magnitude) * 0x1p-24F;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) | (bits & 0x8000U) << 16);
}

int64_t truncate_to_int64(double value, bool is_uint64) {
  if (std::abs(value) < 0x1p63) return static_cast<int64_t>(value);
  if (std::isnan(value)) return 0;
  if (value < 0) return std::numeric_limits<int64_t>::min();
  if (!is_uint64) return std::numeric_limits<int64_t>::max();
  return value < 0x1p64 ? static_cast<int64_t>(static_cast<uint64_t>(value)) : -1;
}

template <class StorageType>
struct UnalignedLoader {
  const std::byte* base;

  StorageType operator()(int64_t index) const {
    StorageType value;
    std::memcpy(&value, base + index * static_cast<int64_t>(sizeof value), sizeof value);
    return value;
  }
};

// Calls `callback` with a function that maps an element index to its value.
template <class Callback>
void dispatch_decoder(const ElementBuffer& elements, Callback callback) {
  const std::byte* base = elements.base;
  const UnalignedLoader<uint8_t> load_uint8{base};
  const UnalignedLoader<uint16_t> load_uint16{base};
  const auto load_uint4 = [=](int64_t index) { return load_uint8(index >> 1) >> (index & 1) * 4 & 15; };
  const auto load_uint2 = [=](int64_t index) { return load_uint8(index >> 2) >> (index & 3) * 2 & 3; };
  const auto make_table_decoder = [](const auto& table, auto load_code) {
    return [&table, load_code](int64_t i) { return table[load_code(i)]; };
  };
  switch (elements.format) {
    case DType::f64:
      return callback(UnalignedLoader<double>{base});
    case DType::f32:
      return callback(UnalignedLoader<float>{base});
    case DType::f16:
      return callback([=](int64_t i) { return decode_float16(load_uint16(i)); });
    case DType::bf16:
      return callback([=](int64_t i) { return std::bit_cast<float>(uint32_t{load_uint16(i)} << 16); });
    case DType::f8e4m3fn:
      return callback(make_table_decoder(get_decode_table<DType::f8e4m3fn>(), load_uint8));
    case DType::f8e4m3fnuz:
      return callback(make_table_decoder(get_decode_table<DType::f8e4m3fnuz>(), load_uint8));
    case DType::f8e5m2:
      return callback(make_table_decoder(get_decode_table<DType::f8e5m2>(), load_uint8));
    case DType::f8e5m2fnuz:
      return callback(make_table_decoder(get_decode_table<DType::f8e5m2fnuz>(), load_uint8));
    case DType::f8e8m0:
      return callback(make_table_decoder(get_decode_table<DType::f8e8m0>(), load_uint8));
    case DType::f4e2m1:
      return callback(make_table_decoder(get_decode_table<DType::f4e2m1>(), load_uint4));
    case DType::i64:
      return callback(UnalignedLoader<int64_t>{base});
    case DType::i32:
      return callback(UnalignedLoader<int32_t>{base});
    case DType::i16:
      return callback(UnalignedLoader<int16_t>{base});
    case DType::i8:
      return callback(UnalignedLoader<int8_t>{base});
    case DType::i4:
      return callback([=](int64_t i) { return (load_uint4(i) ^ 8) - 8; });
    case DType::i2:
      return callback([=](int64_t i) { return (load_uint2(i) ^ 2) - 2; });
    case DType::u64:
      return callback(UnalignedLoader<uint64_t>{base});
    case DType::u32:
      return callback(UnalignedLoader<uint32_t>{base});
    case DType::u16:
      return callback(load_uint16);
    case DType::u8:
      return callback(load_uint8);
    case DType::u4:
      return callback(load_uint4);
    case DType::u2:
      return callback(load_uint2);
    case DType::boolean:
      return callback([=](int64_t i) { return load_uint8(i) != 0; });
  }
}

template <class T>
void widen_tile_scalar(const ElementBuffer& elements, const StridedTile tile, T* out, int64_t pitch) {
  dispatch_decoder(elements, [&](auto decode_element) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      for (int64_t column = 0; column < tile.columns; ++column) {
        const auto value = decode_element(tile.offset + row * tile.row_stride + column * tile.column_stride);
        if constexpr (std::is_integral_v<T> && std::is_floating_point_v<decltype(value)>) {
          out[row * pitch + column] = truncate_to_int64(value, elements.is_uint64);
        } else {
          out[row * pitch + column] = static_cast<T>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number
        }
      }
    }
  });
}

}  // namespace

ElementBuffer::ElementBuffer(const Tensor& tensor)
    : base(tensor.buffer()->data()), format(tensor.storage()), is_uint64(tensor.type() == DType::u64) {
  if (is_uint64 && format == DType::i64) format = DType::u64;
}

template <class T>
void widen_tile(const ElementBuffer& elements, const StridedTile& tile, T* out, int64_t pitch) {
  if (tile.column_stride == 0 && tile.columns > 1) {
    widen_tile_scalar(elements, {tile.offset, tile.rows, tile.row_stride}, out, pitch);
    simd::repeat_first_column(out, tile.rows, tile.columns, pitch);
  } else if (!simd::widen_tile(elements, tile, out, pitch)) {
    widen_tile_scalar(elements, tile, out, pitch);
  }
}
template void widen_tile(const ElementBuffer&, const StridedTile&, double*, int64_t);
template void widen_tile(const ElementBuffer&, const StridedTile&, float*, int64_t);
template void widen_tile(const ElementBuffer&, const StridedTile&, int64_t*, int64_t);

void gather_as_doubles(const ElementBuffer& elements, std::span<const int64_t> indices, double* out) {
  dispatch_decoder(elements, [&](auto decode_element) {
    for (const int64_t index : indices) *out++ = static_cast<double>(decode_element(index));
  });
}

uint16_t encode_small_float(double value, DType type) {
  const DTypeInfo& format = get_dtype_info(type);
  if (type == DType::f8e8m0) return value > 0 ? std::ilogb(value) - format.min_exponent : kExponentOnlyNan;
  const unsigned sign = 1U << (format.bits - 1);
  if (std::isnan(value)) {
    if (lacks_negative_zero(type) || type == DType::f4e2m1)
      return sign;  // float4 has no NaN; ml_dtypes writes this bit pattern
    const unsigned quiet_bit = format.has_infinity ? 1U << (format.precision - 2) : 0;
    return encode_magnitude(format.highest, format) + 1 + quiet_bit;
  }
  const unsigned magnitude =
      std::isinf(value) ? encode_magnitude(format.highest, format) + 1 : encode_magnitude(std::abs(value), format);
  return std::signbit(value) ? sign | magnitude : magnitude;
}

}  // namespace tensorblame
