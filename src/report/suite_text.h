#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorblame/suite.h"

// Text shared by all output formats of a suite report.
namespace tensorblame {

// Returns e.g. "needs rtol = atol = 0.0032" if `model` has a `rounding` verdict and exceeds its tolerance, else "".
std::string format_required_tolerance(const SuiteModel& model);
// Returns the evidence lines of `group` and, for a rounding group, the tolerance at which all its models pass.
std::vector<std::string> format_group_evidence(const SuiteGroup& group);
// Returns e.g. "64 models on onnxruntime 1.24.2: 40 pass, 20 fail, 4 inconclusive".
std::string format_headline(const SuiteReport& report);
// Returns e.g. "2 regressions, 1 fixed".
std::string format_change_counts(const SuiteReport& report);
// Returns the display label of `kind`, which differs from its JSON name.
std::string_view get_change_label(SuiteChange::Kind kind);
// Returns whether `model` was imported from a log and has no model file.
inline bool is_log_only(const SuiteModel& model) { return model.path.empty() && model.match_counts; }

}  // namespace tensorblame
