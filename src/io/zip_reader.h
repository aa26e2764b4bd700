#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensor/buffer.h"

namespace tensorblame {

// Reads a zip archive. Errors omit the file and member names, which the caller adds.
class ZipReader {
 public:
  // Whether to verify the checksums of uncompressed members. Compressed members are always verified.
  enum class ChecksumMode : uint8_t { verify, skip };

  ZipReader(std::shared_ptr<Buffer> file, ChecksumMode checksum_mode);
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;
  ~ZipReader();

  const std::vector<std::string>& names() const { return names_; }
  // Returns a view of the file, or a decompressed copy if member `index` is compressed.
  std::shared_ptr<Buffer> read_member(size_t index);

 private:
  struct Impl;

  std::shared_ptr<Buffer> file_;
  ChecksumMode checksum_mode_;
  std::unique_ptr<Impl> impl_;
  std::vector<std::string> names_;
};

}  // namespace tensorblame
