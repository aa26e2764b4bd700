#include "tensor/buffer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <map>
#include <mutex>
#include <new>
#include <system_error>

#include "platform/memory.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr size_t kMinPooledBlockSize = size_t{128} << 10;
constexpr size_t kHugePageSize = size_t{2} << 20;

size_t round_up(size_t size, size_t alignment) { return (size + alignment - 1) / alignment * alignment; }

// Faulting in new pages costs more than most operators, so large blocks are allocated from previously used memory.
class BlockPool {
 public:
  std::byte* acquire_block(size_t size) {
    const std::scoped_lock lock(mutex_);
    auto best_fit = free_spans_.end();
    for (auto span = free_spans_.begin(); span != free_spans_.end(); ++span) {
      if (span->second >= size && (best_fit == free_spans_.end() || span->second <= best_fit->second)) best_fit = span;
    }
    const bool must_grow = best_fit == free_spans_.end();
    if (must_grow) best_fit = add_free_span(map_pages(round_up(size, kHugePageSize)));
    // New mappings have lower addresses than older ones, so the top of a span is the previously used part.
    best_fit->second -= size;
    std::byte* data = best_fit->first + best_fit->second;
    if (best_fit->second == 0) free_spans_.erase(best_fit);
    free_bytes_ -= size;
    used_bytes_ += size;
    peak_bytes_ = std::max(peak_bytes_, used_bytes_);
    // Free memory may increase the peak by 1/8 or by 16 MiB, whichever is larger.
    while (must_grow && used_bytes_ + free_bytes_ > peak_bytes_ + std::max(peak_bytes_ / 8, size_t{16} << 20))
      unmap_lowest_span();
    return data;
  }

  void release_block(std::span<std::byte> block) {
    const std::scoped_lock lock(mutex_);
    used_bytes_ -= block.size();
    add_free_span(block);
  }

 private:
  using Spans = std::map<std::byte*, size_t>;

  static std::span<std::byte> map_pages(size_t size) {
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) throw std::bad_alloc();
    const std::span pages(static_cast<std::byte*>(data), size);
    request_huge_pages(pages);
    return pages;
  }

  // Returns the coalesced span that contains `block`.
  Spans::iterator add_free_span(std::span<std::byte> block) {
    free_bytes_ += block.size();
    const auto coalesce_with_next = [&](Spans::iterator span) {
      const auto next = std::next(span);
      if (next == free_spans_.end() || span->first + span->second != next->first) return false;
      span->second += next->second;
      free_spans_.erase(next);
      return true;
    };
    const auto inserted_span = free_spans_.emplace(block.data(), block.size()).first;
    coalesce_with_next(inserted_span);
    if (inserted_span == free_spans_.begin()) return inserted_span;
    const auto previous = std::prev(inserted_span);
    return coalesce_with_next(previous) ? previous : inserted_span;
  }

  void unmap_lowest_span() {
    const auto [data, size] = *free_spans_.begin();
    munmap(data, size);
    free_bytes_ -= size;
    free_spans_.erase(free_spans_.begin());
  }

  std::mutex mutex_;
  Spans free_spans_;
  size_t used_bytes_ = 0;
  size_t free_bytes_ = 0;
  size_t peak_bytes_ = 0;
};

BlockPool& get_block_pool() {
  static auto* const instance = new BlockPool;  // never destroyed: static tensors may outlive it
  return *instance;
}

size_t get_block_size(size_t size) { return round_up(size, kMinPooledBlockSize); }

std::string get_errno_message() { return std::generic_category().message(errno); }

}  // namespace

struct Buffer::Deferred {
  Expander expand;
  std::once_flag once;
  std::shared_ptr<Buffer> expanded_buffer;
  std::atomic<bool> is_expanded = false;
};

Buffer::Buffer(std::byte* data, size_t size, bool is_file_mapping, std::shared_ptr<const void> owner)
    : data_(data), size_(size), mapped_(is_file_mapping), owner_(std::move(owner)) {
  static std::atomic<uint64_t> next_id{1};
  id_ = next_id++;
}

Buffer::~Buffer() {
  if (owner_ || deferred_) return;
  if (mapped_) {
    munmap(data_, size_);
  } else if (size_ >= kMinPooledBlockSize) {
    get_block_pool().release_block({data_, get_block_size(size_)});
  } else {
    ::operator delete(data_, kAlignment);
  }
}

std::shared_ptr<Buffer> Buffer::allocate(size_t size) {
  std::byte* data = size >= kMinPooledBlockSize ? get_block_pool().acquire_block(get_block_size(size))
                                                : static_cast<std::byte*>(::operator new(size, kAlignment));
  return std::shared_ptr<Buffer>(new Buffer(data, size, false, nullptr));
}

std::shared_ptr<Buffer> Buffer::map_file(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // opening a named pipe must not block
  if (descriptor < 0) fail("{}: cannot open: {}", path.string(), get_errno_message());
  const std::unique_ptr<const int, void (*)(const int*)> descriptor_guard(&descriptor,
                                                                          [](const int* open) { close(*open); });
  struct stat status {};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) fail("{}: not a regular file", path.string());
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return allocate(0);
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) fail("{}: cannot map: {}", path.string(), get_errno_message());
  return std::shared_ptr<Buffer>(new Buffer(static_cast<std::byte*>(data), size, true, nullptr));
}

std::shared_ptr<Buffer> Buffer::make_subbuffer(std::shared_ptr<Buffer> parent, std::span<const std::byte> bytes) {
  std::byte* data = parent->data() + (bytes.data() - parent->data());
  const bool is_file_mapping = parent->mapped_;
  return std::shared_ptr<Buffer>(new Buffer(data, bytes.size(), is_file_mapping, std::move(parent)));
}

std::shared_ptr<Buffer> Buffer::borrow(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  if (bytes.empty()) return allocate(0);
  if (!owner) owner = std::shared_ptr<const void>(owner, bytes.data());
  return std::shared_ptr<Buffer>(
      new Buffer(const_cast<std::byte*>(bytes.data()), bytes.size(), false, std::move(owner)));
}

std::shared_ptr<Buffer> Buffer::make_deferred(size_t size, Expander expand) {
  std::shared_ptr<Buffer> buffer(new Buffer(nullptr, size, false, nullptr));
  buffer->deferred_ = std::make_unique<Deferred>();
  buffer->deferred_->expand = std::move(expand);
  return buffer;
}

bool Buffer::is_unexpanded() const { return deferred_ && !deferred_->is_expanded; }

const Buffer::Expander& Buffer::get_deferred_expander() const { return deferred_->expand; }

std::shared_ptr<Buffer> Buffer::expand_range(size_t offset, size_t size) const {
  std::shared_ptr<Buffer> range_buffer = allocate(size);
  deferred_->expand(offset, {range_buffer->data_, size});
  return range_buffer;
}

std::byte* Buffer::expand_all() const {
  std::call_once(deferred_->once, [this] {
    deferred_->expanded_buffer = expand_range(0, size_);
    deferred_->is_expanded = true;
  });
  return deferred_->expanded_buffer->data_;
}

void Buffer::release_pages(size_t offset, size_t size) const {
  if (!mapped_ || offset >= size_) return;
  size = std::min(size, size_ - offset);
  if (size < kMinPooledBlockSize) return;  // too small to justify a system call
  evict_mapped_pages({data_ + offset, size});
}

}  // namespace tensorblame
