#include "serialization/derived_values.h"

#include <fmt/format.h>

#include "analysis/triage/model_result.h"
#include "serialization/enum_names.h"
#include "support/number_format.h"

namespace tensorblame {
namespace {

// Formats `value` like Python's repr(). fmt also writes the shortest round-trip digits and switches to exponent
// notation at the same magnitudes.
std::string format_python_float(double value) {
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

}  // namespace

bool is_simulated(const Report& report) {
  return report.command != Command::compare && report.reference.runtime.empty() && report.candidate.runtime.empty();
}

std::string format_signature(const OperatorSignature& signature) {
  return fmt::format("{}", fmt::join(signature.arguments, ", "));
}

std::string_view get_completion_label(const OperatorSummary& summary) {
  return summary.score == 1 ? "all" : (summary.score > 0 ? "some" : "none");
}

std::string_view get_match_class(const ElementMatchCounts& counts) {
  if (counts.is_exact()) return "exact";
  return get_enum_name(is_major_mismatch(counts) ? FailureKind::major_mismatch : FailureKind::minor_mismatch);
}

std::string format_match_line(const ElementMatchCounts& counts) {
  const double fraction = static_cast<double>(counts.matching_count) / static_cast<double>(counts.total_count);
  return fmt::format("matching values with (rtol,atol) = [{}, {}]: {} of {} = {}%",
                     format_python_float(counts.tolerance.rtol), format_python_float(counts.tolerance.atol),
                     counts.matching_count, counts.total_count, format_python_float(fraction * 100));
}

std::string format_group_summary(const SuiteGroup& group) {
  return fmt::format("{}: {}", group.title, format_count(std::ssize(group.model_indices), "model"));
}

}  // namespace tensorblame
