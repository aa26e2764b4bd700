#include "analysis/triage/model_result.h"

#include "analysis/triage/diagnostics.h"
#include "analysis/triage/grouping_limits.h"
#include "analysis/triage/message_normalisation.h"
#include "support/error_context.h"

namespace tensorblame {
namespace {

// Removes `model_path` from the start of `text`, which is an error message or its context.
std::string remove_model_path(std::string text, std::string_view model_path) {
  if (text == model_path) return "";
  const std::string prefix = std::string(model_path) + ": ";
  if (text.starts_with(prefix)) text.erase(0, prefix.size());
  return text;
}

}  // namespace

bool is_major_mismatch(const ElementMatchCounts& counts) {
  return static_cast<double>(counts.matching_count) <
         kMinMinorMismatchFraction * static_cast<double>(counts.total_count);
}

FailureRecord make_failure_record(FailureKind kind, const std::exception& error, std::string_view model_path) {
  FailureRecord record{.kind = kind, .message = remove_model_path(error.what(), model_path)};
  if (const ErrorContext* parts = find_error_context(error)) {
    record.context = remove_model_path(parts->context, model_path);
    record.reason = parts->reason;
  }
  return record;
}

ModelResult make_aborted_result(std::string name, std::string path, FailureRecord record) {
  ModelResult model_result{.name = std::move(name)};
  model_result.report.candidate.path = std::move(path);
  if (record.diagnostics.message.empty()) record.diagnostics.message = {diagnostics::kAnalysisAborted(record.message)};
  model_result.report.diagnostics.unchecked = record.diagnostics.message;
  model_result.failures = {std::move(record)};
  return model_result;
}

ModelResult make_result_from_log(std::string name, const ElementMatchCounts& match_counts) {
  ModelResult model_result{.name = std::move(name), .match_counts = match_counts};
  if (match_counts.is_exact()) {
    model_result.report.verdict = Verdict::rounding;  // the log line does not report bitwise equality
    return model_result;
  }
  model_result.report.diagnostics.unchecked = {diagnostics::kLogLineOnly()};
  model_result.failures = {
      {.kind = is_major_mismatch(match_counts) ? FailureKind::major_mismatch : FailureKind::minor_mismatch,
       .label = get_model_family(model_result.name)}};
  return model_result;
}

}  // namespace tensorblame
