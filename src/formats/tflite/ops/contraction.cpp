// Convolutions and matrix multiplications.
#include <algorithm>

#include "formats/formulas.h"
#include "formats/tflite/integer_kernels.h"
#include "formats/tflite/kernel_rounding.h"
#include "formats/tflite/ops/tables.h"
#include "formats/tflite/ops/window.h"
#include "kernels/convert.h"
#include "kernels/shape_inference.h"

namespace tensorblame::tflite {
namespace {

// `filter_axes` permutes the filter to [outputs, channels per group, spatial...].
Tensor convolve_channels_last(const Operands& operands, const Shape& filter_axes) {
  const auto rank = static_cast<int>(filter_axes.size());
  require_rank(operands[0], rank, "the input");
  require_rank(operands[1], rank, "the filter");
  const Tensor filter = operands[1].permute(filter_axes);
  const Window window =
      read_window(operands.context, get_spatial_shape(to_channels_first(operands[0])), get_spatial_shape(filter));
  const int64_t group_count = divide_evenly(operands[0].size(-1), filter.size(1));
  const auto contract = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    return to_channels_last(convolve(to_channels_first(x), weight, bias, window, group_count,
                                     operands.context.select_accumulator(x.type())));
  };
  return compute_contraction(operands, operands[0], filter, operands.find(2), 1, contract);
}

Tensor compute_conv_2d(const Operands& operands) { return convolve_channels_last(operands, {0, 3, 1, 2}); }

Tensor compute_depthwise_conv_2d(const Operands& operands) { return convolve_channels_last(operands, {3, 0, 1, 2}); }

Tensor compute_conv_3d(const Operands& operands) { return convolve_channels_last(operands, {4, 3, 0, 1, 2}); }

// The padding is that of the convolution from the output shape to the input shape.
Tensor compute_transpose_conv(const Operands& operands) {
  require_rank(operands[0], 4, "the input");
  require_rank(operands[1], 4, "the filter");
  require_shape(operands[2], {4}, "the output shape");
  const Tensor filter = operands[1].permute(Shape{3, 0, 1, 2});
  const Shape output_sizes = to_ints(operands[2].slice(0, 1, 2));
  validate_window_attribute("the output height and width", output_sizes, 2, 1);
  Window window = read_window(operands.context, output_sizes, get_spatial_shape(filter));
  for (size_t axis = 0; axis < window.size(); ++axis) window[axis].output_size = output_sizes[axis];
  const auto contract = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    return to_channels_last(convolve_transposed(to_channels_first(x), weight, bias, window, 1,
                                                operands.context.select_accumulator(x.type())));
  };
  return compute_contraction(operands, operands[0], filter, operands.find(3), 1, contract);
}

Tensor multiply_matrices(const Operands& operands, const Tensor& lhs, const Tensor& rhs, const Tensor& addend) {
  const auto contract = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    return matmul(x, weight, operands.context.select_accumulator(x.type()), bias);
  };
  return compute_contraction(operands, lhs, rhs, addend, lhs.rank() - 1, contract);
}

Tensor compute_fully_connected(const Operands& operands) {
  read_enum_attribute<bool>(operands.context, "weights_format", {{"DEFAULT", true}});
  const Tensor& weight = operands[1];
  require_rank(weight, 2, "the weight");
  const Tensor rows = reshape_with_inferred_axis(operands[0], {-1, weight.size(1)});
  const Tensor bias = operands.find(2) ? reshape(operands[2], {weight.size(0)}) : Tensor();
  Tensor result = multiply_matrices(operands, rows, weight.swap_axes(0, 1), bias);
  if (!operands.context.get_bool_attribute("keep_num_dims")) return result;
  require_min_rank(operands[0], 1, "the input");
  Shape shape = operands[0].shape();
  shape.back() = weight.size(0);
  return reshape(result, shape);
}

Tensor compute_batch_matmul(const Operands& operands) {
  const auto read_operand = [&](size_t index, std::string_view attribute_name) {
    require_min_rank(operands[index], 2, "each operand");
    return operands.context.get_bool_attribute(attribute_name) ? operands[index].swap_axes(-1, -2) : operands[index];
  };
  const Tensor lhs = read_operand(0, "adj_x");
  return multiply_matrices(operands, lhs, read_operand(1, "adj_y"), {});
}

constexpr OperatorDefinition kContractionOperators[] = {
    define_operator<compute_conv_2d, 0, simulate_product_rescaling>(3, "CONV_2D", kContraction, OptionsType::conv_2d),
    define_operator<compute_depthwise_conv_2d, 0, simulate_product_rescaling>(4, "DEPTHWISE_CONV_2D", kContraction,
                                                                              OptionsType::depthwise_conv_2d),
    define_operator<compute_conv_3d>(132, "CONV_3D", kContraction, OptionsType::conv_3d),
    define_operator<compute_transpose_conv, 0, simulate_product_rescaling>(67, "TRANSPOSE_CONV", kContraction,
                                                                           OptionsType::transpose_conv, 2),
    define_operator<compute_fully_connected, 0, simulate_product_rescaling>(9, "FULLY_CONNECTED", kContraction,
                                                                            OptionsType::fully_connected),
    define_operator<compute_batch_matmul, 0, simulate_product_rescaling>(126, "BATCH_MATMUL", kContraction,
                                                                         OptionsType::batch_matmul),
};

}  // namespace

std::span<const OperatorDefinition> get_contraction_operators() { return kContractionOperators; }

}  // namespace tensorblame::tflite
