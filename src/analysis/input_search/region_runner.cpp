#include "analysis/input_search/region_runner.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/random.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/scaled_distance.h"
#include "tensorblame/error.h"

namespace tensorblame::input_search {
namespace {

// Returns `transform` of standard normal values. They repeat with a prime period, which is far cheaper than drawing
// each one. Different values of `stream` give different offsets into the period.
Tensor generate_source(const Shape& shape, int64_t stream, const TensorTransform& transform) {
  constexpr int64_t kPeriod = 8191;
  constexpr int64_t kStreamStride = 1237;
  static const std::vector<double> draws = [] {
    RandomEngine engine(0);
    return to_floats(sample_approximate_normal({kPeriod}, engine));
  }();
  Tensor source = Tensor::allocate(DType::f64, shape);
  if (source.count() == 0) return source;
  const Tensor normal_values = Tensor::allocate(DType::f64, {std::min(source.count(), kPeriod)});
  const int64_t offset = stream * kStreamStride % kPeriod;
  const int64_t unwrapped_count = std::min(normal_values.count(), kPeriod - offset);
  std::copy_n(draws.data(), normal_values.count() - unwrapped_count,
              std::copy_n(draws.data() + offset, unwrapped_count, normal_values.mutable_data<double>()));
  const Tensor period = as_floats(transform ? transform(normal_values) : normal_values);
  for (int64_t index = 0; index < source.count(); index += kPeriod)
    std::copy_n(period.data<double>(), std::min(kPeriod, source.count() - index),
                source.mutable_data<double>() + index);
  return source;
}

struct DeviationCounts {
  int64_t finite = 0;              // both elements are finite, and differ
  int64_t nonfinite_actual = 0;    // only the expected element is finite
  int64_t nonfinite_expected = 0;  // the expected element is not finite, and the actual one is not the same
};

// An element deviates if its error exceeds `tolerance` times the sum of its magnitude and a typical magnitude.
DeviationCounts count_deviations(const Tensor& expected, const Tensor& actual, double tolerance,
                                 double min_typical_magnitude) {
  if (expected.count() != actual.count()) return {.finite = std::max(expected.count(), actual.count())};
  if (compute_distance(expected, actual).max <= tolerance) return {};
  if (!is_float(expected.storage()) && !is_float(actual.storage())) tolerance = 0;
  const double typical_magnitude = std::max(TensorSample(expected).get_typical_magnitude(), min_typical_magnitude);
  const Tensor expected_floats = as_floats(expected);
  const Tensor actual_floats = as_floats(actual);
  const auto* expected_values = expected_floats.data<double>();
  const auto* actual_values = actual_floats.data<double>();
  DeviationCounts counts;
  for (int64_t index = 0, count = expected.count(); index < count; ++index) {
    const double x = expected_values[index];
    const double y = actual_values[index];
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    if (!std::isfinite(x) || !std::isfinite(y)) {
      // Minus infinity and a finite mask value have the same effect, unless a whole row is masked.
      ++(std::isfinite(x) && !(is_mask_value(x) && is_mask_value(y)) ? counts.nonfinite_actual
                                                                     : counts.nonfinite_expected);
    } else if (std::abs(x - y) > tolerance * (std::max(std::abs(x), std::abs(y)) + typical_magnitude)) {
      ++counts.finite;
    }
  }
  return counts;
}

}  // namespace

RegionRunner::RegionRunner(SearchGraphs& graphs, const RegionPair& region, const Sample& first_sample,
                           std::optional<RowLimits> row_limits)
    : graphs_(graphs),
      region_(region),
      first_sample_(first_sample),
      row_limits_(std::move(row_limits)),
      reference_nodes_(region.collect_reference_nodes(graphs.reference, Operands::all)),
      candidate_nodes_(region.collect_candidate_nodes(graphs.candidate, Operands::all)),
      candidate_dependence_(
          graphs.candidate.find_dependence(region.collect_candidate_nodes(graphs.candidate, Operands::elements))),
      dependence_(
          graphs.reference.find_dependence(region.collect_reference_nodes(graphs.reference, Operands::elements))),
      noise_(std::max(graphs.reference.get_constant_noise(reference_nodes_),
                      graphs.candidate.get_constant_noise(candidate_nodes_))) {
  dependence_.slots.insert(candidate_dependence_.slots.begin(), candidate_dependence_.slots.end());
}

std::vector<Value> RegionRunner::run_reference(const Probe& probe, const Sample& sample, double perturbation) {
  SearchGraph& reference = graphs_.reference;
  ValueMap values = reference.bind_sample(sample);
  int64_t stream = 0;
  for (const ValueId id : region_.sources) {
    const TensorSample& source = *reference.find_sample(id);
    const Shape shape = row_limits_ ? row_limits_->limit_shape(source.shape) : source.shape;
    values[id] = generate_source(shape, stream++, probe.transform_activation).with_type(source.type);
  }
  for (auto& [id, value] : values) {
    if (perturbation == 0 || !reference.is_activation(id) || !is_float(value.tensor.storage())) continue;
    const auto to_factor = [&](const Tensor& x) { return x * perturbation + 1; };
    value = (value.tensor * generate_source(value.tensor.shape(), stream++, to_factor)).with_type(value.tensor.type());
  }
  return reference.evaluate_nodes(reference_nodes_, std::move(values), region_.list_reference_results(),
                                  &sample == &first_sample_, row_limits_.has_value());
}

Tensor RegionRunner::run_candidate(const std::vector<Value>& reference_values, const Sample& sample) {
  SearchGraph& candidate = graphs_.candidate;
  ValueMap values = candidate.bind_sample(sample);
  auto reference_value = reference_values.begin();
  for (const auto& [id, match] : region_.feeds)
    values[id] = apply_layout(match.layout, (++reference_value)->tensor).with_type(candidate.find_sample(id)->type);
  const std::vector<Value> results =
      candidate.evaluate_nodes(candidate_nodes_, std::move(values), {region_.result.candidate},
                               &sample == &first_sample_, row_limits_.has_value());
  return flatten_value(results.front());
}

// A region with row limits has only layouts that change nothing.
Tensor RegionRunner::apply_layout(const LayoutTransform& layout, const Tensor& tensor) const {
  return row_limits_ ? tensor : layout.apply(tensor);
}

Tensor RegionRunner::get_expected_result(const std::vector<Value>& reference_values) const {
  const Tensor result = flatten_value(reference_values.front());
  return region_.result.layout ? apply_layout(*region_.result.layout, result) : result;
}

ProbeOutcome RegionRunner::compare_results(const Probe& probe, const Sample& sample, const Tensor& expected,
                                           const Tensor& actual) {
  const double tolerance = std::max(ErrorBound(noise_).max_error(), kMinSignificantRelativeError);
  // A small difference between results near zero matters only if a later node amplifies it, and then shows there.
  const double min_magnitude = probe.kind == ProbeKind::near_zero ? 1 : get_unit_roundoff(DType::f32);
  const DeviationCounts counts = count_deviations(expected, actual, tolerance, min_magnitude);
  if (counts.finite + counts.nonfinite_actual + counts.nonfinite_expected == 0) return ProbeOutcome::equal;
  const auto to_outcome = [](bool is_different) {
    return is_different ? ProbeOutcome::different : ProbeOutcome::outside_domain;
  };
  switch (probe.kind) {
    case ProbeKind::nonfinite:
      return ProbeOutcome::outside_domain;
    case ProbeKind::empty_sequence: {
      // A fused attention operator cannot be given a guard, which implies that every sequence has a real position.
      const auto is_softmax = [&](NodeId id) { return graphs_.candidate.node(id).has_trait(kReduction); };
      const auto is_fused = [&](NodeId id) {
        const Node& node = graphs_.candidate.node(id);
        return graphs_.candidate.contracts_activations(node) && node.inputs.size() > 2;
      };
      return to_outcome(counts.nonfinite_actual > 0 && (std::ranges::any_of(candidate_nodes_, is_softmax) ||
                                                        std::ranges::none_of(candidate_nodes_, is_fused)));
    }
    case ProbeKind::left_padding:
    case ProbeKind::right_padding:
      return to_outcome(counts.nonfinite_actual > 0 ||
                        static_cast<double>(counts.finite) > kMajorityFraction * static_cast<double>(expected.count()));
    case ProbeKind::ties:
      return to_outcome(noise_ == 0 && counts.finite + counts.nonfinite_actual > 0);  // a rounded constant moves a tie
    default:
      break;
  }
  if (probe.kind != ProbeKind::large && counts.nonfinite_actual > 0) return ProbeOutcome::different;
  if (counts.finite == 0) return ProbeOutcome::outside_domain;
  // The region may amplify the rounding error of its constants, so compare with its response to an error of that size.
  const double perturbation = kNoiseMargin * std::max(noise_, get_unit_roundoff(DType::f32));
  const Tensor perturbed = get_expected_result(run_reference(probe, sample, perturbation));
  const auto noise_count = static_cast<double>(count_deviations(expected, perturbed, tolerance, min_magnitude).finite);
  return static_cast<double>(counts.finite) > kNoiseMargin * noise_count ? ProbeOutcome::different
                                                                         : ProbeOutcome::equal;
}

ProbeOutcome RegionRunner::run_probe(const Probe& probe, const Sample& sample) {
  std::vector<Value> reference_values;
  try {
    reference_values = run_reference(probe, sample);
    return compare_results(probe, sample, get_expected_result(reference_values),
                           run_candidate(reference_values, sample));
  } catch (const Unsupported& error) {
    error_message_ = error.what();
    return ProbeOutcome::unchecked;
  } catch (const Error& error) {
    error_message_ = error.what();
    if (reference_values.empty()) return ProbeOutcome::invalid;
    // Only model inputs are certain to be valid for the candidate if they are for the reference.
    const bool is_valid_input = probe.kind == ProbeKind::integers && region_.sources.empty();
    return is_valid_input ? ProbeOutcome::different : ProbeOutcome::unchecked;
  }
}

bool RegionRunner::reads_only_mask_length(const Probe& probe, const Sample& left_padded,
                                          const Sample& right_padded) try {
  const auto is_mask = [&](size_t slot_index) { return probe.transform_inputs.contains(slot_index); };
  if (std::ranges::none_of(candidate_dependence_.slots, is_mask)) return false;
  const std::vector<Value> reference_values = run_reference(probe, left_padded);
  return has_equal_values(run_candidate(reference_values, left_padded), run_candidate(reference_values, right_padded));
} catch (const Error&) {
  return false;
}

}  // namespace tensorblame::input_search
