#include "formats/python_trace.h"

#include <algorithm>

namespace tensorblame {

std::string find_source_line(std::string_view trace) {
  constexpr std::string_view kPathPrefix = "File \"";
  constexpr std::string_view kPathSuffix = "\", line ";
  for (size_t start = 0; (start = trace.rfind(kPathPrefix)) != std::string_view::npos; trace = trace.substr(0, start)) {
    const std::string_view frame = trace.substr(start + kPathPrefix.size());
    const size_t end = frame.find(kPathSuffix);
    if (end == std::string_view::npos) continue;
    std::string path(frame.substr(0, end));
    std::ranges::replace(path, '\\', '/');
    if (path.starts_with('<') || path.starts_with("torch/") || path.find("-packages/torch/") != std::string::npos)
      continue;
    const std::string_view line_text = frame.substr(end + kPathSuffix.size());
    return path.substr(path.rfind('/') + 1) + ':' +
           std::string(line_text.substr(0, line_text.find_first_not_of("0123456789")));
  }
  return {};
}

}  // namespace tensorblame
