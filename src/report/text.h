#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/number_format.h"

// Text formatting primitives for terminal output.
namespace tensorblame {

struct TerminalStyle {
  bool colour = false;
  int width = 120;  // column at which text wraps
};

inline constexpr std::string_view kIndent = "   ";
inline constexpr std::string_view kBold = "1";
inline constexpr std::string_view kDim = "2";
inline constexpr std::string_view kRed = "1;31";
inline constexpr std::string_view kGreen = "1;32";
inline constexpr std::string_view kYellow = "1;33";

// Escapes control characters, bidirectional overrides and invalid UTF-8, to prevent terminal escape injection.
std::string escape_unprintable(std::string_view text);

// Rounds `tolerance` up to two significant digits, so that the comparison passes at the displayed value.
double round_up_tolerance(double tolerance);
// Returns e.g. "1.5 MiB".
std::string format_byte_size(int64_t bytes);
std::string join_strings(std::span<const std::string> parts, std::string_view separator);
// Returns the first three `items` and the count of the others, e.g. "a, b, c and 5 more".
std::string format_truncated_list(std::span<const std::string> items);
std::string format_quoted_names(std::span<const std::string> names);

// Colours the first occurrence of `substring` in `text`. Call after wrapping, which would count escape codes as
// columns.
std::string apply_colour(std::string text, std::string_view substring, std::string_view colour,
                         const TerminalStyle& style);
// Returns `title` on its own line, preceded by an empty line.
std::string format_heading(std::string_view title, const TerminalStyle& style, std::string_view colour = kBold);

// Wraps `text` at spaces to `width` columns. The first line starts with `prefix`; later lines are indented to match.
// Never splits a word, so that names can be copied.
std::string wrap_text(std::string_view prefix, std::string_view text, int width);

// `format_table` returns indented lines of aligned, escaped cells. `alignment` has an 'l' or an 'r' for each column.
using TableRow = std::vector<std::string>;
std::string format_table(std::span<const TableRow> rows, std::string_view alignment);

}  // namespace tensorblame
