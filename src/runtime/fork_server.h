#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/adapter.h"
#include "runtime/subprocess.h"
#include "support/temporary_directory.h"

namespace tensorblame {

// A Python process that has imported an adapter and never runs a model. A forked child starts in milliseconds and is
// isolated from state corruption in other forks. Any process may request a fork: see Subprocess.
class ForkServer {
 public:
  explicit ForkServer(const AdapterSpec& spec);

  // Returns false if the server failed to start or has exited. Starting a new Python process then reports the cause.
  bool is_ready() const { return subprocess_ && !subprocess_->has_exited(); }
  const std::filesystem::path& directory() const { return directory_.path(); }

 private:
  TemporaryDirectory directory_;
  std::optional<Subprocess> subprocess_;  // declared after `directory_`, so that it is destroyed first
};

// Requests a fork from the server in `directory`, with `pipes` for its requests, responses and output. Returns the
// connection, whose messages are described in python/worker/fork_server.py. Throws std::system_error.
int connect_to_fork_server(const std::filesystem::path& directory, const std::vector<std::string>& arguments,
                           const std::array<int, 3>& pipes);

}  // namespace tensorblame
