#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tensorblame {

// A subprocess that reads request lines from descriptor 3 and writes response lines to descriptor 4. It leads a process
// group, which the destructor kills.
class Subprocess {
 public:
  struct Response {
    enum class Kind : uint8_t { line, exited, timed_out };
    Kind kind;
    std::string text;  // the response line, or a description of the exit status
    bool exceeded_memory_limit = false;
    int signal_number = 0;  // of the signal that terminated the process, or zero
  };

  // Throws std::system_error if the program cannot be started.
  explicit Subprocess(const std::vector<std::string>& command);
  // Forks the server in `fork_server_directory`. Throws std::system_error on failure.
  Subprocess(const std::filesystem::path& fork_server_directory, const std::vector<std::string>& arguments);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  // Sends `request`, which may be empty, and waits up to `timeout` for a line. After any other kind of response, the
  // process has terminated.
  Response send_request(std::string_view request, std::chrono::duration<double> timeout);
  // During `send_request`, kills the process if it and its descendants use more than `bytes`. Zero disables the limit.
  void set_memory_limit(int64_t bytes) { memory_limit_ = bytes; }
  bool has_exited() const;
  // Returns the tail of the stdout and stderr output since the previous call.
  std::string take_captured_output() { return std::exchange(captured_output_, {}); }

 private:
  struct Pipe {
    Pipe();
    Pipe(const Pipe&) = delete;
    Pipe& operator=(const Pipe&) = delete;
    ~Pipe();

    int read_end;
    int write_end;
  };

  void configure_parent_pipe_ends();
  void read_captured_output();
  int kill_and_reap();

  Pipe request_pipe_;
  Pipe response_pipe_;
  Pipe output_pipe_;
  std::optional<pid_t> pid_;
  int server_socket_ = -1;  // connection to the fork server, if that is the parent process
  int64_t memory_limit_ = 0;
  std::string response_buffer_;
  std::string captured_output_;
};

}  // namespace tensorblame
