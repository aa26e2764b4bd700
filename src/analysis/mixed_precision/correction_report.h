#pragma once

#include <vector>

#include "graph/graph.h"
#include "tensorblame/repair.h"

// The report of `fix` for a model whose attributes or constants were corrected.
namespace tensorblame {

struct CorrectionHistory {
  Report before;                  // the diff of the original model
  std::vector<Finding> findings;  // those that were corrected, in any round
  int round_count = 0;
};

// The outcome is `repaired` only if `after`, the diff of the written file, passes.
FixReport make_correction_report(const Graph& model, const CorrectionHistory& history, const Report& after);

// Returns `repair`, the precision repair of the corrected model, as a report on the original model.
FixReport merge_precision_repair(const FixReport& correction, FixReport repair);

}  // namespace tensorblame
