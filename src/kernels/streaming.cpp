#include "kernels/streaming.h"

#include <algorithm>
#include <utility>

#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/reader.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame {
namespace {

constexpr int64_t kStreamBlockElementCount = int64_t{1} << 19;
// With fewer rows, a matrix multiplication spends most of its time on packing its right operand.
constexpr int64_t kMinStreamBlockRowCount = 48;
// An operand that is read twice is evaluated twice, so the cost of a chain could otherwise grow exponentially.
constexpr int kMaxStreamEvaluationCount = 64;

bool has_large_matrices(const Shape& shape) {
  return shape.size() >= 2 && shape.back() <= kStreamBlockElementCount &&
         shape.back() * shape[shape.size() - 2] >= kGrainSize;
}

// Visits the blocks of the rows [first_row, end_row).
void visit_row_range(const Shape& shape, int64_t first_row, int64_t end_row,
                     const std::function<void(int64_t, int64_t)>& visit) {
  const int64_t matrix_row_count = shape[shape.size() - 2];
  const int64_t block_row_count = std::max(kStreamBlockElementCount / shape.back(), kMinStreamBlockRowCount);
  for (int64_t row = first_row; row < end_row;) {
    const int64_t row_count = std::min({block_row_count, end_row - row, matrix_row_count - row % matrix_row_count});
    visit(row, row_count);
    row += row_count;
  }
}

// The Buffer::Expander of a streamed tensor.
struct RowStream {
  void operator()(size_t offset, std::span<std::byte> out) const {
    is_float(storage) ? write_range<double>(offset, out) : write_range<int64_t>(offset, out);
  }

  template <class T>
  void write_range(size_t offset, std::span<std::byte> out) const {
    const std::span elements(reinterpret_cast<T*>(out.data()), out.size() / sizeof(T));
    const auto first = static_cast<int64_t>(offset / sizeof(T));
    const int64_t end = first + std::ssize(elements);
    const int64_t length = shape.back();
    visit_row_range(shape, first / length, ceil_divide(end, length), [&](int64_t first_row, int64_t row_count) {
      const int64_t from = std::max(first, first_row * length);
      const int64_t to = std::min(end, (first_row + row_count) * length);
      read_elements(compute_rows(first_row, row_count), from - first_row * length,
                    elements.subspan(from - first, to - from));
    });
  }

  Shape shape;
  DType storage;
  RowFunction compute_rows;
  int evaluation_count;
};

int count_evaluations(const Tensor& x) {
  return is_streamed(x) ? x.buffer()->get_expander<RowStream>()->evaluation_count : 0;
}

}  // namespace

bool is_stream_buffer(const Buffer& buffer) { return buffer.get_expander<RowStream>() != nullptr; }

bool is_streamed(const Tensor& x) {
  if (!is_unexpanded(x) || !is_stream_buffer(*x.buffer()) || x.count() == 0 || !has_large_matrices(x.shape()))
    return false;
  // A block is expanded from its first element to its last, which for a transposed view is most of the matrix.
  const int64_t row_stride = x.strides()[x.rank() - 2];
  return x.strides().back() == 1 && row_stride >= 0 && row_stride <= 2 * x.size(-1);
}

bool is_streamable_shape(const Shape& shape) {
  return get_element_count(shape) > kMaxMaterialisedElementCount && has_large_matrices(shape);
}

Tensor read_rows(const Tensor& x, int64_t first_row, int64_t row_count) {
  Tensor block = x.as_strided({row_count, x.size(-1)}, {x.strides().end() - 2, x.strides().end()},
                              StridedLayout(x).get_offset(first_row * x.size(-1)));
  if (!is_streamed(x)) return block;
  // A block of the stream itself needs no copy.
  const RowStream& stream = *x.buffer()->get_expander<RowStream>();
  const int64_t length = stream.shape.back();
  const int64_t matrix_row_count = stream.shape[stream.shape.size() - 2];
  const int64_t stream_row = block.offset() / length;
  const bool is_stream_block = block.is_row_major() && block.size(1) == length && block.offset() % length == 0 &&
                               stream_row % matrix_row_count + row_count <= matrix_row_count;
  return is_stream_block ? stream.compute_rows(stream_row, row_count).with_type(x.type()) : expand_view(block);
}

void visit_row_blocks(const Shape& shape, const std::function<void(int64_t, int64_t)>& visit) {
  visit_row_range(shape, 0, get_element_count(shape) / shape.back(), visit);
}

Tensor stream_rows(const Shape& shape, RowFunction compute_rows, int evaluation_count) {
  const Tensor first_row = compute_rows(0, 1);
  const DType storage = is_float(first_row.storage()) ? DType::f64 : DType::i64;
  auto buffer = Buffer::make_deferred(get_element_count(shape) * sizeof(double),
                                      RowStream{shape, storage, std::move(compute_rows), evaluation_count});
  return Tensor(storage, shape, std::move(buffer)).with_type(first_row.type());
}

Tensor collect_rows(const Shape& source_shape, const RowFunction& compute_rows) {
  Tensor result;
  visit_row_blocks(source_shape, [&](int64_t first_row, int64_t row_count) {
    const Tensor block = compute_rows(first_row, row_count);
    if (!result) {
      Shape shape = source_shape;
      shape.back() = block.size(-1);
      result = allocate_like(block, std::move(shape));
    }
    copy_into(read_rows(result, first_row, row_count), block);
  });
  return result;
}

bool should_stream(std::initializer_list<const Tensor*> operands) {
  double max_count = 1;
  for (const Tensor* operand : operands) max_count *= static_cast<double>(operand->count());
  if (max_count <= kMaxMaterialisedElementCount) return false;
  Shape shape;
  int evaluation_count = 0;
  size_t stored_byte_count = 0;
  for (const Tensor* operand : operands) {
    shape = broadcast_shapes(shape, operand->shape());
    evaluation_count += count_evaluations(*operand);
    stored_byte_count += operand->buffer()->size();
  }
  if (!is_streamable_shape(shape)) return false;
  // Without a streamed operand, only a result of broadcasting is streamed. Even a 2-bit weight is stored in more bytes.
  return evaluation_count > 0 ? evaluation_count < kMaxStreamEvaluationCount
                              : std::cmp_less(stored_byte_count, get_element_count(shape) / 8);
}

Tensor stream_function(std::vector<Tensor> operands, std::function<Tensor(std::span<const Tensor>)> function) {
  Shape shape;
  int evaluation_count = 1;
  for (const Tensor& operand : operands) {
    shape = broadcast_shapes(shape, operand.shape());
    evaluation_count += count_evaluations(operand);
  }
  auto compute_rows = [shape, operands = std::move(operands), function = std::move(function)](int64_t first_row,
                                                                                              int64_t row_count) {
    std::vector<Tensor> blocks;
    blocks.reserve(operands.size());
    // Some kernels treat a scalar operand specially.
    for (const Tensor& operand : operands) {
      blocks.push_back(operand.count() == 1 ? operand.view_as({})
                                            : read_rows(operand.broadcast_to(shape), first_row, row_count));
    }
    return function(blocks);
  };
  return stream_rows(shape, std::move(compute_rows), evaluation_count);
}

}  // namespace tensorblame
