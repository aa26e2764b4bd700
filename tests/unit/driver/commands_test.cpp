#include "driver/commands.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "driver/option_parser.h"

namespace tensorblame::driver {
namespace {

DataSource make_scalar_source(const std::string& label, double value) {
  return {.path = label, .samples = {{{"x", Tensor::scalar(value), label}}}};
}

CommandOptions make_compare_options(double expected, double actual) {
  CommandOptions options = make_default_options(CommandId::compare);
  options.expected = make_scalar_source("/hidden/expected", expected);
  options.actual = make_scalar_source("/hidden/actual", actual);
  return options;
}

TEST(Commands, CompareReadsInMemoryTensorsAndPrintsNothing) {
  testing::internal::CaptureStdout();
  const Result<Report> result = execute_compare(make_compare_options(1, 1));
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
  EXPECT_EQ(result.report.verdict, Verdict::identical);
  EXPECT_EQ(result.status, PassStatus::passed);
  EXPECT_THAT(result.text, testing::StartsWith("identical"));
}

TEST(Commands, GateDeterminesStatusOfInconclusiveCompare) {
  CommandOptions options = make_compare_options(1, 1.5);
  EXPECT_EQ(execute_compare(options).status, PassStatus::inconclusive);
  options.atol = 1;
  EXPECT_EQ(execute_compare(options).status, PassStatus::passed);
  options.atol = 0.1;
  EXPECT_EQ(execute_compare(options).status, PassStatus::failed);
}

TEST(Commands, DashPathReplacesTextAndHiddenPrefixIsRemoved) {
  CommandOptions options = make_compare_options(1, 1);
  options.json_path = "-";
  std::string received_text;
  const Output output = execute_command(
      CommandId::compare, options,
      {.on_text = [&](std::string_view text) { received_text += text; }, .hidden_path_prefix = "/hidden/"});
  EXPECT_EQ(output.text, output.json);
  EXPECT_EQ(received_text, output.json);
  EXPECT_THAT(output.json, testing::Not(testing::HasSubstr("/hidden/")));
}

}  // namespace
}  // namespace tensorblame::driver
