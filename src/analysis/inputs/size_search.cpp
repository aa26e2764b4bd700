#include "analysis/inputs/size_search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "numerics/input_heuristics.h"

namespace tensorblame::inputs {
namespace {

int64_t get_size_of_axis(const ResolvedShapes& shapes, AxisId axis) { return shapes.shapes[axis.first][axis.second]; }

int64_t round_up_to_multiple(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor * divisor; }

// The common sizes are 1, 2, 3, 4, 6, 8, 12 and so on.
int64_t get_next_common_size(int64_t size) {
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)));
  return size < power + power / 2 ? power + power / 2 : 2 * power;
}

// Returns the common sizes from `first` to `last`, both inclusive. They descend if `first` is the larger.
std::vector<int64_t> list_common_sizes(int64_t first, int64_t last) {
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size <= std::max(first, last); size = get_next_common_size(size)) {
    if (size >= std::min(first, last)) sizes.insert(first > last ? sizes.begin() : sizes.end(), size);
  }
  return sizes;
}

// Changes one axis at a time, and keeps each change that lets the model run further.
class SizeSearch {
 public:
  explicit SizeSearch(const SizeProblem& problem) : problem_(problem), defaults_(resolve_sizes({})) {}

  AxisSizes solve() && {
    if (defaults_.guessed_axes.empty()) return {};
    result_ = problem_.probe_shapes(defaults_);
    if (result_.has_completed()) return {};
    while (!result_.has_completed()) {
      if (std::ranges::none_of(defaults_.guessed_axes, [&](AxisId axis) { return advance_along_axis(axis); }))
        return {};
    }
    for (const AxisId& axis : defaults_.guessed_axes) prefer_typical_size(axis);
    return std::move(sizes_);
  }

 private:
  using NumberList = std::vector<int64_t> ProbeResult::*;

  // One number of the failing node, at one size of an input axis.
  struct Point {
    int64_t size;
    int64_t number;
  };

  ResolvedShapes resolve_sizes(const AxisSizes& sizes) const {
    return problem_.resolve_shapes(SampleVariant::standard, sizes);
  }

  bool is_affordable(const ResolvedShapes& shapes) const {
    return std::ranges::all_of(defaults_.guessed_axes, [&](AxisId axis) {
      const int64_t size = get_size_of_axis(shapes, axis);
      double element_count = 1;
      for (const int64_t axis_size : shapes.shapes[axis.first]) element_count *= static_cast<double>(axis_size);
      const bool is_waveform =
          problem_.slots[axis.first].is_floating_point() && element_count == static_cast<double>(size);
      return size <= get_size_of_axis(defaults_, axis) ||
             (element_count <= kMaxSolvedElementCount && (is_waveform || size <= kMaxSolvedAxisSize));
    });
  }

  // The result has no started node if the sizes exceed a limit of the search.
  const ProbeResult& probe_size(AxisId axis, int64_t size) {
    AxisSizes sizes = sizes_;
    sizes[axis] = size;
    const ResolvedShapes shapes = resolve_sizes(sizes);
    const auto [entry, is_new] = results_.try_emplace(shapes.shapes);
    if (is_new && is_affordable(shapes) && ++probe_count_ <= kMaxSizeProbeCount)
      entry->second = problem_.probe_shapes(shapes);
    return entry->second;
  }

  // Keeps `size` if the model runs further with it, or still completes.
  bool try_size(AxisId axis, int64_t size) {
    const ProbeResult& result = probe_size(axis, size);
    if (result.started_node_count <= result_.started_node_count && !result.has_completed()) return false;
    sizes_[axis] = size;
    result_ = result;
    return true;
  }

  bool has_same_failure(const ProbeResult& result) const {
    return result.started_node_count == result_.started_node_count &&
           result.axis_sizes.size() == result_.axis_sizes.size() &&
           result.element_counts.size() == result_.element_counts.size();
  }

  bool try_common_sizes(AxisId axis, int64_t first, int64_t last) {
    return std::ranges::any_of(list_common_sizes(first, last), [&](int64_t size) { return try_size(axis, size); });
  }

  // Somewhat smaller sizes are the cheapest to test. Much smaller ones come last, because a size of 1 broadcasts.
  bool advance_along_axis(AxisId axis) {
    const int64_t size = std::max<int64_t>(get_size_of_axis(resolve_sizes(sizes_), axis), 1);
    const int64_t other_size = size > 1 && has_same_failure(probe_size(axis, size / 2)) ? size / 2 : size * 2;
    const int64_t min_nearby_size = size / kMaxNearbySizeRatio;
    if (other_size < size && !changes_failing_node(probe_size(axis, other_size))) return false;
    return try_common_sizes(axis, size - 1, min_nearby_size) ||
           solve_node_constraint(axis, size, other_size, &ProbeResult::axis_sizes) ||
           solve_node_constraint(axis, size, other_size, &ProbeResult::element_counts) ||
           try_common_sizes(axis, size + 1, kMaxSizeGrowthFactor * size) || try_common_sizes(axis, min_nearby_size, 0);
  }

  bool changes_failing_node(const ProbeResult& result) const {
    return result.axis_sizes != result_.axis_sizes || result.element_counts != result_.element_counts;
  }

  // The failing node has numbers that vary with the axis, and others that do not, such as the size of a window or of a
  // reshape. Makes each of the former equal to each of the latter, or a multiple of it.
  bool solve_node_constraint(AxisId axis, int64_t size, int64_t other_size, NumberList list) {
    if (!has_same_failure(probe_size(axis, other_size))) return false;
    const std::vector<int64_t> numbers = result_.*list;
    const std::vector<int64_t>& other_numbers = probe_size(axis, other_size).*list;
    std::set<int64_t> fixed_numbers;
    for (size_t index = 0; index < numbers.size(); ++index) {
      if (numbers[index] == other_numbers[index] && numbers[index] > 0) fixed_numbers.insert(numbers[index]);
    }
    for (size_t index = 0; index < numbers.size(); ++index) {
      if (numbers[index] == other_numbers[index]) continue;
      // Larger numbers come first, because a size of 1 broadcasts to any other.
      for (auto fixed = fixed_numbers.rbegin(); fixed != fixed_numbers.rend(); ++fixed) {
        for (const int64_t target : {round_up_to_multiple(numbers[index], *fixed), *fixed}) {
          if (solve_by_secant(axis, list, index, {other_size, other_numbers[index]}, {size, numbers[index]}, target))
            return true;
        }
      }
    }
    return false;
  }

  // Searches for the size at which element `index` of `list` equals `target`.
  bool solve_by_secant(AxisId axis, NumberList list, size_t index, Point previous, Point current, int64_t target) {
    for (int step = 0; step < kMaxSecantStepCount && current.number != target && current.number != previous.number;
         ++step) {
      const double slope =
          static_cast<double>(current.size - previous.size) / static_cast<double>(current.number - previous.number);
      const double estimate = static_cast<double>(current.size) + slope * static_cast<double>(target - current.number);
      const int64_t size = std::llround(std::clamp(estimate, 0.0, kMaxSolvedElementCount));
      if (size == 0) break;
      if (try_size(axis, size)) return true;
      const ProbeResult& result = probe_size(axis, size);
      if (!has_same_failure(result)) break;
      previous = std::exchange(current, {size, (result.*list)[index]});
    }
    return false;
  }

  // An axis that only followed another returns to its default. A small input that had to grow grows further, because at
  // the minimum size a sliding window has one position, which hides a wrong stride.
  void prefer_typical_size(AxisId axis) {
    const ResolvedShapes shapes = resolve_sizes(sizes_);
    const int64_t size = get_size_of_axis(shapes, axis);
    const int64_t default_size = get_size_of_axis(defaults_, axis);
    if (size == default_size) return;
    if (!sizes_.contains(axis)) {
      try_size(axis, default_size);
    } else if (size > default_size && get_element_count(shapes.shapes[axis.first]) <= kMaxEnlargedElementCount) {
      try_size(axis, kMinimumSizeMultiplier * size);
    }
  }

  const SizeProblem& problem_;
  ResolvedShapes defaults_;
  AxisSizes sizes_;
  ProbeResult result_;  // of `sizes_`
  std::map<std::vector<Shape>, ProbeResult> results_;
  int probe_count_ = 0;
};

}  // namespace

AxisSizes solve_standard_sizes(const SizeProblem& problem) { return SizeSearch(problem).solve(); }

AxisSizes solve_odd_image_sizes(const SizeProblem& problem, const AxisSizes& standard_sizes) {
  const ResolvedShapes defaults = problem.resolve_shapes(SampleVariant::standard, {});
  const ResolvedShapes odd_defaults = problem.resolve_shapes(SampleVariant::odd_image_size, {});
  std::vector<AxisId> image_axes = odd_defaults.guessed_axes;
  std::erase_if(image_axes,
                [&](AxisId axis) { return get_size_of_axis(defaults, axis) == get_size_of_axis(odd_defaults, axis); });
  // A model may require the height of the standard sample, and accept any width.
  for (size_t first_axis = 0; first_axis < image_axes.size(); ++first_axis) {
    if (first_axis > 0 && !standard_sizes.contains(image_axes[first_axis - 1])) break;
    AxisSizes previous_sizes;
    for (int64_t multiple = 1; multiple <= kMaxImageSizeMultiple; multiple *= 2) {
      AxisSizes sizes = standard_sizes;
      for (const AxisId& axis : std::span(image_axes).subspan(first_axis))
        sizes[axis] = round_up_to_multiple(get_size_of_axis(odd_defaults, axis), multiple);
      if (std::exchange(previous_sizes, sizes) != sizes &&
          problem.probe_shapes(problem.resolve_shapes(SampleVariant::odd_image_size, sizes)).has_completed())
        return sizes;
    }
  }
  return standard_sizes;
}

}  // namespace tensorblame::inputs
