#include "analysis/triage/message_normalisation.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <vector>

#include "analysis/triage/grouping_limits.h"

namespace tensorblame {
namespace {

constexpr const char* kDigits = "0123456789";

std::vector<std::string> split_tokens(std::string_view text, const char* separators) {
  return absl::StrSplit(std::string(text), absl::ByAnyChar(separators), absl::SkipEmpty());
}

// Detects names such as torch.aten.pow, which identify the failure in a compiler message.
bool is_qualified_operator_name(std::string_view quoted_text) {
  const auto is_name_character = [](char character) {
    return absl::ascii_isalnum(character) || character == '_' || character == '.';
  };
  return std::ranges::all_of(quoted_text, is_name_character) && quoted_text.find('.') != std::string_view::npos &&
         std::ranges::none_of(split_tokens(quoted_text, "."),
                              [](const std::string& part) { return absl::ascii_isdigit(part[0]); });
}

// Removes bracketed and quoted text, which contains shapes, types and names.
std::string strip_delimited_text(std::string_view text) {
  constexpr std::string_view kOpeningDelimiters = "([{<\"'";
  constexpr std::string_view kClosingDelimiters = ")]}>\"'";
  std::string result;
  for (size_t index = 0; index < text.size(); ++index) {
    const size_t delimiter_index = kOpeningDelimiters.find(text[index]);
    const bool is_apostrophe = text[index] == '\'' && index > 0 && absl::ascii_isalpha(text[index - 1]);
    const size_t end = delimiter_index == std::string_view::npos || is_apostrophe
                           ? std::string_view::npos
                           : text.find(kClosingDelimiters[delimiter_index], index + 1);
    if (end == std::string_view::npos) {
      result += text[index];
      continue;
    }
    const std::string_view enclosed_text = text.substr(index + 1, end - index - 1);
    result += ' ';
    if (text[index] == '\'' && is_qualified_operator_name(enclosed_text)) result += enclosed_text;
    index = end;
  }
  return result;
}

}  // namespace

std::string get_model_family(std::string_view model_name) {
  constexpr std::array<std::string_view, 7> kStopWords = {"model", "models", "test", "onnx", "bench", "migx", "tf"};
  constexpr size_t kShortStemLength = 3;  // t5 and gpt2 retain their digits
  std::string name = absl::AsciiStrToLower(std::string(model_name.substr(model_name.rfind('/') + 1)));
  const std::vector<std::string> tokens = split_tokens(name, "_-. ");
  for (const std::string& token : tokens) {
    std::string stem = token.substr(0, token.find_first_of(kDigits));
    const bool is_numbered = stem.size() < token.size();
    if (stem.empty() || std::ranges::count(kStopWords, token) > 0 || (token.size() < kShortStemLength && !is_numbered))
      continue;
    if (stem.size() <= kShortStemLength && token.size() == stem.size() + 1) return token;
    if (is_numbered && stem.size() > kShortStemLength && stem.ends_with('v')) stem.pop_back();
    return stem;
  }
  return name;
}

std::string normalise_message(std::string_view message) {
  std::string normalised_text;
  const size_t end = message.find(" %");  // an MLIR compiler appends the IR of the operation
  const std::string line = get_first_line(message.substr(0, end), kMaxMessageKeyLength);
  for (const std::string& token : split_tokens(strip_delimited_text(line), " \t,;:=")) {
    if (token.find_first_of("/0123456789") == std::string::npos || is_qualified_operator_name(token))
      normalised_text += token + ' ';
  }
  return normalised_text;
}

std::string get_first_line(std::string_view message, size_t max_length) {
  const std::string_view line = message.substr(0, message.find_first_of("\r\n"));
  if (line.size() <= max_length) return std::string(line);
  return std::string(line.substr(0, std::min(line.rfind(' ', max_length), max_length))) + " ...";
}

}  // namespace tensorblame
