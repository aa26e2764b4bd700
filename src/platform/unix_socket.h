#pragma once

#include <sys/socket.h>

#include <filesystem>

namespace tensorblame {

// Connects to the Unix packet socket at `path` and sends `message`, without raising SIGPIPE. Returns the connection,
// which is close-on-exec. Only the file name of `path` must fit in a socket address. Throws std::system_error.
int connect_and_send_packet(const std::filesystem::path& path, const msghdr& message);

}  // namespace tensorblame
