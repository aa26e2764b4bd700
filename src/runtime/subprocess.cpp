#include "runtime/subprocess.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>

#include "platform/memory.h"
#include "platform/process.h"
#include "runtime/fork_server.h"
#include "support/interrupt.h"

namespace tensorblame {
namespace {

constexpr int kRequestDescriptor = 3;
constexpr int kResponseDescriptor = 4;
constexpr size_t kMaxCapturedOutputBytes = 2000;
// A descendant may keep the subprocess's pipes open, so the subprocess's exit must be detected by polling.
constexpr int kPollMilliseconds = 100;

// Appends the available bytes of `descriptor` to `text`. Returns false at end of stream.
bool read_available(int descriptor, std::string& text) {
  std::array<char, 1 << 16> block;
  const ssize_t count = read(descriptor, block.data(), block.size());
  if (count > 0) text.append(block.data(), static_cast<size_t>(count));
  return count != 0;
}

void close_once(int& descriptor) {
  if (descriptor >= 0) close(std::exchange(descriptor, -1));
}

// Moves `descriptor` above the descriptor numbers that are reserved for the subprocess.
int relocate_descriptor(int descriptor) {
  const int new_descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, kResponseDescriptor + 1);
  close(descriptor);
  return new_descriptor;
}

Subprocess::Response make_exit_response(int status) {
  constexpr auto kExited = Subprocess::Response::Kind::exited;
  if (!WIFSIGNALED(status)) return {kExited, fmt::format("exited with status {}", WEXITSTATUS(status))};
  const int signal_number = WTERMSIG(status);
  return {.kind = kExited,
          .text = fmt::format("{} (signal {})", strsignal(signal_number), signal_number),
          .signal_number = signal_number};
}

}  // namespace

Subprocess::Pipe::Pipe() {
  const std::array<int, 2> descriptors = create_pipe();
  read_end = relocate_descriptor(descriptors[0]);
  write_end = relocate_descriptor(descriptors[1]);
}

Subprocess::Pipe::~Pipe() {
  close_once(read_end);
  close_once(write_end);
}

Subprocess::Subprocess(const std::vector<std::string>& command) {
  posix_spawn_file_actions_t file_actions;
  posix_spawn_file_actions_init(&file_actions);
  posix_spawn_file_actions_addopen(&file_actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&file_actions, output_pipe_.write_end, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&file_actions, output_pipe_.write_end, STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&file_actions, request_pipe_.read_end, kRequestDescriptor);
  posix_spawn_file_actions_adddup2(&file_actions, response_pipe_.write_end, kResponseDescriptor);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t empty_mask;  // otherwise the subprocess would inherit this process's blocked signals
  sigemptyset(&empty_mask);
  posix_spawnattr_setsigmask(&attributes, &empty_mask);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);

  std::vector<char*> argv(command.size() + 1);
  for (size_t index = 0; index < command.size(); ++index) argv[index] = const_cast<char*>(command[index].c_str());
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, argv.front(), &file_actions, &attributes, argv.data(), environ);
  posix_spawn_file_actions_destroy(&file_actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category());
  pid_ = pid;
  configure_parent_pipe_ends();
}

Subprocess::Subprocess(const std::filesystem::path& fork_server_directory, const std::vector<std::string>& arguments)
    : server_socket_(
          connect_to_fork_server(fork_server_directory, arguments,
                                 {request_pipe_.read_end, response_pipe_.write_end, output_pipe_.write_end})) {
  pid_t pid = 0;
  if (read(server_socket_, &pid, sizeof pid) != sizeof pid) {
    close_once(server_socket_);
    throw std::system_error(ECONNRESET, std::generic_category());
  }
  pid_ = pid;
  configure_parent_pipe_ends();
}

void Subprocess::configure_parent_pipe_ends() {
  for (int* child_end : {&request_pipe_.read_end, &response_pipe_.write_end, &output_pipe_.write_end})
    close_once(*child_end);
  for (const int parent_end : {request_pipe_.write_end, response_pipe_.read_end, output_pipe_.read_end}) {
    fcntl(parent_end, F_SETFL, O_NONBLOCK);
  }
}

Subprocess::~Subprocess() { kill_and_reap(); }

Subprocess::Response Subprocess::send_request(std::string_view request, std::chrono::duration<double> timeout) {
  const auto start = std::chrono::steady_clock::now();
  auto last_memory_check = start;
  for (size_t search_offset = 0;; search_offset = response_buffer_.size()) {
    // poll ignores negative descriptors.
    std::array<pollfd, 4> events = {{{response_pipe_.read_end, POLLIN},
                                     {output_pipe_.read_end, POLLIN},
                                     {request.empty() ? -1 : request_pipe_.write_end, POLLOUT},
                                     {server_socket_, POLLIN}}};
    poll(events.data(), events.size(), response_pipe_.read_end < 0 ? 1 : kPollMilliseconds);
    throw_if_interrupted();
    const bool is_terminated = has_exited();  // checked before reading, so that its final output is not lost
    if (events[2].revents != 0) {
      const ssize_t count = write(request_pipe_.write_end, request.data(), request.size());
      if (count > 0) request.remove_prefix(static_cast<size_t>(count));
      if (count < 0 && errno == EPIPE) request = {};
    }
    if (!read_available(response_pipe_.read_end, response_buffer_)) close_once(response_pipe_.read_end);
    read_captured_output();
    if (const size_t end = response_buffer_.find('\n', search_offset); end != std::string::npos) {
      return {Response::Kind::line, std::exchange(response_buffer_, {}).substr(0, end)};
    }
    if (is_terminated) return make_exit_response(kill_and_reap());
    const auto now = std::chrono::steady_clock::now();
    if (memory_limit_ > 0 && now - last_memory_check >= std::chrono::milliseconds(kPollMilliseconds)) {
      last_memory_check = now;
      if (get_process_tree_memory(*pid_) > memory_limit_) {
        kill_and_reap();
        return {.kind = Response::Kind::exited,
                .text = fmt::format("it exceeded {} MiB of memory (--memory)", memory_limit_ >> 20),
                .exceeded_memory_limit = true};
      }
    }
    if (now - start > timeout) {
      kill_and_reap();
      return {Response::Kind::timed_out};
    }
  }
}

void Subprocess::read_captured_output() {
  if (!read_available(output_pipe_.read_end, captured_output_)) close_once(output_pipe_.read_end);
  if (captured_output_.size() > kMaxCapturedOutputBytes)
    captured_output_.erase(0, captured_output_.size() - kMaxCapturedOutputBytes);
}

// Does not reap the process, so that its PID cannot be reused before its process group is killed.
bool Subprocess::has_exited() const {
  if (pollfd status{server_socket_, POLLIN}; server_socket_ >= 0) return poll(&status, 1, 0) > 0;
  siginfo_t state{};
  return !pid_ || waitid(P_PID, static_cast<id_t>(*pid_), &state, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         state.si_pid != 0;
}

int Subprocess::kill_and_reap() {
  int status = 0;
  if (!pid_) return status;
  if (server_socket_ >= 0) {
    shutdown(server_socket_, SHUT_WR);
    if (read(server_socket_, &status, sizeof status) != sizeof status) status = SIGKILL;  // the fork server has exited
    close_once(server_socket_);
  } else {
    killpg(*pid_, SIGKILL);
    kill(*pid_, SIGKILL);  // the subprocess may have changed its process group
    waitpid(*pid_, &status, 0);
  }
  pid_.reset();
  return status;
}

}  // namespace tensorblame
