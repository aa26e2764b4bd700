#include "api/arrays.h"

#include "kernels/statistics.h"
#include "support/fail.h"

namespace tensorblame::api {

DType parse_element_type(std::string_view name) {
  const std::optional<DType> type = find_dtype_by_name(name);
  if (!type || get_dtype_info(*type).bits < 8)
    fail("arrays of the type \"{}\" are not supported; convert the array to float32, float64 or int64", name);
  return *type;
}

Tensor make_tensor_view(const void* data, DType type, Shape shape, Shape strides, std::shared_ptr<const void> owner) {
  if (get_element_count(shape) == 0) return {type, std::move(shape), Buffer::allocate(0)};
  int64_t elements_before = 0;
  int64_t elements_after = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    (strides[axis] < 0 ? elements_before : elements_after) += (shape[axis] - 1) * std::abs(strides[axis]);
  const int64_t element_size = get_dtype_info(type).bits / 8;
  const int64_t count = elements_before + 1 + elements_after;
  const std::span bytes(static_cast<const std::byte*>(data) - elements_before * element_size, count * element_size);
  return Tensor(type, {count}, Buffer::borrow(bytes, std::move(owner)))
      .as_strided(std::move(shape), std::move(strides), elements_before);
}

Statistics compute_array_statistics(const Tensor& expected, const Tensor& actual, const Tolerance& tolerance) {
  if (expected.shape() != actual.shape())
    fail("expected and actual must have the same shape, got {} and {}", to_string(expected.shape()),
         to_string(actual.shape()));
  if (!(tolerance.rtol >= 0 && tolerance.atol >= 0))
    fail("rtol and atol must be non-negative, got {} and {}", tolerance.rtol, tolerance.atol);
  return compute_statistics(expected, actual, tolerance);
}

}  // namespace tensorblame::api
