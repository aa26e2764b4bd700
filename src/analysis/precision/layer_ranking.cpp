#include "analysis/precision/layer_ranking.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "analysis/precision/diagnostics.h"
#include "analysis/precision/layer_isolation.h"
#include "numerics/error_model.h"
#include "numerics/search_limits.h"
#include "numerics/weight_outlier.h"

namespace tensorblame {
namespace {

// The cost, as LayerIsolator counts it, that any ranking may incur: about half a second.
constexpr int64_t kBaseRankingCost = int64_t{1} << 27;
// A model with more constant elements exhausts kBaseRankingCost in 16 runs or fewer, too few for a useful ranking.
constexpr int64_t kMaxRankedConstantElementCount = kBaseRankingCost / 16;
// The number of whole runs that the search for the layer of a finding may cost.
constexpr int64_t kMaxTopLayerPassCount = 12;
// The uncertainty of a squared error that is obtained by subtraction, as a fraction of the minuend.
constexpr double kRemainderUncertainty = 0.125;

// Consecutive layers, and the squared output error with only them quantised.
struct LayerGroup {
  size_t begin = 0;
  size_t end = 0;
  double squared_error = 0;
  bool is_measured = true;  // if false, `squared_error` was obtained by subtraction
  double uncertainty = 0;

  size_t get_layer_count() const { return end - begin; }
  double get_upper_bound() const { return std::max(squared_error, uncertainty); }
};

// Returns each layer's expected share of the squared error before any run: half is divided evenly, and half by the
// weights' own squared errors. It only orders the search.
std::vector<double> estimate_prior_shares(std::span<const QuantisedLayer> layers, const ConstantPairs& constants) {
  std::vector<double> shares;
  for (const QuantisedLayer& layer : layers) {
    double& share = shares.emplace_back();
    for (const ValueId id : layer.weights) {
      const auto error = constants.encoding_errors.find(id);
      if (error != constants.encoding_errors.end()) share = std::max(share, std::pow(std::fmin(error->second, 1), 2));
    }
  }
  const double total = std::reduce(shares.begin(), shares.end());
  for (double& share : shares)
    share = std::midpoint(total > 0 ? share / total : 0, 1 / static_cast<double>(layers.size()));
  return shares;
}

// A branch and bound search. Independent errors add in quadrature, so no layer has a larger error than its group, and
// one run determines both halves of a group.
class LayerRanker {
 public:
  LayerRanker(const ModelInstance& instance, const ConstantPairs& constants, const Outputs& exact)
      : graph_(instance.graph),
        layers_(find_quantised_layers(instance.graph, constants)),
        prior_shares_(estimate_prior_shares(layers_, constants)),
        isolator_(instance, constants, exact) {}

  std::vector<LayerShare> rank_layers(RankingPurpose purpose) {
    if (layers_.empty()) return {};
    const size_t middle = find_split_index({0, layers_.size()});
    measure_group(middle, layers_.size());
    if (middle > 0) measure_group(0, middle);
    while (std::isfinite(get_total_squared_error())) {
      auto group = find_next_group(1);
      const bool may_seek_top_layer =
          purpose == RankingPurpose::finding &&
          (isolated_.empty() || isolator_.total_cost() < kMaxTopLayerPassCount * isolator_.max_run_cost());
      const bool is_within_base_cost =
          isolator_.total_cost() < kBaseRankingCost && isolator_.run_count() < kMaxLayerRankingRunCount;
      if (!is_within_base_cost && !may_seek_top_layer) break;
      if (group == groups_.end() && is_within_base_cost) group = find_next_group(kMaxRankedLayers);
      if (group == groups_.end()) break;
      const LayerGroup parent = *group;
      groups_.erase(group);
      refine_group(parent);
    }
    return list_shares();
  }

 private:
  // Returns the index that divides the prior share of `group` most evenly, or `group.begin` for a single layer.
  size_t find_split_index(const LayerGroup& group) const {
    const std::span<const double> shares = get_prior_shares(group);
    double excess_share = std::reduce(shares.begin(), shares.end());  // of the second part over the first
    size_t count = 0;
    while (count + 1 < shares.size() && (count == 0 || shares[count] < excess_share))
      excess_share -= 2 * shares[count++];
    return group.begin + count;
  }

  std::span<const double> get_prior_shares(const LayerGroup& group) const {
    return std::span(prior_shares_).subspan(group.begin, group.get_layer_count());
  }

  double measure_group(size_t begin, size_t end) {
    const double error = isolator_.measure_error(std::span(layers_).subspan(begin, end - begin));
    (end - begin == 1 ? isolated_ : groups_).push_back({begin, end, error * error});
    std::ranges::stable_sort(isolated_, std::greater<>(), &LayerGroup::squared_error);
    return error * error;
  }

  void refine_group(const LayerGroup& group) {
    if (!group.is_measured && (group.get_layer_count() == 1 || group.squared_error < group.uncertainty)) {
      measure_group(group.begin, group.end);
      return;
    }
    // The second half is cheaper to run, because it resumes later.
    const size_t middle = find_split_index(group);
    const double remainder = group.squared_error - measure_group(middle, group.end);
    groups_.push_back({group.begin, middle, std::max(remainder, 0.0), false,
                       std::max(group.uncertainty, kRemainderUncertainty * group.squared_error)});
  }

  // Returns the group that is most likely to contain the largest error, among those that may contain one of the
  // `rank_count` largest.
  std::vector<LayerGroup>::iterator find_next_group(size_t rank_count) {
    const double min_squared_error = isolated_.size() < rank_count ? 0 : isolated_[rank_count - 1].squared_error;
    const auto get_priority = [&](const LayerGroup& group) {
      if (group.get_upper_bound() <= min_squared_error) return 0.0;
      const std::span<const double> shares = get_prior_shares(group);
      return group.get_upper_bound() * std::sqrt(std::ranges::max(shares) / std::reduce(shares.begin(), shares.end()));
    };
    const auto group = std::ranges::max_element(groups_, {}, get_priority);
    return group != groups_.end() && get_priority(*group) > 0 ? group : groups_.end();
  }

  double get_total_squared_error() const {
    double total = 0;
    for (const LayerGroup& group : isolated_) total += group.squared_error;
    for (const LayerGroup& group : groups_) total += group.squared_error;
    return total;
  }

  std::vector<LayerShare> list_shares() const {
    const double total_squared_error = get_total_squared_error();
    std::vector<LayerShare> shares;
    for (const LayerGroup& group : isolated_) {
      if (!(group.squared_error > 0) || !std::isfinite(total_squared_error) || shares.size() == kMaxRankedLayers) break;
      const QuantisedLayer& layer = layers_[group.begin];
      shares.push_back({.node = graph_.nodes[layer.node].name,
                        .op_type = graph_.nodes[layer.node].op_type,
                        .share = group.squared_error / total_squared_error,
                        .error = std::sqrt(group.squared_error)});
      for (const ValueId id : layer.weights) shares.back().weights.push_back(graph_.values[id].name);
    }
    return shares;
  }

  const Graph& graph_;
  std::vector<QuantisedLayer> layers_;
  std::vector<double> prior_shares_;  // indexed like `layers_`
  LayerIsolator isolator_;
  std::vector<LayerGroup> isolated_;  // the measured single layers, by descending error
  std::vector<LayerGroup> groups_;    // all other layers
};

}  // namespace

std::vector<LayerShare> rank_quantised_layers(const ModelInstance& instance, const ConstantPairs& constants,
                                              const Outputs& exact, RankingPurpose purpose) {
  int64_t constant_element_count = 0;
  for (const ValueInfo& value : instance.graph.values)
    constant_element_count += value.constant ? value.constant.count() : 0;
  if (purpose == RankingPurpose::information && constant_element_count > kMaxRankedConstantElementCount) return {};
  return LayerRanker(instance, constants, exact).rank_layers(purpose);
}

std::optional<Finding> find_compression_error(const Graph& graph, const ConstantPairs& constants,
                                              const std::vector<LayerShare>& ranking, double error) {
  if (ranking.empty()) return std::nullopt;
  const LayerShare& top_layer = ranking.front();
  if (!(top_layer.error / std::sqrt(top_layer.share) > error * kMajorityFraction)) return std::nullopt;
  Finding finding{.cause = Cause::precision,
                  .op_type = top_layer.op_type,
                  .place = get_location(*std::ranges::find(graph.nodes, top_layer.node, &Node::name)),
                  .damage = top_layer.error,
                  .diagnostics = {.summary = {diagnostics::kCoarseQuantiser()},
                                  .evidence = {diagnostics::kCompressionContribution(top_layer.share)}}};
  if (top_layer.weights.empty()) return finding;
  finding.diagnostics.summary = {diagnostics::kExcessiveCompression(top_layer.weights.front())};
  const auto original = constants.per_tensor_originals.find(graph.find_value(top_layer.weights.front()));
  if (original != constants.per_tensor_originals.end()) {
    if (const std::optional<WeightOutlier> outlier = find_weight_outlier(original->second))
      finding.diagnostics.evidence.push_back(
          diagnostics::kWeightOutlier(outlier->max_abs_value, outlier->median_channel_maximum));
  }
  return finding;
}

}  // namespace tensorblame
