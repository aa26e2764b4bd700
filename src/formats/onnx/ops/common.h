#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "executor/operator_context.h"
#include "formats/formulas.h"
#include "support/fail.h"

// Helpers shared by the ONNX operator files.
namespace tensorblame::onnx {

inline constexpr std::string_view kMicrosoft = "com.microsoft";

// Later opsets moved many lists from an attribute to an input.
enum class ArgumentSource : uint8_t { attribute, input };

// Returns the list from the attribute or the input that `source` selects, or an empty list if it is absent.
Shape read_int_list(OperatorContext& context, ArgumentSource source, std::string_view attribute_name, int input_index);

// Returns the element type in attribute `name`, or `fallback` if the attribute is absent or zero.
DType read_dtype_attribute(OperatorContext& context, std::string_view name, DType fallback);

[[noreturn]] void reject_training_mode();

// Before opset 7, the attribute "is_test" selects inference or training.
template <void (*run)(OperatorContext&)>
void run_in_test_mode(OperatorContext& context) {
  if (!context.get_bool_attribute("is_test")) reject_training_mode();
  run(context);
}

// Returns the channel axis that the attribute "channels_last" selects: 1 or -1.
inline int64_t read_channel_axis(OperatorContext& context, bool is_last_by_default = false) {
  return context.get_bool_attribute("channels_last", is_last_by_default) ? -1 : 1;
}

// These functions compute Conv, the pools and Gemm with the node's attributes, for the operators that extend them.
Tensor compute_convolution(OperatorContext& context, const Tensor& x, const Tensor& weight, const Tensor& bias);
Tensor compute_average_pool(OperatorContext& context, const Tensor& x);
Tensor compute_max_pool(OperatorContext& context, const Tensor& x);
Tensor compute_gemm(OperatorContext& context, const Tensor& a, const Tensor& b, const Tensor& c);
// Adds input 3, if present, to the result `y` of a fused convolution, and applies the activation in its attributes.
Tensor apply_convolution_epilogue(OperatorContext& context, Tensor y);

// Rounds `x` to the uint8 levels of its own range, as DynamicQuantizeLinear does, and returns their real values.
Tensor fake_quantise_dynamically(OperatorContext& context, const Tensor& x);

// An activation function that an attribute selects by name, as in LSTM and FusedConv.
struct NamedActivation {
  std::string_view name;
  Tensor (*function)(const Tensor& x, double alpha, double beta);
  int parameter_count = 0;
  float alpha = 0;
  float beta = 0;
};
const NamedActivation& get_activation(std::string_view name);

}  // namespace tensorblame::onnx
