#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "formats/ggml/blocks.h"
#include "formats/ggml/ops/common.h"
#include "kernels/attention.h"
#include "kernels/reduce.h"

namespace tensorblame::ggml {
namespace {

// Returns the ALiBi slope of each head, as [heads, 1, 1].
Tensor compute_alibi_slopes(int64_t head_count, double max_bias) {
  const auto base_count = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(head_count)));
  std::vector<double> slopes;
  for (int64_t head = 0; head < head_count; ++head) {
    const double position = static_cast<double>(head % base_count) + (head < base_count ? 1 : 0.5);
    slopes.push_back(std::exp2(-max_bias * position / static_cast<double>(base_count)));
  }
  return Tensor::from_floats(slopes, {head_count, 1, 1});
}

// `scores` is [batch, heads, queries, keys]. The optional inputs from `mask_index` on are a mask and the sink logits.
Tensor compute_masked_softmax(OperatorContext& context, Tensor scores, int mask_index) {
  const auto max_bias = context.get_attribute<double>("max_bias");
  if (context.has_input(mask_index)) {
    const Tensor mask = tile_to_shape(get_4d_input(context, mask_index).slice(2, 0, scores.size(2)), scores.shape());
    scores = scores + (max_bias > 0 ? mask * compute_alibi_slopes(scores.size(1), max_bias) : mask);
  }
  if (!context.has_input(mask_index + 1)) return softmax(scores, -1);
  const Tensor sinks = reshape(context.input(mask_index + 1), {scores.size(1), 1, 1})
                           .broadcast_to({scores.size(0), scores.size(1), scores.size(2), 1});
  return softmax(concatenate({scores, sinks}, 3), -1).slice(3, 0, scores.size(3));
}

void run_soft_max(OperatorContext& context) {
  const Tensor scores = get_4d_input(context, 0) * context.get_attribute<double>("scale");
  set_result(context, compute_masked_softmax(context, scores, 1));
}

// The declared arithmetic is the least precise that the CPU back end uses: the query has the key's type, and float16
// values are summed in float16.
void run_flash_attention(OperatorContext& context) {
  const ElementType& key_type = read_type_attribute(context);
  Tensor query = convert_for_product(context, get_4d_input(context, 0), key_type);
  if (is_declared_mode(context) && !key_type.dtype) query = fake_quantise_blocks(query, {});
  Accumulator accumulator = context.select_accumulator(DType::f32);
  Tensor scores =
      multiply_by_transposed(query, get_4d_input(context, 1), accumulator) * context.get_attribute<double>("scale");
  if (const auto cap = context.get_attribute<double>("softcap"); cap != 0)
    scores = apply(UnaryOp::tanh, scores / cap) * cap;
  const Tensor value = get_4d_input(context, 2);
  if (is_declared_mode(context) && value.type() == DType::f16) accumulator = Accumulator::f16_any_range;
  const Tensor weights = compute_masked_softmax(context, scores, 3);
  set_result(context, multiply_by_transposed(weights, value.swap_axes(2, 3), accumulator).swap_axes(1, 2));
}

enum class RopeMode : uint8_t { normal, neox, mrope, imrope };

constexpr int kRopeSectionCount = 4;

// Returns the index of the position that each rotated pair uses.
std::vector<int64_t> assign_rope_sections(OperatorContext& context, RopeMode mode, int64_t pair_count) {
  std::array<int64_t, kRopeSectionCount> sizes{};
  int64_t total_size = 0;
  for (int section = 0; section < kRopeSectionCount; ++section)
    total_size += sizes[section] = context.get_attribute<int64_t>("section" + std::to_string(section));
  std::vector<int64_t> sections(pair_count);
  if (mode == RopeMode::normal || mode == RopeMode::neox) return sections;
  if (total_size < 1) fail("the sections must have a positive total size, got {}", total_size);
  for (int64_t pair = 0; pair < pair_count; ++pair) {
    int64_t index = pair % total_size;
    int64_t& section = sections[pair];
    if (mode == RopeMode::imrope) {
      section = index < 3 * sizes[index % 3] ? index % 3 : 3;
    } else {
      while (section < kRopeSectionCount - 1 && index >= sizes[section]) index -= sizes[section++];
    }
  }
  return sections;
}

// YaRN interpolates the frequency of each pair between its scaled and its unscaled value.
class YarnRamp {
 public:
  YarnRamp(OperatorContext& context, int64_t dimension_count, double base)
      : extrapolation_factor_(context.get_attribute<double>("ext_factor")) {
    const auto context_length = static_cast<double>(context.get_attribute<int64_t>("n_ctx_orig"));
    const auto find_pair_index = [&](std::string_view turn_count_name) {
      const double wavelength = context_length / context.get_attribute<double>(turn_count_name);
      return static_cast<double>(dimension_count) * std::log(wavelength / (2 * std::numbers::pi)) /
             (2 * std::log(base));
    };
    const bool is_rounded = !context.get_bool_attribute("no_truncate");
    const double start = find_pair_index("beta_fast");
    const double end = find_pair_index("beta_slow");
    start_ = std::max(is_rounded ? std::floor(start) : start, 0.0);
    end_ = std::min(is_rounded ? std::ceil(end) : end, static_cast<double>(dimension_count - 1));
  }

  bool is_enabled() const { return extrapolation_factor_ != 0; }

  double get_unscaled_fraction(int64_t pair) const {
    if (!is_enabled()) return 0;
    const double progress = (static_cast<double>(pair) - start_) / std::max(end_ - start_, 1e-3);
    return (1 - std::clamp(progress, 0.0, 1.0)) * extrapolation_factor_;
  }

 private:
  double extrapolation_factor_;
  double start_ = 0;
  double end_ = 0;
};

struct RopeFrequencies {
  std::vector<float> values;
  double magnitude = 1;
};

// The angles depend on no activation, so each step is rounded to float32, as in a rotary table of any other format.
RopeFrequencies compute_rope_frequencies(OperatorContext& context, int64_t dimension_count) {
  const auto base = context.get_attribute<double>("freq_base");
  const auto scale = context.get_attribute<double>("freq_scale");
  const YarnRamp ramp(context, dimension_count, base);
  const int64_t pair_count = dimension_count / 2;
  const std::vector<double> divisors = context.has_input(2) ? to_floats(crop_to_shape(context.input(2), {pair_count}))
                                                            : std::vector<double>(pair_count, 1);
  RopeFrequencies frequencies{.magnitude = context.get_attribute<double>("attn_factor")};
  if (ramp.is_enabled()) frequencies.magnitude *= 1 - 0.1 * std::log(scale);
  for (int64_t pair = 0; pair < pair_count; ++pair) {
    const double exponent = static_cast<float>(2 * pair) / static_cast<float>(dimension_count);
    const double frequency = 1 / static_cast<float>(std::pow(base, exponent));
    frequencies.values.push_back(
        static_cast<float>(frequency / divisors[pair] * std::lerp(scale, 1.0, ramp.get_unscaled_fraction(pair))));
  }
  return frequencies;
}

// Input 0 is [batch, tokens, heads, features]. Input 1 has the position of each token, once for each section.
void run_rope(OperatorContext& context) {
  const Tensor x = get_4d_input(context, 0);
  const auto mode = read_enum_attribute<RopeMode>(context, "mode",
                                                  {{"normal", RopeMode::normal},
                                                   {"neox", RopeMode::neox},
                                                   {"mrope", RopeMode::mrope},
                                                   {"imrope", RopeMode::imrope}});
  const auto dimension_count = context.get_attribute<int64_t>("n_dims");
  const auto offset = context.get_attribute<int64_t>("offset");
  if (dimension_count < 2 || offset < 0 || dimension_count > x.size(3) - offset)
    fail("n_dims={} and offset={} are out of range for {} features", dimension_count, offset, x.size(3));
  const RopeFrequencies frequencies = compute_rope_frequencies(context, dimension_count);
  const int64_t pair_count = dimension_count / 2;
  const Tensor positions =
      reshape(cast(context.input(1), DType::f32), {divide_evenly(context.input(1).count(), x.size(1)), x.size(1)});
  const Tensor pair_positions = gather(positions, make_int_vector(assign_rope_sections(context, mode, pair_count)), 0);
  const std::vector<double> frequency_values(frequencies.values.begin(), frequencies.values.end());
  const Tensor angles = round_to(
      unsqueeze(pair_positions.swap_axes(0, 1), 1) * Tensor::from_floats(frequency_values, {pair_count}), DType::f32);
  const Tensor rotated_features = apply_rotary_embedding(
      x.slice(3, offset, x.size(3) - offset), apply(UnaryOp::cos, angles) * frequencies.magnitude,
      apply(UnaryOp::sin, angles) * frequencies.magnitude, mode == RopeMode::normal);
  set_result(context, offset == 0 ? rotated_features : concatenate({x.slice(3, 0, offset), rotated_features}, 3));
}

constexpr OperatorDefinition kAttentionOperators[] = {
    {{"SOFT_MAX", run_soft_max, kReduction}, 3, "scale:f max_bias:f"},
    {{"FLASH_ATTN_EXT", run_flash_attention, kContraction}, 5, "scale:f max_bias:f softcap:f _", false, 1},
    {{"ROPE", run_rope},
     3,
     "_ n_dims:i mode:0=normal|2=neox|8=mrope|40=imrope no_truncate:i n_ctx_orig:i freq_base:f freq_scale:f "
     "ext_factor:f attn_factor:f beta_fast:f beta_slow:f section0:i section1:i section2:i section3:i offset:i"},
};

}  // namespace

std::span<const OperatorDefinition> get_attention_operators() { return kAttentionOperators; }

}  // namespace tensorblame::ggml
