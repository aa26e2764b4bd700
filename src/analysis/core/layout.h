#pragma once

#include <optional>
#include <vector>

#include "tensor/tensor.h"

namespace tensorblame {

// Transforms a tensor of one graph into the layout that the other graph uses.
struct LayoutTransform {
  Shape from;
  Shape to;
  Shape axes;  // permutation of the non-unit axes of `from`; empty if the element order is unchanged

  // Set if one graph splits a tensor that the other does not, for example into attention heads. `axes` then permutes
  // the axes of the slice.
  struct AxisSlice {
    int64_t axis = 0;
    int64_t start = 0;
    int64_t length = 0;
  };
  std::optional<AxisSlice> slice;

  // Applied to each element if one of the tensors holds quantisation levels, and the other real values.
  double scale = 1;
  double offset = 0;

  // If nonzero, the two halves of each run of this many elements are interleaved, or separated if
  // `separates_halves`. `axes` is then empty.
  int64_t interleaving_period = 0;
  bool separates_halves = false;

  // Returns true if `apply` can transform a tensor of shape `from` into one of shape `to`.
  bool is_applicable() const { return slice || get_element_count(from) == get_element_count(to); }
  Tensor apply(const Tensor& tensor) const;
  LayoutTransform inverse() const;  // requires that `slice` is unset
};

// Returns the transpositions that transform `from` into `to`, ignoring axes of size 1.
std::vector<LayoutTransform> enumerate_transpositions(const Shape& from, const Shape& to);

// Returns the order-preserving layout, followed by all transpositions.
std::vector<LayoutTransform> enumerate_layouts(const Shape& from, const Shape& to);

// Returns every transform that maps one of several equal slices of `full_shape` to shape `to`.
std::vector<LayoutTransform> enumerate_slice_layouts(const Shape& full_shape, const Shape& to);

// Returns true if one shape results from merging adjacent axes of the other.
bool is_regrouping(const Shape& a, const Shape& b);

}  // namespace tensorblame
