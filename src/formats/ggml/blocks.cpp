#include "formats/ggml/blocks.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "kernels/deferred.h"
#include "kernels/rounding.h"
#include "kernels/tensor_manipulation.h"
#include "support/fail.h"

namespace tensorblame::ggml {
namespace {

constexpr float kMinHalfValue = 0x1p-24F;
constexpr float kMaxQuantisedScale = 128;  // in multiples of DecodedBlock::scale_unit

// Returns the distance between the levels of `group`. The result is at least the error that the rounding of the scale
// causes, which exceeds the stored distance if the scale is subnormal or was rounded to zero.
float compute_group_step(const DecodedBlock& block, int group, const BlockFormat& format) {
  const float level_range = format.max_level - format.min_level;
  const float scale = block.scales[group];
  if (scale == 0) return level_range * std::max(block.scale_unit, kMaxQuantisedScale * kMinHalfValue) / 2;
  return std::copysign(std::max(std::abs(scale) * format.level_spacing, level_range * kMinHalfValue), scale);
}

// See PackedWeight::decode for `level`.
void decode_block_range(const uint8_t* bytes, const ElementType& type, std::optional<double> level,
                        std::span<float> values) {
  const BlockFormat& format = type.format;
  DecodedBlock block{};
  for (float* out = values.data(); out != values.data() + values.size(); bytes += type.block_byte_count) {
    format.decode(bytes, block);
    for (int group = 0; group < type.block_size / format.group_size; ++group) {
      const float scale = block.scales[group];
      const float offset = block.offsets[group];
      const float* levels = block.levels.data() + group * format.group_size;
      if (level) {
        std::fill_n(out, format.group_size,
                    static_cast<float>(*level) * compute_group_step(block, group, format) + offset);
      } else {
        for (int index = 0; index < format.group_size; ++index) out[index] = scale * levels[index] + offset;
      }
      out += format.group_size;
    }
  }
}

Tensor make_decoded_tensor(const Tensor& bytes, const ElementType& type, std::optional<double> level) {
  if (type.dtype || bytes.storage() != DType::u8 || bytes.rank() == 0 || !bytes.is_row_major())
    fail("the tensor of shape {} does not contain blocks of the type {}", to_string(bytes.shape()), type.name);
  Shape shape = bytes.shape();
  shape.back() = divide_evenly(shape.back(), type.block_byte_count) * type.block_size;
  const auto fill = [bytes, &type, level](int64_t first, int64_t count, std::byte* out) {
    decode_block_range(bytes.data<uint8_t>() + first / type.block_size * type.block_byte_count, type, level,
                       {reinterpret_cast<float*>(out), static_cast<size_t>(count)});
  };
  return make_deferred_tensor(fill, DType::f32, shape, type.block_size, {bytes});
}

}  // namespace

Tensor decode_blocks(const Tensor& bytes, const ElementType& type) {
  return make_decoded_tensor(bytes, type, std::nullopt);
}

PackedWeight describe_packed_weight(const Tensor& bytes, const ElementType& type) {
  // The type of the values is that of the scales, whose rounding is a part of the encoding error.
  const auto decode = [bytes, &type](std::optional<double> level) {
    return make_decoded_tensor(bytes, type, level).with_type(DType::f16);
  };
  return {decode, type.format.min_level / type.format.level_spacing, type.format.max_level / type.format.level_spacing};
}

Tensor fake_quantise_blocks(const Tensor& x, const BlockQuantiser& quantiser) {
  divide_evenly(x.size(-1), quantiser.block_size);
  Tensor result = copy_tensor(cast(x, DType::f32));
  for (int64_t first = 0; first < result.count(); first += quantiser.block_size) {
    const std::span values(result.mutable_data<double>() + first, quantiser.block_size);
    float maximum = 0;
    for (const double value : values) maximum = std::max(maximum, std::abs(static_cast<float>(value)));
    if (maximum == 0) continue;
    const float scale = maximum / quantiser.max_level;
    const float multiplier = quantiser.inverts_scale ? 1 / scale : quantiser.max_level / maximum;
    const double stored_scale = quantiser.has_half_scale ? round_to(scale, DType::f16) : scale;
    for (double& value : values) value = std::rint(static_cast<float>(value) * multiplier) * stored_scale;
  }
  return result.with_type(x.type());
}

}  // namespace tensorblame::ggml
