#include "analysis/mixed_precision/subgraphs.h"

#include <memory>
#include <utility>

#include "kernels/convert.h"
#include "support/vector_utils.h"

namespace tensorblame::repair {
namespace {

// Converts `body` to `type`. Subgraph types are not profiled, so float32 results are converted at run time.
Graph lower_subgraph_body(Graph body, DType type, const TypeRules& rules) {
  std::vector<bool> is_type_fixed(body.values.size());
  for (const Node& node : body.nodes) {
    for (size_t port_index = 0; port_index < node.inputs.size() && rules.is_fixed_input; ++port_index) {
      if (node.inputs[port_index] != kNoValue && rules.is_fixed_input(node, port_index))
        is_type_fixed[node.inputs[port_index]] = true;
    }
  }
  for (size_t id = 0; id < is_type_fixed.size(); ++id) {
    Tensor& constant = body.values[id].constant;
    if (!constant || constant.type() != DType::f32 || is_type_fixed[id]) continue;
    constant = encode_tensor(round_to(constant, type, {.saturate = rules.saturates_constants}), type);
  }
  std::vector<Node> conversion_nodes;
  for (Node& node : body.nodes) {
    lower_subgraphs(node, type, rules);
    for (ValueId& output : node.outputs) {
      if (output == kNoValue || is_type_fixed[output]) continue;
      conversion_nodes.push_back(make_lowering_node(type));
      conversion_nodes.back().outputs = {output};
      output = body.add_value({});
      conversion_nodes.back().inputs = {output};
    }
  }
  append(body.nodes, std::move(conversion_nodes));
  body.link_nodes();
  return body;
}

}  // namespace

void lower_subgraphs(Node& node, DType type, const TypeRules& rules) {
  for (Attribute& attribute : node.attributes) {
    if (auto* body = std::get_if<std::shared_ptr<const Graph>>(&attribute.value)) {
      *body = std::make_shared<Graph>(lower_subgraph_body(**body, type, rules));
    }
  }
}

}  // namespace tensorblame::repair
