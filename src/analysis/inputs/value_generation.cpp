#include "analysis/inputs/value_generation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analysis/inputs/constraints.h"
#include "kernels/convert.h"
#include "kernels/random.h"

namespace tensorblame::inputs {
namespace {

Tensor make_filled_tensor(const Shape& shape, int64_t value) {
  return generate_tensor(shape, [&](int64_t) { return value; });
}

int64_t get_unpadded_length(int64_t length) { return length - std::min(length - 1, std::max<int64_t>(length / 4, 1)); }

// Returns the largest integer <= `value` that the type of every port represents exactly.
int64_t clamp_to_representable(const InputSlot& slot, int64_t value) {
  for (const InputPort& port : slot.ports) {
    const DTypeInfo& type = get_dtype_info(port.type);
    const double limit = is_float(port.type) ? static_cast<double>(int64_t{1} << type.precision) : type.highest;
    if (limit < static_cast<double>(value)) value = static_cast<int64_t>(limit);
  }
  return value;
}

GeneratedInput generate_integers(const Shape& shape, int64_t low, int64_t high, RandomEngine& random) {
  return {generate_tensor(shape, [&](int64_t) { return low + static_cast<int64_t>(random() % (high - low + 1)); }),
          fmt::format("integers from {} to {}", low, high)};
}

GeneratedInput generate_token_ids(const InputSlot& slot, const Shape& shape, RandomEngine& random) {
  constexpr int64_t kDefaultVocabularySize = 100;
  const int64_t max_token_id =
      clamp_to_representable(slot, slot.usage.table_row_count.value_or(kDefaultVocabularySize) - 1);
  return {generate_integers(shape, 0, max_token_id, random).tensor,
          fmt::format("token ids below {}", max_token_id + 1)};
}

GeneratedInput generate_mask(const InputSlot& slot, const Shape& shape, const ResolvedShapes& resolved_shapes,
                             bool is_padded) {
  constexpr int64_t kAdditiveMaskValue = -10000;  // float16 can represent this value and the sum of several masks
  const bool is_additive = slot.is_floating_point() && slot.usage.is_added;
  const bool marks_padding = !is_additive && is_true_at_padding(slot.name());
  const int64_t unmasked_value = is_additive || marks_padding ? 0 : 1;
  const int64_t masked_value = is_additive ? kAdditiveMaskValue : 1 - unmasked_value;
  const std::string description = is_additive ? "an additive mask" : "a mask";
  const int64_t length = shape.empty() ? 0 : shape.back();
  if (!is_padded || length < 2)
    return {make_filled_tensor(shape, unmasked_value), description + (unmasked_value == 0 ? " of zeros" : " of ones")};

  const int64_t count = get_element_count(shape);
  const int64_t last_row_offset = shape.size() < 2 || shape.front() == 0 ? 0 : count - count / shape.front();
  const bool includes_past =
      resolved_shapes.sequence_length > 1 && length == resolved_shapes.past_length + resolved_shapes.sequence_length;
  const int64_t unmasked_length =
      includes_past ? resolved_shapes.past_length + get_unpadded_length(resolved_shapes.sequence_length)
                    : get_unpadded_length(length);
  return {generate_tensor(shape,
                          [&](int64_t index) {
                            return index >= last_row_offset && index % length >= unmasked_length ? masked_value
                                                                                                 : unmasked_value;
                          }),
          fmt::format("{}, with {} of {} padded in the last row", description, length - unmasked_length, length)};
}

GeneratedInput generate_positions(const InputSlot& slot, const Shape& shape, int64_t past_length) {
  const int64_t length = shape.empty() ? 1 : shape.back();
  const int64_t max_position = clamp_to_representable(slot, slot.usage.table_row_count.value_or(kMaxElements) - 1);
  const int64_t first_position = std::max<int64_t>(std::min(past_length, max_position - length + 1), 0);
  return {
      generate_tensor(shape, [&](int64_t index) { return std::min(first_position + index % length, max_position); }),
      fmt::format("positions from {}", first_position)};
}

GeneratedInput generate_type_ids(const InputSlot& slot, const Shape& shape) {
  if (slot.is_unmatched || shape.empty() || slot.usage.table_row_count.value_or(1) < 2)
    return {make_filled_tensor(shape, 0), "zeros"};
  return {generate_tensor(shape, [&](int64_t index) { return 2 * (index % shape.back()) / shape.back(); }),
          "type ids: 0, then 1"};
}

GeneratedInput generate_lengths(const InputSlot& slot, const Shape& shape, const ResolvedShapes& resolved_shapes,
                                bool is_padded) {
  const int64_t past_length = contains_any_substring(slot.name(), {"past", "total"}) ? resolved_shapes.past_length : 0;
  const int64_t length = clamp_to_representable(
      slot, past_length + (contains_any_substring(slot.name(), {"past"}) ? 0 : resolved_shapes.sequence_length));
  const int64_t count = get_element_count(shape);
  const int64_t last_length = is_padded && count > 1 && length > 1 ? get_unpadded_length(length) : length;
  return {generate_tensor(shape, [&](int64_t index) { return index + 1 == count ? last_length : length; }),
          last_length == length ? fmt::format("lengths of {}", length)
                                : fmt::format("lengths of {}, then {}", length, last_length)};
}

GeneratedInput generate_generic_input(const InputSlot& slot, const Shape& shape, RandomEngine& random) {
  if (slot.is_unmatched) return {make_filled_tensor(shape, 0), "zeros"};
  if (get_element_count(shape) == 0) return {make_filled_tensor(shape, 0), "empty"};
  if (slot.usage.is_index) return {make_filled_tensor(shape, 0), "zeros, to index a table of unknown size"};
  // Speech models take the logarithm of magnitude inputs, so the values must not be negative.
  if (slot.is_floating_point() && contains_any_substring("_" + slot.name() + "_", {"_mag_", "magnitude"})) {
    return {generate_tensor(shape, [&](int64_t) { return std::abs(sample_approximate_normal(random)); }),
            "random magnitudes"};
  }
  if (slot.is_floating_point()) {
    return {sample_approximate_normal(shape, random), "random, with mean 0 and variance 1"};
  }
  // Narrow integer types hold pixels or quantised data. Wide types may hold counts or divisors.
  const int64_t max_value = clamp_to_representable(slot, 256);
  return max_value < 256 ? generate_integers(shape, 0, max_value, random) : generate_integers(shape, 1, 9, random);
}

}  // namespace

GeneratedInput generate_input(const InputSlot& slot, const Shape& shape, const ResolvedShapes& resolved_shapes,
                              bool is_padded, uint64_t seed) {
  RandomEngine random(seed);
  is_padded &= !slot.is_unmatched;
  if (const InputConstraints* constraints = find_default_value_constraints(slot);
      constraints != nullptr && !is_padded) {
    if (constraints->is_state) return {make_filled_tensor(shape, 0), "a state of zeros"};
    const double value = to_float(constraints->default_value);
    return {generate_tensor(shape, [&](int64_t) { return value; }), fmt::format("its default, {:g}", value)};
  }
  if (find_image_constraints(slot) != nullptr && !slot.is_unmatched)
    return {generate_integers(shape, 0, 255, random).tensor, "pixel values from 0 to 255"};
  switch (slot.role) {
    case InputRole::tokens:
      return generate_token_ids(slot, shape, random);
    case InputRole::mask:
      return generate_mask(slot, shape, resolved_shapes, is_padded);
    case InputRole::positions:
      return generate_positions(slot, shape, resolved_shapes.past_length);
    case InputRole::type_ids:
      return generate_type_ids(slot, shape);
    case InputRole::lengths:
      return generate_lengths(slot, shape, resolved_shapes, is_padded);
    case InputRole::cache_flag:
      return resolved_shapes.past_length > 0 ? GeneratedInput{make_filled_tensor(shape, 1), "true"}
                                             : GeneratedInput{make_filled_tensor(shape, 0), "false"};
    case InputRole::sample_rate:
      return {make_filled_tensor(shape, clamp_to_representable(slot, 16000)), "a sample rate"};
    default:
      return generate_generic_input(slot, shape, random);
  }
}

}  // namespace tensorblame::inputs
