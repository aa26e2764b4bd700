#include "driver/saved_inputs.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tensorblame/error.h"

namespace tensorblame::driver {
namespace {

TEST(SaveDecisiveInputs, RejectsSampleThatWasNotRetained) {
  Report report;
  report.samples.emplace_back();
  EXPECT_THAT([&] { save_decisive_inputs(report, {}, "inputs.npz"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("the inputs of sample 1 were not retained")));
}

}  // namespace
}  // namespace tensorblame::driver
