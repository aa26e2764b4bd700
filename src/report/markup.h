#pragma once

#include <span>
#include <string>
#include <string_view>

// Escaping of user-supplied text for CSV, Markdown and XML. Control characters are escaped as by `escape_unprintable`.
namespace tensorblame {

// Quotes `text` if necessary. Prefixes an apostrophe to non-numeric text that a spreadsheet would parse as a formula.
std::string escape_csv_cell(std::string_view text);
// Returns the escaped `cells` as one CSV row, including the newline.
std::string format_csv_row(std::span<const std::string> cells);

// Escapes `text` for a table cell or any position except the start of a line. Escaping is minimal, so that the
// Markdown source stays readable.
std::string escape_markdown(std::string_view text);
// Returns `text` as a code span. If `is_in_table`, also escapes "|".
std::string format_markdown_code(std::string_view text, bool is_in_table = false);
// Returns one table row, including the newline. `cells` must already be escaped.
std::string format_markdown_row(std::span<const std::string> cells);
// Returns the delimiter row that follows a table header. `alignment` has an 'l' or an 'r' for each column.
std::string format_markdown_delimiter_row(std::string_view alignment);

// Escapes `text` for element content or an attribute value in XML or HTML. Preserves line feeds.
std::string escape_xml(std::string_view text);

}  // namespace tensorblame
