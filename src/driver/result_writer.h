#pragma once

#include <list>
#include <string>
#include <type_traits>
#include <utility>

#include "driver/options.h"
#include "driver/result.h"
#include "report/messages/messages.h"
#include "report/messages/result_messages.h"
#include "report/ops_renderers.h"
#include "report/output_format.h"
#include "report/repair_renderers.h"
#include "report/suite_renderers.h"
#include "report/terminal.h"
#include "serialization/result_json.h"
#include "support/output_file.h"

namespace tensorblame::driver {

// Renders a command's report and writes the requested formats. Construct it before the analysis: the constructor
// rejects an output path that is not writable or that is one of `input_paths`.
class ResultWriter {
 public:
  ResultWriter(const OutputOptions& options, const Environment& environment, const Paths& input_paths);

  // Every finished report passes through this function exactly once. It sets the text fields from the diagnostics.
  template <class ReportType>
  Result<ReportType> publish_report(ReportType report, PassStatus status) const {
    render_report_messages(report);
    Output output = write_outputs({status, render_report_text(report), render_json(report)});
    return {std::move(output), std::move(report)};
  }

  // Likewise for a stored JSON report.
  Output publish_json(std::string json) const;

 private:
  template <class ReportType>
  static void render_report_messages(ReportType& report) {
    if constexpr (std::is_same_v<ReportType, RewriteReport>) {
      if (report.diff) render_messages(*report.diff);
    } else if constexpr (requires { render_messages(report); }) {  // the results of `inspect` have no diagnostics
      render_messages(report);
    }
  }

  template <class ReportType>
  std::string render_report_text(const ReportType& report) const {
    if constexpr (std::is_same_v<ReportType, SuiteReport>) {
      return render_text(report, render_options_.style, render_options_.show_all);
    } else {
      return render_text(report, render_options_.style);
    }
  }

  // The other formats are rendered from `output.json`, so that `tensorblame report` reproduces them exactly.
  Output write_outputs(Output output) const;

  const Environment& environment_;
  RenderOptions render_options_;
  OutputFormat primary_format_ = OutputFormat::text;  // of Output::text
  std::list<std::pair<OutputFormat, OutputFile>> files_;
};

}  // namespace tensorblame::driver
