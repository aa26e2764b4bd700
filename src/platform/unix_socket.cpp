#include "platform/unix_socket.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace tensorblame {

int connect_and_send_packet(const std::filesystem::path& path, const msghdr& message) {
  const int directory_descriptor = open(path.parent_path().c_str(), O_PATH | O_CLOEXEC);
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to_n(address.sun_path, sizeof address.sun_path - 1, "/proc/self/fd/{}/{}", directory_descriptor,
                   path.filename().string());
  const int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  const bool is_sent = connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
                       sendmsg(connection, &message, MSG_NOSIGNAL) >= 0;
  const int error = errno;
  close(directory_descriptor);
  if (is_sent) return connection;
  close(connection);
  throw std::system_error(error, std::generic_category());
}

}  // namespace tensorblame
