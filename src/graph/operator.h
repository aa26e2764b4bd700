#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace tensorblame {

class OperatorContext;
struct PackedWeight;

// Operator properties. The analysis uses only these traits, never operator names.
enum Trait : uint32_t {
  // Returns its input, changing at most its float type or shape: Identity, Cast, Reshape.
  kAlias = 1 << 0,
  // Only moves, selects or repeats elements, so its results need no rounding: Transpose, Slice, Gather, Reshape.
  kDataMovement = 1 << 1,
  // Accumulates many products: MatMul, Conv, LSTM, Attention.
  kContraction = 1 << 2,
  // Reads only the shape or type of its input: Shape, Size.
  kReadsShape = 1 << 3,
  // Maps floats to discrete values, indices or sizes: Floor, Less, ArgMax, Range. The reader also sets this in
  // Node::traits for a cast to an integer type.
  kDiscontinuous = 1 << 4,
  kCommutative = 1 << 5,
  // Clamps its first input, and reports the range through OperatorContext::record_clamp: Relu, Clip.
  kClamps = 1 << 6,
  // Rounds through OperatorContext::quantise.
  kQuantises = 1 << 7,
  // Selects rows of its first input by the indices in its second input: Gather. Generated inputs stay within the
  // table's bounds.
  kGather = 1 << 8,
  // Sums over entire axes of its first input, in an order that a kernel may choose: ReduceMean, Softmax,
  // normalisations.
  kReduction = 1 << 9,
  // The order of its output elements is unspecified. The reader sets this in Node::traits: TopK with sorted=0.
  kUnorderedOutput = 1 << 10,
  // Only converts quantised levels to real values.
  kDequantises = 1 << 11,
  // Runs subgraph "then_branch" or "else_branch", depending on its first input: If.
  kConditional = 1 << 12,
  // Decodes the quantised weights in Operator::packed_inputs itself, and accepts the same weights as floats:
  // MatMulNBits, GatherBlockQuantized.
  kPackedWeight = 1 << 13,
  // Its specification has several interpretations; PrecisionConfig::spec_variant selects one: Attention, Resize.
  kHasSpecVariants = 1 << 14,
  // Its specification leaves some output elements open, and it sets them to PrecisionConfig::unspecified_value:
  // GroupQueryAttention.
  kHasUnspecifiedElements = 1 << 15,
  // Its result is a sample from a distribution, which Node::random_stream selects: RandomNormal, Multinomial. The
  // reader also sets this in Node::traits for a dropout in training mode.
  kRandom = 1 << 16,
  // Quantises values that depend on its own earlier quantisations, so one flipped tie can change any later level:
  // DynamicQuantizeLSTM.
  kRequantises = 1 << 17,
};

// The input indices of a quantised operand and of its parameters.
struct QuantisedOperand {
  size_t levels_index = 0;
  size_t scale_index = 0;
  size_t zero_point_index = 0;
};

// One version of a source operator's semantics. If a format changed the semantics between versions, each version is a
// separate Operator, so two nodes with the same Operator, attributes and inputs compute the same result.
struct Operator {
  std::string_view name;
  void (*run)(OperatorContext&) = nullptr;
  uint32_t traits = 0;
  // Lists the quantised weights whose parameters are not the next scale and zero point among the inputs: QAttention.
  std::span<const QuantisedOperand> quantised_operands;
  // For kPackedWeight: bit i is set if input i is a packed weight. The function reads no activation.
  uint32_t packed_inputs = 0;
  PackedWeight (*read_packed_weight)(OperatorContext&, int input_index) = nullptr;
};

}  // namespace tensorblame
