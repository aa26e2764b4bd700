#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorblame/diagnostic.h"
#include "tensorblame/report.h"

// The results of `fix` and `rewrite`. Errors are measured as in report.h.
namespace tensorblame {

struct NodeLabel {
  std::string name;
  std::string op_type;
  std::string scope;
};

// The data from which the `reason` of a HighPrecisionRegion or of ExcludedNodes is rendered.
struct ReasonDiagnostics {
  Diagnostics reason;
};

// A connected set of nodes that all compute in float32 or without quantisation.
struct HighPrecisionRegion {
  std::vector<NodeLabel> nodes;
  std::string reason;           // the measurement that justifies the region
  double error_if_removed = 0;  // with all other regions retained, on a sample where it exceeds the budget
  ReasonDiagnostics diagnostics;
};

// Nodes that are excluded from conversion and stay in float32 regardless of the error.
struct ExcludedNodes {
  std::string reason;
  std::vector<NodeLabel> nodes;
  ReasonDiagnostics diagnostics;
};

// The errors of one model output, as maxima over all samples.
struct RepairedOutput {
  std::string name;
  double budget = 0;
  double error_before = 0;  // with no high-precision nodes
  double error_after = 0;   // of the written file, if any; if `infeasible`, with all regions retained
};

// The data from which `FixReport::notes` is rendered, one diagnostic for each entry.
struct FixDiagnostics {
  Diagnostics notes;
};

struct FixReport {
  enum class Outcome : uint8_t { repaired, within_budget, infeasible };

  Outcome outcome = Outcome::infeasible;
  ModelDescription model;
  std::optional<ModelDescription> reference;
  std::string precision;                    // of the nodes outside `regions`: "float16", "quantised" or "unchanged"
  std::string output_path;                  // empty if no file was written
  bool is_verified = false;                 // `output_path` is a model that was reloaded and run
  std::vector<Finding> corrected_findings;  // the defects whose attributes or constants were replaced
  std::vector<HighPrecisionRegion> regions;
  std::vector<ExcludedNodes> excluded_nodes;
  std::vector<RepairedOutput> outputs;
  std::vector<std::string> notes;
  int64_t run_count = 0;  // full and partial model executions
  uint64_t seed = 0;
  std::vector<SampleDescription> samples;
  FixDiagnostics diagnostics;
};

struct RewriteMatch {
  std::vector<NodeLabel> nodes;  // the nodes that the pattern matched, outermost first
  std::string parent_name;       // the function or node whose body contains `nodes`; empty in the main graph
};

struct AppliedRule {
  std::string text;
  std::vector<RewriteMatch> matches;
};

struct RewriteReport {
  std::string model;
  std::string output_path;  // empty if no rule matched
  std::vector<AppliedRule> rules;
  std::optional<Report> diff;  // compares the rewritten model with the original
};

}  // namespace tensorblame
