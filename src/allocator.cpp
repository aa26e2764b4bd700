// Linked into the executable only, because a library must not replace the host process's allocator.
#include <mimalloc.h>

namespace {

// A large graph allocates millions of small objects; without huge pages, page faults take 20% of the run time.
[[gnu::constructor]] void enable_huge_pages() { mi_option_enable(mi_option_large_os_pages); }

}  // namespace
