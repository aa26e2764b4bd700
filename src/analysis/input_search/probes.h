#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "analysis/input_search/input_ranges.h"
#include "analysis/input_search/literals.h"
#include "analysis/inputs/inputs.h"
#include "analysis/inputs/slots.h"

// A probe is one way to change the values of a sample. On whole models, it stays within the domain that each input's
// role implies.
namespace tensorblame::input_search {

enum class ProbeKind : uint8_t {
  typical,
  large,      // any model overflows on a large enough input, so only finite results are compared
  near_zero,  // where an epsilon matters
  ties,       // where the direction of rounding, and the strictness of a comparison, matter
  nonfinite,  // no model input; it only shows whether a region handles NaN
  right_padding,
  left_padding,
  empty_sequence,  // has no real position, so only NaN and infinity count
  integers,
  sizes,
};

using TensorTransform = std::function<Tensor(const Tensor&)>;

struct Probe {
  ProbeKind kind = ProbeKind::typical;
  std::string description;                             // a noun phrase, which identifies the probe
  TensorTransform transform_activation;                // of standard normal values, in isolated tests; may be empty
  std::map<size_t, TensorTransform> transform_inputs;  // by slot
  double severity = 0;            // the logarithm of the factor by which magnitudes change, without its sign
  bool is_isolated_only = false;  // no valid model input has such values
};

// The inputs of both models.
struct InputDomain {
  inputs::GraphSpan models;
  const InputRequest& request;
  std::vector<inputs::InputSlot> slots;
  const Sample& first_sample;
  std::vector<InputRange> ranges;  // by slot

  // Returns the value of slot `slot_index` in `sample`, in the slot's layout.
  const Tensor& get_input(const Sample& sample, size_t slot_index) const;
  // Returns true if both models have the input, and accept other values for it.
  bool is_variable(size_t slot_index) const;
  // Returns true if a model is valid only for one value of an input.
  bool has_fixed_input() const;
};

// Returns the probes of floating-point values, the most general first.
std::vector<Probe> list_float_probes(const InputDomain& domain);

// Returns `probe` for a run of the whole models. An isolated test also uses floats that may be invalid as model inputs,
// since its failure is at most a note.
Probe restrict_to_valid_inputs(const InputDomain& domain, Probe probe);

// Returns the probes of masks: padding on the right, padding on the left and an empty sequence; or none.
std::vector<Probe> list_padding_probes(const InputDomain& domain);

// Returns probes that give the integer inputs among `slot_indices` each of `values` that is valid for them.
std::vector<Probe> list_value_probes(const InputDomain& domain, const std::set<size_t>& slot_indices,
                                     const IntegerSet& values);

// Returns probes of the integer inputs among `slot_indices` around each of `literals`, and at the ends of their domain.
std::vector<Probe> list_integer_probes(const InputDomain& domain, const std::set<size_t>& slot_indices,
                                       const IntegerSet& literals);

// Returns probes that replace the token ids of `base`: with special tokens, with `outlier_tokens`, and at random.
std::vector<Probe> list_token_probes(const InputDomain& domain, const Sample& base, const IntegerSet& outlier_tokens);

}  // namespace tensorblame::input_search
