#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace tensorblame {

// Formats progress reports, and estimates the remaining time of each stage from its rate so far.
class ProgressFormatter {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // Call for every report. `label` is the name of the stage, optionally followed by a comma and a detail.
  void record(std::string_view label, double fraction, TimePoint time);
  // Returns the last report, e.g. " 40%  pairing tensors, layer 12, about 3 min left in this stage".
  std::string format() const;

 private:
  struct Sample {
    double fraction = 0;
    TimePoint time;
  };
  std::string label_;
  Sample stage_start_;
  Sample latest_;
};

}  // namespace tensorblame
