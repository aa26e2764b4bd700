#include "kernels/elementwise.h"

#include <cmath>

#include "kernels/convert.h"
#include "kernels/integers.h"
#include "kernels/reader.h"
#include "kernels/reduce.h"
#include "kernels/simd/map.h"
#include "kernels/streaming.h"

namespace tensorblame {
namespace {

// A tensor to be read as T, broadcast to the result's shape.
template <class T>
class Operand {
 public:
  Operand(const Tensor& tensor, const Shape& shape)
      : tensor_(tensor), broadcast_tensor_(tensor.shape() == shape ? Tensor() : tensor.broadcast_to(shape)) {
    tensor.buffer()->data();  // inside a parallel loop, one thread would expand a deferred tensor while the others wait
  }

  Reader<T> make_reader(int64_t end) const { return {broadcast_tensor_ ? broadcast_tensor_ : tensor_, end}; }

 private:
  const Tensor& tensor_;
  Tensor broadcast_tensor_;
};

// Calls `kernel(operand blocks..., count, result block)` for every block of the result.
template <class Out, class Kernel, class... In>
Tensor map_blocks(DType type, const Shape& shape, Kernel kernel, const Operand<In>&... operands) {
  Tensor result = allocate_as<Out>(type, shape);
  parallel_for_blocks(result.count(), [&](int64_t begin, int64_t end) {
    const auto process_blocks = [&](Reader<In>&&... readers) {
      for_each_block(begin, end, [&](int64_t first, int64_t count) {
        kernel(readers.view(first, count)..., count, result.mutable_data<Out>() + first);
      });
    };
    process_blocks(operands.make_reader(end)...);
  });
  return result;
}

template <class Kernel>
Tensor map_floats(DType type, const Tensor& x, Kernel kernel) {
  return map_blocks<double>(type, x.shape(), kernel, Operand<double>(x, x.shape()));
}

template <class In, class Out, class Kernel>
Tensor map_pairs(DType type, const Tensor& a, const Tensor& b, Kernel kernel) {
  const Shape shape = broadcast_shapes(a.shape(), b.shape());
  return map_blocks<Out>(type, shape, kernel, Operand<In>(a, shape), Operand<In>(b, shape));
}

template <class T, class Kernel>
Tensor map_conditional(const Tensor& condition, const Tensor& if_true, const Tensor& if_false, Kernel kernel) {
  const Shape shape = broadcast_shapes(condition.shape(), broadcast_shapes(if_true.shape(), if_false.shape()));
  if (condition.count() > 0 && StridedLayout(condition).is_constant()) {
    const Tensor selected_branch =
        (to_int(condition.as_strided({}, {}, condition.offset())) != 0 ? if_true : if_false).broadcast_to(shape);
    return (std::is_integral_v<T> ? as_ints(selected_branch) : as_floats(selected_branch)).with_type(if_true.type());
  }
  return map_blocks<T>(if_true.type(), shape, kernel, Operand<int64_t>(condition, shape), Operand<T>(if_true, shape),
                       Operand<T>(if_false, shape));
}

Tensor apply_to_floats(UnaryOp function, const Tensor& x) {
  if (should_stream({&x}))
    return stream_function({x}, [=](auto blocks) { return apply_to_floats(function, blocks[0]); });
  return map_floats(x.type(), x, [=](auto... block) { simd::apply(function, block...); });
}

Tensor apply_unary_to_ints(UnaryOp function, const Tensor& x) {
  const auto make_constant = [&](double value) { return Tensor::scalar(value, x.type()); };
  switch (function) {
    case UnaryOp::negate:
      return make_constant(0) - x;
    case UnaryOp::abs:
      return x.type() == DType::u64 ? as_ints(x) : apply(BinaryOp::maximum, x, -x);
    case UnaryOp::floor:
    case UnaryOp::ceil:
    case UnaryOp::round_even:
    case UnaryOp::truncate:
      return as_ints(x);
    default:
      return as_ints(apply_to_floats(function, x));
  }
}

// Exported models test every attention matrix for NaN. Usually the matrix has no NaN, and a constant mask lets `where`
// skip its elementwise pass.
Tensor find_nans(const Tensor& x) {
  if (!std::isnan(to_float(reduce_all(Reduction::maximum, x))))
    return Tensor::scalar(0, DType::boolean).broadcast_to(x.shape());
  return apply(UnaryOp::logical_not, apply(BinaryOp::equal, x, x));
}

}  // namespace

Tensor apply(UnaryOp function, const Tensor& x) {
  switch (function) {
    case UnaryOp::is_nan:
      return find_nans(x);
    case UnaryOp::is_infinite:
      return apply(BinaryOp::equal, apply(UnaryOp::abs, x), Tensor::scalar(INFINITY));
    case UnaryOp::logical_not:
      return apply(BinaryOp::equal, x, Tensor::scalar(0, DType::i64));
    case UnaryOp::bitwise_not: {
      const DTypeInfo& type = get_dtype_info(x.type());
      const double all_ones = type.lowest == 0 && type.bits < 64 ? type.highest : -1;
      return apply(BinaryOp::bitwise_xor, x, Tensor::scalar(all_ones, DType::i64));
    }
    default:
      return is_integer_tensor(x) ? apply_unary_to_ints(function, x) : apply_to_floats(function, x);
  }
}

Tensor apply(BinaryOp function, const Tensor& a, const Tensor& b) {
  if (should_stream({&a, &b}))
    return stream_function({a, b}, [=](auto blocks) { return apply(function, blocks[0], blocks[1]); });
  const bool is_predicate = function >= BinaryOp::equal && function <= BinaryOp::logical_xor;
  const bool is_bitwise = function >= BinaryOp::bitwise_and;
  const DType arithmetic_type = !is_float(a.type()) && is_float(b.type()) ? b.type() : a.type();
  const DType type = is_predicate ? DType::boolean : arithmetic_type;
  if (is_bitwise || (is_integer_tensor(a) && is_integer_tensor(b))) {
    return map_pairs<int64_t, int64_t>(type, a, b, [&](auto* u, auto* v, int64_t count, int64_t* out) {
      apply_to_ints(function, u, v, count, arithmetic_type == DType::u64, out);
    });
  }
  if (is_predicate)
    return map_pairs<double, int64_t>(type, a, b, [=](auto... block) { simd::apply_predicate(function, block...); });
  if (function == BinaryOp::power && b.count() == 1 && b.rank() <= a.rank()) {
    const double exponent = to_float(b);
    return map_floats(type, a, [=](auto* x, int64_t count, double* out) { simd::power(x, exponent, count, out); });
  }
  return map_pairs<double, double>(type, a, b, [=](auto... block) { simd::apply(function, block...); });
}

Tensor where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  if (should_stream({&condition, &if_true, &if_false}))
    return stream_function({condition, if_true, if_false},
                           [](auto blocks) { return where(blocks[0], blocks[1], blocks[2]); });
  if (!is_integer_tensor(if_true) || !is_integer_tensor(if_false)) {
    return map_conditional<double>(condition, if_true, if_false, simd::select);
  }
  return map_conditional<int64_t>(condition, if_true, if_false,
                                  [](auto* mask, auto* a, auto* b, int64_t count, auto* out) {
                                    for (int64_t i = 0; i < count; ++i) out[i] = mask[i] != 0 ? a[i] : b[i];
                                  });
}

Tensor clamp(const Tensor& x, double low, double high, double scale, double shift) {
  if (should_stream({&x}))
    return stream_function({x}, [=](auto blocks) { return clamp(blocks[0], low, high, scale, shift); });
  const simd::ClampOptions options{low, high, scale, shift};
  return map_floats(x.type(), x,
                    [&](auto* values, int64_t count, double* out) { simd::clamp(values, options, count, out); });
}

}  // namespace tensorblame
