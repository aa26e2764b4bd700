#include "executor/operator_context.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "executor/executor.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/memory_order.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

using Mode = PrecisionConfig::Mode;

template <class T>
ResolvedAttribute to_resolved_attribute(std::string_view name, const T& value) {
  ResolvedAttribute resolved_attribute{.name = std::string(name)};
  if constexpr (std::is_same_v<T, Attribute>) {
    return std::visit([&](const auto& alternative) { return to_resolved_attribute(name, alternative); }, value.value);
  } else if constexpr (std::is_same_v<T, double>) {
    resolved_attribute.text = fmt::format("{}", static_cast<float>(value));
    resolved_attribute.float_value = value;
  } else if constexpr (std::is_same_v<T, int64_t> || std::is_same_v<T, std::string>) {
    resolved_attribute.text = fmt::format("{}", value);
  } else if constexpr (std::is_same_v<T, Tensor>) {
    resolved_attribute.text =
        value.count() == 1 ? fmt::format("{:g}", to_float(value)) : "a tensor " + to_string(value.shape());
  } else if constexpr (std::is_same_v<T, std::shared_ptr<const Graph>>) {
    resolved_attribute.text = fmt::format("a graph of {} nodes", value->nodes.size());
  } else {
    resolved_attribute.text = fmt::format("[{}]", fmt::join(value, ", "));
  }
  return resolved_attribute;
}

}  // namespace

UnsupportedAttribute::UnsupportedAttribute(std::string op_type, std::string attribute_name)
    : Unsupported(fmt::format("the attribute \"{}\" is not supported", attribute_name)),
      op_type_(std::move(op_type)),
      attribute_name_(std::move(attribute_name)) {}

OperatorContext::OperatorContext(const Node& node, std::span<const Value> inputs, const PrecisionConfig& precision,
                                 NodeLog& log)
    : node_(node),
      inputs_(inputs),
      precision_(precision),
      log_(log),
      outputs_(node.outputs.size()),
      is_output_set_(node.outputs.size()),
      is_attribute_read_(node.attributes.size()) {}

const Value& OperatorContext::input_value(int index) const {
  if (index >= input_count()) fail("needs at least {} inputs, but has {}", index + 1, input_count());
  return inputs_[index];
}

const Tensor& OperatorContext::input(int index) const {
  const Value& value = input_value(index);
  if (!value.tensor) fail("input {} must be a tensor, but is {}", index, value.list ? "a list" : "absent");
  return value.tensor;
}

void OperatorContext::set_output(int index, Value value) {
  if (!is_output_used(index)) return;
  outputs_[index] = std::move(value);
  is_output_set_[index] = true;
}

template <class T>
std::optional<T> OperatorContext::find_attribute(std::string_view name) {
  const auto attribute_it = std::ranges::find(node_.attributes, name, &Attribute::name);
  if (attribute_it == node_.attributes.end()) return std::nullopt;
  is_attribute_read_[attribute_it - node_.attributes.begin()] = true;
  const T* value = nullptr;
  if constexpr (std::is_same_v<T, Attribute>) {
    value = &*attribute_it;
  } else {
    value = std::get_if<T>(&attribute_it->value);
  }
  if (value == nullptr) fail("the attribute \"{}\" has the wrong type", name);
  if (log_.record_attributes) log_.resolved_attributes.push_back(to_resolved_attribute(name, *value));
  return *value;
}

template <class T>
T OperatorContext::get_attribute(std::string_view name) {
  std::optional<T> value = find_attribute<T>(name);
  if (!value) fail("the attribute \"{}\" is missing", name);
  return *std::move(value);
}

template <class T>
T OperatorContext::get_attribute(std::string_view name, T default_value) {
  if (std::optional<T> value = find_attribute<T>(name)) return *std::move(value);
  if (log_.record_attributes) log_.resolved_attributes.push_back(to_resolved_attribute(name, default_value));
  return default_value;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define TENSORBLAME_ATTRIBUTE_TYPE(T)                                             \
  template std::optional<T> OperatorContext::find_attribute<T>(std::string_view); \
  template T OperatorContext::get_attribute<T>(std::string_view);                 \
  template T OperatorContext::get_attribute<T>(std::string_view, T);
// NOLINTEND(bugprone-macro-parentheses)
TENSORBLAME_ATTRIBUTE_TYPE(int64_t)
TENSORBLAME_ATTRIBUTE_TYPE(double)
TENSORBLAME_ATTRIBUTE_TYPE(std::string)
TENSORBLAME_ATTRIBUTE_TYPE(std::vector<int64_t>)
TENSORBLAME_ATTRIBUTE_TYPE(std::vector<double>)
TENSORBLAME_ATTRIBUTE_TYPE(std::vector<std::string>)
TENSORBLAME_ATTRIBUTE_TYPE(Tensor)
TENSORBLAME_ATTRIBUTE_TYPE(std::shared_ptr<const Graph>)
TENSORBLAME_ATTRIBUTE_TYPE(Attribute)  // for an attribute that accepts several types
#undef TENSORBLAME_ATTRIBUTE_TYPE

void OperatorContext::ignore_attribute(std::string_view name, std::string_view /*reason*/) {
  const auto attribute_it = std::ranges::find(node_.attributes, name, &Attribute::name);
  if (attribute_it != node_.attributes.end()) is_attribute_read_[attribute_it - node_.attributes.begin()] = true;
}

Accumulator OperatorContext::select_accumulator(DType type) const {
  if (precision_.mode == Mode::declared && precision_.accumulate_in_fp16 && type == DType::f16) {
    return precision_.rounding.limit_range ? Accumulator::f16 : Accumulator::f16_any_range;
  }
  return precision_.mode != Mode::exact && is_float(type) && type != DType::f64 ? Accumulator::f32 : Accumulator::f64;
}

double* OperatorContext::track_intermediate_maximum(std::string_view stage, DType type) {
  if (precision_.mode != Mode::declared || !is_float(type) || get_dtype_info(type).bits >= 32) return nullptr;
  return &log_.intermediate_maximum.emplace(IntermediateMaximum{stage, type}).max_abs_value;
}

void OperatorContext::record_loss(const RoundingStatistics& loss, DType type) {
  log_.loss.overflow_count += loss.overflow_count;
  log_.loss.underflow_count += loss.underflow_count;
  log_.loss.max_abs_value = std::max(log_.loss.max_abs_value, loss.max_abs_value);
  log_.loss.value_square_sum += loss.value_square_sum;
  log_.loss.error_square_sum += loss.error_square_sum;
  if (!log_.rounded_to || get_dtype_info(type).bits < get_dtype_info(*log_.rounded_to).bits) log_.rounded_to = type;
}

Tensor OperatorContext::round_intermediate(Tensor tensor, bool saturate) {
  const DType type = tensor.type();
  if (precision_.mode == Mode::exact || precision_.mode == Mode::approximate || type == DType::f64 || !is_float(type))
    return tensor;
  const DType format = precision_.mode == Mode::float32 ? DType::f32 : type;
  RoundingOptions rounding = precision_.rounding;
  rounding.saturate = saturate;
  RoundingStatistics loss;
  Tensor rounded_tensor = round_to(std::move(tensor), format, rounding, &loss).with_type(type);
  record_loss(loss, format);
  return rounded_tensor;
}

std::vector<Value> OperatorContext::run_subgraph(const Graph& subgraph, std::vector<Value> inputs) {
  inputs.insert(inputs.end(), inputs_.end() - node_.capture_count, inputs_.end());
  RunOptions options{.precision_policy = [&](NodeId) { return precision_; }};
  options.on_node_finished = [&](NodeId, std::span<const Value>, const NodeLog& inner_log) {
    if (inner_log.rounded_to) record_loss(inner_log.loss, *inner_log.rounded_to);
  };
  return run_graph(subgraph, inputs, options);
}

Tensor OperatorContext::round_to_declared_type(Tensor output) {
  const DType type = output.type();
  if (!is_float(type)) return output.storage() == DType::i64 ? wrap_to(std::move(output), type) : output;
  // A widening cast or a subgraph may return its input unchanged.
  const bool aliases_input = std::ranges::any_of(inputs_, [&](const Value& input) {
    return input.tensor.buffer() == output.buffer() && can_represent_all(type, input.tensor.type());
  });
  // Palette entries and the stored values of a sparse weight still have the file's storage type.
  const bool is_copied_from_file = node_.has_trait(kDequantises) && output.storage() == type;
  if (aliases_input || is_copied_from_file) return output;
  if (!is_large_and_transposed(output)) return round_intermediate(std::move(output));
  return map_in_memory_order(std::move(output),
                             [&](Tensor permuted_tensor) { return round_intermediate(std::move(permuted_tensor)); });
}

std::vector<Value> OperatorContext::finalise_outputs() {
  for (size_t index = 0; index < is_attribute_read_.size(); ++index) {
    if (!is_attribute_read_[index]) throw UnsupportedAttribute(node_.op_type, node_.attributes[index].name);
  }
  for (int index = 0; index < output_count(); ++index) {
    if (is_output_used(index) && !is_output_set_[index]) fail<Unsupported>("output {} is not supported", index);
    Tensor& output = outputs_[index].tensor;
    if (output && !node_.has_trait(kDataMovement | kQuantises)) output = round_to_declared_type(std::move(output));
  }
  return std::move(outputs_);
}

}  // namespace tensorblame
