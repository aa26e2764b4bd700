#include "analysis/mixed_precision/weight_selection.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <span>

#include "analysis/core/verdict.h"
#include "analysis/pipelines/diagnostics.h"
#include "analysis/precision/layer_isolation.h"
#include "analysis/precision/precision.h"
#include "numerics/error_model.h"
#include "numerics/relative_error.h"
#include "numerics/search_limits.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

// Layers whose quantisation is measured in one run, and removed together.
struct WeightGroup {
  std::vector<QuantisedLayer> layers;
  int64_t element_count = 0;
  double error = 0;
};

// Layers of equal size have similar roles, so they are adjacent.
std::vector<WeightGroup> group_quantised_layers(const Graph& model, const ConstantPairs& constants) {
  const std::map<ValueId, Value> originals(constants.matched_values.begin(), constants.matched_values.end());
  const auto count_elements = [&](const QuantisedLayer& layer) {
    int64_t element_count = 0;
    for (const ValueId id : layer.weights) element_count += originals.at(id).tensor.count();
    return element_count;
  };
  std::vector<QuantisedLayer> layers = find_quantised_layers(model, constants);
  std::erase_if(layers, [](const QuantisedLayer& layer) { return layer.weights.empty(); });
  std::ranges::stable_sort(layers, {}, count_elements);
  const size_t max_group_size = (layers.size() + kMaxLayerRankingRunCount - 1) / kMaxLayerRankingRunCount;
  std::vector<WeightGroup> groups;
  for (const QuantisedLayer& layer : layers) {
    if (groups.empty() || groups.back().layers.size() == max_group_size ||
        count_elements(groups.back().layers.front()) != count_elements(layer))
      groups.emplace_back();
    groups.back().layers.push_back(layer);
    groups.back().element_count += count_elements(layer);
  }
  return groups;
}

std::vector<double> measure_restored_errors(const ModelInstance& instance, const ConstantPairs& constants,
                                            const Outputs& expected, std::span<const WeightGroup> restored_groups) {
  std::set<ValueId> quantised_weights(constants.lossy_weights.begin(), constants.lossy_weights.end());
  for (const WeightGroup& group : restored_groups) {
    for (const QuantisedLayer& layer : group.layers) {
      for (const ValueId id : layer.weights) quantised_weights.erase(id);
    }
  }
  return compute_output_errors(
      expected,
      instance.run("selecting weights", {instance.create_policy({.mode = PrecisionConfig::Mode::float32})},
                   constants.get_matched_values_except([&](ValueId id) { return quantised_weights.contains(id); })));
}

void add_weight_regions(const Graph& model, const WeightGroup& group, WeightSelection& selection) {
  for (const QuantisedLayer& layer : group.layers) {
    const Node& node = model.nodes[layer.node];
    HighPrecisionRegion region{.nodes = {{node.name, node.op_type, node.scope}}};
    for (const ValueId id : layer.weights) {
      selection.weight_names.push_back(model.values[id].name);
      region.diagnostics.reason.push_back(
          diagnostics::kWeightQuantisationCost(model.values[id].name, std::ssize(group.layers), group.error));
    }
    selection.report.regions.push_back(std::move(region));
  }
}

}  // namespace

WeightSelection select_unquantised_weights(const Graph& model, const FixOptions& options) {
  const Graph& reference = *options.reference;
  const Graph* const models[] = {&reference, &model};
  const Sample sample = create_samples(models, options.inputs).front();
  const Outputs expected = run_exact(create_instance(reference, sample.values[0], options.progress));
  if (expected.size() != model.outputs.size())
    fail("{}: it has {} outputs, but the reference has {}", model.source, model.outputs.size(), expected.size());
  const ModelInstance instance = create_instance(model, sample.values[1], options.progress);
  const ConstantPairs constants = pair_constants(reference, model);
  const double budget = options.budget.value_or(kMaxOutputRelativeError);

  WeightSelection selection{.report = {.model = describe_model(model),
                                       .reference = describe_model(reference),
                                       .precision = "quantised",
                                       .seed = options.inputs.seed,
                                       .samples = {sample.description}}};
  FixReport& report = selection.report;
  std::vector<WeightGroup> groups = group_quantised_layers(model, constants);
  const auto measure_errors = [&](size_t restored_count) {
    ++report.run_count;
    return measure_restored_errors(instance, constants, expected, std::span(groups).first(restored_count));
  };
  const std::vector<double> errors_before = measure_errors(0);
  const bool is_within_budget = get_max_error(errors_before) <= budget;
  std::vector<double> errors_after = is_within_budget ? errors_before : measure_errors(groups.size());
  if (is_within_budget) {
    report.outcome = FixReport::Outcome::within_budget;
  } else if (get_max_error(errors_after) <= budget) {
    report.outcome = FixReport::Outcome::repaired;
    LayerIsolator isolator(instance, constants, expected);
    for (WeightGroup& group : groups) group.error = isolator.measure_error(group.layers);
    report.run_count += isolator.run_count();
    std::ranges::stable_sort(groups, std::greater<>(), [](const WeightGroup& group) {
      return group.error * group.error / static_cast<double>(group.element_count);
    });
    size_t sufficient_count = groups.size();
    for (size_t insufficient_count = 0; insufficient_count + 1 < sufficient_count;) {
      const size_t count = (insufficient_count + sufficient_count) / 2;
      std::vector<double> errors = measure_errors(count);
      const bool meets_budget = get_max_error(errors) <= budget;
      (meets_budget ? sufficient_count : insufficient_count) = count;
      if (meets_budget) errors_after = std::move(errors);
    }
    for (const WeightGroup& group : std::span(groups).first(sufficient_count))
      add_weight_regions(model, group, selection);
  }
  for (size_t index = 0; index < expected.size(); ++index)
    report.outputs.push_back(
        {model.values[model.outputs[index]].name, budget, errors_before[index], errors_after[index]});
  return selection;
}

}  // namespace tensorblame
