#pragma once

#include "tensorblame/report.h"

namespace tensorblame::driver {

// Adds the names of the gates, which only the format defines, to each finding about permuted gate blocks.
Report add_gate_names(Report report);

}  // namespace tensorblame::driver
