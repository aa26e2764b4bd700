#include <algorithm>

#include "analysis/runtime_verification/explanations.h"
#include "kernels/rounding.h"
#include "numerics/kernel_noise.h"
#include "numerics/rounding_bounds.h"
#include "numerics/scaled_distance.h"
#include "numerics/thresholds/kernel_error.h"

namespace tensorblame {
namespace {

void record_narrow_format(Deviation& deviation, NarrowFormat format) {
  deviation.format = format;
  deviation.explain_tensor(Anomaly::Kind::narrower_format);
}

bool is_dequantised_operand(const Graph& graph, const Node& node, size_t input_index) {
  const ValueId input = input_index < node.inputs.size() ? node.inputs[input_index] : kNoValue;
  const NodeId producer = input == kNoValue ? kNoNode : graph.values[input].producer;
  return (producer != kNoNode && graph.nodes[producer].has_trait(kDequantises)) || node.is_packed_input(input_index);
}

// Returns true if a contraction in the region has a float operand at `input_index` and a quantised other operand.
bool has_mixed_operand_contraction(const Graph& graph, const Deviation& deviation, size_t input_index) {
  return deviation.has_expected_shape() && std::ranges::any_of(deviation.region, [&](NodeId id) {
           const Node& node = graph.nodes[id];
           return node.has_trait(kContraction) && is_dequantised_operand(graph, node, 1 - input_index) &&
                  !is_dequantised_operand(graph, node, input_index);
         });
}

bool is_wider_than(const Deviation& deviation, DType format) {
  return deviation.has_expected_shape() && is_float(deviation.observed.type()) &&
         get_unit_roundoff(deviation.observed.type()) < get_unit_roundoff(format);
}

// Accepts a deviation only if rounding the operands to `format` reproduces the results, to within the precision of
// `format` if the results are representable in it.
void explain_float_precision(DeviationSet& set, DType format, NarrowFormat narrow_format) {
  const double roundoff = get_unit_roundoff(format);
  const auto explain_deviation = [&](Deviation& deviation, const Tensor& computed_tensor) {
    const Distance residual = deviation.compute_residual(computed_tensor);
    const bool is_stored_narrow = is_representable_in(deviation.observed, format) &&
                                  (format == DType::bf16 || !is_representable_in(deviation.observed, DType::bf16));
    if (residual.rms > deviation.error.rms / kMinErrorReduction &&
        !(is_stored_narrow && is_within_bound(residual, make_noise_bound(roundoff))))
      return;
    if (residual.max > make_noise_bound(roundoff).max) return;
    record_narrow_format(deviation, narrow_format);
    set.numerics.roundoff = std::max(set.numerics.roundoff, roundoff);
  };
  // A quantiser's levels are often representable in 16 bits, whatever arithmetic selected them.
  const auto is_applicable = [&](const Deviation& deviation) {
    return is_wider_than(deviation, format) &&
           (find_observed_quantiser(set, deviation) == kNoNode || !deviation.has_bias);
  };
  set.simulate({.operand_format = format}, is_applicable, explain_deviation);
}

// Float16 also has a smaller range than the wider formats. A device overflows to infinity or saturates.
void explain_float16_range(DeviationSet& set) {
  const double roundoff = get_unit_roundoff(DType::f16);
  const auto is_stored_in_float16 = [&](const Deviation& deviation) {
    return is_wider_than(deviation, DType::f16) &&
           (set.numerics.roundoff == roundoff || is_representable_in(deviation.observed, DType::f16)) &&
           has_equal_values(round_to(deviation.observed, DType::f16), deviation.observed);
  };
  for (const bool saturate : {false, true}) {
    const SimulationConfig config{.operand_format = DType::f16, .operand_rounding = {.saturate = saturate}};
    set.simulate(config, is_stored_in_float16, [&](Deviation& deviation, const Tensor& computed_tensor) {
      const Distance residual =
          deviation.compute_residual(round_to(computed_tensor, DType::f16, config.operand_rounding));
      if (residual.rms > deviation.error.rms / kMinErrorReduction || residual.max > make_noise_bound(roundoff).max)
        return;
      record_narrow_format(deviation, NarrowFormat::float16_or_tf32);
      deviation.has_bias = false;
      set.numerics.roundoff = std::max(set.numerics.roundoff, roundoff);
    });
  }
}

}  // namespace

// Runtimes also quantise the float operand to use an integer kernel. Weight quantisation is reproducible. Activation
// quantisation depends on the kernel's block size, so per-row quantisation provides a bound.
void explain_quantised_operands(DeviationSet& set) {
  const auto has_float_weight = [&](const Deviation& deviation) {
    return has_mixed_operand_contraction(set.graph, deviation, 1);
  };
  set.simulate({.quantises_weights = true}, has_float_weight, [&](Deviation& deviation, const Tensor& computed_tensor) {
    if (is_within_bound(deviation.compute_residual(computed_tensor),
                        {deviation.error.rms / kMinErrorReduction, deviation.error.max}))
      record_narrow_format(deviation, NarrowFormat::int8_weights);
  });
  const auto has_float_rows = [&](const Deviation& deviation) {
    return has_mixed_operand_contraction(set.graph, deviation, 0) && !deviation.has_bias;
  };
  set.simulate({.quantises_rows = true}, has_float_rows, [&](Deviation& deviation, const Tensor& computed_tensor) {
    if (!deviation.align_to_observed(computed_tensor)) return;
    const Distance noise = compute_distance(deviation.expected, computed_tensor);
    if (is_within_bound(deviation.error, {kMaxRequantisationErrorRatio * noise.rms, kNoiseMargin * noise.max}))
      record_narrow_format(deviation, NarrowFormat::int8_activations);
  });
}

void explain_narrow_floats(DeviationSet& set) {
  const double initial_roundoff = set.numerics.roundoff;
  explain_float_precision(set, DType::f16, NarrowFormat::float16_or_tf32);
  explain_float_precision(set, DType::bf16, NarrowFormat::bfloat16);
  explain_float16_range(set);
  if (set.numerics.roundoff == initial_roundoff) return;

  // A device that uses a narrower format in some nodes may round intermediate values to that format in other nodes.
  const std::vector<Deviation*> selection = set.select_unexplained();
  explain_observed_ties(set);
  explain_operand_rounding(set);
  const bool is_bfloat16 = set.numerics.roundoff >= get_unit_roundoff(DType::bf16);
  for (Deviation* deviation : selection) {
    if (deviation->is_explained)
      record_narrow_format(*deviation, is_bfloat16 ? NarrowFormat::bfloat16 : NarrowFormat::float16_or_tf32);
  }
}

}  // namespace tensorblame
