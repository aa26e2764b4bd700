#include "formats/ggml/memory_layout.h"

#include "formats/ggml/blocks.h"
#include "formats/ggml/operators.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame::ggml {
namespace {

int64_t to_element_count(int64_t byte_count, const RecordedTensor& tensor) {
  const ElementType& type = get_element_type(tensor.type_name);
  if (byte_count % type.block_byte_count != 0)
    fail<Unsupported>("a stride or an offset of {} bytes is not a whole number of {} blocks", byte_count, type.name);
  return byte_count / type.block_byte_count * type.block_size;
}

}  // namespace

Shape get_element_strides(const RecordedTensor& tensor) {
  const ElementType& type = get_element_type(tensor.type_name);
  Shape strides(kRank);
  for (int axis = 0; axis < kRank; ++axis) {
    if (tensor.shape[axis] > 1) strides[axis] = to_element_count(tensor.byte_strides[axis], tensor);
  }
  if (type.dtype) return strides;
  if (strides.back() != type.block_size) fail<Unsupported>("a transposed {} tensor is not supported", type.name);
  strides.back() = 1;
  return strides;
}

int64_t get_element_offset(const RecordedTensor& tensor) { return to_element_count(tensor.view_offset, tensor); }

int64_t get_element_extent(const RecordedTensor& tensor) {
  if (get_element_count(tensor.shape) == 0) return 0;
  const Shape strides = get_element_strides(tensor);
  int64_t extent = 1;
  for (int axis = 0; axis < kRank; ++axis) extent += get_element_count(Shape{tensor.shape[axis] - 1, strides[axis]});
  return extent;
}

bool is_contiguous(const RecordedTensor& tensor) {
  Shape row_major_strides = get_row_major_strides(tensor.shape);
  for (int axis = 0; axis < kRank; ++axis) row_major_strides[axis] *= tensor.shape[axis] > 1 ? 1 : 0;
  return get_element_strides(tensor) == row_major_strides;
}

Tensor read_recorded_values(const RecordedTensor& tensor) {
  const ElementType& type = get_element_type(tensor.type_name);
  if (!tensor.data) return remove_leading_unit_axes(full(tensor.shape, 0, type.dtype.value_or(DType::f32)));
  const int64_t extent = get_element_extent(tensor);
  if (get_element_count(tensor.shape) > extent) {
    fail("the elements of the tensor \"{}\" overlap (shape={}, byte strides={}); record the model again", tensor.name,
         to_string(tensor.shape), to_string(tensor.byte_strides));
  }
  const Tensor elements =
      type.dtype
          ? Tensor(*type.dtype, {extent}, tensor.data)
          : decode_blocks({DType::u8, {divide_evenly(extent, type.block_size) * type.block_byte_count}, tensor.data},
                          type);
  return remove_leading_unit_axes(elements.as_strided(tensor.shape, get_element_strides(tensor), 0));
}

}  // namespace tensorblame::ggml
