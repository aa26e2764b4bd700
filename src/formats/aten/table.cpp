#include "formats/aten/table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <map>

#include "io/input_file.h"
#include "support/fail.h"
#include "support/plain_text.h"

// Pasted text preserves a table's tokens but not its cells or lines, so it is parsed as one token stream in which an
// operator name or an argument list may start at any position.
namespace tensorblame::aten {
namespace {

constexpr size_t kMaxTypeLength = 400;
constexpr size_t kMaxValueLength = 100'000;

class TableParser {
 public:
  TableParser(std::string_view text, const std::string& source) : source_(source) {
    const std::string normalised_text = absl::StrReplaceAll(std::string(text), {{"<br>", " "},
                                                                                {"<br/>", " "},
                                                                                {"<br />", " "},
                                                                                {"&lt;", "<"},
                                                                                {"&gt;", ">"},
                                                                                {"&nbsp;", " "},
                                                                                {"\xC2\xA0", " "},
                                                                                {"\xE2\x80\xAF", " "},
                                                                                {"\xE2\x80\x8B", ""},
                                                                                {"\xEF\xBB\xBF", ""},
                                                                                {"\xE2\x88\x92", "-"},
                                                                                {"\r\n", "\n"},
                                                                                {"\r", "\n"},
                                                                                {"\\", ""},
                                                                                {"|", " "},
                                                                                {"`", ""},
                                                                                {"**", " "},
                                                                                {"#", " "},
                                                                                {"\"", " "}});
    bool is_in_escape_sequence = false;  // ANSI colour codes from a terminal or a log
    for (const char byte : normalised_text) {
      if (byte == '\033' || is_in_escape_sequence) {
        is_in_escape_sequence = !absl::ascii_isalpha(byte);
        continue;
      }
      if (byte == '\n') line_ends_.push_back(text_.size());
      if (!absl::ascii_isspace(byte)) {
        text_ += byte;
      } else if (!text_.empty() && text_.back() != ' ') {
        text_ += ' ';
      }
    }
  }

  Table parse_rows() {
    while (position_ < text_.size() && !read_footer()) {
      if (read_row()) continue;
      const std::string token = read_token(kMaxTypeLength, false);
      if (token == "=" && !table_.rows.empty()) throw_parse_error("expected an argument such as \"int dim = -1\"");
      position_ = std::min(text_.find(' ', position_), text_.size() - 1) + 1;
      const bool is_title = token != "Operations" && token != "ATen" &&
                            (get_remaining_text().starts_with("Input Variations") ||
                             get_remaining_text().starts_with("ATen Input Variations"));
      if (is_title || token.starts_with("aten.") || token.starts_with("torch.ops.aten.")) start_operator(token);
    }
    if (std::ranges::none_of(table_.rows,
                             [](const OperatorTableRow& row) { return row.target.starts_with("aten."); })) {
      fail(
          "{}: this is neither a model nor a table of ATen variations, which has rows such as "
          "\"Tensor<[2, 7]> self = ?\" under a name such as aten.exp.default",
          source_);
    }
    record_missing_rows();
    return std::move(table_);
  }

 private:
  std::string_view get_remaining_text() const { return std::string_view(text_).substr(position_); }

  bool consume_prefix(std::string_view expected) {
    const bool is_match = get_remaining_text().starts_with(expected);
    if (is_match) position_ += expected.size();
    return is_match;
  }

  [[noreturn]] void throw_parse_error(std::string_view reason) const {
    const auto line = std::ranges::lower_bound(line_ends_, position_) - line_ends_.begin() + 1;
    fail("{}:{}: {}; copy the table again, or remove the row", source_, line, reason);
  }

  // Reads up to the next space or comma, outside brackets if `track_brackets`. Returns an empty string if there is no
  // delimiter within `max_length` characters.
  std::string read_token(size_t max_length, bool track_brackets = true) {
    const std::string_view text = get_remaining_text().substr(0, max_length);
    int depth = 0;
    size_t size = 0;
    for (; size < text.size() && (depth > 0 || (text[size] != ' ' && text[size] != ',')); ++size) {
      if (track_brackets && std::string_view("[<(").find(text[size]) != std::string_view::npos) ++depth;
      if (track_brackets && std::string_view("]>)").find(text[size]) != std::string_view::npos) --depth;
    }
    if (depth != 0 || size == max_length) return {};
    position_ += size;
    return std::string(text.substr(0, size));
  }

  std::optional<TableArgument> read_argument() {
    const size_t start = position_;
    TableArgument argument{.type = read_token(kMaxTypeLength)};
    if (!argument.type.empty() && absl::ascii_isalpha(argument.type.front()) && consume_prefix(" ")) {
      argument.name = read_token(kMaxTypeLength, false);
    }
    if (argument.name.empty() || !consume_prefix(" = ")) {
      position_ = start;
      return std::nullopt;
    }
    argument.value = read_token(kMaxValueLength);
    if (argument.value.empty() || argument.value.find(" = ") != std::string::npos) {
      throw_parse_error(fmt::format("the value of \"{}\" is truncated", argument.name));
    }
    const size_t end = position_;
    const std::string next_token = consume_prefix(" ") ? read_token(kMaxTypeLength, false) : "";
    if (argument.value == "?" && find_dtype_by_name(next_token)) {
      argument.value += " " + next_token;
    } else {
      position_ = end;
    }
    return argument;
  }

  bool read_row() {
    if (target_.empty()) return false;
    OperatorTableRow row{.target = target_};
    while (std::optional<TableArgument> argument = read_argument()) {
      row.arguments.push_back(*std::move(argument));
      if (!consume_prefix(",") && !consume_prefix(" ,")) {
        table_.rows.push_back(std::move(row));
        return true;
      }
      consume_prefix(" ");
    }
    if (!row.arguments.empty()) throw_parse_error("no argument follows the comma");
    return false;
  }

  // In the summary, `name` is followed by its variation count and by other counts.
  void start_operator(std::string_view name) {
    if (name.starts_with("torch.ops.")) name.remove_prefix(std::string_view("torch.ops.").size());
    target_ = name;
    const size_t start = position_;
    int32_t count = 0;
    int32_t converted_count = 0;
    if (absl::SimpleAtoi(read_token(kMaxTypeLength, false), &count) && consume_prefix(" ") &&
        absl::SimpleAtoi(read_token(kMaxTypeLength, false), &converted_count)) {
      expected_row_counts_[target_] = count;
    }
    position_ = start;
  }

  // Parses the footer of a table that tensorblame wrote. The text after the footer is ignored.
  bool read_footer() {
    const size_t start = position_;
    if (consume_prefix("Unmarked tensors are ")) {
      std::string name = read_token(kMaxTypeLength, false);
      if (name.ends_with('.')) name.pop_back();
      table_.type = find_dtype_by_name(name);
    }
    position_ = start;
    return table_.type.has_value();
  }

  void record_missing_rows() {
    int64_t total_count = 0;
    for (const auto& [target, count] : expected_row_counts_) total_count += count;
    for (const OperatorTableRow& row : table_.rows) --expected_row_counts_[row.target];
    std::erase_if(expected_row_counts_, [](const auto& entry) { return entry.second <= 0; });
    if (expected_row_counts_.empty()) return;
    int64_t missing_count = 0;
    for (const auto& [target, count] : expected_row_counts_) missing_count += count;
    table_.missing_row_messages.push_back(fmt::format(
        "The table is missing {} of the {} variations that its summary lists, starting at {}. Copy the entire "
        "table, or omit the summary.",
        missing_count, total_count, expected_row_counts_.begin()->first));
  }

  const std::string& source_;
  std::string text_;
  std::vector<size_t> line_ends_;
  size_t position_ = 0;
  std::string target_;
  std::map<std::string, int64_t> expected_row_counts_;
  Table table_;
};

}  // namespace

bool is_table(const std::filesystem::path& path) {
  constexpr size_t kProbeByteCount = 512;
  std::error_code error_code;
  if (!std::filesystem::is_regular_file(path, error_code)) return std::filesystem::is_fifo(path, error_code);
  const std::shared_ptr<Buffer> file = map_input_file(path);
  const std::string_view prefix = as_string_view(*file).substr(0, kProbeByteCount);
  const auto is_binary = [](char byte) { return absl::ascii_iscntrl(byte) && !absl::ascii_isspace(byte); };
  const bool is_text = !prefix.empty() && path.extension() != ".onnx" && std::ranges::none_of(prefix, is_binary);
  return is_text || is_utf16(prefix) || path.extension() == ".md" || path.extension() == ".txt";
}

Table parse_table(std::string_view text, const std::string& source) { return TableParser(text, source).parse_rows(); }

}  // namespace tensorblame::aten
