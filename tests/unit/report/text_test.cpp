#include "report/text.h"

#include <gtest/gtest.h>

#include <limits>

namespace tensorblame {
namespace {

using namespace std::string_view_literals;

TEST(Text, EscapesControlCharactersAndInvalidUtf8) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"/layers.0/Add_2", "/layers.0/Add_2"},
      {"größe 層 😀", "größe 層 😀"},
      {"\033[2J", R"(\x1b[2J)"},
      {"a\r\n\t\177", R"(a\x0d\x0a\x09\x7f)"},
      {"a\0b"sv, R"(a\x00b)"},
      {"\302\233", "\\u009b"},                         // the one-character form of ESC [
      {"\342\200\256\342\200\254", "\\u202e\\u202c"},  // right-to-left override and its terminator
      {"\233", R"(\x9b)"},                             // an unexpected continuation byte
      {"\300\233", R"(\xc0\x9b)"},                     // ESC, overlong
      {"\355\240\200", R"(\xed\xa0\x80)"},             // a surrogate
      {"\364\220\200\200", R"(\xf4\x90\x80\x80)"},     // above U+10FFFF
      {"\342\200", R"(\xe2\x80)"},                     // truncated sequence
      {"\342ab\377", R"(\xe2ab\xff)"},
  };
  for (const auto& [text, expected] : cases) {
    EXPECT_EQ(escape_unprintable(text), expected);
    EXPECT_EQ(escape_unprintable(expected), expected);
  }
}

TEST(Text, FormatsRatiosAsPercentages) {
  const std::pair<double, std::string_view> cases[] = {
      {0, "0%"},
      {3.14e-8, "3.1e-06%"},
      {2.9e-6, "0.00029%"},
      {1e-5, "0.001%"},
      {0.00123, "0.12%"},
      {0.09999, "10%"},
      {0.874, "87%"},
      {1, "100%"},
      {12.34, "1,234%"},
      {1234, "1.2e+05%"},
      {std::numeric_limits<double>::infinity(), "inf"},
  };
  for (const auto& [ratio, expected] : cases) EXPECT_EQ(format_percent(ratio), expected);
}

TEST(Text, FormatsCountsAndByteSizes) {
  EXPECT_EQ(format_integer(999), "999");
  EXPECT_EQ(format_integer(-100000), "-100,000");
  EXPECT_EQ(format_count(1, "node"), "1 node");
  EXPECT_EQ(format_count(1234567, "node"), "1,234,567 nodes");
  EXPECT_EQ(format_byte_size(1023), "1023 B");
  EXPECT_EQ(format_byte_size(1024), "1.0 KiB");
  EXPECT_EQ(format_byte_size(int64_t{3} << 29), "1.5 GiB");
}

TEST(Text, WrapsBetweenWordsOnly) {
  EXPECT_EQ(wrap_text("1. ", "one two   six seven a_very_long_tensor_name end", 16),
            "1. one two   six\n"
            "   seven\n"
            "   a_very_long_tensor_name\n"
            "   end\n");
}

TEST(Text, AlignsTablesByCharacter) {
  const TableRow rows[] = {{"größe", "1"}, {"\n", "200"}, {"x"}};
  EXPECT_EQ(format_table(rows, "lr"),
            "   größe    1\n"
            "   \\x0a   200\n"
            "   x\n");
}

}  // namespace
}  // namespace tensorblame
