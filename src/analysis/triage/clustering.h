#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/triage/rules.h"

namespace tensorblame {

// One failure record of one model, or the part of the record that belongs to one node kind.
struct FailureCase {
  int model_index = 0;
  int64_t model_node_count = 0;
  const FailureRecord* record = nullptr;
  std::vector<const NodeKind*> nodes;  // at least one is faulty; set by `cluster_failures`
};

// The cases that have the same cause and FailureKind, ordered by model index.
struct FailureCluster {
  std::vector<FailureCase> cases;
  std::string label;  // used if `rule` is absent
  std::optional<FailureRule> rule;
};

std::vector<FailureCluster> cluster_failures(const std::vector<FailureCase>& cases, const NodeCounts& passing_nodes);

}  // namespace tensorblame
