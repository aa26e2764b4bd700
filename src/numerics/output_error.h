#pragma once

#include "tensor/tensor.h"

// The error metric of model outputs. Every scale is derived from `expected`, so errors against one tensor are
// comparable.
namespace tensorblame {

// Returns the maximum of these relative L2 errors:
//
// - That of the whole tensor. For integers this is the fraction of unequal elements, and no other term applies.
// - That of the small elements, or of the small slices along one axis, if all others are kMinScaleRatio times larger:
//   logits beside a mask value, or scores beside box coordinates. Magnitudes up to 1 are one scale, so small
//   probabilities and inactive channels beside values of order 1 are not measured separately.
// - That after subtracting the mean of each row, if these means dominate the norm, as in logits with a common offset.
//
// Returns infinity if a tensor is absent, or if the element counts or the non-finite values differ.
double compute_output_error(const Tensor& expected, const Tensor& actual);

// Returns the fraction of rows in which `actual` selects the top class of `expected`, or a class that nearly ties with
// it. Two logits nearly tie if their probabilities differ by kMaxOutputRelativeError. Scores need not be logits, so
// that margin is limited to between kMinTieMargin and 2 * kMaxOutputRelativeError standard deviations. Requires equal
// element counts.
double compute_top1_agreement(const Tensor& expected, const Tensor& actual);

}  // namespace tensorblame
