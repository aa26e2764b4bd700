#include "cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "report/text.h"
#include "support/fail.h"

namespace tensorblame::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto kLogInterval = 30s;
constexpr std::string_view kEraseLine = "\r\033[K";

std::string_view get_environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_ansi_terminal(int descriptor) { return isatty(descriptor) != 0 && get_environment_variable("TERM") != "dumb"; }

bool write_all(std::string_view text, std::FILE* stream) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
}

}  // namespace

void write_stdout(std::string_view text) {
  // EPIPE is not an error: a reader such as `head` may exit early, and the exit status must still report the verdict.
  if (!write_all(text, stdout) && errno != EPIPE) fail("cannot write to standard output: {}", std::strerror(errno));
}

void write_stderr(std::string_view text) { write_all(text, stderr); }

void print_error(std::string_view message) {
  write_stderr(fmt::format("tensorblame: {}\n", escape_unprintable(message)));
}

TerminalStyle detect_stdout_style() {
  constexpr int kMinWidth = 40;
  TerminalStyle style{.colour = is_ansi_terminal(STDOUT_FILENO) && get_environment_variable("NO_COLOR").empty()};
  if (winsize size{}; ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    style.width = std::clamp<int>(size.ws_col, kMinWidth, style.width);
  }
  return style;
}

ProgressLine::ProgressLine()
    : is_terminal_(is_ansi_terminal(STDERR_FILENO)),
      next_update_time_(std::chrono::steady_clock::now() + (is_terminal_ ? 1s : kLogInterval)) {}

ProgressLine::~ProgressLine() { clear(); }

void ProgressLine::clear() {
  if (is_visible_) write_stderr(kEraseLine);
  is_visible_ = false;
}

void ProgressLine::update(std::string_view stage, double fraction) {
  const auto now = std::chrono::steady_clock::now();
  formatter_.record(stage, fraction, now);
  if (now < next_update_time_) return;
  next_update_time_ = now + (is_terminal_ ? 100ms : kLogInterval);
  is_visible_ = is_terminal_;
  write_stderr(is_terminal_ ? std::string(kEraseLine) + formatter_.format() : formatter_.format() + '\n');
}

}  // namespace tensorblame::cli
