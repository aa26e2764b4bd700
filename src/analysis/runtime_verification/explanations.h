#pragma once

#include "analysis/runtime_verification/deviation.h"

// The reasons for which a correct kernel may differ from the exact result. Each function removes the error that it
// explains, from single elements or from a whole tensor, and never restores an error that another has removed.
namespace tensorblame {

// unspecified_results.cpp: results that the specification leaves to the implementation.
void explain_nan_operands(DeviationSet& set);
void explain_undefined_levels(DeviationSet& set);
void explain_element_order(DeviationSet& set);
void explain_spec_variants(DeviationSet& set);
void explain_tied_indices(DeviationSet& set);

// quantiser_ties.cpp: near a tie, a quantiser may select either level.
// Returns the quantiser whose levels the observed tensor shows element by element, or kNoNode if there is none or if
// the ties of another quantiser can reach it.
NodeId find_observed_quantiser(const DeviationSet& set, const Deviation& deviation);
void explain_observed_ties(DeviationSet& set);
void explain_propagated_ties(DeviationSet& set);

// kernel_variants.cpp: operators whose variants state the integer arithmetic of each correct kernel, such as a
// rescaling that rounds twice, or an activation that is quantised although the graph declares floats.
void explain_kernel_variants(DeviationSet& set);

// rounding_noise.cpp: the measured effect of rounding, and of the declared formats' range.
void explain_operand_rounding(DeviationSet& set);
void explain_amplified_noise(DeviationSet& set);
void explain_discontinuities(DeviationSet& set);
void explain_declared_range(DeviationSet& set);

// narrow_formats.cpp: arithmetic that is narrower than the graph declares.
void explain_quantised_operands(DeviationSet& set);
void explain_narrow_floats(DeviationSet& set);

// approximations.cpp: fast approximations and naive summation.
void explain_approximations(DeviationSet& set);

// systematic_errors.cpp: rounding is unbiased, so a bias needs its own explanation, however small the error is.
bool detect_bias(const DeviationSet& set, const Deviation& deviation);
void explain_bias(DeviationSet& set);

}  // namespace tensorblame
