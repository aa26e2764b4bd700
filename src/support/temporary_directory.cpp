#include "support/temporary_directory.h"

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace tensorblame {
namespace {

namespace fs = std::filesystem;

struct DirectoryRegistry {
  std::mutex mutex;
  std::vector<fs::path> paths;
};

// The registry is never destroyed, because a signal may arrive while the process exits.
DirectoryRegistry& get_directory_registry() {
  static auto* const registry = new DirectoryRegistry;
  return *registry;
}

// Runs on a normal thread, which, unlike a signal handler, may take locks and traverse directories.
void await_interrupt(sigset_t signals) {
  int signal_number = 0;
  sigwait(&signals, &signal_number);
  remove_temporary_directories();
  // Terminating by the signal itself makes a calling shell stop too.
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::raise(signal_number);
}

}  // namespace

TemporaryDirectory::TemporaryDirectory(const fs::path& prefix) {
  const std::scoped_lock lock(get_directory_registry().mutex);
  std::string name = prefix.string() + "XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category(), prefix.parent_path());
  path_ = name;
  get_directory_registry().paths.push_back(path_);
}

TemporaryDirectory::~TemporaryDirectory() {
  const std::scoped_lock lock(get_directory_registry().mutex);
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  std::erase(get_directory_registry().paths, path_);
}

InterruptGuard::InterruptGuard() : lock_(get_directory_registry().mutex) {}

void remove_temporary_directories() {
  get_directory_registry().mutex.lock();  // never unlocked
  for (const fs::path& path : get_directory_registry().paths) {
    // Another thread or a subprocess may still be adding or removing files in `path`.
    std::error_code error;
    do {
      fs::remove_all(path, error);
    } while (error == std::errc::directory_not_empty || error == std::errc::no_such_file_or_directory);
  }
}

void install_interrupt_cleanup() {
  // A closed pipe or a file size limit then makes the write fail, so that the stack unwinds.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited = {};
    sigaction(signal, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN)
      sigaddset(&signals, signal);  // an ignored signal stays ignored, as under nohup
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(await_interrupt, signals).detach();
}

}  // namespace tensorblame
