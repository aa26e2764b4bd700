#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "driver/options.h"

// The single declaration of every option. The command line, Python keyword arguments and suite manifests are all
// converted to CommandOptions through it.
namespace tensorblame::driver {

enum class CommandId : uint8_t {
  diff,
  check,
  compare,
  ops,
  suite,
  run,
  fix,
  rewrite,
  inspect,
  report,
  demo,
  suite_job,
  suite_worker,
  manifest,  // not executable: one entry of a suite manifest
};

inline constexpr std::array<std::string_view, 14> kCommandNames = {
    "diff",    "check",   "compare", "ops",  "suite",     "run",          "fix",
    "rewrite", "inspect", "report",  "demo", "suite-job", "suite-worker", "manifest"};

constexpr std::string_view get_command_name(CommandId command) { return kCommandNames[static_cast<size_t>(command)]; }

using CommandMask = uint32_t;

constexpr CommandMask to_mask(CommandId command) { return CommandMask{1} << static_cast<int>(command); }

// The member that stores an option. Its type determines how the option is parsed: a bool is a flag, and a vector is
// repeatable.
using OptionField = std::variant<bool CommandOptions::*, uint64_t CommandOptions::*, double CommandOptions::*,
                                 std::optional<uint64_t> CommandOptions::*, std::optional<double> CommandOptions::*,
                                 std::string CommandOptions::*, std::vector<std::string> CommandOptions::*,
                                 DataSource CommandOptions::*, std::vector<DataSource> CommandOptions::*>;

enum class Presence : uint8_t { optional, required, required_on_command_line };

// The part of a value that is a path. A manifest resolves it against its own directory.
enum class PathSyntax : uint8_t { none, path, named_path, runtime };

// A closed interval.
struct NumberRange {
  double minimum = 0;
  double maximum = std::numeric_limits<double>::infinity();
};

struct OptionSpec {
  std::string_view name;  // without leading dashes: "min-pcc"
  CommandMask commands;
  OptionField field;
  std::string_view placeholder;
  std::string_view help;
  std::string_view default_value;
  NumberRange range;
  std::string_view choices;  // separated by '|'; empty allows any value
  PathSyntax path_syntax = PathSyntax::none;
  bool is_positional = false;
  Presence presence = Presence::optional;
  char short_name = '\0';
  // Both refer to earlier entries of the table.
  std::array<std::string_view, 4> excluded_options;
  std::string_view required_option;

  bool is_accepted_by(CommandId command) const { return (commands & to_mask(command)) != 0; }
  bool is_flag() const { return std::holds_alternative<bool CommandOptions::*>(field); }
  bool is_numeric() const {
    return std::holds_alternative<uint64_t CommandOptions::*>(field) ||
           std::holds_alternative<std::optional<uint64_t> CommandOptions::*>(field) ||
           std::holds_alternative<double CommandOptions::*>(field) ||
           std::holds_alternative<std::optional<double> CommandOptions::*>(field);
  }
  bool is_repeatable() const {
    return std::holds_alternative<std::vector<std::string> CommandOptions::*>(field) ||
           std::holds_alternative<std::vector<DataSource> CommandOptions::*>(field);
  }
};

// In the order of --help.
std::span<const OptionSpec> get_option_table();
std::vector<const OptionSpec*> list_options(CommandId command);

// The spelling on the command line: "--min-pcc", or "MODEL" for a positional argument.
std::string format_option_name(const OptionSpec& option);
// The spelling in Python and in manifests: "min_pcc".
std::string format_option_key(const OptionSpec& option);
// Returns null if `command` has no option with this `key`.
const OptionSpec* find_option(CommandId command, std::string_view key);

}  // namespace tensorblame::driver
