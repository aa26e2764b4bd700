// The probes of floating-point values and of padding.
#include "analysis/input_search/probes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "analysis/inputs/constraints.h"
#include "analysis/inputs/fixed_inputs.h"
#include "analysis/inputs/value_generation.h"
#include "kernels/convert.h"
#include "kernels/elementwise.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/input_heuristics.h"
#include "numerics/input_search_limits.h"
#include "numerics/tensor_reductions.h"
#include "support/vector_utils.h"

namespace tensorblame::input_search {
namespace {

using inputs::InputRole;
using inputs::InputSlot;

constexpr std::string_view kZerosDescription = "zeros";

bool has_float16_values(const Graph* model) {
  return std::ranges::any_of(model->values, [](const ValueInfo& value) {
    return value.type == DType::f16 || (value.constant && value.constant.type() == DType::f16);
  });
}

TensorTransform make_scaling(double scale) {
  return [scale](const Tensor& x) { return x * scale; };
}

Probe make_scale_probe(double scale) {
  return {scale > 1 ? ProbeKind::large : ProbeKind::near_zero,
          fmt::format("values scaled by {:.4g}", scale),
          make_scaling(scale),
          {},
          std::abs(std::log(scale)),
          scale > kMaxSearchedMagnitude};
}

// Leaves a few elements far larger than the others, which a normalisation does not undo.
Tensor amplify_outliers(const Tensor& x) {
  const Tensor cube = x * x * x;
  return clamp(cube * cube * x, -kMaxProbeScale, kMaxProbeScale);
}

Tensor round_to_halves(const Tensor& x) { return apply(UnaryOp::round_even, x * 4) * 0.5; }

std::vector<Probe> list_activation_probes(bool has_float16) {
  std::vector<Probe> probes = {
      {ProbeKind::large, "a few large values", amplify_outliers, {}, std::log(kMaxProbeScale / 2)},
      {ProbeKind::near_zero, std::string(kZerosDescription), make_scaling(0)},
      {ProbeKind::nonfinite, "NaN", make_scaling(std::numeric_limits<double>::quiet_NaN()), {}, 0, true},
      {ProbeKind::typical, "values of the opposite sign", make_scaling(-1)},
      make_scale_probe(64),
      make_scale_probe(1.0 / 64),
      {ProbeKind::ties, "multiples of 0.5", round_to_halves},
      make_scale_probe(8),
      make_scale_probe(kMaxProbeScale)};
  // The squares of these values underflow float16, so they are outside the domain of such a model.
  if (!has_float16) append(probes, {make_scale_probe(1e-4), make_scale_probe(1e-7)});
  return probes;
}

bool is_pixel_slot(const InputSlot& slot) {
  const auto is_byte = [](const inputs::InputPort& port) { return port.type == DType::u8; };
  return inputs::find_image_constraints(slot) != nullptr ||
         (slot.role == InputRole::unknown && !slot.usage.is_index && std::ranges::any_of(slot.ports, is_byte));
}

// A single number beside other inputs is a parameter, such as a speed, and an input with two values is a mask.
bool is_data_slot(const InputDomain& domain, size_t slot_index) {
  const InputSlot& slot = domain.slots[slot_index];
  const TensorSample sample(domain.get_input(domain.first_sample, slot_index));
  const bool has_data_role = slot.role == InputRole::unknown || slot.role == InputRole::audio ||
                             slot.role == InputRole::cache || slot.role == InputRole::state;
  const bool is_binary =
      sample.values.size() > 2 && std::set<double>(sample.values.begin(), sample.values.end()).size() == 2;
  return has_data_role && domain.ranges[slot_index].use <= NumberUse::parameter && slot.is_floating_point() &&
         !slot.usage.is_index && !is_binary && sample.values.size() > (domain.slots.size() == 1 ? 0 : 1);
}

// Returns the transform of pixels that corresponds to `probe`, or an empty one.
TensorTransform make_pixel_transform(const Probe& probe) {
  const auto to_pixels = [](const Tensor& is_white) {
    return as_ints(where(is_white, Tensor::scalar(kMaxRawPixelValue), Tensor::scalar(0))).with_type(DType::u8);
  };
  if (probe.description == kZerosDescription)
    return [=](const Tensor& x) { return to_pixels(full(x.shape(), 0, DType::boolean)); };
  if (probe.kind != ProbeKind::typical) return {};
  return [=](const Tensor& x) {
    return to_pixels(apply(BinaryOp::less, Tensor::scalar(compute_element_mean(x)), as_floats(x)));
  };
}

// Clamps the results of `transform` to the larger of `magnitude` and the magnitude of the samples.
TensorTransform add_clamp(TensorTransform transform, const InputRange& range, double magnitude, bool is_signed) {
  const double limit = std::max({magnitude, range.maximum, -range.minimum});
  return [transform = std::move(transform), limit, is_signed](const Tensor& x) {
    return clamp(transform(x), is_signed ? -limit : 0.0, limit);
  };
}

TensorTransform make_data_transform(const InputSlot& slot, const InputRange& range, const Probe& probe) {
  const auto generate_values = [&slot](const Shape& shape) {
    return inputs::generate_input(slot, shape, {}, false, 1).tensor;
  };
  const bool is_signed = get_min_element(generate_values({kMinElementsForDistribution})) < 0;
  if (probe.kind == ProbeKind::nonfinite || (probe.kind == ProbeKind::typical && !is_signed)) return {};
  const auto transform_data = [generate_values, transform = probe.transform_activation](const Tensor& x) {
    return transform(TensorSample(x).is_uniform() ? generate_values(x.shape()) : as_floats(x).with_type(DType::f64));
  };
  // Unlike an activation of an isolated test, a sample may be so large that scaling it overflows float16.
  return add_clamp(transform_data, range, kMaxProbeScale, true);
}

// Returns a transform that masks `padded_count` positions at the start or the end of each row. A negative count masks
// the whole last row instead.
TensorTransform make_mask_transform(const InputSlot& slot, int64_t padded_count, bool pads_start) {
  const std::vector<double> levels = to_floats(inputs::generate_input(slot, {1, 2}, {}, true, 0).tensor);
  return [=](const Tensor& mask) {
    // A mask with further axes also has a structure, such as causality, and may have another mask value.
    const Tensor unpadded = mask.rank() > 2 ? as_floats(mask) : full(mask.shape(), levels[0], DType::f64);
    const double masked_value = levels[1] < 0 ? std::min(levels[1], get_min_element(mask)) : levels[1];
    const int axis = padded_count < 0 ? 0 : mask.rank() - 1;
    const int64_t count = padded_count < 0 ? 1 : padded_count;
    const Tensor positions = align_to_axis(iota(mask.size(axis)), axis, mask.rank());
    const Tensor is_padded =
        apply(BinaryOp::less, pads_start ? positions : flip(positions, 0), Tensor::scalar(static_cast<double>(count)));
    return where(is_padded, Tensor::scalar(masked_value), unpadded);
  };
}

}  // namespace

const Tensor& InputDomain::get_input(const Sample& sample, size_t slot_index) const {
  const inputs::InputPort& port = slots[slot_index].ports.front();
  return sample.values[port.model_index][port.index];
}

bool InputDomain::is_variable(size_t slot_index) const {
  return !slots[slot_index].is_unmatched && inputs::find_fixed_port(slots[slot_index]) == nullptr;
}

bool InputDomain::has_fixed_input() const { return std::ranges::any_of(slots, inputs::find_fixed_port); }

std::vector<Probe> list_float_probes(const InputDomain& domain) {
  std::vector<Probe> probes = list_activation_probes(std::ranges::any_of(domain.models, has_float16_values));
  for (size_t slot_index = 0; slot_index < domain.slots.size(); ++slot_index) {
    const InputSlot& slot = domain.slots[slot_index];
    if (!domain.is_variable(slot_index) || !(is_pixel_slot(slot) || is_data_slot(domain, slot_index))) continue;
    for (Probe& probe : probes) {
      TensorTransform transform = is_pixel_slot(slot) ? make_pixel_transform(probe)
                                                      : make_data_transform(slot, domain.ranges[slot_index], probe);
      if (transform) probe.transform_inputs[slot_index] = std::move(transform);
    }
  }
  return probes;
}

Probe restrict_to_valid_inputs(const InputDomain& domain, Probe probe) {
  if (!probe.transform_activation) return probe;
  std::erase_if(probe.transform_inputs, [&](const auto& entry) {
    return probe.is_isolated_only || (probe.kind == ProbeKind::typical && !is_pixel_slot(domain.slots[entry.first]) &&
                                      domain.ranges[entry.first].use == NumberUse::parameter);
  });
  for (auto& [slot_index, transform] : probe.transform_inputs) {
    if (is_pixel_slot(domain.slots[slot_index])) continue;
    const InputRange& range = domain.ranges[slot_index];
    const bool is_signed = range.use == NumberUse::data || range.minimum < 0;
    transform = add_clamp(transform, range, kMaxSearchedMagnitude, is_signed);
  }
  return probe;
}

std::vector<Probe> list_padding_probes(const InputDomain& domain) {
  // At most a quarter of the positions is padded, so that a difference in most results must reach real positions.
  int64_t length = kMaxElements;
  std::vector<size_t> mask_slots;
  for (size_t slot_index = 0; slot_index < domain.slots.size(); ++slot_index) {
    const Tensor& input = domain.get_input(domain.first_sample, slot_index);
    const InputRole role = domain.slots[slot_index].role;
    // A cache whose length is derived from the mask has no padded positions.
    if (role == InputRole::cache && domain.slots[slot_index].usage.is_length_tracked && input.count() > 0) return {};
    if (input.count() == 0 || (input.rank() != 2 && input.rank() != 4)) continue;
    if (role == InputRole::mask || role == InputRole::tokens) length = std::min(length, input.size(-1));
    if (role == InputRole::mask && domain.is_variable(slot_index)) mask_slots.push_back(slot_index);
  }
  if (mask_slots.empty() || length < 3) return {};
  const int64_t padded_count = std::max<int64_t>(length / 4, 1);
  std::vector<Probe> probes = {{ProbeKind::right_padding, "padding on the right"},
                               {ProbeKind::left_padding, "padding on the left"},
                               {ProbeKind::empty_sequence, "a fully masked sequence"}};
  for (const size_t slot_index : mask_slots) {
    for (Probe& probe : probes) {
      probe.transform_inputs[slot_index] =
          make_mask_transform(domain.slots[slot_index], probe.kind == ProbeKind::empty_sequence ? -1 : padded_count,
                              probe.kind == ProbeKind::left_padding);
    }
  }
  return probes;
}

}  // namespace tensorblame::input_search
