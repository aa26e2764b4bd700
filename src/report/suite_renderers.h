#pragma once

#include <string>

#include "report/text.h"
#include "tensorblame/suite.h"

// The formats are described in docs/suite.md.
namespace tensorblame {

// Unless `show_all` is set, truncates long lists and reports only the count of passing models.
std::string render_text(const SuiteReport& report, const TerminalStyle& style, bool show_all);
std::string render_markdown(const SuiteReport& report);
std::string render_csv(const SuiteReport& report);
// If `only_regressions` is set, marks models that also failed in the baseline as skipped.
std::string render_junit(const SuiteReport& report, bool only_regressions);

}  // namespace tensorblame
