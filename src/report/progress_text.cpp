#include "report/progress_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "report/text.h"

namespace tensorblame {
namespace {

std::string_view get_stage_name(std::string_view label) { return label.substr(0, label.find(',')); }

}  // namespace

void ProgressFormatter::record(std::string_view label, double fraction, TimePoint time) {
  const Sample sample{std::clamp(fraction, 0.0, 1.0), time};
  if (sample.fraction < latest_.fraction || get_stage_name(label) != get_stage_name(label_)) stage_start_ = sample;
  latest_ = sample;
  label_ = label;
}

std::string ProgressFormatter::format() const {
  constexpr double kMinElapsedSeconds = 1;
  constexpr double kMaxSecondsShown = 100;
  std::string text = fmt::format("{:3.0f}%  {}", 100 * latest_.fraction, escape_unprintable(label_));
  const double elapsed_seconds = std::chrono::duration<double>(latest_.time - stage_start_.time).count();
  if (elapsed_seconds < kMinElapsedSeconds || latest_.fraction <= stage_start_.fraction) return text;
  const double seconds = elapsed_seconds * (1 - latest_.fraction) / (latest_.fraction - stage_start_.fraction);
  const bool uses_minutes = seconds > kMaxSecondsShown;
  return fmt::format("{}, about {:.0f} {} left in this stage", text, uses_minutes ? seconds / 60 : seconds,
                     uses_minutes ? "min" : "s");
}

}  // namespace tensorblame
