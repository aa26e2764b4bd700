#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Report data that is used only for visualisation. No verdict depends on it.
namespace tensorblame {

// One activation of the candidate. Errors are relative to its exact value with all upstream faults repaired, and are
// estimated from a sample of its elements. An error that was not measured is `nullopt`.
struct ProfilePoint {
  std::string node;
  std::string op_type;
  std::string scope;
  std::string dtype;
  std::vector<int64_t> shape;
  std::optional<double> error;      // observed if available, otherwise simulated in the declared types
  std::optional<double> inherited;  // the largest `error` among the node's inputs
  std::optional<double> caused;     // by this node, given exact inputs
  std::optional<double> floor;      // the expected rounding error accumulated up to this node
  std::optional<double> largest;    // magnitude, before rounding
};

// The spatial distribution of a tensor's error. Each axis of size > 1 is divided into equal bins. One character encodes
// each bin's maximum absolute difference: a digit, in ninths of `largest`, or '!' for a non-finite difference.
struct ErrorMap {
  std::vector<int64_t> shape;
  double largest = 0;
  std::vector<std::string> axes;  // for each axis of size > 1, one character per bin
  std::vector<std::string> rows;  // 2-D map over the last two such axes; empty if there is only one
};

struct NearbyNode {
  std::string name;
  std::string op_type;
  std::vector<std::string> attributes;  // short attributes only, such as "axis=-1"
  std::vector<std::string> inputs;      // the producer node's name, or the value's name if it has no producer
  bool is_blamed = false;
  std::string partner;                 // for a candidate node: the reference node with the same result, if any
  bool differs = false;                // from `partner`, even given exact inputs
  std::vector<std::string> constants;  // the constant operands, such as "eps = 1e-05" or "weight [64, 32]"
};

// The nodes around a finding, in dataflow order.
struct Neighbourhood {
  std::vector<NearbyNode> reference;
  std::vector<NearbyNode> candidate;
};

}  // namespace tensorblame
