#pragma once

#include "driver/options.h"

namespace tensorblame::driver {

// Throws Error if two outputs of `options` are the same file, or if two reports go to standard output.
void validate_distinct_outputs(const CommandOptions& options);

}  // namespace tensorblame::driver
