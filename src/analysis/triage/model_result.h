#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "tensorblame/diagnostic.h"
#include "tensorblame/suite.h"

namespace tensorblame {

// The model-independent features of a node.
struct NodeKind {
  std::string op_type;
  std::vector<std::string> features;  // "direction=bidirectional", "type=float16"; most significant first

  bool operator==(const NodeKind&) const = default;
  bool operator<(const NodeKind& other) const {
    return std::tie(op_type, features) < std::tie(other.op_type, other.features);
  }
};

// The number of nodes of each kind.
using NodeCounts = std::map<NodeKind, int64_t>;

// The data from which the text with the same names in FailureRecord is rendered. A member is empty if that text is not
// ours, such as an operator type or a runtime's message, and in a stored record that has only text.
struct FailureDiagnostics {
  Diagnostics label;
  Diagnostics message;
  Diagnostics reason;
};

// One failure of one model.
struct FailureRecord {
  FailureKind kind = FailureKind::unchecked;
  // The operator, the operators that fail only in combination, or a stage or model family from a log. May be empty.
  std::string label;
  std::string message;
  // If `is_located`, every node fails; otherwise at least one does.
  std::vector<NodeKind> nodes;
  bool is_located = true;
  std::string reproducer_directory;  // empty if there is no reproducer
  int64_t reproducer_node_count = 0;
  int64_t reproducer_bytes = 0;
  // The parts of `message`. If `reason` is empty, `message` has neither a context nor captured output.
  std::string context;  // the file or node that precedes `reason`
  std::string reason;   // excludes the runtime's captured output
  bool exceeded_memory_limit = false;
  FailureDiagnostics diagnostics;
};

// The result for one model of a suite. It is independent of the other models, so it can be cached.
struct ModelResult {
  std::string name;
  Report report{.command = Command::check};
  std::string runtime;  // the runtime's description, "stored outputs" or "simulated"
  std::optional<ElementMatchCounts> match_counts;
  std::optional<double> required_tolerance;
  std::vector<FailureRecord> failures;
  NodeCounts passing_nodes;
  double elapsed_seconds = 0;
  double analysis_seconds = 0;
  bool is_cached = false;
  bool reached_limit = false;  // a run timed out or exceeded the memory limit, so other limits may change the result
  bool was_killed = false;     // a run received SIGKILL or SIGTERM, possibly from another process
};

bool is_major_mismatch(const ElementMatchCounts& counts);

// Creates the record for a caught `error`. Its message omits a leading `model_path`.
FailureRecord make_failure_record(FailureKind kind, const std::exception& error, std::string_view model_path);

// Creates the result for a model whose analysis was aborted by the failure in `record`.
ModelResult make_aborted_result(std::string name, std::string path, FailureRecord record);

// Creates the result for a model that appears only as a line in a log.
ModelResult make_result_from_log(std::string name, const ElementMatchCounts& match_counts);

}  // namespace tensorblame
