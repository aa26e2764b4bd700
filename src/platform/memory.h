#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace tensorblame {

// Returns the resident bytes of process `root` and its descendants, excluding mapped files, which the kernel can
// reclaim.
int64_t get_process_tree_memory(pid_t root);

// Returns the physical memory in bytes, or the cgroup limit if that is lower.
int64_t get_total_memory();

// Asks the kernel to back the anonymous mapping `pages` with huge pages. The kernel may ignore the request.
void request_huge_pages(std::span<std::byte> pages);

// Removes the pages that overlap `bytes`, a range of a read-only file mapping, from this process's resident set.
// The next access reads them from the file again.
void evict_mapped_pages(std::span<std::byte> bytes);

}  // namespace tensorblame
