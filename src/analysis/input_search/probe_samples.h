#pragma once

#include <optional>
#include <vector>

#include "analysis/input_search/probes.h"

// Creates the samples that the search runs.
namespace tensorblame::input_search {

// Returns `base` with the inputs that `probe` changes, or unchanged if a model cannot take the new values.
Sample apply_probe(const InputDomain& domain, const Sample& base, const Probe& probe);

// Returns true if both models declare a dynamic axis of some input, and the user has not chosen the sizes.
bool has_variable_sizes(const InputDomain& domain);

// Returns the sizes over 1 of the dynamic axes in the first sample, and their products within one input.
IntegerSet list_dynamic_sizes(const InputDomain& domain);

// Returns the size of the longest dynamic axis of `sample` that is not a batch axis, or 0 if there is none.
int64_t get_variable_length(const InputDomain& domain, const Sample& sample);

// Returns the element count of the inputs in `sample` relative to the first sample.
double compute_size_ratio(const InputDomain& domain, const Sample& sample);

// Returns generated inputs with a batch size of 1, in which the dynamic axes have the permitted size closest to
// `length`. Returns nullopt if there is no such axis, or the sample is too large.
std::optional<Sample> create_sample_of_length(const InputDomain& domain, int64_t length);

// Likewise, with another batch size than the first sample, and other lengths if `changes_lengths`.
std::optional<Sample> create_resized_sample(const InputDomain& domain, bool changes_lengths);

}  // namespace tensorblame::input_search
