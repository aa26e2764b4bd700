#include "analysis/root_cause/lockstep.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "analysis/activation_matching/match_candidates.h"
#include "analysis/activation_matching/output_matching.h"
#include "analysis/activation_matching/slice_matching.h"
#include "analysis/core/execution_observer.h"
#include "analysis/core/stage_progress.h"
#include "analysis/core/step_names.h"
#include "analysis/core/unsupported_error.h"
#include "analysis/root_cause/explain_mismatch.h"
#include "graph/generation.h"
#include "graph/region.h"
#include "numerics/error_model.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "numerics/thresholds/matching.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// If only one graph has weights of rank above 2, its linear layers were converted to channels-first convolutions.
bool has_convolution_weights(const Graph& graph) {
  const std::vector<ValueCategory> categories = categorise_values(graph);
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    if (!node.has_trait(kContraction) || node.inputs.size() < 2 || node.inputs[1] == kNoValue ||
        categories[node.inputs[1]] != ValueCategory::weight)
      return false;
    const ValueInfo& weight = graph.values[node.inputs[1]];
    const size_t rank = weight.constant ? weight.constant.shape().size() : weight.shape ? weight.shape->size() : 0;
    return rank > 2;
  });
}

// If both graphs compute on quantised activations, their levels are compared directly.
ActivationEncodings select_activation_encodings(const Graph& reference, const Graph& candidate) {
  return find_activation_encodings(reference).empty() ? find_activation_encodings(candidate) : ActivationEncodings();
}

// Returns true if one of the nearest paired tensors before `node` is matched in another order of its axes, and no
// unpaired permutation lies in between.
bool follows_transposed_match(const IncrementalExecutor& executor, const Node& node) {
  const auto may_be_permuted = [&](ValueId id) {
    const Node& producer = executor.producer_node(id);
    return producer.has_trait(kDataMovement) && !producer.inputs.empty() && producer.inputs[0] != kNoValue &&
           get_element_count(executor.sample(id).shape) == get_element_count(executor.sample(producer.inputs[0]).shape);
  };
  bool is_transposed = false;
  find_ancestor_nodes(executor.graph(), node.inputs, [&](ValueId id) {
    is_transposed |= !executor.get_match(id).layout.axes.empty();
    return is_transposed || executor.unmatched_depth(id) == 0 || may_be_permuted(id);
  });
  return is_transposed;
}

class LockstepExecutor {
 public:
  LockstepExecutor(GraphWithInputs reference, GraphWithInputs candidate, const ConstantPairs& constants,
                   OutputOrder order, const ProgressCallback& progress, ExecutionObserver* observer,
                   size_t listed_output_count)
      : reference_(reference.graph, reference.known_values, constants.reference_noise),
        candidate_(candidate.graph, merge_known_values(constants.matched_values, candidate.known_values),
                   constants.candidate_noise, select_activation_encodings(reference.graph, candidate.graph),
                   constants.interleaving_periods),
        node_cache_(reference_),
        mismatch_search_(reference_, candidate_, node_cache_),
        order_(order),
        listed_output_count_(listed_output_count),
        progress_(progress, "pairing tensors"),
        observer_(observer),
        is_computed_(candidate.graph.values.size()),
        any_transposed_(has_convolution_weights(candidate.graph) != has_convolution_weights(reference.graph)) {}

  PairingResult run() {
    remove_auxiliary_clamps();
    for (const ValueId id : candidate_.get_live_tensors()) try_pair_tensor(candidate_, reference_, id);
    while (advance_execution() || search_for_fault() || check_outputs()) {
    }
    for (ValueId id = 0; id < std::ssize(reference_.graph().values); ++id) {
      result_.reference_matches.push_back(reference_.get_match(id));
      result_.reference_samples.push_back(reference_.sample(id));
    }
    for (ValueId id = 0; id < std::ssize(is_computed_); ++id) {
      result_.candidate_matches.push_back(candidate_.get_match(id));
      result_.candidate_samples.push_back(candidate_.sample(id));
      result_.computed_count += is_computed_[id] ? 1 : 0;
      result_.paired_count += is_computed_[id] && candidate_.is_paired(id) ? 1 : 0;
    }
    for (const ValueId id : reference_.graph().outputs) {
      if (order_ == OutputOrder::none && reference_.is_activation(id) && reference_.is_ready(id))
        result_.reference_outputs.emplace_back(id, reference_.get_value(id));
    }
    result_.activations = candidate_.activations();
    return std::move(result_);
  }

 private:
  // The quantiser of a mask or table replaces no activation function, even if its range starts at zero.
  void remove_auxiliary_clamps() {
    const auto is_quantiser = [](const Node& node) { return node.has_trait(kQuantises) && !node.outputs.empty(); };
    if (std::ranges::any_of(reference_.graph().nodes, is_quantiser)) return;
    for (const Node& node : candidate_.graph().nodes) {
      if (is_quantiser(node) && !produces_activation(node, candidate_.categories()))
        candidate_.activations()[node.outputs[0]] = Interval();
    }
  }

  bool advance_execution() {
    const int candidate_depth = candidate_.next_unmatched_depth();
    const int reference_depth = reference_.next_unmatched_depth();
    // A node whose result the reference has cached runs immediately; delaying the node would increase memory use.
    const bool has_cached_result =
        candidate_depth <= max_unmatched_depth_ && node_cache_.has_equivalent_node(candidate_, candidate_.next_node());
    if (!has_cached_result &&
        reference_depth <= std::min(candidate_depth, max_unmatched_depth_) + kReferenceLookahead) {
      run_next_node(reference_, candidate_);
    } else if (candidate_depth <= max_unmatched_depth_) {
      run_next_node(candidate_, reference_);
    } else {
      return false;
    }
    return true;
  }

  void run_next_node(IncrementalExecutor& executor, IncrementalExecutor& other_executor) {
    const NodeId id = executor.pop_next_node();
    is_search_exhausted_ = false;
    const Node& node = executor.graph().nodes[id];
    progress_.report(node, candidate_.get_completed_fraction());
    try {
      const std::vector<Value> inputs = executor.get_inputs(id);
      executor.store_outputs(id, &executor == &reference_ ? run_reference(id, inputs) : run_candidate(id, inputs));
    } catch (const Unsupported& error) {
      const Diagnostic reason = describe_unsupported_error(error);
      if (std::ranges::find(result_.unchecked, reason) == result_.unchecked.end()) result_.unchecked.push_back(reason);
      return;
    }
    for (const ValueId output : node.outputs) {
      if (output == kNoValue || !executor.is_activation(output) || !executor.is_live(output) ||
          executor.is_paired(output))
        continue;
      if (&executor == &candidate_) is_computed_[output] = true;
      try_pair_tensor(executor, other_executor, output);
    }
  }

  std::vector<Value> run_reference(NodeId id, const std::vector<Value>& inputs) {
    const Node& node = reference_.graph().nodes[id];
    NodeLog log;
    std::vector<Value> outputs = run_node(reference_.graph(), node, inputs, reference_.get_precision_config(id), log);
    node_cache_.record_node(id, inputs);
    if (node.has_trait(kClamps) && log.clamp_range) reference_clamps_[id] = *log.clamp_range;
    return outputs;
  }

  std::vector<Value> run_candidate(NodeId id, const std::vector<Value>& inputs) {
    if (candidate_.graph().nodes[id].has_trait(kQuantises)) infer_fused_activation(id, inputs);
    std::vector<Value> outputs = node_cache_.run_or_reuse(candidate_, id, inputs);
    if (observer_ != nullptr) observer_->record_exact(candidate_.graph().nodes[id], outputs);
    return outputs;
  }

  // Converters remove a Relu or Clip if the following quantiser clamps to the same range. That clamp is part of the
  // graph's semantics; any other clamp is saturation, which exact mode omits.
  void infer_fused_activation(NodeId id, const std::vector<Value>& inputs) {
    const Node& node = candidate_.graph().nodes[id];
    const ValueId output = node.outputs[0];
    const bool is_fused = candidate_.has_encoding(output);
    ValueId matched_value = is_fused ? kNoValue : candidate_.get_match(node.inputs[0]).matched_value;
    if (!is_fused &&
        (matched_value == kNoValue || node.has_trait(kContraction) || candidate_.has_encoding(node.inputs[0])))
      return;
    NodeLog log;
    const Tensor levels =
        run_node(candidate_.graph(), node, inputs, {.activation_range = Interval()}, log).front().tensor;
    if (is_fused) {
      // The tensor before the clamp is internal to the operator.
      const Tensor values = candidate_.decode_levels(output, levels);
      const std::optional<ScoredMatch> match =
          find_live_match({values, TensorSample(values), candidate_.noise(output)}, candidate_, output, reference_);
      if (!match) return;
      matched_value = match->tensor_match.matched_value;
    }
    Interval activation;
    for (const NodeId consumer : reference_.graph().values[matched_value].consumers) {
      if (reference_.graph().nodes[consumer].has_trait(kQuantises)) return;
      const auto clamp = reference_clamps_.find(consumer);
      if (clamp == reference_clamps_.end() || !log.clamp_range) continue;
      const double tolerance = kScaleTolerance * (log.clamp_range->high - log.clamp_range->low);
      if (log.clamp_range->low >= clamp->second.low - tolerance &&
          log.clamp_range->high <= clamp->second.high + tolerance) {
        activation = clamp->second;
      }
    }
    candidate_.activations()[output] = activation;
  }

  // The output of a wrong Transpose must not be paired, so a layout change must first appear at a contraction.
  bool may_transpose(const IncrementalExecutor& executor, ValueId id) const {
    if (executor.producer(id) == kNoNode) return true;
    const Node& node = executor.producer_node(id);
    if (!node.has_trait(kDataMovement))
      return executor.unmatched_depth(id) >= kContractionDepth || follows_transposed_match(executor, node);
    // Allow the data movement that concatenates attention heads.
    return any_transposed_ && executor.unmatched_depth(id) >= kMinHeadConcatenationDepth;
  }

  static std::optional<ScoredMatch> find_live_match(const MatchQuery& query, const IncrementalExecutor& executor,
                                                    ValueId id, IncrementalExecutor& other_executor) {
    return find_match(query, other_executor, list_match_candidates(executor, id, query.tensor.count(), other_executor));
  }

  void try_pair_tensor(IncrementalExecutor& executor, IncrementalExecutor& other_executor, ValueId id) {
    const Tensor tensor = executor.get_decoded_tensor(id);
    if (!tensor) return;
    const bool is_candidate = &executor == &candidate_;
    const std::optional<ScoredMatch> match =
        find_live_match({tensor, executor.sample(id), executor.noise(id), may_transpose(executor, id),
                         executor.get_interleaving_period(id)},
                        executor, id, other_executor);
    // Pairing the wrong one of two similar tensors would make the node between them appear to be missing or extra.
    if (!match || match->is_ambiguous) return;
    // After an unpaired contraction, a few indices can equal unrelated ones by chance, and would stay wrong once the
    // fault upstream is replaced.
    if (executor.sample(id).is_integer && tensor.count() < kMinElementsForEstimate &&
        candidate_.unmatched_depth(is_candidate ? id : match->tensor_match.matched_value) >= kContractionDepth)
      return;
    // A layout change alters some shape. Until a shape change is observed, a transposed square matrix is more likely a
    // fault.
    const LayoutTransform& layout = match->tensor_match.layout;
    if (!any_transposed_ && !layout.axes.empty() && layout.from == layout.to) return;
    if (executor.unmatched_depth(id) > kInitialMaxUnmatchedDepth) max_unmatched_depth_ = kInitialMaxUnmatchedDepth;
    any_transposed_ |= !match->tensor_match.layout.axes.empty();
    const TensorMatch inverse_match{id, match->tensor_match.layout.inverse()};
    const ValueId candidate_id = is_candidate ? id : match->tensor_match.matched_value;
    const Mismatch pair{candidate_id,
                        candidate_.encode_match(candidate_id, is_candidate ? match->tensor_match : inverse_match)};
    if (!ErrorBound().contains(match->distance) && !candidate_.is_paired(pair.candidate)) {
      if (const auto hidden_mismatch = find_hidden_mismatch(reference_, candidate_, node_cache_, pair))
        return resolve_mismatch(*hidden_mismatch, false);
      if (is_attenuated_fault(reference_, candidate_, pair, match->distance)) return;
    }
    accept_pair(pair, match->distance);
  }

  // Pairs two tensors whose difference is not a fault.
  void accept_pair(const Mismatch& pair, const Distance& error) {
    result_.max_accepted_error = std::max(result_.max_accepted_error, error.rms);
    link_pair(pair, error);
  }

  void link_pair(const Mismatch& pair, const Distance& error) {
    const ValueId candidate_id = pair.candidate;
    const ValueId reference_id = pair.reference_match.matched_value;
    if (!candidate_.is_paired(candidate_id)) {
      const Tensor value = reference_.get_matched_tensor(pair.reference_match);
      candidate_.replace_value(candidate_id, value.with_type(candidate_.sample(candidate_id).type),
                               error.max > kFloat64Noise);
      candidate_.set_match(candidate_id, pair.reference_match);
      if (observer_ != nullptr && error.max > kFloat64Noise) observer_->record_replacement(candidate_id, value);
    }
    if (!reference_.is_paired(reference_id) && !pair.reference_match.layout.slice)
      reference_.set_match(reference_id, {candidate_id, pair.reference_match.layout.inverse()});
  }

  bool pair_slices() {
    bool any_paired = false;
    for (const ValueId id : find_split_tensors(reference_, candidate_)) {
      if (!candidate_.is_live(id) || candidate_.unmatched_depth(id) >= kMaxSliceMatchDepth) continue;
      const std::optional<ScoredMatch> match =
          find_matching_slice({candidate_.get_decoded_tensor(id), candidate_.sample(id), candidate_.noise(id)},
                              reference_, find_unsplit_tensors(reference_));
      if (!match) continue;
      accept_pair({id, candidate_.encode_match(id, match->tensor_match)}, match->distance);
      any_paired = true;
    }
    return any_paired;
  }

  bool search_for_fault() {
    const bool at_end =
        candidate_.next_unmatched_depth() == kInfiniteDepth && reference_.next_unmatched_depth() == kInfiniteDepth;
    if (is_search_exhausted_) return false;
    if (at_end && order_ != OutputOrder::none && find_mismatched_output() < 0 && result_.unchecked.empty())
      return false;
    const int max_unmatched_depth = at_end ? kInfiniteDepth : max_unmatched_depth_ - kContractionDepth;
    std::optional<Mismatch> mismatch = mismatch_search_.resume_search(max_unmatched_depth, any_transposed_);
    if (!mismatch && pair_slices()) return true;
    if (!mismatch) mismatch = mismatch_search_.find_mismatch(max_unmatched_depth, any_transposed_);
    if (mismatch) {
      // If a whole block is missing, the next block resembles a faulty copy of the missing block until the reference
      // has run further.
      if (at_end || max_unmatched_depth_ > kInitialMaxUnmatchedDepth ||
          candidate_.unmatched_depth(mismatch->candidate) < kMaxImmediateMismatchDepth) {
        resolve_mismatch(*mismatch);
        max_unmatched_depth_ = kInitialMaxUnmatchedDepth;
        return true;
      }
    }
    max_unmatched_depth_ = std::min(2 * max_unmatched_depth_ + 1, kInfiniteDepth / 2);
    is_search_exhausted_ = at_end;
    return !at_end;
  }

  Distance measure_error(const Mismatch& mismatch) {
    const auto decode = [&](const Tensor& tensor) { return candidate_.decode_levels(mismatch.candidate, tensor); };
    return compute_distance(decode(mismatch.reference_match.layout.apply(
                                flatten_value(reference_.get_value(mismatch.reference_match.matched_value)))),
                            decode(flatten_value(candidate_.get_value(mismatch.candidate))));
  }

  // Pairs the tensors of `mismatch`, and records a fault unless rounded constants explain `error`.
  void resolve_mismatch(const Mismatch& mismatch, bool trace_upstream = true) {
    const Distance error = measure_error(mismatch);
    if (is_constant_noise(reference_, candidate_, mismatch, error)) return accept_pair(mismatch, error);
    if (trace_upstream) {
      const Mismatch upstream_mismatch = trace_mismatch_upstream(reference_, candidate_, mismatch, true);
      if (upstream_mismatch.candidate != mismatch.candidate) return resolve_mismatch(upstream_mismatch, false);
    }
    // If one edit corrects a branch, that branch compensates for no other, so each has its own fault.
    for (const Mismatch& branch : find_branch_mismatches(reference_, candidate_, mismatch)) {
      if (has_correcting_edit(reference_, candidate_, branch, search_history_)) return resolve_mismatch(branch, false);
    }
    record_fault(mismatch, -1);
    link_pair(mismatch, error);
  }

  void profile_fault(const Mismatch& mismatch, Explanation& explanation) {
    if (!mismatch.reference_match.layout.is_applicable()) return;
    const Tensor expected = mismatch.reference_match.layout.apply(
        flatten_value(reference_.get_value(mismatch.reference_match.matched_value)));
    const Tensor actual = flatten_value(candidate_.get_value(mismatch.candidate));
    observer_->record_fault(mismatch.candidate, expected, actual);
    if (!fault_kinds_.contains(explanation.kind)) explanation.finding.map = observer_->map_error(expected, actual);
  }

  // Returns the fault that `id`, or one of its unpaired ancestors, had in an earlier decode step.
  const Fault* find_fault_of_earlier_step(ValueId id) const {
    const auto get_name = [&](ValueId value) -> const std::string& { return candidate_.graph().values[value].name; };
    const Fault* fault = nullptr;
    find_ancestor_nodes(candidate_.graph(), {id}, [&](ValueId value) {
      const int64_t step = parse_step_number(get_name(value));
      if (fault != nullptr || step == 0 || (value != id && candidate_.is_paired(value))) return true;
      const auto entry = fault_index_by_tensor_.find(remove_step_suffix(get_name(value)));
      if (entry != fault_index_by_tensor_.end() &&
          parse_step_number(get_name(result_.faults[entry->second].replacement.target)) < step)
        fault = &result_.faults[entry->second];
      return fault != nullptr;
    });
    return fault;
  }

  // A tensor that was wrong in an earlier decode step has the same fault, even if its own step has no match for it. A
  // new explanation would include the cache entries that the fault has corrupted.
  bool record_fault_of_earlier_step(const Mismatch& mismatch, int output_index) {
    const Fault* earlier_fault = find_fault_of_earlier_step(mismatch.candidate);
    fault_index_by_tensor_.try_emplace(remove_step_suffix(candidate_.graph().values[mismatch.candidate].name),
                                       result_.faults.size());
    if (earlier_fault == nullptr) return false;
    Fault fault{earlier_fault->explanation, make_replacement(reference_, candidate_, mismatch)};
    fault.replacement.output_index = output_index;
    if (observer_ != nullptr) profile_fault(mismatch, fault.explanation);
    result_.faults.push_back(std::move(fault));
    return true;
  }

  void record_fault(const Mismatch& mismatch, int output_index) {
    if (record_fault_of_earlier_step(mismatch, output_index)) return;
    constexpr size_t kCheckpointBudgetBytes = size_t{192} << 20;
    Fault fault{.explanation = explain_mismatch(reference_, candidate_, mismatch, search_history_),
                .replacement = make_replacement(reference_, candidate_, mismatch)};
    fault.replacement.output_index = output_index;
    if (observer_ != nullptr) profile_fault(mismatch, fault.explanation);
    // A node runs once in each decode step.
    fault.explanation.site.name = remove_step_suffix(fault.explanation.site.name);
    const auto [site, is_new] = fault_index_by_site_.try_emplace(fault.explanation.site, result_.faults.size());
    if (!is_new) merge_explanations(result_.faults[site->second].explanation, fault.explanation);
    if (fault_kinds_.insert(fault.explanation.kind).second) {
      KnownValues checkpoint = candidate_.create_checkpoint();
      size_t bytes = checkpoint_bytes_;
      for (const auto& [id, value] : checkpoint) bytes += value.tensor.buffer()->size();
      if (bytes <= kCheckpointBudgetBytes) {
        fault.checkpoint = std::move(checkpoint);
        checkpoint_bytes_ = bytes;
      }
    }
    result_.faults.push_back(std::move(fault));
  }

  Mismatch make_output_mismatch(const OutputPair& pair) {
    const ValueId candidate_id = candidate_.graph().outputs[pair.candidate];
    const LayoutTransform layout{.from = pair.exact.shape(),
                                 .to = flatten_value(candidate_.get_value(candidate_id)).shape()};
    return {candidate_id, {reference_.graph().outputs[pair.reference], layout}};
  }

  // Returns the index of the first output that differs and has no replacement, or -1.
  int find_mismatched_output() {
    if (!outputs_paired_)
      result_.outputs = pair_outputs(reference_, candidate_, order_, listed_output_count_, output_errors_);
    outputs_paired_ = true;
    for (int index = settled_output_count_; index < std::ssize(result_.outputs); ++index) {
      const OutputPair& pair = result_.outputs[index];
      const ValueId candidate_id = candidate_.graph().outputs[pair.candidate];
      const bool is_replaced = replaced_outputs_.contains(index);
      if (!is_replaced && !tensors_match(pair.exact, flatten_value(candidate_.get_value(candidate_id)))) return index;
      if (index == settled_output_count_ && (is_replaced || candidate_.is_paired(candidate_id)))
        ++settled_output_count_;
    }
    return -1;
  }

  // Compares the graph outputs, which must match even if no intermediate tensors do.
  bool check_outputs() {
    const int index = find_mismatched_output();
    if (index < 0) {
      result_.unchecked.insert(result_.unchecked.end(), output_errors_.begin(), output_errors_.end());
      return false;
    }
    Mismatch mismatch = make_output_mismatch(result_.outputs[index]);
    const LayoutTransform& layout = mismatch.reference_match.layout;
    const bool has_same_element_count = layout.is_applicable();
    const bool can_substitute =
        has_same_element_count && candidate_.is_activation(mismatch.candidate) &&
        !candidate_.is_paired(mismatch.candidate) && candidate_.producer(mismatch.candidate) != kNoNode &&
        candidate_.get_tensor(mismatch.candidate) && reference_.get_tensor(mismatch.reference_match.matched_value);
    if (can_substitute) {
      resolve_mismatch(mismatch, ++trace_count_ <= kMaxUpstreamTraces);
      return true;
    }
    replaced_outputs_.insert(index);
    const ErrorBound error_bound(get_mismatch_noise(reference_, candidate_, mismatch));
    if (has_same_element_count && error_bound.contains(measure_error(mismatch))) return true;
    record_fault(mismatch, result_.outputs[index].candidate);
    if (!has_same_element_count) result_.faults.back().replacement.result.layout.to = layout.from;
    return true;
  }

  IncrementalExecutor reference_;
  IncrementalExecutor candidate_;
  NodeResultCache node_cache_;
  MismatchSearch mismatch_search_;
  OutputOrder order_;
  size_t listed_output_count_;
  StageProgress progress_;
  ExecutionObserver* observer_;
  PairingResult result_;
  std::vector<bool> is_computed_;
  std::map<NodeId, Interval> reference_clamps_;
  std::set<std::string> fault_kinds_;
  ParameterSearchHistory search_history_;
  std::map<SiteKey, size_t> fault_index_by_site_;  // index of the first fault at each site
  std::set<int> replaced_outputs_;
  std::map<std::string, size_t> fault_index_by_tensor_;  // index of the first fault, by the name without its step
  Diagnostics output_errors_;
  size_t checkpoint_bytes_ = 0;
  int max_unmatched_depth_ = kInitialMaxUnmatchedDepth;
  int trace_count_ = 0;
  bool any_transposed_;
  bool outputs_paired_ = false;
  int settled_output_count_ = 0;      // the leading outputs that are replaced, or paired and equal
  bool is_search_exhausted_ = false;  // both graphs have ended, and no node has run since the last search failed
};

}  // namespace

PairingResult pair_tensors(GraphWithInputs reference, GraphWithInputs candidate, const ConstantPairs& constants,
                           OutputOrder order, const ProgressCallback& progress, ExecutionObserver* observer,
                           size_t listed_output_count) {
  return LockstepExecutor(reference, candidate, constants, order, progress, observer, listed_output_count).run();
}

}  // namespace tensorblame
