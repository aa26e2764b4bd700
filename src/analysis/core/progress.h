#pragma once

#include <functional>
#include <string_view>

namespace tensorblame {

// Called after every node with the name of the `stage` and its completed `fraction`. May be empty.
using ProgressCallback = std::function<void(std::string_view stage, double fraction)>;

}  // namespace tensorblame
