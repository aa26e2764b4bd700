#pragma once

#include <vector>

#include "tensorblame/suite.h"

namespace tensorblame {

// Returns the models whose status differs from `baseline`: regressions, then fixes, then other changes. A new model
// that does not pass is a regression, as is a failing model with a new failure cause. The messages of both reports must
// be rendered.
std::vector<SuiteChange> compare_with_baseline(const SuiteReport& baseline, const SuiteReport& current);

}  // namespace tensorblame
