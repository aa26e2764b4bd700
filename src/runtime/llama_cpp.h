#pragma once

#include <string_view>

namespace tensorblame {

// The name of the runtime that records a GGUF model. `parse_adapter` accepts it, but it has no adapter to start.
inline constexpr std::string_view kLlamaCppRuntime = "llama.cpp";

}  // namespace tensorblame
