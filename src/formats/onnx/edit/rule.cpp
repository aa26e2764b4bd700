#include "formats/onnx/edit/rule.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "io/onnx_element_type.h"

namespace tensorblame::onnx {
namespace {

using Kind = Term::Kind;

constexpr int kMaxDepth = 64;

// Accepts NumPy and TensorProto type names.
std::optional<DType> parse_rule_dtype(std::string_view name) {
  const std::string lowercase_name = absl::AsciiStrToLower(std::string(name));
  if (lowercase_name == "float") return DType::f32;
  return lowercase_name == "double" ? DType::f64 : find_dtype_by_name(lowercase_name);
}

class RuleParser {
 public:
  RuleParser(std::string_view text, const std::string& source) : text_(text), source_(source) {}

  std::vector<Rule> parse_all_rules() {
    std::vector<Rule> parsed_rules;
    while (peek_char() != '\0' || offset_ < text_.size()) {
      parsed_rules.push_back(parse_rule());
      const size_t end = last_token_end_;
      const bool is_separated =
          accept_token(";") || text_.substr(end, offset_ - end).find('\n') != std::string_view::npos;
      if (!is_separated && offset_ < text_.size()) throw_syntax_error("the end of the rule");
    }
    return parsed_rules;
  }

 private:
  TextPosition get_text_position(size_t offset) const {
    constexpr size_t kMaxDisplayedLineLength = 400;
    const std::string_view prefix = text_.substr(0, offset);
    const size_t start = prefix.rfind('\n') + 1;
    const std::string_view line = text_.substr(start, text_.find('\n', start) - start);
    const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    TextPosition position{source_, std::string(line.size() <= kMaxDisplayedLineLength ? line : ""),
                          static_cast<size_t>(std::ranges::count_if(prefix.substr(start), starts_character)) + 1};
    std::ranges::replace(position.line, '\t', ' ');
    if (text_.find('\n') != std::string_view::npos) {
      position.source += fmt::format(", line {}", std::ranges::count(prefix, '\n') + 1);
    }
    return position;
  }

  [[noreturn]] void throw_syntax_error(std::string_view expected) {
    peek_char();
    const bool at_end = offset_ == text_.size();
    throw RuleError(get_text_position(at_end ? last_token_end_ : offset_),
                    fmt::format("expected {}{}", expected, at_end ? ", but the rule ends" : ""));
  }

  // Skips whitespace and comments, and returns the next character, or '\0' at the end of the input.
  char peek_char() {
    while (offset_ < text_.size()) {
      if (text_[offset_] == '#') {
        offset_ = std::min(text_.find('\n', offset_), text_.size());
      } else if (absl::ascii_isspace(text_[offset_])) {
        ++offset_;
      } else if (text_.substr(offset_).starts_with("\xC2\xA0")) {  // no-break space, common in text from web pages
        offset_ += 2;
      } else {
        return text_[offset_];
      }
    }
    return '\0';
  }

  std::string_view consume_chars(size_t size) {
    last_token_end_ = offset_ += size;
    return text_.substr(offset_ - size, size);
  }

  bool accept_token(std::string_view token) {
    peek_char();
    return text_.substr(offset_).starts_with(token) && !consume_chars(token.size()).empty();
  }

  void expect_token(std::string_view token, std::string_view expected) {
    if (!accept_token(token)) throw_syntax_error(expected);
  }

  std::string parse_identifier() {
    if (!absl::ascii_isalpha(peek_char()) && peek_char() != '_') return {};
    size_t end = offset_;
    while (end < text_.size() && (absl::ascii_isalnum(text_[end]) || text_[end] == '_' || text_[end] == '.')) ++end;
    return std::string(consume_chars(end - offset_));
  }

  void parse_number(Term& term) {
    peek_char();
    const char* const first = text_.data() + offset_;
    const char* const last = text_.data() + text_.size();
    double number = 0;
    int64_t integer = 0;
    const auto float_result = std::from_chars(first, last, number);
    if (float_result.ec != std::errc()) throw_syntax_error("a number");
    const auto integer_result = std::from_chars(first, last, integer);
    term.numbers.push_back(number);
    if (integer_result.ec == std::errc() && integer_result.ptr == float_result.ptr) term.integers.push_back(integer);
    consume_chars(float_result.ptr - first);
  }

  void parse_numbers(Term& term) {
    term.kind = Kind::numbers;
    term.is_list = accept_token("[");
    if (!term.is_list) return parse_number(term);
    if (accept_token("]")) return;
    do {
      parse_number(term);
    } while (accept_token(","));
    expect_token("]", "',' or ']'");
  }

  bool is_at_numeric_literal() {
    return absl::ascii_isdigit(peek_char()) || peek_char() == '-' || peek_char() == '.' || peek_char() == '[';
  }

  Term start_term() {
    peek_char();
    return {.position = get_text_position(offset_)};
  }

  Term parse_attribute_value() {
    Term term = start_term();
    if (is_at_numeric_literal()) {
      parse_numbers(term);
    } else if (const char quote = peek_char(); quote == '"' || quote == '\'') {
      const size_t end = text_.find_first_of(std::string{quote, '\n'}, offset_ + 1);
      if (end == std::string_view::npos || text_[end] != quote)
        throw RuleError(term.position, "unterminated string literal");
      const std::string_view quoted_text = consume_chars(end + 1 - offset_);
      term.kind = Kind::text;
      term.name = quoted_text.substr(1, quoted_text.size() - 2);
    } else if (term.name = parse_identifier(); term.name.empty()) {
      throw_syntax_error("a number, a list, a quoted text, a type or a variable");
    } else if (const std::optional<DType> type = parse_rule_dtype(term.name)) {
      term.kind = Kind::numbers;
      term.integers = {encode_onnx_element_type(*type)};
      term.numbers = {static_cast<double>(term.integers[0])};
    }
    return term;
  }

  void parse_argument(Term& call, int depth) {
    Term argument = parse_expression(depth + 1);
    const bool is_key =
        argument.kind == Kind::variable && peek_char() == '=' && !text_.substr(offset_).starts_with("=>");
    if (!is_key) {
      if (!call.attributes.empty()) throw RuleError(argument.position, "inputs come before attributes");
      return call.inputs.push_back(std::move(argument));
    }
    if (std::ranges::count(call.attributes, argument.name, &Term::key) > 0) {
      throw RuleError(argument.position, "this attribute is given twice");
    }
    consume_chars(1);
    call.attributes.push_back(parse_attribute_value());
    call.attributes.back().key = argument.name;
  }

  Term parse_expression(int depth) {
    Term term = start_term();
    if (depth > kMaxDepth)
      throw RuleError(term.position, fmt::format("it nests deeper than the limit of {}", kMaxDepth));
    if (is_at_numeric_literal()) {
      parse_numbers(term);
      return term;
    }
    term.name = parse_identifier();
    if (term.name.empty()) throw_syntax_error("an operator, a variable or a number");
    if (term.name == "None") term.kind = Kind::absent;
    if (!accept_token("(")) return term;
    if (term.type = parse_rule_dtype(term.name); term.type) {
      parse_numbers(term);
      expect_token(")", "')'");
      return term;
    }
    term.kind = Kind::call;
    if (const size_t dot = term.name.rfind('.'); dot != std::string::npos) {
      term.domain = term.name.substr(0, dot);
      if (term.domain == "ai.onnx") term.domain.clear();
      term.name.erase(0, dot + 1);
    }
    if (accept_token(")")) return term;
    do {
      parse_argument(term, depth);
    } while (accept_token(","));
    expect_token(")", "',' or ')'");
    return term;
  }

  // Maps each variable name to whether it binds an attribute.
  using Variables = std::map<std::string, bool>;

  static void validate_variables(const Term& term, Variables& variables, bool can_bind) {
    for (const Term& input : term.inputs) validate_variables(input, variables, can_bind);
    for (const Term& attribute : term.attributes) validate_variables(attribute, variables, can_bind);
    if (term.kind != Kind::variable) return;
    const bool is_attribute = !term.key.empty();
    if (term.key == "to" && std::ranges::any_of(term.name, absl::ascii_isdigit)) {
      throw RuleError(term.position,
                      fmt::format("\"{}\" is not a type; write float16, float32, int64 and so on", term.name));
    }
    if (!can_bind && !variables.contains(term.name)) {
      throw RuleError(term.position, fmt::format("\"{}\" does not appear before \"=>\"", term.name));
    }
    if (variables.emplace(term.name, is_attribute).first->second != is_attribute) {
      throw RuleError(term.position, fmt::format("\"{}\" cannot be both a tensor and an attribute", term.name));
    }
  }

  static int count_variable_uses(const std::string& variable, const Term& term) {
    int count = term.kind == Kind::variable && term.name == variable ? 1 : 0;
    for (const Term& input : term.inputs) count += count_variable_uses(variable, input);
    for (const Term& attribute : term.attributes) count += count_variable_uses(variable, attribute);
    return count;
  }

  // Rejects an attribute variable that occurs only once: the unquoted `mode=edge` would match every mode.
  static void reject_single_use_variables(const Term& term, const Rule& rule) {
    for (const Term& input : term.inputs) reject_single_use_variables(input, rule);
    for (const Term& attribute : term.attributes) {
      if (attribute.kind != Kind::variable ||
          count_variable_uses(attribute.name, rule.pattern) + count_variable_uses(attribute.name, rule.replacement) > 1)
        continue;
      throw RuleError(
          attribute.position,
          fmt::format("\"{}\" would match any value; write a number, a type or a quoted text", attribute.name));
    }
  }

  Rule parse_rule() {
    const size_t start = offset_;
    Rule rule{.pattern = parse_expression(0)};
    if (rule.pattern.kind != Kind::call) throw RuleError(rule.pattern.position, "a pattern starts with an operator");
    expect_token("=>", "\"=>\"");
    rule.replacement = parse_expression(0);
    if (rule.replacement.kind != Kind::call && rule.replacement.kind != Kind::variable) {
      throw RuleError(rule.replacement.position, "a replacement is an operator or a variable");
    }
    Variables variables;
    validate_variables(rule.pattern, variables, true);
    validate_variables(rule.replacement, variables, false);
    reject_single_use_variables(rule.pattern, rule);
    const std::string source_text(text_.substr(start, last_token_end_ - start));
    rule.text = absl::StrJoin(absl::StrSplit(source_text, absl::ByAnyChar(" \t\n"), absl::SkipEmpty()), " ");
    return rule;
  }

  std::string_view text_;
  const std::string& source_;
  size_t offset_ = 0;
  size_t last_token_end_ = 0;
};

}  // namespace

RuleError::RuleError(TextPosition position, std::string_view message)
    : Error(fmt::format("{}, column {}: {}", position.source, position.column, message)),
      position_(std::move(position)) {}

std::vector<Rule> parse_rules(std::string_view text, const std::string& source) {
  constexpr size_t kMaxRuleTextSize = size_t{1} << 16;
  if (text.size() > kMaxRuleTextSize) throw Error(fmt::format("{}: the rule text exceeds the limit of 64 KiB", source));
  const std::string normalised_text = absl::StrReplaceAll(std::string(text), {{"\r\n", "\n"}, {"\r", "\n"}});
  return RuleParser(normalised_text, source).parse_all_rules();
}

}  // namespace tensorblame::onnx
