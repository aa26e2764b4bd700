#include "analysis/input_search/weight_differences.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "analysis/activation_matching/incremental_executor.h"
#include "analysis/constant_matching/level_encoding.h"
#include "analysis/constant_matching/row_blocks.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/reduce.h"
#include "kernels/rounding.h"
#include "support/vector_utils.h"

namespace tensorblame::input_search {
namespace {

// Maps each constant that is indexed or sliced by input-dependent values to those values.
std::map<ValueId, std::vector<ValueId>> list_tables(const SearchGraph& graph) {
  std::map<ValueId, std::vector<ValueId>> tables;
  for (const Node& node : graph.graph().nodes) {
    if (!node.has_trait(kGather | kDataMovement) || node.has_trait(kAlias) || node.inputs.empty() ||
        node.inputs[0] == kNoValue || graph.depends_on_inputs(node.inputs[0]))
      continue;
    for (const ValueId input : node.inputs) {
      if (graph.depends_on_inputs(input)) tables[node.inputs[0]].push_back(input);
    }
  }
  return tables;
}

InputDependence find_index_dependence(const SearchGraph& graph, const std::vector<ValueId>& indices) {
  InputDependence dependence = graph.find_dependence(graph.collect_nodes(indices, Operands::elements));
  for (const ValueId id : indices) {
    if (graph.input_slots().contains(id)) dependence.slots.insert(graph.input_slots().at(id));
  }
  return dependence;
}

// Returns the table as a matrix with one row for each index, or an empty tensor if it is a literal.
Tensor read_table_rows(SearchGraph& graph, ValueId id) {
  const Tensor table = graph.evaluate_auxiliary_value(id);
  if (!table || table.count() <= kMaxLiteralElementCount) return {};
  const int64_t row_count = remove_unit_axes(table.shape()).front();
  return reshape(table, {row_count, table.count() / row_count});
}

// All mask values become equal.
Tensor limit_magnitudes(const Tensor& rows) { return clamp(rows, kMaxMaskValue, -kMaxMaskValue); }

std::vector<double> compute_row_maxima(const Tensor& rows) {
  return to_floats(reduce(Reduction::maximum, apply(UnaryOp::abs, rows), Shape{1}));
}

struct RowComparison {
  int64_t equal_count = 0;  // excludes rows of zeros
  std::vector<int64_t> unequal_rows;
};

// A row that only `expected` has is unequal unless it is zero.
RowComparison compare_rows(const Tensor& expected, const Tensor& actual, double noise) {
  const double tolerance = kNoiseMargin * std::max(noise, kMinSignificantRelativeError);
  const double min_error = get_level_spacing(0, is_float(actual.type()) ? actual.type() : DType::f32);
  RowComparison comparison;
  for (int64_t first_row = 0; first_row < expected.size(0); first_row += get_rows_per_block(expected)) {
    const Tensor block = limit_magnitudes(get_row_block(expected, first_row));
    const int64_t common_count = std::clamp<int64_t>(actual.size(0) - first_row, 0, block.size(0));
    const std::vector<double> magnitudes = compute_row_maxima(block);
    std::vector<double> errors = magnitudes;
    if (common_count > 0) {
      const Tensor actual_block = limit_magnitudes(actual.slice(0, first_row, common_count));
      std::ranges::copy(compute_row_maxima(block.slice(0, 0, common_count) - actual_block), errors.begin());
    }
    for (int64_t row = 0; row < block.size(0); ++row) {
      const bool is_equal = errors[row] <= tolerance * magnitudes[row] + min_error;
      if (!is_equal) comparison.unequal_rows.push_back(first_row + row);
      if (is_equal && magnitudes[row] > 0) ++comparison.equal_count;
    }
    if (comparison.equal_count == 0 && first_row > 0) break;  // an unrelated table
  }
  return comparison;
}

class TableComparer {
 public:
  TableComparer(SearchGraphs& graphs, const ConstantPairs& constants, const std::set<ValueId>& partly_equal_weights)
      : graphs_(graphs),
        constants_(constants),
        partly_equal_weights_(partly_equal_weights),
        reference_tables_(list_tables(graphs.reference)) {}

  // Returns true unless every stored weight that `id` is derived from is known to be right, or is too noisy to compare.
  bool may_differ(ValueId id) const {
    const SearchGraph& candidate = graphs_.candidate;
    while (!partly_equal_weights_.contains(id)) {
      if (candidate.is_substituted(id) || is_quantisation_noise(constants_.candidate_noise[id])) return false;
      const NodeId producer = candidate.get_producer(id);
      if (producer == kNoNode || candidate.node(producer).inputs.empty()) return true;
      id = candidate.node(producer).inputs[0];
      if (id == kNoValue) return false;
    }
    return true;
  }

  // Compares candidate weight `id` with the reference table that has the most equal rows.
  std::optional<TableDifference> compare_table(ValueId id) {
    const Tensor rows = read_real_rows(id);
    if (!rows) return std::nullopt;
    RowComparison best;
    const std::vector<ValueId>* best_indices = nullptr;
    for (const auto& [reference_id, indices] : reference_tables_) {
      const Tensor& expected = get_reference_rows(reference_id);
      if (!expected || expected.size(1) != rows.size(1)) continue;
      const double noise = std::max(
          {constants_.candidate_noise[id], get_unit_roundoff(rows.type()), get_unit_roundoff(expected.type())});
      RowComparison comparison = compare_rows(expected, rows, is_quantisation_noise(noise) ? 0 : noise);
      if (comparison.equal_count <= best.equal_count) continue;
      best = std::move(comparison);
      best_indices = &indices;
    }
    if (best.unequal_rows.empty()) return std::nullopt;
    return TableDifference{graphs_.candidate.graph().values[id].name, rows.size(0), std::move(best.unequal_rows),
                           find_index_dependence(graphs_.reference, *best_indices)};
  }

 private:
  // A table may be computed, by a cast or a dequantiser, so each is read once.
  const Tensor& get_reference_rows(ValueId id) {
    if (!reference_rows_.contains(id)) reference_rows_.emplace(id, read_table_rows(graphs_.reference, id));
    return reference_rows_.at(id);
  }

  // Decodes the levels of a table that is dequantised only after the lookup.
  Tensor read_real_rows(ValueId id) {
    SearchGraph& candidate = graphs_.candidate;
    Tensor rows = read_table_rows(candidate, id);
    // Only the unrounded levels that replace a table in exact runs are relative to a float table of the reference.
    if (!rows || is_float(rows.type()) || !is_float(rows.storage())) return rows;
    const std::vector<LevelEncoding> encodings = find_constant_encodings(candidate.graph(), candidate.categories(), id);
    if (encodings.empty()) return {};
    return reshape(encodings.front().decode(candidate.evaluate_auxiliary_value(id)), rows.shape());
  }

  SearchGraphs& graphs_;
  const ConstantPairs& constants_;
  const std::set<ValueId>& partly_equal_weights_;
  std::map<ValueId, std::vector<ValueId>> reference_tables_;
  std::map<ValueId, Tensor> reference_rows_;
};

bool are_mostly_equal(const TensorSample& expected, const TensorSample& actual) {
  size_t equal_count = 0;
  for (size_t index = 0; index < actual.values.size(); ++index) {
    const double value = actual.values[index];
    if (value != 0 && round_to(expected.values[index], actual.type) == value) ++equal_count;
  }
  return static_cast<double>(equal_count) > kMajorityFraction * static_cast<double>(actual.values.size());
}

}  // namespace

std::set<ValueId> find_partly_equal_weights(const SearchGraphs& graphs, const ConstantPairs& constants) {
  const auto is_float_weight = [](const Tensor& constant) {
    return constant && constant.count() > kMaxLiteralElementCount && is_float(constant.type());
  };
  std::set<ValueId> weights;
  for (const ConstantPairs::PartialMatch& match : constants.partial_matches) weights.insert(match.candidate);
  // Constant matching misses a partial match if one of the elements that it samples is wrong.
  std::multimap<Shape, TensorSample> unmatched_samples;
  for (ValueId id = 0; id < std::ssize(graphs.reference.graph().values); ++id) {
    const Tensor& constant = graphs.reference.get_constant(id);
    if (is_float_weight(constant) && constants.reference_noise[id] > 0)
      unmatched_samples.emplace(constant.shape(), TensorSample(constant));
  }
  for (ValueId id = 0; id < std::ssize(graphs.candidate.graph().values); ++id) {
    const Tensor& constant = graphs.candidate.get_constant(id);
    if (graphs.candidate.is_substituted(id) || !is_float_weight(constant)) continue;
    const auto [first, last] = unmatched_samples.equal_range(constant.shape());
    if (first == last) continue;
    const TensorSample sample(constant);
    if (std::any_of(first, last, [&](const auto& entry) { return are_mostly_equal(entry.second, sample); }))
      weights.insert(id);
  }
  return weights;
}

std::vector<TableDifference> find_table_differences(SearchGraphs& graphs, const ConstantPairs& constants,
                                                    const std::set<ValueId>& partly_equal_weights) {
  TableComparer comparer(graphs, constants, partly_equal_weights);
  std::set<ValueId> weights = partly_equal_weights;  // a fused operator may contain the lookup
  for (const auto& [id, indices] : list_tables(graphs.candidate)) {
    if (comparer.may_differ(id)) weights.insert(id);
  }
  std::vector<TableDifference> differences;
  for (const ValueId id : weights) {
    std::optional<TableDifference> difference = comparer.compare_table(id);
    const auto has_same_rows = [&](const TableDifference& other) { return other.rows == difference->rows; };
    if (difference && std::ranges::none_of(differences, has_same_rows)) differences.push_back(*std::move(difference));
  }
  return differences;
}

IntegerSet find_outlier_rows(SearchGraph& graph) {
  constexpr int64_t kOutlierCount = 4;
  IntegerSet outlier_rows;
  for (const auto& [id, indices] : list_tables(graph)) {
    const Tensor table = find_index_dependence(graph, indices).slots.empty() ? Tensor() : read_table_rows(graph, id);
    if (!table || table.size(0) < 2 * kOutlierCount) continue;
    std::vector<double> maxima;
    for_each_row_block([&](const Tensor& block) { append(maxima, compute_row_maxima(block)); }, table);
    std::ranges::replace_if(
        maxima, [](double maximum) { return std::isnan(maximum); }, HUGE_VAL);
    std::vector<int64_t> rows(maxima.size());
    std::iota(rows.begin(), rows.end(), 0);
    std::ranges::stable_sort(rows, {}, [&](int64_t row) { return maxima[row]; });
    outlier_rows.insert(rows.begin(), rows.begin() + kOutlierCount);
    outlier_rows.insert(rows.end() - kOutlierCount, rows.end());
  }
  return outlier_rows;
}

}  // namespace tensorblame::input_search
