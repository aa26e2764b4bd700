#pragma once

#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

#include "tensorblame/error.h"

namespace tensorblame {

// The parts of an exception whose message is "CONTEXT: REASON". Only the captured output of a subprocess may follow.
struct ErrorContext {
  std::string context;  // the file, the node, or both
  std::string reason;
};

// A copy of an exception with `context` prepended to its message. A handler for `Exception` catches it.
template <class Exception>
class ErrorWithContext final : public Exception, public ErrorContext {
 public:
  ErrorWithContext(std::string error_context, const Exception& error)
      : Exception(error), ErrorContext{std::move(error_context), error.what()} {
    std::runtime_error::operator=(std::runtime_error(context + ": " + reason));
  }
};

// Throws an Error with the message "CONTEXT: REASON".
[[noreturn]] inline void fail_with_context(std::string context, const std::string& reason) {
  throw ErrorWithContext(std::move(context), Error(reason));
}

// Returns null unless `error` derives from ErrorContext.
inline const ErrorContext* find_error_context(const std::exception& error) {
  return dynamic_cast<const ErrorContext*>(&error);
}

// Returns the message of `error` without its outermost context.
inline std::string get_error_reason(const std::exception& error) {
  const ErrorContext* parts = find_error_context(error);
  return parts == nullptr ? error.what() : parts->reason;
}

}  // namespace tensorblame
