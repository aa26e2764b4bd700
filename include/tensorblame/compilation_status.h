#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tensorblame {

// The status of a node after a runtime compiled the model. A signature has the maximum status of its nodes.
enum class CompilationStatus : uint8_t {
  removed,
  converted,    // alone or fused with other nodes
  unknown,      // not reported by the runtime
  unconverted,  // unchanged by the compiler
  fallback,
};

inline constexpr std::array<std::string_view, 5> kCompilationStatusNames = {"Removed", "Done", "Unknown", "None",
                                                                            "Fallback"};

}  // namespace tensorblame
