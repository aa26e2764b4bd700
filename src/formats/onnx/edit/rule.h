#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensor/dtype.h"
#include "tensorblame/error.h"

// Parser for the rules of the `rewrite` command. docs/repair.md defines the grammar.
namespace tensorblame::onnx {

struct TextPosition {
  std::string source;  // "rules.txt:3", or "--rule"
  std::string line;    // empty if the source line is too long to display
  size_t column = 0;   // in characters, from 1
};

class RuleError : public Error {
 public:
  RuleError(TextPosition position, std::string_view message);
  const TextPosition& position() const { return position_; }

 private:
  TextPosition position_;
};

// A syntax tree node of a pattern or a replacement.
struct Term {
  enum class Kind : uint8_t { variable, absent, call, numbers, text };

  Kind kind = Kind::variable;
  TextPosition position;
  std::string name;  // variable name, operator name or string value
  std::string key;   // attribute name, if this term is an attribute value

  std::string domain;
  std::vector<Term> inputs;
  std::vector<Term> attributes;

  std::vector<double> numbers;
  std::vector<int64_t> integers;  // equal to `numbers` if all of them are integers
  bool is_list = false;
  std::optional<DType> type;  // as in float16(0.5)

  bool is_integral() const { return integers.size() == numbers.size(); }
};

struct Rule {
  std::string text;
  Term pattern;
  Term replacement;
};

// Parses zero or more rules. Error messages include line numbers if `text` has several lines.
std::vector<Rule> parse_rules(std::string_view text, const std::string& source);

}  // namespace tensorblame::onnx
