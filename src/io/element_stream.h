#pragma once

#include <cstdint>
#include <string_view>

#include "tensor/tensor.h"

namespace tensorblame {

class FileWriter;

// Returns the size in bytes of `tensor` when it is encoded as `type`.
inline size_t get_encoded_size(const Tensor& tensor, DType type) {
  return static_cast<size_t>(tensor.count() * get_dtype_info(type).bits + 7) / 8;
}
inline size_t get_encoded_size(const Tensor& tensor) { return get_encoded_size(tensor, tensor.type()); }

// Yields a tensor's elements encoded as `type`, in row-major order, in cache-sized chunks.
class ElementStream {
 public:
  ElementStream(const Tensor& tensor, DType type);

  // Returns the next chunk, or an empty view at the end. The view is valid until the next call.
  std::string_view next();

 private:
  Tensor flat_tensor_;
  DType type_;
  Tensor chunk_;
  int64_t next_index_ = 0;
};

// Writes the elements of `tensor`, encoded as `type`, in row-major order.
void write_encoded_elements(FileWriter& file, const Tensor& tensor, DType type);

}  // namespace tensorblame
