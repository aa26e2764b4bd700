#include "report/progress_text.h"

#include <gtest/gtest.h>

namespace tensorblame {
namespace {

ProgressFormatter::TimePoint at_second(int second) {
  return ProgressFormatter::TimePoint(std::chrono::seconds(second));
}

TEST(ProgressFormatter, EstimatesRemainingTimeAcrossLayers) {
  ProgressFormatter formatter;
  formatter.record("pairing tensors", 0, at_second(50));
  EXPECT_EQ(formatter.format(), "  0%  pairing tensors");
  formatter.record("pairing tensors, layer 3", 0.1, at_second(70));
  EXPECT_EQ(formatter.format(), " 10%  pairing tensors, layer 3, about 3 min left in this stage");
  formatter.record("pairing tensors, layer 24", 0.8, at_second(90));
  EXPECT_EQ(formatter.format(), " 80%  pairing tensors, layer 24, about 10 s left in this stage");
}

TEST(ProgressFormatter, RestartsEstimateForNewOrRepeatedStage) {
  ProgressFormatter formatter;
  formatter.record("running", 0, at_second(0));
  formatter.record("running", 0.9, at_second(90));
  formatter.record("running", 0.1, at_second(100));
  EXPECT_EQ(formatter.format(), " 10%  running");
  formatter.record("verifying nodes", 0.5, at_second(200));
  EXPECT_EQ(formatter.format(), " 50%  verifying nodes");
}

}  // namespace
}  // namespace tensorblame
