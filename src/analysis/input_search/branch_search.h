#pragma once

#include <span>

#include "analysis/input_search/trial_runner.h"

namespace tensorblame::input_search {

// Compares the models on inputs that take the branches which `samples` do not take, for conditions that depend on no
// activation. The comparison of a sample inlines those, so no region contains their other branches.
void search_branches(TrialRunner& runner, const InputDomain& domain, std::span<const Sample> samples);

}  // namespace tensorblame::input_search
