#pragma once

#include <charconv>
#include <cstdint>
#include <string>

#include "graph/generation.h"

namespace tensorblame {

// Returns the step of a name that starts with a result of `get_step_name`.
inline int64_t parse_step_number(const std::string& name) {
  const size_t digit_offset = name.find_first_of("0123456789", remove_step_suffix(name).size());
  int64_t step = 0;
  if (digit_offset != std::string::npos) std::from_chars(name.data() + digit_offset, name.data() + name.size(), step);
  return step;
}

}  // namespace tensorblame
