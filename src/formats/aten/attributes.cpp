#include "formats/aten/attributes.h"

#include <absl/strings/str_split.h>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace tensorblame::aten {
namespace {

constexpr std::string_view kTensorPrefix = "input ";
constexpr std::string_view kComplexTensorPrefix = "complex input ";
constexpr std::string_view kNumberPrefix = "number ";

template <class T>
std::optional<T> parse_number(std::string_view text, std::string_view prefix = "") {
  if (!text.starts_with(prefix)) return std::nullopt;
  T value{};
  const auto [end, error] = std::from_chars(text.begin() + prefix.size(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

struct ItemFormatter {
  std::string operator()(std::monostate /*none*/) const { return "None"; }
  std::string operator()(bool value) const { return value ? "True" : "False"; }
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{:#}", value); }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(TensorId tensor) const {
    return fmt::format("{}{}", tensor.is_complex ? kComplexTensorPrefix : kTensorPrefix, tensor.id);
  }
  std::string operator()(NumberId number) const { return fmt::format("{}{}", kNumberPrefix, number.id); }
};

ArgumentValue parse_item(std::string_view token) {
  if (token == "None") return {};
  if (token == "True" || token == "False") return token == "True";
  if (const auto input_index = parse_number<uint16_t>(token, kTensorPrefix)) return TensorId{*input_index};
  if (const auto input_index = parse_number<uint16_t>(token, kComplexTensorPrefix)) return TensorId{*input_index, true};
  if (const auto input_index = parse_number<uint16_t>(token, kNumberPrefix)) return NumberId{*input_index};
  if (const auto int_value = parse_number<int64_t>(token)) return *int_value;
  if (const auto float_value = parse_number<double>(token)) return *float_value;
  return std::string(token);
}

template <class T>
std::optional<Attribute> to_numeric_attribute(const Argument& argument) {
  std::vector<T> numbers;
  for (const ArgumentValue& item : argument.items) {
    if (!std::holds_alternative<T>(item)) return std::nullopt;
    numbers.push_back(std::get<T>(item));
  }
  return argument.is_list ? Attribute{argument.name, std::move(numbers)} : Attribute{argument.name, numbers.at(0)};
}

}  // namespace

Attribute to_attribute(const Argument& argument) {
  if (std::optional<Attribute> int_value = to_numeric_attribute<int64_t>(argument)) return *std::move(int_value);
  if (std::optional<Attribute> float_value = to_numeric_attribute<double>(argument)) return *std::move(float_value);
  std::vector<std::string> tokens;
  tokens.reserve(argument.items.size());
  for (const ArgumentValue& item : argument.items) tokens.push_back(std::visit(ItemFormatter(), item));
  return argument.is_list ? Attribute{argument.name, std::move(tokens)} : Attribute{argument.name, tokens.at(0)};
}

Argument to_argument(const Attribute& attribute) {
  const std::string& name = attribute.name;
  if (const auto* int_value = std::get_if<int64_t>(&attribute.value)) return {name, {*int_value}};
  if (const auto* float_value = std::get_if<double>(&attribute.value)) return {name, {*float_value}};
  if (const auto* token = std::get_if<std::string>(&attribute.value)) return {name, {parse_item(*token)}};
  Argument list{.name = name, .is_list = true};
  if (const auto* int_values = std::get_if<Shape>(&attribute.value))
    list.items.assign(int_values->begin(), int_values->end());
  if (const auto* float_values = std::get_if<std::vector<double>>(&attribute.value)) {
    list.items.assign(float_values->begin(), float_values->end());
  }
  if (const auto* tokens = std::get_if<std::vector<std::string>>(&attribute.value)) {
    for (const std::string& token : *tokens) list.items.push_back(parse_item(token));
  }
  return list;
}

Argument parse_default(std::string_view name, std::string_view text) {
  Argument argument{.name = std::string(name), .is_list = text.starts_with('[')};
  for (const absl::string_view token :
       absl::StrSplit(absl::string_view(text.data(), text.size()), absl::ByAnyChar("[], \""), absl::SkipEmpty())) {
    argument.items.push_back(parse_item({token.data(), token.size()}));
  }
  return argument;
}

ValueId* find_value_id(ArgumentValue& item) {
  if (auto* tensor = std::get_if<TensorId>(&item)) return &tensor->id;
  if (auto* number = std::get_if<NumberId>(&item)) return &number->id;
  return nullptr;
}

std::optional<double> get_literal_number(const ArgumentValue& item) {
  if (const auto* bool_value = std::get_if<bool>(&item)) return *bool_value ? 1 : 0;
  if (const auto* int_value = std::get_if<int64_t>(&item)) return static_cast<double>(*int_value);
  if (const auto* float_value = std::get_if<double>(&item)) return *float_value;
  return std::nullopt;
}

}  // namespace tensorblame::aten
