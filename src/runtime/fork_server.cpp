#include "runtime/fork_server.h"

#include <fmt/format.h>
#include <sys/socket.h>

#include <cstring>
#include <system_error>

#include "platform/unix_socket.h"

namespace tensorblame {

namespace fs = std::filesystem;

ForkServer::ForkServer(const AdapterSpec& spec) : directory_(fs::absolute(fs::temp_directory_path()) / "tensorblame-") {
  constexpr std::chrono::seconds kStartupTimeout{120};
  const fs::path script = install_adapters(spec, directory());
  write_python_file("serve.py", directory());
  write_python_file("fork_server.py", directory());
  try {
    subprocess_.emplace(std::vector<std::string>{spec.python, directory() / "fork_server.py", script});
    subprocess_->send_request("", kStartupTimeout);
  } catch (const std::system_error&) {
    subprocess_.reset();
  }
}

int connect_to_fork_server(const fs::path& directory, const std::vector<std::string>& arguments,
                           const std::array<int, 3>& pipes) {
  std::string request = fmt::to_string(fmt::join(arguments, std::string_view("\0", 1)));
  iovec data{request.data(), request.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof pipes)> control{};
  const msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  cmsghdr* control_header = CMSG_FIRSTHDR(&message);
  control_header->cmsg_len = CMSG_LEN(sizeof pipes);
  control_header->cmsg_level = SOL_SOCKET;
  control_header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(control_header), pipes.data(), sizeof pipes);
  return connect_and_send_packet(directory / "socket", message);
}

}  // namespace tensorblame
