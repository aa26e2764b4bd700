#include "support/file_writer.h"

#include <cerrno>
#include <system_error>
#include <utility>

#include "support/fail.h"

namespace tensorblame {
namespace {

constexpr size_t kWriteBufferBytes = size_t{2} << 20;

}  // namespace

FileWriter::FileWriter(std::filesystem::path path) : path_(std::move(path)), file_(path_, std::ios::binary) {
  throw_if_failed();
}

void FileWriter::write(std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += kWriteBufferBytes) {
    write_buffer_ += bytes.substr(offset, kWriteBufferBytes);
    if (write_buffer_.size() >= kWriteBufferBytes) submit_buffer();
  }
}

void FileWriter::seek(size_t position) {
  if (position == this->position()) return;
  submit_buffer();
  buffer_offset_ = position;
}

void FileWriter::flush() {
  submit_buffer();
  pending_write_.get();
  file_.flush();
  throw_if_failed();
}

void FileWriter::close() {
  flush();
  file_.close();
  throw_if_failed();
}

void FileWriter::submit_buffer() {
  if (pending_write_.valid()) pending_write_.get();
  std::swap(write_buffer_, in_flight_buffer_);
  write_buffer_.clear();
  const auto launch_policy = in_flight_buffer_.size() >= kWriteBufferBytes ? std::launch::async : std::launch::deferred;
  pending_write_ = std::async(
      launch_policy, [this, start = std::exchange(buffer_offset_, buffer_offset_ + in_flight_buffer_.size())] {
        file_.seekp(static_cast<std::streamoff>(start)).write(in_flight_buffer_.data(), std::ssize(in_flight_buffer_));
        throw_if_failed();
      });
}

void FileWriter::throw_if_failed() const {
  if (file_) return;
  const std::string reason = std::generic_category().message(errno);
  std::filesystem::path display_path;
  for (const std::filesystem::path& component : path_) {
    if (!component.native().starts_with(kStagingPrefix)) display_path /= component;
  }
  fail("cannot write {}: {}; check that the directory exists, is writable and has free space", display_path.string(),
       reason);
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  FileWriter file(path);
  file.write(bytes);
  file.close();
}

}  // namespace tensorblame
