#pragma once

#include <fmt/core.h>

#include "tensorblame/error.h"

namespace tensorblame {

// The type-erased part of `fail`. It is defined for the three exception types below.
template <class Exception>
[[noreturn]] void throw_formatted(fmt::string_view message, fmt::format_args arguments);

// Throws `Exception`, which is Error, Unsupported or std::logic_error, with the formatted `message`.
template <class Exception = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw_formatted<Exception>(message, fmt::make_format_args(args...));
}

}  // namespace tensorblame
