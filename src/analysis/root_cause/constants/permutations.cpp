#include "analysis/root_cause/constants/permutations.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/convert.h"
#include "kernels/indexing.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/error_model.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_sample.h"

namespace tensorblame {
namespace {

// Returns, for each index of `axis`, up to `kMinElementsForEstimate` leading elements.
std::vector<double> read_row_samples(Tensor tensor, int axis) {
  tensor = move_axis(tensor, axis, 0);
  int64_t remaining_count = kMinElementsForEstimate;
  for (int other_axis = tensor.rank() - 1; other_axis > 0; --other_axis) {
    tensor = tensor.slice(other_axis, 0, std::min(tensor.size(other_axis), remaining_count));
    remaining_count /= tensor.size(other_axis);
  }
  return to_floats(tensor);
}

// Compares samples of the slices of two tensors along one axis.
class RowMatcher {
 public:
  RowMatcher(const Tensor& expected, const DecodedOperand& operand, int axis)
      : expected_(read_row_samples(expected, axis)),
        actual_(read_row_samples(operand.values, axis)),
        tolerances_(operand.grid ? read_row_samples(operand.grid->step, axis) : actual_),
        sample_size_(std::ssize(expected_) / expected.size(axis)) {
    const double noise = kNoiseMargin * std::max(operand.noise, get_unit_roundoff(expected.type()));
    const double typical_magnitude = TensorSample(expected).get_typical_magnitude();
    for (double& tolerance : tolerances_) {
      tolerance = operand.grid ? std::abs(tolerance) : noise * (std::abs(tolerance) + typical_magnitude);
      tolerance += std::numeric_limits<double>::min();
    }
  }

  // Returns true if the RMS error of the operand's row `row` against expected row `source_row` is within tolerance.
  bool matches_row(int64_t row, int64_t source_row) const {
    auto remaining_squares = static_cast<double>(sample_size_);
    for (int64_t column = 0; column < sample_size_ && remaining_squares >= 0; ++column) {
      const int64_t index = row * sample_size_ + column;
      const double error = (actual_[index] - expected_[source_row * sample_size_ + column]) / tolerances_[index];
      remaining_squares -= error * error;
    }
    return remaining_squares >= 0;
  }

  bool matches_rows(int64_t first_row, int64_t first_source_row, int64_t row_count) const {
    for (int64_t offset = 0; offset < row_count; ++offset) {
      if (!matches_row(first_row + offset, first_source_row + offset)) return false;
    }
    return true;
  }

 private:
  std::vector<double> expected_;
  std::vector<double> actual_;
  std::vector<double> tolerances_;
  int64_t sample_size_;
};

// Returns the number of heads that are permuted as in `indices`, or 0 if a head is neither permuted nor unchanged.
// Resets the `indices` of unchanged heads.
int64_t count_permuted_heads(const RowMatcher& matcher, int64_t head_size, Shape& indices) {
  int64_t head_count = 0;
  for (int64_t start = 0; start < std::ssize(indices); start += head_size) {
    const bool is_unchanged = matcher.matches_rows(start, start, head_size);
    for (int64_t row = start; row < start + head_size; ++row) {
      if (is_unchanged) indices[row] = row;
      if (!matcher.matches_row(row, indices[row])) return 0;
    }
    head_count += is_unchanged ? 0 : 1;
  }
  return head_count;
}

// Returns the source of each block, or an empty list if a block has none.
Shape match_blocks(const RowMatcher& matcher, int64_t block_count, int64_t block_size) {
  Shape blocks = make_axis_range(0, block_count);
  for (auto block = blocks.begin(); block != blocks.end(); ++block) {
    const auto source = std::find_if(block, blocks.end(), [&](int64_t source_block) {
      return matcher.matches_rows((block - blocks.begin()) * block_size, source_block * block_size, block_size);
    });
    if (source == blocks.end()) return {};
    std::rotate(block, source, source + 1);
  }
  return blocks;
}

}  // namespace

Shape RotaryOrder::list_indices(int64_t size) const {
  const int64_t half_size = head_size / 2;
  Shape indices;
  for (int64_t index = 0; index < size; ++index) {
    const int64_t offset = index % head_size;
    indices.push_back(index - offset +
                      (is_inverse ? offset % half_size * 2 + offset / half_size : offset % 2 * half_size + offset / 2));
  }
  return indices;
}

Tensor RotaryOrder::apply(const Tensor& tensor) const {
  return gather(tensor, make_int_vector(list_indices(tensor.size(axis))), axis);
}

Tensor BlockOrder::apply(const Tensor& tensor) const {
  Shape indices;
  for (int64_t index = 0; index < tensor.size(axis); ++index) {
    const int64_t block = index / block_size % std::ssize(blocks);
    indices.push_back(index + (blocks[block] - block) * block_size);
  }
  return gather(tensor, make_int_vector(indices), axis);
}

std::optional<RotaryPermutation> find_rotary_permutation(const Tensor& expected, const DecodedOperand& operand) {
  constexpr int64_t kMinHeadSize = 4;  // in a smaller head, the permutation is the identity
  for (int axis = 0; axis < expected.rank(); ++axis) {
    const int64_t size = expected.size(axis);
    const RowMatcher matcher(expected, operand, axis);
    for (int64_t head_size = kMinHeadSize; head_size <= size; head_size += 2) {
      if (size % head_size != 0) continue;
      for (const bool is_inverse : {false, true}) {
        const RotaryOrder order{axis, head_size, is_inverse};
        Shape indices = order.list_indices(size);
        const int64_t head_count = count_permuted_heads(matcher, head_size, indices);
        if (head_count > 0 && operand.encodes(gather(expected, make_int_vector(indices), axis)))
          return RotaryPermutation{order, head_count};
      }
    }
  }
  return std::nullopt;
}

std::optional<BlockOrder> find_block_order(const Tensor& expected, const DecodedOperand& operand) {
  for (int axis = 0; axis < expected.rank(); ++axis) {
    const int64_t size = expected.size(axis);
    const RowMatcher matcher(expected, operand, axis);
    for (int64_t block_count = 2; block_count <= std::min(size, kMaxLayoutSliceCount); ++block_count) {
      if (size % block_count != 0) continue;
      BlockOrder order{axis, size / block_count, match_blocks(matcher, block_count, size / block_count)};
      if (!std::ranges::is_sorted(order.blocks) && operand.encodes(order.apply(expected))) return order;
    }
  }
  return std::nullopt;
}

std::optional<Shape> find_memory_order(const Tensor& expected, const DecodedOperand& operand) {
  Shape axes = make_axis_range(0, expected.rank());
  std::erase_if(axes, [&](int64_t axis) { return expected.size(axis) == 1; });
  if (axes.size() > kMaxTransposedRank) return std::nullopt;
  while (std::next_permutation(axes.begin(), axes.end())) {
    Shape order;
    auto next_axis = axes.begin();
    for (int axis = 0; axis < expected.rank(); ++axis) order.push_back(expected.size(axis) == 1 ? axis : *next_axis++);
    if (operand.encodes(reshape(expected.permute(order), expected.shape()))) return order;
  }
  return std::nullopt;
}

}  // namespace tensorblame
