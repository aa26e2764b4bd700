#pragma once

#include <optional>
#include <vector>

#include "tensor/tensor.h"

namespace tensorblame {

// The operands of the summations in a region of a graph.
struct SummationOperands {
  std::optional<std::vector<Tensor>> contraction;  // nullopt if the region has no contraction
  std::vector<Tensor> reduction;                   // empty if the region has no reduction
};

// Estimates the relative error of a correct kernel's summations. All estimates are 0 if the region has no summation.
class SummationErrorModel {
 public:
  // `amplification` is the factor by which the region amplifies operand errors. A factor below 1 counts as 1.
  SummationErrorModel(const SummationOperands& operands, const Tensor& result, double amplification);

  // Returns the error of sequential accumulation in float32.
  double estimate_float32_error() const;
  // Returns the error of accumulation in a format with unit `roundoff`.
  double estimate_error(double roundoff) const;
  // Returns the component of `estimate_error` that does not average out across sums and resembles a scale error.
  double estimate_systematic_error(double roundoff) const;

 private:
  double amplification_;
  double reduction_length_ = 0;  // the term count of the longest sum in a reduction or normalisation
  double contraction_length_ = 0;
  Tensor reduced_operand_;
};

}  // namespace tensorblame
