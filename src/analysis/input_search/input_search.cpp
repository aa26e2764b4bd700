#include "analysis/input_search/input_search.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "analysis/core/diagnostics.h"
#include "analysis/core/model_instance.h"
#include "analysis/input_search/branch_search.h"
#include "analysis/input_search/diagnostics.h"
#include "analysis/input_search/difference_tracking.h"
#include "analysis/input_search/probe_samples.h"
#include "analysis/input_search/size_search.h"
#include "analysis/input_search/weight_differences.h"
#include "analysis/inputs/diagnostics.h"
#include "numerics/input_search_limits.h"
#include "numerics/tensor_reductions.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace input_search {
namespace {

std::vector<inputs::InputSlot> create_given_slots(inputs::GraphSpan models, const InputRequest& request) {
  return inputs::create_input_slots(
      models, request, request.user_inputs.empty() ? std::span<const UserInputTensor>() : request.user_inputs.front());
}

Diagnostics describe_repeats(int64_t repeat_count) {
  return repeat_count > 0 ? Diagnostics{diagnostics::kRepeatedInOtherNodes(repeat_count)} : Diagnostics();
}

class InputSearch {
 public:
  explicit InputSearch(const InputSearchTask& task)
      : task_(task),
        matched_(task.matched),
        domain_{task.models, task.request, create_given_slots(task.models, task.request), task.samples.front()},
        graphs_{{matched_.reference,
                 0,
                 domain_.slots,
                 domain_.first_sample,
                 {matched_.pairing.reference_samples, matched_.constants.reference_noise}},
                {matched_.candidate,
                 1,
                 domain_.slots,
                 domain_.first_sample,
                 {matched_.pairing.candidate_samples, matched_.constants.candidate_noise,
                  matched_.constants.matched_values, matched_.pairing.activations}}},
        runner_(task, graphs_, domain_) {
    domain_.ranges = infer_input_ranges(graphs_, domain_.slots, task.samples);
  }

  InputSearchResult run_search() && {
    std::set<ValueId> distinct_weights;
    run_stage([&] {
      distinct_weights = find_partly_equal_weights(graphs_, matched_.constants);
      for (const TableDifference& table : find_table_differences(graphs_, matched_.constants, distinct_weights))
        search_table_rows(table);
    });
    run_stage([&] { search_regions(distinct_weights); });
    run_stage([&] { search_branches(runner_, domain_, task_.samples); });
    run_stage([&] { search_mask_overflow(); });
    InputSearchResult result = std::move(runner_.result());
    if (result.counterexample) result.notes.clear();  // the counterexample may expose the same differences
    return result;
  }

 private:
  // The stages are independent, so an error ends only one.
  void run_stage(const std::function<void()>& stage) try {
    if (!runner_.is_finished()) stage();
  } catch (const Error& error) {
    runner_.add_note_once(diagnostics::kSearchFailed(error.what()));
  }

  void search_regions(const std::set<ValueId>& distinct_weights) {
    // The samples have exercised a difference at padded positions, and it has its own note.
    const bool has_padded_fault = std::ranges::count(task_.report.diagnostics.notes,
                                                     diagnostics::kPaddingOnlyDifference.code, &Diagnostic::code) > 0;
    IsolatedTester tester(graphs_, domain_, distinct_weights);
    const TrackedDifferences differences = track_differences(
        graphs_, matched_.pairing, tester, domain_, has_padded_fault ? matched_.faulty_values : std::set<ValueId>());
    if (const std::optional<UntestedRegions>& untested = differences.untested) {
      const Node& node =
          *(untested->location.candidate != nullptr ? untested->location.candidate : untested->location.reference);
      runner_.result().notes.push_back(diagnostics::kUntestedDifference(node.op_type, node.name, {untested->reason},
                                                                        describe_repeats(untested->repeat_count)));
    }
    search_values(differences.values, tester.float_probes());
    search_sizes(runner_, domain_, task_.samples, differences.sizes);
  }

  Diagnostic describe_missing_input() const {
    return domain_.has_fixed_input() ? diagnostics::kInputsAreFixed() : diagnostics::kNoInputFound();
  }

  void search_table_rows(const TableDifference& table) {
    constexpr size_t kMaxListedRowCount = 4;
    const std::vector<int64_t> first_rows(table.rows.begin(),
                                          table.rows.begin() + std::min(table.rows.size(), kMaxListedRowCount));
    IntegerSet rows(first_rows.begin(), first_rows.end());
    rows.insert(table.rows.back());
    for (const Probe& probe : list_value_probes(domain_, table.dependence.slots, rows))
      runner_.run_probe(probe, domain_.first_sample);
    // Positions may be counted from a shape or along an input, and a table of distances may have one row for many.
    const int64_t given_length = get_max_given_length(domain_, task_.samples);
    if (given_length > 0 && !is_indexed_directly(table)) {
      search_beyond_length(runner_, domain_, std::max(table.rows.front(), given_length), {});
      if (table.rows.front() < kSweptTokenCount) search_beyond_length(runner_, domain_, kSweptTokenCount, {});
    }
    if (table.dependence.slots.empty() && given_length == 0 && domain_.request.shapes.empty()) return;  // unreachable
    runner_.result().notes.push_back(
        diagnostics::kUnexposedTableRows(table.weight, std::ssize(table.rows), first_rows, {describe_missing_input()}));
  }

  bool is_indexed_directly(const TableDifference& table) const {
    return !table.dependence.reads_shapes && std::ranges::all_of(table.dependence.slots, [&](size_t slot_index) {
      const std::optional<int64_t> row_count = domain_.slots[slot_index].usage.table_row_count;
      return row_count && *row_count == table.row_count;
    });
  }

  void search_values(const std::vector<ValueDifference>& differences, const std::vector<Probe>& float_probes) {
    std::vector<Probe> failed_probes;
    std::vector<TensorPair> targets;
    for (const ValueDifference& difference : differences) {
      merge_probes(failed_probes, difference.failures);
      targets.push_back(difference.result);
    }
    // The mildest input that exposes a difference is the most convincing.
    std::ranges::stable_sort(failed_probes, {}, &Probe::severity);
    for (const Probe& probe : failed_probes) runner_.run_probe(probe, domain_.first_sample, targets);
    // No probe of the inputs sets an activation directly, so any of them may reach a difference in floats.
    if (std::ranges::any_of(failed_probes, [](const Probe& probe) { return probe.transform_activation != nullptr; })) {
      std::vector<Probe> probes = failed_probes;
      merge_probes(probes, float_probes);
      probes.erase(probes.begin(), probes.begin() + std::ssize(failed_probes));
      std::ranges::stable_sort(probes, {}, &Probe::severity);
      for (const Probe& probe : probes) runner_.run_probe(probe, domain_.first_sample, targets);
      search_tokens(targets);
    }
    for (const ValueDifference& difference : differences) report_unexposed_difference(difference);
  }

  void search_tokens(const std::vector<TensorPair>& targets) {
    if (runner_.is_finished() || list_token_probes(domain_, domain_.first_sample, {}).empty()) return;
    const IntegerSet outlier_tokens = find_outlier_rows(graphs_.reference);
    const auto run_token_probes = [&](const Sample& base) {
      return std::ranges::all_of(list_token_probes(domain_, base, outlier_tokens), [&](const Probe& probe) {
        const TrialOutcome outcome = runner_.run_probe(probe, base, targets);
        return outcome == TrialOutcome::no_finding || outcome == TrialOutcome::finished;
      });
    };
    const std::optional<Sample> long_sample = create_sample_of_length(domain_, kSweptTokenCount);
    if (!long_sample || !run_token_probes(*long_sample)) run_token_probes(domain_.first_sample);
  }

  void report_unexposed_difference(const ValueDifference& difference) {
    const auto [reference, candidate] = difference.location;
    if (reference == nullptr && candidate == nullptr) return;
    const Node& node = candidate != nullptr ? *candidate : *reference;
    const Node& reference_node = reference != nullptr ? *reference : *candidate;
    const Probe& probe = *std::ranges::min_element(difference.failures, {}, &Probe::severity);
    runner_.result().notes.push_back(diagnostics::kUnexposedDifference(
        node.op_type, node.name, reference_node.op_type, reference_node.name, probe.description,
        {describe_missing_input()}, describe_repeats(difference.repeat_count)));
  }

  // Where a mask is at the limit of its format, a row that is masked entirely can overflow to minus infinity, which a
  // softmax turns into NaN. In a causal model, padding on the left makes such rows.
  void search_mask_overflow() {
    const auto may_overflow = [](const Headroom& entry) {
      return entry.inner.empty() && entry.headroom < kMaskSumFactor;
    };
    const auto is_infinite_constant = [&](const auto& entry) {
      const Tensor& constant = matched_.candidate.values[entry.first].constant;
      return constant && std::isinf(compute_max_magnitude(constant));
    };
    if (std::ranges::none_of(task_.report.headroom, may_overflow) &&
        std::ranges::none_of(matched_.constants.out_of_range_values, is_infinite_constant))
      return;
    for (const Probe& probe : list_padding_probes(domain_)) {
      if (probe.kind == ProbeKind::left_padding &&
          has_nonfinite_output(apply_probe(domain_, domain_.first_sample, probe)))
        runner_.run_probe(probe, domain_.first_sample);
    }
  }

  bool has_nonfinite_output(const Sample& sample) const try {
    const ModelInstance candidate = create_instance(*task_.models[1], sample.values[1], task_.progress);
    const Outputs outputs =
        candidate.run(kSearchStage, {candidate.create_policy({.mode = PrecisionConfig::Mode::declared})});
    return std::ranges::any_of(outputs, [](const Tensor& output) {
      return output.count() > 0 && !std::isfinite(compute_max_magnitude(output));
    });
  } catch (const Error&) {
    return false;
  }

  const InputSearchTask& task_;
  const MatchedGraphs& matched_;
  InputDomain domain_;
  SearchGraphs graphs_;
  TrialRunner runner_;
};

}  // namespace
}  // namespace input_search

InputSearchResult search_inputs(const InputSearchTask& task) try {
  return input_search::InputSearch(task).run_search();
} catch (const Error& error) {
  return {.notes = {diagnostics::kSearchFailed(error.what())}};
}

Diagnostics describe_unmatched_inputs(std::span<const Graph* const> models, const InputRequest& request) {
  Diagnostics notes;
  const std::vector<inputs::InputSlot> slots = input_search::create_given_slots(models, request);
  for (size_t model_index = 0; model_index < models.size(); ++model_index) {
    std::vector<std::string> names;
    for (const inputs::InputSlot& slot : slots) {
      const inputs::InputPort& port = slot.ports.front();
      if (slot.is_unmatched && port.model_index == model_index && !port.info->consumers.empty())
        names.push_back(slot.name());
    }
    if (!names.empty()) notes.push_back(diagnostics::kUnmatchedInputs(models[model_index]->source, names));
  }
  return notes;
}

}  // namespace tensorblame
