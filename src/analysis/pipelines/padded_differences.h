#pragma once

#include <functional>
#include <vector>

#include "analysis/core/model_instance.h"
#include "analysis/core/reproducer.h"
#include "analysis/pipelines/compared_output.h"
#include "tensorblame/report.h"

namespace tensorblame {

// Changes the options or the inputs of each model of an analysis.
using InstanceTransform = std::function<ModelInstance(ModelInstance)>;

// The analysis of one sample.
struct SampleAnalysis {
  const ModelInstance& model;                // defines which positions are padded
  const ModelInstance* candidate = nullptr;  // set if `model` is the reference of a diff
  Gate gate;
  std::vector<Reproducer>* reproducers = nullptr;  // the list that `run` appends to, if any
  std::function<Report(const InstanceTransform&, ComparedOutputs&)> run;
  bool has_fixed_inputs = false;  // true for a trace
};

// Runs `analysis`. If it fails and the sample is padded, runs it again on the real positions alone, and turns each
// finding that disappears into a note. A NaN or an infinity in an output is never excluded.
Report analyse_real_positions(const SampleAnalysis& analysis);

}  // namespace tensorblame
