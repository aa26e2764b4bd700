#include "executor/revision.h"

#include <algorithm>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"

namespace tensorblame {
namespace {

void run_revision_cast(OperatorContext& context) {
  const Tensor cast_result = cast(context.input(0), static_cast<DType>(context.get_attribute<int64_t>("to")));
  context.set_output(context.get_bool_attribute("saturate") ? context.round_intermediate(cast_result, true)
                                                            : cast_result);
}

void run_revision_packing(OperatorContext& context) {
  constexpr int64_t kSampleElementCount = 4096;
  const auto type = static_cast<DType>(context.get_attribute<int64_t>("to"));
  const Tensor& weight = context.input(0);
  if (context.precision().mode != PrecisionConfig::Mode::declared) return context.set_output(weight.with_type(type));
  // Round a sample of the weight only to record its rounding loss in the log.
  const Tensor flat = reshape(weight, {weight.count()});
  context.round_intermediate(flat.slice(0, 0, std::min(kSampleElementCount, flat.count())).with_type(type));
  context.set_output(encode_tensor(weight, type));
}

void run_revision_lowering(OperatorContext& context) {
  const auto type = static_cast<DType>(context.get_attribute<int64_t>("to"));
  const Value& value = context.input_value(0);
  context.set_output(value.tensor && value.tensor.type() == DType::f32
                         ? context.round_intermediate(value.tensor.with_type(type))
                         : value);
}

void run_revision_clip(OperatorContext& context) {
  const Interval range{context.get_attribute<double>("low"), context.get_attribute<double>("high")};
  context.record_clamp(range);
  context.set_output(clamp(context.input(0), range.low, range.high));
}

constexpr Operator kCastOperator = {"Cast", run_revision_cast, kAlias};
constexpr Operator kPackingOperator = {"Cast", run_revision_packing, kAlias | kDataMovement};
constexpr Operator kLoweringOperator = {"Cast", run_revision_lowering, kAlias | kDataMovement};
constexpr Operator kClipOperator = {"Clip", run_revision_clip, kClamps};

Node make_operator_node(const Operator& op, std::vector<Attribute> attributes) {
  return {.op_type = std::string(op.name), .op = &op, .traits = op.traits, .attributes = std::move(attributes)};
}

}  // namespace

Node make_cast_node(DType type, bool saturate) {
  return make_operator_node(kCastOperator,
                            {{"to", static_cast<int64_t>(type)}, {"saturate", static_cast<int64_t>(saturate)}});
}

Node make_packing_node(DType type) {
  return make_operator_node(kPackingOperator, {{"to", static_cast<int64_t>(type)}});
}

Node make_lowering_node(DType type) {
  return make_operator_node(kLoweringOperator, {{"to", static_cast<int64_t>(type)}});
}

Node make_clip_node(Interval range) {
  return make_operator_node(kClipOperator, {{"low", range.low}, {"high", range.high}});
}

std::optional<CastParameters> get_cast_parameters(const Node& node) {
  if (node.op != &kCastOperator && node.op != &kPackingOperator) return std::nullopt;
  const auto get_int_attribute = [&](size_t index) { return std::get<int64_t>(node.attributes[index].value); };
  return CastParameters{static_cast<DType>(get_int_attribute(0)),
                        node.op == &kCastOperator && get_int_attribute(1) != 0};
}

std::optional<Interval> get_clip_range(const Node& node) {
  if (node.op != &kClipOperator) return std::nullopt;
  return Interval{std::get<double>(node.attributes[0].value), std::get<double>(node.attributes[1].value)};
}

}  // namespace tensorblame
