#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/core/accepted_differences.h"
#include "analysis/core/progress.h"
#include "report/text.h"
#include "tensorblame/error.h"

namespace tensorblame::driver {

// What the calling program provides to a command, as opposed to what its user requests.
struct Environment {
  ProgressCallback on_progress = [](std::string_view /*stage*/, double /*fraction*/) {};
  // Receives Output::text before any report file or reproducer is written, so that a write error cannot lose it.
  std::function<void(std::string_view text)> on_text = [](std::string_view /*text*/) {};
  TerminalStyle text_style;
  // The tensorblame executable, which a suite starts for each model.
  std::filesystem::path executable;
  // Removed from every path in the rendered reports. It hides the caller's temporary directory.
  std::string hidden_path_prefix;
};

// The part of a result that is common to all commands.
struct Output {
  PassStatus status = PassStatus::passed;
  std::string text;  // the text report, or the format whose path is "-"
  std::string json;  // empty for `run`
  // Has a value if `diff`, `check` or `ops` had a `reproducer_directory`.
  std::optional<std::vector<std::filesystem::path>> reproducer_scripts;
};

template <class ReportType>
struct Result : Output {
  ReportType report;
};

// An error at a known column of a line of user input, such as a rewrite rule.
class SyntaxError : public Error {
 public:
  SyntaxError(const std::string& message, std::string line, size_t column)
      : Error(message), line_(std::move(line)), column_(column) {}

  const std::string& line() const { return line_; }  // empty if it is too long to display
  size_t column() const { return column_; }          // in characters, from 1

 private:
  std::string line_;
  size_t column_;
};

}  // namespace tensorblame::driver
