#include "analysis/constant_matching/lossy_weights.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "analysis/constant_matching/compression_detection.h"
#include "analysis/constant_matching/derived_constants.h"
#include "analysis/constant_matching/quantised_weights.h"
#include "analysis/core/layout.h"
#include "graph/dependence.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "numerics/sample_sizes.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_sample.h"
#include "numerics/thresholds/matching.h"
#include "support/vector_utils.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

double compute_zero_fraction(const TensorSample& sample) {
  return static_cast<double>(std::ranges::count(sample.values, 0.0)) / static_cast<double>(sample.values.size());
}

// Estimates the relative compression error of `weight` from its level count and its fraction of zeros.
double estimate_palette_noise(const Tensor& weight) {
  const TensorSample sample(weight, kWeightSampleSize);
  const size_t level_count = std::set<double>(sample.values.begin(), sample.values.end()).size();
  return std::clamp(1 / static_cast<double>(level_count), compute_zero_fraction(sample) * kMaxUnmatchedWeightNoise,
                    kMaxUnmatchedWeightNoise);
}

class LossyWeightPairer {
 public:
  LossyWeightPairer(const Graph& reference, const Graph& candidate, const ConstantIndex& originals,
                    ConstantPairs& pairs)
      : reference_(reference),
        candidate_(candidate),
        originals_(originals),
        pairs_(pairs),
        categories_(categorise_values(candidate)),
        is_resolved_(candidate.values.size()) {}

  void pair_all_split_weights() {
    for (const Node& node : candidate_.nodes) {
      if (!node.has_trait(kCommutative) || node.inputs.size() != 2) continue;
      const Node* first = find_contraction_producer(node.inputs[0]);
      const Node* second = find_contraction_producer(node.inputs[1]);
      if (first == nullptr || second == nullptr || first == second || first->inputs[0] != second->inputs[0]) continue;
      record_split(first->inputs[1], second->inputs[1]);
    }
    for_each_split([&](ValueId id, const Tensor& weight) {
      return pair_lossy_copy(id, weight, is_noisy_copy, kMaxOriginalSearchCount);
    });
  }

  std::set<int64_t> pair_all_weights() {
    for_each_split([&](ValueId, const Tensor& weight) {
      unmatched_counts_.insert(weight.count());
      return false;
    });
    const auto pair_palettised_weight = [&](const Node& node) {
      if (!is_palettised_or_sparse(node) || is_uniform_decoder(node)) return;
      // The graph declares this weight as compressed, so an approximate match is sufficient.
      const Tensor weight = evaluate_weight(node.outputs[0]);
      if (weight && !pair_lossy_copy(node.outputs[0], weight, is_noisy_copy, kMaxOriginalSearchCount))
        unmatched_counts_.insert(weight.count());
    };
    std::vector<const Node*> decoders;
    std::vector<const Node*> postponed_nodes;  // the exact test of their levels takes precedence
    for_each_decoder([&](const Node& node) {
      if (is_integer_decoder(node)) decoders.push_back(&node);
      is_integer_decoder(node) || has_moved_levels(node) ? postponed_nodes.push_back(&node)
                                                         : pair_palettised_weight(node);
    });
    unmatched_counts_.merge(pair_quantised_weights(reference_, candidate_, decoders, originals_, pairs_));
    for (const Node* node : postponed_nodes) {
      if (requires_pairing(node->outputs[0])) pair_palettised_weight(*node);
    }
    for (ValueId id = 0; id < std::ssize(candidate_.values); ++id) {
      const Tensor& weight = candidate_.values[id].constant;
      if (!weight || categories_[id] != ValueCategory::weight || !is_float(weight.type()) ||
          remove_unit_axes(weight.shape()).size() < 2 || !requires_pairing(id))
        continue;
      pairs_.compressed_count +=
          pair_lossy_copy(id, weight, is_compressed_copy, kMaxUndeclaredOriginalSearchCount) ? 1 : 0;
    }
    return std::move(unmatched_counts_);
  }

  void pair_all_scaled_weights() {
    for_each_split([&](ValueId id, const Tensor& weight) { return pair_scaled_weight(id, weight); });
    for_each_palettised_or_sparse([&](ValueId id, const Tensor& weight) { pair_scaled_weight(id, weight); });
  }

  std::vector<const Node*> list_unpaired_decoders() {
    std::vector<const Node*> decoders;
    for_each_decoder([&](const Node& node) {
      if (is_integer_decoder(node)) decoders.push_back(&node);
    });
    return decoders;
  }

  void estimate_noise() {
    for_each_split([&](ValueId id, const Tensor& weight) {
      pairs_.matched_values.emplace_back(id, weight);
      pairs_.candidate_noise[id] = estimate_palette_noise(evaluate_weight(id));
      pairs_.unmatched_weights.push_back(id);
      return true;
    });
    for_each_palettised_or_sparse([&](ValueId id, const Tensor& weight) {
      propagate_noise_upstream(id, estimate_palette_noise(weight));
      pairs_.unmatched_weights.push_back(id);
    });
  }

 private:
  using Entry = ConstantIndex::Entry;

  bool is_paired(ValueId id) const { return pairs_.candidate_noise[id] == 0; }

  bool is_unprocessed(ValueId id) const { return pairs_.candidate_noise[id] == ConstantPairs::kUnknownNoise; }

  // Either part of a split weight could be mistaken for a pruned copy of the combined weight.
  bool is_part_of_split(ValueId id) const {
    return std::ranges::any_of(pairs_.dense_parts,
                               [&](const auto& parts) { return parts.first == id || parts.second == id; });
  }

  // Returns true if `id` is unpaired and feeds more than resolved weights. Call in reverse topological order.
  bool requires_pairing(ValueId id) {
    const auto is_unresolved_consumer = [&](NodeId consumer) {
      const Node& node = candidate_.nodes[consumer];
      return !node.has_trait(kDequantises | kCommutative) || std::ranges::any_of(node.outputs, [&](ValueId output) {
        return output != kNoValue && !is_resolved_[output] && !is_paired(output);
      });
    };
    is_resolved_[id] = !is_unprocessed(id) || is_part_of_split(id) ||
                       std::ranges::none_of(candidate_.values[id].consumers, is_unresolved_consumer);
    return !is_resolved_[id];
  }

  // Iterates in reverse topological order, because a weight may be decoded in several stages.
  void for_each_decoder(const std::function<void(const Node&)>& visit) {
    for (auto node = candidate_.nodes.rbegin(); node != candidate_.nodes.rend(); ++node) {
      const ValueId id = node->outputs.size() == 1 ? node->outputs[0] : kNoValue;
      if (id != kNoValue && categories_[id] <= ValueCategory::weight && requires_pairing(id)) visit(*node);
    }
  }

  void for_each_palettised_or_sparse(const std::function<void(ValueId, const Tensor&)>& visit) {
    for_each_decoder([&](const Node& node) {
      if (!is_palettised_or_sparse(node) || is_uniform_decoder(node)) return;
      if (const Tensor weight = evaluate_weight(node.outputs[0])) visit(node.outputs[0], weight);
    });
  }

  // Returns true if `node` decodes a palettised or sparse weight, or sums such weights.
  bool is_palettised_or_sparse(const Node& node) const {
    const auto is_decoded = [&](ValueId id) {
      const NodeId source = id == kNoValue ? kNoNode : candidate_.values[id].producer;
      return source != kNoNode && decodes_stored_levels(candidate_.nodes[source]);
    };
    if (categories_[node.outputs[0]] != ValueCategory::weight) return false;
    if (node.has_trait(kDequantises)) return decodes_stored_levels(node) && !has_paired_levels(node);
    return node.has_trait(kCommutative) && std::ranges::all_of(node.inputs, is_decoded) &&
           !std::ranges::all_of(node.inputs, [&](ValueId id) { return is_paired(id); });
  }

  // Levels that the graph itself computes with a quantiser have no loss in exact mode.
  bool decodes_stored_levels(const Node& node) const {
    const ValueId levels = node.has_trait(kDequantises) ? find_levels(node) : kNoValue;
    if (levels == kNoValue) return false;
    const NodeId source = candidate_.values[levels].producer;
    return source == kNoNode || !candidate_.nodes[source].has_trait(kQuantises);
  }

  const Node* find_contraction_producer(ValueId id) const {
    if (id == kNoValue || candidate_.values[id].producer == kNoNode) return nullptr;
    const Node& node = candidate_.nodes[candidate_.values[id].producer];
    const bool has_weight =
        node.inputs.size() > 1 && node.inputs[1] != kNoValue && categories_[node.inputs[1]] == ValueCategory::weight;
    return node.has_trait(kContraction) && has_weight ? &node : nullptr;
  }

  // Returns an empty tensor unless `id` evaluates to a float weight. Graph execution reports evaluation errors later.
  Tensor evaluate_weight(ValueId id) const {
    try {
      Tensor weight =
          GraphExecution(candidate_, {}, {id}, {[](NodeId) { return PrecisionConfig(); }}).take_value(id).tensor;
      return weight && is_float(weight.type()) && weight.count() > kMaxLiteralElementCount ? weight : Tensor();
    } catch (const Error&) {
      return {};
    }
  }

  void propagate_noise_upstream(ValueId weight, double noise) {
    for (std::vector<ValueId> pending_values = {weight}; !pending_values.empty();) {
      const ValueId id = pending_values.back();
      pending_values.pop_back();
      if (id == kNoValue || categories_[id] != ValueCategory::weight || pairs_.candidate_noise[id] >= noise) continue;
      pairs_.candidate_noise[id] = noise;
      if (const NodeId source = candidate_.values[id].producer; source != kNoNode)
        append(pending_values, candidate_.nodes[source].inputs);
    }
  }

  void record_split(ValueId first, ValueId second) {
    if (!is_unprocessed(first) || !is_unprocessed(second)) return;
    const Tensor a = evaluate_weight(first);
    const Tensor b = evaluate_weight(second);
    if (!a || !b || a.shape() != b.shape()) return;
    const double first_density = 1 - compute_zero_fraction(TensorSample(a, kWeightSampleSize));
    const double second_density = 1 - compute_zero_fraction(TensorSample(b, kWeightSampleSize));
    if (first_density < kMajorityFraction * second_density) pairs_.dense_parts.emplace(first, second);
    if (second_density < kMajorityFraction * first_density) pairs_.dense_parts.emplace(second, first);
  }

  // Calls `resolve_weight` with the id of the dense part and the combined weight. If `resolve_weight` returns true,
  // exact runs assign the combined weight to the dense part and zeros to the sparse part.
  void for_each_split(const std::function<bool(ValueId, const Tensor&)>& resolve_weight) {
    for (const auto& [sparse, dense] : pairs_.dense_parts) {
      if (!is_unprocessed(dense) || !is_unprocessed(sparse)) continue;
      const Tensor combined_weight = evaluate_weight(dense) + evaluate_weight(sparse);
      if (!resolve_weight(dense, combined_weight)) continue;
      pairs_.matched_values.emplace_back(
          sparse, Tensor::scalar(0, combined_weight.type()).broadcast_to(combined_weight.shape()));
      pairs_.candidate_noise[sparse] = 0;
    }
  }

  // Returns the first input of `node`, before any data movement.
  ValueId find_levels(const Node& node) const {
    return node.inputs.empty() ? kNoValue : skip_producers(candidate_, node.inputs[0], kAlias | kDataMovement);
  }

  bool has_moved_levels(const Node& node) const { return !node.inputs.empty() && find_levels(node) != node.inputs[0]; }

  bool has_paired_levels(const Node& node) const {
    const ValueId levels = find_levels(node);
    return levels != kNoValue && is_paired(levels);
  }

  bool is_integer_decoder(const Node& node) const {
    const auto is_constant = [&](ValueId id) { return id == kNoValue || candidate_.values[id].constant; };
    if (node.op == nullptr || node.has_trait(kAlias | kDataMovement | kReadsShape) || node.inputs.size() < 2 ||
        node.outputs.size() != 1 || node.inputs[0] == kNoValue || !std::ranges::all_of(node.inputs, is_constant)) {
      return false;
    }
    const DType type = candidate_.values[node.inputs[0]].constant.type();
    return !is_float(type) && type != DType::i64 && !has_paired_levels(node);
  }

  bool is_uniform_decoder(const Node& node) const {
    return is_integer_decoder(node) && probe_decoder(candidate_, node);
  }

  // Calls `visitor` on each original that correlates with a sample of `weight`, until `visitor` returns true.
  bool visit_correlated_originals(const Tensor& weight, size_t max_entry_count,
                                  const std::function<bool(const Entry&, const Tensor&)>& visitor) {
    const TensorSample sample(weight);
    std::vector<const Entry*> entries = originals_.find_nearest(weight, max_entry_count);
    move_to_front(entries, [&](const Entry* entry) { return pairs_.reference_noise[entry->id] != 0; });
    const auto is_close = [&](const Tensor& original) {
      // The smaller sample only preselects, so its limit allows for sampling error.
      return compute_sample_correlation(sample, TensorSample(original)) > kMinCorrelation / 2 &&
             compute_sample_correlation(TensorSample(weight, kWeightSampleSize),
                                        TensorSample(original, kWeightSampleSize)) > kMinCorrelation;
    };
    // Sampling needs no reshape, which would copy a slice of a merged weight.
    const auto has_close_layout = [&](const Tensor& original) {
      const auto is_close_layout = [&](const LayoutTransform& layout) { return is_close(layout.apply(original)); };
      const bool is_found =
          is_close(original) ||
          std::ranges::any_of(enumerate_transpositions(original.shape(), weight.shape()), is_close_layout);
      original.buffer()->release_pages();
      return is_found;
    };
    const bool is_accepted = std::ranges::any_of(entries, [&](const Entry* entry) {
      if (!has_close_layout(entry->tensor)) return false;
      const Tensor original = find_closest_variant(reference_, pairs_, *entry, weight, is_close);
      return original && visitor(*entry, original);
    });
    weight.buffer()->release_pages();
    return is_accepted;
  }

  // `weight` is the decoded tensor that value `id` represents.
  bool pair_lossy_copy(ValueId id, const Tensor& weight, bool (*is_lossy_copy)(const Tensor&, const Tensor&),
                       size_t max_entry_count) {
    return visit_correlated_originals(weight, max_entry_count, [&](const Entry& entry, const Tensor& original) {
      return is_lossy_copy(original, weight) && record_match(id, weight, entry, original);
    });
  }

  // The scale factor may come from folding a distant operator, or be a fault. Activation matching distinguishes these
  // cases.
  bool pair_scaled_weight(ValueId id, const Tensor& weight) {
    return visit_correlated_originals(weight, kMaxOriginalSearchCount, [&](const Entry& entry, const Tensor& original) {
      const std::optional<RescaledWeight> rescaled_weight = fit_scale_factors(original, weight);
      if (!rescaled_weight) return false;
      record_match(id, weight, entry, encode_tensor(rescaled_weight->weight, DType::f32).with_type(weight.type()));
      // In the metric of `scaled_distance`, a relative change in scale gives an error of less than half that change.
      pairs_.candidate_noise[id] =
          std::max(rescaled_weight->relative_uncertainty / 2, get_unit_roundoff(weight.type()));
      return true;
    });
  }

  bool record_match(ValueId id, const Tensor& copy, const Entry& entry, const Tensor& original) {
    pairs_.add_lossy_match(id, entry.id, original, check_encoding(original, copy, DType::f64));
    return true;
  }

  const Graph& reference_;
  const Graph& candidate_;
  const ConstantIndex& originals_;
  ConstantPairs& pairs_;
  std::vector<ValueCategory> categories_;
  std::vector<bool> is_resolved_;
  std::set<int64_t> unmatched_counts_;
};

}  // namespace

void pair_split_weights(const Graph& reference, const Graph& candidate, const ConstantIndex& originals,
                        ConstantPairs& pairs) {
  LossyWeightPairer(reference, candidate, originals, pairs).pair_all_split_weights();
}

std::set<int64_t> pair_lossy_weights(const Graph& reference, const Graph& candidate, const ConstantIndex& originals,
                                     ConstantPairs& pairs) {
  return LossyWeightPairer(reference, candidate, originals, pairs).pair_all_weights();
}

void pair_scaled_weights(const Graph& reference, const Graph& candidate, const ConstantIndex& originals,
                         ConstantPairs& pairs) {
  LossyWeightPairer(reference, candidate, originals, pairs).pair_all_scaled_weights();
}

void pair_modified_weights(const Graph& reference, const Graph& candidate,
                           std::span<const ConstantIndex* const> indices, ConstantPairs& pairs) {
  const std::vector<const Node*> decoders =
      LossyWeightPairer(reference, candidate, *indices.front(), pairs).list_unpaired_decoders();
  pair_modified_quantised_weights(reference, candidate, decoders, indices, pairs);
}

void estimate_lossy_noise(const Graph& reference, const Graph& candidate, ConstantPairs& pairs) {
  LossyWeightPairer(reference, candidate, ConstantIndex(), pairs).estimate_noise();
}

}  // namespace tensorblame
