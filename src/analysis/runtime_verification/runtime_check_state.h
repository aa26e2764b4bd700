#pragma once

#include <optional>
#include <span>

#include "analysis/runtime_verification/capture.h"
#include "analysis/runtime_verification/runtime_check_options.h"

namespace tensorblame {

// The mutable state of checking one model on one device with one sample.
struct RuntimeCheckState {
  RuntimeCheckState(const ModelInstance& model, const RuntimeCheckOptions& check_options);
  RuntimeCheckState(const RuntimeCheckState&) = delete;
  RuntimeCheckState& operator=(const RuntimeCheckState&) = delete;

  // Returns the maximum relative error of `observed` against `exact`.
  double compute_observed_error() const;
  // Returns true if `rounding_errors` accounts for the error of each output, which takes no further run to decide.
  bool is_within_rounding_estimate() const;
  bool is_changed_by_capture(double threshold) const;
  // Verifies `observed` against the graph inputs alone. Returns the most severe anomaly kind, or nullopt if the model's
  // measured noise on a device with unit `roundoff` explains the error.
  std::optional<Anomaly::Kind> verify_observed_outputs(double roundoff) const;
  // Returns the output error of an exact-mode run with only `anomalies` injected, or nullopt if it cannot be measured.
  std::optional<double> measure_output_error(std::span<const Anomaly* const> anomalies) const;

  ModelInstance instance;
  const RuntimeCheckOptions& options;
  Observations inputs;
  TensorTypeTable tensor_types;
  SubgraphExtractor extractor;
  Outputs exact;                        // empty if the model has unsupported nodes
  Outputs observed;                     // from the uninstrumented run; an empty tensor for a missing output
  std::vector<double> rounding_errors;  // the rounding error estimate of each output; empty if not measured
  CaptureResult capture;
  std::optional<Anomaly> fused_anomaly;    // a loss of precision that occurs only with fusion
  std::optional<double> saturation_error;  // the output error of saturating 16-bit sums, if any were found
  Report report;
};

}  // namespace tensorblame
