#include "analysis/pipelines/layer_selection.h"

#include <gtest/gtest.h>

#include <map>
#include <string>

#include "../executor/test_graph.h"

namespace tensorblame {
namespace {

std::map<std::string, int> run_counts;

void run_counted_square(OperatorContext& context) {
  ++run_counts[context.get_attribute<std::string>("label")];
  context.set_output(context.input(0) * context.input(0) + 0.25);
}

constexpr Operator kCountedSquare = {"CountedSquare", run_counted_square};

ModelInstance create_layered_instance(const std::string& label) {
  std::vector<NodeSpec> nodes;
  nodes.reserve(4);
  for (int layer = 0; layer < 4; ++layer) {
    const std::string name = "layers." + std::to_string(layer);
    nodes.push_back({name, &kCountedSquare, {layer == 0 ? "x" : nodes.back().output}, {{"label", label + name}}});
  }
  Graph graph = build_test_graph(nodes, {"layers.3"});
  graph.values[graph.inputs.front()].type = DType::f64;
  graph.link_nodes();
  return create_instance(graph, {Tensor::scalar(0.125)}, {});
}

TEST(SelectLayers, RunsEachEarlierLayerOnce) {
  InstancePair instances{create_layered_instance("reference/"), create_layered_instance("candidate/")};
  DiffOptions options;
  options.layers = LayerRange{.first = 3};
  options.model_output_names = {"layers.3"};
  select_layers(instances, pair_constants(instances.reference.graph, instances.candidate.graph), options);
  EXPECT_EQ(instances.reference.inputs.back().first, instances.reference.graph.find_value("layers.2"));
  for (const char* label : {"reference/layers.0", "reference/layers.1", "reference/layers.2"})
    EXPECT_EQ(run_counts[label], 1) << label;
}

}  // namespace
}  // namespace tensorblame
