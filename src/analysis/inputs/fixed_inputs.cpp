#include "analysis/inputs/fixed_inputs.h"

#include <algorithm>

#include "graph/input_constraints.h"
#include "kernels/convert.h"
#include "kernels/distance.h"
#include "kernels/rounding.h"
#include "support/fail.h"

namespace tensorblame::inputs {
namespace {

bool is_fixed_port(const InputPort& port) {
  return port.info->constraints && port.info->constraints->is_fixed && port.info->constraints->example;
}

}  // namespace

bool have_equal_input_values(Tensor tensor, Tensor other_tensor, std::span<const DType> types) {
  if (tensor.count() != other_tensor.count()) return false;
  for (const DType type : types) {
    if (!is_float(type)) continue;
    for (Tensor* values : {&tensor, &other_tensor}) *values = round_to(as_floats(*values).with_type(DType::f64), type);
  }
  return has_equal_values(tensor, other_tensor);
}

const InputPort* find_fixed_port(const InputSlot& slot) {
  const auto port = std::ranges::find_if(slot.ports, is_fixed_port);
  return port == slot.ports.end() ? nullptr : &*port;
}

Tensor get_example_in_slot_layout(const InputPort& port) {
  const Tensor& example = port.info->constraints->example;
  if (port.permutation.empty()) return example;
  Shape axes(port.permutation.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis] = static_cast<int64_t>(port.to_port_axis(axis));
  return as_wide(example.permute(axes));
}

void apply_fixed_example(GraphSpan models, InputSlot& slot) {
  const InputPort* fixed_port = find_fixed_port(slot);
  if (fixed_port == nullptr) return;
  const Tensor example = get_example_in_slot_layout(*fixed_port);
  const auto reject_values = [&](const std::string& source) {
    fail("{}: input \"{}\" is valid only for its example of shape {}, which differs from {}; omit this input",
         models[fixed_port->model_index]->source, slot.name(), to_string(example.shape()), source);
  };
  std::vector<DType> types(slot.ports.size());
  std::ranges::transform(slot.ports, types.begin(), &InputPort::type);
  if (slot.user_input != nullptr && (slot.user_input->tensor.shape() != example.shape() ||
                                     !have_equal_input_values(example, slot.user_input->tensor, types)))
    reject_values("the tensor in " + slot.user_input->file);
  if (!are_shapes_compatible(slot.shape, example.shape())) reject_values("the shape " + to_string(*slot.shape));
  slot.shape = example.shape();
}

}  // namespace tensorblame::inputs
