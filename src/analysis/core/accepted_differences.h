#pragma once

#include <optional>
#include <span>
#include <string>

#include "tensorblame/report.h"

namespace tensorblame {

// A known finding that must not fail a run. An empty or absent field matches any value.
struct AcceptedDifference {
  std::optional<Cause> cause;
  // `op_type`, `node` and `scope` are shell glob patterns.
  std::string op_type;
  std::string node;
  std::string scope;
  std::optional<double> max_output_error;
  std::string reason;
};

// Marks a finding as accepted if `entries` match all of its locations, and lists the entries that match no location.
// Adds diagnostics, so must be called before `render_messages`.
void apply_accepted_differences(Report& report, std::span<const AcceptedDifference> entries);

// Returns true if `report` has at least one finding and all findings are accepted.
bool are_all_findings_accepted(const Report& report);

// The result of a report for a CI job.
enum class PassStatus : uint8_t { passed, failed, inconclusive };
PassStatus get_pass_status(const Report& report);

}  // namespace tensorblame
