#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/text.h"
#include "tensorblame/ops.h"

// Renderers for the `ops` command; see docs/ops.md.
namespace tensorblame {

std::string render_text(const OpsReport& report, const TerminalStyle& style);
std::string render_markdown(const OpsReport& report);
std::string render_csv(const OpsReport& report);
std::string render_junit(const OpsReport& report);

// Returns two lines: the result counts, and the runtime, dtype and operand source.
std::vector<std::string> format_headline(const OpsReport& report);
// Returns the signature without argument type names, e.g. "self [2, 7] int64, dim=-1".
std::string format_short_signature(const OperatorSignature& variation);

// Formats `pcc` to six significant digits, or returns "N/A" if `pcc` is absent.
std::string format_pcc(const std::optional<double>& pcc);

}  // namespace tensorblame
