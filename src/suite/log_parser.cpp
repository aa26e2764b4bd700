#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <utility>

#include "suite/sources.h"
#include "support/fail.h"

namespace tensorblame::suite {
namespace {

constexpr std::string_view kEntryKeyword = "matching";
constexpr size_t kMaxEntryLength = 300;

std::string_view get_last_component(std::string_view text, std::string_view separators) {
  text = text.substr(0, text.find_last_not_of(separators) + 1);
  return text.substr(text.find_last_of(separators) + 1);
}

// Extracts NAME from a grep prefix, "test-run/NAME/inference_comparison.log:", or from "NAME:".
std::string extract_model_name(std::string_view prefix) {
  if (const size_t extension_offset = prefix.rfind(".log"); extension_offset != std::string_view::npos) {
    const size_t separator_offset = prefix.find_last_of("/\\", extension_offset);
    const bool is_named_for_model = prefix.find("inference_comparison") == std::string_view::npos;
    if (!is_named_for_model && separator_offset == std::string_view::npos) return "";
    prefix = prefix.substr(0, is_named_for_model ? extension_offset : separator_offset);
    return std::string(get_last_component(prefix, "/\\ \t`\"'|>"));
  }
  const bool is_label = prefix.substr(0, prefix.find_last_not_of(" \t") + 1).ends_with(':');
  return is_label ? std::string(get_last_component(prefix, ": \t`\"'|>")) : "";
}

// Removes ANSI colour codes, non-breaking spaces and Markdown escapes from text that was copied from a terminal or a
// web page.
std::string strip_formatting(std::string_view text) {
  std::string result =
      absl::StrReplaceAll(std::string(text), {{"\xC2\xA0", " "}, {"\\[", "["}, {"\\]", "]"}, {"\\_", "_"}});
  for (size_t offset = result.rfind("\033["); offset != std::string::npos; offset = result.rfind("\033[", offset)) {
    result.erase(offset, std::min(result.find_first_not_of("0123456789;", offset + 2), result.size()) + 1 - offset);
  }
  return result;
}

bool is_log_entry(const std::string& remainder) {
  int end = 0;
  std::sscanf(remainder.c_str(), " values with ( rtol%n", &end);
  return end > 0;
}

std::optional<ElementMatchCounts> parse_counts(const std::string& remainder, size_t& length) {
  ElementMatchCounts matching;
  int end = 0;
  std::sscanf(
      remainder.c_str(), " values with ( rtol , atol ) = %*[[(] %lf , %lf %*[])] : %18" SCNd64 " of %18" SCNd64 " =%n",
      &matching.tolerance.rtol, &matching.tolerance.atol, &matching.matching_count, &matching.total_count, &end);
  length = std::min(remainder.find_first_of("%\r\n", end), remainder.size());
  if (end == 0 || matching.matching_count < 0 || matching.matching_count > matching.total_count) return std::nullopt;
  return matching;
}

}  // namespace

std::vector<LogEntry> parse_log(std::string_view text, const std::string& source) {
  std::vector<LogEntry> entries;
  int64_t line_number = 1;
  const char line_terminator = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  for (size_t offset = text.find(kEntryKeyword); offset != std::string_view::npos;
       offset = text.find(kEntryKeyword, offset)) {
    const std::string remainder = strip_formatting(text.substr(offset + kEntryKeyword.size(), kMaxEntryLength));
    if (!is_log_entry(remainder)) {
      ++offset;
      continue;
    }
    const std::string_view preceding_text = text.substr(0, offset);
    line_number += std::ranges::count(preceding_text, line_terminator);
    text.remove_prefix(std::exchange(offset, 0) + kEntryKeyword.size());
    size_t length = 0;
    const std::optional<ElementMatchCounts> matching = parse_counts(remainder, length);
    if (!matching) {
      fail("{}: line {}: expected `matching values with (rtol,atol) = [R, A]: K of N = P%`, with K at most N", source,
           line_number);
    }
    const std::string prefix = strip_formatting(preceding_text.substr(preceding_text.find_last_of("\r\n") + 1));
    if (matching->total_count > 0) entries.push_back({extract_model_name(prefix), line_number, *matching});
    line_number += std::ranges::count(text.substr(0, length), line_terminator);
    text.remove_prefix(length);
  }
  return entries;
}

}  // namespace tensorblame::suite
