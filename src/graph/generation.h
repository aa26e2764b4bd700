#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// A generation graph evaluates a language model on a prompt (step 0) and then on one more token in each decode step.
// Each step has one input of shape [1, tokens], and one output of shape [1, tokens, vocabulary]. Masks and positions
// are constants or are computed, and caches pass between the steps inside the graph, so they are matched by value like
// any other tensor.
namespace tensorblame {

inline constexpr std::string_view kTokenInputName = "input_ids";
inline constexpr std::string_view kLogitsOutputName = "logits";

struct TokenSequence {
  std::vector<int64_t> prompt;
  std::vector<int64_t> continuation;  // one token for each decode step
};

// Returns the name of a node, value, input or output in `step`. Step 0 keeps the model's own names.
inline std::string get_step_name(std::string_view name, int64_t step) {
  return step == 0 ? std::string(name) : std::string(name) + "@step" + std::to_string(step);
}

// The inverse of `get_step_name`.
inline std::string remove_step_suffix(const std::string& name) { return name.substr(0, name.rfind("@step")); }

}  // namespace tensorblame
