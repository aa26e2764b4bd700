#include "io/zip_reader.h"

#include <libdeflate.h>

#include <utility>

#include "io/input_file.h"
#include "io/zip_source.h"

namespace tensorblame {
namespace {

constexpr uint64_t kMaxUncompressedBytes = uint64_t{64} << 30;  // per archive
constexpr uint64_t kMaxDeflateRatio = 1032;

[[noreturn]] void throw_corrupt_archive(std::string_view reason) {
  fail("it is corrupt ({}); copy or save it again", reason);
}

uint32_t compute_crc32(const Buffer& bytes) {
  constexpr size_t kChunkBytes = size_t{8} << 20;
  uint32_t crc = 0;
  for (size_t offset = 0; offset < bytes.size(); offset += kChunkBytes) {
    crc = libdeflate_crc32(crc, bytes.data() + offset, std::min(kChunkBytes, bytes.size() - offset));
    bytes.release_pages(offset, kChunkBytes);
  }
  return crc;
}

}  // namespace

// A libzip source that tracks its read position, because libzip does not expose a member's offset in the archive.
class MappedArchive : public zips::Source {
 public:
  MappedArchive(const Buffer& file, std::exception_ptr& exception)
      : Source(ZIP_SOURCE_SUPPORTS_SEEKABLE, exception), bytes_(as_string_view(file)) {}

  size_t position() const { return position_; }

 private:
  zip_int64_t handle_command(zip_source_cmd_t command, void* data, size_t size) override {
    if (command == ZIP_SOURCE_READ) {
      const size_t copied_bytes = bytes_.copy(static_cast<char*>(data), size, position_);
      position_ += copied_bytes;
      return static_cast<zip_int64_t>(copied_bytes);
    }
    if (command == ZIP_SOURCE_SEEK) {
      const zip_int64_t target = zip_source_seek_compute_offset(position_, bytes_.size(), data, size, nullptr);
      if (target < 0) return -1;
      position_ = target;
    }
    if (command == ZIP_SOURCE_STAT) {
      static_cast<zip_stat_t*>(data)->size = bytes_.size();
      static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
    }
    return command == ZIP_SOURCE_TELL ? static_cast<zip_int64_t>(position_) : 0;
  }

  std::string_view bytes_;
  size_t position_ = 0;
};

struct ZipReader::Impl {
  explicit Impl(const Buffer& file) : source(file, exception), archive(zips::open_archive(source, ZIP_RDONLY)) {}

  zip_stat_t stat_entry(size_t index) const {
    zip_stat_t entry_stat;
    if (zip_stat_index(archive.get(), index, 0, &entry_stat) != 0) throw_corrupt_archive(zip_strerror(archive.get()));
    return entry_stat;
  }

  std::exception_ptr exception;
  MappedArchive source;
  zips::Archive archive;
};

ZipReader::ZipReader(std::shared_ptr<Buffer> file, ChecksumMode checksum_mode)
    : file_(std::move(file)), checksum_mode_(checksum_mode), impl_(std::make_unique<Impl>(*file_)) {
  uint64_t compressed_bytes = 0;
  uint64_t uncompressed_bytes = 0;
  for (zip_int64_t index = 0; index < zip_get_num_entries(impl_->archive.get(), 0); ++index) {
    const zip_stat_t entry = impl_->stat_entry(index);
    names_.emplace_back(entry.name == nullptr ? "" : entry.name);
    // Overlapping members would let a small file cause unbounded work.
    if (entry.comp_size > file_->size() - compressed_bytes)
      throw_corrupt_archive("its members are larger than the file");
    compressed_bytes += entry.comp_size;
    if (entry.comp_method == ZIP_CM_STORE) continue;
    if (entry.size > kMaxUncompressedBytes - uncompressed_bytes) {
      fail("it unpacks to more than the limit of {} GiB; save it without compression", kMaxUncompressedBytes >> 30);
    }
    uncompressed_bytes += entry.size;
  }
}

ZipReader::~ZipReader() = default;

std::shared_ptr<Buffer> ZipReader::read_member(size_t index) {
  const zip_stat_t entry = impl_->stat_entry(index);
  if (entry.size == 0) return Buffer::allocate(0);
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(zip_fopen_index(impl_->archive.get(), index, 0),
                                                                  &zip_fclose);
  if (!member) fail("{}; save it again", zip_strerror(impl_->archive.get()));
  const auto read_exactly = [&](void* destination, size_t requested_bytes, size_t expected_bytes) {
    const zip_int64_t count = zip_fread(member.get(), destination, requested_bytes);
    if (!std::cmp_equal(count, expected_bytes))
      throw_corrupt_archive(count < 0 ? zip_file_strerror(member.get()) : "wrong size");
  };
  char byte = 0;
  std::shared_ptr<Buffer> bytes;
  if (entry.comp_method == ZIP_CM_STORE) {
    read_exactly(&byte, 1, 1);
    const std::span<const std::byte> remaining_bytes = file_->bytes().subspan(impl_->source.position() - 1);
    if (entry.size > entry.comp_size || entry.size > remaining_bytes.size()) throw_corrupt_archive("wrong size");
    bytes = Buffer::make_subbuffer(file_, remaining_bytes.first(entry.size));
    if (checksum_mode_ == ChecksumMode::verify && compute_crc32(*bytes) != entry.crc)
      throw_corrupt_archive("CRC error");
    return bytes;
  }
  if (entry.comp_method == ZIP_CM_DEFLATE && entry.size / kMaxDeflateRatio > entry.comp_size)
    throw_corrupt_archive("wrong size");
  try {
    bytes = Buffer::allocate(entry.size);
  } catch (const std::bad_alloc&) {
    fail("its {} bytes do not fit in memory; save it without compression", entry.size);
  }
  read_exactly(bytes->data(), entry.size, entry.size);
  read_exactly(&byte, 1, 0);  // libzip verifies the checksum at end of stream
  return bytes;
}

}  // namespace tensorblame
