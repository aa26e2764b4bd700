#pragma once

#include <string>
#include <string_view>

#include "analysis/core/progress.h"
#include "graph/graph.h"

namespace tensorblame {

// Reports the progress of one pass over a graph, as "STAGE" or "STAGE, layer N".
class StageProgress {
 public:
  StageProgress(ProgressCallback callback, std::string_view stage);

  // `node` is the node that ran last.
  void report(const Node& node, double fraction);

 private:
  ProgressCallback callback_;
  std::string label_;
  size_t stage_length_;
};

}  // namespace tensorblame
