// The field tables of the results of inspect.
#include <nlohmann/json.hpp>

#include "serialization/result_types.h"
#include "serialization/scalar_types.h"
#include "support/fail.h"

namespace tensorblame::serialization {
namespace {

void write_dtype(const void* value, Json& json) { json = get_dtype_name(*static_cast<const DType*>(value)); }

void read_dtype(const Json& json, void* value) {
  const std::optional<DType> dtype = find_dtype_by_name(json.get<std::string>());
  if (!dtype) fail("unknown dtype {}", dump_json_line(json));
  *static_cast<DType*>(value) = *dtype;
}

void write_dimension(const void* value, Json& json) {
  const auto& dimension = *static_cast<const Dimension*>(value);
  if (dimension.size < 0) return write_value(kStringOrNull, &dimension.symbol, json);
  json = dimension.size;
}

void read_dimension(const Json& json, void* value) {
  auto& dimension = *static_cast<Dimension*>(value);
  if (!json.is_number()) return read_value(kStringOrNull, json, &dimension.symbol);
  dimension.size = static_cast<int64_t>(json.get<uint64_t>());  // unlike a count, a declared size has no limit
}

constexpr Type<DType> kDType = {{.write = write_dtype, .read = read_dtype, .schema = R"({"type": "string"})"}};
constexpr Type<Dimension> kDimension = {
    {.write = write_dimension, .read = read_dimension, .schema = R"({"type": ["integer", "string", "null"]})"}};

constexpr Field kPortFields[] = {
    map_member<&Port::name>("name", kString, "The tensor's name."),
    map_member<&Port::type>("dtype", kOptionalOf<kDType>, "The element type, if declared."),
    map_member<&Port::shape>("shape", kOptionalOf<kArrayOf<kDimension>>,
                             "A size, a symbol or null for each axis, if the rank is declared."),
};
constexpr auto kPort = make_object_type<Port>(kPortFields, "port", "An input or an output, as the file declares it.");

constexpr Field kOperatorCountFields[] = {
    map_member<&OperatorCount::op_type>("op_type", kString, "The operator type."),
    map_member<&OperatorCount::count>("count", kInt64, "The number of nodes."),
};
constexpr auto kOperatorCount = make_object_type<OperatorCount>(kOperatorCountFields, "operator_count");

constexpr Field kWeightTotalFields[] = {
    map_member<&WeightTotal::type>("dtype", kDType, "The element type."),
    map_member<&WeightTotal::tensor_count>("tensors", kInt64, "The number of tensors."),
    map_member<&WeightTotal::element_count>("elements", kInt64, "The number of elements."),
    map_member<&WeightTotal::byte_count>("bytes", kInt64, "The size in bytes."),
};
constexpr auto kWeightTotal = make_object_type<WeightTotal>(kWeightTotalFields, "weight_total");

constexpr Field kWeightEncodingFields[] = {
    map_member<&WeightEncoding::name>("name", kString, "The encoding's name."),
    map_member<&WeightEncoding::tensor_count>("tensors", kInt64, "The number of tensors."),
    map_member<&WeightEncoding::element_count>("elements", kInt64, "The number of elements."),
    map_member<&WeightEncoding::byte_count>("bytes", kInt64, "The size in bytes."),
    map_member<&WeightEncoding::pruned_count>("pruned", kInt64, "The number of pruned elements."),
};
constexpr auto kWeightEncoding = make_object_type<WeightEncoding>(kWeightEncodingFields, "weight_encoding");

constexpr Field kUnsupportedNodesFields[] = {
    map_member<&UnsupportedNodes::op_type>("op_type", kString, "The operator type."),
    map_member<&UnsupportedNodes::reason>("reason", kString, "Why the nodes are unsupported."),
    map_member<&UnsupportedNodes::nodes>("nodes", kStrings, "The nodes' names."),
};
constexpr auto kUnsupportedNodes = make_object_type<UnsupportedNodes>(kUnsupportedNodesFields, "unsupported_nodes");

constexpr std::string_view kInspectCommandName[] = {"inspect"};
constexpr auto kInspectCommand = make_enum_type<Constant>(kInspectCommandName);
constexpr Field kInspectCommandField = map_constant("command", kInspectCommand, "The command that wrote the report.");

constexpr Field kInspectionFields[] = {
    kSchemaVersionField,
    kInspectCommandField,
    map_member<&Inspection::model>("model", kModel, "The model. All counts include subgraphs."),
    map_member<&Inspection::subgraph_count>("subgraphs", kInt64, "The number of subgraphs."),
    map_member<&Inspection::inputs>("inputs", kArrayOf<kPort>, "The model's inputs."),
    map_member<&Inspection::outputs>("outputs", kArrayOf<kPort>, "The model's outputs."),
    map_member<&Inspection::operators>("operators", kArrayOf<kOperatorCount>, "Sorted by descending count."),
    map_member<&Inspection::weights>("weights", kArrayOf<kWeightTotal>, "All constants, by descending size."),
    map_member<&Inspection::encodings>("encodings", kArrayOf<kWeightEncoding>,
                                       "Replaces `weights` for formats that compress them."),
    map_member<&Inspection::notes>("notes", kStrings, "Remarks on the file."),
    map_member<&Inspection::unsupported>("unsupported", kArrayOf<kUnsupportedNodes>, "The nodes that cannot be run."),
};

constexpr Field kSupportedOperatorFields[] = {
    map_member<&SupportedOperator::domain>("domain", kString, "The operator set."),
    map_member<&SupportedOperator::op_type>("op_type", kString, "The operator type."),
    map_member<&SupportedOperator::since_version>("since", kInt32, "The first supported opset version of `domain`."),
};
constexpr auto kSupportedOperator = make_object_type<SupportedOperator>(kSupportedOperatorFields, "supported_operator");

using OperatorList = std::vector<SupportedOperator>;

OperatorList get_operators(const OperatorList& operators) { return operators; }
void set_operators(OperatorList& operators, OperatorList value) { operators = std::move(value); }

constexpr Field kOperatorListFields[] = {
    kSchemaVersionField,
    kInspectCommandField,
    map_property<get_operators, set_operators>("operators", kArrayOf<kSupportedOperator>, "All supported operators."),
};

}  // namespace

constexpr Type<Inspection> kInspection =
    make_object_type<Inspection>(kInspectionFields, "inspect", "The report of inspect.");
constexpr Type<OperatorList> kOperatorList =
    make_object_type<OperatorList>(kOperatorListFields, "supported_operators", "The report of inspect --operators.");

}  // namespace tensorblame::serialization
