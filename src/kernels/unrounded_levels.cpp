#include "kernels/unrounded_levels.h"

#include <cmath>

#include "kernels/convert.h"
#include "kernels/deferred.h"
#include "kernels/elementwise.h"
#include "kernels/reader.h"
#include "kernels/simd/map.h"
#include "kernels/streaming.h"

namespace tensorblame {
namespace {

// The Buffer::Expander of the levels of a row-major tensor.
struct UnroundedLevels {
  void operator()(size_t offset, std::span<std::byte> out) const {
    const Tensor part = expand_rows(values.view_as({values.count()}), static_cast<int64_t>(offset / sizeof(double)),
                                    static_cast<int64_t>(out.size() / sizeof(double)));
    const simd::ClampOptions options{-HUGE_VAL, HUGE_VAL, 1 / scale, zero_point};
    const auto write_levels = [&](int64_t begin, int64_t end) {
      Reader<double> reader(part, end);
      for_each_block(begin, end, [&](int64_t first, int64_t count) {
        simd::clamp(reader.view(first, count), options, count, reinterpret_cast<double*>(out.data()) + first);
      });
    };
    parallel_for_blocks(part.count(), write_levels);
  }

  Tensor values;
  double scale;
  double zero_point;
};

}  // namespace

Tensor make_unrounded_levels(const Tensor& values, double scale, double zero_point) {
  if (values.count() <= kBlockSize || !std::isnormal(scale) || !is_float(values.storage()) || is_streamed(values))
    return as_floats(values) / Tensor::scalar(scale) + Tensor::scalar(zero_point);
  const UnroundedLevels levels{values.is_row_major() ? values : as_floats(values), scale, zero_point};
  return {DType::f64, values.shape(), Buffer::make_deferred(values.count() * sizeof(double), levels)};
}

Tensor find_quantiser_input(const Tensor& levels, double scale, double zero_point) {
  const auto* source = levels.buffer()->get_expander<UnroundedLevels>();
  if (source == nullptr || source->scale != scale || source->zero_point != zero_point) return {};
  return source->values.as_strided(levels.shape(), levels.strides(), source->values.offset() + levels.offset());
}

}  // namespace tensorblame
