#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "analysis/triage/model_result.h"

// Infers rules from the features that failing nodes have and passing nodes lack.
namespace tensorblame {

struct FailureRule {
  std::string op_type;  // empty matches any operator
  std::vector<std::string> conditions;
  int64_t covered_passing_count = 0;                // passing nodes that match the rule (counterexamples)
  int64_t uncovered_passing_count = 0;              // the other passing nodes of `op_type`
  std::vector<std::string> alternative_conditions;  // conditions with equal coverage

  bool covers_node(const NodeKind& node) const;
  // Joins `op_type` and `conditions`, as in "LSTM, direction=bidirectional".
  std::string to_string() const;
};

// Returns `node` with derived features, such as "dilations>1" for "dilations=[2, 2]", so that rules cover similar
// cases.
NodeKind add_derived_features(const NodeKind& node);

// Returns the fewest conditions that all `failing_nodes` satisfy and that exclude the most `passing_nodes`. Passing
// nodes that are identical to a failing node are ignored.
FailureRule find_common_rule(std::span<const NodeKind* const> failing_nodes, const NodeCounts& passing_nodes);

// Returns the rule that covers the most `cases`, among rules with at most two conditions that cover no passing node.
std::optional<FailureRule> find_max_coverage_rule(std::span<const std::vector<const NodeKind*>> cases,
                                                  const NodeCounts& passing_nodes);

}  // namespace tensorblame
