#include "kernels/depthwise.h"

#include <map>

#include "kernels/convert.h"
#include "kernels/window_iterator.h"

// Polyphase decomposition: each padded channel is split into one phase per stride remainder. Every tap is then a fixed
// offset within one phase, so all rows are accumulated in one contiguous loop, regardless of the row length.
namespace tensorblame {
namespace {

// Returns a window whose taps are the phases, each extended by the maximum tap offset.
Window make_polyphase_window(Window window) {
  for (WindowAxis& axis : window) {
    axis.output_size += (axis.size - 1) * axis.dilation / axis.stride;
    axis.size = std::min(axis.stride, (axis.size - 1) * axis.dilation + 1);
    axis.dilation = 1;
  }
  return window;
}

// Returns a window that extracts the outputs from sums that have the layout of a phase.
Window make_crop_window(Window window) {
  for (WindowAxis& axis : window) axis = {.output_size = axis.output_size};
  return window;
}

bool is_compact(const Window& phases, const WindowIterator& window_iterator) {
  constexpr double kMaxSizeRatio = 16;
  double phase_element_count = 1;
  for (const WindowAxis& axis : phases)
    phase_element_count *= static_cast<double>(axis.size) * static_cast<double>(axis.output_size);
  return phase_element_count <= kMaxSizeRatio * static_cast<double>(window_iterator.input_count() + kBlockSize);
}

struct DepthwisePlan {
  std::vector<simd::Tap> phases;  // only phases that a tap reads
  std::vector<int64_t> shifts;    // per tap: offset into the concatenated phases
  simd::Tap crop;
  int64_t phase_size = 0;
  int64_t sum_count = 0;  // includes the sum of the last output
};

DepthwisePlan make_depthwise_plan(const Window& window, const Window& phases, const WindowIterator& window_iterator,
                                  const Shape& input_shape) {
  const WindowIterator phase_iterator(phases, input_shape);
  DepthwisePlan plan{.phase_size = phase_iterator.output_count()};
  std::map<int64_t, int64_t> phase_indices;
  for (int64_t tap = 0; tap < window_iterator.tap_count(); ++tap) {
    int64_t phase = 0;
    int64_t shift = 0;
    int64_t inner_tap_count = window_iterator.tap_count();
    for (size_t axis = 0; axis < window.size(); ++axis) {
      inner_tap_count /= window[axis].size;
      const int64_t tap_offset = tap / inner_tap_count % window[axis].size * window[axis].dilation;
      phase = phase * phases[axis].size + tap_offset % window[axis].stride;
      shift = shift * phases[axis].output_size + tap_offset / window[axis].stride;
    }
    const auto [entry, is_new] = phase_indices.try_emplace(phase, std::ssize(plan.phases));
    if (is_new) phase_iterator.find_tap(phase, {0, plan.phase_size}, plan.phases.emplace_back());
    plan.shifts.push_back(entry->second * plan.phase_size + shift);
    plan.sum_count = plan.phase_size - shift;
  }
  WindowIterator(make_crop_window(window), phase_iterator.get_output_shape(1, 1))
      .find_tap(0, {0, window_iterator.output_count()}, plan.crop);
  return plan;
}

}  // namespace

Tensor convolve_depthwise(const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& window) {
  const WindowIterator window_iterator(window, x.shape());
  const Window phases = make_polyphase_window(window);
  if (window_iterator.output_count() == 0 || x.count() == 0 || !is_compact(phases, window_iterator)) return {};
  const DepthwisePlan plan = make_depthwise_plan(window, phases, window_iterator, x.shape());
  const int64_t channel_count = weight.size(0);
  const Tensor input = as_floats(x);
  const Tensor weights = as_floats(weight);
  const Tensor biases = as_floats((bias ? bias : Tensor::scalar(0)).broadcast_to({channel_count}));
  Tensor result = Tensor::allocate(DType::f64, window_iterator.get_output_shape(x.size(0), channel_count));
  parallel_for(x.size(0) * channel_count, 8 * kGrainSize / (plan.sum_count * window_iterator.tap_count()),
               [&](int64_t begin, int64_t end) {
                 const Tensor scratch = Tensor::allocate(DType::f64, {std::ssize(plan.phases) + 1, plan.phase_size});
                 auto* const phase_data = scratch.mutable_data<double>();
                 double* const sums = phase_data + std::ssize(plan.phases) * plan.phase_size;
                 for (int64_t plane = begin; plane < end; ++plane) {
                   const double* source =
                       input.data<double>() + plane / (channel_count / x.size(1)) * window_iterator.input_count();
                   for (size_t phase = 0; phase < plan.phases.size(); ++phase)
                     simd::copy_tap(plan.phases[phase], source, plan.phase_size, phase_data + phase * plan.phase_size);
                   const int64_t channel = plane % channel_count;
                   simd::sum_weighted_shifts(phase_data, plan.shifts,
                                             weights.data<double>() + channel * window_iterator.tap_count(),
                                             biases.data<double>()[channel], plan.sum_count, sums);
                   simd::copy_tap(plan.crop, sums, window_iterator.output_count(),
                                  result.mutable_data<double>() + plane * window_iterator.output_count());
                 }
               });
  return result;
}

}  // namespace tensorblame
