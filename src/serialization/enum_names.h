#pragma once

#include <cstddef>
#include <string_view>

#include "tensorblame/ops.h"
#include "tensorblame/repair.h"
#include "tensorblame/report.h"
#include "tensorblame/suite.h"

// The names of the enumerators of the result types, in declaration order. JSON and all other output formats use these
// names.
namespace tensorblame {

inline constexpr std::string_view kVerdictNames[] = {"identical", "rounding", "precision", "defect", "inconclusive"};
inline constexpr std::string_view kCauseNames[] = {"graph", "weights", "precision", "runtime"};
inline constexpr std::string_view kCommandNames[] = {"diff", "check", "compare"};
inline constexpr std::string_view kIsolatedRunStatusNames[] = {"Done", "Fallback", "Failed", "Unknown"};
inline constexpr std::string_view kFixOutcomeNames[] = {"repaired", "unharmed", "impossible"};
inline constexpr std::string_view kFailureKindNames[] = {"wrong_result", "crash",     "timeout", "graph",
                                                         "weights",      "precision", "refusal", "gross_mismatch",
                                                         "near_miss",    "rounding",  "load",    "unchecked"};
inline constexpr std::string_view kSuiteChangeKindNames[] = {"regression", "fix", "other", "missing"};

constexpr std::string_view get_enum_name(Verdict verdict) { return kVerdictNames[static_cast<size_t>(verdict)]; }
constexpr std::string_view get_enum_name(Cause cause) { return kCauseNames[static_cast<size_t>(cause)]; }
constexpr std::string_view get_enum_name(Command command) { return kCommandNames[static_cast<size_t>(command)]; }
constexpr std::string_view get_enum_name(FailureKind kind) { return kFailureKindNames[static_cast<size_t>(kind)]; }

constexpr std::string_view get_enum_name(CompilationStatus status) {
  return kCompilationStatusNames[static_cast<size_t>(status)];
}

constexpr std::string_view get_enum_name(IsolatedRunStatus status) {
  return kIsolatedRunStatusNames[static_cast<size_t>(status)];
}

constexpr std::string_view get_enum_name(FixReport::Outcome outcome) {
  return kFixOutcomeNames[static_cast<size_t>(outcome)];
}

constexpr std::string_view get_enum_name(SuiteChange::Kind kind) {
  return kSuiteChangeKindNames[static_cast<size_t>(kind)];
}

}  // namespace tensorblame
