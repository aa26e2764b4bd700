#pragma once

#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.h"

// The parameters of a backward slice that a search may vary. Node ids refer to the slice.
namespace tensorblame {

enum class Side : uint8_t { reference, candidate };

// Sets the attribute `value.name` of `node` or, if `input_index` is not negative, that input to the tensor in `value`.
struct Assignment {
  NodeId node = kNoNode;
  int input_index = -1;
  Attribute value;
};

using ParameterValue = std::variant<int64_t, double, std::string, Shape>;

// An attribute, or a literal: a small operand that is not an activation.
struct Parameter {
  std::string attribute;
  int input_index = -1;  // of a literal
  ParameterValue value;
  // The nodes that change together. One setting often reaches several, such as the rotations of queries and keys.
  std::vector<NodeId> nodes;
  std::function<std::vector<Assignment>(const ParameterValue&)> make_assignments;

  bool is_literal() const { return input_index >= 0; }
  bool is_equivalent(const Parameter& other) const {
    return attribute == other.attribute && input_index == other.input_index && value == other.value;
  }
};

struct ParameterChange {
  Parameter parameter;
  ParameterValue value;
  NodeId source_node = kNoNode;  // the node of the other slice that has `value`, if it is a real number
};

// Changes to the slice of `side` that make the results agree.
struct ParameterEdit {
  Side side = Side::candidate;
  std::vector<ParameterChange> changes;
  // If `side` is the reference: the first candidate node that computes one of the changed tensors, if there is one.
  NodeId candidate_node = kNoNode;
};

// The results of earlier searches in the same pair of graphs. A fault usually repeats in every layer.
struct ParameterSearchHistory {
  std::vector<ParameterEdit> edits;
  // By the side that was varied, and the operator types of both slices.
  std::map<std::pair<Side, std::string>, int> failure_counts;
};

}  // namespace tensorblame
