#include <algorithm>
#include <cmath>
#include <compare>
#include <limits>

#include "analysis/runtime_verification/explanations.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/statistics.h"
#include "numerics/error_model.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_reductions.h"

namespace tensorblame {
namespace {

bool contains_nan(const Tensor& x) {
  return x && is_float(x.storage()) && x.count() > 0 && compute_statistics(x, x).expected_nans > 0;
}

bool contains_infinity(const Tensor& x) {
  return x && is_float(x.storage()) && x.count() > 0 && compute_statistics(x, x).expected_infinities > 0;
}

bool has_nan_operand(const DeviationSet& set, const Deviation& deviation) {
  const auto is_constant_with_nan = [&](ValueId id) {
    return id != kNoValue && contains_nan(set.graph.values[id].constant);
  };
  return std::ranges::any_of(deviation.boundary, [](const auto& entry) { return contains_nan(entry.second); }) ||
         std::ranges::any_of(set.get_last_node(deviation).inputs, is_constant_with_nan);
}

// Returns a mask of the elements that differ. Two NaNs are equal.
Tensor find_changed_elements(const Tensor& a, const Tensor& b) {
  const Tensor are_both_nan = apply(BinaryOp::logical_and, apply(UnaryOp::is_nan, a), apply(UnaryOp::is_nan, b));
  return apply(UnaryOp::logical_not, apply(BinaryOp::logical_or, apply(BinaryOp::equal, a, b), are_both_nan));
}

// The specification leaves open how an interpolated integer is rounded. Kernels that truncate, or that use fixed-point
// weights, reproduce no variant exactly, but are within one of the nearest integer.
bool differs_only_by_integer_rounding(const DeviationSet& set, const Deviation& deviation,
                                      const Tensor& variant_result) {
  const auto get_max_difference = [&](const Tensor& tensor) {
    return compute_statistics(deviation.expected, tensor).max_abs_diff;
  };
  return !is_float(deviation.observed.type()) && !set.get_last_node(deviation).has_trait(kQuantises | kAlias) &&
         deviation.has_expected_shape() && deviation.align_to_observed(variant_result) &&
         get_max_difference(variant_result) == 1 && get_max_difference(deviation.get_unexplained_result()) == 1;
}

// Returns true if `variant_result` only moves integers towards zero, and accounts for most of the observed error. The
// specification permits that, but unlike a choice at a tie it loses half a step on average.
bool is_truncated_result(const Deviation& deviation, const Tensor& variant_result) {
  const Tensor growth = apply(UnaryOp::abs, as_floats(deviation.align_to_observed(variant_result))) -
                        apply(UnaryOp::abs, as_floats(deviation.expected));
  return get_max_element(growth) <= 0 &&
         std::pow(deviation.compute_residual(variant_result).rms / deviation.error.rms, 2) < kMajorityFraction;
}

// Returns a mask of the observed indices that some order of the tied values produces.
Tensor find_tied_indices(const DeviationSet& set, const Deviation& deviation) {
  const std::vector<int64_t> expected = to_ints(deviation.expected);
  std::vector<int64_t> observed = to_ints(deviation.get_unexplained_result());
  std::vector<int64_t> alternative_indices = expected;
  for (uint64_t seed = 0; seed < kMaxTieOrderTrialCount && observed != expected; ++seed) {
    const Tensor perturbed_tensor =
        SimulationRun(set.observed_graph, {deviation.value}, {.tie_break_seed = seed}).next();
    if (!deviation.align_to_observed(perturbed_tensor)) break;
    for (size_t index = 0; const int64_t perturbed_index : to_ints(perturbed_tensor)) {
      if (alternative_indices[index] == expected[index]) alternative_indices[index] = perturbed_index;
      // The trials cannot enumerate all indices of a tie among three or more values.
      const bool is_multiway_tie = perturbed_index != expected[index] && perturbed_index != alternative_indices[index];
      if (perturbed_index == observed[index] || is_multiway_tie) observed[index] = expected[index];
      ++index;
    }
  }
  return apply(BinaryOp::equal, Tensor::from_ints(observed, deviation.expected.shape()), deviation.expected);
}

}  // namespace

// No specification defines the maximum, the order or the cast of NaN. An element depends on a NaN if it changes when a
// number replaces the NaN. The extremes expose comparisons, and 0.5 is in the domain of the other functions.
// The same test finds the elements that depend on an unspecified element, such as a padded row of an attention.
void explain_nan_operands(DeviationSet& set) {
  const std::vector<Deviation*> selection = set.select_unexplained([&](const Deviation& deviation) {
    return deviation.error.max > deviation.bound.max &&
           (set.count_nodes_with(deviation, kHasUnspecifiedElements) > 0 || has_nan_operand(set, deviation));
  });
  if (selection.empty()) return;
  constexpr double kMaxValue = std::numeric_limits<float>::max();
  for (const double replacement : {0.5, kMaxValue, -kMaxValue}) {
    SimulationRun run =
        set.start_run(selection, {.precision = {.unspecified_value = replacement}, .nan_replacement = replacement});
    for (Deviation* deviation : selection) {
      const Tensor computed_tensor = run.next();
      if (!computed_tensor || deviation->is_explained) continue;
      if (!deviation->has_expected_shape()) {
        const bool does_shape_depend_on_nan = computed_tensor.count() != deviation->expected.count() &&
                                              computed_tensor.rank() == deviation->observed.rank();
        if (does_shape_depend_on_nan) deviation->explain_tensor(Anomaly::Kind::implementation_defined);
      } else if (const Tensor aligned_tensor = deviation->align_to_observed(computed_tensor)) {
        deviation->explain_elements(find_changed_elements(deviation->expected, aligned_tensor));
      }
    }
  }
  for (Deviation* deviation : selection) {
    if (!deviation->corrected) continue;
    deviation->has_bias = detect_bias(set, *deviation);
    if (compute_distance(deviation->observed, deviation->corrected).max > deviation->bound.max)
      deviation->reported_kind = Anomaly::Kind::implementation_defined;
  }
}

// With an infinite scale, as after calibration on a mask, a quantiser or dequantiser can compute NaN,
// depending on its formula. Without rounding, every element that depends on it is NaN or infinite.
void explain_undefined_levels(DeviationSet& set) {
  const auto has_infinite_scale = [&](const Deviation& deviation) {
    if (!deviation.has_expected_shape()) return false;
    const auto is_infinite_literal = [&](ValueId id) {
      const Tensor constant = id == kNoValue ? Tensor() : set.graph.values[id].constant;
      return constant.count() <= kMaxLiteralElementCount && contains_infinity(constant);
    };
    return std::ranges::any_of(deviation.region, [&](NodeId id) {
      const Node& node = set.graph.nodes[id];
      return node.has_trait(kQuantises | kDequantises) && std::ranges::any_of(node.inputs, is_infinite_literal);
    });
  };
  set.simulate({.quantiser_precision = {}}, has_infinite_scale,
               [&](Deviation& deviation, const Tensor& computed_tensor) {
                 const Tensor aligned_tensor = deviation.align_to_observed(computed_tensor);
                 if (!contains_nan(aligned_tensor) && !contains_infinity(aligned_tensor)) return;
                 deviation.explain_elements(apply(UnaryOp::is_nan, aligned_tensor * 0.0));
                 deviation.has_bias = detect_bias(set, deviation);
                 deviation.reported_kind = Anomaly::Kind::implementation_defined;
               });
}

void explain_element_order(DeviationSet& set) {
  const auto sort_elements = [](const Tensor& tensor) {
    std::vector<double> values = to_floats(tensor);
    std::ranges::sort(values, [](double a, double b) { return std::is_lt(std::strong_order(a, b)); });
    return values;
  };
  for (Deviation* deviation : set.select_unexplained(&Deviation::has_expected_shape)) {
    if (set.get_last_node(*deviation).has_trait(kUnorderedOutput) &&
        sort_elements(deviation->expected) == sort_elements(deviation->observed))
      deviation->explain_tensor(Anomaly::Kind::implementation_defined);
  }
}

// Where a specification is ambiguous, or changed without a new version, a runtime may implement any variant.
void explain_spec_variants(DeviationSet& set) {
  const auto has_spec_variants = [&](const Deviation& deviation) {
    return set.count_nodes_with(deviation, kHasSpecVariants) > 0;
  };
  for (int spec_variant = 1; spec_variant < PrecisionConfig::kSpecVariantCount; ++spec_variant) {
    const PrecisionConfig precision{.mode = PrecisionConfig::Mode::declared, .spec_variant = spec_variant};
    set.simulate({precision, precision}, has_spec_variants, [&](Deviation& deviation, const Tensor& computed_tensor) {
      const bool is_integer_rounding = differs_only_by_integer_rounding(set, deviation, computed_tensor);
      if (is_integer_rounding && is_truncated_result(deviation, computed_tensor)) {
        deviation.format = NarrowFormat::truncated_integers;
        deviation.explain_tensor(Anomaly::Kind::narrower_format);
      } else if (is_integer_rounding || deviation.is_reproduced_by(computed_tensor)) {
        deviation.explain_tensor(Anomaly::Kind::implementation_defined);
        // The variants of an operator with a packed weight are the ways to quantise its activations.
        if (!set.get_last_node(deviation).has_trait(kPackedWeight)) return;
        deviation.format = NarrowFormat::int8_activations;
        deviation.reported_kind = Anomaly::Kind::narrower_format;
      }
    });
  }
}

// Among equal values, a sort or maximum may return any index.
void explain_tied_indices(DeviationSet& set) {
  for (Deviation* deviation : set.select_unexplained(&Deviation::has_expected_shape)) {
    const Node& node = set.get_last_node(*deviation);
    if (is_float(deviation->observed.type()) || node.outputs.size() < 2 || node.has_trait(kQuantises)) continue;
    deviation->explain_elements(find_tied_indices(set, *deviation));
    if (deviation->is_explained) deviation->explain_tensor(Anomaly::Kind::implementation_defined);
  }
}

}  // namespace tensorblame
