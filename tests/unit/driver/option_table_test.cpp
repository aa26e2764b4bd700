#include "driver/option_table.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "driver/option_parser.h"
#include "tensorblame/error.h"

namespace tensorblame::driver {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

void set_by_key(CommandOptions& options, CommandId command, std::string_view key,
                const std::vector<std::string>& values) {
  const OptionSpec* option = find_option(command, key);
  ASSERT_NE(option, nullptr) << key;
  set_option(options, *option, values, format_option_name(*option));
}

CommandOptions make_check_command_options() {
  CommandOptions options = make_default_options(CommandId::check);
  options.model_path = "model.onnx";
  return options;
}

TEST(OptionTable, NamesAreUniqueAndConstraintsReferToEarlierOptions) {
  for (size_t index = 0; index < kCommandNames.size(); ++index) {
    std::set<std::string_view> names = {""};
    for (const OptionSpec* option : list_options(static_cast<CommandId>(index))) {
      SCOPED_TRACE(testing::Message() << kCommandNames[index] << ' ' << option->name);
      for (const std::string_view name : option->excluded_options) EXPECT_TRUE(names.contains(name));
      EXPECT_TRUE(names.contains(option->required_option));
      EXPECT_TRUE(names.insert(option->name).second);
    }
  }
}

TEST(OptionTable, DefaultsDependOnCommand) {
  EXPECT_EQ(make_default_options(CommandId::diff).timeout_seconds, 1800);
  EXPECT_EQ(make_default_options(CommandId::suite).timeout_seconds, 300);
}

TEST(OptionTable, ManifestAcceptsExactlyTheDocumentedKeys) {
  std::vector<std::string> keys;
  for (const OptionSpec* option : list_options(CommandId::manifest)) keys.push_back(format_option_key(*option));
  EXPECT_THAT(keys, testing::UnorderedElementsAreArray(
                        {"name",    "model",     "reference",   "candidate",         "expected", "inputs", "shape",
                         "seed",    "no_search", "runtime",     "reference_runtime", "trace",    "rtol",   "atol",
                         "min_pcc", "prompt",    "prompt_file", "decode_steps",      "image",    "audio"}));
}

TEST(OptionParser, StoresValuesInTheirFields) {
  CommandOptions options = make_default_options(CommandId::diff);
  set_by_key(options, CommandId::diff, "seed", {"18446744073709551615"});
  set_by_key(options, CommandId::diff, "min_pcc", {"0.5"});
  set_by_key(options, CommandId::diff, "at", {"Add"});
  set_by_key(options, CommandId::diff, "at", {"Softmax", "[a,b]"});
  EXPECT_EQ(options.seed, UINT64_MAX);
  EXPECT_EQ(options.gate().min_pcc, 0.5);
  EXPECT_THAT(options.operator_types, testing::ElementsAre("Softmax", "[a,b]"));
}

TEST(OptionParser, RejectsInvalidValues) {
  struct InvalidCase {
    std::string key;
    std::vector<std::string> values;
    std::string message;
  };
  const InvalidCase cases[] = {
      {"seed", {"-1"}, "--seed must be an integer from 0 to 18446744073709551615, got \"-1\""},
      {"threads", {"4097"}, "--threads must be an integer from 0 to 4096"},
      {"rtol", {"nan"}, "--rtol must be a number"},
      {"accumulate", {"fp8"}, "--accumulate must be one of fp32, fp16"},
      {"json", {""}, "--json must not be empty"},
      {"mask", {"a", "b"}, "--mask must have one value, got 2"},
  };
  for (const InvalidCase& invalid : cases) {
    CommandOptions options;
    EXPECT_THAT([&] { set_by_key(options, CommandId::diff, invalid.key, invalid.values); },
                ThrowsMessage<Error>(HasSubstr(invalid.message)));
  }
}

TEST(OptionParser, ValidatesDirectlyAssignedFields) {
  EXPECT_NO_THROW(validate_options(CommandId::check, make_check_command_options()));
  const std::pair<void (*)(CommandOptions&), std::string> cases[] = {
      {[](CommandOptions& options) { options.model_path.clear(); }, "MODEL is required"},
      {[](CommandOptions& options) { options.timeout_seconds = 0; }, "--timeout must be a number"},
      {[](CommandOptions& options) { options.precision = "int8"; }, "--precision must be one of"},
      {[](CommandOptions& options) { options.mask_tensor = "mask"; }, "--mask is not an option of check"},
      {[](CommandOptions& options) { options.trace.path = options.runtime = "iree"; }, "--trace excludes --runtime"},
  };
  for (const auto& [modify_options, message] : cases) {
    CommandOptions options = make_check_command_options();
    modify_options(options);
    EXPECT_THAT([&] { validate_options(CommandId::check, options); }, ThrowsMessage<Error>(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace tensorblame::driver
