#pragma once

#include <vector>

#include "analysis/core/reproducer.h"
#include "tensorblame/report.h"

namespace tensorblame {

// Makes the findings, rankings and reproducers of a generation graph name the model's own nodes, each only once,
// whichever steps they occur in. `reproducers` may be null.
void merge_decode_steps(Report& report, std::vector<Reproducer>* reproducers);

}  // namespace tensorblame
