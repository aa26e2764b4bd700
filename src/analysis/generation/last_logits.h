#pragma once

#include <optional>

#include "graph/graph.h"

// Logits have the shape [1, positions, vocabulary], [positions, vocabulary] or, for one position, [vocabulary].
namespace tensorblame {

// Returns whether `logits` have one position for a prompt of several `tokens`, or nullopt if their declared shapes do
// not determine it.
std::optional<bool> declares_single_position(const ValueInfo& logits, const ValueInfo& tokens);

bool has_single_position(const Tensor& logits);

// Reduces the logits of the prompt, which are the first output of the generation graph `model`, to their last position.
void select_last_prompt_logits(Graph& model);

}  // namespace tensorblame
