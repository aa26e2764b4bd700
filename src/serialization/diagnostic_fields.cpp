// The JSON form of a diagnostic. The JSON type of a field's value selects its C++ type on reading.
#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <variant>

#include "serialization/result_types.h"
#include "serialization/scalar_types.h"
#include "support/fail.h"

namespace tensorblame::serialization {
namespace {

// A nested diagnostic adds three levels of JSON, so this allows 16 levels of diagnostics.
constexpr int kMaxFieldDepth = 3 * 16;

void validate_field_depth(const Json& json, int depth) {
  if (!json.is_structured()) return;
  if (depth > kMaxFieldDepth)
    fail("malformed report: diagnostics are nested more than {} levels deep", kMaxFieldDepth / 3);
  for (const Json& element : json) validate_field_depth(element, depth + 1);
}

// Unlike a count, a field may hold any int64 value, such as the end index of a Slice node.
void read_field_integer(const Json& json, void* value) {
  if (json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
    fail("malformed report: diagnostic field value {} is outside the range of int64", dump_json_line(json));
  }
  json.get_to(*static_cast<int64_t*>(value));
}

void write_field_integer(const void* value, Json& json) { write_value(kInt64, value, json); }

constexpr Type<int64_t> kFieldInteger = {{.write = write_field_integer, .read = read_field_integer}};

// In the order of the alternatives of DiagnosticField::Value.
constexpr const ValueType* kAlternativeTypes[] = {&kFieldInteger,     &kNumber,  &kString,     &kArrayOf<kFieldInteger>,
                                                  &kArrayOf<kNumber>, &kStrings, &kDiagnostics};
static_assert(std::size(kAlternativeTypes) == std::variant_size_v<DiagnosticField::Value>);

// Returns the default value of the alternative that `json` is read into. JSON is ambiguous in two cases, which become
// text and are written back unchanged: an empty array, and non-finite numbers with no finite number in the same array.
DiagnosticField::Value select_alternative(const Json& json) {
  if (json.is_number_integer()) return int64_t{0};
  if (json.is_number()) return 0.0;
  if (!json.is_array()) return std::string();
  if (std::all_of(json.begin(), json.end(), [](const Json& element) { return element.is_string(); }))
    return std::vector<std::string>();
  if (std::all_of(json.begin(), json.end(), [](const Json& element) { return element.is_number_integer(); }))
    return std::vector<int64_t>();
  if (json.front().is_object()) return Diagnostics();
  return std::vector<double>();
}

void write_field_values(const void* value, Json& json) {
  json = Json::object();
  for (const DiagnosticField& field : *static_cast<const std::vector<DiagnosticField>*>(value)) {
    const void* alternative = std::visit([](const auto& content) -> const void* { return &content; }, field.value);
    write_value(*kAlternativeTypes[field.value.index()], alternative, json[field.name]);
  }
}

void read_field_values(const Json& json, void* value) {
  if (!json.is_object()) fail("malformed report: \"fields\" must be an object, but is {}", json.type_name());
  validate_field_depth(json, 1);
  auto& fields = *static_cast<std::vector<DiagnosticField>*>(value);
  for (const auto& [name, field_json] : json.get_ref<const Json::object_t&>()) {
    fields.push_back({name, select_alternative(field_json)});
    DiagnosticField::Value& field_value = fields.back().value;
    void* alternative = std::visit([](auto& content) -> void* { return &content; }, field_value);
    read_value(*kAlternativeTypes[field_value.index()], field_json, alternative);
  }
}

constexpr Type<std::vector<DiagnosticField>> kFieldValues = {
    {.write = write_field_values, .read = read_field_values, .schema = R"({
  "type": "object",
  "patternProperties": {"^[a-z][a-z0-9_]*$": {"anyOf": [
    {"type": ["number", "string"]},
    {"type": "array", "items": {"type": ["number", "string"]}},
    {"type": "array", "items": {"$ref": "#/definitions/diagnostic"}}
  ]}}
})"}};

constexpr Field kDiagnosticFields[] = {
    map_member<&Diagnostic::code>("code", kString, "The stable identifier of the condition."),
    map_member<&Diagnostic::fields>("fields", kFieldValues,
                                    "The values by name. A non-finite number is inf, -inf or nan, as a string."),
};

}  // namespace

constexpr Type<Diagnostic> kDiagnostic = make_object_type<Diagnostic>(
    kDiagnosticFields, "diagnostic", "One statement as data. docs/diagnostics.md lists the codes and fields.");

}  // namespace tensorblame::serialization
