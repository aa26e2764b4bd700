#include "formats/coreml/format.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <utility>

#include "formats/coreml/lowering.h"
#include "formats/coreml/operators.h"
#include "formats/coreml/reader.h"
#include "formats/operand_validation.h"
#include "formats/signature.h"

namespace tensorblame::coreml {
namespace {

FormatProperties make_format_properties() {
  return {.name = "Core ML",
          .file_extensions = {".mlpackage", ".mlmodelc", ".mlmodel", ".mil"},
          .precision_script_package = "coremltools"};
}

// MIL does not promote types. These operators require operands of one type in every iOS version.
std::optional<OperatorSchema> find_operator_schema(const Node& node) {
  constexpr std::string_view kBinaryOperators[] = {
      "add",        "equal",       "floor_div",  "greater",     "greater_equal", "less",
      "less_equal", "logical_and", "logical_or", "logical_xor", "maximum",       "minimum",
      "mod",        "mul",         "not_equal",  "pow",         "real_div",      "sub"};
  if (std::ranges::count(kBinaryOperators, node.op_type) > 0) return parse_operator_schema("T T; R;");
  if (node.op_type == "select") return parse_operator_schema("B T T; R; B=bool");
  if (node.op_type == "concat" || node.op_type == "stack") return parse_operator_schema("T+; R;");
  return std::nullopt;
}

class CoreMlFormat final : public ModelFormat {
 public:
  CoreMlFormat() : ModelFormat(make_format_properties()) {}

  bool matches_path(const std::filesystem::path& path) const override { return is_model(path); }

  Graph read_model(const std::filesystem::path& path) const override { return coreml::read_model(path, true).graph; }

  ModelMetadata read_metadata(const std::filesystem::path& path) const override {
    return coreml::read_model(path, false);
  }

  std::vector<OperatorVersion> list_operators() const override {
    std::vector<OperatorVersion> versions;
    for (const OperatorDefinition* definition : get_all_operators())
      versions.push_back({"coreml", definition->op.name, definition->since_version});
    for (const OperatorDefinition& definition : get_control_operators())
      versions.push_back({"coreml", definition.op.name, definition.since_version});
    return versions;
  }

  SchemaProvider make_schema_provider(const Graph& /*model*/) const override {
    return {.find_schema = find_operator_schema};
  }

  std::vector<std::string> format_signature(const OperatorTestCase& test_case, DType default_dtype) const override {
    static const std::vector<const OperatorDefinition*> definitions = get_all_operators();
    std::vector<std::string> input_names;
    for (const OperatorDefinition* definition : definitions) {
      if (&definition->op == test_case.node().op)
        input_names = absl::StrSplit(std::string(definition->inputs), ' ', absl::SkipEmpty());
    }
    if (!input_names.empty() && input_names.back().ends_with("...")) input_names.pop_back();
    return format_generic_signature(test_case, default_dtype, std::move(input_names));
  }
};

}  // namespace

const ModelFormat& get_model_format() {
  static const auto* const format = new CoreMlFormat;  // never destroyed: other threads may use it during exit
  return *format;
}

}  // namespace tensorblame::coreml
