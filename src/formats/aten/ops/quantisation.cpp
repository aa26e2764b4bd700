// The quantisers that PT2E quantisation inserts, in the namespace quantized_decomposed.
#include "formats/aten/ops/common.h"
#include "kernels/dequantise.h"

namespace tensorblame::aten {
namespace {

// Returns the scale or zero point at parameter `index`, shaped to broadcast to the input, or an empty tensor for None.
Tensor get_quantisation_parameter(Args& args, size_t index) {
  const Tensor x = args.get_first_tensor();
  Tensor values = args.get_optional_tensor(args.get_parameter_name(index));
  if (!values) return values;
  if (args.has_parameter("axis")) return align_to_axis(flatten_to_vector(values), args.get_int("axis"), x.rank());
  if (args.has_parameter("group_size")) {
    require_rank(x, 2, "the input");
    const int64_t group_size = std::min(args.get_int("group_size"), x.size(1));
    return expand_blocks(reshape(values, {x.size(0), divide_evenly(x.size(1), group_size)}), 1, group_size, x.size(1));
  }
  if (values.count() == 1) return reshape(values, {});
  require_min_rank(x, 1, "the input");
  Shape token_shape = x.shape();
  token_shape.back() = 1;
  return reshape(values, token_shape);
}

// Returns the scale as `type`. Throws Error if it is None.
Tensor get_quantisation_scale(Args& args, DType type) {
  const Tensor scale = get_quantisation_parameter(args, 1);
  if (!scale) fail("the argument \"{}\" must not be None", args.get_parameter_name(1));
  return cast(scale, type);
}

// A range such as -8 to 7 in int8 is that of a narrower type, which lets the quantiser count its saturated elements.
DType find_level_type(DType stored_type, double min_level, double max_level) {
  for (const DType type : {DType::i2, DType::u2, DType::i4, DType::u4, DType::i8, DType::u8, DType::i16, DType::u16}) {
    if (get_dtype_info(type).lowest == min_level && get_dtype_info(type).highest == max_level) return type;
  }
  return stored_type;
}

Results run_quantise(Args& args) {
  const DType type = args.get_dtype("dtype", DType::i8);
  if (is_float(type)) fail<Unsupported>("quantisation to {} is not supported", get_dtype_name(type));
  const Tensor zero_point = get_quantisation_parameter(args, 2);
  if (zero_point && !std::ranges::all_of(to_floats(zero_point), [](double level) { return level == std::rint(level); }))
    fail<Unsupported>("a fractional zero point is not supported");
  const double min_level = args.get_float("quant_min");
  const double max_level = args.get_float("quant_max");
  OperatorContext& context = args.context();
  Tensor levels = context.quantise(args.get_first_tensor(), get_quantisation_scale(args, DType::f32), zero_point,
                                   find_level_type(type, min_level, max_level));
  if (context.precision().mode == PrecisionConfig::Mode::declared && context.precision().rounding.limit_range)
    levels = as_ints(clamp(levels, min_level, max_level));
  return levels.with_type(type);
}

Results run_dequantise(Args& args) {
  for (const Args::Name name : {"quant_min", "quant_max", "dtype"})
    args.ignore_argument(name, "only describes the input");
  const DType type = args.get_dtype(args.has_parameter("out_dtype") ? "out_dtype" : "output_dtype", DType::f32);
  return dequantise_weight(args.get_first_tensor(), get_quantisation_scale(args, type),
                           get_quantisation_parameter(args, 2));
}

// The range of the values that share a scale, extended to include zero.
struct ValueRange {
  ValueRange(const Tensor& x, const Shape& axes)
      : low(clamp(reduce(Reduction::minimum, x, axes), -HUGE_VAL, 0)),
        high(clamp(reduce(Reduction::maximum, x, axes), 0, HUGE_VAL)) {}

  Tensor low;
  Tensor high;
};

// The scale is computed in float32 and returned as float64.
Tensor compute_scale(Args& args, const Tensor& width, double step_count, double min_scale) {
  return cast(args.context().round_intermediate(cast(clamp(width / step_count, min_scale, HUGE_VAL), DType::f32)),
              DType::f64);
}

template <bool is_symmetric>
Results run_choose_qparams(Args& args) {
  const ValueRange range(flatten_to_vector(args.get_first_tensor()), {0});
  const double min_level = args.get_float("quant_min");
  const double max_level = args.get_float("quant_max");
  const bool is_unsigned = args.get_dtype("dtype", DType::i8) == DType::u8;
  const Tensor width = is_symmetric ? apply(BinaryOp::maximum, -range.low, range.high) * 2 : range.high - range.low;
  const Tensor scale = compute_scale(args, width, max_level - min_level, args.get_float("eps"));
  if (is_symmetric) return {scale, full({1}, is_unsigned ? 128 : 0, DType::i64)};
  const Tensor zero_point = apply(UnaryOp::round_even, -range.low / scale) + min_level;
  return {scale, cast(clamp(zero_point, min_level, max_level), DType::i64)};
}

// The levels are those of int8.
Results run_choose_qparams_per_token(Args& args) {
  args.ignore_argument("dtype", "PyTorch does not read it");
  const DTypeInfo& levels = get_dtype_info(DType::i8);
  const ValueRange range(args.get_first_tensor(), {-1});
  const Tensor scale =
      compute_scale(args, range.high - range.low, levels.highest - levels.lowest, 2 * get_unit_roundoff(DType::f32));
  const Tensor low_steps = range.low / scale;
  const Tensor high_steps = range.high / scale;
  const Tensor zero_point = where(is_greater_than(low_steps + high_steps, -levels.lowest - levels.highest),
                                  -low_steps + levels.lowest, -high_steps + levels.highest);
  return {scale, cast(apply(UnaryOp::round_even, clamp(zero_point, levels.lowest, levels.highest)), DType::i64)};
}

constexpr OperatorDefinition kQuantisationOperators[] = {
    {"quantized_decomposed.quantize_per_tensor quantized_decomposed.quantize_per_channel "
     "quantized_decomposed.quantize_per_channel_group quantized_decomposed.quantize_per_token",
     run_quantise, kQuantises},
    {"quantized_decomposed.dequantize_per_tensor quantized_decomposed.dequantize_per_channel "
     "quantized_decomposed.dequantize_per_channel_group quantized_decomposed.dequantize_per_token",
     run_dequantise, kDequantises},
    {"quantized_decomposed.choose_qparams", run_choose_qparams<false>, kDiscontinuous},
    {"quantized_decomposed.choose_qparams_symmetric", run_choose_qparams<true>},
    {"quantized_decomposed.choose_qparams_per_token_asymmetric "
     "quantized_decomposed._choose_qparams_per_token_asymmetric_impl",
     run_choose_qparams_per_token, kDiscontinuous},
};

}  // namespace

std::span<const OperatorDefinition> get_quantisation_operators() { return kQuantisationOperators; }

}  // namespace tensorblame::aten
