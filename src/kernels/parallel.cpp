#include "kernels/parallel.h"

#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>

namespace tensorblame {
namespace {

// Arenas are never destroyed: another application thread may be using an arena, and the process need not wait for idle
// threads as it exits.
class ThreadPool {
 public:
  ThreadPool() { resize(0); }

  tbb::task_arena& arena() const { return *current_; }

  void resize(int thread_count) {
    if (thread_count <= 0) thread_count = tbb::info::default_concurrency();
    const std::scoped_lock lock(mutex_);
    tbb::task_arena* requested_arena = &arenas_.try_emplace(thread_count, thread_count).first->second;
    if (current_.exchange(requested_arena) != requested_arena)
      limit_.emplace(tbb::global_control::max_allowed_parallelism, thread_count);
  }

 private:
  std::mutex mutex_;
  std::map<int, tbb::task_arena> arenas_;
  std::atomic<tbb::task_arena*> current_ = nullptr;
  std::optional<tbb::global_control> limit_;
};

ThreadPool& get_thread_pool() {
  static auto* const instance = new ThreadPool;
  return *instance;
}

}  // namespace

void set_thread_count(int thread_count) { get_thread_pool().resize(thread_count); }

int get_thread_count() { return get_thread_pool().arena().max_concurrency(); }

void parallel_for(int64_t count, int64_t grain_size, const std::function<void(int64_t, int64_t)>& body) {
  if (count <= 0) return;
  grain_size = std::max<int64_t>(grain_size, 1);
  if (count / 2 < grain_size || get_thread_count() == 1) return body(0, count);
  get_thread_pool().arena().execute([&] {
    // TBB halves a range while its length exceeds the third argument, TBB's grain size.
    const tbb::blocked_range<int64_t> range(0, count, 2 * grain_size - 1);
    // Entering an arena ends any isolation, so it must start here.
    tbb::this_task_arena::isolate(
        [&] { tbb::parallel_for(range, [&](const auto& subrange) { body(subrange.begin(), subrange.end()); }); });
  });
}

}  // namespace tensorblame
