#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorblame/diagnostic.h"
#include "tensorblame/report.h"

// The result of a suite of models. Every output format, including JSON, is rendered from `SuiteReport` alone.
namespace tensorblame {

// The failure category of a model, in descending order of severity.
enum class FailureKind : uint8_t {
  wrong_result,
  crash,
  timeout,
  graph,
  weights,
  precision,
  runtime_error,   // the runtime reported a load, compile or execution error
  major_mismatch,  // no identified cause, as for `minor_mismatch`
  minor_mismatch,
  rounding,    // correct, but outside the tolerance
  load_error,  // tensorblame could not read or run the model
  unchecked,
};

// Counts the elements within `tolerance`, summed over outputs and samples.
struct ElementMatchCounts {
  Tolerance tolerance;
  int64_t matching_count = 0;
  int64_t total_count = 0;

  bool is_exact() const { return matching_count == total_count; }
};

// The data from which the lists of text with the same names in SuiteModel were rendered. Empty for a stored result that
// has only text.
struct SuiteModelDiagnostics {
  Diagnostics unchecked;
  Diagnostics gate_failures;
};

struct SuiteModel {
  std::string name;
  std::string path;  // empty if the model appears only in a log
  Verdict verdict = Verdict::inconclusive;
  std::optional<ElementMatchCounts> match_counts;  // against the stored expected outputs, else as in Report::outputs
  std::optional<double> required_tolerance;        // the minimum rtol = atol at which every element matches
  std::vector<Finding> findings;
  std::vector<std::string> unchecked;
  std::vector<std::string> gate_failures;
  std::vector<int> group_indices;  // into SuiteReport::groups
  double elapsed_seconds = 0;
  double analysis_seconds = 0;  // the time spent loading, analysing and waiting for the runtime
  bool is_cached = false;       // reused from an earlier run
  SuiteModelDiagnostics diagnostics;

  bool has_failed() const {
    return verdict == Verdict::precision || verdict == Verdict::defect || !gate_failures.empty();
  }
  bool has_passed() const { return !has_failed() && verdict != Verdict::inconclusive; }
};

// The data from which `SuiteGroup::title` and `SuiteGroup::evidence` are rendered.
struct SuiteGroupDiagnostics {
  Diagnostics title;
  Diagnostics evidence;  // one diagnostic for each entry
};

// The models that fail with the same cause.
struct SuiteGroup {
  FailureKind kind = FailureKind::unchecked;
  std::string title;                    // "LSTM, direction=bidirectional"
  std::string op_type;                  // empty if the cause is not a single operator
  std::vector<std::string> conditions;  // features that the failing nodes have and the passing nodes lack
  std::vector<std::string> evidence;
  std::vector<int> model_indices;            // into SuiteReport::models
  int example_index = 0;                     // the model with the smallest reproducer, otherwise the smallest model
  std::string reproducer_directory;          // empty if there is no reproducer
  std::optional<double> required_tolerance;  // for `rounding`: the maximum over the group's models
  SuiteGroupDiagnostics diagnostics;
};

// The change in a model's status relative to a baseline report.
struct SuiteChange {
  enum class Kind : uint8_t { regression, fix, other, missing };
  Kind kind = Kind::other;
  std::string name;
  std::string previous_status;  // a short description
  std::string current_status;
};

// The data from which `SuiteReport::notes` is rendered, one diagnostic for each entry.
struct SuiteDiagnostics {
  Diagnostics notes;
};

struct SuiteReport {
  Verdict verdict = Verdict::inconclusive;  // the most severe verdict among `models`
  std::vector<std::string> runtimes;
  std::vector<SuiteModel> models;  // sorted by name
  std::vector<SuiteGroup> groups;  // largest first
  std::vector<std::string> notes;
  std::string baseline_path;  // empty if no baseline report was specified
  std::vector<SuiteChange> changes;
  SuiteDiagnostics diagnostics;
};

}  // namespace tensorblame
