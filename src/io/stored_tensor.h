#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace tensorblame {

// What the elements of a stored array are. An archive may hold other kinds beside the real tensors that a command uses.
enum class ElementKind : uint8_t {
  real,
  complex,  // the tensor has an additional last axis, with the real and the imaginary part
  text,     // the tensor is null
  opaque,   // objects, records or dates; the tensor is null
};

struct StoredTensor {
  std::string name;  // the file's stem if the tensor is unnamed
  Tensor tensor;
  std::string file;
  // Index into the model's inputs or outputs, if the name encodes one: arr_0, input_0.pb, output.0.bin.
  std::optional<size_t> index;
  bool is_raw = false;  // `tensor` holds untyped bytes until `interpret_raw_bytes` is called
  ElementKind element_kind = ElementKind::real;
  std::string type_error;  // unless `element_kind` is real: the message for a command that requires the tensor
};

using StoredSample = std::vector<StoredTensor>;

}  // namespace tensorblame
