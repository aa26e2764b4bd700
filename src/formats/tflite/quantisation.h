#pragma once

#include <cstddef>
#include <string>

#include "executor/operator_context.h"

// In a file, quantisation is a property of a tensor. In a graph, it is a pair of attributes of each node that reads or
// writes the tensor, such as "input0_scale" and "input0_zero_point".
namespace tensorblame::tflite {

// real = scale * (level - zero_point). Each tensor is a scalar, or has the rank of the levels and one entry for each
// block along each axis. `scale` has the type float32, and `zero_point` that of the levels.
struct Quantisation {
  Tensor scale;
  Tensor zero_point;

  explicit operator bool() const { return static_cast<bool>(scale); }
  // Returns true if the whole tensor has the scale 0, so that every level represents 0.
  bool has_zero_scale() const;
  bool operator==(const Quantisation& other) const;
};

enum class PortKind : uint8_t { input, output };

// Both return an empty result for an operand that is not quantised.
Quantisation get_quantisation(const Node& node, PortKind kind, size_t index);
Quantisation read_quantisation(OperatorContext& context, PortKind kind, size_t index);

// Does nothing if `quantisation` is empty.
void add_quantisation(Node& node, PortKind kind, size_t index, const Quantisation& quantisation);
bool is_quantisation_attribute(const Attribute& attribute);
// Returns the quantisation that the producer of `id` declares, or else a consumer.
Quantisation find_value_quantisation(const Graph& graph, ValueId id);

// The result has the type of the scale.
Tensor dequantise_levels(const Tensor& levels, const Quantisation& quantisation);
Tensor quantise_values(OperatorContext& context, const Tensor& values, const Quantisation& quantisation);

// The nodes that `expand_operators` inserts. Their inputs are the operand, the scale and the zero point.
extern const Operator kQuantiser;
extern const Operator kDequantiser;

}  // namespace tensorblame::tflite
