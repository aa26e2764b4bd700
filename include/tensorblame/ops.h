#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorblame/compilation_status.h"
#include "tensorblame/diagnostic.h"
#include "tensorblame/report.h"

// The result of `ops`. Every output format is rendered from `OpsReport` alone.
namespace tensorblame {

// The execution status of one node run in isolation, independent of its accuracy.
enum class IsolatedRunStatus : uint8_t { succeeded, fallback, failed, unknown };

// The data from which `AccuracyResult::detail` is rendered.
struct AccuracyDiagnostics {
  Diagnostics detail;
};

// The accuracy of one result relative to exact arithmetic on the same operands. Metrics are for the worst output.
struct AccuracyResult {
  Verdict verdict = Verdict::inconclusive;
  std::string detail;           // describes a failure, an anomaly or a skipped check; otherwise empty
  std::optional<double> error;  // relative 2-norm error; for integers, the fraction of unequal elements
  std::optional<double> max_abs_diff;
  std::optional<double> pcc;
  AccuracyDiagnostics diagnostics;
};

// One distinct signature of an operator: its shapes, types and scalar arguments.
struct OperatorSignature {
  std::vector<std::string> arguments;  // "Tensor<[2, 7]> self = ?", "int dim = -1"
  int64_t node_count = 1;
  Place location;  // of the first node; empty for a table row
  CompilationStatus compilation_status = CompilationStatus::unknown;
  IsolatedRunStatus isolated_status = IsolatedRunStatus::unknown;
  std::optional<int64_t> host_copy_count;
  AccuracyResult accuracy;
  std::optional<int64_t> failure_number;  // 1-based; set if the run failed or the verdict is `precision` or `defect`
};

struct OperatorSummary {
  std::string op_type;
  std::vector<OperatorSignature> signatures;
  Verdict verdict = Verdict::inconclusive;
  int64_t converted_count = 0;
  int64_t removed_count = 0;
  int64_t fallback_count = 0;
  double score = 0;  // the fraction of signatures that are converted or removed
};

// The data from which the lists of text with the same names in OpsReport are rendered, one diagnostic for each entry.
struct OpsDiagnostics {
  Diagnostics notes;
  Diagnostics unchecked;
};

struct OpsReport {
  Verdict verdict = Verdict::inconclusive;
  ModelDescription source;  // the model or the table
  std::string dtype;        // the default for tensors whose signature specifies no type
  bool random_inputs = false;
  uint64_t seed = 0;
  std::vector<OperatorSummary> operators;  // sorted by `op_type`
  std::vector<std::string> notes;
  std::vector<std::string> unchecked;  // skipped checks that no signature reports
  OpsDiagnostics diagnostics;
};

}  // namespace tensorblame
