#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "report/suite_renderers.h"
#include "report/suite_text.h"
#include "serialization/derived_values.h"
#include "serialization/enum_names.h"

namespace tensorblame {
namespace {

constexpr size_t kMaxDetailedGroupCount = 15;
constexpr size_t kMaxSuiteRowCount = 30;
constexpr size_t kMaxTerminalModelCount = 5;

std::string format_model_detail(const SuiteModel& model) {
  const std::string tolerance_note = format_required_tolerance(model);
  return !model.match_counts
             ? ""
             : format_match_line(*model.match_counts) + (tolerance_note.empty() ? "" : ", " + tolerance_note);
}

std::string format_truncated_table(std::vector<TableRow> rows, std::string_view alignment, size_t max_row_count) {
  const auto omitted_count = static_cast<int64_t>(rows.size() - std::min(rows.size(), max_row_count));
  rows.resize(rows.size() - omitted_count);
  return format_table(rows, alignment) +
         (omitted_count == 0 ? "" : fmt::format("{}... and {} more\n", kIndent, format_integer(omitted_count)));
}

class SuiteTextRenderer {
 public:
  SuiteTextRenderer(const SuiteReport& report, const TerminalStyle& style, bool show_all)
      : report_(report), style_(style), show_all_(show_all) {}

  std::string render() const {
    const std::string_view verdict = get_enum_name(report_.verdict);
    const std::string_view colour = report_.verdict <= Verdict::rounding       ? kGreen
                                    : report_.verdict == Verdict::inconclusive ? kYellow
                                                                               : kRed;
    std::string text =
        apply_colour(wrap_text(fmt::format("{}{}", verdict, kIndent), format_headline(report_), style_.width), verdict,
                     colour, style_);
    text += render_changes() + render_groups() + render_passing_models();
    for (const std::string& note : report_.notes) text += '\n' + wrap_text("", note, style_.width);
    return text;
  }

 private:
  size_t get_row_limit(size_t default_limit) const { return show_all_ ? SIZE_MAX : default_limit; }

  std::string render_changes() const {
    if (report_.baseline_path.empty()) return {};
    std::vector<TableRow> rows;
    rows.reserve(report_.changes.size());
    for (const SuiteChange& change : report_.changes) {
      rows.push_back({std::string(get_change_label(change.kind)), change.name,
                      fmt::format("{} -> {}", change.previous_status, change.current_status)});
    }
    return format_heading(
               escape_unprintable(fmt::format("Since {}: {}", report_.baseline_path, format_change_counts(report_))),
               style_) +
           format_truncated_table(std::move(rows), "lll", get_row_limit(kMaxSuiteRowCount));
  }

  std::string render_group_details(size_t index) const {
    const SuiteGroup& group = report_.groups[index];
    const std::string title = wrap_text(fmt::format("{}. ", index + 1), format_group_summary(group), style_.width);
    std::string text = '\n' + apply_colour(title, std::string_view(title).substr(0, title.size() - 1), kBold, style_);
    for (const std::string& line : format_group_evidence(group)) text += wrap_text(kIndent, line, style_.width);
    if (!group.reproducer_directory.empty())
      text += fmt::format("{}Reproducer: {}\n", kIndent, escape_unprintable(group.reproducer_directory));
    std::vector<TableRow> rows;
    std::vector<std::string> names;
    for (const int model : group.model_indices) {
      names.push_back(report_.models[model].name);
      rows.push_back({names.back(), format_model_detail(report_.models[model])});
    }
    const bool has_details = std::ranges::any_of(rows, [](const TableRow& row) { return !row.back().empty(); });
    if (has_details || show_all_)
      return text + format_truncated_table(std::move(rows), "ll", get_row_limit(kMaxTerminalModelCount));
    return text + wrap_text(kIndent, format_truncated_list(names), style_.width);
  }

  // Renders the groups. Incorrect results have priority over runtime errors, so they are truncated last.
  std::string render_groups() const {
    const auto is_failure = [](const SuiteGroup& group) { return group.kind <= FailureKind::precision; };
    const size_t failure_count = std::ranges::count_if(report_.groups, is_failure);
    size_t remaining_failure_slots = get_row_limit(kMaxDetailedGroupCount);
    size_t remaining_other_slots =
        std::max(kMaxTerminalModelCount, remaining_failure_slots - std::min(remaining_failure_slots, failure_count));
    std::string text;
    std::vector<TableRow> summary_rows;
    for (size_t index = 0; index < report_.groups.size(); ++index) {
      size_t& remaining_slots = is_failure(report_.groups[index]) ? remaining_failure_slots : remaining_other_slots;
      if (remaining_slots > 0) {
        --remaining_slots;
        text += render_group_details(index);
      } else {
        summary_rows.push_back({fmt::format("{}.", index + 1), format_group_summary(report_.groups[index])});
      }
    }
    if (summary_rows.empty()) return text;
    return text + format_heading("Other groups (--all shows their details)", style_) +
           format_truncated_table(std::move(summary_rows), "rl", kMaxSuiteRowCount);
  }

  // Lists passing models. Logs are expected to contain failures, so exact matches in a log are always listed.
  std::string render_passing_models() const {
    std::vector<TableRow> rows;
    for (const SuiteModel& model : report_.models) {
      if (model.group_indices.empty() && (show_all_ || is_log_only(model))) {
        rows.push_back({model.name, std::string(is_log_only(model) ? "exact" : get_enum_name(model.verdict)),
                        format_model_detail(model)});
      }
    }
    return rows.empty() ? ""
                        : format_heading("Passing models", style_) +
                              format_truncated_table(std::move(rows), "lll", get_row_limit(kMaxTerminalModelCount));
  }

  const SuiteReport& report_;
  const TerminalStyle& style_;
  bool show_all_;
};

}  // namespace

std::string render_text(const SuiteReport& report, const TerminalStyle& style, bool show_all) {
  return SuiteTextRenderer(report, style, show_all).render();
}

}  // namespace tensorblame
