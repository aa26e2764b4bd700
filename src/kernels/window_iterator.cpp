#include "kernels/window_iterator.h"

#include "support/fail.h"

namespace tensorblame {
namespace {

constexpr int64_t kMaxWindowParameter = int64_t{1} << 30;  // a product of two parameters fits in 64 bits
constexpr int64_t kMaxExcessTapCount = int64_t{1} << 20;

void validate_window_axis(const WindowAxis& axis) {
  const auto is_in_range = [](int64_t value, int64_t min_value) {
    return value >= min_value && value <= kMaxWindowParameter;
  };
  if (!is_in_range(axis.size, 1) || !is_in_range(axis.stride, 1) || !is_in_range(axis.dilation, 1) ||
      !is_in_range(axis.output_size, 0) || !is_in_range(axis.pad_begin, -kMaxWindowParameter) ||
      !is_in_range(axis.pad_end, -kMaxWindowParameter)) {
    fail(
        "invalid window (size={}, stride={}, dilation={}, pad_begin={}, pad_end={}, output_size={}): size, stride and "
        "dilation must be positive, and all values at most {}",
        axis.size, axis.stride, axis.dilation, axis.pad_begin, axis.pad_end, axis.output_size, kMaxWindowParameter);
  }
}

}  // namespace

Range get_in_bounds_range(int64_t start, int64_t step, int64_t count, int64_t size) {
  const int64_t first = start >= 0 ? 0 : ceil_divide(-start, step);
  const int64_t end = start >= size ? 0 : std::min(count, ceil_divide(size - start, step));
  return {first, std::max<int64_t>(end - first, 0)};
}

WindowIterator::WindowIterator(Window window, const Shape& input_shape) : window_(std::move(window)) {
  if (window_.empty() || input_shape.size() != window_.size() + 2) {
    fail("window rank {} does not match the spatial rank of input shape {}", window_.size(), to_string(input_shape));
  }
  input_sizes_.assign(input_shape.begin() + 2, input_shape.end());
  Shape sizes;
  for (const WindowAxis& axis : window_) {
    validate_window_axis(axis);
    sizes.push_back(axis.size);
    output_sizes_.push_back(axis.output_size);
  }
  tap_count_ = get_element_count(sizes);
  input_count_ = get_element_count(input_sizes_);
  output_count_ = get_element_count(output_sizes_);
  if (tap_count_ > input_count_ + kMaxExcessTapCount)
    fail("window shape {} exceeds input shape {} by more than {} elements", to_string(sizes), to_string(input_sizes_),
         kMaxExcessTapCount);
}

Shape WindowIterator::get_output_shape(int64_t batch, int64_t channels) const {
  Shape shape = output_sizes_;
  shape.insert(shape.begin(), {batch, channels});
  return shape;
}

void WindowIterator::find_tap(int64_t index, Range outputs, simd::Tap& tap) const {
  const int last_axis = static_cast<int>(window_.size()) - 1;
  std::array<int64_t, kMaxRank> shift;     // along each axis, output o reads input o * stride + shift
  std::array<int64_t, kMaxRank> position;  // of the next output
  int64_t remaining_index = outputs.first;
  for (int axis = last_axis; axis >= 0; --axis) {
    shift[axis] = index % window_[axis].size * window_[axis].dilation - window_[axis].pad_begin;
    index /= window_[axis].size;
    position[axis] = remaining_index % output_sizes_[axis];
    remaining_index /= output_sizes_[axis];
  }
  tap.runs.clear();
  tap.stride = window_[last_axis].stride;
  const Range in_bounds_range =
      get_in_bounds_range(shift[last_axis], tap.stride, output_sizes_[last_axis], input_sizes_[last_axis]);
  for (int64_t row_start = -position[last_axis]; row_start < outputs.count; row_start += output_sizes_[last_axis]) {
    int64_t input_row = 0;
    for (int axis = 0; axis < last_axis && input_row >= 0; ++axis) {
      const int64_t input = position[axis] * window_[axis].stride + shift[axis];
      input_row = input >= 0 && input < input_sizes_[axis] ? input_row * input_sizes_[axis] + input : -1;
    }
    const int64_t begin = std::max(in_bounds_range.first, -row_start);
    const int64_t end = std::min(in_bounds_range.first + in_bounds_range.count, outputs.count - row_start);
    if (input_row >= 0 && begin < end) {
      tap.runs.push_back({row_start + begin,
                          input_row * input_sizes_[last_axis] + begin * tap.stride + shift[last_axis], end - begin});
    }
    for (int axis = last_axis - 1; axis >= 0 && ++position[axis] == output_sizes_[axis]; --axis) position[axis] = 0;
  }
  const auto get_run_offset = [](const simd::Tap::Run& run) { return run.input - run.output; };
  tap.is_shift = tap.stride == 1 && !tap.runs.empty() &&
                 std::ranges::adjacent_find(tap.runs, std::not_equal_to<>(), get_run_offset) == tap.runs.end();
}

void WindowIterator::for_each_tap(int64_t plane_count, const std::function<void(int64_t, Range)>& start_block,
                                  const std::function<void(int64_t, Range, int64_t, const simd::Tap&)>& visit) const {
  if (output_count_ == 0) return;
  constexpr int64_t kCachedTapCount = 64;  // computed once and reused across planes
  const int64_t grain_size = 4 * kGrainSize / (std::min(output_count_, kBlockSize) * tap_count_);
  parallel_for(ceil_divide(output_count_, kBlockSize) * plane_count, grain_size, [&](int64_t begin, int64_t end) {
    std::vector<simd::Tap> cached_taps(std::min(tap_count_, kCachedTapCount));
    for (int64_t block = begin / plane_count; block * plane_count < end; ++block) {
      const Range outputs{block * kBlockSize, std::min(kBlockSize, output_count_ - block * kBlockSize)};
      for (int64_t first = 0; first < tap_count_; first += kCachedTapCount) {
        const int64_t count = std::min(kCachedTapCount, tap_count_ - first);
        for (int64_t i = 0; i < count; ++i) find_tap(first + i, outputs, cached_taps[i]);
        for (int64_t plane = std::max<int64_t>(begin - block * plane_count, 0);
             plane < std::min(plane_count, end - block * plane_count); ++plane) {
          if (first == 0) start_block(plane, outputs);
          for (int64_t i = 0; i < count; ++i) visit(plane, outputs, first + i, cached_taps[i]);
        }
      }
    }
  });
}

}  // namespace tensorblame
