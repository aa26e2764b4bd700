#include "kernels/determinant.h"

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"
#include "kernels/parallel.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"
#include "support/interrupt.h"

namespace tensorblame {
namespace {

double compute_determinant_in_place(double* matrix, int64_t size) {
  const auto get_row = [&](int64_t index) { return matrix + index * size; };
  double product = 1;
  for (int64_t diagonal_index = 0; diagonal_index < size; ++diagonal_index) {
    throw_if_interrupted();
    int64_t pivot = diagonal_index;
    for (int64_t row_index = diagonal_index + 1; row_index < size; ++row_index) {
      if (std::abs(get_row(row_index)[diagonal_index]) > std::abs(get_row(pivot)[diagonal_index]) ||
          std::isnan(get_row(row_index)[diagonal_index]))
        pivot = row_index;
    }
    if (pivot != diagonal_index) std::swap_ranges(get_row(diagonal_index), get_row(diagonal_index + 1), get_row(pivot));
    product *=
        pivot == diagonal_index ? get_row(diagonal_index)[diagonal_index] : -get_row(diagonal_index)[diagonal_index];
    if (get_row(diagonal_index)[diagonal_index] == 0) continue;
    for (int64_t row_index = diagonal_index + 1; row_index < size; ++row_index) {
      const double factor = get_row(row_index)[diagonal_index] / get_row(diagonal_index)[diagonal_index];
      for (int64_t column = diagonal_index + 1; column < size; ++column)
        get_row(row_index)[column] -= factor * get_row(diagonal_index)[column];
    }
  }
  return product;
}

}  // namespace

Tensor determinant(const Tensor& x) {
  require_min_rank(x, 2, "the input");
  const int64_t size = x.size(-1);
  if (x.size(-2) != size) fail("the matrices must be square, but the shape is {}", to_string(x.shape()));
  const Tensor matrices = copy_tensor(as_floats(x));
  Tensor result = allocate_like(matrices, Shape(x.shape().begin(), x.shape().end() - 2));
  parallel_for(result.count(), 16, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      result.mutable_data<double>()[index] =
          compute_determinant_in_place(matrices.mutable_data<double>() + index * size * size, size);
    }
  });
  return result;
}

}  // namespace tensorblame
