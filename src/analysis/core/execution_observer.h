#pragma once

#include <optional>
#include <span>

#include "executor/operator_context.h"
#include "tensorblame/profile.h"

namespace tensorblame {

// Receives the tensors that the analysis computes, for the plots of a report. No verdict depends on an observer. One
// thread may call `record_observed` while another calls the other methods.
class ExecutionObserver {
 public:
  virtual ~ExecutionObserver() = default;

  // Records the exact-mode value of `id`; the last call takes effect. Must precede the calls below, for each of which
  // the first call takes effect.
  virtual void record_exact(ValueId id, const Tensor& tensor) = 0;
  virtual void record_exact(const Node& node, std::span<const Value> outputs) = 0;
  virtual void record_declared(const Node& node, std::span<const Value> outputs, const NodeLog& log) = 0;
  virtual void record_rounding_error(const Node& node, std::span<const Value> outputs, const NodeLog& log) = 0;
  // Records an exact-mode run that includes the faults. With the rounding error, this run approximates a declared-mode
  // run.
  virtual void record_faulty_run(const Node& node, std::span<const Value> outputs) = 0;
  // Replaces the exact value with `reference_value` and attributes the difference to the producer of `id`.
  virtual void record_replacement(ValueId id, const Tensor& reference_value) = 0;
  // `expected` is computed from the observed inputs.
  virtual void record_observed(ValueId id, const Tensor& expected, const Tensor& observed) = 0;
  // Measures the full tensor, because sampling can miss a fault in a few elements.
  virtual void record_fault(ValueId id, const Tensor& expected, const Tensor& actual) = 0;

  // Returns the map to attach to a finding or an output, or nullopt if there is nothing to plot.
  virtual std::optional<ErrorMap> map_error(const Tensor& expected, const Tensor& actual) const = 0;
};

}  // namespace tensorblame
