#include "kernels/indexing.h"

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/elementwise.h"
#include "kernels/parallel.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

constexpr int64_t kGatherGrainSize = 1 << 15;

// Runs of `length` elements of a tensor in row-major order: run r starts at element r * length.
struct IndexedRuns {
  Tensor run_indices;
  int64_t length = 1;
  Shape shape;  // of the gathered result
};

Tensor normalise_indices(const Tensor& indices, int64_t size) {
  if (is_float(indices.type())) fail("indices must be integers, but are {}", get_dtype_name(indices.type()));
  Tensor result = Tensor::allocate(DType::i64, indices.shape());
  copy_into(result, indices);
  for (int64_t& index : std::span(result.mutable_data<int64_t>(), result.count())) {
    if (index < -size || index >= size) fail("index {} is out of bounds for an axis of size {}", index, size);
    if (index < 0) index += size;
  }
  return result;
}

IndexedRuns make_element_runs(const Tensor& x, const Tensor& indices, int64_t axis) {
  require_rank(indices, x.rank(), "the indices");
  const int axis_index = normalise_axis(axis, x.rank());
  const Shape strides = get_row_major_strides(x.shape());
  Tensor run_indices = normalise_indices(indices, x.size(axis_index)) * static_cast<double>(strides[axis_index]);
  for (int other_axis = 0; other_axis < x.rank() && indices.count() > 0; ++other_axis) {
    if (other_axis == axis_index) continue;
    if (indices.size(other_axis) > x.size(other_axis)) {
      fail("indices shape {} exceeds input shape {} on axis {}", to_string(indices.shape()), to_string(x.shape()),
           other_axis);
    }
    run_indices = run_indices + align_to_axis(iota(indices.size(other_axis)) * static_cast<double>(strides[other_axis]),
                                              other_axis, x.rank());
  }
  return {as_ints(run_indices), 1, indices.shape()};
}

IndexedRuns make_slice_runs(const Tensor& x, const Tensor& indices, int64_t batch_axis_count) {
  require_min_rank(indices, 1, "the indices");
  if (batch_axis_count < 0 || batch_axis_count >= indices.rank() || batch_axis_count + indices.size(-1) > x.rank() ||
      !std::equal(x.shape().begin(), x.shape().begin() + batch_axis_count, indices.shape().begin())) {
    fail("indices shape {} is incompatible with input shape {} and {} batch axes", to_string(indices.shape()),
         to_string(x.shape()), batch_axis_count);
  }
  const auto first = static_cast<int>(batch_axis_count);
  const int end = first + static_cast<int>(indices.size(-1));
  Shape shape(indices.shape().begin(), indices.shape().end() - 1);
  Shape batches(x.shape().begin(), x.shape().begin() + first);
  batches.resize(shape.size(), 1);
  Tensor run_indices = reshape(iota(get_element_count(batches)), batches).broadcast_to(shape);
  for (int axis = first; axis < end; ++axis) {
    run_indices = run_indices * static_cast<double>(x.size(axis)) +
                  normalise_indices(select(indices, -1, axis - first), x.size(axis));
  }
  shape.insert(shape.end(), x.shape().begin() + end, x.shape().end());
  return {as_ints(run_indices), count_elements_in_axes(x, end, x.rank()), shape};
}

// Returns a tensor of `shape` whose run i is run `get_run_index(i)` of `x`.
template <class IndexFunction>
Tensor gather_runs(const Tensor& x, const Shape& shape, int64_t length, const IndexFunction& get_run_index) {
  Tensor result = allocate_like(x, shape);
  if (result.count() == 0) return result;
  // One `read_elements` call per short run costs more than widening all of `x`, unless there are few runs.
  const Tensor wide_input = length < 32 && result.count() * 16 >= x.count() ? as_wide(x) : Tensor();
  dispatch_wide_type(x, [&]<class T>(T) {
    parallel_for(result.count() / length, kGatherGrainSize / length + 1, [&](int64_t begin, int64_t end) {
      for (int64_t run = begin; run < end; ++run) {
        T* out = result.mutable_data<T>() + run * length;
        if (wide_input) {
          std::copy_n(wide_input.data<T>() + get_run_index(run) * length, length, out);
        } else {
          read_elements(x, get_run_index(run) * length, std::span(out, length));
        }
      }
    });
  });
  return result;
}

Tensor gather_runs(const Tensor& x, const IndexedRuns& runs) {
  return gather_runs(x, runs.shape, runs.length,
                     [run_indices = runs.run_indices.data<int64_t>()](int64_t run) { return run_indices[run]; });
}

// Expands only the selected `rows` of `table`.
Tensor gather_unexpanded_rows(const Tensor& table, std::span<const int64_t> rows) {
  Shape shape = table.shape();
  shape.front() = std::ssize(rows);
  Tensor result = allocate_like(table, shape);
  parallel_for(std::ssize(rows), 8, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) copy_into(result.slice(0, row, 1), expand_rows(table, rows[row], 1));
  });
  return result;
}

template <class T>
T apply_scatter_update(T current, T update, ScatterReduction reduction) {
  // Unsigned arithmetic makes integer overflow wrap around.
  using WrappingAccumulator = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (reduction) {
    case ScatterReduction::add:
      return static_cast<T>(static_cast<WrappingAccumulator>(current) + static_cast<WrappingAccumulator>(update));
    case ScatterReduction::multiply:
      return static_cast<T>(static_cast<WrappingAccumulator>(current) * static_cast<WrappingAccumulator>(update));
    case ScatterReduction::minimum:
      return std::isnan(update) ? update : std::min(current, update);
    case ScatterReduction::maximum:
      return std::isnan(update) ? update : std::max(current, update);
    default:
      return update;
  }
}

Tensor scatter_runs(const Tensor& x, const IndexedRuns& runs, const Tensor& updates, ScatterReduction reduction) {
  require_shape(updates, runs.shape, "the updates");
  if (reduction == ScatterReduction::mean) {
    const Tensor sums = scatter_runs(x, runs, updates, ScatterReduction::add);
    const Tensor counts =
        scatter_runs(full(x.shape(), 1, DType::i64), runs, full(runs.shape, 1, DType::i64), ScatterReduction::add);
    return (is_float(sums.storage()) ? sums : sums - apply(BinaryOp::floor_modulo, sums, counts)) / counts;
  }
  Tensor result = copy_tensor(is_float(updates.storage()) && !is_float(x.storage()) ? as_floats(x) : x);
  const Tensor values = is_float(result.storage()) ? as_floats(updates) : as_ints(updates);
  dispatch_wide_type(result, [&]<class T>(T) {
    for (int64_t run = 0; run < runs.run_indices.count(); ++run) {
      T* out = result.mutable_data<T>() + runs.run_indices.data<int64_t>()[run] * runs.length;
      const T* in = values.data<T>() + run * runs.length;
      for (int64_t index = 0; index < runs.length; ++index)
        out[index] = apply_scatter_update(out[index], in[index], reduction);
    }
  });
  return result;
}

}  // namespace

Tensor gather(const Tensor& x, const Tensor& indices, int64_t axis) {
  const int axis_index = normalise_axis(axis, x.rank());
  const int64_t size = x.size(axis_index);
  const Tensor normalised_indices = normalise_indices(indices, size);
  const int64_t* index = normalised_indices.data<int64_t>();
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis_index), indices.shape().begin(), indices.shape().end());
  const int64_t count = normalised_indices.count();
  if (axis_index == 0 && is_expandable_by_panels(x, 0) && count < std::min(size, x.count() / 1024)) {
    return gather_unexpanded_rows(x, {index, static_cast<size_t>(count)}).view_as(shape);
  }
  if (indices.rank() == 0) return select(x, axis_index, *index);
  return gather_runs(x, shape, count_elements_in_axes(x, axis_index + 1, x.rank()),
                     [=](int64_t run) { return run / count * size + index[run % count]; });
}

Tensor gather_elements(const Tensor& x, const Tensor& indices, int64_t axis) {
  return gather_runs(x, make_element_runs(x, indices, axis));
}

Tensor gather_slices(const Tensor& x, const Tensor& indices, int64_t batch_axis_count) {
  return gather_runs(x, make_slice_runs(x, indices, batch_axis_count));
}

Tensor scatter_elements(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis,
                        ScatterReduction reduction) {
  return scatter_runs(x, make_element_runs(x, indices, axis), updates, reduction);
}

Tensor scatter_slices(const Tensor& x, const Tensor& indices, const Tensor& updates, ScatterReduction reduction) {
  return scatter_runs(x, make_slice_runs(x, indices, 0), updates, reduction);
}

Tensor nonzero(const Tensor& x) {
  const Tensor wide_input = as_floats(x);
  const std::span values(wide_input.data<double>(), wide_input.count());
  const int64_t count = x.count() - std::ranges::count(values, 0.0);
  Tensor result = Tensor::allocate(DType::i64, {x.rank(), count});
  const Shape strides = get_row_major_strides(x.shape());
  int64_t* column = result.mutable_data<int64_t>();
  for (int64_t flat_index = 0; flat_index < x.count(); ++flat_index) {
    if (values[flat_index] == 0) continue;
    for (int axis = 0; axis < x.rank(); ++axis) column[axis * count] = flat_index / strides[axis] % x.shape()[axis];
    ++column;
  }
  return result;
}

Tensor one_hot(const Tensor& indices, int64_t depth, int64_t axis) {
  const Tensor class_indices = unsqueeze(cast(indices, DType::i64), axis);
  const Tensor classes = align_to_axis(iota(depth), axis, class_indices.rank());
  return apply(BinaryOp::logical_or, apply(BinaryOp::equal, class_indices, classes),
               apply(BinaryOp::equal, class_indices, classes - static_cast<double>(depth)));
}

Tensor reverse_sequences(const Tensor& x, const Tensor& lengths, int64_t time_axis, int64_t batch_axis) {
  const Shape axes = normalise_axes(Shape{time_axis, batch_axis}, x.rank());
  require_shape(lengths, {x.size(batch_axis)}, "the lengths");
  Tensor result = copy_tensor(x);
  const std::vector<int64_t> sequence_lengths = to_ints(lengths);
  for (int64_t batch_index = 0; batch_index < lengths.count(); ++batch_index) {
    const auto slice_sequence = [&](const Tensor& tensor) {
      return tensor.slice(axes[1], batch_index, 1).slice(axes[0], 0, sequence_lengths[batch_index]);
    };
    copy_into(slice_sequence(result), flip(slice_sequence(x), axes[0]));
  }
  return result;
}

}  // namespace tensorblame
