#pragma once

#include <string>

#include "tensorblame/report.h"

// The formats are described in docs/report.md.
namespace tensorblame {

std::string render_markdown(const Report& report);
std::string render_junit(const Report& report);

}  // namespace tensorblame
