#include "analysis/profile/profiler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "analysis/core/model_instance.h"
#include "analysis/profile/error_map.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/relative_error.h"
#include "numerics/tensor_reductions.h"
#include "numerics/tensor_sample.h"

namespace tensorblame {
namespace {

constexpr int kProfileSampleCount = 256;

std::vector<double> sample_for_profile(const Tensor& tensor) { return sample_elements(tensor, kProfileSampleCount); }

double compute_local_rounding_error(const Node& node, const RoundingStatistics& loss) {
  if (loss.overflow_count > 0 && !node.has_trait(kQuantises)) return HUGE_VAL;
  return loss.value_square_sum > 0 ? std::sqrt(loss.error_square_sum / loss.value_square_sum) : 0;
}

// Returns the rounding or compression error of each value that depends only on constants.
std::vector<double> propagate_weight_errors(const Graph& graph, const ConstantPairs& constants,
                                            const std::vector<ValueCategory>& categories) {
  std::vector<double> weight_errors(graph.values.size());
  for (const auto& [id, loss] : constants.encoding_errors) weight_errors[id] = loss;
  for (const Node& node : graph.nodes) {
    if (produces_activation(node, categories)) continue;
    for (const ValueId output : node.outputs) {
      for (const ValueId input : node.inputs) {
        if (output != kNoValue && input != kNoValue)
          weight_errors[output] = std::max(weight_errors[output], weight_errors[input]);
      }
    }
  }
  return weight_errors;
}

}  // namespace

Profiler::Profiler(const Graph& graph) : categories_(categorise_values(graph)), entries_(graph.values.size()) {}

Profiler::Entry* Profiler::find_comparable_entry(ValueId id, const Value& value) {
  return is_tracked(id) && value.tensor && !entries_[id].exact.empty() ? &entries_[id] : nullptr;
}

void Profiler::record_exact(ValueId id, const Tensor& tensor) {
  if (!is_tracked(id) || !tensor) return;
  Entry& entry = entries_[id];
  entry.shape = tensor.shape();
  entry.type = tensor.type();
  entry.is_integer = !is_float(tensor.storage());
  entry.exact = sample_for_profile(tensor);
}

void Profiler::record_exact(const Node& node, std::span<const Value> outputs) {
  for (size_t index = 0; index < outputs.size(); ++index) record_exact(node.outputs[index], outputs[index].tensor);
}

void Profiler::record_declared(const Node& node, std::span<const Value> outputs, const NodeLog& log) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    Entry* entry = find_comparable_entry(node.outputs[index], outputs[index]);
    if (entry == nullptr || entry->declared_error) continue;
    entry->declared_error = compute_sampled_error(entry->exact, sample_for_profile(outputs[index].tensor));
    entry->local_rounding_error = compute_local_rounding_error(node, log.loss);
    if (!entry->rounding_error && log.rounded_to && is_float(*log.rounded_to))
      entry->max_abs_value = log.loss.max_abs_value;
  }
}

void Profiler::record_rounding_error(const Node& node, std::span<const Value> outputs, const NodeLog& log) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    Entry* entry = find_comparable_entry(node.outputs[index], outputs[index]);
    if (entry == nullptr || entry->rounding_error) continue;
    entry->rounding_error = compute_sampled_error(entry->exact, sample_for_profile(outputs[index].tensor));
    if (!entry->declared_error) entry->local_rounding_error = compute_local_rounding_error(node, log.loss);
    // This run has unlimited range, so magnitudes remain valid after an overflow.
    if (log.rounded_to && is_float(*log.rounded_to)) entry->max_abs_value = log.loss.max_abs_value;
  }
}

void Profiler::record_faulty_run(const Node& node, std::span<const Value> outputs) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (Entry* entry = find_comparable_entry(node.outputs[index], outputs[index]))
      entry->propagated_fault_error = compute_sampled_error(entry->exact, sample_for_profile(outputs[index].tensor));
  }
}

void Profiler::record_replacement(ValueId id, const Tensor& reference_value) {
  Entry* entry = find_comparable_entry(id, reference_value);
  if (entry == nullptr) return;
  const std::vector<double> faulty_sample = std::exchange(entry->exact, sample_for_profile(reference_value));
  entry->replacement_error = compute_sampled_error(entry->exact, faulty_sample);
  entry->shape = reference_value.shape();
}

void Profiler::record_observed(ValueId id, const Tensor& expected, const Tensor& observed) {
  if (!is_tracked(id)) return;
  entries_[id].observed = sample_for_profile(observed);
  entries_[id].local_observed_error = compute_sampled_error(sample_for_profile(expected), entries_[id].observed);
}

void Profiler::record_fault(ValueId id, const Tensor& expected, const Tensor& actual) {
  if (!is_tracked(id)) return;
  entries_[id].fault_error = compute_relative_error(expected, actual);
  // The runs that measure the range use the repaired graph, which omits this node.
  if (!is_float(actual.type()) || actual.count() == 0) return;
  const double max_abs_value = compute_max_magnitude(actual);
  if (std::isfinite(max_abs_value)) entries_[id].max_abs_value = max_abs_value;
}

std::vector<ProfilePoint> Profiler::build_profile(const Graph& graph, const ConstantPairs& constants) const {
  const bool is_observed = std::ranges::any_of(entries_, [](const Entry& entry) { return !entry.observed.empty(); });
  const std::vector<double> weight_errors = propagate_weight_errors(graph, constants, categories_);
  std::vector<std::optional<double>> errors(graph.values.size());
  std::vector<ProfilePoint> points;
  for (const Node& node : graph.nodes) {
    std::optional<double> inherited_error;
    double weight_error = 0;
    for (const ValueId input : node.inputs) {
      if (input == kNoValue) continue;
      inherited_error = std::max(inherited_error, errors[input]);
      // Independent relative errors in a weight cause the same relative error in the product.
      if (node.has_trait(kContraction | kGather)) weight_error = std::max(weight_error, weight_errors[input]);
    }
    for (const ValueId id : node.outputs) {
      if (!is_tracked(id)) continue;
      const Entry& entry = entries_[id];
      if (entry.exact.empty() || (entry.is_integer && !entry.fault_error)) continue;
      ProfilePoint point{.node = node.name,
                         .op_type = node.op_type,
                         .scope = node.scope,
                         .dtype = std::string(get_dtype_name(entry.type)),
                         .shape = entry.shape,
                         .inherited = inherited_error,
                         .floor = entry.rounding_error,
                         .largest = entry.max_abs_value};
      std::optional<double> simulated_error = entry.declared_error;
      if (!simulated_error && entry.rounding_error)
        simulated_error = std::hypot(*entry.rounding_error, entry.propagated_fault_error);
      if (is_observed ? !entry.observed.empty() : simulated_error.has_value()) {
        point.error = is_observed ? compute_sampled_error(entry.exact, entry.observed) : simulated_error;
        const double local_error = is_observed ? entry.local_observed_error : entry.local_rounding_error;
        point.caused = std::hypot(local_error, std::hypot(entry.replacement_error, weight_error));
      }
      if (entry.fault_error) {
        point.caused = entry.fault_error;
        if (point.error && std::isfinite(*entry.fault_error)) point.error = std::max(*point.error, *entry.fault_error);
      }
      errors[id] = point.error;
      points.push_back(std::move(point));
    }
  }
  return points;
}

std::optional<ErrorMap> Profiler::map_error(const Tensor& expected, const Tensor& actual) const {
  return compute_error_map(expected, actual);
}

}  // namespace tensorblame
