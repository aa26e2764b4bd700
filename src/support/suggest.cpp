#include "support/suggest.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

namespace tensorblame {
namespace {

std::string to_lower_case(std::string_view text) {
  std::string lower_case_text(text);
  for (char& character : lower_case_text)
    character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return lower_case_text;
}

// Returns the minimum number of insertions, deletions, substitutions and adjacent transpositions, capped at `limit`.
size_t compute_edit_distance(std::string_view a, std::string_view b, size_t limit) {
  if (a.size() >= b.size() + limit || b.size() >= a.size() + limit) return limit;
  std::vector<size_t> second_previous_row(b.size() + 1);
  std::vector<size_t> previous_row(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    std::swap(second_previous_row, previous_row);
    std::swap(previous_row, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({previous_row[j] + 1, row[j - 1] + 1, previous_row[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], second_previous_row[j - 2] + 1);
    }
    if (std::ranges::min(row) >= limit) return limit;
  }
  return std::min(row.back(), limit);
}

}  // namespace

std::string format_name_suggestion(std::string_view input_name, std::span<const std::string_view> known_names) {
  constexpr size_t kMaxNameLength = 256;
  constexpr size_t kMinSubstringLength = 4;
  if (input_name.size() > kMaxNameLength) return {};
  const std::string lowered_input = to_lower_case(input_name);
  size_t min_distance = std::min<size_t>((lowered_input.size() + 1) / 4, 3) + 1;
  std::string_view closest_name;
  std::string_view shortest_superstring;  // the shortest name that contains `input_name`
  for (const std::string_view name : known_names) {
    if (name == input_name) return {};
    const std::string lower_case_text = to_lower_case(name);
    if (const size_t distance = compute_edit_distance(lowered_input, lower_case_text, min_distance);
        distance < min_distance) {
      min_distance = distance;
      closest_name = name;
    }
    const bool contains_input =
        lowered_input.size() >= kMinSubstringLength && lower_case_text.find(lowered_input) != std::string::npos;
    if (contains_input && (shortest_superstring.empty() || name.size() < shortest_superstring.size()))
      shortest_superstring = name;
  }
  if (closest_name.empty()) closest_name = shortest_superstring;
  return closest_name.empty() ? "" : fmt::format(" (did you mean \"{}\"?)", closest_name);
}

}  // namespace tensorblame
