// Tensor creation and dtype conversion.
#include "formats/aten/ops/common.h"
#include "kernels/shape_inference.h"

namespace tensorblame::aten {
namespace {

Results run_to_dtype(Args& args) {
  return cast(args.get_first_tensor(),
              args.get_dtype("dtype", args.get_tensor(args.has_argument("other") ? "other" : "self").type()));
}

// Reinterprets the bytes of each row. In exact mode too, the input is first rounded to its type.
Results run_view_dtype(Args& args) {
  const Tensor x = args.get_first_tensor();
  const DType type = args.get_dtype("dtype", x.type());
  if (type == x.type()) return x;
  Shape shape = x.shape();
  const int source_bits = get_dtype_info(x.type()).bits;
  if (const int result_bits = get_dtype_info(type).bits; result_bits != source_bits) {
    require_min_rank(x, 1, "the input");
    shape.back() = divide_evenly(shape.back() * source_bits, result_bits);
  }
  return as_wide(Tensor(type, shape, encode_tensor(x, x.type()).buffer()));
}

Results run_copy(Args& args) {
  return args.get_tensor_as("src", args.get_first_tensor().type()).broadcast_to(args.get_first_tensor().shape());
}

// Tensors that PyTorch leaves uninitialised are filled with zero.
template <int value>
Results run_constant_fill(Args& args) {
  args.ignore_argument("stride", "only affects the memory layout of the result");
  args.ignore_argument("physical_layout", "only affects the memory layout of the result");
  return full(get_output_shape(args), value, get_output_dtype(args, DType::f32));
}

Results run_full(Args& args) {
  const Args::Name value = args.has_parameter("value") ? "value" : "fill_value";
  return args.get_tensor_as(value, get_output_dtype(args, args.get_promoted_type({value})))
      .broadcast_to(get_output_shape(args));
}

Results run_scalar_tensor(Args& args) { return args.get_tensor_as("s", args.get_dtype("dtype", DType::f32)); }

Results run_arange(Args& args) {
  const DType type = args.get_dtype("dtype", args.get_promoted_type({"start", "end", "step"}));
  const auto get_bound = [&](Args::Name name, double default_value) {
    return cast(args.has_argument(name) ? args.get_tensor(name) : Tensor::scalar(default_value),
                is_float(type) ? DType::f64 : DType::i64);
  };
  return cast(arange(get_bound("start", 0), get_bound("end", 0), get_bound("step", 1)), type);
}

// PyTorch computes the upper half backwards from `end`, so that both endpoints are exact.
Results run_linspace(Args& args) {
  const int64_t step_count = args.get_int("steps");
  const double start = args.get_float("start");
  const double end = args.get_float("end");
  const Tensor indices = cast(iota(step_count), DType::f64);
  const auto last_index = static_cast<double>(std::max<int64_t>(step_count - 1, 1));
  const double step_size = (end - start) / last_index;
  return cast(where(is_less_than(indices, last_index / 2), indices * step_size + start,
                    (indices - last_index) * step_size + end),
              args.get_dtype("dtype", DType::f32));
}

Results run_eye(Args& args) {
  const int64_t row_count = args.get_int("n");
  return cast(apply(BinaryOp::equal, unsqueeze(iota(row_count), 1), iota(args.get_int("m", row_count))),
              args.get_dtype("dtype", DType::f32));
}

// Computes alpha - beta * cos(2 pi n / period). The Hann window has both coefficients equal to 0.5.
template <bool is_hann>
Results run_cosine_window(Args& args) {
  const int64_t length = args.get_int("window_length");
  const auto period = static_cast<double>(args.get_bool("periodic", true) ? length : length - 1);
  const DType type = args.get_dtype("dtype", DType::f32);
  const double alpha = args.get_float("alpha", is_hann ? 0.5 : 0.54);
  const double beta = args.get_float("beta", is_hann ? 0.5 : 0.46);
  if (length == 1) return full({1}, 1, type);
  return apply(UnaryOp::cos, cast(iota(length), type) * (2 * std::numbers::pi / period)) * -beta + alpha;
}

constexpr OperatorDefinition kCreationOperators[] = {
    {"to _to_copy type_as", run_to_dtype, kAlias},
    {"view.dtype", run_view_dtype, kDiscontinuous},
    {"copy", run_copy, kDataMovement},
    {"zeros empty empty_strided empty_permuted", run_constant_fill<0>},
    {"zeros_like new_zeros empty_like new_empty new_empty_strided zero", run_constant_fill<0>,
     kReadsShape | kDataMovement},
    {"ones", run_constant_fill<1>},
    {"ones_like new_ones", run_constant_fill<1>, kReadsShape | kDataMovement},
    {"full", run_full, kDataMovement},
    {"fill.Tensor", run_full, kDataMovement},
    {"full_like new_full fill", run_full, kReadsShape | kDataMovement},
    {"scalar_tensor", run_scalar_tensor},
    {"arange", run_arange, kDiscontinuous},
    {"linspace", run_linspace},
    {"eye", run_eye},
    {"hann_window", run_cosine_window<true>},
    {"hamming_window", run_cosine_window<false>},
};

}  // namespace

std::span<const OperatorDefinition> get_creation_operators() { return kCreationOperators; }

}  // namespace tensorblame::aten
