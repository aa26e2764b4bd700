#pragma once

#include <span>
#include <string>
#include <string_view>

#include "driver/option_table.h"

// Assigns and validates options as the option table declares them. Invalid values throw Error.
namespace tensorblame::driver {

CommandOptions make_default_options(CommandId command);

// Parses `values` and replaces the current value of `option`. Errors refer to the option as `label`.
void set_option(CommandOptions& options, const OptionSpec& option, std::span<const std::string> values,
                std::string_view label);
void set_flag(CommandOptions& options, const OptionSpec& option);
void set_tensor_option(CommandOptions& options, const OptionSpec& option, DataSource tensors);

// Checks ranges, choices, required and mutually exclusive options, and that `command` accepts every option that is set.
void validate_options(CommandId command, const CommandOptions& options);

// Converts a valid value of --precision, or of the --dtype of `ops`.
DType parse_float_type(std::string_view name);

}  // namespace tensorblame::driver
