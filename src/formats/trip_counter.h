#pragma once

#include <utility>
#include <vector>

#include "executor/operator_context.h"
#include "support/fail.h"

namespace tensorblame {

// Counts the iterations of a loop and of its nested loops against one limit, so that nesting cannot multiply the limit.
class TripCounter {
 public:
  TripCounter() {
    if (nesting_depth_++ == 0) trip_count_ = 0;
  }
  TripCounter(const TripCounter&) = delete;
  TripCounter& operator=(const TripCounter&) = delete;
  ~TripCounter() { --nesting_depth_; }

  // Throws if `trip_count` more iterations would exceed the limit. Use it for a loop that has no early exit.
  static void check_trip_count(int64_t trip_count) {
    if (trip_count > kMaxTripCount - trip_count_)
      fail<Unsupported>("the loop will not end within the limit of {} trips", kMaxTripCount);
  }

  std::vector<Value> run_iteration(OperatorContext& context, const Graph& body, std::vector<Value> inputs) {
    if (++trip_count_ > kMaxTripCount)
      fail<Unsupported>("the loop has not ended within the limit of {} trips", kMaxTripCount);
    return context.run_subgraph(body, std::move(inputs));
  }

 private:
  static constexpr int64_t kMaxTripCount = 1'000'000;

  static inline thread_local int nesting_depth_ = 0;
  static inline thread_local int64_t trip_count_ = 0;
};

}  // namespace tensorblame
