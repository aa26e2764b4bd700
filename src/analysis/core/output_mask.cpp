#include "analysis/core/output_mask.h"

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame {
namespace {

Tensor find_nonzero_indices(const Tensor& mask) {
  const Tensor indices = nonzero(reshape(mask, {mask.count()}));
  return reshape(indices, {indices.count()});
}

Tensor apply_user_mask(const Tensor& output, const Tensor& mask) {
  Shape row_shape = remove_unit_axes(output.shape());
  const Shape mask_shape = remove_unit_axes(mask.shape());
  if (std::ranges::mismatch(mask_shape, row_shape).in1 == mask_shape.end()) {
    row_shape.erase(row_shape.begin(), row_shape.begin() + std::ssize(mask_shape));
    row_shape.insert(row_shape.begin(), mask.count());
  }
  const Tensor retained_indices = find_nonzero_indices(mask);
  if (row_shape.empty() || row_shape.front() != mask.count() || retained_indices.count() == mask.count()) return output;
  return gather(reshape(output, row_shape), retained_indices, 0);
}

}  // namespace

Tensor PositionSelection::apply(const Tensor& tensor) const {
  const Shape sizes = remove_unit_axes(tensor.shape());
  Shape permutation = axes;
  Shape row_shape = {is_selected.count()};
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (std::ranges::count(axes, axis) > 0) continue;
    permutation.push_back(axis);
    row_shape.push_back(sizes[axis]);
  }
  row_shape.insert(row_shape.begin() + 1, tensor.rank() - row_shape.size(), 1);
  return gather(reshape(reshape(tensor, sizes).permute(permutation), row_shape), find_nonzero_indices(is_selected), 0);
}

PositionSelection PositionSelection::invert() const {
  return {axes, tensorblame::apply(UnaryOp::logical_not, is_selected)};
}

Tensor apply_output_mask(const Tensor& output, const OutputMask& mask) {
  if (mask.user_mask) return apply_user_mask(output, mask.user_mask);
  if (mask.real_positions.empty()) return output;
  const auto entry = mask.real_positions.find(remove_unit_axes(output.shape()));
  return entry != mask.real_positions.end() && std::isfinite(compute_element_sum(output)) ? entry->second.apply(output)
                                                                                          : output;
}

}  // namespace tensorblame
