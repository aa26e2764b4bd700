#include "analysis/triage/record_migration.h"

#include <algorithm>
#include <string_view>

namespace tensorblame {
namespace {

// These strings are part of the format of text-only records. The strings are independent of the current messages.
constexpr std::string_view kStoredCapturedOutputMarker = "; it last printed";
constexpr std::string_view kStoredMemoryLimitMarker = "(--memory)";
constexpr std::string_view kStoredContextSeparator = ": ";
constexpr std::string_view kStoredRemedySeparator = "; ";

// Returns the offset of the reason in "FILE: LOCATION: reason; remedy". The locations in a short message, and in any
// message other than a load error, are treated as part of the reason.
size_t find_reason_offset(std::string_view message, FailureKind kind) {
  constexpr size_t kMaxReasonLength = 70;
  size_t offset = 0;
  const auto skip_context = [&](size_t end) {
    const size_t separator = message.find(kStoredContextSeparator, offset);
    if (separator >= end) return false;
    offset = separator + kStoredContextSeparator.size();
    return true;
  };
  if (message.starts_with('/')) skip_context(message.size());
  if (kind != FailureKind::load_error) return offset;
  const size_t end = std::min(message.find(kStoredRemedySeparator, offset), message.size());
  while (end > offset + kMaxReasonLength) {
    if (!skip_context(end)) break;
  }
  return offset;
}

}  // namespace

void migrate_text_only_record(FailureRecord& record) {
  const std::string_view full_message = record.message;
  const std::string_view message = full_message.substr(0, full_message.find(kStoredCapturedOutputMarker));
  const size_t offset = find_reason_offset(message, record.kind);
  if (offset > 0) record.context = message.substr(0, offset - kStoredContextSeparator.size());
  record.reason = message.substr(offset);
  record.exceeded_memory_limit = full_message.find(kStoredMemoryLimitMarker) != std::string_view::npos;
}

}  // namespace tensorblame
