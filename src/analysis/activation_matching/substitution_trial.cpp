#include "analysis/activation_matching/substitution_trial.h"

#include <algorithm>
#include <map>
#include <set>

#include "analysis/activation_matching/slice_matching.h"
#include "numerics/search_limits.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// Returns true if both values are graph outputs, and `pair_outputs` pairs `candidate_id` with no other by name.
bool are_corresponding_outputs(const Graph& reference, ValueId reference_id, const Graph& candidate,
                               ValueId candidate_id) {
  if (std::ranges::count(candidate.outputs, candidate_id) == 0 ||
      std::ranges::count(reference.outputs, reference_id) == 0)
    return false;
  const std::string& name = candidate.values[candidate_id].name;
  const auto has_name = [&](ValueId id) { return reference.values[id].name == name; };
  return has_name(reference_id) || std::ranges::none_of(reference.outputs, has_name);
}

class SubstitutionTrial {
 public:
  SubstitutionTrial(IncrementalExecutor& reference, IncrementalExecutor& candidate, NodeResultCache& node_cache,
                    const Mismatch& mismatch, bool may_transpose)
      : reference_(reference), candidate_(candidate), node_cache_(node_cache), may_transpose_(may_transpose) {
    for (const ValueId id : reference.find_descendants(mismatch.reference_match.matched_value)) {
      if (reference.is_live(id) && !reference.is_paired(id)) {
        reference_descendants_[get_element_count(reference.sample(id).shape)].push_back(id);
        if (mismatch.reference_match.layout.slice) unsplit_tensors_.push_back(id);
      }
    }
    if (reference_descendants_.empty()) return;
    const DType type = candidate.sample(mismatch.candidate).type;
    override_value(mismatch.candidate,
                   {.value = reference.get_matched_tensor(mismatch.reference_match).with_type(type)});
  }

  MismatchConfidence run() {
    try {
      while (!pending_nodes_.empty() && confidence_ != MismatchConfidence::high)
        run_trial_node(pending_nodes_.extract(pending_nodes_.begin()).value());
    } catch (const Error&) {
      return MismatchConfidence::none;  // for example, the substituted tensor is an invalid index
    }
    return confidence_;
  }

 private:
  struct Entry {
    Value value;  // empty once `unmatched_depth` reaches the trial's limit
    int unmatched_depth = 0;
    double noise = 0;
    bool has_other_operands = false;
    bool has_computation = false;
  };

  void override_value(ValueId id, Entry entry) {
    overrides_[id] = std::move(entry);
    for (const NodeId consumer : candidate_.graph().values[id].consumers) {
      if (candidate_.is_unresolved(consumer)) pending_nodes_.insert(consumer);
    }
  }

  // Masks and position tables are identical in every layer, so they do not identify a layer. Nor does an empty cache.
  bool is_distinctive_operand(const Node& node, ValueId operand, const Tensor& tensor) const {
    if (node.has_trait(kDataMovement) && tensor.count() > 1 && !candidate_.is_activation(operand) &&
        TensorSample(tensor).is_uniform())
      return false;
    return tensor.count() > 1 &&
           (candidate_.is_activation(operand) || (candidate_.category(operand) == ValueCategory::weight &&
                                                  candidate_.graph().values[operand].consumers.size() == 1));
  }

  void run_trial_node(NodeId id) {
    const Node& node = candidate_.graph().nodes[id];
    Entry output_entry{.has_other_operands = node.has_trait(kContraction),
                       .has_computation = !node.has_trait(kDataMovement | kAlias)};
    bool reachable = true;
    for (const ValueId input : node.inputs) {
      const auto entry = overrides_.find(input);
      if (entry == overrides_.end()) continue;
      reachable &= static_cast<bool>(entry->second.value);
      output_entry.unmatched_depth = std::max(output_entry.unmatched_depth, entry->second.unmatched_depth);
      output_entry.noise = std::max(output_entry.noise, entry->second.noise);
      output_entry.has_other_operands |= entry->second.has_other_operands;
      output_entry.has_computation |= entry->second.has_computation;
    }
    output_entry.unmatched_depth += get_node_depth(node);
    std::vector<Value> outputs(node.outputs.size());
    if (reachable && output_entry.unmatched_depth < kMaxSubstitutionDepth) {
      std::vector<Value> inputs;
      for (const ValueId input : node.inputs) {
        if (input == kNoValue || overrides_.contains(input)) {
          inputs.push_back(input == kNoValue ? Value() : overrides_[input].value);
          continue;
        }
        inputs.push_back(candidate_.get_value(input));
        output_entry.noise = std::max(output_entry.noise, candidate_.noise(input));
        output_entry.has_other_operands |= is_distinctive_operand(node, input, inputs.back().tensor);
      }
      outputs = node_cache_.run_or_reuse(candidate_, id, inputs);
    }
    for (size_t index = 0; index < outputs.size(); ++index) {
      const ValueId output = node.outputs[index];
      // An unused output was never compared, so it may match whatever is substituted.
      if (output == kNoValue || candidate_.is_paired(output) || !candidate_.has_pending_consumers(output)) continue;
      Entry entry = output_entry;
      entry.value = std::move(outputs[index]);
      if (entry.value.tensor) try_pair_output(output, entry);
      override_value(output, std::move(entry));
    }
  }

  void try_pair_output(ValueId id, Entry& entry) {
    const Tensor tensor = candidate_.decode_levels(id, entry.value.tensor);
    const auto same_size_values = reference_descendants_.find(tensor.count());
    if (same_size_values == reference_descendants_.end() && unsplit_tensors_.empty()) return;
    const MatchQuery query{tensor, TensorSample(tensor), entry.noise, may_transpose_,
                           candidate_.get_interleaving_period(id)};
    const std::optional<ScoredMatch> match = same_size_values == reference_descendants_.end()
                                                 ? find_matching_slice(query, reference_, unsplit_tensors_)
                                                 : find_match(query, reference_, same_size_values->second);
    if (!match) return;
    const bool is_low_entropy_match = query.sample.is_integer || (query.sample.is_uniform() && tensor.count() > 1);
    if (is_low_entropy_match) return;
    if (entry.has_computation) confidence_ = MismatchConfidence::low;
    if (entry.has_other_operands ||
        are_corresponding_outputs(reference_.graph(), match->tensor_match.matched_value, candidate_.graph(), id))
      confidence_ = MismatchConfidence::high;
    entry.value = reference_.get_matched_tensor(candidate_.encode_match(id, match->tensor_match))
                      .with_type(entry.value.tensor.type());
    entry.unmatched_depth = 0;
    entry.noise = 0;
  }

  IncrementalExecutor& reference_;
  IncrementalExecutor& candidate_;
  NodeResultCache& node_cache_;
  bool may_transpose_;
  std::map<int64_t, std::vector<ValueId>> reference_descendants_;  // by element count
  std::vector<ValueId> unsplit_tensors_;                           // the same values, if the mismatch refers to a slice
  std::map<ValueId, Entry> overrides_;
  std::set<NodeId> pending_nodes_;
  MismatchConfidence confidence_ = MismatchConfidence::none;
};

}  // namespace

MismatchConfidence run_substitution_trial(IncrementalExecutor& reference, IncrementalExecutor& candidate,
                                          NodeResultCache& node_cache, const Mismatch& mismatch, bool may_transpose) {
  return SubstitutionTrial(reference, candidate, node_cache, mismatch, may_transpose).run();
}

}  // namespace tensorblame
