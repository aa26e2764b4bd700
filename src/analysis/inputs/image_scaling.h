#pragma once

#include <optional>
#include <span>

#include "analysis/inputs/inputs.h"
#include "graph/graph.h"
#include "tensorblame/diagnostic.h"

// A converter may embed an image's scale and bias in the model, which then takes raw instead of scaled pixels.
namespace tensorblame {

// Returns `model` without the part of its scale and bias that `other_model` expects its caller to apply. That is all of
// it if `other_model` does not normalise its input. Otherwise the remainder is compared with that normalisation like
// any other nodes. Returns nullopt if nothing is removed, or if `other_model` also has an image input.
std::optional<Graph> remove_pixel_scaling(const Graph& model, const Graph& other_model);

// Returns a diagnostic for each image input whose range is inconsistent with the preprocessed tensors in
// `request.user_inputs`. `models` must be the results of `remove_pixel_scaling`.
Diagnostics find_image_range_mismatches(std::span<const Graph* const> models, const InputRequest& request);

}  // namespace tensorblame
