#pragma once

#include "analysis/runtime_verification/subgraph_extractor.h"

namespace tensorblame {

struct CaptureResult {
  VerificationResult verification;
  Observations retained;       // graph outputs, outputs of unsupported nodes, and the last batch's tensors
  Diagnostics capture_errors;  // one for each subgraph that could not be captured
};

// Tensors are captured only between segments of `length` nodes, so fusions within a segment remain enabled.
struct SegmentOptions {
  size_t length = 1;
  size_t offset = 0;  // the first segment has `length - offset` nodes
};

// Runs the model on `runtime` with intermediate tensors as outputs, in subgraphs that fit a memory budget, and verifies
// them.
CaptureResult capture_intermediates(const SubgraphExtractor& extractor, Runtime& runtime, const Observations& inputs,
                                    SegmentOptions segments, double roundoff, const ProgressCallback& progress,
                                    ExecutionObserver* observer = nullptr);

}  // namespace tensorblame
