#pragma once

#include <map>
#include <optional>
#include <vector>

#include "analysis/core/progress.h"
#include "executor/executor.h"
#include "kernels/distance.h"
#include "tensorblame/diagnostic.h"

// Verifies a device against the graph. Each observed tensor is recomputed from the nearest observed tensors upstream,
// which separates the error that a node causes from the error that it inherits.
namespace tensorblame {

class ExecutionObserver;

using Observations = std::map<ValueId, Tensor>;

// A number format in which a device computes, although the graph declares a wider format.
enum class NarrowFormat : uint8_t {
  bfloat16,
  float16_or_tf32,
  int8_activations,
  int8_weights,
  int16_sums,
  truncated_integers
};

// An observed tensor that rounding in the declared formats does not explain.
struct Anomaly {
  enum class Kind : uint8_t {
    incorrect,
    narrower_format,         // correct if computed in `format`
    approximate,             // within the error of a fast approximation or naive summation
    implementation_defined,  // the specification permits several results
  };
  Kind kind = Kind::incorrect;
  NarrowFormat format = {};  // for `Kind::narrower_format`
  ValueId value = kNoValue;
  std::vector<NodeId> region;  // the nodes between `value` and the nearest observed tensors upstream
  Observations boundary;       // the observed inputs of `region`
  Tensor expected;             // empty once the retained element limit is reached
  Tensor observed;
  Tensor corrected;  // `observed` with the expected value at each explained element; may be empty if there is none
  Distance error;    // of the unexplained elements
  Distance bound;    // the error that rounding explains
  // For `Kind::approximate`, the relative error of the full tensor. Elements near zero can have a much larger relative
  // error.
  double relative_error = 0;

  const Tensor& get_unexplained_result() const { return corrected ? corrected : observed; }
};

struct VerificationResult {
  std::vector<Anomaly> anomalies;             // in dataflow order
  std::vector<bool> is_checked;               // indexed by node
  std::map<NodeId, Diagnostic> failed_nodes;  // nodes that could not be executed, with the reason
  // The largest unit roundoff observed on the device, if larger than the declared unit roundoff.
  double roundoff = 0;
};

// Numerical properties of the device that are known before verification.
struct RuntimeNumerics {
  double roundoff = 0;            // the device's unit roundoff, if larger than the declared unit roundoff
  bool has_fusion = false;        // fused quantised kernels may round at different points than the graph
  bool has_exact_shapes = false;  // true for a runtime; a trace may add or omit axes of size 1
};

// Returns true if the shapes are equal, or differ only because a runtime stores a scalar as a vector of one element.
bool is_equivalent_runtime_shape(const Shape& expected_shape, const Shape& observed_shape);

// Verifies the `observations` of `requested_values`. `observations` must also contain the graph inputs.
VerificationResult verify_nodes(const Graph& graph, const Observations& observations,
                                const std::vector<ValueId>& requested_values, RuntimeNumerics numerics,
                                const ProgressCallback& progress, ExecutionObserver* observer = nullptr);

}  // namespace tensorblame
