#pragma once

#include <csignal>

namespace tensorblame::api {

// Blocks SIGPIPE on this thread for its lifetime, so that a write to a crashed runtime does not kill the host program.
class SigpipeGuard {
 public:
  SigpipeGuard();
  SigpipeGuard(const SigpipeGuard&) = delete;
  SigpipeGuard& operator=(const SigpipeGuard&) = delete;
  ~SigpipeGuard();

 private:
  sigset_t previous_mask_{};
};

}  // namespace tensorblame::api
