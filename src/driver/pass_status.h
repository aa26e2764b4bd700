#pragma once

#include "analysis/core/accepted_differences.h"
#include "serialization/result_json.h"
#include "tensorblame/ops.h"
#include "tensorblame/repair.h"
#include "tensorblame/suite.h"

// Each overload returns the PassStatus of `report`. The overload for Report is in analysis/core/accepted_differences.h.
namespace tensorblame {

PassStatus get_pass_status(const OpsReport& report);
PassStatus get_pass_status(const SuiteReport& report);
PassStatus get_pass_status(const FixReport& report);
PassStatus get_pass_status(const RewriteReport& report);

// A result without a verdict, such as that of `inspect`, passes.
PassStatus get_stored_pass_status(const StoredReport& stored_report);

}  // namespace tensorblame
