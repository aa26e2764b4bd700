// Parses model.mil, both as Apple's compiler writes it and as copied from a web page.
#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <utility>

#include "formats/coreml/program.h"
#include "support/fail.h"

namespace tensorblame::coreml {
namespace {

using Tokens = std::vector<std::string_view>;

bool is_digit(char character) { return character >= '0' && character <= '9'; }
bool is_letter(char character) { return std::isalpha(static_cast<unsigned char>(character)) != 0 || character == '_'; }
bool is_identifier(std::string_view token) { return !token.empty() && is_letter(token.front()); }
bool is_string(std::string_view token) { return token.starts_with('"'); }

std::string unquote_string(std::string_view token) {
  if (!is_string(token)) fail("expected a string, but found {:.40}", token);
  std::string text;
  for (size_t index = 1; index + 1 < token.size(); ++index)
    text += token[index] == '\\' ? token[++index] : token[index];
  return text;
}

int64_t parse_integer_token(std::string_view token) {
  if (token == "true" || token == "false") return token == "true" ? 1 : 0;
  int64_t value = 0;
  const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), value);
  if (error != std::errc() || end != token.data() + token.size()) fail("expected an integer, but found {:.40}", token);
  return value;
}

double parse_float_token(std::string_view token) {
  const std::string text(token);
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (end != text.c_str() + text.size()) fail("expected a number, but found {:.40}", token);
  return value;
}

template <class Convert>
auto convert_tokens(const Tokens& tokens, const Convert& convert) {
  std::vector<decltype(convert(""))> values;
  values.reserve(tokens.size());
  for (const std::string_view token : tokens) values.push_back(convert(token));
  return values;
}

// Parses the `tokens` of FlexibleShapeInformation. A string followed by sizes is an input name; any other string is a
// section label or the key of one enumerated shape combination.
void add_flexible_shapes(const Tokens& tokens, std::map<std::string, InputConstraints>& constraints) {
  std::string label;
  for (auto cursor = tokens.begin(); cursor != tokens.end();) {
    const std::string name = unquote_string(*cursor++);
    Shape sizes;
    while (cursor != tokens.end() && !is_string(*cursor)) sizes.push_back(parse_integer_token(*cursor++));
    if (sizes.empty()) {
      if (name == "DefaultShapes" || name == "RangeDims" || name == "EnumeratedShapes") label = name;
    } else if (label == "DefaultShapes") {
      constraints[name].default_shape = std::move(sizes);
    } else if (label == "EnumeratedShapes") {
      constraints[name].enumerated_shapes.push_back(std::move(sizes));
    } else if (label == "RangeDims") {
      for (size_t index = 0; index + 1 < sizes.size(); index += 2)
        constraints[name].bounds.push_back({sizes[index], sizes[index + 1]});
    }
  }
}

// Parses the `tokens` of CoreML_InputDefaultValues: input names, each followed by a number.
void add_default_values(const Tokens& tokens, std::map<std::string, InputConstraints>& constraints) {
  for (size_t index = 0; index + 1 < tokens.size(); ++index) {
    const std::string_view value = tokens[index + 1];
    if (!is_string(tokens[index]) || !(is_digit(value.front()) || value.front() == '-')) continue;
    constraints[unquote_string(tokens[index])].default_value = Tensor::scalar(parse_float_token(value));
  }
}

class TextParser {
 public:
  explicit TextParser(std::string_view text) : text_(text) {
    position_ = std::min(text.find("program("), text.size());
    line_ += static_cast<int>(std::count(text.begin(), text.begin() + position_, '\n'));
    is_diff_ = position_ > 0 && (text[position_ - 1] == '-' || text[position_ - 1] == '+');
  }

  int line() const { return line_; }

  Program parse_program() {
    advance_token();
    expect_token("program");
    expect_token("(");
    consume_token();
    expect_token(")");
    parse_attributes();
    expect_token("{");
    Program program;
    do {
      program.functions.push_back(parse_function());
    } while (token_ != "}");  // ignore any text after the program
    program.has_missing_types = has_missing_types_;
    return program;
  }

 private:
  char peek_char(size_t offset = 0) const {
    return position_ + offset < text_.size() ? text_[position_ + offset] : '\0';
  }

  // Also skips the +/- line markers of a diff, whose lines may have been joined.
  void skip_whitespace() {
    const auto is_space = [](char character) { return std::isspace(static_cast<unsigned char>(character)) != 0; };
    const auto is_diff_marker = [&] {
      const bool precedes_separator =
          is_space(peek_char(1)) || peek_char(1) == '[' || peek_char(1) == '{' || peek_char(1) == '}';
      return is_diff_ && (peek_char() == '-' || peek_char() == '+') && precedes_separator;
    };
    for (; is_space(peek_char()) || is_diff_marker(); ++position_) line_ += peek_char() == '\n' ? 1 : 0;
  }

  void advance_token() {
    skip_whitespace();
    const size_t start = position_;
    const char first_char = peek_char();
    position_ = std::min(position_ + 1, text_.size());
    if (first_char == '"') {
      for (; peek_char() != '"'; position_ += peek_char() == '\\' ? 2 : 1) {
        if (position_ >= text_.size()) fail("unterminated string literal");
      }
      ++position_;
    } else if (first_char == '-' && peek_char() == '>') {
      ++position_;
    } else if (is_letter(first_char)) {
      while (is_letter(peek_char()) || is_digit(peek_char()) || peek_char() == '@') ++position_;
    } else if (is_digit(first_char) || first_char == '-') {
      while (is_letter(peek_char()) || is_digit(peek_char()) || peek_char() == '.' || peek_char() == '-' ||
             peek_char() == '+')
        ++position_;
    }
    token_ = text_.substr(start, position_ - start);
  }

  [[noreturn]] void throw_syntax_error(std::string_view expected) const {
    if (token_.empty()) fail("expected {}, but the file ends", expected);
    fail("expected {}, but found `{}`", expected, token_.substr(0, 40));
  }

  std::string_view consume_token() {
    if (token_.empty()) throw_syntax_error("a token");
    const std::string_view token = token_;
    advance_token();
    return token;
  }

  bool accept_token(std::string_view token) {
    if (token_ != token) return false;
    advance_token();
    return true;
  }

  void expect_token(std::string_view token) {
    if (!accept_token(token)) throw_syntax_error(fmt::format("`{}`", token));
  }

  std::string_view parse_identifier() {
    if (!is_identifier(token_)) throw_syntax_error("a name");
    return consume_token();
  }

  // Calls `parse_item` for each item up to `closing_token`. The opening bracket must already be consumed.
  template <class ParseItem>
  void parse_list(std::string_view closing_token, const ParseItem& parse_item) {
    if (accept_token(closing_token)) return;
    do {
      parse_item();
    } while (accept_token(","));
    expect_token(closing_token);
  }

  // HTML tag stripping reduces `dict<a<b>, c<d>>` to `dict, c>`.
  void skip_stripped_type_parameters() {
    while (consume_token() != ">" || !(token_ == "(" || is_identifier(token_))) {
    }
  }

  Type parse_type_name(std::string_view name, int depth = 0) {
    if (depth > kMaxNestingDepth) fail("types nest deeper than the limit of {}", kMaxNestingDepth);
    if (const ElementType* element = find_element_type_by_name(name)) return {element, Shape()};
    if (name != "tensor" && name != "state" && name != "list" && name != "tuple" && name != "dict") {
      fail("unknown type `{}`", name.substr(0, 40));
    }
    Type result;
    if (!accept_token("<")) {
      has_missing_types_ = true;
      if (name != "tensor") skip_stripped_type_parameters();
    } else if (name == "tensor") {
      result = parse_type_name(parse_identifier(), depth + 1);
      expect_token(",");
      expect_token("[");
      Shape& shape = result.shape.emplace();
      parse_list("]", [&] { shape.push_back(accept_token("?") ? -1 : parse_dimension()); });
      expect_token(">");
    } else if (name == "state") {
      result = parse_type_name(parse_identifier(), depth + 1);
      expect_token(">");
    } else {
      parse_list(">", [&] {
        is_identifier(token_) ? void(parse_type_name(parse_identifier(), depth + 1)) : void(consume_token());
      });
    }
    result.is_state = name == "state";
    return result;
  }

  int64_t parse_dimension() {
    if (token_.empty() || !is_digit(token_.front())) throw_syntax_error("a size");
    return parse_integer_token(consume_token());
  }

  // Returns the flattened numbers and strings up to the parenthesis that closes the value.
  Tokens parse_value_tokens() {
    Tokens tokens;
    for (int64_t depth = 0; depth > 0 || token_ != ")";) {
      const std::string_view token = consume_token();
      if (token == "[" || token == "(" || token == "{") {
        ++depth;
      } else if (token == "]" || token == ")" || token == "}") {
        if (--depth < 0) fail("the brackets of a value do not match");
      } else if (token != ",") {
        tokens.push_back(token);
      }
    }
    return tokens;
  }

  std::string_view parse_blob_field(std::string_view name) {
    expect_token(name);
    expect_token("=");
    parse_type_name(parse_identifier());
    expect_token("(");
    const std::string_view token = consume_token();
    expect_token(")");
    return token;
  }

  Operand parse_literal(std::string_view type_name) {
    auto literal = std::make_shared<Literal>(Literal{.type = parse_type_name(type_name)});
    expect_token("(");
    if (accept_token("BLOBFILE")) {
      expect_token("(");
      BlobLocation& location = literal->blob.emplace();
      location.path = unquote_string(parse_blob_field("path"));
      expect_token(",");
      location.offset = parse_integer_token(parse_blob_field("offset"));
      expect_token(")");
    } else {
      const Tokens tokens = parse_value_tokens();
      const ElementType* element = literal->type.element_type;
      if (element == nullptr) {
        // No operator reads a container, and a value whose type is missing cannot be decoded.
      } else if (!element->storage_dtype) {
        literal->strings = convert_tokens(tokens, unquote_string);
      } else if (is_float(*element->storage_dtype)) {
        literal->tensor = make_constant_tensor(literal->type, convert_tokens(tokens, parse_float_token));
      } else {
        literal->tensor = make_constant_tensor(literal->type, convert_tokens(tokens, parse_integer_token));
      }
    }
    expect_token(")");
    return {.literal = std::move(literal)};
  }

  Operand parse_operand() {
    const std::string_view identifier = parse_identifier();
    return token_ == "(" || token_ == "<" ? parse_literal(identifier) : Operand{.variable = std::string(identifier)};
  }

  Variable parse_variable(std::string_view type_name) {
    Variable variable{.type = parse_type_name(type_name)};
    variable.name = parse_identifier();
    return variable;
  }

  std::vector<Variable> parse_parameters() {
    std::vector<Variable> variables;
    if (accept_token("(")) parse_list(")", [&] { variables.push_back(parse_variable(parse_identifier())); });
    return variables;
  }

  std::map<std::string_view, Tokens> parse_attributes() {
    std::map<std::string_view, Tokens> attributes;
    if (!accept_token("[")) return attributes;
    parse_list("]", [&] {
      const std::string_view name = parse_identifier();
      expect_token("=");
      parse_type_name(parse_identifier());
      expect_token("(");
      attributes[name] = parse_value_tokens();
      expect_token(")");
    });
    return attributes;
  }

  std::vector<Operand>& begin_argument(Statement& statement) {
    const auto [entry, is_new] = statement.arguments.try_emplace(std::string(parse_identifier()));
    if (!is_new) fail("the argument \"{}\" is given twice", entry->first);
    expect_token("=");
    return entry->second;
  }

  Statement parse_statement(int depth) {
    Statement result{.line = line_};
    std::string_view identifier = parse_identifier();
    if (token_ != "(") {
      result.results.push_back(parse_variable(identifier));
      while (accept_token(",")) result.results.push_back(parse_variable(parse_identifier()));
      expect_token("=");
      identifier = parse_identifier();
    }
    result.op_type = identifier;
    expect_token("(");
    parse_list(")", [&] {
      std::vector<Operand>& operands = begin_argument(result);
      const auto append_operand = [&] { operands.push_back(parse_operand()); };
      accept_token("(") ? parse_list(")", append_operand) : append_operand();
    });
    if (accept_token("[")) {
      parse_list("]", [&] {
        std::vector<Operand>& operands = begin_argument(result);
        operands.push_back(parse_literal(parse_identifier()));
      });
    }
    result.arguments.erase("name");
    while (token_ == "(" || token_ == "{") result.blocks.push_back(parse_block(parse_parameters(), depth + 1));
    expect_token(";");
    return result;
  }

  Block parse_block(std::vector<Variable> inputs, int depth) {
    if (depth > kMaxNestingDepth) fail("blocks nest deeper than the limit of {}", kMaxNestingDepth);
    Block result{.inputs = std::move(inputs)};
    expect_token("{");
    while (!accept_token("}")) result.statements.push_back(parse_statement(depth));
    expect_token("->");
    expect_token("(");
    parse_list(")", [&] { result.outputs.emplace_back(parse_identifier()); });
    return result;
  }

  Function parse_function() {
    expect_token("func");
    Function result{.name = std::string(parse_identifier())};
    if (accept_token("<")) {
      if (!token_.starts_with("ios")) throw_syntax_error("a version such as ios17");
      result.version = static_cast<int>(std::min<int64_t>(parse_integer_token(consume_token().substr(3)), INT32_MAX));
      expect_token(">");
    } else {
      has_missing_types_ = true;
    }
    std::vector<Variable> inputs = parse_parameters();
    std::map<std::string_view, Tokens> attributes = parse_attributes();
    add_flexible_shapes(attributes["FlexibleShapeInformation"], result.input_constraints);
    add_default_values(attributes["CoreML_InputDefaultValues"], result.input_constraints);
    result.body = parse_block(std::move(inputs), 0);
    expect_token(";");
    return result;
  }

  std::string_view text_;
  size_t position_ = 0;
  std::string_view token_;  // empty at the end of the input
  int line_ = 1;
  bool is_diff_ = false;
  bool has_missing_types_ = false;
};

}  // namespace

Program parse_text(const std::filesystem::path& path, std::string_view text) {
  if (text.find("program") == std::string_view::npos) {
    fail("{}: contains no MIL program in UTF-8; copy or download the raw file again", path.string());
  }
  TextParser parser(text);
  try {
    return parser.parse_program();
  } catch (const Error& error) {
    fail("{}:{}: {}; copy or compile the model again, or give its .mlpackage", path.string(), parser.line(),
         error.what());
  }
}

}  // namespace tensorblame::coreml
