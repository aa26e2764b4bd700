#pragma once

#include <filesystem>
#include <mutex>

namespace tensorblame {

// A new private directory. It is removed recursively on destruction, or if the process is interrupted.
class TemporaryDirectory {
 public:
  // Throws std::system_error if the directory cannot be created.
  explicit TemporaryDirectory(const std::filesystem::path& prefix);
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// Defers interrupt handling for its lifetime. The owning thread must not create or destroy a TemporaryDirectory
// meanwhile.
class InterruptGuard {
 public:
  InterruptGuard();

 private:
  std::unique_lock<std::mutex> lock_;
};

// Call only when the process is about to exit: no TemporaryDirectory can be created afterwards.
void remove_temporary_directories();

// Call once, before any other thread starts.
void install_interrupt_cleanup();

}  // namespace tensorblame
