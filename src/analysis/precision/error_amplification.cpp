#include "analysis/precision/error_amplification.h"

#include <algorithm>
#include <set>

#include "analysis/precision/diagnostics.h"
#include "numerics/error_model.h"
#include "numerics/precision_limits.h"
#include "numerics/relative_error.h"
#include "numerics/sample_sizes.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_sample.h"

namespace tensorblame {
namespace {

struct ErrorIncrease {
  NodeId node = kNoNode;
  double input_error = 0;  // the maximum of the inputs' relative errors and the node's own rounding error
  double output_error = 0;
  double inherited_error = 0;  // `input_error` without the node's own rounding error
};

std::vector<TensorSample> sample_all_tensors(const ModelInstance& instance, const PrecisionConfig& precision,
                                             const KnownValues& overrides) {
  std::vector<TensorSample> samples(instance.graph.values.size());
  const auto on_node_finished = [&](NodeId id, std::span<const Value> outputs, const NodeLog&) {
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (outputs[index].tensor)
        samples[instance.graph.nodes[id].outputs[index]] =
            TensorSample(outputs[index].tensor, kAmplificationSampleSize);
    }
  };
  instance.run("tracing the error", {instance.create_policy(precision), on_node_finished}, overrides);
  return samples;
}

// Returns the error increase of each node, in descending order.
std::vector<ErrorIncrease> find_error_increases(const ModelInstance& instance, const ConstantPairs& constants) {
  const std::vector<TensorSample> exact = sample_all_tensors(instance, {}, constants.matched_values);
  const std::vector<TensorSample> declared_samples =
      sample_all_tensors(instance, {.mode = PrecisionConfig::Mode::declared}, {});
  std::vector<ErrorIncrease> increases;
  for (NodeId id = 0; id < std::ssize(instance.graph.nodes); ++id) {
    const Node& node = instance.graph.nodes[id];
    ErrorIncrease increase{.node = id, .input_error = get_unit_roundoff(DType::f32)};
    for (const ValueId input : node.inputs) {
      if (input != kNoValue)
        increase.input_error =
            std::max(increase.input_error, compute_clamped_error(exact[input], declared_samples[input]));
    }
    increase.inherited_error = increase.input_error;
    for (const ValueId output : node.outputs) {
      if (output == kNoValue) continue;
      increase.output_error =
          std::max(increase.output_error, compute_clamped_error(exact[output], declared_samples[output]));
      increase.input_error = std::max(increase.input_error, get_unit_roundoff(declared_samples[output].type) / 2);
    }
    increases.push_back(increase);
  }
  std::ranges::stable_sort(increases, std::greater<>(),
                           [](const ErrorIncrease& increase) { return increase.output_error - increase.input_error; });
  return increases;
}

// Returns the nodes of `increases` and the nearby ancestors whose rounding error they amplify.
std::set<NodeId> collect_with_ancestors(const Graph& graph, const std::vector<ErrorIncrease>& increases) {
  std::set<NodeId> node_ids;
  for (const ErrorIncrease& increase : increases) node_ids.insert(increase.node);
  for (int depth = 0; depth < kMaxAmplificationAncestorDepth; ++depth) {
    for (const NodeId id : std::set(node_ids)) {
      if (depth > 0 && graph.nodes[id].has_trait(kContraction)) continue;
      for (const ValueId input : graph.nodes[id].inputs) {
        if (input != kNoValue && graph.values[input].producer != kNoNode) node_ids.insert(graph.values[input].producer);
      }
    }
  }
  return node_ids;
}

double measure_error_with_exact_nodes(const ModelInstance& instance, const ConstantPairs& constants,
                                      const Outputs& exact, const std::set<NodeId>& nodes) {
  const KnownValues reference_constants = constants.get_matched_values_except([&](ValueId weight) {
    return std::ranges::none_of(instance.graph.values[weight].consumers, [&](NodeId id) { return nodes.contains(id); });
  });
  const PrecisionPolicy exact_policy = instance.create_policy({});
  const PrecisionPolicy declared_policy = instance.create_policy({.mode = PrecisionConfig::Mode::declared});
  const auto get_precision_config = [&](NodeId id) {
    return nodes.contains(id) ? exact_policy(id) : declared_policy(id);
  };
  return get_max_error(compute_output_errors(
      exact, instance.run("testing for cancellation", {get_precision_config}, reference_constants)));
}

}  // namespace

Amplification find_amplification(const ModelInstance& instance, const ConstantPairs& constants, const Outputs& exact,
                                 double error) {
  const Graph& graph = instance.graph;
  const std::vector<ErrorIncrease> increases = find_error_increases(instance, constants);
  Amplification result{.finding = {.cause = Cause::precision, .damage = error}};
  Finding& finding = result.finding;
  const auto set_location = [&](const ErrorIncrease& increase) {
    finding.op_type = graph.nodes[increase.node].op_type;
    finding.place = get_location(graph.nodes[increase.node]);
    finding.diagnostics.evidence = {diagnostics::kErrorIncrease(increase.input_error, increase.output_error)};
  };

  const auto is_amplifying = [&](const ErrorIncrease& increase) {
    return is_amplified_error(increase.input_error, increase.output_error, error) &&
           !graph.nodes[increase.node].has_trait(kQuantises);
  };
  std::set<std::string_view> tested_op_types;
  for (const ErrorIncrease& representative : increases) {
    if (!is_amplifying(representative) || tested_op_types.size() == kMaxAmplifyingOpTypes ||
        !tested_op_types.insert(graph.nodes[representative.node].op_type).second)
      continue;
    std::vector<ErrorIncrease> group;
    std::ranges::copy_if(increases, std::back_inserter(group), [&](const ErrorIncrease& increase) {
      return is_amplifying(increase) && graph.nodes[increase.node].op_type == graph.nodes[representative.node].op_type;
    });
    std::ranges::sort(group, {}, &ErrorIncrease::node);
    const double residual_error =
        measure_error_with_exact_nodes(instance, constants, exact, collect_with_ancestors(graph, group));
    if (!(residual_error < std::min(error, 1.0) / kMinErrorReduction)) continue;
    set_location(group.front());
    finding.diagnostics.summary = {graph.nodes[representative.node].has_trait(kDiscontinuous)
                                       ? diagnostics::kNearTie()
                                       : diagnostics::kErrorAmplification()};
    finding.diagnostics.evidence.push_back(diagnostics::kErrorInHigherPrecision(residual_error));
    for (const ErrorIncrease& increase : std::span(group).subspan(1))
      finding.repeats.push_back(get_location(graph.nodes[increase.node]));
    result.is_confirmed = true;
    return result;
  }
  finding.diagnostics.summary = {diagnostics::kDistributedRoundingError()};
  if (increases.empty()) return result;
  // A node's own rounding counts here: it is all of the damage if integers pass through a narrow float.
  const ErrorIncrease largest = std::ranges::max(
      increases, {}, [](const ErrorIncrease& increase) { return increase.output_error - increase.inherited_error; });
  set_location({largest.node, largest.inherited_error, largest.output_error});
  return result;
}

}  // namespace tensorblame
