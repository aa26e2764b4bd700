#pragma once

#include <cstdint>

namespace tensorblame::cli {

enum class ExitStatus : uint8_t { passed = 0, failed = 1, bad_input = 2, inconclusive = 3 };

// Parses the command line, executes the command, and prints its output or its error.
ExitStatus run_program(int argc, const char* const* argv);

}  // namespace tensorblame::cli
