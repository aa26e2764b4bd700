#pragma once

#include "formats/ggml/recording.h"

// The positions of a recorded tensor's elements. All results count elements, and throw Unsupported for an unknown type.
namespace tensorblame::ggml {

// Returns the stride of each axis, or 0 for an axis of size 1.
Shape get_element_strides(const RecordedTensor& tensor);

// Returns the offset of the first element in the memory of `tensor.view_source`.
int64_t get_element_offset(const RecordedTensor& tensor);

// Returns the distance from the first element to the end of the last one.
int64_t get_element_extent(const RecordedTensor& tensor);

bool is_contiguous(const RecordedTensor& tensor);

// Returns the values in `tensor.data`, or zeros if that is null.
Tensor read_recorded_values(const RecordedTensor& tensor);

}  // namespace tensorblame::ggml
