#include "tensor/dtype.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

namespace tensorblame {
namespace {

constexpr std::array<DTypeInfo, 23> kTypes = {{
    {"float64", 64, 53, -1022, -DBL_MAX, DBL_MAX, true},
    {"float32", 32, 24, -126, -FLT_MAX, FLT_MAX, true},
    {"float16", 16, 11, -14, -65504, 65504, true},
    {"bfloat16", 16, 8, -126, -0x1.fep127, 0x1.fep127, true},
    {"float8_e4m3fn", 8, 4, -6, -448, 448, false},
    {"float8_e4m3fnuz", 8, 4, -7, -240, 240, false},
    {"float8_e5m2", 8, 3, -14, -57344, 57344, true},
    {"float8_e5m2fnuz", 8, 3, -15, -57344, 57344, false},
    {"float8_e8m0fnu", 8, 1, -127, 0x1p-127, 0x1p127, false},
    {"float4_e2m1fn", 4, 2, 0, -6, 6, false},
    {"int64", 64, 0, 0, -0x1p63, 0x1p63, false},
    {"int32", 32, 0, 0, -0x1p31, 0x1p31 - 1, false},
    {"int16", 16, 0, 0, -32768, 32767, false},
    {"int8", 8, 0, 0, -128, 127, false},
    {"int4", 4, 0, 0, -8, 7, false},
    {"int2", 2, 0, 0, -2, 1, false},
    {"uint64", 64, 0, 0, 0, 0x1p64, false},
    {"uint32", 32, 0, 0, 0, 0x1p32 - 1, false},
    {"uint16", 16, 0, 0, 0, 65535, false},
    {"uint8", 8, 0, 0, 0, 255, false},
    {"uint4", 4, 0, 0, 0, 15, false},
    {"uint2", 2, 0, 0, 0, 3, false},
    {"bool", 8, 0, 0, 0, 1, false},
}};
static_assert(kTypes.size() == static_cast<size_t>(DType::boolean) + 1);

}  // namespace

const DTypeInfo& get_dtype_info(DType type) { return kTypes[static_cast<size_t>(type)]; }

std::optional<DType> find_dtype_by_name(std::string_view name) {
  const auto* entry = std::ranges::find(kTypes, name, &DTypeInfo::name);
  if (entry == kTypes.end()) return std::nullopt;
  return static_cast<DType>(entry - kTypes.begin());
}

double get_unit_roundoff(DType type) { return is_float(type) ? std::ldexp(1.0, -get_dtype_info(type).precision) : 0; }

bool can_represent_all(DType wide_type, DType narrow_type) {
  const DTypeInfo& wide_info = get_dtype_info(wide_type);
  const DTypeInfo& narrow_info = get_dtype_info(narrow_type);
  if (wide_info.lowest > narrow_info.lowest || wide_info.highest < narrow_info.highest) return false;
  if (!is_float(narrow_type))
    return !is_float(wide_type) || narrow_info.highest <= std::ldexp(1.0, wide_info.precision);
  return wide_info.precision >= narrow_info.precision && (wide_info.has_infinity || !narrow_info.has_infinity) &&
         wide_info.min_exponent - wide_info.precision <= narrow_info.min_exponent - narrow_info.precision;
}

}  // namespace tensorblame
