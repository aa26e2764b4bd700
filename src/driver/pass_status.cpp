#include "driver/pass_status.h"

#include <algorithm>
#include <variant>

namespace tensorblame {

PassStatus get_pass_status(const OpsReport& report) { return get_pass_status(Report{.verdict = report.verdict}); }

PassStatus get_pass_status(const SuiteReport& report) {
  if (std::ranges::any_of(report.models, &SuiteModel::has_failed)) return PassStatus::failed;
  return std::ranges::all_of(report.models, &SuiteModel::has_passed) ? PassStatus::passed : PassStatus::inconclusive;
}

PassStatus get_pass_status(const FixReport& report) {
  return report.outcome == FixReport::Outcome::infeasible ? PassStatus::failed : PassStatus::passed;
}

PassStatus get_pass_status(const RewriteReport& report) {
  return report.diff ? get_pass_status(*report.diff) : PassStatus::failed;
}

PassStatus get_stored_pass_status(const StoredReport& stored_report) {
  return std::visit(
      [](const auto& report) {
        if constexpr (requires { get_pass_status(report); }) {
          return get_pass_status(report);
        } else {
          return PassStatus::passed;
        }
      },
      stored_report);
}

}  // namespace tensorblame
