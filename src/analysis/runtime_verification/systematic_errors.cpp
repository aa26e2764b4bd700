#include <algorithm>

#include "analysis/runtime_verification/explanations.h"
#include "numerics/bias_detection.h"
#include "numerics/kernel_noise.h"
#include "numerics/relative_error.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "numerics/thresholds/kernel_error.h"

namespace tensorblame {
namespace {

// In 16-bit formats, the bound on the error's magnitude admits a scale error of several percent. Underflow can resemble
// such an error, as can rounding when all elements share a few operands or sums.
void explain_float_bias(DeviationSet& set) {
  const std::vector<Deviation*> selection = set.select([&](const Deviation& deviation) {
    return deviation.has_bias && deviation.is_explained && set.count_nodes_with(deviation, kQuantises) == 0;
  });
  if (selection.empty()) return;
  SimulationRun declared_run = set.start_run(selection, {.precision = {.mode = PrecisionConfig::Mode::declared}});
  SimulationRun perturbed_run = set.start_run(selection, set.get_perturbed_config());
  for (Deviation* deviation : selection) {
    const Tensor declared_result = deviation->align_to_observed(declared_run.next());
    const Tensor perturbed_result = deviation->align_to_observed(perturbed_run.next());
    const double roundoff = set.get_roundoff(deviation->observed);
    deviation->has_bias = declared_result && perturbed_result && roundoff > get_unit_roundoff(DType::f32);
    if (!deviation->has_bias) continue;
    const Tensor& expected = deviation->expected;
    const Tensor& result = deviation->get_unexplained_result();
    const double error =
        std::min(compute_relative_error(expected, result), compute_relative_error(declared_result, result));
    const SummationErrorModel summation(set.collect_summation_operands(*deviation), deviation->observed,
                                        compute_distance(expected, perturbed_result).rms / roundoff);
    const auto rounding_count = static_cast<double>(std::max<int64_t>(set.count_rounding_nodes(*deviation), 1));
    deviation->has_bias =
        exceeds_bias_threshold(error, roundoff * rounding_count) &&
        error > std::max({kNoiseMargin * compute_systematic_error(expected, perturbed_result),
                          summation.estimate_float32_error(), summation.estimate_systematic_error(roundoff)});
  }
}

// A quantiser that truncates is within one step, like one that flips ties, but its errors have one direction. Valid
// results are biased only if all ties break the same way, or if one flipped tie shifts many elements.
void explain_quantiser_bias(DeviationSet& set) {
  for (uint64_t trial = 0; trial < 2 + kMaxRoundingTieTrialCount; ++trial) {
    const std::vector<Deviation*> selection = set.select([&](const Deviation& deviation) {
      return deviation.has_bias && deviation.is_explained && set.count_nodes_with(deviation, kQuantises) > 0;
    });
    if (selection.empty()) return;
    SimulationConfig config = set.get_perturbed_config();
    if (trial < 2) {
      config.quantiser_precision.tie_offset = trial == 0 ? kMinTieDistance : -kMinTieDistance;
    } else {
      config.quantiser_precision.rounding.seed = trial;
    }
    SimulationRun run = set.start_run(selection, config);
    for (Deviation* deviation : selection) {
      const Tensor computed_tensor = deviation->align_to_observed(run.next());
      deviation->has_bias = computed_tensor && deviation->reported_kind != Anomaly::Kind::narrower_format &&
                            measure_directed_error(deviation->expected, deviation->observed)
                                .exceeds(measure_directed_error(deviation->expected, computed_tensor));
    }
  }
}

}  // namespace

bool detect_bias(const DeviationSet& set, const Deviation& deviation) {
  if (!deviation.has_expected_shape() || deviation.error.max <= get_unit_roundoff(DType::f16) ||
      deviation.error.rms >= kUncorrelatedDistance.rms)
    return false;
  const Tensor& result = deviation.get_unexplained_result();
  if (set.count_nodes_with(deviation, kQuantises) > 0)
    return measure_directed_error(deviation.expected, result).exceeds({});
  return is_float(result.type()) && is_biased(deviation.expected, result, set.get_roundoff(deviation.observed));
}

void explain_bias(DeviationSet& set) {
  explain_float_bias(set);
  explain_quantiser_bias(set);
}

}  // namespace tensorblame
