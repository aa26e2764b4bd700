#include "platform/memory.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace tensorblame {

namespace fs = std::filesystem;

int64_t get_process_tree_memory(pid_t root) {
  const fs::path directory = fmt::format("/proc/{}", root);
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  int64_t shared_pages = 0;
  std::ifstream(directory / "statm") >> mapped_pages >> resident_pages >> shared_pages;
  int64_t bytes = (resident_pages - shared_pages) * sysconf(_SC_PAGESIZE);
  std::error_code error;
  for (fs::directory_iterator thread(directory / "task", error); !error && thread != end(thread);
       thread.increment(error)) {
    std::ifstream children(thread->path() / "children");
    for (pid_t child = 0; children >> child;) bytes += get_process_tree_memory(child);
  }
  return bytes;
}

int64_t get_total_memory() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* file : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(file) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

void request_huge_pages(std::span<std::byte> pages) { madvise(pages.data(), pages.size(), MADV_HUGEPAGE); }

void evict_mapped_pages(std::span<std::byte> bytes) {
  static const auto page_size = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t page_offset = reinterpret_cast<uintptr_t>(bytes.data()) % page_size;
  madvise(bytes.data() - page_offset, bytes.size() + page_offset, MADV_DONTNEED);
}

}  // namespace tensorblame
