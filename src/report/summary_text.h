#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "tensorblame/report.h"

// Text shared by all output formats of `diff`, `check` and `compare`.
namespace tensorblame {

// Returns the lines that follow the verdict; there is at least one.
std::vector<std::string> format_headline(const Report& report);
// Explains why a `rounding` verdict can coexist with a failed tolerance. Returns "" for other verdicts.
std::string format_rounding_evidence(const Report& report);
// Returns the node and its location joined by `separator`, e.g. `Softmax "node_softmax"` and `layers.0.self_attn`.
std::string format_finding_title(const Finding& finding, std::string_view separator);
std::vector<std::string> format_finding_explanation(const Report& report, const Finding& finding);
// Returns a (label, input description) pair for each sample, truncated to `kMaxSampleCount` samples.
std::vector<std::pair<std::string, std::string>> format_input_summaries(const Report& report);
// Returns the paired tensor and checked node counts, the seed, and the runtimes that produced the values.
std::string format_coverage_summary(const Report& report);

// Returns a sort key that increases with the severity of the error in `output`.
std::tuple<bool, double, bool> get_severity_key(const TensorComparison& output);
// Returns the label of the baseline that the candidate is compared with.
std::string_view get_baseline_label(const Report& report);
std::string format_score_agreement(const ScoreAgreement& scores);
// Formats `fraction` as a percentage. A value below 1 is never rounded to "100%".
std::string format_fraction(double fraction);

}  // namespace tensorblame
