#include "formats/aten/args.h"

#include <algorithm>
#include <array>

#include "formats/aten/attributes.h"
#include "kernels/convert.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame::aten {
namespace {

const OperatorOverload& get_target(OperatorContext& context) {
  const auto name = context.get_attribute<std::string>(kTargetAttribute);
  const OperatorOverload* target = find_target(name);
  if (target == nullptr) fail<Unsupported>("{} is not supported", name);
  return *target;
}

int get_type_category(DType type) { return is_float(type) ? 2 : type == DType::boolean ? 0 : 1; }

// torch.promote_types
DType promote_types(DType lhs, DType rhs) {
  if (get_type_category(lhs) != get_type_category(rhs))
    return get_type_category(lhs) > get_type_category(rhs) ? lhs : rhs;
  for (const DType type : {lhs, rhs, DType::i16, DType::i32, DType::i64, DType::f32}) {
    if (get_type_category(type) == get_type_category(lhs) && can_represent_all(type, lhs) &&
        can_represent_all(type, rhs))
      return type;
  }
  fail("PyTorch has no common type for {} and {}", get_dtype_name(lhs), get_dtype_name(rhs));
}

}  // namespace

Args::Args(OperatorContext& context, bool request_all_outputs)
    : context_(context), target_(get_target(context)), request_all_outputs_(request_all_outputs) {}

std::vector<Tensor> Args::compute_results(bool is_complex_call) {
  for (const Name name : {"layout", "device", "pin_memory", "memory_format", "non_blocking", "copy", "cudnn_enable",
                          "cudnn_enabled", "implicit", "sparse", "sparse_grad"}) {
    ignore_argument(name, "selects the device or implementation and does not affect the result");
  }
  if (is_complex_call && target_.complex_definition == nullptr)
    fail<Unsupported>("complex operands of {} are not supported", target_.name);
  std::vector<Tensor> results = (is_complex_call ? target_.complex_definition->kernel : target_.kernel)(*this).tensors;
  if (target_.schema.mutates_first_argument) results.front() = cast(results.front(), get_first_tensor().type());
  return results;
}

std::vector<Tensor> Args::compute_component(Component component) {
  component_ = component;
  std::vector<Tensor> results = target_.kernel(*this).tensors;
  component_.reset();
  return results;
}

bool Args::has_parameter(Name name) const {
  return std::ranges::count(target_.schema.parameters, name, &Parameter::name) > 0;
}

std::vector<ArgumentValue> Args::get_items(Name name) {
  const auto parameter = std::ranges::find(target_.schema.parameters, name, &Parameter::name);
  if (parameter == target_.schema.parameters.end()) return {ArgumentValue()};
  std::optional<Attribute> attribute = context_.find_attribute<Attribute>(name);
  if (!attribute && !parameter->default_value && !parameter->type.starts_with("Optional")) {
    fail("the argument \"{}\" is missing", name);
  }
  if (!attribute)
    attribute =
        context_.get_attribute(name, to_attribute(parse_default(name, parameter->default_value.value_or("None"))));
  std::vector<ArgumentValue> parsed_items = to_argument(*attribute).items;
  for (ArgumentValue& item : parsed_items) {
    const ValueId* input_index = find_value_id(item);
    if (input_index != nullptr && !context_.has_input(*input_index))
      item = ArgumentValue();  // the analysis may run a node with an input removed
  }
  return parsed_items;
}

ArgumentValue Args::get_item(Name name) {
  const std::vector<ArgumentValue> parsed_items = get_items(name);
  if (parsed_items.size() != 1)
    fail("the argument \"{}\" must be a single value, got a list of {}", name, parsed_items.size());
  return parsed_items.front();
}

bool Args::has_argument(Name name) {
  const std::vector<ArgumentValue> parsed_items = get_items(name);
  return parsed_items.size() != 1 || !std::holds_alternative<std::monostate>(parsed_items.front());
}

Tensor Args::load_item(const ArgumentValue& item, Name name) const {
  if (const auto* tensor = std::get_if<TensorId>(&item)) return context_.input(tensor->id);
  if (const auto* number = std::get_if<NumberId>(&item)) return context_.input(number->id);
  if (const auto* int_value = std::get_if<int64_t>(&item)) return Tensor::from_ints({int_value, 1}, {});
  const std::optional<double> value = get_literal_number(item);
  if (!value) fail("the argument \"{}\" must be a tensor or a number", name);
  return Tensor::scalar(*value, std::holds_alternative<bool>(item) ? DType::boolean : DType::f64);
}

Tensor Args::load_component(const ArgumentValue& item, Name name, Component component) const {
  Tensor tensor = load_item(item, name);
  if (is_complex_tensor(item)) return select(tensor, -1, component == Component::real ? 0 : 1);
  return component == Component::real ? tensor : full(tensor.shape(), 0, tensor.type());
}

Tensor Args::convert_item_to_tensor(const ArgumentValue& item, Name name) const {
  if (!component_) return load_item(item, name);
  // A linear operator is linear in these parameters. The others are indices, masks and factors.
  if (is_name_in(name, {"self", "other", "tensors", "src", "source", "value", "values", "fill_value"}))
    return load_component(item, name, *component_);
  if (is_complex_tensor(item)) fail<Unsupported>("a complex argument \"{}\" is not supported", name);
  return load_item(item, name);
}

Tensor Args::get_component(Name name, Component component, size_t list_index) {
  return load_component(get_items(name).at(list_index), name, component);
}

int64_t Args::convert_item_to_int(const ArgumentValue& item, Name name) const {
  const auto* int_value = std::get_if<int64_t>(&item);
  return int_value != nullptr ? *int_value : to_int(convert_item_to_tensor(item, name));
}

Tensor Args::get_tensor(Name name) { return convert_item_to_tensor(get_item(name), name); }

std::vector<Tensor> Args::get_tensors(Name name) {
  std::vector<Tensor> result;
  for (const ArgumentValue& item : get_items(name)) {
    result.push_back(std::holds_alternative<std::monostate>(item) ? Tensor() : convert_item_to_tensor(item, name));
  }
  return result;
}

Tensor Args::convert_tensor(const Tensor& source, DType type) const {
  if (can_represent_all(type, source.type())) return cast(source, type);
  return is_float(type) ? context_.round_intermediate(cast(source, type)) : wrap_to(cast(source, type), type);
}

bool Args::is_number(Name name) { return !std::holds_alternative<TensorId>(get_item(name)); }

int64_t Args::get_int(Name name) { return convert_item_to_int(get_item(name), name); }

double Args::get_float(Name name) { return to_float(get_tensor(name)); }

std::string Args::get_string(Name name, std::string_view default_value) {
  if (!has_argument(name)) return std::string(default_value);
  const ArgumentValue value = get_item(name);
  if (!std::holds_alternative<std::string>(value)) fail("the argument \"{}\" must be a string", name);
  return std::get<std::string>(value);
}

DType Args::get_dtype(Name name, DType default_value) {
  if (!has_argument(name)) return default_value;
  const std::string type_name = get_string(name);
  const std::optional<DType> component_type = component_ ? find_component_dtype(type_name) : std::nullopt;
  return component_type ? *component_type : parse_torch_dtype(type_name);
}

Shape Args::get_ints(Name name) {
  Shape values;
  if (!has_argument(name)) return values;
  for (const ArgumentValue& item : get_items(name)) values.push_back(convert_item_to_int(item, name));
  return values;
}

Shape Args::get_ints(Name name, size_t count, int64_t minimum, int64_t default_value) {
  Shape values = get_ints(name);
  if (values.size() <= 1) values = Shape(count, values.empty() ? default_value : values.front());
  validate_window_attribute(name, values, count, minimum);
  return values;
}

DType Args::get_promoted_type(std::initializer_list<Name> names) {
  // Priority groups: tensors of rank > 0, rank-0 tensors, numbers. A later group applies only if its category is
  // higher.
  std::array<std::optional<DType>, 3> groups;
  for (const Name name : names) {
    for (const ArgumentValue& item : get_items(name)) {
      if (std::holds_alternative<std::monostate>(item)) continue;
      const Tensor operand = load_component(item, name, Component::real);
      const bool is_tensor = std::holds_alternative<TensorId>(item);
      const DType type = !is_tensor && is_float(operand.type()) ? DType::f32 : operand.type();
      // Stacking gives each tensor of a list an axis before it promotes them.
      std::optional<DType>& group = groups[!is_tensor ? 2 : operand.rank() == 0 && name != "tensors" ? 1 : 0];
      group = promote_types(group.value_or(type), type);
    }
  }
  std::optional<DType> result;
  for (const std::optional<DType>& group : groups) {
    if (group && (!result || get_type_category(*group) > get_type_category(*result))) result = group;
  }
  if (!result) fail("the argument \"{}\" contains no tensor", *names.begin());
  return *result;
}

}  // namespace tensorblame::aten
