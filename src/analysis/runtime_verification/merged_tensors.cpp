#include "analysis/runtime_verification/merged_tensors.h"

#include <algorithm>
#include <numeric>

#include "kernels/convert.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/search_limits.h"

namespace tensorblame {

std::optional<TracePart> find_closest_part(const Tensor& trace_tensor, const Tensor& computed_tensor) {
  if (trace_tensor.rank() == 0 || trace_tensor.count() == 0 || computed_tensor.count() <= trace_tensor.count())
    return std::nullopt;
  const int64_t width = trace_tensor.size(-1);
  Shape shape = computed_tensor.shape();
  shape.back() = width;
  // The parts are equally wide, except that the first may be a multiple of the others.
  const int64_t stride = std::gcd(width, computed_tensor.size(-1));
  if (get_element_count(shape) != trace_tensor.count() || computed_tensor.size(-1) > kMaxLayoutSliceCount * stride)
    return std::nullopt;
  TracePart part{reshape(trace_tensor, shape), 0, HUGE_VAL};
  const std::vector<double> traced_values = sample_elements(part.view, kTraceSampleSize);
  for (int64_t start = 0; start + width <= computed_tensor.size(-1); start += stride) {
    const double error = compute_sampled_error(
        traced_values, sample_elements(computed_tensor.slice(-1, start, width), kTraceSampleSize));
    if (error < part.error) part = {part.view, start, error};
  }
  return part;
}

Tensor merge_trace_parts(std::vector<TracePart> parts, int64_t width) {
  std::ranges::stable_sort(parts, {}, &TracePart::start);
  std::vector<Tensor> views;
  int64_t end = 0;
  for (const TracePart& part : parts) {
    if (part.start != end) continue;  // hooks often record a tensor twice
    views.push_back(part.view);
    end += part.view.size(-1);
  }
  // The storage type tells the precision of the trace.
  return end == width ? encode_tensor(concatenate(views, -1), views.front().storage()) : Tensor();
}

}  // namespace tensorblame
