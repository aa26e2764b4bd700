#include "formats/onnx/schemas.h"

#include <algorithm>
#include <array>

#include "io/onnx_element_type.h"
#include "tensorblame/error.h"

namespace tensorblame::onnx {
namespace {

// A signature applies from `since_version` until the next row of the same operator.
struct SchemaRow {
  std::string_view domain;
  std::string_view op_type;
  int64_t since_version;
  std::string_view signature;
};

#include "formats/onnx/schemas.inc"

std::optional<OperatorSchema> find_operator_schema(const Graph& model, const Node& node) {
  // com.microsoft has one version, which ONNX Runtime extends in place.
  const bool is_standard = node.domain.empty();
  const auto opset_it = model.opsets.find(node.domain);
  if (is_standard && opset_it == model.opsets.end()) return std::nullopt;
  const int64_t opset = is_standard ? opset_it->second : 1;
  const SchemaRow* latest_row = nullptr;
  for (const SchemaRow& row : kSchemaRows) {
    if (row.domain == node.domain && row.op_type == node.op_type && row.since_version <= opset) latest_row = &row;
  }
  if (latest_row == nullptr) return std::nullopt;
  OperatorSchema schema = parse_operator_schema(latest_row->signature);
  schema.is_extensible = !is_standard || opset > kMaxSchemaOpset;
  return schema;
}

// Returns the result type of an operator that has no attribute with a type code.
std::optional<DType> infer_default_result_type(const Node& node, std::span<const std::optional<DType>> value_types) {
  const auto has_input = [&](size_t index) { return index < node.inputs.size() && node.inputs[index] != kNoValue; };
  if (node.op_type == "QuantizeLinear" && !has_input(2)) return DType::u8;
  if (node.op_type == "DequantizeLinear" && has_input(1)) return value_types[node.inputs[1]];
  if (node.op_type != "ConstantOfShape" || !node.unsupported_reason.empty()) return std::nullopt;
  const Tensor* value = node.attributes.empty() ? nullptr : std::get_if<Tensor>(&node.attributes.front().value);
  return value == nullptr ? DType::f32 : value->type();
}

std::optional<DType> infer_result_type(const Node& node, std::span<const std::optional<DType>> value_types) {
  constexpr std::array<std::string_view, 4> kTypeAttributes = {"to", "dtype", "output_dtype", "output_datatype"};
  if (!node.domain.empty() || node.op_type == "SequenceEmpty") return std::nullopt;
  for (const Attribute& attribute : node.attributes) {
    const int64_t* type_code = std::get_if<int64_t>(&attribute.value);
    if (type_code == nullptr || *type_code == 0 || std::ranges::count(kTypeAttributes, attribute.name) == 0) continue;
    try {
      return decode_onnx_element_type(*type_code);
    } catch (const Unsupported&) {
      return std::nullopt;
    }
  }
  return infer_default_result_type(node, value_types);
}

}  // namespace

SchemaProvider make_schema_provider(const Graph& model) {
  return {.find_schema = [&model](const Node& node) { return find_operator_schema(model, node); },
          .infer_result_type = infer_result_type};
}

}  // namespace tensorblame::onnx
