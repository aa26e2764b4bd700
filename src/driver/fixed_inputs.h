#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "analysis/inputs/inputs.h"

// A recording, like a decoder that is unrolled for one token sequence, is valid only for its own inputs.
namespace tensorblame::driver {

// Returns the value of each input of `model` that has InputConstraints::is_fixed.
std::vector<UserInputTensor> list_fixed_inputs(const Graph& model);

// Returns the tensors of `request`, which may be none. Throws Error, which names `source`, for several samples.
std::vector<UserInputTensor> get_only_sample(const InputRequest& request, const std::string& source);

// Makes the fixed inputs of `models` (null entries are skipped) the only sample of `request`. Throws Error if they
// differ from the user's tensors or between the models.
void bind_fixed_inputs(std::initializer_list<const Graph*> models, InputRequest& request);

}  // namespace tensorblame::driver
