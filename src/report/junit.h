#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tensorblame {

struct JunitTestCase {
  enum class Result : uint8_t { passed, failure, error, skipped };

  std::string name;
  Result result = Result::passed;
  // `type`, `message` and `detail` are used only if `result` is not `passed`.
  std::string type;
  std::string message;
  std::string detail;
  std::string output;
  double duration_seconds = 0;
};

// Returns a JUnit XML document with one test suite that contains `cases`.
std::string render_junit_document(std::string_view name, std::span<const JunitTestCase> cases);

}  // namespace tensorblame
