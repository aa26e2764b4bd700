#pragma once

#include "graph/graph.h"
#include "tensorblame/report.h"

namespace tensorblame {

ModelDescription describe_model(const Graph& graph);

// Returns true if both tensors are finite and bitwise equal.
bool is_identical(const TensorComparison& output);

// Returns true if the findings have the same kind of cause, in the same model, and share a node.
bool is_same_finding(const Finding& existing_finding, const Finding& incoming);

// Merges the report of the next `sample` into `report`, omitting duplicate findings and notes.
void merge_sample_report(Report& report, Report sample);

// Sorts the findings, applies the gate and sets the verdict.
void finalise_report(Report& report);

}  // namespace tensorblame
