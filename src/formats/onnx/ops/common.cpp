#include "formats/onnx/ops/common.h"

#include "io/onnx_element_type.h"
#include "kernels/convert.h"

namespace tensorblame::onnx {

Shape read_int_list(OperatorContext& context, ArgumentSource source, std::string_view attribute_name, int input_index) {
  if (source == ArgumentSource::attribute) return context.get_attribute<Shape>(attribute_name, {});
  return context.has_input(input_index) ? to_ints(context.input(input_index)) : Shape();
}

DType read_dtype_attribute(OperatorContext& context, std::string_view name, DType fallback) {
  const int64_t code = read_int_attribute(context, name, 0);
  return code == 0 ? fallback : decode_onnx_element_type(code);
}

void reject_training_mode() { fail<Unsupported>("training mode is not supported; export the model for inference"); }

}  // namespace tensorblame::onnx
