#pragma once

#include "analysis/pipelines/instance_pair.h"

namespace tensorblame {

// Returns `unchecked` without the unmatched outputs that are caches which the other model has no reason to return, and
// adds those to `notes`.
Diagnostics excuse_extra_cache_outputs(const InstancePair& instances, Diagnostics unchecked, Diagnostics& notes);

}  // namespace tensorblame
