#include "serialization/scalar_types.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "support/fail.h"

namespace tensorblame::serialization {
namespace {

template <class T>
void write_primitive(const void* value, Json& json) {
  json = *static_cast<const T*>(value);
}

void read_boolean(const Json& json, void* value) { json.get_to(*static_cast<bool*>(value)); }

// Validates the number, because the JSON library casts any number to `T` without a check.
template <class T>
void read_integer(const Json& json, void* value) {
  constexpr double kMaxMagnitude = std::is_unsigned_v<T> ? 0x1p64 : sizeof(T) == sizeof(int64_t) ? 0x1p48 : 0x1p30;
  if (!json.is_number_integer() || std::abs(json.get<double>()) > kMaxMagnitude) {
    fail("expected an integer of magnitude at most {:.0f}, got {:.40}; write the file again", kMaxMagnitude,
         dump_json_line(json));
  }
  json.get_to(*static_cast<T*>(value));
}

void write_schema_version(const void*, Json& json) { json = kJsonSchemaVersion; }
void read_schema_version(const Json& json, void*) { validate_schema_version(json); }

constexpr std::string_view kIntegerSchema = R"({"type": "integer"})";

}  // namespace

void write_string(const void* value, Json& json) { write_primitive<std::string>(value, json); }
void read_string(const Json& json, void* value) { json.get_to(*static_cast<std::string*>(value)); }
void write_string_view(const void* value, Json& json) { write_primitive<std::string_view>(value, json); }

void write_number(const void* value, Json& json) {
  const double number = *static_cast<const double*>(value);
  if (std::isfinite(number)) {
    json = number;
  } else {
    json = std::isnan(number) ? "nan" : (number > 0 ? "inf" : "-inf");
  }
}

void read_number(const Json& json, void* value) {
  double& number = *static_cast<double*>(value);
  const std::string_view text = json.is_string() ? json.get_ref<const std::string&>() : std::string_view();
  if (text == "nan") {
    number = std::numeric_limits<double>::quiet_NaN();
  } else if (text == "inf" || text == "-inf") {
    number = (text == "inf" ? 1 : -1) * std::numeric_limits<double>::infinity();
  } else {
    json.get_to(number);
  }
}

constexpr Type<bool> kBoolean = {
    {.write = write_primitive<bool>, .read = read_boolean, .schema = R"({"type": "boolean"})"}};
constexpr Type<std::string> kString = {{.write = write_string, .read = read_string, .schema = R"({"type": "string"})"}};
constexpr Type<int> kInt32 = {{.write = write_primitive<int>, .read = read_integer<int>, .schema = kIntegerSchema}};
constexpr Type<int64_t> kInt64 = {
    {.write = write_primitive<int64_t>, .read = read_integer<int64_t>, .schema = kIntegerSchema}};
constexpr Type<uint64_t> kUint64 = {
    {.write = write_primitive<uint64_t>, .read = read_integer<uint64_t>, .schema = kIntegerSchema}};
constexpr Type<double> kNumber = {{.name = "number",
                                   .description = "JSON has no literal for a non-finite number, so it is a string.",
                                   .write = write_number,
                                   .read = read_number,
                                   .schema = R"({"anyOf": [{"type": "number"}, {"enum": ["inf", "-inf", "nan"]}]})"}};
constexpr Type<Constant> kSchemaVersion = {
    {.write = write_schema_version, .read = read_schema_version, .schema = R"({"const": 1})"}};
static_assert(kJsonSchemaVersion == 1);

}  // namespace tensorblame::serialization
