#pragma once

#include <string>
#include <string_view>

namespace tensorblame {

// Returns the innermost non-PyTorch frame of the Python stack `trace`, such as "modeling_bert.py:213", or "".
std::string find_source_line(std::string_view trace);

}  // namespace tensorblame
