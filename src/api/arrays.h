#pragma once

#include <memory>

#include "tensor/tensor.h"
#include "tensorblame/statistics.h"

// Conversion of caller-owned arrays, shared by the C++ library and the Python module.
namespace tensorblame::api {

// Throws Error for an unknown `name`, and for sub-byte types, whose packing differs between libraries.
DType parse_element_type(std::string_view name);

// `data` points to the element at index zero. `strides` are in elements, and may be negative.
Tensor make_tensor_view(const void* data, DType type, Shape shape, Shape strides,
                        std::shared_ptr<const void> owner = {});

// Throws Error if the shapes differ or a tolerance is negative.
Statistics compute_array_statistics(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance);

}  // namespace tensorblame::api
