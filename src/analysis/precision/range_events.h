#pragma once

#include <optional>
#include <vector>

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/core/model_instance.h"

// Detects overflow, underflow and saturation. These events are common and mostly benign, so each group is tested by a
// run in which all other nodes use exact mode.
namespace tensorblame {

// A report describes a quantiser as saturated if its input exceeds its range by this factor. No verdict depends on it.
inline constexpr double kMinSaturationRangeRatio = 2;

// `logs` come from a declared-mode run. An output is incorrect if its error exceeds its entry in `limits`.
std::vector<Finding> find_range_errors(const ModelInstance& instance, const ConstantPairs& constants,
                                       const Outputs& exact, const std::vector<NodeLog>& logs,
                                       const std::vector<double>& limits);

// Replaces the `subject` field of an overflow or underflow `finding`. Leaves any other finding unchanged.
void set_range_subject(Finding& finding, const Diagnostic& subject);

// Excludes quantisers, whose overflow is saturation.
std::vector<NodeId> find_overflowing_nodes(const Graph& graph, const std::vector<NodeLog>& logs);

std::optional<Diagnostic> describe_benign_overflow(const Graph& graph, const std::vector<NodeLog>& logs);

// Returns a note on the quantiser whose input exceeds its range by the largest factor.
std::optional<Diagnostic> describe_saturation(const Graph& graph, const std::vector<NodeLog>& logs);

}  // namespace tensorblame
