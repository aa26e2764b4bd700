#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"

namespace tensorblame {

// Builds one graph from several calls of other graphs. The calls share constants and the values that depend only on
// constants, so each weight is stored, matched and decoded once.
class GraphComposer {
 public:
  // The result has the format and the source of `primary_model`.
  explicit GraphComposer(const Graph& primary_model);

  Graph& graph() { return graph_; }

  // Adds an input that takes only `example`.
  ValueId add_fixed_input(const std::string& name, DType type, const Tensor& example);
  ValueId add_constant(const std::string& name, const Tensor& tensor);

  // Copies the nodes of `model`, which must outlive this object, under their names in `step`. `arguments` maps each
  // input of `model`, and optionally constants, to values of the result. Returns the copy of each value of `model`.
  std::vector<ValueId> add_call(const Graph& model, const std::map<ValueId, ValueId>& arguments, int64_t step);

 private:
  ValueId copy_constant(const Graph& model, ValueId id);
  void add_metadata(const Graph& model);

  Graph graph_;
  std::unordered_set<std::string> value_names_;
  std::unordered_set<std::string> node_names_;
  // By buffer, offset and name. The two branches of one file have the same constants.
  std::map<std::tuple<const Buffer*, int64_t, std::string>, ValueId> constants_;
  // For each model, the copies of the values that are equal in all calls, and otherwise kNoValue.
  std::map<const Graph*, std::vector<ValueId>> shared_values_;
};

}  // namespace tensorblame
