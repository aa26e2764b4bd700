#include "driver/model_interpretations.h"

#include <algorithm>
#include <exception>
#include <optional>
#include <utility>

#include "formats/model_format.h"
#include "support/error_context.h"

namespace tensorblame::driver {
namespace {

std::vector<LoadedModels> list_other_interpretations(const LoadedModels& models) {
  std::vector<LoadedModels> interpretations;
  const std::optional<Graph> candidate = models.candidate.model_format->reinterpret_model(models.candidate);
  const std::optional<Graph> reference =
      models.reference ? models.reference->model_format->reinterpret_model(*models.reference) : std::nullopt;
  if (candidate) interpretations.push_back({models.reference, *candidate});
  if (reference) interpretations.push_back({reference, models.candidate});
  if (candidate && reference) interpretations.push_back({reference, *candidate});
  return interpretations;
}

bool is_consistent(const std::optional<Report>& report) {
  return report && report->verdict != Verdict::defect && report->verdict != Verdict::inconclusive;
}

// Orders reports from the most to the least plausible interpretation. A wrong one adds its own error to the outputs.
std::pair<int, double> rank_report(const Report& report) {
  double max_damage = 0;
  for (const Finding& finding : report.findings) max_damage = std::max(max_damage, finding.damage);
  return {report.verdict == Verdict::defect ? 2 : report.verdict == Verdict::inconclusive ? 1 : 0, max_damage};
}

}  // namespace

Report analyse_interpretations(const LoadedModels& models, std::vector<Reproducer>* reproducers,
                               const std::function<Report(const LoadedModels&)>& analyse_models) {
  const std::vector<Reproducer> initial_reproducers = reproducers != nullptr ? *reproducers : std::vector<Reproducer>();
  std::exception_ptr first_error;
  std::optional<Report> best_report;
  std::vector<Reproducer> best_reproducers = initial_reproducers;
  const auto try_interpretation = [&](const LoadedModels& interpretation) {
    std::optional<Report> report;
    try {
      report = analyse_models(interpretation);
    } catch (const Error& error) {
      if (find_error_context(error) == nullptr) throw;  // a usage error, not the failure of a node
      if (!first_error) first_error = std::current_exception();
    }
    const bool is_better = report && (!best_report || rank_report(*report) < rank_report(*best_report));
    if (is_better) best_report = std::move(report);
    if (reproducers == nullptr) return;
    if (is_better) best_reproducers = *reproducers;
    *reproducers = initial_reproducers;
  };
  try_interpretation(models);
  if (!is_consistent(best_report)) {
    for (const LoadedModels& interpretation : list_other_interpretations(models)) {
      if (!is_consistent(best_report)) try_interpretation(interpretation);
    }
  }
  if (!best_report) std::rethrow_exception(first_error);
  if (reproducers != nullptr) *reproducers = std::move(best_reproducers);
  return *std::move(best_report);
}

}  // namespace tensorblame::driver
