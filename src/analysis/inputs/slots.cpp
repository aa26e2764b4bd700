#include "analysis/inputs/slots.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <functional>

#include "analysis/inputs/constraints.h"
#include "analysis/inputs/fixed_inputs.h"
#include "analysis/inputs/input_layout.h"
#include "support/fail.h"
#include "support/suggest.h"

namespace tensorblame::inputs {
namespace {

constexpr size_t kMaxInputCount = 10000;

// Formats `input` as in `ids: int64 [batch, 16]`.
std::string format_input_signature(const ValueInfo& input) {
  std::string text = fmt::format("{}: {}", input.name, input.type ? get_dtype_name(*input.type) : "?");
  if (!input.shape) return text;
  std::vector<std::string> sizes;
  for (const Dimension& axis : *input.shape) {
    sizes.push_back(axis.size >= 0 ? std::to_string(axis.size) : axis.symbol.empty() ? "?" : axis.symbol);
  }
  return fmt::format("{} [{}]", text, fmt::join(sizes, ", "));
}

std::string format_model_inputs(GraphSpan models) {
  constexpr size_t kMaxListedInputs = 12;
  std::vector<std::string> descriptions;
  for (const Graph* graph : models) {
    std::vector<std::string> inputs;
    for (const ValueId id : std::span(graph->inputs).first(std::min(graph->inputs.size(), kMaxListedInputs))) {
      inputs.push_back(format_input_signature(graph->values[id]));
    }
    if (inputs.empty()) inputs.emplace_back("no inputs");
    if (graph->inputs.size() > kMaxListedInputs)
      inputs.push_back(fmt::format("{} more", graph->inputs.size() - kMaxListedInputs));
    descriptions.push_back(fmt::format("{} takes {}", graph->source, fmt::join(inputs, "; ")));
  }
  return fmt::format("{}", fmt::join(descriptions, ". "));
}

std::string suggest_input(GraphSpan models, std::string_view unknown_name, bool include_axis_symbols) {
  std::vector<std::string_view> names;
  for (const Graph* graph : models) {
    for (const ValueId id : graph->inputs) {
      const ValueInfo& input = graph->values[id];
      names.push_back(input.name);
      if (!include_axis_symbols || !input.shape) continue;
      for (const Dimension& axis : *input.shape) names.push_back(axis.symbol);
    }
  }
  return format_name_suggestion(unknown_name, names);
}

bool has_name(const InputSlot& slot, std::string_view name) {
  return std::ranges::any_of(slot.ports, [&](const InputPort& port) { return port.info->name == name; });
}

// Compares names ignoring punctuation, because converters rename "input.1" to "input_1".
bool have_equivalent_names(const InputSlot& a, const InputSlot& b) {
  const auto normalise_character = [](unsigned char character) {
    return std::isalnum(character) != 0 ? character : '_';
  };
  return std::ranges::equal(a.name(), b.name(), {}, normalise_character, normalise_character);
}

bool is_state(const InputPort& port) { return port.info->constraints && port.info->constraints->is_state; }

bool has_symbol(const InputSlot& slot, std::string_view symbol) {
  return std::ranges::any_of(slot.ports, [&](const InputPort& port) {
    return port.info->shape && std::ranges::count(*port.info->shape, symbol, &Dimension::symbol) > 0;
  });
}

std::vector<InputSlot> create_model_slots(GraphSpan models, size_t model_index) {
  const Graph& graph = *models[model_index];
  if (graph.inputs.size() > kMaxInputCount)
    fail("{}: has more than the limit of {} inputs", graph.source, kMaxInputCount);
  std::vector<InputSlot> slots;
  for (const ValueId id : graph.inputs) {
    const ValueInfo& input = graph.values[id];
    if (!input.type) {
      fail<Unsupported>("{}: the input \"{}\" is not a tensor of a supported type", graph.source, input.name);
    }
    InputSlot slot{.ports = {{model_index, slots.size(), &input, *input.type}}, .role = infer_role_from_name(input)};
    slot.usage = analyse_input_usage(graph, id);
    if (input.shape) {
      slot.shape.emplace();
      for (const Dimension& axis : *input.shape) slot.shape->push_back(axis.size);
    }
    slots.push_back(std::move(slot));
  }
  return slots;
}

void merge_slots(GraphSpan models, AssumedLayout assumed_layout, InputSlot& slot, InputSlot& matched_slot) {
  InputPort& port = matched_slot.ports.front();
  port.permutation = find_layout_permutation(slot.shape, matched_slot.shape);
  if (port.permutation.empty()) {
    port.permutation = find_assumed_permutation(slot, matched_slot, assumed_layout);
    slot.has_assumed_layout = !port.permutation.empty();
  }
  if (!port.permutation.empty()) {
    const Shape port_shape = *matched_slot.shape;
    for (size_t axis = 0; axis < port_shape.size(); ++axis)
      (*matched_slot.shape)[port.permutation[axis]] = port_shape[axis];
  }
  if (!are_shapes_compatible(slot.shape, matched_slot.shape)) {
    fail("input \"{}\" has incompatible shapes in the two models; export them with the same sizes. {}", slot.name(),
         format_model_inputs(models));
  }
  if (!slot.shape) slot.shape = matched_slot.shape;
  if (matched_slot.shape)
    std::ranges::transform(*slot.shape, *matched_slot.shape, slot.shape->begin(), std::ranges::max);
  if (slot.role == InputRole::unknown) slot.role = matched_slot.role;
  slot.usage.merge(matched_slot.usage);
  slot.ports.push_back(matched_slot.ports.front());
  matched_slot.ports.clear();
}

bool have_compatible_roles(const InputSlot& a, const InputSlot& b) {
  const bool roles_match = a.role == b.role || a.role == InputRole::unknown || b.role == InputRole::unknown;
  return roles_match && a.is_floating_point() == b.is_floating_point();
}

bool are_slots_compatible(const InputSlot& a, const InputSlot& b) {
  return have_compatible_roles(a, b) && are_shapes_compatible(a.shape, b.shape);
}

void add_model_inputs(GraphSpan models, size_t model_index, const InputRequest& request,
                      std::vector<InputSlot>& slots) {
  std::vector<InputSlot> new_slots = create_model_slots(models, model_index);
  const auto is_available = [&](const InputSlot& slot) { return slot.ports.back().model_index != model_index; };
  const auto merge_matching_slots = [&](const std::function<bool(const InputSlot&, const InputSlot&)>& predicate) {
    for (InputSlot& new_slot : new_slots) {
      const auto matching_slot =
          std::ranges::find_if(slots, [&](InputSlot& slot) { return is_available(slot) && predicate(slot, new_slot); });
      if (matching_slot != slots.end()) merge_slots(models, request.assumed_layout, *matching_slot, new_slot);
    }
    std::erase_if(new_slots, [](const InputSlot& slot) { return slot.ports.empty(); });
  };
  merge_matching_slots([](const InputSlot& a, const InputSlot& b) { return has_name(a, b.name()); });
  merge_matching_slots([](const InputSlot& a, const InputSlot& b) {
    return have_equivalent_names(a, b) && are_shapes_compatible(a.shape, b.shape);
  });
  merge_matching_slots([](const InputSlot& a, const InputSlot& b) {
    return a.role != InputRole::unknown && a.role == b.role && are_slots_compatible(a, b);
  });
  merge_matching_slots([](const InputSlot& a, const InputSlot& b) {
    return a.usage.is_index == b.usage.is_index && are_slots_compatible(a, b);
  });
  merge_matching_slots(are_slots_compatible);
  merge_matching_slots([](const InputSlot& a, const InputSlot& b) {
    return have_compatible_roles(a, b) && !find_layout_permutation(a.shape, b.shape).empty();
  });
  // By default, coremltools declares all inputs as floats, including token ids.
  merge_matching_slots([](const InputSlot& a, const InputSlot& b) {
    return a.usage.is_index && b.usage.is_index && are_shapes_compatible(a.shape, b.shape);
  });

  // Unmatched data inputs would receive unrelated values, which would produce a false defect for any pair of models.
  const auto is_data = [](const InputSlot& slot) {
    const bool carries_data =
        slot.role == InputRole::unknown || slot.role == InputRole::tokens || slot.role == InputRole::audio;
    return carries_data && find_default_value_constraints(slot) == nullptr &&
           !slot.ports.front().info->consumers.empty();
  };
  const auto unmatched_existing =
      std::ranges::find_if(slots, [&](const InputSlot& slot) { return is_available(slot) && is_data(slot); });
  const auto unmatched_new = std::ranges::find_if(new_slots, is_data);
  if (unmatched_existing != slots.end() && unmatched_new != new_slots.end() && !request.allow_unmatched_inputs) {
    fail("inputs \"{}\" and \"{}\" match neither by name nor by shape; export both models with the same inputs. {}",
         unmatched_existing->name(), unmatched_new->name(), format_model_inputs(models));
  }
  slots.insert(slots.end(), new_slots.begin(), new_slots.end());
}

// Infers roles from usage and shape for inputs whose names imply no role.
void infer_remaining_roles(std::vector<InputSlot>& slots) {
  for (InputSlot& slot : slots) {
    // The size of a stateful cache is its capacity, not its current length.
    if (std::ranges::all_of(slot.ports, is_state)) slot.role = InputRole::state;
    if (slot.role == InputRole::unknown && slot.usage.table_row_count) slot.role = InputRole::tokens;
  }
  const auto token_slot = std::ranges::find(slots, InputRole::tokens, &InputSlot::role);
  for (InputSlot& slot : slots) {
    if (slot.role != InputRole::unknown || slot.is_floating_point() || slot.usage.is_index) continue;
    if (token_slot != slots.end() && are_shapes_compatible(slot.shape, token_slot->shape)) slot.role = InputRole::mask;
  }
}

void apply_requested_shapes(GraphSpan models, const InputRequest& request, std::vector<InputSlot>& slots) {
  for (const auto& entry : request.shapes) {
    const std::string& name = entry.first;
    const Shape& shape = entry.second;
    get_element_count(shape);
    const auto slot =
        std::ranges::find_if(slots, [&](const InputSlot& candidate) { return has_name(candidate, name); });
    if (slot != slots.end()) {
      if (!are_shapes_compatible(slot->shape, shape)) {
        fail("--shape: {} is incompatible with input \"{}\". {}", to_string(shape), name, format_model_inputs(models));
      }
      slot->shape = shape;
    } else if (std::ranges::none_of(slots, [&](const InputSlot& candidate) { return has_symbol(candidate, name); })) {
      fail("--shape: no input or dynamic axis is named \"{}\"{}. {}", name, suggest_input(models, name, true),
           format_model_inputs(models));
    } else if (shape.size() != 1) {
      fail("--shape: \"{0}\" is an axis and requires exactly one size, as in {0}=16", name);
    }
  }
}

// Returns whether the tensor's name is automatic: numpy.savez numbers unnamed arrays, and the name of a single-tensor
// file rarely equals the input name.
bool has_default_name(const UserInputTensor& user_input) {
  if (user_input.has_explicit_name) return false;
  return user_input.name.empty() || user_input.name.starts_with("arr_") || user_input.file.ends_with(".npy") ||
         user_input.file.ends_with(".pb") || user_input.file.ends_with(user_input.name + ".pt");
}

void bind_user_input(GraphSpan models, const UserInputTensor& user_input, InputSlot& slot) {
  if (slot.user_input != nullptr) fail("{}: input \"{}\" is specified twice; remove one", user_input.file, slot.name());
  if (!are_shapes_compatible(slot.shape, user_input.tensor.shape())) {
    fail("{}: \"{}\" has the incompatible shape {}. {}", user_input.file, user_input.name,
         to_string(user_input.tensor.shape()), format_model_inputs(models));
  }
  slot.user_input = &user_input;
  slot.shape = user_input.tensor.shape();
}

// Binds by inferred role: "mask.npy" is more likely the attention mask than the first input with a matching shape.
bool bind_by_role(GraphSpan models, const UserInputTensor& user_input, std::vector<InputSlot>& slots) {
  const InputRole role = infer_role_from_name({.name = user_input.name, .type = user_input.tensor.type()});
  const auto slot = std::ranges::find_if(slots, [&](const InputSlot& candidate) {
    return !candidate.user_input && candidate.role == role &&
           are_shapes_compatible(candidate.shape, user_input.tensor.shape());
  });
  if (role == InputRole::unknown || slot == slots.end()) return false;
  bind_user_input(models, user_input, *slot);
  return true;
}

void bind_by_shape(GraphSpan models, const UserInputTensor& user_input, std::vector<InputSlot>& slots) {
  const auto is_compatible = [&](const InputSlot& slot) {
    return !slot.user_input && are_shapes_compatible(slot.shape, user_input.tensor.shape());
  };
  auto slot = std::ranges::find_if(slots, [&](const InputSlot& candidate) {
    return is_compatible(candidate) && candidate.is_floating_point() == is_float(user_input.tensor.type());
  });
  if (slot == slots.end()) slot = std::ranges::find_if(slots, is_compatible);
  if (slot == slots.end()) {
    fail("{}: no unbound input matches \"{}\", of shape {}. {}", user_input.file, user_input.name,
         to_string(user_input.tensor.shape()), format_model_inputs(models));
  }
  bind_user_input(models, user_input, *slot);
}

void bind_user_inputs(GraphSpan models, std::span<const UserInputTensor> tensors, std::vector<InputSlot>& slots) {
  std::vector<const UserInputTensor*> unnamed_inputs;
  for (const UserInputTensor& user_input : tensors) {
    const auto slot =
        std::ranges::find_if(slots, [&](const InputSlot& candidate) { return has_name(candidate, user_input.name); });
    if (slot != slots.end()) {
      bind_user_input(models, user_input, *slot);
    } else if (has_default_name(user_input)) {
      unnamed_inputs.push_back(&user_input);
    } else {
      fail("{}: no input is named \"{}\"{}; rename or remove it. {}", user_input.file, user_input.name,
           suggest_input(models, user_input.name, false), format_model_inputs(models));
    }
  }
  std::erase_if(unnamed_inputs,
                [&](const UserInputTensor* user_input) { return bind_by_role(models, *user_input, slots); });
  for (const UserInputTensor* user_input : unnamed_inputs) bind_by_shape(models, *user_input, slots);
}

}  // namespace

bool are_shapes_compatible(const std::optional<Shape>& a, const std::optional<Shape>& b) {
  return !a || !b || std::ranges::equal(*a, *b, [](int64_t x, int64_t y) { return x < 0 || y < 0 || x == y; });
}

size_t InputPort::to_port_axis(size_t slot_axis) const {
  return permutation.empty() ? slot_axis
                             : std::ranges::find(permutation, static_cast<int64_t>(slot_axis)) - permutation.begin();
}

bool InputSlot::is_floating_point() const {
  return std::ranges::all_of(ports, [](const InputPort& port) { return is_float(port.type); });
}

std::vector<InputSlot> create_input_slots(GraphSpan models, const InputRequest& request,
                                          std::span<const UserInputTensor> user_inputs) {
  std::vector<InputSlot> slots;
  for (size_t model_index = 0; model_index < models.size(); ++model_index)
    add_model_inputs(models, model_index, request, slots);
  for (InputSlot& slot : slots) slot.is_unmatched = slot.ports.size() < models.size();
  infer_remaining_roles(slots);
  apply_requested_shapes(models, request, slots);
  bind_user_inputs(models, user_inputs, slots);
  for (InputSlot& slot : slots) {
    apply_fixed_example(models, slot);
    if (slot.shape) continue;
    if (slot.role != InputRole::tokens && slot.role != InputRole::mask) {
      fail("{0}: the input \"{1}\" declares no shape; specify it with --inputs, or as in --shape {1}=1x16",
           models[slot.ports.front().model_index]->source, slot.name());
    }
    slot.shape = Shape{-1, -1};
  }
  return slots;
}

}  // namespace tensorblame::inputs
