#include "analysis/inputs/input_layout.h"

#include <algorithm>

#include "kernels/tensor_manipulation.h"

namespace tensorblame::inputs {
namespace {

// Axis i of the result is axis permutation[i] of the source. Requires a `rank` of at least 3.
Shape make_layout_permutation(size_t rank, AssumedLayout layout) {
  Shape axes = make_axis_range(0, static_cast<int64_t>(rank));
  if (layout == AssumedLayout::channels_last) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  if (layout == AssumedLayout::channels_first) std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return axes;
}

// Returns -1 if the shapes, which have equal ranks, are incompatible under `layout`.
int count_matching_sizes(const Shape& source_shape, const Shape& target_shape, AssumedLayout layout) {
  Shape permuted_shape;
  int count = 0;
  for (const int64_t axis : make_layout_permutation(source_shape.size(), layout)) {
    count += source_shape[axis] >= 0 && source_shape[axis] == target_shape[permuted_shape.size()] ? 1 : 0;
    permuted_shape.push_back(source_shape[axis]);
  }
  return are_shapes_compatible(permuted_shape, target_shape) ? count : -1;
}

bool has_common_axis_name(const ValueInfo& source, const ValueInfo& target) {
  for (size_t axis = 1; axis < source.shape->size(); ++axis) {
    const std::string& symbol = (*source.shape)[axis].symbol;
    if (!symbol.empty() && symbol != "?" && symbol == (*target.shape)[axis].symbol) return true;
  }
  return false;
}

}  // namespace

Shape find_layout_permutation(const std::optional<Shape>& source_shape, const std::optional<Shape>& target_shape) {
  if (!source_shape || !target_shape || source_shape->size() != target_shape->size() || source_shape->size() < 3)
    return {};
  const size_t rank = source_shape->size();
  const int same_score = std::max(count_matching_sizes(*source_shape, *target_shape, AssumedLayout::same), 0);
  const int last_score = count_matching_sizes(*source_shape, *target_shape, AssumedLayout::channels_last);
  const int first_score = count_matching_sizes(*source_shape, *target_shape, AssumedLayout::channels_first);
  if (last_score > same_score && (rank == 3 || last_score > first_score))  // at rank 3 the permutations are equal
    return make_layout_permutation(rank, AssumedLayout::channels_last);
  return first_score > std::max(same_score, last_score) ? make_layout_permutation(rank, AssumedLayout::channels_first)
                                                        : Shape{};
}

Shape find_assumed_permutation(const InputSlot& source, const InputSlot& target, AssumedLayout layout) {
  if (layout == AssumedLayout::same || source.role != InputRole::unknown || !source.shape || !target.shape ||
      source.shape->size() != target.shape->size() || source.shape->size() < 4 ||
      has_common_axis_name(*source.ports.front().info, *target.ports.front().info))
    return {};
  const int same_score = std::max(count_matching_sizes(*source.shape, *target.shape, AssumedLayout::same), 0);
  return count_matching_sizes(*source.shape, *target.shape, layout) >= same_score
             ? make_layout_permutation(source.shape->size(), layout)
             : Shape{};
}

}  // namespace tensorblame::inputs
