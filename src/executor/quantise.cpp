#include <algorithm>
#include <array>
#include <cmath>

#include "executor/operator_context.h"
#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/dequantise.h"
#include "kernels/elementwise.h"
#include "kernels/memory_order.h"
#include "kernels/reader.h"
#include "kernels/simd/map.h"
#include "kernels/simd/quantisation.h"
#include "kernels/simd/round.h"
#include "kernels/streaming.h"
#include "kernels/unrounded_levels.h"

namespace tensorblame {
namespace {

// Maps real values to the quantised levels of one type.
struct Quantiser {
  RoundingStatistics quantise_block(const double* values, const double* scales, const double* zero_points,
                                    int64_t count, double* levels) const {
    alignas(64) std::array<double, kBlockSize> quotients;  // NOLINT(cppcoreguidelines-pro-type-member-init): scratch
    simd::apply(BinaryOp::divide, values, scales, count, quotients.data());
    std::copy_n(quotients.data(), count, levels);
    for (int64_t index = 0; index < count && tie_offset != 0; ++index)
      levels[index] += tie_offset * get_level_spacing(levels[index] + zero_points[index], type);
    // Rounding to the division type before a level is selected affects the values near a tie.
    if (rounding.seed == 0 && division_type != DType::f64)
      simd::round_block(levels, count, division_type, {.limit_range = false}, levels);
    is_float(type) ? round_to_floats(levels, zero_points, count) : round_to_integers(levels, zero_points, count);
    return simd::measure_quantisation_loss({values, scales, zero_points, quotients.data(), levels, count}, type);
  }

  void round_to_floats(double* quotients, const double* zero_points, int64_t count) const {
    simd::apply(BinaryOp::add, quotients, zero_points, count, quotients);
    simd::round_block(quotients, count, type, rounding, quotients);
  }

  void round_to_integers(double* quotients, const double* zero_points, int64_t count) const {
    if (rounding.seed == 0) {
      simd::apply(UnaryOp::round_even, quotients, count, quotients);
    } else {
      // Near this value, the spacing of float32 values is exactly 1.
      constexpr double kUnitSpacing = 0x1.8p23;
      simd::clamp(quotients, {-HUGE_VAL, HUGE_VAL, 1, kUnitSpacing}, count, quotients);
      simd::round_block(quotients, count, DType::f32, {.seed = rounding.seed}, quotients);
      simd::clamp(quotients, {-HUGE_VAL, HUGE_VAL, 1, -kUnitSpacing}, count, quotients);
    }
    simd::apply(BinaryOp::add, quotients, zero_points, count, quotients);
    if (rounding.limit_range)
      simd::clamp(quotients, {get_dtype_info(type).lowest, get_dtype_info(type).highest, 1, 0}, count, quotients);
  }

  DType type;
  DType division_type;
  RoundingOptions rounding;
  double tie_offset;
};

// `levels` has int64 or 8-bit storage.
void store_integer_levels(const double* values, int64_t first, int64_t count, const Tensor& levels) {
  if (levels.storage() == DType::i64)
    return widen_tile(ElementBuffer(values), {.columns = count}, levels.mutable_data<int64_t>() + first, 0);
  std::array<int64_t, kBlockSize> integers;  // NOLINT(cppcoreguidelines-pro-type-member-init): scratch
  widen_tile(ElementBuffer(values), {.columns = count}, integers.data(), 0);
  std::copy_n(integers.data(), count, levels.mutable_data<uint8_t>() + first);
}

// Fills `levels`, a new tensor of the quantiser's type, and returns the rounding loss of each block of elements.
std::vector<RoundingStatistics> quantise_blocks(const Quantiser& quantiser, const Tensor& x, const Tensor& scale,
                                                const Tensor& zero_point, const Tensor& levels) {
  std::vector<RoundingStatistics> losses(ceil_divide(x.count(), kBlockSize));
  // A deferred weight is expanded one chunk at a time.
  const Tensor flat = is_unexpanded(x) && !is_streamed(x) && x.is_row_major() ? x.view_as({x.count()}) : Tensor();
  const auto quantise_chunk = [&](int64_t begin, int64_t end) {
    const Tensor chunk = flat ? expand_rows(flat, begin, end - begin) : x;
    const int64_t chunk_offset = flat ? begin : 0;
    Reader<double> values(chunk, end - chunk_offset);
    Reader<double> scales(scale, end);
    Reader<double> zero_points(zero_point, end);
    alignas(64) std::array<double, kBlockSize> block;  // NOLINT(cppcoreguidelines-pro-type-member-init): scratch
    for_each_block(begin, end, [&](int64_t first, int64_t count) {
      double* out = is_float(quantiser.type) ? levels.mutable_data<double>() + first : block.data();
      losses[first / kBlockSize] =
          quantiser.quantise_block(values.view(first - chunk_offset, count), scales.view(first, count),
                                   zero_points.view(first, count), count, out);
      if (!is_float(quantiser.type)) store_integer_levels(out, first, count, levels);
    });
  };
  parallel_for_blocks(x.count(), [&](int64_t begin, int64_t end) {
    const int64_t chunk_size = flat ? kMaxEagerElementCount / 4 : end - begin;
    for (int64_t first = begin; first < end; first += chunk_size)
      quantise_chunk(first, std::min(first + chunk_size, end));
  });
  return losses;
}

Interval infer_activation_range(const Tensor& zero_point, DType type) {
  const auto is_minimum_level = [&](double level) { return level == get_dtype_info(type).lowest; };
  return std::ranges::all_of(to_floats(zero_point), is_minimum_level) ? Interval{.low = 0} : Interval{};
}

}  // namespace

Tensor OperatorContext::quantise(const Tensor& x, const Tensor& scale, const Tensor& zero_point, DType type,
                                 bool saturate) {
  if (is_large_and_transposed(x) && scale.rank() == 0 && (!zero_point || zero_point.rank() == 0)) {
    return map_in_memory_order(
        x, [&](const Tensor& permuted_tensor) { return quantise(permuted_tensor, scale, zero_point, type, saturate); });
  }
  const Tensor float_zero_point = zero_point ? as_floats(zero_point) : Tensor::scalar(0);
  if (scale.count() == 1 && float_zero_point.count() == 1) {
    const auto dequantise_level = [&](double level) { return (level - to_float(float_zero_point)) * to_float(scale); };
    record_clamp({dequantise_level(get_dtype_info(type).lowest), dequantise_level(get_dtype_info(type).highest)});
  }
  const Interval activation_range =
      precision_.activation_range ? *precision_.activation_range : infer_activation_range(float_zero_point, type);
  const bool has_clamp = std::isfinite(activation_range.low) || std::isfinite(activation_range.high);
  const Tensor clamped_input = has_clamp ? clamp(x, activation_range.low, activation_range.high) : x;
  const Tensor scales = as_floats(scale).broadcast_to(x.shape());
  const Tensor zero_points = float_zero_point.broadcast_to(x.shape());
  if (precision_.mode != PrecisionConfig::Mode::declared) {
    // See `dequantise` for a non-finite scale.
    if (scale.count() == 1 && !std::isfinite(to_float(scale)) && !is_float(type))
      return as_floats(clamped_input).with_type(type);
    const Tensor offset = is_zero_point_omitted(scale, zero_point) ? Tensor::scalar(0) : float_zero_point;
    if (scale.count() == 1 && offset.count() == 1)
      return make_unrounded_levels(clamped_input, to_float(scale), to_float(offset)).with_type(type);
    return (clamped_input / scales + offset.broadcast_to(x.shape())).with_type(type);
  }

  RoundingOptions rounding = precision_.rounding;
  rounding.saturate = saturate;
  const Quantiser quantiser{type, is_float(scale.type()) ? scale.type() : DType::f32, rounding, precision_.tie_offset};
  // The levels of a weight are stored as a file would store them, so that their dequantiser can be deferred.
  const bool is_byte_weight =
      (x.buffer()->is_mapped() || is_unexpanded(x)) && (type == DType::i8 || type == DType::u8) && rounding.limit_range;
  Tensor levels =
      is_byte_weight ? Tensor(type, x.shape(), Buffer::allocate(x.count())) : Tensor::allocate(type, x.shape());
  for (const RoundingStatistics& loss : quantise_blocks(quantiser, clamped_input, scales, zero_points, levels))
    record_loss(loss, type);
  return levels;
}

}  // namespace tensorblame
