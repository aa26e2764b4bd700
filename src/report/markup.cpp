#include "report/markup.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "report/text.h"

namespace tensorblame {
namespace {

bool is_one_of(char character, std::string_view character_set) {
  return character_set.find(character) != std::string_view::npos;
}
bool is_alphanumeric(char character) { return std::isalnum(static_cast<unsigned char>(character)) != 0; }

bool is_number(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

// Returns whether the first character of `suffix` could be parsed as Markdown syntax.
bool starts_with_markup(std::string_view suffix) {
  const char next_character = suffix.size() > 1 ? suffix[1] : ' ';
  switch (suffix.front()) {
    case '_': {  // emphasis needs a closing delimiter run, and a run before an alphanumeric cannot close
      const size_t run_end = suffix.find_first_not_of('_');
      return run_end == std::string_view::npos || !is_alphanumeric(suffix[run_end]);
    }
    case '<':
      return next_character != '[' && next_character != ' ';
    case ']':
      return is_one_of(next_character, "([:");
    case '&':
      return next_character != ' ';
    default:
      return is_one_of(suffix.front(), "\\`*|~$");
  }
}

}  // namespace

std::string escape_csv_cell(std::string_view text) {
  std::string cell = escape_unprintable(text);
  const size_t first_non_space = cell.find_first_not_of(' ');
  if (first_non_space != std::string::npos && is_one_of(cell[first_non_space], "=+-@") && !is_number(cell))
    cell.insert(0, "'");
  if (cell.find_first_of("\",;") == std::string::npos) return cell;
  return '"' + absl::StrReplaceAll(cell, {{"\"", "\"\""}}) + '"';
}

std::string format_csv_row(std::span<const std::string> cells) {
  std::string row;
  for (size_t index = 0; index < cells.size(); ++index) row += (index > 0 ? "," : "") + escape_csv_cell(cells[index]);
  return row + '\n';
}

std::string escape_markdown(std::string_view text) {
  const std::string escaped_text = escape_unprintable(text);
  std::string result;
  for (size_t index = 0; index < escaped_text.size(); ++index) {
    if (starts_with_markup(std::string_view(escaped_text).substr(index))) result += '\\';
    result += escaped_text[index];
  }
  return result;
}

std::string format_markdown_code(std::string_view text, bool is_in_table) {
  std::string code = escape_unprintable(text);
  if (code.empty()) return code;
  if (is_in_table) code = absl::StrReplaceAll(code, {{"|", "\\|"}});
  size_t max_run_length = 0;
  size_t run_length = 0;
  for (const char character : code) {
    run_length = character == '`' ? run_length + 1 : 0;
    max_run_length = std::max(max_run_length, run_length);
  }
  const std::string fence(max_run_length + 1, '`');
  const std::string padding = is_one_of(code.front(), "` ") || is_one_of(code.back(), "` ") ? " " : "";
  return fence + padding + code + padding + fence;
}

std::string format_markdown_row(std::span<const std::string> cells) {
  return "| " + join_strings(cells, " | ") + " |\n";
}

std::string format_markdown_delimiter_row(std::string_view alignment) {
  std::string delimiter_row = "|";
  for (const char column_alignment : alignment) delimiter_row += column_alignment == 'r' ? "---:|" : ":---|";
  return delimiter_row + '\n';
}

std::string escape_xml(std::string_view text) {
  std::string escaped_text;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    escaped_text += escape_unprintable(text.substr(0, end)) + '\n';
    text.remove_prefix(end + 1);
  }
  // U+FFFE and U+FFFF are valid UTF-8, but not characters of XML.
  return absl::StrReplaceAll(escaped_text + escape_unprintable(text), {{"&", "&amp;"},
                                                                       {"<", "&lt;"},
                                                                       {">", "&gt;"},
                                                                       {"\"", "&quot;"},
                                                                       {"'", "&#39;"},
                                                                       {"\xEF\xBF\xBE", "\\ufffe"},
                                                                       {"\xEF\xBF\xBF", "\\uffff"}});
}

}  // namespace tensorblame
