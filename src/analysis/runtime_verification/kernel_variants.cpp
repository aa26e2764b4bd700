#include <algorithm>

#include "analysis/runtime_verification/explanations.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/kernel_noise.h"
#include "numerics/thresholds/kernel_error.h"

namespace tensorblame {
namespace {

// The variants of an operator with packed inputs are interpretations of its specification, not of its arithmetic.
bool has_kernel_variants(const DeviationSet& set, const Deviation& deviation, Trait trait) {
  return std::ranges::any_of(deviation.region, [&](NodeId id) {
    const Node& node = set.graph.nodes[id];
    return node.has_trait(kHasSpecVariants) && node.has_trait(trait) && node.op->packed_inputs == 0;
  });
}

// Returns the distance from a tie, in steps, within which the float32 arithmetic of a scale decides the level.
double compute_float32_tie_distance(DType observed_type) {
  const DTypeInfo& levels = get_dtype_info(is_float(observed_type) ? DType::i8 : observed_type);
  return kNoiseMargin * get_unit_roundoff(DType::f32) * (levels.highest - levels.lowest);
}

Tensor simulate_variant(const DeviationSet& set, const Deviation& deviation, int spec_variant, double tie_offset) {
  const PrecisionConfig precision{.tie_offset = tie_offset, .spec_variant = spec_variant};
  PrecisionConfig quantiser_precision = precision;
  quantiser_precision.mode = PrecisionConfig::Mode::declared;
  return deviation.align_to_observed(
      SimulationRun(set.observed_graph, {deviation.value}, {precision, quantiser_precision}).next());
}

// Returns true if every element is a result of the same variant.
bool is_variant_result(const DeviationSet& set, const Deviation& deviation, int spec_variant) {
  const double tie_distance = compute_float32_tie_distance(deviation.observed.type());
  const Tensor lower = simulate_variant(set, deviation, spec_variant, -tie_distance);
  const Tensor upper = simulate_variant(set, deviation, spec_variant, tie_distance);
  if (!lower || !upper) return false;
  const Tensor nearest = apply(BinaryOp::minimum, apply(BinaryOp::maximum, deviation.observed, lower), upper);
  return is_within_bound(compute_distance(nearest, deviation.observed), deviation.bound);
}

// Unobserved rounding errors flip ties, so a region of several nodes can only have the variant's amount of error.
bool has_variant_noise(const DeviationSet& set, const Deviation& deviation, int spec_variant) {
  const Tensor result = simulate_variant(set, deviation, spec_variant, 0);
  if (!result || deviation.has_bias) return false;
  const Distance noise = compute_distance(deviation.expected, result);
  return is_within_bound(deviation.error, {kMaxRequantisationErrorRatio * noise.rms, kNoiseMargin * noise.max});
}

}  // namespace

void explain_kernel_variants(DeviationSet& set) {
  const auto is_applicable = [&](const Deviation& deviation) {
    return (!deviation.is_explained || deviation.has_bias) && deviation.has_expected_shape();
  };
  for (Deviation* deviation : set.select(is_applicable)) {
    const bool is_single_node = set.count_rounding_nodes(*deviation) <= 1;
    const bool quantises_activations = has_kernel_variants(set, *deviation, kPackedWeight);
    if (!quantises_activations && !(is_single_node && has_kernel_variants(set, *deviation, kQuantises))) continue;
    for (int variant = 1; variant < PrecisionConfig::kSpecVariantCount; ++variant) {
      if (!(is_single_node ? is_variant_result : has_variant_noise)(set, *deviation, variant)) continue;
      if (quantises_activations) deviation->format = NarrowFormat::int8_activations;
      deviation->explain_tensor(quantises_activations ? Anomaly::Kind::narrower_format
                                                      : Anomaly::Kind::implementation_defined);
      deviation->has_bias = false;
      break;
    }
  }
}

}  // namespace tensorblame
