#include "analysis/input_search/probe_samples.h"

#include <algorithm>
#include <utility>

#include "analysis/inputs/shape_resolution.h"
#include "graph/input_constraints.h"
#include "tensorblame/error.h"

namespace tensorblame::input_search {
namespace {

enum class AxisUse : uint8_t { fixed, batch, length };

AxisUse classify_input_axis(const inputs::InputSlot& slot, size_t axis, size_t rank) {
  std::string symbols;
  bool is_declared = false;
  for (const inputs::InputPort& port : slot.ports) {
    if (!port.info->shape) continue;
    const Dimension& dimension = (*port.info->shape)[port.to_port_axis(axis)];
    if (dimension.size >= 0) return AxisUse::fixed;
    is_declared = true;
    symbols += dimension.symbol + ' ';
  }
  if (!is_declared) return AxisUse::fixed;
  const bool is_leading_axis =
      axis == 0 && rank > 1 && !inputs::contains_any_substring(symbols, {"seq", "len", "time"});
  return is_leading_axis || inputs::contains_any_substring(symbols, {"batch"}) ? AxisUse::batch : AxisUse::length;
}

std::vector<AxisUse> classify_input_axes(const InputDomain& domain, size_t slot_index) {
  std::vector<AxisUse> uses(domain.get_input(domain.first_sample, slot_index).shape().size(), AxisUse::fixed);
  for (size_t axis = 0; axis < uses.size() && domain.is_variable(slot_index); ++axis)
    uses[axis] = classify_input_axis(domain.slots[slot_index], axis, uses.size());
  return uses;
}

// Returns the inputs whose sizes are chosen: the token ids, or else one input. The sizes of the others follow.
std::vector<size_t> list_leading_slots(const InputDomain& domain) {
  if (!domain.request.shapes.empty() || domain.has_fixed_input()) return {};
  for (const AxisUse use : {AxisUse::length, AxisUse::batch}) {
    std::vector<size_t> dynamic_slots;
    std::vector<size_t> token_slots;
    for (size_t slot_index = 0; slot_index < domain.slots.size(); ++slot_index) {
      if (std::ranges::count(classify_input_axes(domain, slot_index), use) == 0) continue;
      dynamic_slots.push_back(slot_index);
      if (domain.slots[slot_index].role == inputs::InputRole::tokens) token_slots.push_back(slot_index);
    }
    if (!token_slots.empty()) return token_slots;
    if (!dynamic_slots.empty()) return {dynamic_slots.front()};
  }
  return {};
}

// Returns the size closest to `size` that the models permit, preferring a larger one among enumerated shapes.
int64_t find_permitted_size(const inputs::InputSlot& slot, size_t axis, int64_t size) {
  for (const inputs::InputPort& port : slot.ports) {
    if (!port.info->constraints) continue;
    const size_t port_axis = port.to_port_axis(axis);
    const InputConstraints& constraints = *port.info->constraints;
    if (port_axis < constraints.bounds.size())
      size = std::min(std::max(size, constraints.bounds[port_axis].minimum), constraints.bounds[port_axis].maximum);
    IntegerSet sizes;
    for (const Shape& shape : constraints.enumerated_shapes) {
      if (port_axis < shape.size()) sizes.insert(shape[port_axis]);
    }
    if (!sizes.empty()) size = *sizes.lower_bound(std::min(size, *sizes.rbegin()));
  }
  return size;
}

bool is_permitted_shape(const inputs::InputSlot& slot, const Shape& shape) {
  return std::ranges::all_of(slot.ports, [&](const inputs::InputPort& port) {
    if (!port.info->constraints || port.info->constraints->enumerated_shapes.empty()) return true;
    Shape port_shape(shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) port_shape[port.to_port_axis(axis)] = shape[axis];
    return std::ranges::count(port.info->constraints->enumerated_shapes, port_shape) > 0;
  });
}

// `choose_size` receives the use of each dynamic axis, and its size in the first sample.
std::optional<Sample> generate_sample(const InputDomain& domain,
                                      const std::function<int64_t(AxisUse, int64_t)>& choose_size) try {
  InputRequest request = domain.request;
  request.user_inputs.clear();
  bool is_resized = false;
  for (const size_t slot_index : list_leading_slots(domain)) {
    const inputs::InputSlot& slot = domain.slots[slot_index];
    const std::vector<AxisUse> uses = classify_input_axes(domain, slot_index);
    Shape shape = domain.get_input(domain.first_sample, slot_index).shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (uses[axis] != AxisUse::fixed)
        shape[axis] = find_permitted_size(slot, axis, choose_size(uses[axis], shape[axis]));
    }
    if (!is_permitted_shape(slot, shape)) return std::nullopt;
    is_resized |= shape != domain.get_input(domain.first_sample, slot_index).shape();
    request.shapes[slot.name()] = shape;
  }
  if (!is_resized) return std::nullopt;
  // With every shape stated, `create_samples` searches for no other sizes.
  const std::vector<inputs::InputSlot> slots = inputs::create_input_slots(domain.models, request, {});
  const std::vector<Shape> shapes =
      inputs::resolve_input_shapes(domain.models, slots, request, inputs::SampleVariant::standard).shapes;
  for (size_t slot_index = 0; slot_index < slots.size(); ++slot_index)
    request.shapes[slots[slot_index].name()] = shapes[slot_index];
  return create_samples(domain.models, request).front();
} catch (const Error&) {
  return std::nullopt;  // the sample is too large, or an input has no declared shape
}

}  // namespace

Sample apply_probe(const InputDomain& domain, const Sample& base, const Probe& probe) try {
  InputRequest request = domain.request;
  request.shapes.clear();
  request.user_inputs.assign(1, {});
  for (size_t slot_index = 0; slot_index < domain.slots.size(); ++slot_index) {
    const auto transform = probe.transform_inputs.find(slot_index);
    const Tensor& input = domain.get_input(base, slot_index);
    request.user_inputs[0].push_back({domain.slots[slot_index].name(),
                                      transform == probe.transform_inputs.end() ? input : transform->second(input),
                                      "searched: " + probe.description, true});
  }
  Sample sample = create_samples(domain.models, request).front();
  for (size_t slot_index = 0; slot_index < domain.slots.size(); ++slot_index) {
    if (!probe.transform_inputs.contains(slot_index))
      sample.description.inputs[slot_index] = base.description.inputs[slot_index];
  }
  return sample;
} catch (const Error&) {
  return base;
}

bool has_variable_sizes(const InputDomain& domain) { return !list_leading_slots(domain).empty(); }

IntegerSet list_dynamic_sizes(const InputDomain& domain) {
  IntegerSet sizes;
  for (const size_t slot_index : list_leading_slots(domain)) {
    const std::vector<AxisUse> uses = classify_input_axes(domain, slot_index);
    const Shape& shape = domain.get_input(domain.first_sample, slot_index).shape();
    int64_t product = 1;
    for (size_t axis = 0; axis < uses.size(); ++axis) {
      if (uses[axis] == AxisUse::fixed || shape[axis] <= 1) continue;
      product *= shape[axis];
      sizes.insert({shape[axis], product});
    }
  }
  return sizes;
}

int64_t get_variable_length(const InputDomain& domain, const Sample& sample) {
  int64_t length = 0;
  for (const size_t slot_index : list_leading_slots(domain)) {
    const std::vector<AxisUse> uses = classify_input_axes(domain, slot_index);
    for (size_t axis = 0; axis < uses.size(); ++axis) {
      if (uses[axis] == AxisUse::length) length = std::max(length, domain.get_input(sample, slot_index).shape()[axis]);
    }
  }
  return length;
}

double compute_size_ratio(const InputDomain& domain, const Sample& sample) {
  double ratio = 0;
  for (const size_t slot_index : list_leading_slots(domain)) {
    const int64_t first_count = std::max<int64_t>(domain.get_input(domain.first_sample, slot_index).count(), 1);
    ratio = std::max(ratio, static_cast<double>(domain.get_input(sample, slot_index).count()) / first_count);
  }
  return ratio == 0 ? 1 : ratio;
}

std::optional<Sample> create_sample_of_length(const InputDomain& domain, int64_t length) {
  if (get_variable_length(domain, domain.first_sample) == 0) return std::nullopt;
  return generate_sample(domain, [&](AxisUse use, int64_t) { return use == AxisUse::batch ? 1 : length; });
}

std::optional<Sample> create_resized_sample(const InputDomain& domain, bool changes_lengths) {
  constexpr int64_t kMinHalvedLength = 6;
  return generate_sample(domain, [&](AxisUse use, int64_t size) -> int64_t {
    if (use == AxisUse::batch) return size == 2 ? 3 : 2;
    if (!changes_lengths) return size;
    return size < kMinHalvedLength ? size + 3 : size / 2 | 1;  // an odd size is a multiple of no stride
  });
}

}  // namespace tensorblame::input_search
