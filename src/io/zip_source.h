#pragma once

#include <zip.h>

#include <algorithm>
#include <array>
#include <exception>
#include <memory>
#include <string>
#include <string_view>

#include "support/fail.h"

// Custom libzip sources.
namespace tensorblame::zips {

// Base class of a byte stream that libzip reads or writes through a callback.
class Source {
 public:
  Source(zip_int64_t supported_commands, std::exception_ptr& exception)
      : supported_commands_(supported_commands), exception_(exception) {}
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  // Returns a libzip handle for this object, which must outlive the archive that takes the handle.
  zip_source_t* create_zip_source() {
    zip_source_t* source = zip_source_function_create(&dispatch_command, this, nullptr);
    if (source == nullptr) throw std::bad_alloc();
    return source;
  }

 private:
  virtual zip_int64_t handle_command(zip_source_cmd_t command, void* data, size_t size) = 0;

  static zip_int64_t dispatch_command(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) noexcept {
    auto& source = *static_cast<Source*>(self);
    if (command == ZIP_SOURCE_SUPPORTS) return source.supported_commands_;
    if (command == ZIP_SOURCE_ERROR) {
      std::ranges::copy(std::array{ZIP_ER_EOF, 0}, static_cast<int*>(data));
      return 2 * sizeof(int);
    }
    try {
      return source.handle_command(command, data, size);
    } catch (...) {  // exceptions cannot propagate through C code
      source.exception_ = std::current_exception();
      return -1;
    }
  }

  zip_int64_t supported_commands_;
  std::exception_ptr& exception_;
};

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

inline Archive open_archive(Source& byte_source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* source = byte_source.create_zip_source();
  Archive archive(zip_open_from_source(source, flags, &error), &zip_discard);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (archive) return archive;
  zip_source_free(source);
  fail("{}; the file is truncated or corrupt, so copy or save it again", reason);
}

}  // namespace tensorblame::zips
