#pragma once

#include <filesystem>
#include <fstream>
#include <future>
#include <string>
#include <string_view>

namespace tensorblame {

// Name prefix of a directory that holds staging files for its parent directory. Error messages omit this component.
inline constexpr std::string_view kStagingPrefix = ".tensorblame-";

// Buffers bytes into large writes, which a background thread performs asynchronously.
class FileWriter {
 public:
  explicit FileWriter(std::filesystem::path path);

  void write(std::string_view bytes);
  size_t position() const { return buffer_offset_ + write_buffer_.size(); }
  void seek(size_t position);
  // Only `flush` and `close` guarantee that every earlier write succeeded.
  void flush();
  void close();

 private:
  void submit_buffer();
  void throw_if_failed() const;

  std::filesystem::path path_;
  std::ofstream file_;
  size_t buffer_offset_ = 0;  // file offset of `write_buffer_`
  std::string write_buffer_;
  std::string in_flight_buffer_;
  std::future<void> pending_write_;  // declared last, so that it completes before the other members are destroyed
};

// Writes `bytes` to `path` non-atomically. Use it only for staging files and private directories.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace tensorblame
