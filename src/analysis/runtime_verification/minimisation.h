#pragma once

#include "analysis/runtime_verification/runtime_check_state.h"

// Findings produced by running successively smaller subgraphs.
namespace tensorblame {

// Reports a crash or timeout as a defect, and an error returned by the runtime as an unchecked item.
void report_runtime_failure(RuntimeCheckState& state, const RuntimeResult& failure);

// Capturing every tensor disables fusions, so a fusion may be faulty if capturing changes the outputs.
void find_fusion_fault(RuntimeCheckState& state);

void add_anomaly_reproducer(RuntimeCheckState& state, const Finding& finding, const Anomaly& anomaly);

}  // namespace tensorblame
