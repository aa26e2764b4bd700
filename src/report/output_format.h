#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "report/text.h"

namespace tensorblame {

enum class OutputFormat : uint8_t { text, json, html, markdown, junit, csv };

inline constexpr std::array<std::string_view, 6> kOutputFormatNames = {"text",     "json",  "html",
                                                                       "markdown", "junit", "csv"};
constexpr std::string_view get_enum_name(OutputFormat output_format) {
  return kOutputFormatNames[static_cast<size_t>(output_format)];
}

struct RenderOptions {
  TerminalStyle style;
  // Options for suite reports; see report/suite_renderers.h.
  bool show_all = false;
  bool only_regressions = false;
};

// Renders the JSON report of any command in `output_format`. Throws Error if `json` is not a report, or if its command
// does not support `output_format`.
std::string render_stored_report(std::string_view json, OutputFormat output_format, const RenderOptions& options = {});

}  // namespace tensorblame
