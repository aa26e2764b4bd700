#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tensorblame {

using Shape = std::vector<int64_t>;

inline constexpr int kMaxRank = 32;
inline constexpr int64_t kMaxElements = int64_t{1} << 36;

// Throws on a negative size, or if `shape` exceeds `kMaxRank` or `kMaxElements`.
int64_t get_element_count(std::span<const int64_t> shape);
Shape get_row_major_strides(const Shape& shape);
// Applies NumPy's broadcasting rule. Throws if `a` and `b` are incompatible.
Shape broadcast_shapes(const Shape& a, const Shape& b);
Shape remove_unit_axes(const Shape& shape);
// Returns the coordinates of the element at row-major `flat_index`.
Shape unravel_index(int64_t flat_index, const Shape& shape);
// Maps `axis` from [-rank, rank) to [0, rank). Throws if it is out of range.
int normalise_axis(int64_t axis, int rank);
// Formats `shape` as "[1, 3, 224, 224]".
std::string to_string(std::span<const int64_t> shape);

}  // namespace tensorblame
