#include "driver/option_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <type_traits>

#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame::driver {
namespace {

// Parses and validates the values of one option, with an overload for each field type.
class ValueParser {
 public:
  ValueParser(const OptionSpec& option, std::string_view label) : option_(option), label_(label) {}

  template <class Value>
  void parse_values(std::span<const std::string> texts, Value& field) const {
    if (texts.size() != 1) fail("{} must have one value, got {}", label_, texts.size());
    if (texts.front().empty()) fail("{} must not be empty", label_);
    parse_value(texts.front(), field);
  }

  template <class Value>
  void parse_values(std::span<const std::string> texts, std::vector<Value>& field) const {
    field.assign(texts.size(), {});
    for (size_t index = 0; index < texts.size(); ++index) parse_value(texts[index], field[index]);
  }

  template <class Value>
  void validate_value(const Value& value) const {
    if constexpr (std::is_same_v<Value, std::string>) {
      if (!value.empty()) validate_choice(value);
    } else if constexpr (std::is_same_v<Value, std::optional<double>> ||
                         std::is_same_v<Value, std::optional<uint64_t>>) {
      if (value) validate_value(*value);
    } else if constexpr (std::is_same_v<Value, double> || std::is_same_v<Value, uint64_t>) {
      if (!is_in_range(static_cast<double>(value))) reject_number<Value>(fmt::to_string(value));
    }
  }

 private:
  void parse_value(const std::string& text, bool& /*value*/) const {
    fail("{} is a flag and takes no value, got \"{}\"", label_, text);
  }
  void parse_value(const std::string& text, uint64_t& value) const { value = parse_number<uint64_t>(text); }
  void parse_value(const std::string& text, double& value) const { value = parse_number<double>(text); }
  template <class Number>
  void parse_value(const std::string& text, std::optional<Number>& value) const {
    value = parse_number<Number>(text);
  }
  void parse_value(const std::string& text, DataSource& value) const { value = {.path = text}; }
  void parse_value(const std::string& text, std::string& value) const {
    validate_choice(text);
    value = text;
  }

  // Unlike strtoull, from_chars rejects negative unsigned values and does not read "010" as octal.
  template <class Number>
  Number parse_number(const std::string& text) const {
    Number value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || !is_in_range(static_cast<double>(value))) {
      reject_number<Number>(text);
    }
    return value;
  }

  // False for NaN.
  bool is_in_range(double value) const { return value >= option_.range.minimum && value <= option_.range.maximum; }

  template <class Number>
  [[noreturn]] void reject_number(std::string_view text) const {
    constexpr Number kTypeMaximum = std::numeric_limits<Number>::max();
    const bool is_type_limited =
        std::is_integral_v<Number> && option_.range.maximum >= static_cast<double>(kTypeMaximum);
    fail("{} must be {} from {} to {}, got \"{}\"", label_, std::is_integral_v<Number> ? "an integer" : "a number",
         option_.range.minimum, is_type_limited ? kTypeMaximum : static_cast<Number>(option_.range.maximum), text);
  }

  void validate_choice(std::string_view text) const {
    if (option_.choices.empty()) return;
    const std::vector<std::string_view> choices = split(option_.choices, '|');
    if (std::ranges::find(choices, text) == choices.end()) {
      fail("{} must be one of {}, got \"{}\"", label_, fmt::join(choices, ", "), text);
    }
  }

  const OptionSpec& option_;
  std::string_view label_;
};

bool is_option_set(const CommandOptions& options, const OptionSpec& option) {
  const auto has_value = [&](auto field) {
    if constexpr (requires { (options.*field).empty(); }) {
      return !(options.*field).empty();
    } else {
      return static_cast<bool>(options.*field);
    }
  };
  return std::visit(has_value, option.field);
}

void validate_dependencies(CommandId command, const CommandOptions& options, const OptionSpec& option) {
  for (const OptionSpec* other : list_options(command)) {
    const bool is_excluded = std::ranges::count(option.excluded_options, other->name) > 0;
    if (is_excluded && is_option_set(options, *other)) {
      fail("{} excludes {}", format_option_name(option), format_option_name(*other));
    }
    if (other->name == option.required_option && !is_option_set(options, *other)) {
      fail("{} requires {}", format_option_name(option), format_option_name(*other));
    }
  }
}

// Entries for different commands may share a field.
bool is_field_used(CommandId command, const OptionField& field) {
  return std::ranges::any_of(list_options(command), [&](const OptionSpec* option) { return option->field == field; });
}

}  // namespace

CommandOptions make_default_options(CommandId command) {
  CommandOptions options;
  for (const OptionSpec* option : list_options(command)) {
    if (option->default_value.empty()) continue;
    const std::string values[] = {std::string(option->default_value)};
    set_option(options, *option, values, option->name);
  }
  return options;
}

void set_option(CommandOptions& options, const OptionSpec& option, std::span<const std::string> values,
                std::string_view label) {
  std::visit([&](auto field) { ValueParser(option, label).parse_values(values, options.*field); }, option.field);
}

void set_flag(CommandOptions& options, const OptionSpec& option) {
  if (!option.is_flag()) fail("{} requires a value", format_option_name(option));
  options.*std::get<bool CommandOptions::*>(option.field) = true;
}

void set_tensor_option(CommandOptions& options, const OptionSpec& option, DataSource tensors) {
  if (const auto* field = std::get_if<DataSource CommandOptions::*>(&option.field)) {
    options.*(*field) = std::move(tensors);
  } else if (const auto* list_field = std::get_if<std::vector<DataSource> CommandOptions::*>(&option.field)) {
    options.*(*list_field) = {std::move(tensors)};
  } else {
    fail("{} does not accept tensors", format_option_name(option));
  }
}

void validate_options(CommandId command, const CommandOptions& options) {
  for (const OptionSpec& option : get_option_table()) {
    const std::string name = format_option_name(option);
    const bool is_set = is_option_set(options, option);
    if (option.is_accepted_by(command)) {
      if (!is_set && option.presence == Presence::required) fail("{} is required", name);
      std::visit([&](auto field) { ValueParser(option, name).validate_value(options.*field); }, option.field);
      if (is_set) validate_dependencies(command, options, option);
    } else if (is_set && !is_field_used(command, option.field)) {
      fail("{} is not an option of {}", name, get_command_name(command));
    }
  }
}

DType parse_float_type(std::string_view name) {
  constexpr std::pair<std::string_view, DType> kAbbreviations[] = {
      {"bf16", DType::bf16}, {"fp16", DType::f16}, {"fp32", DType::f32}, {"fp64", DType::f64}};
  for (const auto& [abbreviation, type] : kAbbreviations) {
    if (name == abbreviation) return type;
  }
  return find_dtype_by_name(name).value();
}

}  // namespace tensorblame::driver
