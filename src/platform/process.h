#pragma once

#include <array>
#include <filesystem>

namespace tensorblame {

// Returns the path of this process's executable with symbolic links resolved, or an empty path if it is unavailable.
std::filesystem::path get_executable_path();

// Returns the read end and the write end of a new pipe, both close-on-exec. Throws std::system_error.
std::array<int, 2> create_pipe();

// Consumes `signal_number` if it is pending. The calling thread must have blocked it.
void discard_pending_signal(int signal_number);

}  // namespace tensorblame
