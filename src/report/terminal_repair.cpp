#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "report/repair_renderers.h"
#include "report/summary_text.h"
#include "report/terminal.h"
#include "serialization/enum_names.h"

namespace tensorblame {
namespace {

// Display limit for the terminal. The JSON report is not truncated.
constexpr size_t kMaxRepairItemCount = 5;

std::string format_output_error(double error) { return std::isfinite(error) ? format_percent(error) : "not finite"; }

std::string summarise_op_types(const std::vector<NodeLabel>& nodes) {
  constexpr size_t kMaxOpTypeCount = 6;
  std::vector<std::string> types;
  for (const NodeLabel& node : nodes) {
    if (nodes.size() <= kMaxOpTypeCount || std::ranges::count(types, node.op_type) == 0) types.push_back(node.op_type);
  }
  if (nodes.size() <= kMaxOpTypeCount) return join_strings(types, ", ");
  return fmt::format("{} ({})", format_count(std::ssize(nodes), "node"),
                     types.size() > kMaxOpTypeCount ? format_truncated_list(types) : join_strings(types, ", "));
}

std::string render_fix_headline(const FixReport& fix_report, const TerminalStyle& style) {
  const bool has_failed = fix_report.outcome == FixReport::Outcome::infeasible;
  const RepairedOutput& worst = *std::ranges::max_element(fix_report.outputs, {}, [&](const RepairedOutput& output) {
    return (has_failed ? output.error_after : output.error_before) / output.budget;
  });
  int64_t high_precision_count = 0;
  for (const HighPrecisionRegion& region : fix_report.regions) high_precision_count += std::ssize(region.nodes);
  const std::string_view outcome_label = get_enum_name(fix_report.outcome);
  const std::string prefix = fmt::format("{}{}", outcome_label, kIndent);
  const std::string error_summary = fmt::format("the error of output \"{}\" is {} (budget {})", worst.name,
                                                format_output_error(worst.error_after), format_percent(worst.budget));
  std::string first_line = fmt::format("no node needs more precision: {}", error_summary);
  std::string second_line;
  const std::string correction_summary =
      format_count(std::ssize(fix_report.corrected_findings), "defect") + " corrected";
  const bool has_corrections = !fix_report.corrected_findings.empty();
  if (has_failed && has_corrections) {
    first_line = "the corrected model does not pass, so nothing was written";
    second_line = fmt::format("with {}, {}", correction_summary, error_summary);
  } else if (has_failed && fix_report.precision == "unchanged") {
    first_line = "the model has a defect that cannot be corrected, so nothing was written";
    second_line = error_summary;
  } else if (has_failed) {
    first_line = "no set of high-precision nodes meets the budget, so nothing was written";
    second_line = "with every eligible node in high precision, " + error_summary;
  } else if (high_precision_count > 0) {
    first_line = fmt::format("{} of {} {}, in {}", format_integer(high_precision_count),
                             format_count(fix_report.model.nodes, "node"),
                             fix_report.precision == "quantised" ? "no longer quantised" : "kept in float32",
                             format_count(std::ssize(fix_report.regions), "region"));
    if (has_corrections) first_line = fmt::format("{}; {}", correction_summary, first_line);
  } else if (has_corrections) {
    first_line = correction_summary;
  }
  if (fix_report.outcome == FixReport::Outcome::repaired)
    second_line = fmt::format("{}; before the fix: {}", error_summary, format_output_error(worst.error_before));
  std::string text = wrap_text(prefix, first_line, style.width);
  if (!second_line.empty()) text += wrap_text(std::string(prefix.size(), ' '), second_line, style.width);
  return apply_colour(text, outcome_label, has_failed ? kRed : kGreen, style);
}

std::string render_corrections(const std::vector<Finding>& findings, const TerminalStyle& style) {
  std::vector<std::string> items;
  items.reserve(findings.size());
  for (const Finding& finding : findings)
    items.push_back(fmt::format("{}: {}", format_finding_title(finding, ", "), finding.summary));
  return render_bullet_list("Corrections", items, kBold, style);
}

// Renders one region for each distinct list of operator types: the region whose removal causes the largest output
// error.
std::string render_regions(const FixReport& fix_report, const TerminalStyle& style) {
  std::vector<const HighPrecisionRegion*> sorted_regions;
  std::map<std::string, int64_t> counts;
  sorted_regions.reserve(fix_report.regions.size());
  for (const HighPrecisionRegion& region : fix_report.regions) sorted_regions.push_back(&region);
  std::ranges::stable_sort(sorted_regions, std::greater<>(), &HighPrecisionRegion::error_if_removed);
  std::erase_if(sorted_regions,
                [&](const HighPrecisionRegion* region) { return counts[summarise_op_types(region->nodes)]++ > 0; });
  std::string text;
  int64_t omitted_count = std::ssize(fix_report.regions);
  for (size_t index = 0; index < std::min(sorted_regions.size(), kMaxRepairItemCount); ++index) {
    const HighPrecisionRegion& region = *sorted_regions[index];
    const int64_t count = counts.at(summarise_op_types(region.nodes));
    omitted_count -= count;
    std::vector<std::string> location_parts;
    if (!region.nodes.front().scope.empty()) location_parts.push_back(region.nodes.front().scope);
    if (count > 1) location_parts.push_back("and " + format_count(count - 1, "more location"));
    const std::string title =
        wrap_text(fmt::format("{}. ", index + 1),
                  summarise_op_types(region.nodes) +
                      (location_parts.empty() ? "" : std::string(kIndent) + join_strings(location_parts, ", ")),
                  style.width);
    text += '\n' + apply_colour(title, std::string_view(title).substr(0, title.size() - 1), kBold, style);
    text += wrap_text(kIndent, region.reason, style.width);
    if (region.error_if_removed > 0) {
      text += wrap_text(
          kIndent, fmt::format("Output error without this region: {}.", format_output_error(region.error_if_removed)),
          style.width);
    }
  }
  return omitted_count == 0 ? text
                            : text + fmt::format("\n... and {}; --json FILE lists them all\n",
                                                 format_count(omitted_count, "more region"));
}

}  // namespace

std::string render_text(const FixReport& fix_report, const TerminalStyle& style) {
  std::string text = render_fix_headline(fix_report, style) + render_corrections(fix_report.corrected_findings, style) +
                     render_regions(fix_report, style);
  std::vector<std::string> notes;
  notes.reserve(fix_report.excluded_nodes.size());
  for (const ExcludedNodes& excluded_group : fix_report.excluded_nodes) {
    notes.push_back(
        fmt::format("Also in float32, since {}: {}.", excluded_group.reason, summarise_op_types(excluded_group.nodes)));
  }
  notes.insert(notes.end(), fix_report.notes.begin(), fix_report.notes.end());
  if (!notes.empty()) text += format_heading("Notes", style);
  for (const std::string& note : notes) text += wrap_text(" - ", note, style.width);
  text += '\n';
  if (!fix_report.output_path.empty()) {
    const char* detail = fix_report.is_verified ? ", then reloaded and ran it"
                         : fix_report.output_path.ends_with(".py")
                             ? ", which contains the node list and usage instructions"
                             : "";
    text += wrap_text("", fmt::format("Wrote {}{}.", fix_report.output_path, detail), style.width);
  }
  const std::string footer = wrap_text("",
                                       fmt::format("{}, {}.   Seed {}.   Simulated: no runtime ran.",
                                                   format_count(std::ssize(fix_report.samples), "sample"),
                                                   format_count(fix_report.run_count, "trial run"), fix_report.seed),
                                       style.width);
  return text + apply_colour(footer, std::string_view(footer).substr(0, footer.size() - 1), kDim, style);
}

std::string render_text(const RewriteReport& rewrite_report, const TerminalStyle& style) {
  std::string text;
  for (const AppliedRule& rule : rewrite_report.rules) {
    const std::string match_count_text =
        rule.matches.empty() ? "no match" : format_count(std::ssize(rule.matches), "location");
    text += apply_colour(wrap_text(match_count_text + std::string(kIndent), rule.text, style.width), match_count_text,
                         rule.matches.empty() ? kYellow : kBold, style);
    std::vector<TableRow> rows;
    for (const RewriteMatch& match :
         std::span(rule.matches).first(std::min(rule.matches.size(), kMaxRepairItemCount))) {
      const NodeLabel& root = match.nodes.front();
      rows.push_back({root.op_type, format_quoted_names({&root.name, 1}),
                      match.parent_name.empty() ? root.scope : "inside " + match.parent_name});
    }
    text += format_table(rows, "lll");
    if (rule.matches.size() > kMaxRepairItemCount) {
      text += fmt::format("{}... and {} more; --json FILE lists them all\n", kIndent,
                          rule.matches.size() - kMaxRepairItemCount);
    }
  }
  if (!rewrite_report.diff) return text + "\nNothing was written.\n";
  return text + '\n' +
         wrap_text("", fmt::format("Wrote {}. Compared with {}:", rewrite_report.output_path, rewrite_report.model),
                   style.width) +
         '\n' + render_text(*rewrite_report.diff, style);
}

}  // namespace tensorblame
