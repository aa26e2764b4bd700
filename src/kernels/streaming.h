#pragma once

#include <functional>
#include <initializer_list>
#include <span>
#include <vector>

#include "tensor/tensor.h"

// Streamed tensors: results that are far larger than their operands, such as the attention scores of a long sequence.
// They are recomputed one block of rows at a time whenever they are read. Elementwise kernels, rounding, softmax and
// reductions along the last axis, `matmul` and the comparisons read them in this way. Any other kernel expands a
// streamed tensor permanently, as it does any deferred tensor.
//
// A row extends along the last axis, and rows are numbered across all other axes. A block lies within one matrix.
namespace tensorblame {

// A result with at most this many elements, 512 MiB in float64, is never streamed.
inline constexpr int64_t kMaxMaterialisedElementCount = int64_t{1} << 26;

// Returns a block as [row_count, row length].
using RowFunction = std::function<Tensor(int64_t first_row, int64_t row_count)>;

// Returns whether `buffer` belongs to a streamed tensor, even if it has been expanded since.
bool is_stream_buffer(const Buffer& buffer);
// Returns whether `x` is unexpanded, and is a view of a streamed tensor that can be read by rows.
bool is_streamed(const Tensor& x);
// Returns whether a result of `shape` is large enough to be streamed, and has matrices that suit blocks.
bool is_streamable_shape(const Shape& shape);

// Returns a block of any tensor of rank 2 or more.
Tensor read_rows(const Tensor& x, int64_t first_row, int64_t row_count);
// Calls `visit(first_row, row_count)` for each block of a tensor of `shape`, in order.
void visit_row_blocks(const Shape& shape, const std::function<void(int64_t, int64_t)>& visit);

// Returns a streamed tensor. `evaluation_count` is the number of kernels that `compute_rows` runs, directly or not.
Tensor stream_rows(const Shape& shape, RowFunction compute_rows, int evaluation_count = 1);
// Concatenates `compute_rows` over the blocks of `source_shape`. The result has the row length of the blocks.
Tensor collect_rows(const Shape& source_shape, const RowFunction& compute_rows);

// Returns whether a function of the broadcast `operands` should be computed by `stream_function`.
bool should_stream(std::initializer_list<const Tensor*> operands);
// Streams `function` of corresponding blocks of the broadcast `operands`. Each row must depend only on that row.
Tensor stream_function(std::vector<Tensor> operands, std::function<Tensor(std::span<const Tensor>)> function);

}  // namespace tensorblame
