#pragma once

#include <optional>
#include <span>
#include <vector>

#include "analysis/core/model_instance.h"
#include "analysis/core/reproducer.h"
#include "analysis/runtime_verification/node_verifier.h"
#include "graph/dependence.h"
#include "graph/runtime.h"
#include "graph/subgraph.h"

namespace tensorblame {

// The type and shape of each value, if the simulation computed it.
using TensorTypeTable = std::vector<std::optional<TensorType>>;

void record_tensor_types(const Node& node, std::span<const Value> outputs, TensorTypeTable& tensor_types);

// Converts `observed` to the element type of `tensor_type`, and to its shape if only axes of size 1 differ.
Tensor convert_to_tensor_type(const Tensor& observed, const std::optional<TensorType>& tensor_type);

// Like `convert_to_tensor_type`, but keeps a shape that is not equivalent, so that verification reports it.
Tensor convert_runtime_output(const Tensor& observed, const std::optional<TensorType>& tensor_type);

// An extracted subgraph with values for its inputs.
struct BoundSubgraph {
  ExtractedSubgraph subgraph;
  std::vector<NodeId> nodes;  // ids in the full graph, in subgraph order
  std::vector<Tensor> inputs;
};

// Extracts subgraphs from a model and computes their input values.
class SubgraphExtractor {
 public:
  SubgraphExtractor(const ModelInstance& instance, const TensorTypeTable& tensor_types);

  const Graph& graph() const { return instance_.graph; }
  const TensorTypeTable& tensor_types() const { return tensor_types_; }
  // The nodes that the outputs require, excluding constant computations, which each subgraph includes on demand.
  const std::vector<NodeId>& nodes() const { return nodes_; }
  bool has_activation_input(NodeId id) const { return produces_activation(graph().nodes[id], categories_); }
  // Returns the outputs of `nodes` that are consumed by other nodes or are graph outputs.
  std::vector<ValueId> get_boundary_outputs(std::span<const NodeId> nodes) const;

  // Extracts `nodes`. Inputs come from `observed` if present, otherwise from a declared-mode run.
  BoundSubgraph extract_with_inputs(std::span<const NodeId> nodes, std::span<const ValueId> outputs,
                                    const Observations& observed) const;

 private:
  const ModelInstance& instance_;
  const TensorTypeTable& tensor_types_;
  std::vector<ValueCategory> categories_;
  std::vector<NodeId> nodes_;
};

// `expected` and `observed` are values of the output that exhibits `finding`. Either may be empty.
Reproducer create_reproducer(const Finding& finding, const BoundSubgraph& bound_subgraph, const Tensor& expected,
                             const Tensor& observed);

}  // namespace tensorblame
