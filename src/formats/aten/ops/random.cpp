// Random operators and dropout.
#include "formats/aten/ops/common.h"
#include "formats/distributions.h"

namespace tensorblame::aten {
namespace {

template <Tensor (*draw)(OperatorContext&, const Shape&)>
Results run_standard_draw(Args& args) {
  return cast(draw(args.context(), get_output_shape(args)), get_output_dtype(args, DType::f32));
}

Tensor draw_uniform_interval(Args& args, double low, double high) {
  return draw_unit_uniform(args.context(), get_output_shape(args)) * (high - low) + low;
}

Results run_uniform(Args& args) {
  return cast(draw_uniform_interval(args, args.get_float("from"), args.get_float("to")),
              args.get_first_tensor().type());
}

Results run_random_integers(Args& args) {
  const Tensor values = draw_uniform_interval(args, args.get_float("low", 0), args.get_float("high"));
  // The schema gives the default type, int64, as a number.
  const bool has_default_type = !args.has_parameter("self") && !args.context().find_attribute<Attribute>("dtype");
  return cast(apply(UnaryOp::floor, values), has_default_type ? DType::i64 : get_output_dtype(args, DType::i64));
}

Results run_normal(Args& args) {
  const Tensor location = args.get_tensor("mean");
  const Tensor deviation = args.get_tensor("std");
  const bool has_given_shape = args.has_parameter("size") || args.has_parameter("self");
  const Shape shape = has_given_shape ? get_output_shape(args) : broadcast_shapes(location.shape(), deviation.shape());
  const DType type = has_given_shape ? get_output_dtype(args, DType::f32) : args.get_promoted_type({"mean", "std"});
  return cast(draw_standard_normal(args.context(), shape) * cast(deviation, DType::f64) + cast(location, DType::f64),
              type);
}

Results run_bernoulli(Args& args) {
  const Tensor x = args.get_first_tensor();
  const Tensor probabilities = args.has_parameter("p") ? args.get_tensor("p").broadcast_to(x.shape()) : x;
  return cast(draw_bernoulli(args.context(), probabilities), x.type());
}

Results run_multinomial(Args& args) {
  const int64_t sample_count = args.get_int("num_samples");
  if (!args.get_bool("replacement") && sample_count > 1)
    fail<Unsupported>("drawing {} samples without replacement is not supported", sample_count);
  return cast(draw_classes(args.context(), args.get_first_tensor(), sample_count), DType::i64);
}

// Returns the probability with which an element is dropped.
double get_dropout_ratio(Args& args) {
  const double ratio = args.get_float("p");
  return args.get_bool("train", true) ? ratio : 0;
}

Results run_dropout(Args& args) {
  const double ratio = get_dropout_ratio(args);
  return ratio == 0 ? args.get_first_tensor() : drop_elements(args.context(), args.get_first_tensor(), ratio).output;
}

Results run_native_dropout(Args& args) {
  const Tensor x = args.get_first_tensor();
  const double ratio = get_dropout_ratio(args);
  if (ratio == 0) return {x, full(x.shape(), 1, DType::boolean)};
  const DropoutResult result = drop_elements(args.context(), x, ratio);
  return {result.output, result.is_retained};
}

Results run_inactive_dropout(Args& args) {
  args.ignore_argument("p", "make_node rejects this operator in training mode");
  args.ignore_argument("train", "make_node rejects this operator in training mode");
  return args.get_first_tensor();
}

constexpr OperatorDefinition kRandomOperators[] = {
    {"rand rand_like", run_standard_draw<draw_unit_uniform>, kRandom},
    {"randn randn_like", run_standard_draw<draw_standard_normal>, kRandom},
    {"uniform", run_uniform, kRandom},
    {"randint randint_like", run_random_integers, kRandom | kDiscontinuous},
    {"normal normal_functional", run_normal, kRandom},
    {"bernoulli", run_bernoulli, kRandom | kDiscontinuous},
    {"multinomial", run_multinomial, kRandom | kDiscontinuous},
    // In training mode, make_node replaces the traits of these two with kRandom.
    {"dropout", run_dropout, kAlias | kDataMovement},
    {"native_dropout", run_native_dropout, kDataMovement},
    {"feature_dropout alpha_dropout", run_inactive_dropout, kAlias | kDataMovement},
};

}  // namespace

std::span<const OperatorDefinition> get_random_operators() { return kRandomOperators; }

}  // namespace tensorblame::aten
