#include "serialization/schema.h"

#include <nlohmann/json.hpp>

#include "serialization/enum_names.h"
#include "serialization/result_types.h"

namespace tensorblame::serialization {
namespace {

class SchemaGenerator {
 public:
  // Returns the schema of `type`, or a reference to its definition if it has a name.
  Json describe_type(const ValueType& type) {
    if (type.name.empty()) return describe_structure(type);
    const std::string name(type.name);
    if (!definitions_.contains(name)) {
      Json definition = describe_structure(type);
      definitions_[name] = std::move(definition);
    }
    return {{"$ref", "#/definitions/" + name}};
  }

  const Json& definitions() const { return definitions_; }

 private:
  static Json add_description(std::string_view description, const Json& schema) {
    if (description.empty()) return schema;
    Json described_schema = {{"description", description}};
    described_schema.update(schema);
    return described_schema;
  }

  Json describe_structure(const ValueType& type) {
    Json schema;
    switch (type.kind) {
      case ValueType::Kind::scalar:
        schema = parse_json(type.schema);
        break;
      case ValueType::Kind::enumeration:
        for (const std::string_view enumerator : type.enumerators) schema["enum"].push_back(enumerator);
        break;
      case ValueType::Kind::array:
        schema = {{"type", "array"}, {"items", describe_type(*type.element)}};
        break;
      case ValueType::Kind::nullable:
        schema["anyOf"] = Json::array({describe_type(*type.element), Json({{"type", "null"}})});
        break;
      case ValueType::Kind::object:
        schema = {{"type", "object"}, {"required", Json::array()}, {"properties", Json::object()}};
        add_properties(type.fields, schema);
        break;
    }
    return add_description(type.description, schema);
  }

  void add_properties(std::span<const Field> fields, Json& schema) {
    for (const Field& field : fields) {
      if (field.key.empty()) {
        add_properties(field.type->fields, schema);
        continue;
      }
      Json property = add_description(field.description, describe_type(*field.type));
      if ((field.flags & kNonEmpty) != 0) property["minItems"] = 1;
      if ((field.flags & kAddedAfterRelease) == 0) schema["required"].push_back(field.key);
      schema["properties"][std::string(field.key)] = std::move(property);
    }
  }

  Json definitions_ = Json::object();
};

// Makes `schema` apply `command_schema` to the reports of `commands`.
void add_command_schema(Json& schema, const Json& commands, Json command_schema) {
  Json condition;
  condition["properties"]["command"]["enum"] = commands;
  schema["allOf"].push_back({{"if", std::move(condition)}, {"then", std::move(command_schema)}});
  for (const Json& command : commands) schema["properties"]["command"]["enum"].push_back(command);
}

// Formats `json` with one line for each field of a report.
std::string format_schema(const Json& json, const std::string& indent) {
  constexpr size_t kMaxInlineLength = 100;
  std::string line = dump_json_line(json);
  const bool has_properties = line.find(R"("properties":)") != std::string::npos;
  const bool is_field = json.contains("description") && !has_properties;
  const bool is_name_list = json.is_array() && !has_properties;
  if (!json.is_structured() || is_field || is_name_list || line.size() <= kMaxInlineLength) return line;
  const std::string entry_indent = indent + "  ";
  std::string text;
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    text += (text.empty() ? "\n" : ",\n") + entry_indent;
    if (json.is_object()) text += dump_json_line(entry.key()) + ": ";
    text += format_schema(*entry, entry_indent);
  }
  return line.front() + text + '\n' + indent + line.back();
}

constexpr std::string_view kSchemaHeader = R"({
  "$schema": "http://json-schema.org/draft-07/schema#",
  "$comment": "Generated from the field tables in src/serialization. Do not edit.",
  "title": "A report of tensorblame",
  "description": "The output of --json. docs/report.md explains the fields. Later releases may add fields, so others are allowed.",
  "type": "object",
  "required": ["schema_version", "command"],
  "properties": {"schema_version": {"const": 1}}
})";

}  // namespace
}  // namespace tensorblame::serialization

namespace tensorblame {

std::string generate_report_schema() {
  using namespace serialization;
  SchemaGenerator generator;
  Json schema = parse_json(kSchemaHeader);
  add_command_schema(schema, kCommandNames, generator.describe_type(kReport));
  for (const ValueType* type :
       std::initializer_list<const ValueType*>{&kOpsReport, &kSuiteReport, &kFixReport, &kRewriteReport}) {
    add_command_schema(schema, Json::array({type->name}), generator.describe_type(*type));
  }
  add_command_schema(schema, Json::array({kInspection.name}),
                     {{"if", {{"required", Json::array({"model"})}}},
                      {"then", generator.describe_type(kInspection)},
                      {"else", generator.describe_type(kOperatorList)}});
  schema["definitions"] = generator.definitions();
  return format_schema(schema, "") + '\n';
}

}  // namespace tensorblame
