#include "analysis/runtime_verification/trace_matching.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "analysis/activation_matching/incremental_executor.h"
#include "analysis/core/execution_observer.h"
#include "analysis/runtime_verification/merged_tensors.h"
#include "kernels/convert.h"
#include "numerics/kernel_noise.h"
#include "numerics/sample_sizes.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_sample.h"
#include "numerics/thresholds/kernel_error.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// Zeros, NaNs and mask constants do not identify a tensor.
bool is_distinctive(const TensorSample& sample) {
  return std::ranges::any_of(sample.values, [](double value) { return std::isnormal(value) && !is_mask_value(value); });
}

// Returns the reshapes and transpositions of `trace_tensor` that have `shape`.
std::vector<Tensor> enumerate_views(const Tensor& trace_tensor, const Shape& shape) {
  std::vector<Tensor> views;
  if (is_regrouping(trace_tensor.shape(), shape)) views.push_back(reshape(trace_tensor, shape));
  if (remove_unit_axes(trace_tensor.shape()) == remove_unit_axes(shape)) return views;
  for (const LayoutTransform& layout : enumerate_transpositions(trace_tensor.shape(), shape))
    views.push_back(layout.apply(trace_tensor));
  return views;
}

class TraceMatcher {
 public:
  TraceMatcher(const ModelInstance& instance, const TensorTypeTable& tensor_types)
      : instance_(instance),
        graph_(instance.graph),
        tensor_types_(tensor_types),
        categories_(categorise_values(instance.graph)) {
    for (const auto& [id, value] : instance.inputs) observations_[id] = value.tensor;
  }

  MatchedTrace run(std::span<const NamedTensor> trace_tensors) {
    std::unordered_map<std::string_view, ValueId> by_name;
    for (const Node& node : graph_.nodes) {
      if (!node.outputs.empty() && node.outputs[0] != kNoValue) by_name[node.name] = node.outputs[0];
    }
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) by_name[graph_.values[id].name] = id;
    for (const NamedTensor& trace_tensor : trace_tensors) {
      const auto name_match = by_name.find(trace_tensor.name);
      if (name_match == by_name.end() || !match_by_name(name_match->second, trace_tensor.tensor))
        unmatched_tensors_.push_back({&trace_tensor});
    }
    try {
      for (const bool use_wide_tolerance : {false, true}) {
        use_wide_tolerance_ = use_wide_tolerance;
        while (!unmatched_tensors_.empty() && (match_by_value() || match_after_fault())) {
        }
      }
    } catch (const Error&) {
      // A node that cannot run ends the search; verification reports the node.
    }
    match_outputs();
    MatchedTrace result{.observations = std::move(observations_)};
    for (const UnmatchedTraceTensor& entry : unmatched_tensors_)
      result.unmatched_names.push_back(entry.trace_tensor->name);
    return result;
  }

 private:
  struct Match {
    double error = HUGE_VAL;
    ValueId value = kNoValue;
    Tensor view;
    int64_t start = 0;  // if `view` is a part of the value: see TracePart
  };
  struct UnmatchedTraceTensor {
    const NamedTensor* trace_tensor;
    Match best_match;
    Match best_part;
  };

  bool match_by_name(ValueId id, const Tensor& trace_tensor) {
    if (graph_.values[id].producer == kNoNode) return true;  // an input or a weight
    const std::optional<TensorType>& tensor_type = tensor_types_[id];
    const bool has_same_count = tensor_type && get_element_count(tensor_type->shape) == trace_tensor.count();
    // A different layout must be matched by value, except for a Transpose, where a different layout indicates a fault.
    const bool allows_other_layout = !graph_.nodes[graph_.values[id].producer].has_trait(kDataMovement) ||
                                     graph_.nodes[graph_.values[id].producer].inputs.size() > 1;
    const bool is_transposed = has_same_count && !is_regrouping(trace_tensor.shape(), tensor_type->shape) &&
                               !enumerate_transpositions(trace_tensor.shape(), tensor_type->shape).empty();
    if (is_transposed && allows_other_layout) return false;
    observations_[id] = convert_to_tensor_type(
        has_same_count && !is_transposed ? reshape(trace_tensor, tensor_type->shape) : trace_tensor, tensor_type);
    return true;
  }

  // The strict tolerance is tried first; otherwise tensors after a small fault would match and mask the fault. The
  // relaxed tolerance is for devices that compute in a narrower type than the trace stores.
  bool is_within_tolerance(const UnmatchedTraceTensor& entry, const Match& match) const {
    if (match.value == kNoValue) return false;
    const DType declared_type = tensor_types_[match.value] ? tensor_types_[match.value]->type : DType::f32;
    const double roundoff =
        std::max(get_unit_roundoff(declared_type), get_unit_roundoff(entry.trace_tensor->tensor.type()));
    return match.error < (use_wide_tolerance_ ? kMaxTraceMatchError : get_strict_trace_tolerance(roundoff));
  }

  // Computes `requested_values` from the matched tensors and records the closest value for each unmatched trace tensor.
  void find_best_matches(const std::vector<ValueId>& requested_values, const Observations& assumed_values,
                         const std::function<bool(NodeId)>& is_eligible) {
    for (UnmatchedTraceTensor& entry : unmatched_tensors_) entry.best_match = entry.best_part = {};
    KnownValues known_values(observations_.begin(), observations_.end());
    known_values.insert(known_values.end(), assumed_values.begin(), assumed_values.end());
    RunOptions options{.precision_policy = instance_.create_policy({})};
    options.on_node_finished = [&](NodeId id, std::span<Value> outputs, const NodeLog&) {
      for (size_t index = 0; index < outputs.size() && is_eligible(id); ++index) {
        const ValueId output = graph_.nodes[id].outputs[index];
        if (outputs[index].tensor && categories_[output] == ValueCategory::activation &&
            !observations_.contains(output) && !assumed_values.contains(output)) {
          update_best_matches(output, outputs[index].tensor);
          // A projection, or the addition of its bias.
          if (graph_.nodes[id].has_trait(kContraction | kCommutative)) update_best_parts(output, outputs[index].tensor);
        }
      }
    };
    GraphExecution run(graph_, known_values, requested_values, options);
    for (const ValueId id : requested_values) run.take_value(id);
  }

  void update_best_matches(ValueId id, const Tensor& tensor) {
    const bool is_output = std::ranges::count(graph_.outputs, id) > 0;
    std::optional<TensorSample> computed_sample;
    for (UnmatchedTraceTensor& entry : unmatched_tensors_) {
      if (entry.trace_tensor->tensor.count() != tensor.count()) continue;
      if (!computed_sample) computed_sample.emplace(tensor, kTraceSampleSize);
      for (const Tensor& view : enumerate_views(entry.trace_tensor->tensor, tensor.shape())) {
        const TensorSample traced_sample(view, kTraceSampleSize);
        if (!is_distinctive(traced_sample)) continue;
        const double error = compute_sampled_error(traced_sample.values, computed_sample->values);
        // Among equal tensors, prefers the first, unless a later tensor is a graph output.
        if (error < entry.best_match.error * (1 - kMinSignificantRelativeError) ||
            (is_output && error <= entry.best_match.error * (1 + kMinSignificantRelativeError)))
          entry.best_match = {error, id, view};
      }
    }
  }

  void update_best_parts(ValueId id, const Tensor& tensor) {
    for (UnmatchedTraceTensor& entry : unmatched_tensors_) {
      const std::optional<TracePart> part = find_closest_part(entry.trace_tensor->tensor, tensor);
      if (part && part->error < std::min(entry.best_part.error, kMaxTraceMatchError) &&
          is_distinctive(TensorSample(part->view, kTraceSampleSize)))
        entry.best_part = {part->error, id, part->view, part->start};
    }
  }

  // Records each value whose parts all match.
  bool match_merged_values() {
    std::map<ValueId, std::vector<TracePart>> parts_by_value;
    for (const UnmatchedTraceTensor& entry : unmatched_tensors_) {
      const auto& [error, id, view, start] = entry.best_part;
      if (is_within_tolerance(entry, entry.best_part) && tensor_types_[id]) parts_by_value[id].push_back({view, start});
    }
    for (const auto& [id, parts] : parts_by_value) {
      if (const Tensor merged_tensor = merge_trace_parts(parts, tensor_types_[id]->shape.back()))
        record_match({0, id, merged_tensor});
    }
    return std::erase_if(unmatched_tensors_, [&](const UnmatchedTraceTensor& entry) {
             return is_within_tolerance(entry, entry.best_part) && observations_.contains(entry.best_part.value);
           }) > 0;
  }

  bool record_match(const Match& match) {
    observations_.try_emplace(
        match.value,
        convert_to_tensor_type(match.view, tensor_types_[match.value]));  // hooks often record a tensor twice
    return true;
  }

  // Returns the graph outputs and the inputs of the matched tensors' producers.
  std::vector<ValueId> get_search_targets() const {
    std::vector<ValueId> ids = graph_.outputs;
    for (const auto& [id, tensor] : observations_) {
      if (graph_.values[id].producer == kNoNode) continue;
      const std::vector<ValueId>& inputs = graph_.nodes[graph_.values[id].producer].inputs;
      std::ranges::copy_if(inputs, std::back_inserter(ids), [](ValueId input) { return input != kNoValue; });
    }
    return ids;
  }

  bool match_by_value() {
    find_best_matches(get_search_targets(), {}, [](NodeId) { return true; });
    const size_t matched_count = std::erase_if(unmatched_tensors_, [&](const UnmatchedTraceTensor& entry) {
      return is_within_tolerance(entry, entry.best_match) && record_match(entry.best_match);
    });
    return match_merged_values() || matched_count > 0;
  }

  // No tensor matches downstream of a fault. Assigns an unmatched trace tensor to the earliest value for which the
  // substitution makes another trace tensor match.
  bool match_after_fault() {
    std::vector<ValueId> matched_ids;
    for (const auto& [id, tensor] : observations_) matched_ids.push_back(id);
    const std::vector<bool> is_upstream =
        find_required_nodes(graph_, matched_ids, std::vector<bool>(graph_.values.size()));
    const std::vector<UnmatchedTraceTensor> saved_entries = unmatched_tensors_;
    size_t trial_count = 0;
    for (NodeId id = 0; id < std::ssize(graph_.nodes) && trial_count < kMaxTraceTrialCount; ++id) {
      const Node& node = graph_.nodes[id];
      if (is_upstream[id] || is_value_preserving(node) || !produces_activation(node, categories_) ||
          node.outputs[0] == kNoValue || !tensor_types_[node.outputs[0]])
        continue;
      const ValueId value = node.outputs[0];
      // Tries the tensors whose best match was `value` first, then the others in trace order.
      std::vector<size_t> order;
      for (size_t index = 0; index < saved_entries.size(); ++index) {
        if (is_regrouping(saved_entries[index].trace_tensor->tensor.shape(), tensor_types_[value]->shape))
          order.push_back(index);
      }
      move_to_front(order, [&](size_t index) {
        return saved_entries[index].best_match.value == value && saved_entries[index].best_match.error < 1;
      });
      order.resize(std::min(order.size(), kMaxTraceTrialsPerNode));
      for (const size_t index : order) {
        const Match hypothesis{0, value,
                               reshape(saved_entries[index].trace_tensor->tensor, tensor_types_[value]->shape)};
        ++trial_count;
        if (!enables_downstream_match(hypothesis)) continue;
        unmatched_tensors_.erase(unmatched_tensors_.begin() + static_cast<int64_t>(index));
        return record_match(hypothesis);
      }
    }
    unmatched_tensors_ = saved_entries;
    return false;
  }

  // Only a match downstream of a contraction confirms that `hypothesis` is in the correct layer.
  bool enables_downstream_match(const Match& hypothesis) {
    std::map<ValueId, int> depths = {{hypothesis.value, 0}};
    std::set<NodeId> eligible_nodes;
    std::vector<ValueId> requested_values;
    for (NodeId id = graph_.values[hypothesis.value].producer + 1; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      int depth = -1;
      for (const ValueId input : node.inputs) {
        if (const auto input_depth = depths.find(input); input_depth != depths.end())
          depth = std::max(depth, input_depth->second + get_node_depth(node));
      }
      if (depth < 0 || node.has_trait(kReadsShape)) continue;
      for (const ValueId output : node.outputs) {
        if (output == kNoValue || observations_.contains(output)) continue;
        depths[output] = depth;
        if (depth < kMaxTraceSearchDepth) requested_values.push_back(output);
        if (depth >= kContractionDepth || graph_.values[output].consumers.empty()) eligible_nodes.insert(id);
      }
    }
    find_best_matches(requested_values,
                      {{hypothesis.value, convert_to_tensor_type(hypothesis.view, tensor_types_[hypothesis.value])}},
                      [&](NodeId id) { return eligible_nodes.contains(id); });
    return std::ranges::any_of(unmatched_tensors_, [&](const UnmatchedTraceTensor& entry) {
      return is_within_tolerance(entry, entry.best_part) ||
             (is_within_tolerance(entry, entry.best_match) &&
              entry.best_match.view.buffer() != hypothesis.view.buffer());
    });
  }

  // An incorrect output has no match and no consumers, so the output is assigned the last unmatched trace tensor of its
  // shape.
  void match_outputs() {
    for (auto id = graph_.outputs.rbegin(); id != graph_.outputs.rend(); ++id) {
      if (observations_.contains(*id) || !tensor_types_[*id]) continue;
      const auto entry =
          std::find_if(unmatched_tensors_.rbegin(), unmatched_tensors_.rend(), [&](const UnmatchedTraceTensor& other) {
            return remove_unit_axes(other.trace_tensor->tensor.shape()) == remove_unit_axes(tensor_types_[*id]->shape);
          });
      if (entry == unmatched_tensors_.rend()) continue;
      record_match({0, *id, entry->trace_tensor->tensor});
      unmatched_tensors_.erase(std::next(entry).base());
    }
  }

  const ModelInstance& instance_;
  const Graph& graph_;
  const TensorTypeTable& tensor_types_;
  std::vector<ValueCategory> categories_;
  Observations observations_;
  std::vector<UnmatchedTraceTensor> unmatched_tensors_;
  bool use_wide_tolerance_ = false;
};

}  // namespace

MatchedTrace match_trace(const ModelInstance& instance, const TensorTypeTable& tensor_types,
                         std::span<const NamedTensor> trace_tensors) {
  return TraceMatcher(instance, tensor_types).run(trace_tensors);
}

}  // namespace tensorblame
