#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "serialization/field_table.h"

namespace tensorblame::serialization {

extern const Type<bool> kBoolean;
extern const Type<std::string> kString;
// The reader limits the magnitude to 2^30 and 2^48, so that renderers can sum counts without overflow.
extern const Type<int> kInt32;
extern const Type<int64_t> kInt64;
extern const Type<uint64_t> kUint64;
// Non-finite values are the strings "inf", "-inf" and "nan".
extern const Type<double> kNumber;
extern const Type<Constant> kSchemaVersion;

void write_string(const void* value, Json& json);
void read_string(const Json& json, void* value);
void write_string_view(const void* value, Json& json);
void write_number(const void* value, Json& json);
void read_number(const Json& json, void* value);

inline bool is_empty_string(const std::string& text) { return text.empty(); }

inline constexpr const auto& kStringOrNull = kNullIf<kString, is_empty_string>;
inline constexpr const auto& kStrings = kArrayOf<kString>;
inline constexpr const auto& kOptionalNumber = kOptionalOf<kNumber>;
inline constexpr const auto& kShape = kArrayOf<kInt64>;

inline constexpr Field kSchemaVersionField =
    map_constant("schema_version", kSchemaVersion, "The format version. Adding a field does not change it.");

}  // namespace tensorblame::serialization
