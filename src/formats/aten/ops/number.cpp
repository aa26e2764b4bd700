// Python's arithmetic on sizes and other numbers, each a tensor of rank zero: bool, int64 or float64.
#include "formats/aten/ops/common.h"

namespace tensorblame::aten {
namespace {

Tensor make_int_scalar(int64_t value) { return Tensor::from_ints({&value, 1}, {}); }

Results run_sym_size(Args& args) { return make_int_scalar(args.get_first_tensor().size(args.get_int("dim"))); }

Results run_sym_numel(Args& args) { return make_int_scalar(args.get_first_tensor().count()); }

// The reader verifies that PyTorch also stores the tensor in row-major order with a storage offset of zero.
Results run_sym_stride(Args& args) {
  return make_int_scalar(get_row_major_strides(
      args.get_first_tensor().shape())[normalise_axis(args.get_int("dim"), args.get_first_tensor().rank())]);
}

Results run_sym_storage_offset(Args& args) {
  args.ignore_argument("self", "the storage offset is always zero");
  return make_int_scalar(0);
}

Results run_sym_is_contiguous(Args& args) {
  args.ignore_argument("self", "the tensor is always row-major");
  const std::optional<Attribute> format = args.context().find_attribute<Attribute>("memory_format");
  if (format && args.get_string("memory_format") != "torch.contiguous_format")
    fail<Unsupported>("only memory_format=torch.contiguous_format is supported");
  return Tensor::scalar(1, DType::boolean);
}

Results run_item(Args& args) {
  const Tensor x = reshape(args.get_first_tensor(), {});
  return x.type() == DType::boolean ? x : cast(x, is_float(x.type()) ? DType::f64 : DType::i64);
}

Tensor promote_bool_to_int(const Tensor& x) { return x.type() == DType::boolean ? cast(x, DType::i64) : x; }

template <UnaryOp function>
Results run_scalar_unary(Args& args) {
  return apply(function, promote_bool_to_int(args.get_first_tensor()));
}

template <BinaryOp function>
Results run_scalar_binary(Args& args) {
  return apply(function, promote_bool_to_int(args.get_tensor(0)), promote_bool_to_int(args.get_tensor(1)));
}

template <BinaryOp function>
Results run_scalar_swapped(Args& args) {
  return apply(function, args.get_tensor(1), args.get_tensor(0));
}

template <BinaryOp function>
Results run_scalar_bitwise(Args& args) {
  return apply(function, args.get_tensor(0), args.get_tensor(1));
}

template <DType type>
Results run_scalar_cast(Args& args) {
  return cast(args.get_first_tensor(), type);
}

Results run_scalar_not_equal(Args& args) {
  return apply(UnaryOp::logical_not, apply(BinaryOp::equal, args.get_tensor(0), args.get_tensor(1)));
}

Results run_scalar_pos(Args& args) { return promote_bool_to_int(args.get_first_tensor()); }

Results run_scalar_truediv(Args& args) { return cast(args.get_tensor(0), DType::f64) / args.get_tensor(1); }

Results run_scalar_floordiv(Args& args) {
  return compute_floor_quotient(promote_bool_to_int(args.get_tensor(0)), promote_bool_to_int(args.get_tensor(1)));
}

Results run_scalar_pow(Args& args) {
  const Tensor base = promote_bool_to_int(args.get_first_tensor());
  return apply(BinaryOp::power, args.get_float("b") < 0 ? cast(base, DType::f64) : base, args.get_tensor(1));
}

Results run_sym_sqrt(Args& args) { return apply(UnaryOp::sqrt, cast(args.get_first_tensor(), DType::f64)); }

Results run_sym_ite(Args& args) { return where(args.get_tensor(0), args.get_tensor(1), args.get_tensor(2)); }

constexpr OperatorDefinition kNumberOperators[] = {
    {"sym_size", run_sym_size, kReadsShape},
    {"sym_numel", run_sym_numel, kReadsShape},
    {"sym_stride", run_sym_stride, kReadsShape},
    {"sym_storage_offset", run_sym_storage_offset, kReadsShape},
    {"sym_is_contiguous", run_sym_is_contiguous, kReadsShape},
    {"item _local_scalar_dense", run_item, kAlias},
    {"_operator.add", run_scalar_binary<BinaryOp::add>, kCommutative},
    {"_operator.sub", run_scalar_binary<BinaryOp::subtract>},
    {"_operator.mul", run_scalar_binary<BinaryOp::multiply>, kCommutative},
    {"_operator.truediv", run_scalar_truediv},
    {"_operator.floordiv", run_scalar_floordiv, kDiscontinuous},
    {"_operator.mod", run_scalar_binary<BinaryOp::floor_modulo>},
    {"_operator.pow", run_scalar_pow},
    {"_operator.neg", run_scalar_unary<UnaryOp::negate>},
    {"_operator.pos", run_scalar_pos},
    {"_operator.eq", run_scalar_binary<BinaryOp::equal>, kDiscontinuous},
    {"_operator.ne", run_scalar_not_equal, kDiscontinuous},
    {"_operator.lt", run_scalar_binary<BinaryOp::less>, kDiscontinuous},
    {"_operator.le", run_scalar_binary<BinaryOp::less_equal>, kDiscontinuous},
    {"_operator.gt", run_scalar_swapped<BinaryOp::less>, kDiscontinuous},
    {"_operator.ge", run_scalar_swapped<BinaryOp::less_equal>, kDiscontinuous},
    {"_operator.and_", run_scalar_bitwise<BinaryOp::bitwise_and>},
    {"_operator.or_", run_scalar_bitwise<BinaryOp::bitwise_or>},
    {"_operator.lshift", run_scalar_binary<BinaryOp::shift_left>},
    {"_operator.rshift", run_scalar_binary<BinaryOp::shift_right>},
    {"torch.sym_not", run_scalar_unary<UnaryOp::logical_not>},
    {"torch.sym_min", run_scalar_binary<BinaryOp::minimum>},
    {"torch.sym_max", run_scalar_binary<BinaryOp::maximum>},
    {"torch.sym_int math.trunc", run_scalar_cast<DType::i64>, kDiscontinuous},
    {"torch.sym_float", run_scalar_cast<DType::f64>},
    {"torch._sym_sqrt", run_sym_sqrt},
    {"torch.sym_ite", run_sym_ite},
};

}  // namespace

std::span<const OperatorDefinition> get_number_operators() { return kNumberOperators; }

}  // namespace tensorblame::aten
