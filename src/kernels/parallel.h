#pragma once

#include <cstdint>
#include <functional>

namespace tensorblame {

// A `thread_count` of 0 selects every core available to the process.
void set_thread_count(int thread_count);
int get_thread_count();

// Calls `body(begin, end)` on subranges of [0, count) of about `grain_size` items or more. Exceptions propagate.
// Results must not depend on the partitioning: reductions use fixed blocks. While the calling thread waits, it runs no
// task of an outer loop. Such a task could wait for a deferred tensor that this thread is expanding.
void parallel_for(int64_t count, int64_t grain_size, const std::function<void(int64_t, int64_t)>& body);

}  // namespace tensorblame
