#include "analysis/input_search/difference_tracking.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "analysis/input_search/diagnostics.h"
#include "analysis/input_search/probe_samples.h"
#include "numerics/input_search_limits.h"

namespace tensorblame::input_search {
namespace {

const Node* find_producer(const SearchGraph& graph, ValueId id) {
  return graph.get_producer(id) == kNoNode ? nullptr : &graph.node(graph.get_producer(id));
}

// Returns the node that most likely makes the difference: one that is not linear, and that the other side lacks.
const Node* select_distinctive_node(const SearchGraph& graph, const NodeIds& nodes, const SearchGraph& other_graph,
                                    const NodeIds& other_nodes, ValueId result) {
  if (nodes.empty()) return find_producer(graph, result);
  const auto get_rank = [&](NodeId id) {
    const Node& node = graph.node(id);
    const bool is_shared =
        std::ranges::any_of(other_nodes, [&](NodeId other) { return other_graph.node(other).op == node.op; });
    return std::tuple(node.has_trait(kAlias | kDataMovement | kQuantises | kDequantises), is_shared,
                      node.has_trait(kContraction), -id);
  };
  return &graph.node(*std::ranges::min_element(nodes, {}, get_rank));
}

// A match can be accidental: an inactive clamp equals its input, and a later node can cancel a deviation. So a match
// that deviates is suspended, and the regions after it extend over it. The deviation is a difference only if it passes
// through a contraction or reaches an output.
class DifferenceTracker {
 public:
  DifferenceTracker(SearchGraphs& graphs, IsolatedTester& tester, const InputDomain& domain,
                    const std::set<ValueId>& skipped_values)
      : graphs_(graphs), tester_(tester), skipped_values_(skipped_values) {
    if (!has_variable_sizes(domain)) return;
    dynamic_sizes_ = list_dynamic_sizes(domain);
    size_hasher_.emplace(graphs, FingerprintDetail::sizes, std::set<ValueId>());
    axis_sizes_ = collect_axis_sizes(graphs.reference);
    axis_sizes_.merge(collect_axis_sizes(graphs.candidate));
  }

  TrackedDifferences track_matches(const PairingResult& pairing) && {
    for (const Node& node : graphs_.candidate.graph().nodes) {
      for (const ValueId id : node.outputs) {
        if (id == kNoValue || !is_boundary_match(id, pairing.candidate_matches[id])) continue;
        track_pair({pairing.candidate_matches[id].matched_value, id, pairing.candidate_matches[id].layout}, false);
      }
    }
    for (const OutputPair& output : pairing.outputs) {
      TensorPair pair{graphs_.reference.graph().outputs[output.reference],
                      graphs_.candidate.graph().outputs[output.candidate]};
      const TensorMatch& match = pairing.candidate_matches[pair.candidate];
      if (match.matched_value != kNoValue && !match.layout.axes.empty()) pair.layout = match.layout;
      track_pair(pair, true);
    }
    return std::move(differences_);
  }

 private:
  struct SuspendedMatch {
    TensorMatch match;
    RegionLocation location;
    std::vector<Probe> failures;
  };

  // Integers cannot be chosen freely, and uniform tensors match by accident.
  bool is_boundary_match(ValueId id, const TensorMatch& match) const {
    if (match.matched_value == kNoValue || graphs_.reference.get_producer(match.matched_value) == kNoNode) return false;
    const TensorSample* sample = graphs_.reference.find_sample(match.matched_value);
    return sample != nullptr && graphs_.candidate.find_sample(id) != nullptr && !sample->is_integer &&
           !sample->is_uniform();
  }

  RegionLocation locate_region(const RegionPair& region) const {
    const NodeIds reference_nodes = region.collect_reference_nodes(graphs_.reference, Operands::activations);
    const NodeIds candidate_nodes = region.collect_candidate_nodes(graphs_.candidate, Operands::activations);
    return {select_distinctive_node(graphs_.reference, reference_nodes, graphs_.candidate, candidate_nodes,
                                    region.result.reference),
            select_distinctive_node(graphs_.candidate, candidate_nodes, graphs_.reference, reference_nodes,
                                    region.result.candidate)};
  }

  std::vector<ValueId> list_suspended_values(const NodeIds& candidate_nodes) const {
    std::vector<ValueId> ids;
    for (const NodeId id : candidate_nodes) {
      std::ranges::copy_if(graphs_.candidate.node(id).outputs, std::back_inserter(ids),
                           [&](ValueId output) { return suspended_matches_.contains(output); });
    }
    return ids;
  }

  bool ends_deviation(const TensorPair& pair, const NodeIds& candidate_nodes,
                      const std::vector<ValueId>& suspended_values) const {
    const auto is_contraction_result = [](const SearchGraph& graph, ValueId id) {
      return graph.node(graph.get_producer(id)).has_trait(kContraction);
    };
    if (is_contraction_result(graphs_.reference, pair.reference) &&
        is_contraction_result(graphs_.candidate, pair.candidate))
      return true;
    return suspended_values.size() >= kMaxSuspendedMatchCount ||
           (!suspended_values.empty() && std::ranges::any_of(candidate_nodes, [&](NodeId id) {
             return id > graphs_.candidate.get_producer(suspended_values.front()) &&
                    graphs_.candidate.node(id).has_trait(kContraction);
           }));
  }

  bool is_skipped(const TensorPair& pair, const NodeIds& candidate_nodes) const {
    return std::ranges::any_of(skipped_values_, [&](ValueId id) {
      return id == pair.candidate || std::ranges::binary_search(candidate_nodes, graphs_.candidate.get_producer(id));
    });
  }

  void track_pair(const TensorPair& pair, bool is_output) {
    const std::optional<RegionPair> region = find_region_pair(graphs_, boundaries_, pair);
    const NodeIds candidate_nodes =
        region ? region->collect_candidate_nodes(graphs_.candidate, Operands::activations) : NodeIds();
    if (!region) {
      record_untested_region(
          {find_producer(graphs_.reference, pair.reference), find_producer(graphs_.candidate, pair.candidate)},
          diagnostics::kRegionTooLarge());
    }
    if (region && !is_skipped(pair, candidate_nodes)) {
      const std::vector<ValueId> suspended_values = list_suspended_values(candidate_nodes);
      std::vector<Probe> required_probes;
      for (const ValueId id : suspended_values) merge_probes(required_probes, suspended_matches_.at(id).failures);
      IsolatedTestResult result = tester_.test_region(*region, required_probes);
      if (result.has_deviation && !is_output && !ends_deviation(pair, candidate_nodes, suspended_values)) {
        suspended_matches_[pair.candidate] = {{pair.reference, *pair.layout}, locate_region(*region), result.failures};
        return;
      }
      if (size_hasher_) record_size_difference(*region);
      if (result.failures.empty() && !result.error_message.empty())
        record_untested_region(locate_region(*region), diagnostics::kRegionFails(result.error_message));
      if (!result.failures.empty()) record_value_difference(*region, suspended_values, std::move(result.failures));
      if (result.has_deviation) restore_matches(suspended_values);
    }
    if (!is_output) boundaries_.add_match(pair.candidate, {pair.reference, *pair.layout});
  }

  void restore_matches(const std::vector<ValueId>& ids) {
    for (const ValueId id : ids) boundaries_.add_match(id, suspended_matches_.extract(id).mapped().match);
  }

  void record_value_difference(const RegionPair& region, const std::vector<ValueId>& suspended_values,
                               std::vector<Probe> failures) {
    const auto origin =
        std::ranges::find_if(suspended_values, [&](ValueId id) { return !suspended_matches_.at(id).failures.empty(); });
    const RegionLocation location =
        origin == suspended_values.end() ? locate_region(region) : suspended_matches_.at(*origin).location;
    const auto [entry, is_new] = value_indices_.try_emplace(tester_.hash_region(region), differences_.values.size());
    if (is_new) {
      differences_.values.push_back({region.result, location, std::move(failures)});
    } else {
      ++differences_.values[entry->second].repeat_count;
    }
  }

  void record_untested_region(const RegionLocation& location, Diagnostic reason) {
    if (differences_.untested) {
      ++differences_.untested->repeat_count;
    } else if (location.candidate != nullptr || location.reference != nullptr) {
      differences_.untested = UntestedRegions{location, std::move(reason)};
    }
  }

  // A tracer replaces a computed size with its value in the example input.
  bool has_frozen_size(const RegionPair& region) const {
    const NodeIds reference_nodes = region.collect_reference_nodes(graphs_.reference, Operands::all);
    const NodeIds candidate_nodes = region.collect_candidate_nodes(graphs_.candidate, Operands::all);
    return std::ranges::any_of(dynamic_sizes_, [&](int64_t size) {
      return count_constants_with_size(graphs_.candidate, candidate_nodes, size) >
             count_constants_with_size(graphs_.reference, reference_nodes, size);
    });
  }

  void record_size_difference(const RegionPair& region) {
    const RegionFingerprint fingerprint = size_hasher_->hash_region(region);
    if (fingerprint.has_equal_sides() || !size_fingerprints_.insert(fingerprint).second) return;
    const NodeIds reference_nodes = region.collect_reference_nodes(graphs_.reference, Operands::elements);
    const NodeIds candidate_nodes = region.collect_candidate_nodes(graphs_.candidate, Operands::elements);
    SizeDifference difference{region.result, locate_region(region),
                              graphs_.reference.find_dependence(reference_nodes).reads_shapes !=
                                  graphs_.candidate.find_dependence(candidate_nodes).reads_shapes};
    difference.has_one_sided_shape |= has_frozen_size(region);
    if (!tester_.hash_region(region).has_equal_sides()) {
      const IntegerSet reference_lengths = collect_length_literals(graphs_.reference, reference_nodes, axis_sizes_);
      const IntegerSet candidate_lengths = collect_length_literals(graphs_.candidate, candidate_nodes, axis_sizes_);
      for (const IntegerSet* lengths : {&reference_lengths, &candidate_lengths}) {
        for (const int64_t length : *lengths) {
          const bool is_common = reference_lengths.contains(length) && candidate_lengths.contains(length);
          (is_common ? difference.common_lengths : difference.one_sided_lengths).insert(length);
        }
      }
    }
    differences_.sizes.push_back(std::move(difference));
  }

  SearchGraphs& graphs_;
  IsolatedTester& tester_;
  const std::set<ValueId>& skipped_values_;
  std::optional<RegionHasher> size_hasher_;
  IntegerSet axis_sizes_;
  IntegerSet dynamic_sizes_;
  RegionBoundaries boundaries_;
  std::map<ValueId, SuspendedMatch> suspended_matches_;  // by candidate value
  std::map<RegionFingerprint, size_t> value_indices_;    // into `differences_.values`
  std::set<RegionFingerprint> size_fingerprints_;
  TrackedDifferences differences_;
};

}  // namespace

TrackedDifferences track_differences(SearchGraphs& graphs, const PairingResult& pairing, IsolatedTester& tester,
                                     const InputDomain& domain, const std::set<ValueId>& skipped_values) {
  return DifferenceTracker(graphs, tester, domain, skipped_values).track_matches(pairing);
}

}  // namespace tensorblame::input_search
