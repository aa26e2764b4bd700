#include "analysis/runtime_verification/runtime_check_state.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "analysis/runtime_verification/padded_errors.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/error_model.h"
#include "numerics/relative_error.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// A runtime's output of another shape is incorrect, whatever its elements.
double compute_device_output_error(const Tensor& expected, const Tensor& actual) {
  return is_equivalent_runtime_shape(expected.shape(), actual.shape()) ? compute_output_error(expected, actual)
                                                                       : HUGE_VAL;
}

// Returns the exact-mode outputs of `instance` with the error of each of `anomalies` injected at its value.
Outputs run_with_injected_errors(const ModelInstance& instance, std::span<const Anomaly* const> anomalies) {
  std::map<ValueId, const Anomaly*> anomaly_by_value;
  for (const Anomaly* anomaly : anomalies) anomaly_by_value[anomaly->value] = anomaly;
  RunOptions options{.precision_policy = instance.create_policy({})};
  options.on_node_finished = [&](NodeId id, std::span<Value> outputs, const NodeLog&) {
    for (size_t index = 0; index < outputs.size(); ++index) {
      const auto entry = anomaly_by_value.find(instance.graph.nodes[id].outputs[index]);
      if (entry == anomaly_by_value.end()) continue;
      const Anomaly& anomaly = *entry->second;
      Tensor& tensor = outputs[index].tensor;
      // Substitutes the observed value where the difference is NaN or would cancel against a mask constant.
      if (!anomaly.expected || anomaly.expected.shape() != anomaly.observed.shape() || !is_float(tensor.storage())) {
        tensor = anomaly.get_unexplained_result();
        continue;
      }
      const Tensor perturbed_tensor = tensor + (as_floats(anomaly.get_unexplained_result()) - anomaly.expected);
      tensor =
          where(apply(UnaryOp::is_nan, perturbed_tensor), as_floats(anomaly.get_unexplained_result()), perturbed_tensor)
              .with_type(tensor.type());
    }
  };
  return instance.run("confirming findings", options);
}

}  // namespace

RuntimeCheckState::RuntimeCheckState(const ModelInstance& model, const RuntimeCheckOptions& check_options)
    : instance(model),
      options(check_options),
      tensor_types(model.graph.values.size()),
      extractor(instance, tensor_types),
      observed(model.graph.outputs.size()) {
  for (const auto& [id, value] : model.inputs) {
    inputs[id] = value.tensor;
    tensor_types[id] = {value.tensor.type(), value.tensor.shape()};
  }
}

double RuntimeCheckState::compute_observed_error() const {
  double max_error = 0;
  for (size_t index = 0; index < exact.size(); ++index) {
    if (!observed[index]) continue;
    const Tensor masked_output = apply_output_mask(observed[index], instance.mask);
    max_error = std::max(max_error, compute_device_output_error(exact[index], masked_output));
  }
  return max_error;
}

bool RuntimeCheckState::is_within_rounding_estimate() const {
  for (size_t index = 0; index < rounding_errors.size(); ++index) {
    if (!observed[index] || !std::isfinite(rounding_errors[index]) ||
        !(compute_device_output_error(exact[index], apply_output_mask(observed[index], instance.mask)) <=
          kNoiseMargin * rounding_errors[index]))
      return false;
  }
  return !rounding_errors.empty();
}

bool RuntimeCheckState::is_changed_by_capture(double threshold) const {
  for (size_t index = 0; index < instance.graph.outputs.size(); ++index) {
    const auto captured_entry = capture.retained.find(instance.graph.outputs[index]);
    if (!observed[index]) continue;
    if (captured_entry == capture.retained.end() ||
        compute_device_output_error(apply_output_mask(observed[index], instance.mask),
                                    apply_output_mask(captured_entry->second, instance.mask)) > threshold)
      return true;
  }
  return false;
}

std::optional<Anomaly::Kind> RuntimeCheckState::verify_observed_outputs(double roundoff) const {
  Observations observations;
  for (const auto& [id, value] : instance.inputs) observations[id] = value.tensor;
  std::vector<ValueId> requested_values;
  for (size_t index = 0; index < exact.size(); ++index) {
    if (observed[index] && observations.emplace(instance.graph.outputs[index], observed[index]).second)
      requested_values.push_back(instance.graph.outputs[index]);
  }
  const RuntimeNumerics numerics{
      .roundoff = roundoff, .has_fusion = true, .has_exact_shapes = options.runtime != nullptr};
  std::vector<Anomaly> anomalies =
      verify_nodes(instance.graph, observations, requested_values, numerics, options.progress).anomalies;
  remove_padded_anomalies(*this, anomalies);
  if (anomalies.empty()) return std::nullopt;
  return std::ranges::min(anomalies, {}, &Anomaly::kind).kind;
}

std::optional<double> RuntimeCheckState::measure_output_error(std::span<const Anomaly* const> anomalies) const {
  if (exact.empty() || !capture.verification.failed_nodes.empty()) return std::nullopt;
  try {
    const Outputs outputs = run_with_injected_errors(instance, anomalies);
    double max_error = 0;
    for (size_t index = 0; index < exact.size(); ++index)
      max_error = std::max(max_error, compute_device_output_error(exact[index], outputs[index]));
    return max_error;
  } catch (const Error&) {
    return HUGE_VAL;  // an injected value changes a shape
  }
}

}  // namespace tensorblame
