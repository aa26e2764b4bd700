#include "analysis/input_search/isolated_test.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/input_search/probe_samples.h"
#include "analysis/input_search/region_runner.h"
#include "numerics/input_search_limits.h"
#include "support/vector_utils.h"

namespace tensorblame::input_search {
namespace {

bool has_node_with_trait(const SearchGraph& graph, const NodeIds& nodes, uint32_t traits) {
  return std::ranges::any_of(nodes, [&](NodeId id) { return graph.node(id).has_trait(traits); });
}

bool changes_any_input(const Probe& probe, const InputDependence& dependence) {
  return std::ranges::any_of(dependence.slots, [&](size_t slot) { return probe.transform_inputs.contains(slot); });
}

// Returns an input of `dependence` that `probes` leave untested, or null. Masks and the other roles need no float
// probe, so they count only if nothing else changes.
const inputs::InputSlot* find_untested_input(const InputDomain& domain, const InputDependence& dependence,
                                             const std::vector<Probe>& probes, bool has_sources) {
  const bool has_effect = has_sources || std::ranges::any_of(probes, [&](const Probe& probe) {
                            return changes_any_input(probe, dependence);
                          });
  for (const size_t slot_index : dependence.slots) {
    const inputs::InputSlot& slot = domain.slots[slot_index];
    const auto changes_slot = [&](const Probe& probe) { return probe.transform_inputs.contains(slot_index); };
    if (!domain.is_variable(slot_index) || domain.get_input(domain.first_sample, slot_index).count() == 0) continue;
    const bool needs_probe = slot.role == inputs::InputRole::unknown && slot.is_floating_point();
    if (!has_effect || (needs_probe && std::ranges::none_of(probes, changes_slot))) return &slot;
  }
  return nullptr;
}

bool has_probe_kind(const std::vector<Probe>& probes, ProbeKind kind) {
  return std::ranges::count(probes, kind, &Probe::kind) > 0;
}

// Returns true if `node` is linear in its first input, whatever its attributes.
bool is_linear_node(const SearchGraph& graph, const Node& node) {
  constexpr size_t kMaxLinearOperandCount = 3;  // the data, a weight and a bias
  if (node.has_trait(kDiscontinuous | kQuantises)) return false;
  return node.has_trait(kAlias | kDataMovement | kDequantises) ||
         (node.has_trait(kContraction) && node.inputs.size() <= kMaxLinearOperandCount &&
          (node.inputs.size() < kMaxLinearOperandCount || !graph.contracts_activations(node)));
}

// A guard against NaN acts only on what its producers pass to it, which are the further nodes of `context`. One inside
// a reduction, or beside a contraction, acts on a row that is masked entirely.
bool may_hide_guard(const SearchGraph& reference, const RegionPair& region, const RegionPair& context) {
  const NodeIds nodes = region.collect_reference_nodes(reference, Operands::activations);
  if (!has_node_with_trait(reference, nodes, kDiscontinuous | kReduction)) return false;
  if (has_node_with_trait(reference, nodes, kDiscontinuous) && !has_node_with_trait(reference, nodes, kContraction))
    return true;
  const auto may_be_mask = [&](ValueId id) {
    return id != kNoValue &&
           (reference.categories()[id] == ValueCategory::structural || reference.input_slots().contains(id));
  };
  return std::ranges::any_of(context.collect_reference_nodes(reference, Operands::activations), [&](NodeId id) {
    const Node& node = reference.node(id);
    return !std::ranges::binary_search(nodes, id) && !node.has_trait(kAlias) &&
           (node.has_trait(kDiscontinuous) || std::ranges::any_of(node.inputs, may_be_mask));
  });
}

}  // namespace

void merge_probes(std::vector<Probe>& destination, const std::vector<Probe>& probes) {
  for (const Probe& probe : probes) {
    if (std::ranges::count(destination, probe.description, &Probe::description) == 0) destination.push_back(probe);
  }
}

IsolatedTester::IsolatedTester(SearchGraphs& graphs, const InputDomain& domain,
                               const std::set<ValueId>& distinct_weights)
    : graphs_(graphs),
      domain_(domain),
      distinct_weights_(distinct_weights),
      hasher_(graphs, FingerprintDetail::values, distinct_weights),
      float_probes_(list_float_probes(domain)),
      padding_probes_(list_padding_probes(domain)) {
  const SearchGraph& reference = graphs.reference;
  const double run_cost =
      reference.estimate_cost(reference.collect_nodes(reference.graph().outputs, Operands::activations));
  max_cost_ = std::max(kMaxIsolatedTestFraction * run_cost, kNegligibleCost);
}

// Two linear functions that agree on a random sample agree everywhere. A contraction may include an activation
// function, which is then a separate node in the other graph, or another attribute of the same operator.
bool IsolatedTester::is_determined_by_sample(const RegionPair& region) const {
  std::set<const Operator*> contractions;
  const auto is_linear = [&](const SearchGraph& graph, const NodeIds& nodes) {
    std::set<const Operator*> own_contractions;
    for (const NodeId id : nodes) {
      const Node& node = graph.node(id);
      if (graph.get_output_category(node) != ValueCategory::activation) continue;
      if (!is_linear_node(graph, node) || contractions.contains(node.op)) return false;
      if (node.has_trait(kContraction)) own_contractions.insert(node.op);
    }
    contractions = own_contractions;
    return std::ranges::none_of(nodes, [&](NodeId id) {
      return std::ranges::any_of(graph.node(id).inputs, [&](ValueId input) {
        const bool is_integer_input = graph.input_slots().contains(input) && !graph.is_activation(input);
        return (is_integer_input && !graph.node(id).has_trait(kReadsShape | kGather)) ||
               (&graph == &graphs_.candidate && distinct_weights_.contains(input));
      });
    });
  };
  return is_linear(graphs_.reference, region.collect_reference_nodes(graphs_.reference, Operands::elements)) &&
         is_linear(graphs_.candidate, region.collect_candidate_nodes(graphs_.candidate, Operands::elements));
}

std::vector<Probe> IsolatedTester::select_probes(const RegionPair& region, const InputDependence& dependence,
                                                 const std::vector<Probe>& required_probes) {
  SearchGraph& reference = graphs_.reference;
  SearchGraph& candidate = graphs_.candidate;
  const NodeIds reference_nodes = region.collect_reference_nodes(reference, Operands::elements);
  const NodeIds candidate_nodes = region.collect_candidate_nodes(candidate, Operands::elements);
  const double cost = reference.estimate_cost(reference_nodes) + candidate.estimate_cost(candidate_nodes);
  // The scores of large queries and keys exceed any finite mask value.
  const auto has_attention = [](const SearchGraph& graph, const NodeIds& nodes) {
    return std::ranges::any_of(nodes, [&](NodeId id) { return graph.contracts_activations(graph.node(id)); }) &&
           std::ranges::any_of(nodes, [&](NodeId id) {
             return graph.node(id).has_trait(kReduction) ||
                    (graph.contracts_activations(graph.node(id)) && graph.node(id).inputs.size() > 2);
           });
  };
  const bool allows_large_values =
      !has_attention(reference, reference_nodes) && !has_attention(candidate, candidate_nodes);
  std::vector<Probe> probes;
  for (const Probe& probe : float_probes_) {
    if (probes.size() >= kMinFloatProbeCount && static_cast<double>(probes.size() + 1) * cost > max_cost_) break;
    const bool has_effect = !region.sources.empty() || changes_any_input(probe, dependence);
    if (has_effect && (probe.kind != ProbeKind::large || allows_large_values)) probes.push_back(probe);
  }
  for (const Probe& probe : padding_probes_) {
    if (changes_any_input(probe, dependence)) probes.push_back(probe);
  }
  if (!dependence.slots.empty()) {
    IntegerSet literals = collect_integer_literals(reference, reference_nodes);
    literals.merge(collect_integer_literals(candidate, candidate_nodes));
    append(probes, list_integer_probes(domain_, dependence.slots, literals));
  }
  merge_probes(probes, required_probes);
  return probes;
}

// The result is valid until the next call, unless the probe changes only masks.
const Sample& IsolatedTester::get_probe_sample(const Probe& probe) {
  if (!has_probe_kind(padding_probes_, probe.kind))
    return latest_sample_.emplace(apply_probe(domain_, domain_.first_sample, probe));
  if (!padded_samples_.contains(probe.description))
    padded_samples_.emplace(probe.description, apply_probe(domain_, domain_.first_sample, probe));
  return padded_samples_.at(probe.description);
}

const IsolatedTestResult& IsolatedTester::run_probes(const RegionPair& region,
                                                     const std::vector<Probe>& required_probes) {
  std::string required_descriptions;
  for (const Probe& probe : required_probes) required_descriptions += probe.description + '\n';
  const auto [entry, is_new] = results_.try_emplace({hash_region(region), required_descriptions});
  IsolatedTestResult& result = entry->second;
  if (!is_new) return result;
  RegionRunner runner(graphs_, region, domain_.first_sample);
  std::optional<RegionRunner> screen;
  if (std::optional<RowLimits> row_limits = select_row_limits(graphs_, region))
    screen.emplace(graphs_, region, domain_.first_sample, std::move(row_limits));
  bool has_valid_probe = false;
  const std::vector<Probe> probes = select_probes(region, runner.dependence(), required_probes);
  for (const Probe& probe : probes) {
    const Sample& sample =
        changes_any_input(probe, runner.dependence()) ? get_probe_sample(probe) : domain_.first_sample;
    // A constant may depend on the row count, so any other outcome is confirmed on all rows.
    const bool is_screened = screen && screen->run_probe(probe, sample) == ProbeOutcome::equal;
    ProbeOutcome outcome = is_screened ? ProbeOutcome::equal : runner.run_probe(probe, sample);
    if (!is_screened && outcome == ProbeOutcome::equal) screen.reset();
    if (outcome == ProbeOutcome::different && probe.kind == ProbeKind::left_padding &&
        runner.reads_only_mask_length(probe, sample, get_probe_sample(padding_probes_.front())))
      outcome = ProbeOutcome::outside_domain;
    has_valid_probe |= outcome != ProbeOutcome::invalid;
    result.has_deviation |= outcome == ProbeOutcome::different || outcome == ProbeOutcome::outside_domain;
    result.depends_on_sources |= outcome == ProbeOutcome::different ||
                                 (outcome == ProbeOutcome::outside_domain && probe.transform_activation != nullptr);
    if (outcome == ProbeOutcome::different) result.failures.push_back(probe);
    if (outcome == ProbeOutcome::unchecked && probe.kind != ProbeKind::nonfinite)
      result.error_message = runner.error_message();
  }
  if (!has_valid_probe) result.error_message = runner.error_message();
  const inputs::InputSlot* untested_input =
      find_untested_input(domain_, runner.dependence(), probes, !region.sources.empty());
  if (untested_input != nullptr && result.error_message.empty())
    result.error_message = fmt::format("the valid values of input \"{}\" are unknown", untested_input->name());
  return result;
}

IsolatedTestResult IsolatedTester::test_region(const RegionPair& region, const std::vector<Probe>& required_probes) {
  if (hash_region(region).has_equal_sides() || (required_probes.empty() && is_determined_by_sample(region))) return {};
  const IsolatedTestResult& direct_result = run_probes(region, required_probes);
  const RegionPair context = add_range_context(graphs_.reference, region);
  if (!direct_result.depends_on_sources && direct_result.error_message.empty() &&
      !may_hide_guard(graphs_.reference, region, context))
    return direct_result;

  std::vector<Probe> context_probes = required_probes;
  merge_probes(context_probes, direct_result.failures);
  IsolatedTestResult result = run_probes(context, context_probes);
  if (!result.error_message.empty() && result.failures.empty()) return direct_result;
  // Probes bound the range of a source from outside, but cannot show that it avoids zero.
  if (!has_probe_kind(direct_result.failures, ProbeKind::typical)) {
    for (const Probe& probe : direct_result.failures) {
      if (probe.kind == ProbeKind::near_zero) merge_probes(result.failures, {probe});
    }
  }
  result.has_deviation |= !result.failures.empty();
  return result;
}

}  // namespace tensorblame::input_search
