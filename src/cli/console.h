#pragma once

#include <chrono>
#include <string_view>

#include "report/progress_text.h"
#include "report/text.h"

namespace tensorblame::cli {

void write_stdout(std::string_view text);
void write_stderr(std::string_view text);
void print_error(std::string_view message);

TerminalStyle detect_stdout_style();

// Shows progress on stderr: on a terminal as one line that is rewritten, and otherwise as a new line twice a minute.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void update(std::string_view stage, double fraction);
  void clear();

 private:
  bool is_terminal_;
  std::chrono::steady_clock::time_point next_update_time_;
  ProgressFormatter formatter_;
  bool is_visible_ = false;
};

}  // namespace tensorblame::cli
