#include "analysis/triage/fused_kernels.h"

#include <algorithm>
#include <optional>

#include "analysis/core/model_instance.h"
#include "analysis/triage/node_kinds.h"
#include "graph/dependence.h"
#include "numerics/error_model.h"
#include "numerics/relative_error.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// Ignores the nodes that only change a layout or a type.
std::optional<size_t> find_only_kernel(const Graph& graph) {
  const std::vector<ValueCategory> categories = categorise_values(graph);
  const auto is_kernel = [&](const Node& node) {
    return !node.has_trait(kDataMovement | kAlias) && produces_activation(node, categories);
  };
  if (std::ranges::count_if(graph.nodes, is_kernel) != 1) return std::nullopt;
  return std::ranges::find_if(graph.nodes, is_kernel) - graph.nodes.begin();
}

std::optional<NodeKind> find_fused_kernel(Runtime& runtime, const Reproducer& reproducer) try {
  runtime.request_compilation_info();
  const std::shared_ptr<const Graph> optimised_graph =
      runtime.run_subgraph(reproducer.model, reproducer.inputs).compilation_info.optimised_graph;
  if (!optimised_graph || optimised_graph->outputs.size() != reproducer.expected.size()) return std::nullopt;
  const std::optional<size_t> kernel_index = find_only_kernel(*optimised_graph);
  if (!kernel_index) return std::nullopt;
  const Outputs outputs = create_instance(*optimised_graph, reproducer.inputs, {}).run("", {make_declared_policy()});
  if (!(kMinErrorReduction * get_max_error(compute_output_errors(reproducer.expected, outputs)) <
        get_max_error(compute_output_errors(reproducer.expected, reproducer.observed))))
    return std::nullopt;
  return compute_node_kinds(*optimised_graph, reproducer.inputs)[*kernel_index];
} catch (const Error&) {
  return std::nullopt;  // the optimised graph cannot be read or run
}

}  // namespace

std::map<std::string, NodeKind> find_fused_kernels(Runtime& runtime, std::span<const Reproducer> reproducers) {
  std::map<std::string, NodeKind> kernels;
  for (const Reproducer& reproducer : reproducers) {
    if (reproducer.runner != Reproducer::Runner::runtime || reproducer.model.nodes.size() < 2 ||
        reproducer.observed.empty() || reproducer.observed.size() != reproducer.expected.size())
      continue;
    if (std::optional<NodeKind> kind = find_fused_kernel(runtime, reproducer))
      kernels.emplace(reproducer.node, *std::move(kind));
  }
  return kernels;
}

}  // namespace tensorblame
