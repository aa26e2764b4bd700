#include "driver/output_paths.h"

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "driver/onnx_output_file.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

// A path that cannot be resolved is reported when its output is opened.
std::filesystem::path resolve_output_path(const std::string& path) {
  try {
    return to_canonical_path(path);
  } catch (const std::filesystem::filesystem_error&) {
    return path;
  }
}

// Returns the option that writes each file other than a report.
std::map<std::filesystem::path, std::string_view> list_data_outputs(const CommandOptions& options) {
  std::map<std::filesystem::path, std::string_view> outputs;
  if (!options.saved_inputs_path.empty()) outputs[resolve_output_path(options.saved_inputs_path)] = "--save-inputs";
  if (!options.output_path.empty()) {
    const std::filesystem::path path = resolve_output_path(options.output_path);
    outputs[path] = outputs[onnx::ModelEditor::get_data_file_path(path)] = "--output";
  }
  return outputs;
}

}  // namespace

void validate_distinct_outputs(const CommandOptions& options) {
  const std::pair<std::string_view, const std::string&> reports[] = {{"--json", options.json_path},
                                                                     {"--html", options.html_path},
                                                                     {"--markdown", options.markdown_path},
                                                                     {"--junit", options.junit_path},
                                                                     {"--csv", options.csv_path}};
  const std::map<std::filesystem::path, std::string_view> data_outputs = list_data_outputs(options);
  std::set<std::filesystem::path> report_paths;
  for (const auto& [option, path] : reports) {
    if (path.empty()) continue;
    const std::filesystem::path target = path == "-" ? std::filesystem::path() : resolve_output_path(path);
    if (const auto other = data_outputs.find(target); other != data_outputs.end())
      fail("cannot write {}: {} uses that path; pass another path to {}", path, other->second, option);
    if (!report_paths.insert(target).second)
      fail("two output formats have the path {}; use a different path for each", path);
  }
}

}  // namespace tensorblame::driver
