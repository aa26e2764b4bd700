#pragma once

#include <memory>
#include <string>

#include "io/stored_tensor.h"

// NumPy's .npy format. Errors omit the file name, which the caller adds.
namespace tensorblame {

// Returns an unnamed view of `file`, or a copy if the data is big-endian.
StoredTensor read_npy(const std::shared_ptr<Buffer>& file);

// Returns the NumPy type in which `type` is stored.
DType to_npy_type(DType type);
// Returns the bytes that precede the row-major elements.
std::string format_npy_header(DType type, const Shape& shape);

}  // namespace tensorblame
