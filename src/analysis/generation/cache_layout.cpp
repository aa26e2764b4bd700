#include "analysis/generation/cache_layout.h"

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"
#include "kernels/indexing.h"

namespace tensorblame {

std::optional<CacheLayout> infer_cache_layout(const Tensor& cache, int64_t mask_length, int64_t token_count) {
  const std::vector<int64_t> written_indices = to_ints(nonzero(reshape(cache, {cache.count()})));
  const double written_fraction = static_cast<double>(written_indices.size()) / static_cast<double>(cache.count());
  // The size of another axis, such as the head size, may equal one of the two possible capacities.
  const auto compute_capacity_error = [&](int64_t capacity) {
    if (capacity < token_count || std::ranges::count(cache.shape(), capacity) == 0) return HUGE_VAL;
    return std::abs(written_fraction - static_cast<double>(token_count) / static_cast<double>(capacity));
  };
  const double in_place_error = compute_capacity_error(mask_length);
  const double appended_error = compute_capacity_error(mask_length - token_count);
  if (std::isinf(in_place_error) && std::isinf(appended_error)) return std::nullopt;
  return CacheLayout{.is_right_aligned = !written_indices.empty() && written_indices.front() > 0 &&
                                         written_indices.back() == cache.count() - 1,
                     .has_appended_columns = appended_error < in_place_error};
}

}  // namespace tensorblame
