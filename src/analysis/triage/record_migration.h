#pragma once

#include "analysis/triage/model_result.h"

namespace tensorblame {

// Derives `context`, `reason` and `exceeded_memory_limit` from `record.message`. The record reader calls this function
// for a stored failure record that lacks these fields.
void migrate_text_only_record(FailureRecord& record);

}  // namespace tensorblame
