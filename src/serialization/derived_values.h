#pragma once

#include <string>
#include <string_view>

#include "tensorblame/ops.h"
#include "tensorblame/report.h"
#include "tensorblame/suite.h"

// Values that JSON reports contain but the result types do not store. The other output formats use these values too.
namespace tensorblame {

// Returns whether all values come from simulation, with no runtime, trace or result file.
bool is_simulated(const Report& report);

// Returns the arguments of `signature`, separated by commas.
std::string format_signature(const OperatorSignature& signature);
// Returns whether "all", "some" or "none" of the signatures in `summary` are converted or removed.
std::string_view get_completion_label(const OperatorSummary& summary);

// Returns "exact", "near_miss" or "gross_mismatch".
std::string_view get_match_class(const ElementMatchCounts& counts);
// Uses the SHARK test suite's log format: "matching values with (rtol,atol) = [0.001, 0.001]: 79 of 1000 = 7.9%".
std::string format_match_line(const ElementMatchCounts& counts);
// Returns e.g. "LSTM, direction=bidirectional: 8 models".
std::string format_group_summary(const SuiteGroup& group);

}  // namespace tensorblame
