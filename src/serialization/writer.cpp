// Writes values as JSON by traversing their field tables.
#include <nlohmann/json.hpp>

#include "serialization/field_table.h"

namespace tensorblame::serialization {
namespace {

const void* get_const_member(const Field& field, const void* object) {
  return field.get_member(const_cast<void*>(object));
}

void write_field(const Field& field, const void* object, Json& json) {
  if (field.get_member != nullptr) return write_value(*field.type, get_const_member(field, object), json);
  if (field.write_computed != nullptr) return field.write_computed(*field.type, object, json);
  const Constant constant{};
  write_value(*field.type, &constant, json);
}

size_t count_keys(std::span<const Field> fields) {
  size_t key_count = 0;
  for (const Field& field : fields) key_count += field.key.empty() ? count_keys(field.type->fields) : 1;
  return key_count;
}

void append_fields(std::span<const Field> fields, const void* object, Json::object_t& entries) {
  for (const Field& field : fields) {
    if (field.key.empty()) {
      append_fields(field.type->fields, get_const_member(field, object), entries);
    } else {
      write_field(field, object, entries.emplace_back(field.key, nullptr).second);
    }
  }
}

// Writes the first `field_count` fields of `type`.
void write_object(const ValueType& type, size_t field_count, const void* object, Json& json) {
  json = Json::object();
  auto& entries = json.get_ref<Json::object_t&>();
  entries.reserve(count_keys(type.fields));  // a reallocation would copy every value, because the keys are const
  append_fields(type.fields.first(field_count), object, entries);
  if (type.write != nullptr) type.write(object, json);
}

void write_array(const ValueType& type, const void* array, Json& json) {
  json = Json::array();
  auto& elements = json.get_ref<Json::array_t&>();
  elements.resize(type.container.get_size(array));
  for (size_t index = 0; index < elements.size(); ++index) {
    write_value(*type.element, type.container.get_element(array, index), elements[index]);
  }
}

// Fills the empty array that ends `document`. Builds one element at a time, since a tree of all elements would take ten
// times the memory of the text.
void append_element_lines(const ValueType& type, const void* array, std::string& document) {
  const size_t element_count = type.container.get_size(array);
  if (element_count == 0) return;
  document.erase(document.rfind(']'));
  for (size_t index = 0; index < element_count; ++index) {
    Json element;
    write_value(*type.element, type.container.get_element(array, index), element);
    document += index == 0 ? "\n    " : ",\n    ";
    document += dump_json_line(element);
  }
  document += "\n  ]\n}\n";
}

}  // namespace

void write_value(const ValueType& type, const void* value, Json& json) {
  switch (type.kind) {
    case ValueType::Kind::scalar:
      return type.write(value, json);
    case ValueType::Kind::enumeration:
      json = type.enumerators[*static_cast<const uint8_t*>(value)];
      return;
    case ValueType::Kind::array:
      return write_array(type, value, json);
    case ValueType::Kind::nullable:
      if (type.container.get_size(value) > 0)
        return write_value(*type.element, type.container.get_element(value, 0), json);
      json = nullptr;
      return;
    case ValueType::Kind::object:
      return write_object(type, type.fields.size(), value, json);
  }
}

std::string write_document(const ValueType& type, const void* value) {
  const Field& last_field = type.fields.back();
  Json json;
  if ((last_field.flags & kOneElementPerLine) == 0) {
    write_value(type, value, json);
    return dump_json_document(json);
  }
  write_object(type, type.fields.size() - 1, value, json);
  json[std::string(last_field.key)] = Json::array();
  std::string document = dump_json_document(json);
  append_element_lines(*last_field.type, get_const_member(last_field, value), document);
  return document;
}

}  // namespace tensorblame::serialization
