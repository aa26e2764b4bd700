#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>

namespace tensorblame {

// Tensor storage: owned memory, a read-only range of a mapped file, or bytes that are computed on first read.
class Buffer {
 public:
  // Writes the bytes that start at `offset` to `out`. Several threads may call the function concurrently.
  using Expander = std::function<void(size_t offset, std::span<std::byte> out)>;
  // Uninitialised and aligned to 64 bytes.
  static std::shared_ptr<Buffer> allocate(size_t size);
  static std::shared_ptr<Buffer> map_file(const std::filesystem::path& path);
  // Returns a range of `parent`, which it keeps alive. The range may have any alignment.
  static std::shared_ptr<Buffer> make_subbuffer(std::shared_ptr<Buffer> parent, std::span<const std::byte> bytes);

  // Wraps the caller's memory, read-only. `owner`, if not null, extends the lifetime of `bytes`.
  static std::shared_ptr<Buffer> borrow(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);
  // For compressed weights. The first `data` call expands the entire buffer; `expand_range` leaves it unexpanded.
  static std::shared_ptr<Buffer> make_deferred(size_t size, Expander expand);

  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  std::byte* data() const { return deferred_ ? expand_all() : data_; }
  size_t size() const { return size_; }
  std::span<const std::byte> bytes() const { return {data(), size_}; }
  // Never reused, unlike an address.
  uint64_t id() const { return id_; }
  bool is_mapped() const { return mapped_; }
  bool is_writable() const { return !mapped_ && !owner_ && !deferred_; }
  // Returns whether the buffer is deferred and `data` has not been called.
  bool is_unexpanded() const;
  std::shared_ptr<Buffer> expand_range(size_t offset, size_t size) const;
  // Returns the argument of `make_deferred` if it has type `T`, and otherwise null.
  template <class T>
  const T* get_expander() const {
    return deferred_ ? get_deferred_expander().target<T>() : nullptr;
  }

  // Removes a mapped file's pages from resident memory. They are faulted in again on the next read.
  void release_pages(size_t offset = 0, size_t size = SIZE_MAX) const;

 private:
  struct Deferred;

  Buffer(std::byte* data, size_t size, bool is_file_mapping, std::shared_ptr<const void> owner);
  std::byte* expand_all() const;
  const Expander& get_deferred_expander() const;

  std::byte* data_;
  size_t size_;
  uint64_t id_;
  bool mapped_;
  std::shared_ptr<const void> owner_;  // null if this buffer owns the bytes
  std::unique_ptr<Deferred> deferred_;
};

}  // namespace tensorblame
