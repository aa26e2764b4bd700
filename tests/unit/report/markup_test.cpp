#include "report/markup.h"

#include <gtest/gtest.h>

#include <utility>

namespace tensorblame {
namespace {

using EscapeTestCase = std::pair<std::string_view, std::string_view>;

TEST(Markup, EscapesSpreadsheetFormulasInCsv) {
  const EscapeTestCase cases[] = {
      {"plain", "plain"}, {"-1.5e-3", "-1.5e-3"}, {"-1+A1", "'-1+A1"},         {" =A1", "' =A1"},
      {"@x", "'@x"},      {"a;=b", "\"a;=b\""},   {"a,\"b\"", R"("a,""b""")"}, {"a\n=b", R"(a\x0a=b)"},
  };
  for (const auto& [text, expected] : cases) EXPECT_EQ(escape_csv_cell(text), expected);
}

TEST(Markup, EscapesOnlyMarkdownSyntax) {
  const EscapeTestCase cases[] = {
      {"aten._to_copy.default", "aten._to_copy.default"},  {"Tensor<[2, 7]> self = ?", "Tensor<[2, 7]> self = ?"},
      {"aten.__and__.Tensor", R"(aten.__and\_\_.Tensor)"}, {"<img src=x> a|b", R"(\<img src=x> a\|b)"},
      {"![a](b) *c* &lt;", R"(![a\](b) \*c\* \&lt;)"},
  };
  for (const auto& [text, expected] : cases) EXPECT_EQ(escape_markdown(text), expected);
}

TEST(Markup, FormatsCodeSpans) {
  EXPECT_EQ(format_markdown_code("a|b"), "`a|b`");
  EXPECT_EQ(format_markdown_code("a|b", true), "`a\\|b`");
  EXPECT_EQ(format_markdown_code("`a``"), "``` `a`` ```");
}

TEST(Markup, EscapesReservedAndInvalidXmlCharacters) {
  EXPECT_EQ(escape_xml("<a b=\"&\">\n\033\xEF\xBF\xBF"), "&lt;a b=&quot;&amp;&quot;&gt;\n\\x1b\\uffff");
}

}  // namespace
}  // namespace tensorblame
