#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "executor/operator_context.h"
#include "formats/tflite/options.h"
#include "formats/tflite/quantisation.h"

// The builtin operators. Each is a formula over real values; `run_formula` adds the quantisation of its operands and
// results, and the fused activation.
namespace tensorblame::tflite {

// The treatment of quantised tensors.
enum LevelRule : uint32_t {
  // Acts on the stored integers, so its node has no quantisation attributes.
  kIgnoresQuantisation = 1 << 0,
  // The kernel does not rescale, so the inputs are read with the parameters of the output.
  kKeepsLevels = 1 << 1,
};

struct KernelOperands;
// Returns the result of a correct integer kernel in output steps, or an empty tensor if it has no such variant.
using IntegerKernel = Tensor (*)(const KernelOperands&);

struct OperatorDefinition {
  int32_t code = 0;
  Operator op;
  OptionsType options_type = OptionsType::none;
  uint32_t level_rules = 0;
  // The analysis expects the data at input 0, so the node has this operand and operand 0 swapped.
  size_t data_index = 0;
  bool needs_result_type = false;  // the reader adds the attribute "result_type", the DType of the first result
};

struct Operands {
  OperatorContext& context;
  std::vector<Tensor> tensors;             // dequantised; empty for an omitted operand
  bool has_quantised_weight_only = false;  // operand 1 is quantised, and operand 0 is not

  const Tensor& operator[](size_t index) const;  // throws if the operand is omitted
  Tensor find(size_t index) const { return index < tensors.size() ? tensors[index] : Tensor(); }
};

using Formula = std::vector<Tensor> (*)(const Operands&);

void run_formula(OperatorContext& context, Formula formula, uint32_t level_rules, IntegerKernel integer_kernel);

// Returns the parameters with which an operator reads an input that declares `input`.
Quantisation select_input_quantisation(uint32_t level_rules, const Quantisation& input, const Quantisation& output);

// `formula` returns one tensor or a vector of them. `integer_kernel` is null if kernels round the exact result once.
template <auto formula, uint32_t level_rules = 0, IntegerKernel integer_kernel = nullptr>
constexpr OperatorDefinition define_operator(int32_t code, std::string_view name, uint32_t traits = 0,
                                             OptionsType options_type = OptionsType::none, size_t data_index = 0) {
  const auto run = [](OperatorContext& context) {
    const Formula compute_results = [](const Operands& operands) { return std::vector<Tensor>{formula(operands)}; };
    run_formula(context, compute_results, level_rules, integer_kernel);
  };
  return {code, {name, run, traits}, options_type, level_rules, data_index};
}

constexpr OperatorDefinition with_result_type(OperatorDefinition definition) {
  definition.needs_result_type = true;
  return definition;
}

inline DType read_result_type(OperatorContext& context) {
  return static_cast<DType>(context.get_attribute<int64_t>("result_type"));
}

const std::vector<const OperatorDefinition*>& get_all_operators();
// Both return null for an operator that is not implemented.
const OperatorDefinition* find_operator(int32_t code);
const OperatorDefinition* find_operator(std::string_view name);
std::string get_unsupported_operator_name(int32_t code);

inline constexpr std::string_view kCompositeName = "STABLEHLO_COMPOSITE";
inline constexpr std::string_view kDecompositionAttribute = "decomposition";

}  // namespace tensorblame::tflite
