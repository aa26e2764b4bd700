#include "formats/tflite/node_reader.h"

#include <fmt/format.h>

#include <algorithm>

#include "formats/tflite/operators.h"
#include "formats/tflite/schema.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::tflite {
namespace {

constexpr size_t kMaxOperandCount = 4096;

class NodeReader {
 public:
  NodeReader(const FlatBufferFile& file, const TableView& table, std::span<const TensorEntry> tensors,
             const SubgraphLoader& load_subgraph, std::string position)
      : file_(file), table_(table), tensors_(tensors), load_subgraph_(load_subgraph) {
    node_.inputs = read_tensor_indices(file, table, OperatorField::inputs, tensors, true);
    node_.outputs = read_tensor_indices(file, table, OperatorField::outputs, tensors, false);
    node_.name = node_.outputs.empty() ? position : tensors[node_.outputs.front()].value.name;
    node_.source_line = std::move(position);
    require_valid(node_.inputs.size() + node_.outputs.size() <= kMaxOperandCount,
                  fmt::format("exceeds the limit of {} operands", kMaxOperandCount));
  }

  Node read(std::span<const TableView> operator_codes) {
    const auto code_index = table_.get_scalar<uint32_t>(OperatorField::code_index);
    require_valid(code_index < operator_codes.size(),
                  fmt::format("has code index {}, but the code count is {}", code_index, operator_codes.size()));
    const TableView& code_table = operator_codes[code_index];
    // Old files have only the one-byte field, and new files cap it at 127.
    const int32_t code = std::max<int32_t>(code_table.get_scalar<int32_t>(OperatorCodeField::code),
                                           code_table.get_scalar<uint8_t>(OperatorCodeField::byte_code));
    node_.verbatim_attributes[kVersionKey] =
        std::to_string(code_table.get_scalar<int32_t>(OperatorCodeField::version, 1));
    const OperatorDefinition* definition = find_operator(code);
    definition == nullptr ? read_unsupported(code, code_table) : read_builtin(*definition);
    return std::move(node_);
  }

 private:
  void require_valid(bool is_valid, std::string_view reason) const {
    if (!is_valid) file_.fail_invalid(fmt::format("{} {}", node_.source_line, reason));
  }

  std::string find_unsupported_tensor() const {
    for (const std::vector<ValueId>* ids : {&node_.inputs, &node_.outputs}) {
      for (const ValueId id : *ids) {
        if (id == kNoValue || tensors_[id].unsupported_reason.empty()) continue;
        return fmt::format("tensor \"{}\" {}, which is not supported", tensors_[id].value.name,
                           tensors_[id].unsupported_reason);
      }
    }
    return {};
  }

  void read_unsupported(int32_t code, const TableView& code_table) {
    const bool is_custom = code == kCustomOperatorCode;
    node_.op_type =
        is_custom ? code_table.get_string(OperatorCodeField::custom_code) : get_unsupported_operator_name(code);
    node_.unsupported_reason = is_custom ? "custom operators are not supported" : "this operator is not supported";
    node_.is_operator_missing = true;
    add_tensor_quantisation();
    node_.verbatim_attributes[kCustomOptionsKey] = table_.copy_data(kCustomOptionsFields);
    const bool has_options = table_.get_table(OperatorField::options).field_count() > 0 ||
                             table_.get_table(OperatorField::options_2).field_count() > 0;
    if (!has_options && find_unsupported_tensor().empty()) node_.verbatim_attributes[kCodeKey] = std::to_string(code);
  }

  void read_builtin(const OperatorDefinition& definition) {
    node_.op_type = definition.op.name;
    node_.unsupported_reason = find_unsupported_tensor();
    const size_t data_index = definition.data_index;
    if (node_.outputs.empty() || node_.inputs.size() <= data_index || node_.inputs[data_index] == kNoValue)
      node_.unsupported_reason = fmt::format("it has no output or no input {}, which is not supported", data_index);
    if (!node_.unsupported_reason.empty()) return;
    std::swap(node_.inputs.front(), node_.inputs[data_index]);
    node_.op = &definition.op;
    node_.traits = definition.op.traits;
    const bool has_options =
        table_.get_scalar<uint8_t>(OperatorField::options_type) == static_cast<uint8_t>(definition.options_type);
    read_options(has_options ? table_.get_table(OperatorField::options) : TableView(), definition.options_type,
                 load_subgraph_, node_);
    if (node_.op_type == kCompositeName) read_composite();
    if (node_.has_trait(kConditional)) node_.capture_count = static_cast<int>(node_.inputs.size()) - 1;
    validate_subgraph_operands();
    if (definition.needs_result_type)
      node_.attributes.push_back({"result_type", static_cast<int64_t>(get_result_type())});
    if (node_.op_type == "CAST" && !is_float(get_result_type())) node_.traits |= kDiscontinuous;
    if ((definition.level_rules & kIgnoresQuantisation) == 0) read_quantised_operands(definition);
  }

  void read_composite() {
    require_valid(table_.get_scalar<uint8_t>(OperatorField::options_2_type) == kCompositeOptionsType,
                  "is a composite without options");
    const TableView options = table_.get_table(OperatorField::options_2);
    node_.scope = options.get_string(CompositeField::name);
    node_.attributes.push_back({"name", node_.scope});
    node_.attributes.push_back({std::string(kDecompositionAttribute),
                                load_subgraph_(options.get_scalar<int32_t>(CompositeField::decomposition))});
    node_.verbatim_attributes[kCompositeAttributesKey] = options.get_string(CompositeField::attributes);
    node_.verbatim_attributes[kCompositeVersionKey] =
        std::to_string(options.get_scalar<int32_t>(CompositeField::version));
  }

  void validate_subgraph_operands() const {
    const size_t input_count = node_.inputs.size() - (node_.has_trait(kConditional) ? 1 : 0);
    require_valid(node_.op_type != "WHILE" || input_count == node_.outputs.size(),
                  fmt::format("is a loop with {} inputs and {} outputs", input_count, node_.outputs.size()));
    for (const Attribute& attribute : node_.attributes) {
      const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute.value);
      if (subgraph == nullptr) continue;
      const size_t output_count = attribute.name == "test" ? 1 : node_.outputs.size();
      require_valid((*subgraph)->inputs.size() == input_count && (*subgraph)->outputs.size() == output_count &&
                        std::ranges::count(node_.inputs, kNoValue) == 0,
                    fmt::format("needs a subgraph with {} inputs and {} outputs", input_count, output_count));
    }
  }

  DType get_result_type() const { return *tensors_[node_.outputs.front()].value.type; }

  Quantisation get_input_quantisation(size_t index) const {
    const bool exists = index < node_.inputs.size() && node_.inputs[index] != kNoValue;
    return exists ? tensors_[node_.inputs[index]].quantisation : Quantisation();
  }

  void add_tensor_quantisation() {
    for (size_t index = 0; index < node_.inputs.size(); ++index)
      add_quantisation(node_, PortKind::input, index, get_input_quantisation(index));
    for (size_t index = 0; index < node_.outputs.size(); ++index)
      add_quantisation(node_, PortKind::output, index, tensors_[node_.outputs[index]].quantisation);
  }

  // Kernels add an integer bias to the integer product, whatever scale the file gives it.
  void add_bias_quantisation(size_t index) {
    if (index >= node_.inputs.size() || node_.inputs[index] == kNoValue || get_input_quantisation(index)) return;
    const DType type = *tensors_[node_.inputs[index]].value.type;
    const Tensor input_scale = get_input_quantisation(0).scale;
    const Tensor weight_scale = get_input_quantisation(1).scale;
    if (is_float(type)) return;
    if (input_scale.count() != 1 || !weight_scale || remove_unit_axes(weight_scale.shape()).size() > 1)
      return set_unsupported("an integer bias needs one input scale, and at most one weight scale for each channel");
    const Tensor scale = reshape(weight_scale, remove_unit_axes(weight_scale.shape())) * to_float(input_scale);
    add_quantisation(node_, PortKind::input, index, {scale, full({}, 0, type)});
  }

  bool has_operand_with_zero_scale() const {
    const auto has_zero_scale = [&](ValueId id) {
      return id != kNoValue && tensors_[id].quantisation.has_zero_scale();
    };
    return std::ranges::any_of(node_.inputs, has_zero_scale) || std::ranges::any_of(node_.outputs, has_zero_scale);
  }

  void read_quantised_operands(const OperatorDefinition& definition) {
    const auto is_quantised = [&](ValueId id) { return id != kNoValue && tensors_[id].quantisation; };
    const bool has_quantised_input = std::ranges::any_of(node_.inputs, is_quantised);
    const bool has_quantised_output = is_quantised(node_.outputs.front());
    const bool has_float_output = is_float(get_result_type());
    const bool keeps_levels = (definition.level_rules & kKeepsLevels) != 0 || node_.has_trait(kDataMovement);
    // Some converters give plain integers a scale of 0, which has no effect on an operator that does not rescale.
    if ((keeps_levels || node_.has_trait(kDiscontinuous)) && !has_float_output && has_operand_with_zero_scale()) return;
    // Where one side has no parameters, the operator moves plain integers.
    if (keeps_levels && !has_float_output && has_quantised_input != has_quantised_output) return;
    if (has_quantised_input && !has_quantised_output && !has_float_output && !node_.has_trait(kDiscontinuous))
      return set_unsupported("an integer result without a scale is not supported for quantised operands");
    add_tensor_quantisation();
    // Without an IntegerKernel, the variants differ only in the direction of exact ties.
    if (has_quantised_output) node_.traits |= kQuantises | kHasSpecVariants;
    if (has_quantised_input && node_.op_type == "DEQUANTIZE") node_.traits = kDequantises;
    if (!has_quantised_input || !node_.has_trait(kContraction)) return;
    if (!get_input_quantisation(0) && get_input_quantisation(1)) node_.traits |= kPackedWeight | kHasSpecVariants;
    add_bias_quantisation(std::max<size_t>(definition.data_index + 1, 2));
  }

  void set_unsupported(std::string reason) {
    node_.op = nullptr;
    node_.traits = 0;
    node_.unsupported_reason = std::move(reason);
  }

  const FlatBufferFile& file_;
  const TableView& table_;
  std::span<const TensorEntry> tensors_;
  const SubgraphLoader& load_subgraph_;
  Node node_;
};

}  // namespace

std::vector<ValueId> read_tensor_indices(const FlatBufferFile& file, const TableView& table, int field,
                                         std::span<const TensorEntry> tensors, bool allows_omission) {
  std::vector<ValueId> ids = table.get_numbers<int32_t>(field);
  for (const ValueId id : ids) {
    if (id < (allows_omission ? kNoValue : 0) || id >= std::ssize(tensors))
      file.fail_invalid(
          fmt::format("tensor index {} is out of bounds for a subgraph of {} tensors", id, tensors.size()));
  }
  return ids;
}

Node read_node(const FlatBufferFile& file, const TableView& table, std::span<const TableView> operator_codes,
               std::span<const TensorEntry> tensors, const SubgraphLoader& load_subgraph, std::string position) {
  return NodeReader(file, table, tensors, load_subgraph, std::move(position)).read(operator_codes);
}

}  // namespace tensorblame::tflite
