#include "api/sigpipe_guard.h"

#include "platform/process.h"

namespace tensorblame::api {

SigpipeGuard::SigpipeGuard() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, &previous_mask_);
}

// Discards a pending SIGPIPE before unblocking the signal.
SigpipeGuard::~SigpipeGuard() {
  if (sigismember(&previous_mask_, SIGPIPE) == 0) discard_pending_signal(SIGPIPE);
  pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr);
}

}  // namespace tensorblame::api
