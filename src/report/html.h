#pragma once

#include <string>
#include <string_view>

#include "tensorblame/ops.h"
#include "tensorblame/suite.h"

// Self-contained HTML reports. The scripts in page/ render each page from its embedded JSON report.
namespace tensorblame {

std::string render_html(const Report& report);
std::string render_html(const OpsReport& report);
std::string render_html(const SuiteReport& report);
// Wraps `text` in an HTML page, for reports that have no plots.
std::string render_text_as_html(std::string_view command, std::string_view text);

}  // namespace tensorblame
