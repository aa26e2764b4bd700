#include "formats/tflite/operators.h"

#include <algorithm>
#include <map>

#include "formats/formulas.h"
#include "formats/tflite/kernel_rounding.h"
#include "formats/tflite/ops/tables.h"
#include "kernels/activation.h"
#include "support/fail.h"

namespace tensorblame::tflite {
namespace {

Tensor apply_fused_activation(OperatorContext& context, const Tensor& x) {
  const std::optional<std::string> name = context.find_attribute<std::string>(kActivationAttribute);
  if (!name) return x;
  const auto range = parse_enum_value<std::optional<Interval>>(*name,
                                                               {{"NONE", std::nullopt},
                                                                {"RELU", Interval{.low = 0}},
                                                                {"RELU6", Interval{0, 6}},
                                                                {"RELU_N1_TO_1", Interval{-1, 1}}},
                                                               "attribute", kActivationAttribute);
  if (!range) return x;
  return clip(x, Tensor::scalar(range->low, x.type()),
              std::isfinite(range->high) ? Tensor::scalar(range->high, x.type()) : Tensor());
}

}  // namespace

const Tensor& Operands::operator[](size_t index) const {
  if (index >= tensors.size() || !tensors[index]) fail("input {} must be a tensor, but is absent", index);
  return tensors[index];
}

Quantisation select_input_quantisation(uint32_t level_rules, const Quantisation& input, const Quantisation& output) {
  return input && output && (level_rules & kKeepsLevels) != 0 && output.scale.rank() == 0 ? output : input;
}

void run_formula(OperatorContext& context, Formula formula, uint32_t level_rules, IntegerKernel integer_kernel) {
  const Quantisation first_output = read_quantisation(context, PortKind::output, 0);
  Operands operands{context};
  std::vector<Quantisation> inputs;
  for (int index = 0; index < context.input_count(); ++index) {
    Quantisation quantisation =
        select_input_quantisation(level_rules, read_quantisation(context, PortKind::input, index), first_output);
    inputs.push_back(quantisation);
    // An integer kernel has no rounding error before it rescales.
    if (quantisation && first_output) quantisation.scale = quantisation.scale.with_type(DType::f64);
    const Tensor input = context.optional_input(index);
    operands.tensors.push_back(input && quantisation ? dequantise_levels(input, quantisation) : input);
  }
  operands.has_quantised_weight_only = inputs.size() > 1 && !inputs[0] && inputs[1];

  std::vector<Tensor> results = formula(operands);
  if (std::ssize(results) != context.output_count())
    fail("has {} outputs, but computes {}", context.output_count(), results.size());
  if (integer_kernel != nullptr && first_output && context.precision().spec_variant != 0)
    results.front() = apply_kernel_rounding(context, results.front(), integer_kernel, inputs, first_output);
  results.front() = apply_fused_activation(context, results.front());
  for (int index = 0; index < context.output_count(); ++index) {
    const Quantisation quantisation = index == 0 ? first_output : read_quantisation(context, PortKind::output, index);
    context.set_output(index, quantisation ? quantise_values(context, results[index], quantisation) : results[index]);
  }
}

const std::vector<const OperatorDefinition*>& get_all_operators() {
  static const std::vector<const OperatorDefinition*> definitions = [] {
    std::vector<const OperatorDefinition*> all_definitions;
    for (const std::span<const OperatorDefinition> table :
         {get_arithmetic_operators(), get_contraction_operators(), get_control_operators(), get_image_operators(),
          get_indexing_operators(), get_reduction_operators(), get_shape_operators()}) {
      for (const OperatorDefinition& definition : table) all_definitions.push_back(&definition);
    }
    return all_definitions;
  }();
  return definitions;
}

const OperatorDefinition* find_operator(int32_t code) {
  const auto definition = std::ranges::find(get_all_operators(), code, &OperatorDefinition::code);
  return definition == get_all_operators().end() ? nullptr : *definition;
}

const OperatorDefinition* find_operator(std::string_view name) {
  const auto definition = std::ranges::find_if(get_all_operators(),
                                               [&](const OperatorDefinition* entry) { return entry->op.name == name; });
  return definition == get_all_operators().end() ? nullptr : *definition;
}

std::string get_unsupported_operator_name(int32_t code) {
  // clang-format off
  static const std::map<int32_t, std::string_view> names = {
      {12, "L2_POOL_2D"}, {16, "LSTM"}, {24, "RNN"}, {27, "SVDF"}, {35, "UNIDIRECTIONAL_SEQUENCE_RNN"},
      {44, "UNIDIRECTIONAL_SEQUENCE_LSTM"}, {52, "BIDIRECTIONAL_SEQUENCE_LSTM"}, {68, "SPARSE_TO_DENSE"},
      {80, "FAKE_QUANT"}, {103, "UNIQUE"}, {113, "MATRIX_DIAG"}, {115, "MATRIX_SET_DIAG"},
      {120, "NON_MAX_SUPPRESSION_V4"}, {121, "NON_MAX_SUPPRESSION_V5"}, {124, "DENSIFY"}, {125, "SEGMENT_SUM"},
      {129, "CALL_ONCE"}, {131, "RFFT2D"}, {133, "IMAG"}, {134, "REAL"}, {135, "COMPLEX_ABS"},
      {141, "CONV_3D_TRANSPOSE"}, {142, "VAR_HANDLE"}, {143, "READ_VARIABLE"}, {144, "ASSIGN_VARIABLE"},
      {146, "RANDOM_STANDARD_NORMAL"}, {148, "RANDOM_UNIFORM"}, {149, "MULTINOMIAL"}, {156, "ATAN2"}, {159, "BITCAST"}};
  // clang-format on
  return names.contains(code) ? std::string(names.at(code)) : fmt::format("BUILTIN_{}", code);
}

}  // namespace tensorblame::tflite
