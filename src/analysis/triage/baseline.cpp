#include "analysis/triage/baseline.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

namespace tensorblame {
namespace {

using Kind = SuiteChange::Kind;

struct ModelStatus {
  enum class Level : uint8_t { passed, unknown, major_mismatch, failed, no_output };
  Level level = Level::passed;
  std::set<std::pair<Cause, std::string>> causes;
  std::string description = "passes";
};

// Group titles depend on the other models, so `description` is displayed but never compared.
ModelStatus get_model_status(const SuiteModel& model, const SuiteReport& report) {
  using Level = ModelStatus::Level;
  if (model.has_passed()) return {};
  ModelStatus status{model.has_failed() ? Level::failed : Level::unknown};
  for (const Finding& finding : model.findings) status.causes.emplace(finding.cause, finding.op_type);
  std::vector<std::string> titles;
  for (const int index : model.group_indices) {
    const SuiteGroup& group = report.groups.at(index);
    titles.push_back(group.title);
    if (group.kind == FailureKind::major_mismatch) status.level = std::max(status.level, Level::major_mismatch);
    for (const FailureKind kind :
         {FailureKind::crash, FailureKind::timeout, FailureKind::runtime_error, FailureKind::load_error}) {
      if (group.kind == kind) status.level = Level::no_output;
    }
  }
  status.description = fmt::to_string(fmt::join(titles, "; "));
  return status;
}

std::optional<Kind> classify_change(const ModelStatus& baseline, const ModelStatus& current) {
  if (current.level > baseline.level) return Kind::regression;
  if (current.level < baseline.level) return current.level == ModelStatus::Level::passed ? Kind::fix : Kind::other;
  if (!std::ranges::includes(baseline.causes, current.causes)) return Kind::regression;
  return baseline.causes == current.causes ? std::nullopt : std::optional(Kind::other);
}

}  // namespace

std::vector<SuiteChange> compare_with_baseline(const SuiteReport& baseline, const SuiteReport& current) {
  std::map<std::string, ModelStatus> baseline_statuses;
  for (const SuiteModel& model : baseline.models) baseline_statuses[model.name] = get_model_status(model, baseline);
  std::vector<SuiteChange> changes;
  for (const SuiteModel& model : current.models) {
    const auto entry = baseline_statuses.extract(model.name);
    const ModelStatus baseline_status = entry ? entry.mapped() : ModelStatus{.description = "absent"};
    const ModelStatus current_status = get_model_status(model, current);
    if (const std::optional<Kind> kind = classify_change(baseline_status, current_status))
      changes.push_back({*kind, model.name, baseline_status.description, current_status.description});
  }
  for (const auto& [name, baseline_status] : baseline_statuses)
    changes.push_back({Kind::missing, name, baseline_status.description, "absent"});
  std::ranges::stable_sort(changes, {}, &SuiteChange::kind);
  return changes;
}

}  // namespace tensorblame
