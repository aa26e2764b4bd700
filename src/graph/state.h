#pragma once

#include <string>
#include <string_view>

// A state is an input or a constant that a model overwrites, so that its next call reads the new value. The reader
// makes that value an output.
namespace tensorblame {

// Returns the name of the output that holds the new value of the state `state_name`.
inline std::string get_state_update_name(std::string_view state_name) { return std::string(state_name) + "_updated"; }

}  // namespace tensorblame
