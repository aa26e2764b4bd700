#pragma once

#include "formats/model_format.h"

namespace tensorblame::aten {

// Returns the format of torch.export archives and of the rows of operator tables.
const ModelFormat& get_model_format();

}  // namespace tensorblame::aten
