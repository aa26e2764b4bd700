#pragma once

#include <string>
#include <vector>

namespace tensorblame {

// Appends "#2", "#3" and so on to each duplicate in `names`. First occurrences are unchanged.
void deduplicate_names(const std::vector<std::string*>& names);

}  // namespace tensorblame
