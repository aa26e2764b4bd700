#include "analysis/constant_matching/quantised_weights.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "analysis/constant_matching/compression_detection.h"
#include "analysis/constant_matching/derived_constants.h"
#include "analysis/constant_matching/level_encoding.h"
#include "analysis/constant_matching/row_blocks.h"
#include "graph/packed_weight.h"
#include "kernels/convert.h"
#include "kernels/dequantise.h"
#include "kernels/elementwise.h"
#include "numerics/scale_regression.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_reductions.h"
#include "numerics/tensor_sample.h"
#include "numerics/thresholds/matching.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

// Returns `a - b`, as a deferred tensor if both operands are deferred.
Tensor subtract_lazily(const Tensor& a, const Tensor& b) {
  if (a.rank() == 0 || !is_expandable_by_panels(a, 0) || !is_expandable_by_panels(b, 0)) return a - b;
  const auto subtract_rows = [=](int64_t first_row, int64_t count) {
    return expand_rows(a, first_row, count) - expand_rows(b, first_row, count);
  };
  return make_deferred_tensor_by_rows(subtract_rows, a.size(0), {a, b});
}

// Runs `node` on its constant inputs, with input `levels_index` replaced by `levels`.
Tensor run_with_levels(const Graph& graph, const Node& node, size_t levels_index, const Tensor& levels) {
  std::vector<Value> inputs(node.inputs.size());
  for (size_t input_index = levels_index + 1; input_index < inputs.size(); ++input_index) {
    if (node.inputs[input_index] != kNoValue) inputs[input_index] = graph.values[node.inputs[input_index]].constant;
  }
  inputs[levels_index] = levels;
  NodeLog log;
  const std::vector<Value> outputs = run_node(graph, node, inputs, {}, log);
  return outputs.empty() ? Tensor() : outputs.front().tensor;
}

Tensor fill_levels(const Tensor& levels, double level) {
  return encode_tensor(Tensor::scalar(level, levels.type()),
                       level > get_dtype_info(DType::i8).highest ? DType::u8 : DType::i8)
      .with_type(levels.type())
      .broadcast_to(levels.shape());
}

// Returns the smallest part of `levels` to which all the parameters of `decoder` apply: one element, one element for
// each index of an axis, or else the whole tensor. A decoder rejects a part that lacks an axis of its parameters.
Tensor select_probe_levels(const Graph& graph, const Node& decoder, const Tensor& levels) {
  for (int retained_axis = -1; retained_axis < levels.rank(); ++retained_axis) {
    Tensor part = levels;
    for (int axis = 0; axis < levels.rank(); ++axis) {
      if (axis != retained_axis) part = part.slice(axis, 0, 1);
    }
    const auto has_parameter_count = [&](ValueId id) {
      const int64_t count = id == kNoValue || id == decoder.inputs[0] ? 1 : graph.values[id].constant.count();
      return count == 1 || count == part.count();
    };
    if (!std::ranges::all_of(decoder.inputs, has_parameter_count)) continue;
    try {
      if (run_with_levels(graph, decoder, 0, fill_levels(part, 0)).shape() == part.shape()) return part;
    } catch (const Error&) {
      // The parameters vary along another axis of the same size.
    }
  }
  return levels;
}

// Returns the index of the input at which `node` reads `id`.
size_t find_input_index(const Node& node, ValueId id) {
  return std::ranges::find(node.inputs, id) - node.inputs.begin();
}

// Returns, for each node, the maximum number of contractions on a path to its inputs. Quantisers preserve this number.
std::vector<int> count_preceding_contractions(const Graph& graph) {
  std::vector<int> counts(graph.nodes.size());
  for (size_t id = 0; id < counts.size(); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) {
      const NodeId producer = input == kNoValue ? kNoNode : graph.values[input].producer;
      if (producer == kNoNode) continue;
      counts[id] = std::max(counts[id], counts[producer] + (graph.nodes[producer].has_trait(kContraction) ? 1 : 0));
    }
  }
  return counts;
}

NodeId get_first_consumer(const Graph& graph, ValueId id) {
  return id == kNoValue || graph.values[id].consumers.empty() ? kNoNode : graph.values[id].consumers.front();
}

// A quantised constant of the candidate, before it is decoded.
struct WeightSource {
  ValueId id;                     // the value that exact runs replace
  ValueId levels_id;              // the integer constant
  const Node* decoder = nullptr;  // the node that dequantises or unpacks the levels, if `encodings` is empty
  std::vector<LevelEncoding> encodings;
};

// One interpretation of a `WeightSource`.
struct DecodedWeight {
  QuantisedTensor grid;
  QuantisedTensor cropped_grid;
  const LevelEncoding* encoding = nullptr;
  bool is_transposed = false;  // see PackedWeight
};

class QuantisedWeightPairer {
 public:
  QuantisedWeightPairer(const Graph& reference, const Graph& candidate, std::span<const Node* const> decoders,
                        ConstantPairs& pairs)
      : reference_(reference),
        candidate_(candidate),
        pairs_(pairs),
        reference_depths_(count_preceding_contractions(reference)),
        candidate_depths_(count_preceding_contractions(candidate)) {
    collect_sources(decoders);
  }

  std::set<int64_t> pair_encoded_weights(const ConstantIndex& originals) {
    std::set<int64_t> unmatched_counts;
    for (const WeightSource& source : sources_) {
      const std::vector<DecodedWeight> weights = decode_source(source);
      if (weights.empty() || has_equal_levels(source, originals)) continue;
      if (!pair_encoded_weight(source, weights, originals)) unmatched_counts.insert(weights[0].grid.decoded.count());
    }
    return unmatched_counts;
  }

  void pair_modified_weights(std::span<const ConstantIndex* const> indices) {
    for (const WeightSource& source : sources_) {
      const std::vector<DecodedWeight> weights = decode_source(source);
      const auto pair_with_index = [&](const ConstantIndex* originals) {
        return has_equal_levels(source, *originals) || std::ranges::any_of(weights, [&](const DecodedWeight& weight) {
                 return pair_modified_weight(source, weight, *originals);
               });
      };
      if (!weights.empty() && std::ranges::none_of(indices, pair_with_index))
        record_unmatched_weight(source, weights.front());
    }
  }

 private:
  using Entry = ConstantIndex::Entry;

  const Tensor& get_levels(const WeightSource& source) const { return candidate_.values[source.levels_id].constant; }

  static bool is_packed(const WeightSource& source) {
    return source.decoder != nullptr && source.decoder->has_trait(kPackedWeight);
  }

  void collect_sources(std::span<const Node* const> decoders) {
    for (const Node* node : decoders) sources_.push_back({node->outputs[0], node->inputs[0], node});
    const std::vector<ValueCategory> categories = categorise_values(candidate_);
    for (ValueId id = 0; id < std::ssize(candidate_.values); ++id) {
      const NodeId consumer = get_first_consumer(candidate_, id);
      const Tensor& constant = candidate_.values[id].constant;
      if (!constant || is_float(constant.type()) || consumer == kNoNode ||
          pairs_.candidate_noise[id] != ConstantPairs::kUnknownNoise)
        continue;
      const Node& node = candidate_.nodes[consumer];
      if (node.is_packed_input(find_input_index(node, id))) {
        sources_.push_back({id, id, &node});
      } else if (auto encodings = find_constant_encodings(candidate_, categories, id); !encodings.empty()) {
        sources_.push_back({id, id, nullptr, std::move(encodings)});
      }
    }
    // Large weights are unambiguous, and their matches identify the layers of the small ones.
    std::ranges::stable_sort(sources_, std::greater<>(),
                             [&](const WeightSource& source) { return get_levels(source).count(); });
  }

  std::vector<DecodedWeight> decode_source(const WeightSource& source) const {
    std::vector<DecodedWeight> weights;
    if (source.decoder != nullptr) {
      bool is_transposed = false;
      const std::optional<QuantisedTensor> grid =
          is_packed(source) ? read_packed_grid(candidate_, *source.decoder, source.id, is_transposed)
                            : probe_decoder(candidate_, *source.decoder);
      if (grid) weights.push_back({*grid, crop_tensor(*grid), nullptr, is_transposed});
    }
    const Tensor& levels = get_levels(source);
    for (const LevelEncoding& encoding : source.encodings) {
      const QuantisedTensor grid = make_level_grid(levels, encoding);
      weights.push_back({grid, crop_tensor(grid), &encoding});
    }
    return weights;
  }

  // Returns true if the reference is quantised too, and has the same small integer constant.
  bool has_equal_levels(const WeightSource& source, const ConstantIndex& originals) const {
    const Tensor& levels = get_levels(source);
    return levels.count() <= kMaxLiteralElementCount &&
           originals.visit_nearest(levels, kMaxOriginalSearchCount, [&](const Entry& entry) {
             const NodeId consumer = get_first_consumer(reference_, entry.id);
             return entry.tensor.type() == levels.type() && consumer != kNoNode &&
                    reference_.nodes[consumer].has_trait(kQuantises | kDequantises | kContraction) &&
                    has_equal_values(entry.tensor, levels);
           });
  }

  // Orders originals by dataflow position: first the operands of the node that matches the consumer of `source`.
  std::pair<bool, int> get_position_distance(const WeightSource& source, const Entry& entry) const {
    const NodeId consumer = get_first_consumer(candidate_, source.id);
    if (consumer == kNoNode || entry.id == kNoValue) return {true, 0};
    const auto matched_consumer = pairs_.matched_consumers.find(consumer);
    std::pair distance(true, std::numeric_limits<int>::max());
    for (const NodeId reference_consumer : reference_.values[entry.id].consumers) {
      distance = std::min(distance, {matched_consumer == pairs_.matched_consumers.end() ||
                                         matched_consumer->second != reference_consumer,
                                     std::abs(reference_depths_[reference_consumer] - candidate_depths_[consumer])});
    }
    return distance;
  }

  std::vector<const Entry*> list_originals(const WeightSource& source, const DecodedWeight& weight,
                                           const ConstantIndex& originals) const {
    std::vector<const Entry*> entries = originals.find_nearest(weight.grid.decoded, kMaxOriginalSearchCount);
    std::erase_if(entries, [](const Entry* entry) { return !is_float(entry->tensor.type()); });
    // Equal scalars share one entry, which has the position of only one of them. Scalars stay in order of distance.
    if (weight.grid.decoded.count() > 1)
      std::ranges::stable_sort(entries, {}, [&](const Entry* entry) { return get_position_distance(source, *entry); });
    return entries;
  }

  // If the step exceeds most values, several originals can be within one step. Selects the first that rounds to the
  // stored levels, or else the closest.
  bool pair_encoded_weight(const WeightSource& source, const std::vector<DecodedWeight>& weights,
                           const ConstantIndex& originals) {
    std::optional<std::tuple<const DecodedWeight*, const Entry*, Tensor>> best_match;
    double min_rms_error = HUGE_VAL;
    for (const DecodedWeight& weight : weights) {
      const auto is_close = [&](const Tensor& original) {
        return measure_step_errors(crop_tensor(original), weight.cropped_grid, kMaxEncodingErrorInSteps).max_error <=
               kMaxEncodingErrorInSteps;
      };
      for (const Entry* entry : list_originals(source, weight, originals)) {
        const Tensor original = find_closest_variant(reference_, pairs_, *entry, weight.grid.decoded, is_close);
        if (!original) continue;
        if (const std::optional<EncodingStatistics> loss = check_nearest_rounding(original, weight.grid)) {
          entry->tensor.buffer()->release_pages();
          return record_match(source, weight, *entry, original, *loss);
        }
        const StepErrors errors = measure_step_errors(original, weight.grid, kMaxEncodingErrorInSteps);
        entry->tensor.buffer()->release_pages();
        if (errors.max_error > kMaxEncodingErrorInSteps || errors.rms_error >= min_rms_error) continue;
        min_rms_error = errors.rms_error;
        best_match.emplace(&weight, entry, original);
      }
    }
    if (!best_match) return false;
    const auto& [weight, entry, original] = *best_match;
    return record_match(source, *weight, *entry, original);
  }

  bool pair_modified_weight(const WeightSource& source, const DecodedWeight& weight, const ConstantIndex& originals) {
    const QuantisedTensor& grid = weight.grid;
    const auto is_close = [&](const Tensor& original) {
      const StepErrors errors = measure_step_errors(crop_tensor(original), weight.cropped_grid);
      const auto element_count = static_cast<double>(weight.cropped_grid.decoded.count());
      return errors.has_nearest_rounding || errors.rms_error <= kMaxCalibrationErrorInSteps ||
             static_cast<double>(errors.inexact_count) < kMajorityFraction * element_count;
    };
    return std::ranges::any_of(list_originals(source, weight, originals), [&](const Entry* entry) {
      const Tensor original = find_closest_variant(reference_, pairs_, *entry, grid.decoded, is_close);
      if (!original) return pair_rescaled_weight(source, weight, *entry);
      const StepErrors errors = measure_step_errors(original, grid);
      if (is_clipped_encoding(source, errors)) return record_match(source, weight, *entry, original);
      if (pair_rescaled_weight(source, weight, *entry)) return true;
      if (errors.has_nearest_rounding) return record_partial_match(source, weight, *entry, original);
      return is_calibrated_copy(original, grid.decoded, grid.step) && record_match(source, weight, *entry, original);
    });
  }

  // A calibrated range clips the tail of a large weight, and a small input scale can clip any int32 bias. In any other
  // small constant the largest element sets the scale, so a clipped element is a changed element.
  bool is_clipped_encoding(const WeightSource& source, const StepErrors& errors) const {
    const Tensor& levels = get_levels(source);
    return errors.max_error_after_clipping <= kMaxEncodingErrorInSteps &&
           static_cast<double>(errors.clipped_count) < kMajorityFraction * static_cast<double>(levels.count()) &&
           (levels.count() >= kMinElementsForDistribution || levels.type() == DType::i32);
  }

  // The factors may compensate for a scale elsewhere in the graph, or be a fault. Activation matching distinguishes
  // these cases, with only the uncertainty of the factors as noise.
  bool pair_rescaled_weight(const WeightSource& source, const DecodedWeight& weight, const Entry& entry) {
    for (const LayoutTransform& layout : enumerate_layouts(entry.tensor.shape(), weight.grid.decoded.shape())) {
      const Tensor original = layout.apply(entry.tensor);
      for (const std::optional<int> axis : {std::optional<int>(), std::optional(0), std::optional(1)}) {
        if (!solve_scale_factors(crop_tensor(original), weight.cropped_grid, axis)) continue;
        const std::optional<RescaledWeight> solution = solve_scale_factors(original, weight.grid, axis);
        if (!solution) continue;
        record_match(source, weight, entry, encode_tensor(solution->weight, DType::f32));
        pairs_.candidate_noise[source.id] = std::max(solution->relative_uncertainty, get_unit_roundoff(DType::f32));
        return true;
      }
    }
    return false;
  }

  // Restores the elements that encode `original`, so that only the other elements differ in exact runs.
  bool record_partial_match(const WeightSource& source, const DecodedWeight& weight, const Entry& entry,
                            const Tensor& original) {
    const Tensor is_encoded = apply(BinaryOp::less_equal, apply(UnaryOp::abs, weight.grid.decoded - original),
                                    apply(UnaryOp::abs, weight.grid.step) * kMaxEncodingErrorInSteps);
    pairs_.partial_matches.push_back({entry.id, source.id});
    return record_match(source, weight, entry,
                        encode_tensor(where(is_encoded, original, weight.grid.decoded), DType::f32));
  }

  bool record_match(const WeightSource& source, const DecodedWeight& weight, const Entry& entry,
                    const Tensor& original) {
    return record_match(source, weight, entry, original, measure_step_errors(original, weight.grid).loss);
  }

  bool record_match(const WeightSource& source, const DecodedWeight& weight, const Entry& entry, const Tensor& original,
                    const EncodingStatistics& loss) {
    const Tensor typed_original = original.with_type(weight.grid.decoded.type());
    pairs_.add_lossy_match(source.id, entry.id,
                           weight.encoding != nullptr ? weight.encoding->encode(original, get_levels(source).type())
                           : weight.is_transposed     ? typed_original.swap_axes(0, 1)
                                                      : typed_original,
                           loss);
    if (original.rank() > 1 && has_single_scale(source, weight)) pairs_.per_tensor_originals[source.id] = original;
    if (entry.id != kNoValue && reference_.values[entry.id].consumers.size() == 1)
      pairs_.matched_consumers.emplace(get_first_consumer(candidate_, source.id),
                                       get_first_consumer(reference_, entry.id));
    original.buffer()->release_pages();
    get_levels(source).buffer()->release_pages();
    return true;
  }

  bool has_single_scale(const WeightSource& source, const DecodedWeight& weight) const {
    if (weight.encoding != nullptr) return weight.encoding->scale.count() == 1;
    return std::ranges::all_of(source.decoder->inputs, [&](ValueId id) {
      return id == kNoValue || id == source.levels_id || candidate_.values[id].constant.count() == 1;
    });
  }

  // Exact runs use the decoded values, which the search for a fault can perturb, replace and describe.
  void substitute_decoded_weight(const WeightSource& source, const DecodedWeight& weight) {
    const Tensor& decoded = weight.grid.decoded;
    pairs_.matched_values.emplace_back(source.id, weight.is_transposed ? decoded.swap_axes(0, 1) : decoded);
    const SquaredSums sums(get_row_block(decoded, 0), get_row_block(weight.grid.step, 0));
    // A rounding error that is uniform within one step has a variance of 1/12 of the step's square.
    const double noise = std::sqrt(sums.copy_squares / 12 / sums.original_squares);
    if (noise > 0) pairs_.candidate_noise[source.id] = std::min(noise, kMaxUnmatchedWeightNoise);
  }

  void record_unmatched_weight(const WeightSource& source, const DecodedWeight& weight) {
    const Tensor& levels = get_levels(source);
    if (levels.count() > kMaxLiteralElementCount) pairs_.unmatched_weights.push_back(source.levels_id);
    if (is_packed(source)) substitute_decoded_weight(source, weight);
    if (levels.type() != DType::i32) return;
    // The step of a bias is small relative to the product to which the bias is added, even if its levels are small.
    const double typical_level = TensorSample(levels).get_typical_magnitude();
    if (typical_level > 0)
      pairs_.candidate_noise[source.levels_id] = 1 / std::max(typical_level, get_dtype_info(DType::u8).highest);
  }

  const Graph& reference_;
  const Graph& candidate_;
  ConstantPairs& pairs_;
  std::vector<int> reference_depths_;
  std::vector<int> candidate_depths_;
  std::vector<WeightSource> sources_;
};

}  // namespace

std::optional<QuantisedTensor> read_packed_grid(const Graph& graph, const Node& node, ValueId id, bool& is_transposed) {
  if (!node.is_packed_input(find_input_index(node, id))) return std::nullopt;
  std::vector<Value> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId input : node.inputs)
    inputs.emplace_back(input == kNoValue ? Tensor() : graph.values[input].constant);
  try {
    const PrecisionConfig precision;
    NodeLog log;
    OperatorContext context(node, inputs, precision, log);
    const PackedWeight weight = node.op->read_packed_weight(context, static_cast<int>(find_input_index(node, id)));
    const Tensor offset = weight.decode(0);
    if (offset.count() == 0) return std::nullopt;
    is_transposed = weight.is_transposed;
    return QuantisedTensor{weight.decode(std::nullopt), subtract_lazily(weight.decode(1), offset), offset,
                           weight.min_level, weight.max_level};
  } catch (const Error&) {
    return std::nullopt;  // graph execution reports the error later
  }
}

QuantisedTensor make_level_grid(const Tensor& levels, const LevelEncoding& encoding) {
  return {dequantise_weight(levels, encoding.scale, encoding.zero_point), encoding.scale.broadcast_to(levels.shape()),
          encoding.decode(Tensor::scalar(0)).broadcast_to(levels.shape()), get_dtype_info(levels.type()).lowest,
          get_dtype_info(levels.type()).highest};
}

std::optional<QuantisedTensor> probe_decoder(const Graph& graph, const Node& decoder) {
  const Tensor& levels = graph.values[decoder.inputs[0]].constant;
  try {
    const Tensor decoded = run_with_levels(graph, decoder, 0, levels);
    if (!decoded || !is_float(decoded.type()) || decoded.count() == 0 || decoded.shape() != levels.shape())
      return std::nullopt;
    const Tensor probe = select_probe_levels(graph, decoder, levels);
    const Tensor probe_offset = run_with_levels(graph, decoder, 0, fill_levels(probe, 0));
    const Tensor offset = probe_offset.broadcast_to(levels.shape());
    const Tensor step = subtract_lazily(run_with_levels(graph, decoder, 0, fill_levels(probe, 1)), probe_offset)
                            .broadcast_to(levels.shape());
    if (!tensors_match(get_row_block(decoded, 0),
                       get_row_block(step, 0) * get_row_block(levels, 0) + get_row_block(offset, 0)))
      return std::nullopt;
    return QuantisedTensor{decoded, step, offset, get_dtype_info(levels.type()).lowest,
                           get_dtype_info(levels.type()).highest};
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::set<int64_t> pair_quantised_weights(const Graph& reference, const Graph& candidate,
                                         std::span<const Node* const> decoders, const ConstantIndex& originals,
                                         ConstantPairs& pairs) {
  return QuantisedWeightPairer(reference, candidate, decoders, pairs).pair_encoded_weights(originals);
}

void pair_modified_quantised_weights(const Graph& reference, const Graph& candidate,
                                     std::span<const Node* const> decoders,
                                     std::span<const ConstantIndex* const> indices, ConstantPairs& pairs) {
  QuantisedWeightPairer(reference, candidate, decoders, pairs).pair_modified_weights(indices);
}

}  // namespace tensorblame
