#pragma once

#include <vector>

#include "analysis/mixed_precision/search.h"
#include "tensorblame/repair.h"

namespace tensorblame::repair {

// Sets the outcome, regions, excluded nodes and notes of `result` from `search_result`.
void populate_fix_report(const RangeProfile& profile, const std::vector<PrecisionLoss>& losses,
                         const AssignmentSearchResult& search_result, FixReport& result);

}  // namespace tensorblame::repair
