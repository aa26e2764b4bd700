#include "formats/tflite/ops/window.h"

#include "formats/formulas.h"
#include "kernels/shape_inference.h"

namespace tensorblame::tflite {

Window read_window(OperatorContext& context, const Shape& input_sizes, const Shape& sizes) {
  const auto padding =
      read_enum_attribute<AutoPad>(context, "padding", {{"SAME", AutoPad::same_upper}, {"VALID", AutoPad::valid}});
  Window window;
  for (const char axis_letter : std::string_view("dhw").substr(3 - sizes.size())) {
    const size_t axis = window.size();
    WindowAxis window_axis{
        .size = sizes[axis],
        .stride = context.get_attribute<int64_t>(fmt::format("stride_{}", axis_letter)),
        .dilation = context.find_attribute<int64_t>(fmt::format("dilation_{}_factor", axis_letter)).value_or(1)};
    validate_window_attribute("the size, stride and dilation of a window axis",
                              {window_axis.size, window_axis.stride, window_axis.dilation}, 3, 1);
    infer_output_size(window_axis, input_sizes[axis], padding, false);
    window.push_back(window_axis);
  }
  return window;
}

}  // namespace tensorblame::tflite
