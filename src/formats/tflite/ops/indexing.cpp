// Slices, gathers and scatters.
#include <algorithm>

#include "formats/formulas.h"
#include "formats/slicing.h"
#include "formats/tflite/ops/tables.h"
#include "kernels/convert.h"
#include "kernels/reduce.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame::tflite {
namespace {

Tensor compute_slice(const Operands& operands) {
  return slice_by_sizes(operands[0], to_ints(operands[1]), to_ints(operands[2]));
}

// One entry of a strided slice, which is one index expression in NumPy.
struct SliceEntry {
  int64_t begin;
  int64_t end;
  int64_t stride;
  bool is_ellipsis;
  bool is_new_axis;
  bool is_index;
};

std::vector<SliceEntry> read_slice_entries(const Operands& operands) {
  const int64_t count = operands[1].count();
  if (count > kMaxRank) fail("has {} slice entries, but its masks have {} bits", count, kMaxRank);
  for (size_t index = 1; index <= 3; ++index) require_shape(operands[index], {count}, "each of begin, end and strides");
  const auto read_mask = [&](std::string_view name) { return operands.context.get_attribute<int64_t>(name); };
  const int64_t begin_mask = read_mask("begin_mask");
  const int64_t end_mask = read_mask("end_mask");
  const int64_t ellipsis_mask = read_mask("ellipsis_mask");
  const int64_t new_axis_mask = read_mask("new_axis_mask") & ~ellipsis_mask;
  const int64_t shrink_axis_mask = read_mask("shrink_axis_mask");
  const Shape begins = to_ints(operands[1]);
  const Shape ends = to_ints(operands[2]);
  const Shape strides = to_ints(operands[3]);
  std::vector<SliceEntry> entries;
  for (int64_t index = 0; index < count; ++index) {
    const auto is_set = [&](int64_t mask) { return (mask >> index & 1) != 0; };
    const int64_t open_end = strides[index] > 0 ? kMaxElements : -kMaxElements;
    entries.push_back({is_set(begin_mask) ? (strides[index] > 0 ? 0 : -1) : begins[index],
                       is_set(end_mask) ? open_end : std::clamp(ends[index], -kMaxElements, kMaxElements),
                       strides[index], is_set(ellipsis_mask), is_set(new_axis_mask), is_set(shrink_axis_mask)});
  }
  return entries;
}

Tensor compute_strided_slice(const Operands& operands) {
  const std::vector<SliceEntry> entries = read_slice_entries(operands);
  const bool is_end_relative = operands.context.get_bool_attribute("offset");
  Tensor x = operands[0];
  int64_t axis = 0;
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    if (entry->is_ellipsis) {
      const auto consumes_axis = [](const SliceEntry& later_entry) { return !later_entry.is_new_axis; };
      axis = std::max<int64_t>(axis, x.rank() - std::count_if(entry + 1, entries.end(), consumes_axis));
    } else if (entry->is_new_axis) {
      x = unsqueeze(x, axis++);
    } else {
      const int64_t start = std::min(entry->begin < 0 ? entry->begin + x.size(axis) : entry->begin, kMaxElements);
      const int64_t stop = is_end_relative ? std::max<int64_t>(start, 0) + entry->end : entry->end;
      x = entry->is_index ? select(x, axis, start) : slice(x, axis++, entry->begin, stop, entry->stride);
    }
  }
  return x;
}

// The start is clamped so that the update fits.
Tensor compute_slice_update(const Operands& operands) {
  const Tensor& update = operands[1];
  const Shape starts = validate_one_per_axis(to_ints(operands[2]), operands[0], "the start indices");
  require_rank(update, operands[0].rank(), "the update");
  Tensor result = copy_tensor(operands[0]);
  Tensor destination = result;
  for (int axis = 0; axis < result.rank(); ++axis) {
    const int64_t start = std::max<int64_t>(std::min(starts[axis], result.size(axis) - update.size(axis)), 0);
    destination = destination.slice(axis, start, update.size(axis));
  }
  copy_into(destination, update);
  return result;
}

Tensor compute_reverse(const Operands& operands) {
  Tensor x = operands[0];
  for (const int64_t axis : normalise_axes(to_ints(operands[1]), x.rank())) x = flip(x, axis);
  return x;
}

Tensor require_non_negative(const Tensor& indices) {
  if (const int64_t index = indices.count() == 0 ? 0 : to_int(reduce_all(Reduction::minimum, indices)); index < 0)
    fail<Unsupported>("index {} is out of bounds in LiteRT; add the size of the axis to negative indices", index);
  return indices;
}

Tensor compute_gather(const Operands& operands) {
  const int axis = normalise_axis(operands.context.get_attribute<int64_t>("axis"), operands[0].rank());
  const auto batch_axis_count = operands.context.get_attribute<int64_t>("batch_dims");
  return gather_in_batches(operands[0], require_non_negative(operands[1]), axis,
                           batch_axis_count < 0 ? batch_axis_count + operands[1].rank() : batch_axis_count);
}

Tensor compute_embedding_lookup(const Operands& operands) {
  return gather(operands[0], require_non_negative(operands[1]), 0);
}

Tensor compute_gather_nd(const Operands& operands) {
  return gather_slices(operands[0], require_non_negative(operands[1]), 0);
}

Tensor compute_scatter_nd(const Operands& operands) {
  return scatter_slices(full(to_ints(operands[2]), 0, operands[1].type()), require_non_negative(operands[0]),
                        operands[1], ScatterReduction::add);
}

Tensor compute_nonzero_coordinates(const Operands& operands) { return nonzero(operands[0]).swap_axes(0, 1); }

// A negative index selects no position.
Tensor compute_one_hot(const Operands& operands) {
  const Tensor depth = reshape(operands[1], {});
  const Tensor indices = where(apply(BinaryOp::less, operands[0], Tensor::scalar(0)), depth, operands[0]);
  return where(one_hot(indices, to_int(depth), operands.context.get_attribute<int64_t>("axis")),
               reshape(operands[2], {}), reshape(operands[3], {}));
}

constexpr OperatorDefinition kIndexingOperators[] = {
    define_operator<compute_slice, kKeepsLevels>(65, "SLICE", kDataMovement),
    define_operator<compute_strided_slice, kKeepsLevels>(45, "STRIDED_SLICE", kDataMovement,
                                                         OptionsType::strided_slice),
    define_operator<compute_slice_update, kKeepsLevels>(151, "DYNAMIC_UPDATE_SLICE", kDataMovement),
    define_operator<compute_reverse, kKeepsLevels>(105, "REVERSE_V2", kDataMovement),
    define_operator<compute_gather, kKeepsLevels>(36, "GATHER", kDataMovement | kGather, OptionsType::gather),
    define_operator<compute_embedding_lookup, kKeepsLevels>(7, "EMBEDDING_LOOKUP", kDataMovement | kGather,
                                                            OptionsType::none, 1),
    define_operator<compute_gather_nd, kKeepsLevels>(107, "GATHER_ND", kDataMovement),
    define_operator<compute_scatter_nd, kIgnoresQuantisation>(122, "SCATTER_ND"),
    define_operator<compute_nonzero_coordinates, kIgnoresQuantisation>(109, "WHERE", kDiscontinuous),
    define_operator<compute_one_hot, kIgnoresQuantisation>(85, "ONE_HOT", kDiscontinuous, OptionsType::one_hot),
};

}  // namespace

std::span<const OperatorDefinition> get_indexing_operators() { return kIndexingOperators; }

}  // namespace tensorblame::tflite
