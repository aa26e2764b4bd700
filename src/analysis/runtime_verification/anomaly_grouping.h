#pragma once

#include <span>
#include <vector>

#include "analysis/runtime_verification/node_verifier.h"
#include "tensorblame/report.h"

// Converts anomalies to findings.
namespace tensorblame {

// The anomalies that one kind of incorrect kernel explains, in dataflow order.
struct AnomalyGroup {
  Finding finding;
  std::vector<const Anomaly*> anomalies;
  bool has_cause = false;  // the summary names the attribute or literal at fault
};

// `device` is the value of the summary's `device` field, such as kDeviceRuntime.
std::vector<AnomalyGroup> group_anomalies(const Graph& graph, std::span<const Anomaly> anomalies,
                                          const Diagnostic& device);

// Returns the location of `region`, with the nodes most likely to be faulty first.
Place get_region_location(const Graph& graph, std::span<const NodeId> region);

}  // namespace tensorblame
