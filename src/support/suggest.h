#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tensorblame {

// Returns ` (did you mean "NAME"?)` for the entry of `known_names` closest to `input_name`, or "" if none is close.
std::string format_name_suggestion(std::string_view input_name, std::span<const std::string_view> known_names);

}  // namespace tensorblame
