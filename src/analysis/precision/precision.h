#pragma once

#include <functional>
#include <span>
#include <vector>

#include "analysis/constant_matching/constant_matching.h"
#include "analysis/core/model_instance.h"
#include "tensorblame/report.h"

// Measures the output error that a model's declared number formats cause.
namespace tensorblame {

// The result of one run in declared mode.
struct DeclaredRun {
  Outputs outputs;
  std::vector<NodeLog> logs;  // indexed by node
};
DeclaredRun run_declared(const ModelInstance& instance,
                         const std::function<void(NodeId, std::span<const Value>)>& on_node_finished = {});

Outputs run_exact(const ModelInstance& instance);

// Returns a diagnostic for each output that contains NaN in exact mode and therefore cannot be verified.
Diagnostics describe_nans(const Graph& graph, const Outputs& exact);

// The expected error of the declared formats without overflow or underflow.
struct RoundingErrorEstimate {
  std::vector<double> errors;  // indexed by output
  std::vector<NodeLog> logs;   // for each node, from one run with random rounding
};
RoundingErrorEstimate estimate_rounding_error(const ModelInstance& instance, const ConstantPairs& constants,
                                              const Outputs& exact, int run_count = 1);

struct PrecisionAssessment {
  std::vector<double> rounding_errors;
  std::vector<Finding> findings;
  Diagnostics notes;
  Diagnostics unexplained;
  std::vector<Headroom> headroom;
  std::vector<LayerShare> layer_contributions;

  bool is_within_rounding() const { return findings.empty() && unexplained.empty(); }
};

// Assesses `declared_run` against `exact`, the exact-mode outputs of `instance` with the reference's constants.
// Pass `declared_run` as an rvalue to release its outputs before further runs.
PrecisionAssessment assess_precision(const ModelInstance& instance, const ConstantPairs& constants,
                                     const Outputs& exact, DeclaredRun declared_run);

// Like `assess_precision`, but searches only for overflow, and runs nothing unless `estimate` shows one.
PrecisionAssessment assess_overflow(const ModelInstance& instance, const ConstantPairs& constants, const Outputs& exact,
                                    const RoundingErrorEstimate& estimate);

// Ranks operator types by the local rounding error that they introduce, before downstream amplification or damping.
std::vector<ErrorShare> compute_error_contributions(const Graph& graph, const std::vector<NodeLog>& logs,
                                                    double weight_squared_error);

}  // namespace tensorblame
