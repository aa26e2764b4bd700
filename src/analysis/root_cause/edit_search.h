#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analysis/activation_matching/backward_slice.h"
#include "analysis/root_cause/parameter.h"
#include "kernels/distance.h"

namespace tensorblame {

// Two backward slices whose results should be equal but differ.
struct SubgraphMismatch {
  BackwardSlice reference;
  BackwardSlice candidate;
  LayoutTransform layout;  // from the reference's result to the candidate's
  double noise = 0;
  std::vector<bool> reference_operands;  // for each value: true for a slice input that is not an activation
  std::vector<bool> candidate_operands;
  std::map<ValueId, std::vector<LevelEncoding>> operand_encodings;  // of the candidate slice's quantised constants
  bool may_have_extra_node = true;
};

// A single change that makes the two results agree. Node and value ids refer to the slices.
struct GraphEdit {
  enum class Kind : uint8_t {
    attribute,        // an attribute of `node` differs
    operator_type,    // `node` should have the operator type of `reference_node`
    operand,          // input `input_index` of `node` should be `expected`
    swapped_inputs,   // inputs `input_index` and `input_index + 1` of `node` are swapped
    missing_node,     // the candidate lacks `reference_node`
    missing_operand,  // the candidate lacks input `input_index` of `reference_node`
    extra_node,       // `node` should be removed
    extra_operand,    // the reference lacks input `input_index` of `node`
    parameters,       // see `parameter_edit`
    permuted_input,   // input `input_index` of `node` should have its non-unit axes in the order `axes`
  };
  struct AttributeChange {
    std::string name;
    std::optional<std::string> candidate_value;  // nullopt if the attribute is not set
    std::optional<std::string> reference_value;
  };

  Kind kind;
  NodeId node = kNoNode;
  NodeId reference_node = kNoNode;
  std::vector<AttributeChange> attributes;  // empty if only the operator's version differs
  int input_index = 0;
  Tensor expected;
  ValueId reference_operand = kNoValue;     // source of `expected`
  const LevelEncoding* encoding = nullptr;  // set if `expected` holds the real values of a quantised operand
  ParameterEdit parameter_edit;
  Shape axes;
  std::vector<Attribute> corrected_attributes;  // all those of `node` after an edit of kind `attribute`
};

// Returns true if an edit that reduces the RMS error from `initial_error` to `error` corrects a mismatch with `noise`.
bool is_error_removed(double initial_error, const Distance& error, double noise);

// Tries edits derived from the differences between the slices, and returns the first that makes their results agree.
// The edits in `history` are tried first.
std::optional<GraphEdit> find_edit(const SubgraphMismatch& subgraphs, ParameterSearchHistory& history);

// Searches for parameter values that neither slice contains. This is more expensive than `find_edit`.
std::optional<GraphEdit> find_fitted_edit(const SubgraphMismatch& subgraphs, ParameterSearchHistory& history);

}  // namespace tensorblame
