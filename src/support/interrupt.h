#pragma once

#include <stop_token>

// Cooperative cancellation of a command by its caller, for example by Python on Ctrl-C.
namespace tensorblame {

// Not derived from std::exception, so that error handlers do not report it as a failure.
struct Interrupted {};

// A command that starts threads must copy this token to them.
inline thread_local std::stop_token thread_stop_token;

inline void throw_if_interrupted() {
  if (thread_stop_token.stop_requested()) throw Interrupted();
}

}  // namespace tensorblame
