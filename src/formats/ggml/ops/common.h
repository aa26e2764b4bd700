#pragma once

#include <span>

#include "formats/formulas.h"
#include "formats/ggml/element_types.h"
#include "formats/ggml/operators.h"
#include "kernels/convert.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::ggml {

// One table for each source file of this directory.
std::span<const OperatorDefinition> get_arithmetic_operators();
std::span<const OperatorDefinition> get_attention_operators();
std::span<const OperatorDefinition> get_matmul_operators();
std::span<const OperatorDefinition> get_recurrent_operators();
std::span<const OperatorDefinition> get_shape_operators();

// The results have `kRank` axes.
Shape add_leading_unit_axes(Shape shape);
Tensor add_leading_unit_axes(const Tensor& x);
inline Tensor get_4d_input(const OperatorContext& context, int index) {
  return add_leading_unit_axes(context.input(index));
}

inline void set_result(OperatorContext& context, const Tensor& result) {
  context.set_output(remove_leading_unit_axes(result));
}

inline bool is_declared_mode(const OperatorContext& context) {
  return context.precision().mode == PrecisionConfig::Mode::declared;
}

const ElementType& read_type_attribute(OperatorContext& context);

// Repeats `x` until it broadcasts to `shape`, whose sizes must be multiples of its own. Both have `kRank` axes.
Tensor tile_to_shape(const Tensor& x, const Shape& shape);

// Returns `x` as it is after being stored in `type`. The result of a quantised type has the type float32.
Tensor convert_to_type(OperatorContext& context, const Tensor& x, const ElementType& type);

// Returns `x` as the CPU back end converts it for a product with a tensor of `weight_type`.
Tensor convert_for_product(OperatorContext& context, const Tensor& x, const ElementType& weight_type);

// Multiplies each matrix of `x` by a transposed matrix of `weight`, which consecutive matrices of `x` may share. Both
// have `kRank` axes.
Tensor multiply_by_transposed(const Tensor& x, const Tensor& weight, Accumulator accumulator);

}  // namespace tensorblame::ggml
