#include "analysis/constant_matching/constant_matching.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "analysis/constant_matching/derived_constants.h"
#include "analysis/constant_matching/interleaved_weights.h"
#include "analysis/constant_matching/lossy_weights.h"
#include "analysis/core/layout.h"
#include "graph/dependence.h"
#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/rounding.h"
#include "numerics/rounding_bounds.h"
#include "numerics/scaled_distance.h"
#include "numerics/search_limits.h"
#include "numerics/tensor_sample.h"
#include "numerics/thresholds/matching.h"

namespace tensorblame {
namespace {

// Returns the narrowest float format that represents the values: weights are often rounded, then upcast for storage.
DType infer_effective_format(const Tensor& tensor) {
  if (tensor.count() <= kMaxLiteralElementCount || get_dtype_info(tensor.type()).bits <= 16) return tensor.type();
  const TensorSample sample(tensor);
  for (const DType format : {DType::bf16, DType::f16}) {
    if (std::ranges::all_of(sample.values, [&](double value) { return round_to(value, format) == value; })) {
      const size_t distinct_count = std::set<double>(sample.values.begin(), sample.values.end()).size();
      return distinct_count < kMinDistinctValueCount ? tensor.type() : format;
    }
  }
  return tensor.type();
}

DType select_coarser_type(DType a, DType b) { return get_unit_roundoff(a) >= get_unit_roundoff(b) ? a : b; }

double estimate_constant_noise(const Tensor& constant, bool may_be_upcast) {
  if (constant.count() == 0) return 0;
  const TensorSample sample(constant);
  if (is_float(constant.type())) {
    // Values that fit float8, such as 0.5 or 3, are exact literals and have no rounding error.
    const bool is_exact_literal = std::ranges::all_of(sample.values, [](double value) {
      return !std::isfinite(value) || round_to(value, DType::f8e4m3fn, {.limit_range = false}) == value;
    });
    return is_exact_literal && get_dtype_info(constant.type()).bits > 8
               ? 0
               : get_unit_roundoff(may_be_upcast ? infer_effective_format(constant) : constant.type());
  }
  if (constant.count() <= kMaxLiteralElementCount || get_dtype_info(constant.type()).bits > 16 ||
      constant.type() == DType::boolean) {
    return 0;
  }
  const auto [low, high] = std::ranges::minmax(sample.values);
  return low == high ? 0 : 1 / (high - low);
}

// Returns the literals in `index` that equal `literal` up to rounding, closest first, without duplicates of the
// closest.
std::vector<Tensor> find_matching_literals(const Tensor& literal, const ConstantIndex& index) {
  const std::vector<double> values = to_floats(literal);
  std::vector<Tensor> matches;
  for (const ConstantIndex::Entry* entry : index.find_nearest(literal, kMaxLiteralSearchCount)) {
    if (!is_float(entry->tensor.type())) continue;
    const DType format = select_coarser_type(literal.type(), entry->tensor.type());
    const bool is_rounded_equal =
        std::ranges::equal(to_floats(entry->tensor), values, [&](double indexed_value, double query_value) {
          // A converter clamps an infinite float32 mask in order to multiply it by zero, so it must stay finite.
          if (format == DType::f32 && std::isinf(indexed_value) && std::isfinite(query_value)) return false;
          return is_valid_rounding(indexed_value, query_value, format) ||
                 is_valid_rounding(query_value, indexed_value, format);
        });
    if (is_rounded_equal && (matches.empty() || !tensors_match(matches.front(), entry->tensor))) {
      matches.push_back(reshape(entry->tensor, literal.shape()).with_type(literal.type()));
    }
  }
  return matches;
}

class ConstantPairer {
 public:
  ConstantPairer(const Graph& reference, const Graph& candidate)
      : reference_(reference), candidate_(candidate), index_(reference) {
    pairs_.reference_noise.assign(reference.values.size(), kUnsetNoise);
    pairs_.candidate_noise.assign(candidate.values.size(), kUnsetNoise);
  }

  ConstantPairs run() {
    std::set<int64_t> unmatched_counts = pair_with_index(index_);
    const InterleavedWeights interleaved_weights(reference_, candidate_, pairs_);
    if (!interleaved_weights.index().empty()) unmatched_counts = pair_with_index(interleaved_weights.index());
    if (!unmatched_counts.empty()) {
      std::vector<bool> is_unmatched;
      is_unmatched.reserve(pairs_.reference_noise.size());
      for (const double noise : pairs_.reference_noise) is_unmatched.push_back(noise != 0);
      const ConstantIndex derived_index = index_derived_constants(reference_, is_unmatched, unmatched_counts);
      if (!derived_index.empty()) pair_with_index(derived_index);
      pair_scaled_weights(reference_, candidate_, index_, pairs_);
      if (!derived_index.empty()) pair_scaled_weights(reference_, candidate_, derived_index, pairs_);
      pair_modified_weights(reference_, candidate_,
                            std::array<const ConstantIndex*, 3>{&index_, &interleaved_weights.index(), &derived_index},
                            pairs_);
      estimate_lossy_noise(reference_, candidate_, pairs_);
    }
    pairs_.interleaving_periods = interleaved_weights.find_periods(pairs_);
    pairs_.matched_values = merge_known_values(std::move(pairs_.matched_values), near_identity_folds_);
    pair_attributes();
    const ConstantIndex candidate_index(candidate_);
    for (size_t id = 0; id < reference_.values.size(); ++id) {
      const Tensor& constant = reference_.values[id].constant;
      const bool is_literal = constant && constant.count() > 0 && constant.count() <= kMaxLiteralElementCount;
      if (is_literal && !find_matching_literals(constant, candidate_index).empty()) pairs_.reference_noise[id] = 0;
    }
    assign_default_noise(reference_, pairs_.reference_noise);
    assign_default_noise(candidate_, pairs_.candidate_noise);
    return std::move(pairs_);
  }

 private:
  static constexpr double kUnsetNoise = ConstantPairs::kUnknownNoise;

  // Returns the element counts of the unmatched weights whose precision is low enough to impair activation matching.
  std::set<int64_t> pair_with_index(const ConstantIndex& originals) {
    pair_split_weights(reference_, candidate_, originals, pairs_);
    std::vector<ValueId> weights;
    for (ValueId id = 0; id < std::ssize(candidate_.values); ++id) {
      const Tensor& constant = candidate_.values[id].constant;
      if (!constant || constant.count() == 0 || candidate_.values[id].consumers.empty() ||
          pairs_.candidate_noise[id] == 0)
        continue;
      if (constant.count() > kMaxLiteralElementCount) {
        pair_weight(id, constant, originals);
        weights.push_back(id);
      } else if (is_float(constant.type()) && &originals == &index_) {
        pair_literal(id, constant);
      }
    }
    std::set<int64_t> unmatched_counts = pair_lossy_weights(reference_, candidate_, originals, pairs_);
    for (const ValueId id : weights) {
      const Tensor& weight = candidate_.values[id].constant;
      if (pairs_.candidate_noise[id] != 0 && is_float(weight.type()) &&
          get_dtype_info(infer_effective_format(weight)).bits < 32)
        unmatched_counts.insert(weight.count());
    }
    return unmatched_counts;
  }

  void assign_default_noise(const Graph& graph, std::vector<double>& noise) const {
    for (const Node& node : graph.nodes) {
      for (size_t index = 0; index < node.inputs.size(); ++index) {
        const ValueId id = node.inputs[index];
        if (node.is_packed_input(index) && id != kNoValue && noise[id] == kUnsetNoise)
          noise[id] = kMaxUnmatchedWeightNoise;
      }
    }
    for (size_t id = 0; id < noise.size(); ++id) {
      if (noise[id] != kUnsetNoise) continue;
      const Tensor& constant = graph.values[id].constant;
      noise[id] = constant ? estimate_constant_noise(constant, !have_common_16_bit_checkpoint_) : 0;
      if (constant) constant.buffer()->release_pages();
    }
  }

  void record_match(ValueId id, const Tensor& matched_tensor, const EncodingStatistics& encoding,
                    double expected_error) {
    pairs_.matched_values.emplace_back(id, matched_tensor);
    pairs_.candidate_noise[id] = 0;
    const double squared_error =
        encoding.value_square_sum > 0 ? encoding.error_square_sum / encoding.value_square_sum : 0;
    pairs_.encoding_errors[id] = std::sqrt(squared_error);
    if (encoding.saturated_count > 0 || std::sqrt(squared_error) > kRoundoffsPerUlp * expected_error) {
      pairs_.out_of_range_values.emplace_back(id, matched_tensor);
    } else if (matched_tensor.count() > kMaxLiteralElementCount) {
      pairs_.squared_error += squared_error;
    }
  }

  void pair_attributes() {
    for (NodeId id = 0; id < std::ssize(candidate_.nodes); ++id) {
      const std::vector<Attribute>& attributes = candidate_.nodes[id].attributes;
      for (size_t index = 0; index < attributes.size(); ++index) {
        const double* number = std::get_if<double>(&attributes[index].value);
        if (number == nullptr) continue;
        const std::vector<Tensor> matched_values = find_matching_literals(to_literal_tensor(*number), index_);
        if (!matched_values.empty() && !tensors_match(matched_values.front(), Tensor::scalar(*number)))
          pairs_.attributes.push_back({id, index, to_float(matched_values.front())});
      }
    }
  }

  void pair_literal(ValueId id, const Tensor& literal) {
    const std::vector<Tensor> matched_values = find_matching_literals(literal, index_);
    if (matched_values.empty()) return;
    const double expected_error =
        std::max(get_unit_roundoff(literal.type()), get_unit_roundoff(matched_values.front().storage()));
    record_match(id, matched_values.front(), check_encoding(matched_values.front(), literal, literal.type()),
                 expected_error);
    if (matched_values.size() > 1) pairs_.candidate_noise[id] = kUnsetNoise;  // the match is ambiguous
  }

  void pair_weight(ValueId id, const Tensor& weight, const ConstantIndex& originals) {
    const TensorSample sample(weight);
    const DType weight_format = is_float(weight.type()) ? infer_effective_format(weight) : weight.type();
    ValueId partial_match = kNoValue;
    const bool is_paired =
        originals.visit_nearest(weight, kMaxOriginalSearchCount, [&](const ConstantIndex::Entry& entry) {
          if (is_float(entry.tensor.type()) != is_float(weight.type())) return false;
          const DType coarsest_format =
              select_coarser_type(weight_format, select_coarser_type(entry.tensor.type(), DType::bf16));
          if (!is_valid_rounding(entry.first_value, sample.values[0], coarsest_format) &&
              !is_valid_rounding(entry.first_value, sample.values[0], DType::f16)) {
            return false;
          }
          const MatchKind match = match_weight(id, weight, sample, weight_format, entry, &originals == &index_);
          entry.tensor.buffer()->release_pages();
          if (match == MatchKind::none) return false;
          if (match == MatchKind::partial) {
            partial_match = entry.id;
            return false;
          }
          pairs_.reference_noise[entry.id] = 0;
          return true;
        });
    weight.buffer()->release_pages();
    if (is_paired || partial_match == kNoValue || sample.is_uniform()) return;
    // The weight is a corrupt copy of `partial_match`: no format explains the difference.
    pairs_.partial_matches.push_back({partial_match, id});
    pairs_.candidate_noise[id] = pairs_.reference_noise[partial_match] = 0;
  }

  // Folding an untrained normalisation changes a weight by less than its rounding error, so the folded weight also
  // matches the unfolded original.
  void record_fold(ValueId id, ValueId original, const LayoutTransform& layout) {
    const auto is_norm_absent = [&](const FoldedWeight&) { return compute_folds(candidate_, id).empty(); };
    const std::optional<FoldedWeight> fold =
        find_matching_fold(reference_, original, layout, candidate_.values[id].constant, is_norm_absent);
    if (!fold) return;
    near_identity_folds_.emplace_back(id, fold->weight);
    const std::vector<ValueId>& operands = candidate_.nodes[candidate_.values[id].consumers.front()].inputs;
    const Tensor bias =
        operands.size() > 2 && operands[2] != kNoValue ? candidate_.values[operands[2]].constant : Tensor();
    if (bias && tensors_match(fold->bias, bias, ErrorBound(get_unit_roundoff(bias.type()))))
      near_identity_folds_.emplace_back(operands[2], reshape(fold->bias, bias.shape()).with_type(bias.type()));
  }

  enum class MatchKind : uint8_t { none, partial, full };

  MatchKind match_weight(ValueId id, const Tensor& weight, const TensorSample& sample, DType weight_format,
                         const ConstantIndex::Entry& entry, bool is_stored_constant) {
    const Tensor original = expand_view(entry.tensor);  // a derived constant stays deferred in the index
    const bool is_float_weight = is_float(weight.type());
    const DType format =
        is_float_weight ? select_coarser_type(weight_format, infer_effective_format(original)) : weight_format;
    const auto is_rounded_equal = [&](double indexed_value, double query_value) {
      return is_float_weight ? is_valid_rounding(indexed_value, query_value, format) : indexed_value == query_value;
    };
    MatchKind best_match = MatchKind::none;
    for (const LayoutTransform& layout : enumerate_layouts(original.shape(), weight.shape())) {
      const Tensor matched_tensor = layout.apply(original).with_type(weight.type());
      if (!std::ranges::equal(TensorSample(matched_tensor).values, sample.values, is_rounded_equal)) continue;
      best_match = MatchKind::partial;
      const bool is_identical = has_equal_values(matched_tensor, weight);
      if (!is_identical && !is_float_weight) continue;
      have_common_16_bit_checkpoint_ |=
          is_identical && is_float_weight && infer_effective_format(original) != original.type();
      const EncodingStatistics encoding =
          is_identical ? EncodingStatistics{} : check_encoding(matched_tensor, weight, format);
      // Folding a normalisation after the type conversion rounds a weight more than once.
      if (encoding.inaccurate_count > 0 &&
          !tensors_match(matched_tensor, weight, ErrorBound(get_unit_roundoff(format))))
        continue;
      record_match(id, is_identical && is_unexpanded(entry.tensor) ? weight : matched_tensor, encoding,
                   get_unit_roundoff(format));
      if (is_stored_constant && get_dtype_info(weight_format).bits < 32) record_fold(id, entry.id, layout);
      return MatchKind::full;
    }
    return best_match;
  }

  const Graph& reference_;
  const Graph& candidate_;
  ConstantIndex index_;
  ConstantPairs pairs_;
  // Both graphs were upcast from the same 16-bit weights, so values that fit such a format do not imply precision loss.
  bool have_common_16_bit_checkpoint_ = false;
  KnownValues near_identity_folds_;
};

}  // namespace

void ConstantPairs::add_lossy_match(ValueId id, ValueId original, const Tensor& matched_value,
                                    const EncodingStatistics& loss) {
  if (matched_value.count() > kMaxLiteralElementCount && loss.value_square_sum > 0) {
    squared_error += loss.error_square_sum / loss.value_square_sum;
    encoding_errors[id] = std::sqrt(loss.error_square_sum / loss.value_square_sum);
  }
  matched_values.emplace_back(id, matched_value);
  lossy_weights.push_back(id);
  candidate_noise[id] = 0;
  if (original != kNoValue) reference_noise[original] = 0;
}

KnownValues ConstantPairs::get_matched_values_except(const std::function<bool(ValueId)>& is_excluded) const {
  KnownValues retained_values = matched_values;
  std::erase_if(retained_values, [&](const auto& entry) {
    return is_excluded(dense_parts.contains(entry.first) ? dense_parts.at(entry.first) : entry.first);
  });
  return retained_values;
}

ConstantPairs pair_constants(const Graph& reference, const Graph& candidate) {
  return ConstantPairer(reference, candidate).run();
}

}  // namespace tensorblame
