#include "analysis/input_search/branch_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analysis/input_search/diagnostics.h"
#include "analysis/input_search/probe_samples.h"
#include "kernels/convert.h"
#include "numerics/input_search_limits.h"
#include "tensorblame/error.h"

namespace tensorblame::input_search {
namespace {

// Exporters write a squeeze of a dynamic axis as a conditional, whose branches compute nothing.
bool has_computing_branch(const Node& conditional) {
  return std::ranges::any_of(conditional.attributes, [](const Attribute& attribute) {
    const auto* branch = std::get_if<std::shared_ptr<const Graph>>(&attribute.value);
    return branch != nullptr && std::ranges::any_of((*branch)->nodes, [](const Node& node) {
             return !node.has_trait(kAlias | kDataMovement | kReadsShape);
           });
  });
}

// The static conditionals of one model, and the branches that have been compared.
class BranchCoverage {
 public:
  BranchCoverage(const InputDomain& domain, size_t model_index)
      : domain_(domain), model_index_(model_index), model_(*domain.models[model_index]) {
    if (std::ranges::none_of(model_.nodes, [](const Node& node) { return node.has_trait(kConditional); })) return;
    graph_.emplace(model_, model_index, domain.slots, domain.first_sample);
    for (const Node& node : model_.nodes) {
      if (node.has_trait(kConditional) && !node.inputs.empty() && node.inputs[0] != kNoValue &&
          graph_->categories()[node.inputs[0]] == ValueCategory::structural && has_computing_branch(node))
        conditionals_.push_back({&node});
    }
  }

  // Records the branches that `sample` takes. Returns true if one of them is new.
  bool cover_branches(const Sample& sample) try {
    std::vector<ValueId> conditions;
    conditions.reserve(conditionals_.size());
    for (const Conditional& conditional : conditionals_) conditions.push_back(conditional.node->inputs[0]);
    if (conditions.empty()) return false;
    const std::vector<Value> values(sample.values[model_index_].begin(), sample.values[model_index_].end());
    GraphExecution execution(model_, bind_inputs(model_, values), conditions, {make_exact_policy(model_)});
    bool has_new_branch = false;
    for (Conditional& conditional : conditionals_) {
      const bool condition = to_int(flatten_value(execution.take_value(conditional.node->inputs[0]))) != 0;
      has_new_branch |= conditional.taken_branches.insert(condition).second;
    }
    return has_new_branch;
  } catch (const Error&) {
    return false;
  }

  void search_conditionals(TrialRunner& runner, BranchCoverage& other_coverage) {
    for (const Conditional& conditional : conditionals_) {
      const ValueId condition = conditional.node->inputs[0];
      const NodeIds nodes = graph_->collect_nodes({condition}, Operands::elements);
      InputDependence dependence = graph_->find_dependence(nodes);
      if (graph_->input_slots().contains(condition)) dependence.slots.insert(graph_->input_slots().at(condition));
      for (const TrialFactory& create_trial : list_trials(dependence, collect_integer_literals(*graph_, nodes))) {
        if (conditional.is_covered() || runner.is_finished()) break;
        if (const std::optional<Trial> trial = create_trial()) compare_new_branches(*trial, runner, other_coverage);
      }
      // A condition on shapes alone often tests a static axis.
      if (conditional.is_covered() || dependence.slots.empty() || has_note_) continue;
      runner.result().notes.push_back(
          diagnostics::kBranchNotTaken(conditional.node->op_type, conditional.node->name, model_.source));
      has_note_ = true;
    }
  }

 private:
  using TrialFactory = std::function<std::optional<Trial>()>;

  struct Conditional {
    const Node* node = nullptr;
    std::set<bool> taken_branches;

    bool is_covered() const { return taken_branches.size() == 2; }
  };

  // A branch counts as covered only if the models were compared on it.
  void compare_new_branches(const Trial& trial, TrialRunner& runner, BranchCoverage& other_coverage) {
    const std::vector<Conditional> previous_conditionals = conditionals_;
    if (!cover_branches(trial.sample)) return;
    const TrialOutcome outcome = runner.run_trial(trial);
    if (outcome == TrialOutcome::too_expensive || outcome == TrialOutcome::invalid_input) {
      std::ranges::copy(previous_conditionals, conditionals_.begin());
    } else {
      other_coverage.cover_branches(trial.sample);
    }
  }

  std::vector<TrialFactory> list_trials(const InputDependence& dependence, IntegerSet literals) const {
    std::vector<TrialFactory> trials;
    std::vector<Probe> probes = list_integer_probes(domain_, dependence.slots, literals);
    const std::vector<Probe> padding_probes = list_padding_probes(domain_);
    if (!dependence.slots.empty() && !padding_probes.empty()) probes.push_back(padding_probes.front());
    trials.reserve(probes.size());
    for (const Probe& probe : probes) {
      trials.emplace_back([this, probe] {
        return Trial{probe.kind, "an input with " + probe.description,
                     apply_probe(domain_, domain_.first_sample, probe)};
      });
    }
    if (!dependence.reads_shapes) return trials;
    const auto to_trial = [](std::optional<Sample> sample, std::string description) -> std::optional<Trial> {
      if (!sample) return std::nullopt;
      return Trial{ProbeKind::sizes, std::move(description), *std::move(sample)};
    };
    trials.emplace_back(
        [=, this] { return to_trial(create_resized_sample(domain_, true), "an input of other sizes"); });
    literals.insert(0);
    for (const int64_t literal : literals) {
      if (literal < 0 || literal > kMaxSearchedLength) continue;
      for (const int64_t length : {literal + 1, std::max<int64_t>(literal, 1)}) {
        trials.emplace_back([=, this] {
          return to_trial(create_sample_of_length(domain_, length), fmt::format("an input of length {}", length));
        });
      }
    }
    return trials;
  }

  const InputDomain& domain_;
  size_t model_index_;
  const Graph& model_;
  std::optional<SearchGraph> graph_;
  std::vector<Conditional> conditionals_;
  bool has_note_ = false;
};

}  // namespace

void search_branches(TrialRunner& runner, const InputDomain& domain, std::span<const Sample> samples) {
  BranchCoverage reference(domain, 0);
  BranchCoverage candidate(domain, 1);
  for (const Sample& sample : samples) {
    reference.cover_branches(sample);
    candidate.cover_branches(sample);
  }
  reference.search_conditionals(runner, candidate);
  candidate.search_conditionals(runner, reference);
}

}  // namespace tensorblame::input_search
