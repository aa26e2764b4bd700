#include "driver/result_writer.h"

#include <absl/strings/str_replace.h>

#include "support/file_writer.h"

namespace tensorblame::driver {

ResultWriter::ResultWriter(const OutputOptions& options, const Environment& environment, const Paths& input_paths)
    : environment_(environment),
      render_options_{
          .style = environment.text_style, .show_all = options.show_all, .only_regressions = options.only_regressions} {
  const std::pair<OutputFormat, const std::string&> destinations[] = {{OutputFormat::json, options.json_path},
                                                                      {OutputFormat::html, options.html_path},
                                                                      {OutputFormat::markdown, options.markdown_path},
                                                                      {OutputFormat::junit, options.junit_path},
                                                                      {OutputFormat::csv, options.csv_path}};
  for (const auto& [format, path] : destinations) {
    if (path.empty()) continue;
    if (path == "-") {
      primary_format_ = format;
    } else {
      files_.emplace_back(std::piecewise_construct, std::tuple(format), std::tie(path, input_paths));
    }
  }
}

Output ResultWriter::publish_json(std::string json) const {
  std::string text = render_stored_report(json, OutputFormat::text, render_options_);
  return write_outputs({.text = std::move(text), .json = std::move(json)});
}

Output ResultWriter::write_outputs(Output output) const {
  if (const std::string& prefix = environment_.hidden_path_prefix; !prefix.empty()) {
    for (std::string* document : {&output.text, &output.json}) absl::StrReplaceAll({{prefix, ""}}, document);
  }
  const auto render_format = [&](OutputFormat format) {
    return format == OutputFormat::json ? output.json : render_stored_report(output.json, format, render_options_);
  };
  // All formats are rendered and staged before the first commit, so that an unsupported format or a full disk leaves no
  // partial output.
  std::vector<std::string> documents;
  documents.reserve(files_.size());
  for (const auto& [format, file] : files_) documents.push_back(render_format(format));
  if (primary_format_ != OutputFormat::text) output.text = render_format(primary_format_);
  environment_.on_text(output.text);
  auto document = documents.begin();
  for (const auto& [format, file] : files_) write_file(file.get_staging_path(), *document++);
  const InterruptGuard interrupt_guard;
  for (const auto& [format, file] : files_) file.commit();
  return output;
}

}  // namespace tensorblame::driver
