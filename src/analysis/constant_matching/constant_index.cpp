#include "analysis/constant_matching/constant_index.h"

#include <cmath>
#include <set>

#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/rounding.h"

namespace tensorblame {
namespace {

double read_first_element(const Tensor& tensor) {
  double value = 0;
  read_elements(expand_view(tensor.as_strided({1}, {1}, tensor.offset())), 0, {&value, 1});
  return std::isnan(value) ? 0 : value;
}

}  // namespace

Tensor to_literal_tensor(double attribute) {
  // Values that fit float8, such as 0.5 or 3, are exact literals, not results of rounding to float16.
  const bool is_exact_literal = round_to(attribute, DType::f8e4m3fn) == attribute;
  return Tensor::scalar(attribute,
                        !is_exact_literal && round_to(attribute, DType::f16) == attribute ? DType::f16 : DType::f32);
}

ConstantIndex::ConstantIndex(const Graph& graph) {
  std::set<std::pair<double, DType>> scalars;
  const auto add_unique = [&](ValueId id, const Tensor& tensor) {
    if (tensor.count() > 1 || scalars.emplace(read_first_element(tensor), tensor.type()).second)
      add_constant(id, tensor);
  };
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const Tensor& constant = graph.values[id].constant;
    if (constant && constant.count() > 0 && !graph.values[id].consumers.empty()) add_unique(id, constant);
  }
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (const double* number = std::get_if<double>(&attribute.value))
        add_unique(kNoValue, to_literal_tensor(*number));
    }
  }
}

void ConstantIndex::add_constant(ValueId id, const Tensor& tensor) {
  const double first_value = read_first_element(tensor);
  tensor.buffer()->release_pages();
  entries_by_count_[tensor.count()].emplace(first_value, Entry{first_value, id, tensor});
}

std::vector<const ConstantIndex::Entry*> ConstantIndex::find_nearest(const Tensor& tensor, size_t max_count) const {
  std::vector<const Entry*> nearest_entries;
  visit_nearest(tensor, max_count, [&](const Entry& entry) {
    nearest_entries.push_back(&entry);
    return false;
  });
  return nearest_entries;
}

bool ConstantIndex::visit_nearest(const Tensor& tensor, size_t max_count,
                                  const std::function<bool(const Entry&)>& predicate) const {
  const auto group = entries_by_count_.find(tensor.count());
  if (group == entries_by_count_.end()) return false;
  const std::multimap<double, Entry>& entries = group->second;
  const double first_value = read_first_element(tensor);
  const auto get_distance = [&](auto entry) {
    return entry->first == first_value ? 0 : std::abs(entry->first - first_value);
  };
  auto above = entries.lower_bound(first_value);
  auto below = above;
  for (size_t visited_count = 0; visited_count < max_count && (below != entries.begin() || above != entries.end());
       ++visited_count) {
    const bool is_upper_neighbour_nearer =
        below == entries.begin() || (above != entries.end() && get_distance(above) <= get_distance(std::prev(below)));
    if (predicate((is_upper_neighbour_nearer ? above++ : --below)->second)) return true;
  }
  return false;
}

}  // namespace tensorblame
