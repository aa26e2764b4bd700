#include "report/junit.h"

#include <fmt/core.h>

#include <algorithm>

#include "report/markup.h"
#include "report/text.h"

namespace tensorblame {

std::string render_junit_document(std::string_view name, std::span<const JunitTestCase> cases) {
  using Result = JunitTestCase::Result;
  constexpr std::string_view kElementNames[] = {"", "failure", "error", "skipped"};
  double total_seconds = 0;
  std::string body;
  for (const JunitTestCase& test_case : cases) {
    total_seconds += test_case.duration_seconds;
    body += fmt::format("    <testcase classname=\"tensorblame\" name=\"{}\" time=\"{:.3f}\">\n",
                        escape_xml(escape_unprintable(test_case.name)), test_case.duration_seconds);
    if (test_case.result != Result::passed) {
      body += fmt::format(
          "      <{0} message=\"{1}\"{2}>{3}</{0}>\n", kElementNames[static_cast<size_t>(test_case.result)],
          escape_xml(test_case.message),
          test_case.result == Result::skipped ? "" : fmt::format(" type=\"{}\"", escape_xml(test_case.type)),
          escape_xml(test_case.detail));
    }
    if (!test_case.output.empty())
      body += fmt::format("      <system-out>{}</system-out>\n", escape_xml(test_case.output));
    body += "    </testcase>\n";
  }
  const auto count_results = [&](Result result) { return std::ranges::count(cases, result, &JunitTestCase::result); };
  const std::string suite_attributes = fmt::format(
      R"(name="{}" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}")", escape_xml(name), cases.size(),
      count_results(Result::failure), count_results(Result::error), count_results(Result::skipped), total_seconds);
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite {}>\n{}  </testsuite>\n</testsuites>\n",
      suite_attributes, body);
}

}  // namespace tensorblame
