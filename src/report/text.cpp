#include "report/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace tensorblame {
namespace {

bool is_utf8_continuation_byte(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

struct Utf8Character {
  uint32_t code_point = 0;
  size_t size = 0;  // in bytes; 0 for an invalid UTF-8 sequence
};

Utf8Character decode_first_character(std::string_view text) {
  constexpr uint32_t kMinCodePointByLength[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead_byte = static_cast<unsigned char>(text.front());
  const size_t size = std::countl_one(lead_byte);
  if (size == 0) return {lead_byte, 1};
  if (size == 1 || size > 4 || size > text.size()) return {};
  uint32_t code_point = lead_byte & (0x7FU >> size);
  for (const char byte : text.substr(1, size - 1)) {
    if (!is_utf8_continuation_byte(byte)) return {};
    code_point = code_point << 6 | (byte & 0x3F);
  }
  const bool is_surrogate = code_point >= 0xD800 && code_point <= 0xDFFF;
  if (code_point < kMinCodePointByLength[size] || code_point > 0x10FFFF || is_surrogate) return {};
  return {code_point, size};
}

bool is_control_character(uint32_t code_point) {
  const bool is_separator_or_bidi_control =
      (code_point >= 0x2028 && code_point <= 0x202E) || (code_point >= 0x2066 && code_point <= 0x2069);
  return code_point < 0x20 || (code_point >= 0x7F && code_point <= 0x9F) || is_separator_or_bidi_control;
}

size_t count_display_columns(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_utf8_continuation_byte);
}

}  // namespace

std::string escape_unprintable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Utf8Character character = decode_first_character(text);
    if (character.size > 0 && !is_control_character(character.code_point)) {
      result += text.substr(0, character.size);
    } else if (character.size > 1) {
      result += fmt::format("\\u{:04x}", character.code_point);
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    }
    text.remove_prefix(std::max<size_t>(character.size, 1));
  }
  return result;
}

double round_up_tolerance(double tolerance) {
  const double step = std::pow(10, std::floor(std::log10(tolerance)) - 1);
  return (std::floor(tolerance / step) + 1) * step;
}

std::string format_byte_size(int64_t bytes) {
  constexpr std::string_view kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const int unit = static_cast<int>(std::bit_width(static_cast<uint64_t>(bytes)) - 1) / 10;
  return fmt::format("{:.1f} {}", std::ldexp(static_cast<double>(bytes), -10 * unit), kUnits[unit]);
}

std::string join_strings(std::span<const std::string> parts, std::string_view separator) {
  std::string text;
  for (size_t index = 0; index < parts.size(); ++index) {
    if (index > 0) text += separator;
    text += parts[index];
  }
  return text;
}

std::string format_truncated_list(std::span<const std::string> items) {
  constexpr size_t kMaxItemCount = 3;
  if (items.size() <= kMaxItemCount) return join_strings(items, ", ");
  return fmt::format("{} and {} more", join_strings(items.first(kMaxItemCount), ", "),
                     format_integer(std::ssize(items.subspan(kMaxItemCount))));
}

std::string format_quoted_names(std::span<const std::string> names) {
  std::vector<std::string> quoted_items;
  quoted_items.reserve(names.size());
  for (const std::string& name : names) quoted_items.push_back(fmt::format("\"{}\"", name));
  return format_truncated_list(quoted_items);
}

std::string apply_colour(std::string text, std::string_view substring, std::string_view colour,
                         const TerminalStyle& style) {
  const size_t start = text.find(substring);
  if (!style.colour || start == std::string::npos) return text;
  return text.replace(start, substring.size(), fmt::format("\033[{}m{}\033[0m", colour, substring));
}

std::string format_heading(std::string_view title, const TerminalStyle& style, std::string_view colour) {
  return apply_colour(fmt::format("\n{}\n", title), title, colour, style);
}

std::string wrap_text(std::string_view prefix, std::string_view text, int width) {
  const size_t indent = count_display_columns(prefix);
  std::string result(prefix);
  size_t column = indent;
  while (!text.empty()) {
    const size_t space_count = std::min(text.find_first_not_of(' '), text.size());
    const std::string word = escape_unprintable(text.substr(space_count, text.find(' ', space_count) - space_count));
    text.remove_prefix(std::min(text.find(' ', space_count), text.size()));
    if (column > indent && column + space_count + count_display_columns(word) > static_cast<size_t>(width)) {
      result += '\n' + std::string(indent, ' ');
      column = indent;
    } else {
      result.append(space_count, ' ');
      column += space_count;
    }
    result += word;
    column += count_display_columns(word);
  }
  return result + '\n';
}

std::string format_table(std::span<const TableRow> rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const TableRow& row : rows) {
    for (size_t index = 0; index < row.size(); ++index) {
      widths[index] = std::max(widths[index], count_display_columns(escape_unprintable(row[index])));
    }
  }
  std::string text;
  for (const TableRow& row : rows) {
    std::string line = " ";
    for (size_t index = 0; index < row.size(); ++index) {
      const std::string cell = escape_unprintable(row[index]);
      const std::string padding(widths[index] - count_display_columns(cell), ' ');
      line += "  " + (alignment[index] == 'r' ? padding + cell : cell + padding);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace tensorblame
