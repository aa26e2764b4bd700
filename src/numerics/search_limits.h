#pragma once

#include <cstddef>
#include <cstdint>

// Limits on the cost or depth of searches. A search that reaches its limit can give a different result.
namespace tensorblame {

// Maximum number of nearest constants compared with a literal; empirical.
inline constexpr size_t kMaxLiteralSearchCount = 16;

// Maximum number of nearest constants compared with a weight; empirical.
inline constexpr size_t kMaxOriginalSearchCount = 256;

// Maximum number of nearest constants compared with a packed weight, or with a float weight that may be compressed;
// empirical.
inline constexpr size_t kMaxUndeclaredOriginalSearchCount = kMaxOriginalSearchCount / 4;

// Maximum number of equal slices into which a fused weight is split for constant matching; empirical.
inline constexpr int64_t kMaxIndexedWeightSliceCount = 64;

// Maximum number of equal slices into which a fused weight is split for a replacement operand; empirical.
inline constexpr int64_t kMaxEditedWeightSliceCount = 4;

// Maximum number of equal slices into which a layout transform splits a tensor; empirical.
inline constexpr int64_t kMaxLayoutSliceCount = 128;

// Maximum rank, excluding axes of size 1, for which transpositions are enumerated; empirical.
inline constexpr size_t kMaxTransposedRank = 5;

// Maximum total element count of the indexed folded and merged weights. These are allocated, whereas other index
// entries are views of a mapped file.
inline constexpr int64_t kMaxFoldedElements = int64_t{1} << 27;

// Unmatched depth increment of a contraction (1 for most other nodes); empirical.
inline constexpr int kContractionDepth = 16;

// Unmatched depth by which the reference leads the candidate: less than one contraction, so that the best match exists
// when a candidate tensor is computed.
inline constexpr int kReferenceLookahead = kContractionDepth - 4;

// Unmatched depth that both graphs reach before the fault search. A scale moved from an attention's values to the
// output projection, three contractions later, reconverges within this depth.
inline constexpr int kInitialMaxUnmatchedDepth = 4 * kContractionDepth - 1;

// Minimum unmatched depth at which data movement may transpose, as in the concatenation of attention heads.
inline constexpr int kMinHeadConcatenationDepth = 2 * kContractionDepth;

// Exclusive upper bound on the unmatched depth of a tensor that is matched with slices; empirical.
inline constexpr int kMaxSliceMatchDepth = 3 * kContractionDepth;

// Exclusive upper bound on the unmatched depth of a mismatch that is resolved immediately. A deeper mismatch may be a
// missing block, so the reference must first run further.
inline constexpr int kMaxImmediateMismatchDepth = 2 * kContractionDepth;

// Minimum absolute sample correlation of two activations to which a scale is fitted; empirical.
inline constexpr double kMinProportionalCorrelation = 0.9999;

// Maximum scaled error of a matched tensor whose descendants are not recomputed: float64 rounding error.
inline constexpr double kFloat64Noise = 1e-12;

// Maximum number of live tensors compared with each new tensor; empirical.
inline constexpr size_t kMaxMatchCandidates = 1024;

// Maximum number of output mismatches traced upstream. Each trace may recompute most of the candidate.
inline constexpr int kMaxUpstreamTraces = 16;

// Interval of unmatched depth within which slices are ranked by correlation; empirical.
inline constexpr int kSliceRankDepthInterval = 3 * kContractionDepth;

// Maximum number of reference slices substituted for one candidate tensor; empirical.
inline constexpr size_t kMaxSliceMatches = 64;

// Maximum number of preselected matches that are compared in full; empirical.
inline constexpr size_t kMaxFullComparisons = 6;

// Fixed cost of running a node, in element operations; empirical.
inline constexpr int64_t kPerNodeCost = 2000;

// Maximum unmatched depth of a substitution trial; empirical.
inline constexpr int kMaxSubstitutionDepth = 2 * kContractionDepth;

// Maximum number of reference tensors substituted for one candidate tensor; empirical.
inline constexpr size_t kMaxTensorMatches = 8;

// Budget for substitution trials, as a multiple of the unpaired region's cost; empirical.
inline constexpr int64_t kTrialCostMultiplier = 16;

// Additional budget, in element operations, so that all trials run for a small region.
inline constexpr int64_t kBaseTrialBudget = 100'000'000;

// Cost, in element operations, of each tensor that a trial may inspect; empirical.
inline constexpr int64_t kSetupCostPerTensor = 100;

// Maximum node count of a backward slice that is searched for edits and wrong operands; empirical.
inline constexpr size_t kMaxSliceNodeCount = 48;

// Maximum number of edits evaluated in each phase of the edit search; empirical.
inline constexpr int kMaxEditTrialCount = 96;

// Maximum number of reference tensors substituted for each operand; empirical.
inline constexpr size_t kMaxOperandTrialCount = 6;

// Maximum number of fault groups whose output error is measured separately. Each group requires one run.
inline constexpr size_t kMaxMeasuredFaultGroups = 12;

// Maximum depth of the ancestors that are evaluated in exact mode with an amplifying node; empirical.
inline constexpr int kMaxAmplificationAncestorDepth = 4;

// Maximum number of operator types tested for amplification; empirical.
inline constexpr size_t kMaxAmplifyingOpTypes = 3;

// Maximum number of runs that rank quantised layers; empirical.
inline constexpr int kMaxLayerRankingRunCount = 40;

// Maximum number of quantised layers whose error is measured in isolation; empirical.
inline constexpr size_t kMaxRankedLayers = 8;

// Maximum number of failed captures that are bisected; empirical.
inline constexpr int kMaxCaptureErrorCount = 8;

// Node count of a segment that is run with its fusions enabled; empirical.
inline constexpr size_t kFusionSegmentLength = 24;

// Maximum node count of a failing subgraph that is minimised by single-node removal; empirical.
inline constexpr size_t kMaxNodesForSingleRemoval = 16;

// Maximum total element count of the expected tensors that verification retains; empirical.
inline constexpr int64_t kMaxRetainedElements = int64_t{48} << 20;

// Maximum number of perturbed runs that measure a region's noise. Each crosses a nearby discontinuity with a
// probability near 1/2, so all miss it with a probability under 1e-4.
inline constexpr uint64_t kRegionNoiseTrialCount = 16;

// Maximum number of stochastic runs that test for rounding ties. A single run may flip no element of a small tensor.
inline constexpr uint64_t kMaxRoundingTieTrialCount = 8;

// Maximum element count of a tensor for which the rounding tie trial is repeated; empirical.
inline constexpr int64_t kMaxElementsForTieRetry = 64;

// Maximum number of perturbed runs that enumerate the indices of tied values; empirical.
inline constexpr uint64_t kMaxTieOrderTrialCount = 64;

// Maximum number of trace tensors substituted to resume matching after a fault; empirical.
inline constexpr size_t kMaxTraceTrialCount = 120;

// Maximum number of trace tensors substituted for one node's output; empirical.
inline constexpr size_t kMaxTraceTrialsPerNode = 3;

// Maximum depth from a substituted trace tensor to the next matching trace tensor; empirical.
inline constexpr int kMaxTraceSearchDepth = 3 * kContractionDepth;

// Maximum number of times that the default budgets are halved; empirical.
inline constexpr int kMaxBudgetHalvingCount = 3;

// Maximum number of batches of augmented samples that validate a repair; empirical.
inline constexpr int kMaxAugmentedBatchCount = 4;

// Maximum number of runs that rank precision losses; empirical.
inline constexpr int kMaxLossRankingRunCount = 500;

// Maximum number of failed attempts to remove a selected loss, after which the remaining losses are retained;
// empirical.
inline constexpr int kMaxFailedRemovalCount = 4;

// Maximum number of rules into which one operator's failures are split; empirical.
inline constexpr size_t kMaxClustersPerOperator = 4;

// Maximum number of conditions in a failure rule; empirical.
inline constexpr size_t kMaxRuleConditionCount = 3;

// Maximum number of node inputs that contribute features to failure rules; empirical.
inline constexpr size_t kMaxFeatureInputCount = 8;

// Maximum number of leading inputs tested as the replacement for a bypassed node's output; empirical.
inline constexpr size_t kMaxBypassedInputCount = 3;

}  // namespace tensorblame
