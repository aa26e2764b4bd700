#include "analysis/activation_matching/mismatch.h"

#include <algorithm>
#include <cmath>

#include "analysis/activation_matching/backward_slice.h"
#include "analysis/constant_matching/quantisation_grid.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/error_model.h"
#include "numerics/rescaling.h"
#include "numerics/scaled_distance.h"
#include "numerics/tensor_sample.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// Returns the inputs that differ between two nodes of the same type, or nullopt if their input categories differ.
std::optional<std::vector<Mismatch>> find_differing_inputs(IncrementalExecutor& reference,
                                                           IncrementalExecutor& candidate,
                                                           const std::vector<ValueId>& reference_inputs,
                                                           const std::vector<ValueId>& candidate_inputs) {
  std::vector<Mismatch> mismatches;
  for (size_t input_index = 0; input_index < std::min(candidate_inputs.size(), reference_inputs.size());
       ++input_index) {
    if (candidate_inputs[input_index] == kNoValue || reference_inputs[input_index] == kNoValue) continue;
    if (candidate.is_activation(candidate_inputs[input_index]) !=
        reference.is_activation(reference_inputs[input_index]))
      return std::nullopt;
    const Tensor expected = flatten_value(reference.get_value(reference_inputs[input_index]));
    const Tensor actual = flatten_value(candidate.get_value(candidate_inputs[input_index]));
    const Mismatch pair{
        candidate_inputs[input_index],
        candidate.encode_match(candidate_inputs[input_index],
                               {reference_inputs[input_index], {.from = expected.shape(), .to = actual.shape()}})};
    if (!tensors_match(expected, candidate.decode_levels(pair.candidate, actual),
                       ErrorBound(get_mismatch_noise(reference, candidate, pair))))
      mismatches.push_back(pair);
  }
  return mismatches;
}

// Returns the differing inputs of the producers of `mismatch`. The result is empty unless the producers correspond.
std::vector<Mismatch> find_producer_input_mismatches(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                                     const Mismatch& mismatch) {
  if (mismatch.reference_match.layout.slice) return {};
  const ValueId candidate_id = skip_aliases(candidate, mismatch.candidate);
  const ValueId reference_id = skip_aliases(reference, mismatch.reference_match.matched_value);
  if (candidate.is_paired(candidate_id) || reference.is_paired(reference_id) ||
      candidate.producer(candidate_id) == kNoNode ||
      get_producer_op_type(candidate, candidate_id) != get_producer_op_type(reference, reference_id)) {
    return {};
  }
  const Node& node = candidate.producer_node(candidate_id);
  if (node.has_trait(kReadsShape) || node.capture_count > 0) return {};
  std::vector<ValueId> reference_inputs = reference.producer_node(reference_id).inputs;
  auto differing_inputs = find_differing_inputs(reference, candidate, reference_inputs, node.inputs);
  if (node.has_trait(kCommutative)) {
    std::ranges::reverse(reference_inputs);
    auto swapped_differing_inputs = find_differing_inputs(reference, candidate, reference_inputs, node.inputs);
    if (swapped_differing_inputs && (!differing_inputs || swapped_differing_inputs->size() < differing_inputs->size()))
      differing_inputs = std::move(swapped_differing_inputs);
  }
  return differing_inputs.value_or(std::vector<Mismatch>());
}

bool has_same_shape(const Mismatch& mismatch) {
  const LayoutTransform& layout = mismatch.reference_match.layout;
  return remove_unit_axes(layout.from) == remove_unit_axes(layout.to);
}

bool is_unpaired_tensor(IncrementalExecutor& reference, IncrementalExecutor& candidate, const Mismatch& mismatch) {
  return !candidate.is_paired(skip_aliases(candidate, mismatch.candidate)) &&
         candidate.get_tensor(mismatch.candidate) && reference.get_tensor(mismatch.reference_match.matched_value);
}

// A cache of fixed size has masked positions, which lengthen the axis that an attention sums over. Its operands then
// differ from the reference's whether or not they are correct.
bool has_padded_contraction(IncrementalExecutor& candidate, const Mismatch& mismatch,
                            const std::vector<Mismatch>& differing_inputs) {
  const auto is_longer_activation = [&](const Mismatch& input) {
    const LayoutTransform& layout = input.reference_match.layout;
    return candidate.is_activation(input.candidate) && get_element_count(layout.to) > get_element_count(layout.from);
  };
  return std::ranges::count_if(differing_inputs, is_longer_activation) > 1 && has_same_shape(mismatch) &&
         candidate.producer_node(skip_aliases(candidate, mismatch.candidate)).has_trait(kContraction);
}

std::optional<Mismatch> find_input_mismatch(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                            const Mismatch& mismatch, bool require_same_shape) {
  const std::vector<Mismatch> differing_inputs = find_producer_input_mismatches(reference, candidate, mismatch);
  if (has_padded_contraction(candidate, mismatch, differing_inputs)) return std::nullopt;
  const bool is_activation = candidate.is_activation(skip_aliases(candidate, mismatch.candidate));
  std::optional<Mismatch> next;
  for (const Mismatch& input : differing_inputs) {
    if (candidate.is_activation(input.candidate) != is_activation) continue;
    // Another input may compensate for a scale or an offset.
    if (!is_unpaired_tensor(reference, candidate, input) || (require_same_shape && !has_same_shape(input)) ||
        (differing_inputs.size() > 1 && has_same_shape(input) && fit_rescaling(reference, candidate, input))) {
      return std::nullopt;
    }
    const bool is_computed = candidate.producer(skip_aliases(candidate, input.candidate)) != kNoNode;
    if (!next && is_computed && (is_activation || reference.producer(input.reference_match.matched_value) != kNoNode))
      next = input;
  }
  return next;
}

// Applies the typical rounding error, which is half of the maximum. Float rounding error is proportional to each
// element's magnitude. Quantisation error is independent of the magnitude.
Tensor perturb_constant(const Tensor& constant, const Tensor& signs, double noise) {
  if (!is_float(constant.storage())) return signs * (kNearestRoundingErrorInSteps / 2) + constant;
  if (!is_quantisation_noise(noise)) return (signs * (noise / 2) + 1) * constant;
  return signs * (noise * TensorSample(constant).get_typical_magnitude()) + constant;
}

// Measures the change in `id` when each noisy constant is perturbed by its noise with random signs; nullopt on failure.
std::optional<Distance> measure_noise_response(IncrementalExecutor& executor, ValueId id) {
  BackwardSlice slice = extract_unpaired_slice(executor, id);
  bool any_perturbed = false;
  uint64_t state = 1;
  for (size_t index = 0; index < slice.graph.values.size(); ++index) {
    Tensor& constant = slice.graph.values[index].constant;
    const double noise = constant ? executor.noise(slice.source_values[index]) : 0;
    if (noise == 0) continue;
    const Tensor signs = Tensor::allocate(DType::f64, constant.shape());
    for (double& sign : std::span(signs.mutable_data<double>(), signs.count())) {
      state = state * 6364136223846793005U + 1442695040888963407U;
      sign = state >> 63 == 0 ? -1 : 1;
    }
    constant = perturb_constant(constant, signs, noise).with_type(constant.type());
    any_perturbed = true;
  }
  try {
    return any_perturbed
               ? compute_distance(executor.get_decoded_tensor(id), executor.decode_levels(id, slice.evaluate()))
               : Distance();
  } catch (const Error&) {
    return std::nullopt;  // packed quantised values cannot be perturbed
  }
}

std::optional<Distance> measure_noise_response(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                               const Mismatch& mismatch) {
  const std::optional<Distance> candidate_response = measure_noise_response(candidate, mismatch.candidate);
  const std::optional<Distance> reference_response =
      measure_noise_response(reference, mismatch.reference_match.matched_value);
  if (!candidate_response || !reference_response) return std::nullopt;
  return Distance{std::hypot(candidate_response->rms, reference_response->rms),
                  std::hypot(candidate_response->max, reference_response->max)};
}

// Returns true if the noise of `id` comes from the constants of an upstream node whose output is unpaired.
bool has_inherited_noise(const IncrementalExecutor& executor, ValueId id) {
  const NodeId source = executor.producer(skip_aliases(executor, id));
  return source != kNoNode && std::ranges::any_of(executor.graph().nodes[source].inputs, [&](ValueId input) {
           return input != kNoValue && executor.is_activation(input) &&
                  executor.noise(input) > get_unit_roundoff(DType::f32);
         });
}

// Detects a per-channel factor far below the roundoff of the node's weights. The factor is detectable only because the
// reference's weights were substituted: the stored weights encode the corrected weights equally well.
bool is_below_weight_roundoff(IncrementalExecutor& reference, IncrementalExecutor& candidate, const Mismatch& mismatch,
                              const Distance& error) {
  NodeId source = candidate.producer(mismatch.candidate);
  while (source != kNoNode && candidate.graph().nodes[source].has_trait(kAlias | kDataMovement)) {
    const std::vector<ValueId>& inputs = candidate.graph().nodes[source].inputs;
    source = inputs.empty() || inputs[0] == kNoValue ? kNoNode : candidate.producer(inputs[0]);
  }
  if (source == kNoNode) return false;
  double roundoff = 0;
  for (const ValueId input : candidate.graph().nodes[source].inputs) {
    if (input != kNoValue && candidate.category(input) == ValueCategory::weight)
      roundoff = std::max(roundoff, get_unit_roundoff(candidate.get_tensor(input).type()));
  }
  return error.max <= roundoff / kNoiseMargin &&
         find_rescaling(reference.get_matched_tensor(mismatch.reference_match),
                        candidate.get_tensor(mismatch.candidate),
                        ErrorBound::create_strict(error.rms / kConclusiveErrorReduction));
}

}  // namespace

ValueId skip_aliases(const IncrementalExecutor& executor, ValueId id) {
  while (!executor.is_paired(id) && executor.producer(id) != kNoNode &&
         is_value_preserving(executor.producer_node(id))) {
    id = executor.producer_node(id).inputs[0];
  }
  return id;
}

std::string_view get_producer_op_type(const IncrementalExecutor& executor, ValueId id) {
  return executor.producer(id) == kNoNode ? std::string_view() : executor.producer_node(id).op_type;
}

double get_mismatch_noise(const IncrementalExecutor& reference, const IncrementalExecutor& candidate,
                          const Mismatch& mismatch) {
  return std::max(candidate.noise(mismatch.candidate), reference.noise(mismatch.reference_match.matched_value));
}

std::optional<Rescaling> fit_rescaling(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                       const Mismatch& mismatch) {
  const Tensor expected = reference.get_matched_tensor(mismatch.reference_match);
  const ErrorBound error_bound(get_mismatch_noise(reference, candidate, mismatch));
  return find_rescaling(expected, candidate.get_tensor(mismatch.candidate), error_bound);
}

Mismatch trace_mismatch_upstream(IncrementalExecutor& reference, IncrementalExecutor& candidate, Mismatch mismatch,
                                 bool require_same_shape) {
  while (std::optional<Mismatch> upstream_mismatch =
             find_input_mismatch(reference, candidate, mismatch, require_same_shape))
    mismatch = *upstream_mismatch;
  return mismatch;
}

std::vector<Mismatch> find_branch_mismatches(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                             const Mismatch& mismatch) {
  std::vector<Mismatch> branches;
  for (const Mismatch& input : find_producer_input_mismatches(reference, candidate, mismatch)) {
    if (candidate.is_activation(input.candidate) && is_unpaired_tensor(reference, candidate, input) &&
        has_same_shape(input) && candidate.producer(skip_aliases(candidate, input.candidate)) != kNoNode &&
        !fit_rescaling(reference, candidate, input))
      branches.push_back(trace_mismatch_upstream(reference, candidate, input, true));
  }
  return branches;
}

bool is_constant_noise(IncrementalExecutor& reference, IncrementalExecutor& candidate, const Mismatch& mismatch,
                       const Distance& error) {
  const double noise = get_mismatch_noise(reference, candidate, mismatch);
  if (ErrorBound(noise).contains(error) || is_below_weight_roundoff(reference, candidate, mismatch, error)) return true;
  const std::optional<Distance> response = measure_noise_response(reference, candidate, mismatch);
  return response &&
         is_within_bound(error, {kNoiseMargin * response->rms,
                                 kNoiseMargin * std::max(response->max, kMaxElementToRmsErrorRatio * response->rms)});
}

bool is_attenuated_fault(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                         const Mismatch& approximate_match, const Distance& error) {
  if (!has_inherited_noise(candidate, approximate_match.candidate) &&
      !has_inherited_noise(reference, approximate_match.reference_match.matched_value))
    return false;
  const std::optional<Distance> response = measure_noise_response(reference, candidate, approximate_match);
  // The error must be significantly above the bound of `is_constant_noise`, since it is within `ErrorBound`.
  return response && error.rms > kNoiseMargin * kNoiseMargin * response->rms;
}

}  // namespace tensorblame
