#pragma once

#include <optional>

#include "driver/option_table.h"

namespace tensorblame::cli {

struct Invocation {
  driver::CommandId command;
  driver::CommandOptions options;
};

struct ParsedCommandLine {
  std::optional<Invocation> invocation;  // absent if the help or the version was printed instead
  bool is_command_missing = false;
};

// Throws Error for invalid usage.
ParsedCommandLine parse_command_line(int argc, const char* const* argv);

}  // namespace tensorblame::cli
