#include "report/html.h"

#include <absl/strings/str_replace.h>
#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <span>

#include "analysis/core/accepted_differences.h"
#include "report/markup.h"
#include "report/ops_renderers.h"
#include "report/suite_renderers.h"
#include "report/suite_text.h"
#include "report/summary_text.h"
#include "report/terminal.h"
#include "serialization/enum_names.h"
#include "serialization/result_json.h"

namespace tensorblame {
namespace {

// CMake generates the included byte lists.
constexpr unsigned char kStylesheet[] = {
#include "page.css.inc"
};
constexpr unsigned char kScript[] = {
#include "page.js.inc"
};
constexpr unsigned char kPlottingLibrary[] = {
#include "chart.js.inc"
};

// The Content-Security-Policy blocks all network requests.
constexpr std::string_view kPageTemplate = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>tensorblame {}</title>
<style>
{}</style>
</head>
<body>
{}</body>
</html>
)";

constexpr std::string_view kInteractiveBodyTemplate = R"(<noscript><pre class="card">{}</pre></noscript>
<script id="data" type="application/json">{}</script>
<script>
{}
</script>
<script>
"use strict";
{}</script>
)";

constexpr std::string_view kTextBodyTemplate = R"(<header><b>tensorblame {}</b></header>
<pre class="card">{}</pre>
<script>if (matchMedia('(prefers-color-scheme: dark)').matches) document.documentElement.dataset.theme = 'dark';</script>
)";

std::string_view as_text(std::span<const unsigned char> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Returns a page that embeds `report`. `fallback_text` is displayed when JavaScript is disabled.
std::string render_interactive_page(std::string_view command, Json report, Json display_text,
                                    std::string_view fallback_text) {
  // Escape "<", so that a name in the report cannot close the <script> element.
  const std::string embedded_json = absl::StrReplaceAll(
      dump_json_line({{"report", std::move(report)}, {"words", std::move(display_text)}}), {{"<", "\\u003c"}});
  return fmt::format(kPageTemplate, command, as_text(kStylesheet),
                     fmt::format(kInteractiveBodyTemplate, escape_xml(fallback_text), embedded_json,
                                 as_text(kPlottingLibrary), as_text(kScript)));
}

Json serialise_float_formats() {
  Json formats;
  for (auto type = DType::f64; is_float(type); type = static_cast<DType>(static_cast<int>(type) + 1)) {
    formats[std::string(get_dtype_name(type))] = {
        {"largest", get_dtype_info(type).highest},
        {"smallest_normal", std::ldexp(1.0, get_dtype_info(type).min_exponent)}};
  }
  return formats;
}

}  // namespace

std::string render_html(const Report& report) {
  Json json = to_json_value(report);
  // Retain only the entries for intermediate values; the profile already contains the other entries.
  std::erase_if(json["headroom"].get_ref<Json::array_t&>(), [](const Json& entry) { return entry["inner"].is_null(); });

  Json display_text = {{"headline", format_headline(report)},
                       {"is_accepted", are_all_findings_accepted(report)},
                       {"findings", Json::array()},
                       {"formats", serialise_float_formats()}};
  if (const std::string evidence = format_rounding_evidence(report); !evidence.empty())
    display_text["headline"].push_back(evidence);
  for (const Finding& finding : report.findings)
    display_text["findings"].push_back(format_finding_explanation(report, finding));
  for (const ModelDescription* model : {&report.reference, &report.candidate}) {
    if (model->nodes == 0) continue;
    display_text["footer"].push_back(
        fmt::format("{}: {}; {}", model->path, model->format, format_count(model->nodes, "node")));
  }
  for (const auto& [label, inputs] : format_input_summaries(report)) display_text["footer"].push_back(label + inputs);
  display_text["footer"].push_back(format_coverage_summary(report));
  return render_interactive_page(get_enum_name(report.command), std::move(json), std::move(display_text),
                                 render_text(report));
}

std::string render_html(const OpsReport& report) {
  Json signatures = Json::array();
  for (const OperatorSummary& group : report.operators) {
    Json& row = signatures.emplace_back(Json::array());
    for (const OperatorSignature& variation : group.signatures) row.push_back(format_short_signature(variation));
  }
  return render_interactive_page(
      "ops", to_json_value(report),
      {{"headline", format_headline(report)}, {"signatures", std::move(signatures)}, {"footer", Json::array()}},
      render_text(report, {}));
}

std::string render_html(const SuiteReport& report) {
  Json display_text = {
      {"headline", TableRow{format_headline(report)}}, {"evidence", Json::array()}, {"footer", Json::array()}};
  if (!report.baseline_path.empty()) {
    display_text["headline"].push_back(fmt::format("Since {}: {}", report.baseline_path, format_change_counts(report)));
  }
  for (const SuiteGroup& group : report.groups) display_text["evidence"].push_back(format_group_evidence(group));
  return render_interactive_page("suite", to_json_value(report), std::move(display_text),
                                 render_text(report, {}, false));
}

std::string render_text_as_html(std::string_view command, std::string_view text) {
  return fmt::format(kPageTemplate, escape_xml(command), as_text(kStylesheet),
                     fmt::format(kTextBodyTemplate, escape_xml(command), escape_xml(text)));
}

}  // namespace tensorblame
