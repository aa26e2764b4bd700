#pragma once

#include "driver/options.h"
#include "tensorblame/diagnostic.h"

namespace tensorblame::driver {

// Returns a note if `source` is a directory that is read through its shard index, and has other tensor files.
Diagnostics describe_unread_files(const DataSource& source);

}  // namespace tensorblame::driver
