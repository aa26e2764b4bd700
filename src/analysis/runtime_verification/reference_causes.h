#pragma once

#include <vector>

#include "analysis/runtime_verification/anomaly_grouping.h"

namespace tensorblame {

// Groups the anomalies of a reference trace, whose differences are the model's. The trace may have rounding error and
// narrow formats, but not a device's fast approximations, so a systematic anomaly becomes `incorrect` however small it
// is. Anomalies that one attribute or literal corrects form one group. Reorders `verification.anomalies`.
std::vector<AnomalyGroup> group_reference_anomalies(const Graph& graph, const Observations& observations,
                                                    VerificationResult& verification);

}  // namespace tensorblame
