#include "support/number_format.h"

#include <fmt/core.h>

#include <cmath>

namespace tensorblame {

std::string format_integer(int64_t number) {
  std::string text = std::to_string(number);
  const size_t sign_length = number < 0 ? 1 : 0;
  for (size_t end = text.size(); end > sign_length + 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

std::string format_count(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_integer(count), noun, count == 1 ? "" : "s");
}

std::string format_percent(double ratio) {
  const double percentage = 100 * ratio;
  if (!std::isfinite(percentage)) return fmt::format("{}", percentage);
  if (ratio == 0) return "0%";
  if (ratio >= 0.1 && ratio < 1000) return format_integer(std::llround(percentage)) + "%";
  return fmt::format("{:.2g}%", percentage);
}

}  // namespace tensorblame
