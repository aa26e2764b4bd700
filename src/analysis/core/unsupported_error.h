#pragma once

#include "tensorblame/diagnostic.h"
#include "tensorblame/error.h"

namespace tensorblame {

// Returns kUnsupportedAttribute if `error` is an UnsupportedAttribute, and otherwise kUnsupported.
Diagnostic describe_unsupported_error(const Unsupported& error);

}  // namespace tensorblame
