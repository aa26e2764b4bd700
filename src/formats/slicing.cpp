#include "formats/slicing.h"

#include <vector>

#include "kernels/indexing.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame {

Shape validate_one_per_axis(Shape values, const Tensor& x, std::string_view name) {
  if (std::ssize(values) != x.rank()) fail("{} must have {} elements, got {}", name, x.rank(), to_string(values));
  return values;
}

Tensor slice_by_sizes(Tensor x, const Shape& begins, const Shape& sizes) {
  validate_one_per_axis(begins, x, "begin");
  validate_one_per_axis(sizes, x, "size");
  for (int axis = 0; axis < x.rank(); ++axis) {
    x = slice(x, axis, begins[axis], x.size(axis), 1);
    if (sizes[axis] < -1) fail("size[{}] must be at least -1, got {}", axis, sizes[axis]);
    if (sizes[axis] != -1) x = x.slice(axis, 0, sizes[axis]);
  }
  return x;
}

Tensor gather_in_batches(const Tensor& x, const Tensor& indices, int64_t axis, int64_t batch_axis_count) {
  if (batch_axis_count == 0) return gather(x, indices, axis);
  if (batch_axis_count < 0 || batch_axis_count > axis || indices.size(0) != x.size(0)) {
    fail("indices shape {} is incompatible with input shape {} for batch_dims={}", to_string(indices.shape()),
         to_string(x.shape()), batch_axis_count);
  }
  if (x.count() == 0 || indices.count() == 0) fail<Unsupported>("batch axes of an empty tensor are not supported");
  std::vector<Tensor> batch_results(x.size(0));
  for (int64_t batch_index = 0; batch_index < x.size(0); ++batch_index) {
    batch_results[batch_index] =
        gather_in_batches(select(x, 0, batch_index), select(indices, 0, batch_index), axis - 1, batch_axis_count - 1);
  }
  return stack(batch_results, 0);
}

}  // namespace tensorblame
