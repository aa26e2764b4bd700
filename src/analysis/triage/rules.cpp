#include "analysis/triage/rules.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>
#include <map>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "numerics/search_limits.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

constexpr size_t kMaxAlternativeConditionCount = 4;

using NodeCountEntry = const NodeCounts::value_type*;

bool has_feature(const NodeKind& node, std::string_view feature) {
  return std::ranges::count(node.features, feature) > 0;
}

std::vector<std::string> derive_features(const std::string& feature) {
  const size_t equals_index = feature.find('=');
  if (equals_index == std::string::npos || feature.starts_with("opset")) return {};
  std::vector<double> values;
  for (const auto part : absl::StrSplit(feature.substr(equals_index + 1), absl::ByAnyChar("[], "), absl::SkipEmpty())) {
    if (!absl::SimpleAtod(part, &values.emplace_back())) return {};
  }
  if (values.empty()) return {};
  const std::string name = feature.substr(0, equals_index);
  const double minimum = std::ranges::min(values);
  const double maximum = std::ranges::max(values);
  std::vector<std::string> derived_features;
  if (minimum < 0) derived_features.push_back(name + "<0");
  if (maximum > 1) derived_features.push_back(name + ">1");
  if (minimum != 0 || maximum != 0) derived_features.push_back(name + "!=0");
  if (minimum != 1 || maximum != 1) derived_features.push_back(name + "!=1");
  if (minimum != maximum) derived_features.push_back("uneven " + name);
  return derived_features;
}

std::vector<NodeCountEntry> filter_by_op_type(const NodeCounts& node_counts, const std::string& op_type) {
  std::vector<NodeCountEntry> entries;
  for (auto entry = node_counts.lower_bound({op_type}); entry != node_counts.end(); ++entry) {
    if (!op_type.empty() && entry->first.op_type != op_type) break;
    entries.push_back(&*entry);
  }
  return entries;
}

int64_t count_nodes_if(const std::vector<NodeCountEntry>& nodes,
                       const std::function<bool(const NodeKind&)>& predicate) {
  int64_t count = 0;
  for (const NodeCountEntry entry : nodes) count += predicate(entry->first) ? entry->second : 0;
  return count;
}

void count_passing_nodes(FailureRule& rule, const std::vector<NodeCountEntry>& passing_nodes) {
  rule.covered_passing_count =
      count_nodes_if(passing_nodes, [&](const NodeKind& node) { return rule.covers_node(node); });
  rule.uncovered_passing_count =
      count_nodes_if(passing_nodes, [&](const NodeKind& node) { return !rule.covers_node(node); });
}

// Returns the name in `feature`: "dilations" for both "dilations>1" and "uneven dilations".
std::string_view get_feature_name(std::string_view feature) {
  constexpr std::string_view kUnevenPrefix = "uneven ";
  if (feature.starts_with(kUnevenPrefix)) feature.remove_prefix(kUnevenPrefix.size());
  return feature.substr(0, feature.find_first_of("=<>!"));
}

void add_alternative_condition(FailureRule& rule, const std::string& alternative) {
  const auto has_same_feature_name = [&](const std::string& other) {
    return get_feature_name(other) == get_feature_name(alternative);
  };
  if (rule.alternative_conditions.size() < kMaxAlternativeConditionCount &&
      std::ranges::none_of(rule.alternative_conditions, has_same_feature_name) &&
      !has_same_feature_name(rule.to_string()) && std::ranges::none_of(rule.conditions, has_same_feature_name)) {
    rule.alternative_conditions.push_back(alternative);
  }
}

// Returns a tie-breaking key that prefers a mode (layout=1) to a size (hidden_size=7): attributes first, then string
// values, then features with fewer distinct values among `passing_nodes`.
auto rank_condition(const std::string& feature, const NodeKind& failing_node,
                    const std::vector<NodeCountEntry>& passing_nodes) {
  const auto is_type = [](const std::string& candidate_feature) { return candidate_feature.starts_with("type="); };
  if (std::ranges::find(failing_node.features, feature) >= std::ranges::find_if(failing_node.features, is_type))
    return std::tuple(false, false, int64_t{0});
  const std::string prefix = std::string(get_feature_name(feature)) + '=';
  std::set<std::string_view> values;
  for (const NodeCountEntry entry : passing_nodes) {
    for (const std::string& candidate_feature : entry->first.features) {
      if (candidate_feature.starts_with(prefix)) values.insert(candidate_feature);
    }
  }
  const bool is_string_value =
      feature.starts_with(prefix) && std::isalpha(static_cast<unsigned char>(feature[prefix.size()])) != 0;
  return std::tuple(true, is_string_value, -std::max<int64_t>(std::ssize(values), 1));
}

// An operator type and up to two conditions.
using RuleCandidate = std::array<std::string_view, 3>;

struct RuleSupport {
  size_t case_count = 0;
  size_t last_case_index = SIZE_MAX;
  size_t rank = 0;  // rank of the rule's conditions among the node's features
};

std::map<RuleCandidate, RuleSupport> count_candidates(std::span<const std::vector<const NodeKind*>> cases) {
  std::map<RuleCandidate, RuleSupport> candidates;
  for (size_t index = 0; index < cases.size(); ++index) {
    const auto count_candidate = [&](const RuleCandidate& candidate, size_t rank) {
      RuleSupport& support = candidates.try_emplace(candidate, RuleSupport{.rank = rank}).first->second;
      if (std::exchange(support.last_case_index, index) != index) ++support.case_count;
    };
    for (const NodeKind* node : cases[index]) {
      const std::vector<std::string>& features = node->features;
      count_candidate({node->op_type}, 0);
      for (size_t first_index = 0; first_index < features.size(); ++first_index) {
        count_candidate({node->op_type, features[first_index]}, first_index);
        for (size_t second_index = 0; second_index < features.size(); ++second_index) {
          if (features[first_index] < features[second_index])
            count_candidate({node->op_type, features[first_index], features[second_index]}, first_index + second_index);
        }
      }
    }
  }
  return candidates;
}

}  // namespace

bool FailureRule::covers_node(const NodeKind& node) const {
  return (op_type.empty() || node.op_type == op_type) &&
         std::ranges::all_of(conditions, [&](const std::string& condition) { return has_feature(node, condition); });
}

std::string FailureRule::to_string() const {
  std::string text = op_type;
  for (const std::string& condition : conditions) text += ", " + condition;
  return text;
}

NodeKind add_derived_features(const NodeKind& node) {
  NodeKind result{node.op_type};
  for (const std::string& feature : node.features) {
    result.features.push_back(feature);
    append(result.features, derive_features(feature));
  }
  return result;
}

FailureRule find_common_rule(std::span<const NodeKind* const> failing_nodes, const NodeCounts& passing_nodes) {
  FailureRule rule{failing_nodes.front()->op_type};
  std::vector<std::string> common_features = failing_nodes.front()->features;
  std::set<const NodeKind*> identical_nodes;
  for (const NodeKind* node : failing_nodes) {
    if (node->op_type != rule.op_type) rule.op_type.clear();
    std::erase_if(common_features, [&](const std::string& feature) { return !has_feature(*node, feature); });
    if (const auto identical_node = passing_nodes.find(*node); identical_node != passing_nodes.end())
      identical_nodes.insert(&identical_node->first);
  }
  const std::vector<NodeCountEntry> all_passing = filter_by_op_type(passing_nodes, rule.op_type);
  std::vector<NodeCountEntry> remaining_passing = all_passing;
  std::erase_if(remaining_passing, [&](NodeCountEntry entry) { return identical_nodes.contains(&entry->first); });
  while (!remaining_passing.empty() && !common_features.empty() && rule.conditions.size() < kMaxRuleConditionCount) {
    std::vector<int64_t> excluded_counts(common_features.size());
    std::ranges::transform(common_features, excluded_counts.begin(), [&](const std::string& feature) {
      return count_nodes_if(remaining_passing, [&](const NodeKind& node) { return !has_feature(node, feature); });
    });
    const auto max_excluded = std::ranges::max_element(excluded_counts);
    if (*max_excluded == 0) break;
    std::vector<std::string> tied_features;
    for (size_t index = 0; index < common_features.size(); ++index) {
      if (excluded_counts[index] == *max_excluded) tied_features.push_back(common_features[index]);
    }
    rule.conditions.push_back(*std::ranges::max_element(tied_features, {}, [&](const std::string& feature) {
      return rank_condition(feature, *failing_nodes.front(), all_passing);
    }));
    std::erase_if(remaining_passing, [&](NodeCountEntry entry) { return !rule.covers_node(entry->first); });
    for (const std::string& feature : tied_features) {
      if (remaining_passing.empty() && rule.conditions.size() == 1) add_alternative_condition(rule, feature);
    }
  }
  count_passing_nodes(rule, all_passing);
  return rule;
}

std::optional<FailureRule> find_max_coverage_rule(std::span<const std::vector<const NodeKind*>> cases,
                                                  const NodeCounts& passing_nodes) {
  const std::map<RuleCandidate, RuleSupport> candidates = count_candidates(cases);
  std::vector<std::pair<RuleCandidate, RuleSupport>> ranked(candidates.begin(), candidates.end());
  const auto get_coverage_key = [](const std::pair<RuleCandidate, RuleSupport>& entry) {
    return std::pair(entry.second.case_count, std::ranges::count(entry.first, ""));
  };
  std::ranges::stable_sort(ranked, std::greater<>(), [&](const auto& entry) {
    return std::pair(get_coverage_key(entry), -static_cast<int64_t>(entry.second.rank));
  });
  std::optional<FailureRule> best_rule;
  size_t best_case_count = 0;
  std::set<std::string> reported_op_types;
  for (const auto& [candidate, support] : ranked) {
    if (support.case_count < best_case_count) break;
    FailureRule rule{std::string(candidate[0])};
    for (const std::string_view condition : std::span(candidate).subspan(1)) {
      if (!condition.empty()) rule.conditions.emplace_back(condition);
    }
    if (reported_op_types.contains(rule.op_type)) continue;
    const std::vector<NodeCountEntry> same_type_nodes = filter_by_op_type(passing_nodes, rule.op_type);
    if (std::ranges::any_of(same_type_nodes, [&](NodeCountEntry entry) { return rule.covers_node(entry->first); }))
      continue;
    reported_op_types.insert(rule.op_type);
    if (best_rule) {
      add_alternative_condition(*best_rule, rule.to_string());
    } else {
      count_passing_nodes(rule, same_type_nodes);
      best_rule = std::move(rule);
      best_case_count = support.case_count;
    }
  }
  return best_rule;
}

}  // namespace tensorblame
