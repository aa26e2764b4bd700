#pragma once

#include <string>
#include <string_view>

// Normalises names and messages by removing model-specific parts.
namespace tensorblame {

// Returns the architecture family: "efficientnet" for both EfficientNet_b2_vaiq and gc_efficientnetv2_rw_t.
std::string get_model_family(std::string_view model_name);

// Returns the first line of `message` without numbers, paths and node names, for use as a comparison key.
std::string normalise_message(std::string_view message);

// Returns the first line of `message`, truncated if it exceeds `max_length`.
std::string get_first_line(std::string_view message, size_t max_length);

}  // namespace tensorblame
