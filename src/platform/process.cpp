#include "platform/process.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

namespace tensorblame {

std::filesystem::path get_executable_path() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

std::array<int, 2> create_pipe() {
  std::array<int, 2> descriptors{};
  if (pipe2(descriptors.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  return descriptors;
}

void discard_pending_signal(int signal_number) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, signal_number);
  const timespec zero_timeout{};
  sigtimedwait(&signals, nullptr, &zero_timeout);
}

}  // namespace tensorblame
