#include "driver/fixed_inputs.h"

#include <algorithm>
#include <utility>

#include "analysis/inputs/fixed_inputs.h"
#include "graph/input_constraints.h"
#include "kernels/convert.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

// The recorder converts float inputs to the model's type, and adds a missing batch axis.
bool matches_fixed_input(const UserInputTensor& input, const UserInputTensor& fixed) {
  const DType types[] = {input.tensor.type(), fixed.tensor.type()};
  return is_float(types[0]) == is_float(types[1]) && inputs::have_equal_input_values(input.tensor, fixed.tensor, types);
}

// A generation graph computes its own masks, so a mask that excludes no token is not one of its inputs.
bool is_implicit_mask(const UserInputTensor& input, std::initializer_list<const Graph*> models) {
  const auto has_input = [&](const Graph* model) {
    return model != nullptr &&
           std::ranges::any_of(model->inputs, [&](ValueId id) { return model->values[id].name == input.name; });
  };
  return input.name == "attention_mask" && std::ranges::none_of(models, has_input) &&
         std::ranges::count(to_ints(input.tensor), 0) == 0;
}

void require_recorded_values(const std::vector<UserInputTensor>& inputs,
                             const std::vector<UserInputTensor>& fixed_inputs, const std::string& source) {
  for (const UserInputTensor& input : inputs) {
    const auto fixed = std::ranges::find(fixed_inputs, input.name, &UserInputTensor::name);
    if (fixed == fixed_inputs.end() || matches_fixed_input(input, *fixed)) continue;
    fail("{}: the recording is valid only for its own input \"{}\", got other values; record the model again", source,
         input.name);
  }
}

}  // namespace

std::vector<UserInputTensor> list_fixed_inputs(const Graph& model) {
  std::vector<UserInputTensor> inputs;
  for (const ValueId id : model.inputs) {
    const ValueInfo& input = model.values[id];
    if (input.constraints && input.constraints->is_fixed)
      inputs.push_back({input.name, input.constraints->example, "recorded", true});
  }
  return inputs;
}

std::vector<UserInputTensor> get_only_sample(const InputRequest& request, const std::string& source) {
  if (request.user_inputs.size() > 1) {
    fail("{}: a recording is valid for one sample, got {}; run the command once for each", source,
         request.user_inputs.size());
  }
  return request.user_inputs.empty() ? std::vector<UserInputTensor>() : request.user_inputs.front();
}

void bind_fixed_inputs(std::initializer_list<const Graph*> models, InputRequest& request) {
  std::vector<UserInputTensor> fixed_inputs;
  std::vector<UserInputTensor> user_inputs;
  for (const Graph* model : models) {
    std::vector<UserInputTensor> inputs = model == nullptr ? std::vector<UserInputTensor>() : list_fixed_inputs(*model);
    if (inputs.empty()) continue;
    user_inputs = get_only_sample(request, model->source);
    require_recorded_values(user_inputs, inputs, model->source);
    require_recorded_values(fixed_inputs, inputs, model->source);
    if (fixed_inputs.empty()) fixed_inputs = std::move(inputs);
  }
  if (fixed_inputs.empty()) return;
  std::vector<UserInputTensor> sample = fixed_inputs;
  for (const UserInputTensor& input : user_inputs) {
    const auto is_input_recorded = [&](const UserInputTensor& fixed) { return matches_fixed_input(input, fixed); };
    if (std::ranges::none_of(fixed_inputs, is_input_recorded) && !is_implicit_mask(input, models))
      sample.push_back(input);
  }
  request.user_inputs = {std::move(sample)};
}

}  // namespace tensorblame::driver
