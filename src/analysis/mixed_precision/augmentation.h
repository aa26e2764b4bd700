#pragma once

#include <optional>
#include <vector>

#include "analysis/inputs/inputs.h"

namespace tensorblame::repair {

// Returns a copy of one of `samples` with every image rolled and mirrored, or `nullopt` if no input is an image.
// `augmentation_number` is 1-based.
std::optional<Sample> augment_images(const std::vector<Sample>& samples, int augmentation_number);

}  // namespace tensorblame::repair
