#pragma once

#include <string>
#include <vector>

#include "analysis/pipelines/inspect.h"
#include "report/text.h"
#include "tensorblame/report.h"

namespace tensorblame {

std::string_view get_verdict_colour(Verdict verdict);
// Renders a heading and a truncated list of `items`. Returns "" if `items` is empty.
std::string render_bullet_list(std::string_view title, const std::vector<std::string>& items, std::string_view colour,
                               const TerminalStyle& style);

std::string render_text(const Report& report, const TerminalStyle& style = {});
std::string render_text(const Inspection& inspection, const TerminalStyle& style = {});
std::string render_text(const std::vector<SupportedOperator>& operators, const TerminalStyle& style = {});

}  // namespace tensorblame
