#pragma once

#include <string_view>
#include <vector>

#include "analysis/core/accepted_differences.h"

namespace tensorblame {

// Parses an accept list, whose format docs/report.md describes. Throws Error if `text` is invalid.
std::vector<AcceptedDifference> parse_accept_list(std::string_view text);

}  // namespace tensorblame
