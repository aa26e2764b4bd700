#pragma once

#include "formats/model_format.h"

namespace tensorblame::coreml {

// Returns the format of Core ML programs.
const ModelFormat& get_model_format();

}  // namespace tensorblame::coreml
