#pragma once

#include "driver/options.h"
#include "suite/job.h"

// Converts between the options of `diff` or `check` and a suite's serialisable task.
namespace tensorblame::driver {

suite::Task to_task(const CommandOptions& options);
CommandOptions to_options(const suite::Task& task);

}  // namespace tensorblame::driver
