#include "kernels/matmul.h"

#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/elementwise.h"
#include "kernels/gemm.h"
#include "kernels/reduce.h"
#include "kernels/streaming.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

Shape make_matrix_batch_shape(Shape batch, int64_t row_count, int64_t column_count) {
  batch.insert(batch.end(), {row_count, column_count});
  return batch;
}

Shape get_batch_shape(const Tensor& matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

// The right operand is packed by rows, which transposes a matrix that is stored by columns. For a left operand with few
// rows that would be most of the cost, so the transposed product is computed instead. The sums have the same order.
Tensor multiply_matrices(const Tensor& a, const Tensor& b, const Tensor& bias, Accumulator accumulator) {
  constexpr int64_t kMaxSwappedRowCount = 192;  // one panel
  const int64_t row_count = a.size(-2);
  const bool is_swapped = row_count > kMaxGemvRowCount && row_count <= kMaxSwappedRowCount &&
                          4 * row_count <= std::min(b.size(-2), b.size(-1)) && b.strides()[b.rank() - 2] == 1;
  if (!is_swapped) return run_gemm(a, TensorPanelSource(b), b.size(-1), bias, accumulator);
  const auto transpose = [](const Tensor& x) { return x ? x.swap_axes(-2, -1) : x; };
  return as_floats(
      transpose(run_gemm(transpose(b), TensorPanelSource(transpose(a)), row_count, transpose(bias), accumulator)));
}

// Returns an empty tensor unless `a` or the product is streamed.
Tensor multiply_by_row_blocks(const Tensor& a, const Tensor& b, const Tensor& bias, Accumulator accumulator) {
  constexpr int64_t kMaxStreamedDepth = 256;  // the largest attention head; each read of an element repeats its sum
  const int64_t depth = a.size(-1);
  const bool is_expanding = depth > 0 && depth <= kMaxStreamedDepth && 8 * depth <= std::min(a.size(-2), b.size(-1));
  if (!is_expanding && !is_streamed(a)) return {};
  const Shape shape = make_matrix_batch_shape(get_batch_shape(a), a.size(-2), b.size(-1));
  if (!is_streamed(a) && !is_streamable_shape(shape)) return {};
  b.buffer()->data();  // every block reads a whole matrix of `b`
  const auto multiply_rows = [=](int64_t first_row, int64_t row_count) {
    // Padding gives every block the same order of summation, so an element does not depend on the range that is read.
    const auto read_padded_rows = [&](const Tensor& x) {
      const Tensor rows = read_rows(x, first_row, row_count);
      return row_count > kMaxGemvRowCount ? rows : crop_or_pad(rows, 0, kMaxGemvRowCount + 1);
    };
    return multiply_matrices(read_padded_rows(a), read_rows(b, first_row / a.size(-2) * depth, depth),
                             bias ? read_padded_rows(bias) : bias, accumulator)
        .slice(0, 0, row_count);
  };
  return is_streamed(a) ? collect_rows(a.shape(), multiply_rows) : stream_rows(shape, multiply_rows);
}

// The operands have the same batch axes, and `bias` is empty or has the result's shape.
Tensor multiply_floats(const Tensor& a, const Tensor& b, const Tensor& bias, Accumulator accumulator) {
  if (Tensor product = multiply_by_row_blocks(a, b, bias, accumulator)) return product;
  const int64_t column_count = b.size(-1);
  // If all batches share one right operand, stacking the batches widens that operand only once.
  if (a.rank() > 2 && a.count() > 0 && b.count() > 0) {
    const Tensor shared_matrix =
        b.as_strided({b.size(-2), column_count}, {b.strides().end() - 2, b.strides().end()}, b.offset());
    const int64_t row_count = a.count() / a.size(-1);
    const Tensor stacked_rows = a.view_as({row_count, a.size(-1)});
    const Tensor stacked_bias = bias ? bias.view_as({row_count, column_count}) : Tensor();
    const bool is_shared = StridedLayout(b.slice(-1, 0, 1).slice(-2, 0, 1)).is_constant();
    if (is_shared && stacked_rows && (!bias || stacked_bias))
      return multiply_matrices(stacked_rows, shared_matrix, stacked_bias, accumulator);
  }
  return multiply_matrices(a, b, bias, accumulator);
}

double get_magnitude_bound(const Tensor& ints) {
  const DTypeInfo& storage = get_dtype_info(ints.storage());
  if (storage.bits <= 16) return std::max(-storage.lowest, storage.highest);
  return std::max(-to_float(reduce_all(Reduction::minimum, ints)), to_float(reduce_all(Reduction::maximum, ints)));
}

// For integers too large to multiply exactly in float64.
Tensor multiply_large_ints(const Tensor& a, const Tensor& b) {
  const Tensor lhs = as_ints(a);
  const Tensor rhs = as_ints(b);
  const int64_t row_count = a.size(-2);
  const int64_t depth = a.size(-1);
  const int64_t column_count = b.size(-1);
  Tensor result = Tensor::allocate(DType::i64, make_matrix_batch_shape(get_batch_shape(a), row_count, column_count));
  parallel_for(result.count() / column_count, kGrainSize / (depth * column_count), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      uint64_t* sums = result.mutable_data<uint64_t>() + row * column_count;  // unsigned arithmetic wraps
      std::fill_n(sums, column_count, 0);
      for (int64_t k = 0; k < depth; ++k) {
        const uint64_t factor = lhs.data<uint64_t>()[row * depth + k];
        const uint64_t* terms = rhs.data<uint64_t>() + (row / row_count * depth + k) * column_count;
        for (int64_t column = 0; column < column_count; ++column) sums[column] += factor * terms[column];
      }
    }
  });
  return result;
}

Tensor multiply_ints(const Tensor& a, const Tensor& b) {
  const bool is_exact = a.count() == 0 || b.count() == 0 ||
                        get_magnitude_bound(a) * get_magnitude_bound(b) * static_cast<double>(a.size(-1)) < 0x1p53;
  if (!is_exact) return multiply_large_ints(a, b);
  return as_ints(multiply_floats(a, b, {}, Accumulator::f64));
}

// Returns the slice of `bias` for result channels [first, first + count).
Tensor slice_panel_bias(const Tensor& bias, int axis, int64_t first, int64_t count, int64_t channel_count) {
  if (!bias || bias.rank() < -axis || bias.size(axis) == 1) return bias;
  if (bias.size(axis) != channel_count)
    fail("bias shape {} does not match the channel count {}", to_string(bias.shape()), channel_count);
  return bias.slice(axis, first, count);
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, Accumulator accumulator, const Tensor& bias) {
  if (a.rank() == 0 || b.rank() == 0 || a.size(-1) != b.size(b.rank() == 1 ? 0 : -2)) {
    fail("the shapes {} and {} cannot be multiplied as matrices", to_string(a.shape()), to_string(b.shape()));
  }
  const int64_t depth = a.size(-1);
  if (b.rank() == 2 && is_expandable_by_panels(b, -1)) {
    return compute_by_panels(b, -1, a.count() / depth, -1, [&](const Tensor& panel, int64_t first) {
      return matmul(a, panel, accumulator, slice_panel_bias(bias, -1, first, panel.size(-1), b.size(-1)));
    });
  }
  if (a.rank() == 2 && b.rank() >= 2 && !is_streamed(a) && is_expandable_by_panels(a, -2)) {
    return compute_by_panels(a, -2, b.count() / depth, -2, [&](const Tensor& panel, int64_t first) {
      return matmul(panel, b, accumulator, slice_panel_bias(bias, -2, first, panel.size(-2), a.size(-2)));
    });
  }
  Tensor lhs = a.rank() == 1 ? a.view_as({1, depth}) : a;
  Tensor rhs = b.rank() == 1 ? b.view_as({depth, 1}) : b;
  const int64_t row_count = lhs.size(-2);
  const int64_t column_count = rhs.size(-1);
  const Shape batch = broadcast_shapes(get_batch_shape(lhs), get_batch_shape(rhs));
  lhs = lhs.broadcast_to(make_matrix_batch_shape(batch, row_count, depth));
  rhs = rhs.broadcast_to(make_matrix_batch_shape(batch, depth, column_count));

  Shape shape = batch;
  if (a.rank() > 1) shape.push_back(row_count);
  if (b.rank() > 1) shape.push_back(column_count);
  const Tensor addend =
      bias ? bias.broadcast_to(shape).view_as(make_matrix_batch_shape(batch, row_count, column_count)) : Tensor();
  if (!is_integer_tensor(a) || !is_integer_tensor(b)) {
    return multiply_floats(lhs, rhs, addend, accumulator).view_as(shape).with_type(a.type());
  }
  const Tensor product = multiply_ints(lhs, rhs).view_as(shape).with_type(a.type());
  return bias ? product + bias : product;
}

}  // namespace tensorblame
