#pragma once

#include <map>
#include <vector>

#include "graph/dependence.h"

// Finds the scale and zero point of integer tensors that operators consume without a separate dequantiser.
namespace tensorblame {

// value = (level - zero_point) * scale. Both parameters broadcast to the shape of the levels.
struct LevelEncoding {
  Tensor scale;
  Tensor zero_point;

  // Returns the offset of unrounded levels: see `is_zero_point_omitted`.
  Tensor get_unrounded_offset() const;
  Tensor decode(const Tensor& levels) const;
  // Returns unrounded levels of type `level_type`, as a quantiser does in exact mode.
  Tensor encode(const Tensor& values, DType level_type) const;
};

// Returns the encodings that the consumers of the integer constant `id` may apply: one for each axis that has the
// length of the scale. The result is empty if `id` is not quantised, or if a node dequantises it directly to a
// constant.
std::vector<LevelEncoding> find_constant_encodings(const Graph& graph, const std::vector<ValueCategory>& categories,
                                                   ValueId id);

// Returns the per-tensor encodings of the activations that are computed from quantised operands. The result is empty
// unless an operator of `graph` both consumes and produces quantised activations.
using ActivationEncodings = std::map<ValueId, LevelEncoding>;
ActivationEncodings find_activation_encodings(const Graph& graph);

}  // namespace tensorblame
