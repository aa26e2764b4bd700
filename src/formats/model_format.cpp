#include "formats/model_format.h"

#include <algorithm>
#include <utility>

#include "executor/revision.h"
#include "formats/model_writer.h"
#include "formats/operand_validation.h"
#include "formats/signature.h"
#include "support/fail.h"

namespace tensorblame {

ModelFormat::ModelFormat(FormatProperties properties) : properties_(std::move(properties)) {}

ModelFormat::~ModelFormat() = default;

bool ModelFormat::matches_path(const std::filesystem::path& /*path*/) const { return false; }

bool ModelFormat::matches_contents(std::string_view /*contents*/) const { return false; }

ModelMetadata ModelFormat::read_metadata(const std::filesystem::path& path) const { return {read_model(path)}; }

std::unique_ptr<ModelWriter> ModelFormat::create_writer(const std::filesystem::path& /*output_directory*/,
                                                        size_t /*max_inline_weight_bytes*/) const {
  fail<Unsupported>("a {} model cannot be serialised for a runtime", properties_.name);
}

std::optional<Graph> ModelFormat::decompose_operators(const Graph& /*model*/, const Graph& /*other*/) const {
  return std::nullopt;
}

std::optional<Graph> ModelFormat::expand_operators(const Graph& /*model*/, const Graph& /*other*/) const {
  return std::nullopt;
}

std::optional<Graph> ModelFormat::reinterpret_model(const Graph& /*model*/) const { return std::nullopt; }

SchemaProvider ModelFormat::make_schema_provider(const Graph& /*model*/) const {
  return {.find_schema = [](const Node&) { return std::optional<OperatorSchema>(); }};
}

std::vector<std::string> ModelFormat::format_signature(const OperatorTestCase& test_case, DType default_dtype) const {
  return format_generic_signature(test_case, default_dtype, {});
}

TypeRules ModelFormat::get_converter_rules() const {
  return {.get_fixed_type_reason = [](const Node& node) {
    const bool has_type_attribute = std::ranges::any_of(node.attributes, [](const Attribute& attribute) {
      return attribute.name == "result_type" ||
             (attribute.name == "dtype" && std::holds_alternative<std::string>(attribute.value));
    });
    return has_type_attribute ? "they name their own type" : "";
  }};
}

}  // namespace tensorblame
