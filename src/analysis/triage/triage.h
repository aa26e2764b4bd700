#pragma once

#include <set>
#include <string>
#include <vector>

#include "analysis/triage/model_result.h"

namespace tensorblame {

// Groups the model results of a suite by cause. Retains only the data that the report and the grouping require.
class Triage {
 public:
  // The messages of `model_result` must be rendered. The messages are compared and quoted as opaque text.
  void add_result(ModelResult model_result);
  // Builds the report, which is independent of the order of the `add_result` calls.
  SuiteReport build_report() &&;

 private:
  struct Entry {
    SuiteModel model;
    std::vector<FailureRecord> failures;
    int64_t node_count = 0;
  };

  std::vector<Entry> entries_;
  NodeCounts passing_nodes_;
  std::set<std::string> runtimes_;
};

}  // namespace tensorblame
