#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "executor/executor.h"
#include "kernels/convert.h"
#include "support/error_context.h"
#include "tensorblame/error.h"
#include "test_graph.h"

namespace tensorblame {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<std::string> get_node_names(const Graph& graph) {
  std::vector<std::string> names;
  names.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) names.push_back(node.name);
  return names;
}

Graph link_graph(Graph graph) {
  graph.link_nodes();
  return graph;
}

KnownValues make_unit_input(const Graph& graph) { return {{graph.inputs.front(), Tensor::scalar(1)}}; }

TEST(TensorMatch, SortsTopologicallyAndPreservesValidOrder) {
  const Graph graph = link_graph(build_test_graph(
      {{"c", &kSum, {"a", "a"}}, {"z", &kIncrement, {"x"}}, {"a", &kIncrement, {"x"}}, {"d", &kSum, {"z", "x"}}},
      {"c"}));
  EXPECT_THAT(get_node_names(graph), ElementsAre("z", "a", "c", "d"));
  EXPECT_EQ(graph.values[graph.find_value("a")].producer, 1);
  EXPECT_THAT(graph.values[graph.find_value("a")].consumers, ElementsAre(2));
  EXPECT_THAT(graph.values[graph.find_value("x")].consumers, ElementsAre(0, 1, 3));
}

TEST(TensorMatch, RejectsInvalidGraphs) {
  const struct {
    std::vector<NodeSpec> nodes;
    std::string message;
  } cases[] = {
      {{{"y", &kIncrement, {"b"}}, {"b", &kIncrement, {"y"}}}, "cycle"},
      {{{"y", &kIncrement, {"y"}}}, "cycle"},
      {{{"y", &kIncrement, {"undefined"}}}, R"(test_graph: Increment "y": reads "undefined", which nothing produces)"},
      {{{"y", &kIncrement, {"x"}}, {"y", &kIncrement, {"x"}}}, "already has a value"},
      {{{"x", &kIncrement, {"x"}}}, "already has a value"},
      {{{"a", &kIncrement, {"x"}}}, R"(nothing produces the output "y")"},
  };
  for (const auto& test_case : cases) {
    EXPECT_THAT([&] { link_graph(build_test_graph(test_case.nodes, {"y"})); },
                ThrowsMessage<Error>(HasSubstr(test_case.message)));
  }
}

TEST(GraphExecution, ReleasesValueAfterLastConsumer) {
  const Graph graph = link_graph(build_test_graph({{"a", &kIncrement, {"x"}},
                                                   {"b", &kIncrement, {"a"}},
                                                   {"c", &kIncrement, {"b"}},
                                                   {"d", &kSum, {"a", "c"}},
                                                   {"e", &kIncrement, {"d"}}},
                                                  {"e"}));
  std::vector<std::weak_ptr<Buffer>> results;
  std::string live_after_c;
  std::string live_after_e;
  const auto on_node_finished = [&](NodeId id, std::span<const Value> outputs, const NodeLog&) {
    results.push_back(outputs.front().tensor.buffer());
    std::string live_values;
    for (size_t index = 0; index < results.size(); ++index) {
      if (!results[index].expired()) live_values += graph.nodes[index].name;
    }
    if (graph.nodes[id].name == "c") live_after_c = live_values;
    live_after_e = live_values;
  };
  EXPECT_EQ(
      to_float(run_graph(graph, make_unit_input(graph), {make_exact_policy(graph), on_node_finished}).front().tensor),
      7);
  EXPECT_THAT(live_after_c, testing::StartsWith("a"));
  EXPECT_THAT(live_after_e, testing::AnyOf("de", "e"));  // a node's inputs may remain live until its hook runs
}

TEST(GraphExecution, SkipsUnrequestedAndKnownValues) {
  const Graph graph = link_graph(build_test_graph(
      {{"a", &kIncrement, {"x"}}, {"b", &kIncrement, {"a"}}, {"c", &kIncrement, {"b"}}, {"d", &kIncrement, {"c"}}},
      {"c"}));
  std::vector<std::string> executed_nodes;
  const auto on_node_finished = [&](NodeId id, std::span<const Value>, const NodeLog&) {
    executed_nodes.push_back(graph.nodes[id].name);
  };
  const KnownValues known_values = {{graph.find_value("a"), Tensor::scalar(10)}};
  EXPECT_EQ(to_float(run_graph(graph, known_values, {make_exact_policy(graph), on_node_finished}).front().tensor), 12);
  EXPECT_THAT(executed_nodes, ElementsAre("b", "c"));
}

constexpr Operator kScale = {"Scale", [](OperatorContext& context) {
                               context.ignore_attribute("note", "it is only a label");
                               context.set_output(context.input(0) * context.get_attribute("factor", 2.0));
                             }};

double run_scale_on_one(std::vector<Attribute> attributes) {
  const Graph graph = link_graph(build_test_graph({{"y", &kScale, {"x"}, std::move(attributes)}}, {"y"}));
  return to_float(run_graph(graph, make_unit_input(graph), {make_exact_policy(graph)}).front().tensor);
}

TEST(Attributes, AcceptsReadAndIgnoredAttributes) {
  EXPECT_EQ(run_scale_on_one({}), 2);
  EXPECT_EQ(run_scale_on_one({{"factor", 3.0}, {"note", std::string("any")}}), 3);
}

TEST(Attributes, UnreadAttributeThrowsUnsupported) {
  EXPECT_THAT(
      [] {
        run_scale_on_one({{"bias", 1.0}});
      },
      ThrowsMessage<Unsupported>(HasSubstr(R"(test_graph: Scale "y": the attribute "bias" is not supported)")));
}

TEST(Attributes, UnreadAttributeErrorHasNameAndContext) {
  try {
    run_scale_on_one({{"bias", 1.0}});
    FAIL() << "expected UnsupportedAttribute";
  } catch (const UnsupportedAttribute& error) {
    EXPECT_EQ(error.op_type(), "Scale");
    EXPECT_EQ(error.attribute_name(), "bias");
    EXPECT_EQ(get_error_reason(error), R"(the attribute "bias" is not supported)");
  }
}

TEST(Attributes, RejectsWrongAttributeType) {
  EXPECT_THAT([] { run_scale_on_one({{"factor", int64_t{3}}}); }, ThrowsMessage<Error>(HasSubstr("wrong type")));
}

}  // namespace
}  // namespace tensorblame
