#pragma once

#include <cstdint>
#include <string>

#include "report/text.h"
#include "tensorblame/repair.h"

namespace tensorblame {

std::string render_text(const FixReport& fix_report, const TerminalStyle& style = {});
std::string render_text(const RewriteReport& rewrite_report, const TerminalStyle& style = {});

// The library that a generated Python module is written for.
enum class ScriptTarget : uint8_t { coremltools, torch };

// Returns a Python module that passes the high-precision nodes to coremltools, or applies them to a PyTorch program.
std::string render_python(const FixReport& fix_report, ScriptTarget target);

}  // namespace tensorblame
