#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tensorblame {

enum class DType : uint8_t {
  f64,
  f32,
  f16,
  bf16,
  f8e4m3fn,
  f8e4m3fnuz,
  f8e5m2,
  f8e5m2fnuz,
  f8e8m0,  // only positive powers of two, and NaN
  f4e2m1,
  i64,
  i32,
  i16,
  i8,
  i4,
  i2,
  u64,
  u32,
  u16,
  u8,
  u4,
  u2,
  boolean,
};

struct DTypeInfo {
  std::string_view name;  // NumPy and ml_dtypes name
  int bits;               // storage width; sub-byte types are packed, least significant bits first
  int precision;          // significant bits of a float, including the implicit leading bit; 0 for integers
  int min_exponent;       // the smallest normal float is 2 to this power
  double lowest;
  double highest;
  bool has_infinity;
};

const DTypeInfo& get_dtype_info(DType type);
std::optional<DType> find_dtype_by_name(std::string_view name);

inline std::string_view get_dtype_name(DType type) { return get_dtype_info(type).name; }
inline bool is_float(DType type) { return type <= DType::f4e2m1; }

// Returns the maximum relative error of rounding to nearest: 2^-11 for float16, 0 for integers.
double get_unit_roundoff(DType type);

// Returns whether every value of `narrow_type` is representable in `wide_type`.
bool can_represent_all(DType wide_type, DType narrow_type);

}  // namespace tensorblame
