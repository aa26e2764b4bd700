// Reads values from JSON by traversing their field tables.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "serialization/field_table.h"
#include "support/fail.h"

namespace tensorblame::serialization {
namespace {

void read_field(const Field& field, const Json& parent, void* object) {
  if (field.key.empty()) return read_value(*field.type, parent, field.get_member(object));
  if (field.write_computed != nullptr && field.read_computed == nullptr) return;
  const std::string key(field.key);
  if ((field.flags & (kMayBeMissing | kAddedAfterRelease)) != 0 && (!parent.contains(key) || parent[key].is_null()))
    return;
  const Json& json = parent.at(key);
  if ((field.flags & kNonEmpty) != 0 && json.empty()) fail("malformed report: \"{}\" must not be empty", key);

  if (field.get_member != nullptr) return read_value(*field.type, json, field.get_member(object));
  if (field.read_computed != nullptr) return field.read_computed(*field.type, json, object);
  Constant constant{};
  read_value(*field.type, json, &constant);
}

void read_object(const ValueType& type, const Json& json, void* object) {
  for (const unsigned pass : {0U, kReadLast}) {
    for (const Field& field : type.fields) {
      if ((field.flags & kReadLast) == pass) read_field(field, json, object);
    }
  }
  if (type.read != nullptr) type.read(json, object);
}

void read_array(const ValueType& type, const Json& json, void* array) {
  if (!json.is_array()) fail("malformed report: type must be array, but is {}", json.type_name());
  for (const Json& element : json) read_value(*type.element, element, type.container.append_element(array));
}

void read_enumerator(const ValueType& type, const Json& json, void* value) {
  const auto enumerator = std::ranges::find(type.enumerators, json.get<std::string>());
  if (enumerator == type.enumerators.end())
    fail("unknown value {}; it may be from a later release", dump_json_line(json));
  *static_cast<uint8_t*>(value) = static_cast<uint8_t>(enumerator - type.enumerators.begin());
}

}  // namespace

void read_value(const ValueType& type, const Json& json, void* value) {
  switch (type.kind) {
    case ValueType::Kind::scalar:
      return type.read(json, value);
    case ValueType::Kind::enumeration:
      return read_enumerator(type, json, value);
    case ValueType::Kind::array:
      return read_array(type, json, value);
    case ValueType::Kind::nullable:
      if (!json.is_null()) read_value(*type.element, json, type.container.append_element(value));
      return;
    case ValueType::Kind::object:
      return read_object(type, json, value);
  }
}

}  // namespace tensorblame::serialization
