#include "driver/trace_loader.h"

#include <algorithm>
#include <functional>

#include "driver/inputs.h"
#include "executor/executor.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

// Returns a shape with at most one dynamic axis, which the file size then determines.
std::optional<Shape> get_inferable_shape(const ValueInfo& value) {
  if (!value.type || !value.shape) return std::nullopt;
  const Shape shape = resolve_declared_shape(value, {});
  return std::ranges::count(shape, -1) > 1 ? std::nullopt : std::optional(shape);
}

std::string describe_model_value(const ValueInfo& value) { return fmt::format("the model's \"{}\"", value.name); }

// Interprets the raw tensors whose type and shape `model` declares. Returns the ids of the other raw tensors.
std::vector<ValueId> interpret_declared_tensors(StoredSample& dump, const std::vector<ValueId>& ids,
                                                const Graph& model) {
  std::vector<ValueId> undeclared_ids;
  for (size_t index = 0; index < dump.size(); ++index) {
    if (!dump[index].is_raw) continue;
    if (ids[index] == kNoValue) {
      fail("{}: cannot infer the type of this raw file: {} has no tensor of that name and no output of that index",
           dump[index].file, model.source);
    }
    const ValueInfo& value = model.values[ids[index]];
    if (const std::optional<Shape> shape = get_inferable_shape(value)) {
      interpret_raw_bytes(dump[index], *value.type, *shape, describe_model_value(value));
    } else {
      undeclared_ids.push_back(ids[index]);
    }
  }
  return undeclared_ids;
}

// Returns the inputs of `model`, or nullopt unless `dump` contains all of them.
std::optional<std::vector<Tensor>> find_dumped_inputs(const StoredSample& dump, const std::vector<ValueId>& ids,
                                                      const Graph& model) {
  std::vector<Tensor> inputs;
  inputs.reserve(model.inputs.size());
  for (const ValueId id : model.inputs) {
    const auto index = static_cast<size_t>(std::ranges::find(ids, id) - ids.begin());
    if (index == ids.size() || dump[index].is_raw) return std::nullopt;
    inputs.push_back(dump[index].tensor);
  }
  return inputs;
}

// Runs `model` only if a raw tensor has no declared type and shape.
void interpret_raw_tensors(StoredSample& dump, const std::vector<ValueId>& ids, const Graph& model,
                           const std::function<std::vector<Tensor>()>& get_inputs) {
  const std::vector<ValueId> undeclared_ids = interpret_declared_tensors(dump, ids, model);
  if (undeclared_ids.empty()) return;
  const std::optional<std::vector<Tensor>> dumped_inputs = find_dumped_inputs(dump, ids, model);
  const std::vector<Tensor> inputs = dumped_inputs ? *dumped_inputs : get_inputs();
  GraphExecution run(model, bind_inputs(model, std::vector<Value>(inputs.begin(), inputs.end())), undeclared_ids,
                     {make_declared_policy()});
  for (size_t index = 0; index < dump.size(); ++index) {
    if (!dump[index].is_raw) continue;
    const std::string description = describe_model_value(model.values[ids[index]]);
    const Tensor computed = run.take_value(ids[index]).tensor;
    if (!computed) fail("{}: {} is not a tensor", dump[index].file, description);
    interpret_raw_bytes(dump[index], computed.type(), computed.shape(), description);
  }
}

std::vector<NamedTensor> assign_model_names(const StoredSample& dump, const std::vector<ValueId>& ids,
                                            const Graph& model) {
  // If there are more unnamed arrays than outputs, they are intermediate tensors and are matched later, by value.
  const bool has_only_outputs = dump.size() <= model.outputs.size();
  std::vector<NamedTensor> tensors;
  for (size_t index = 0; index < dump.size(); ++index) {
    const bool is_matched = ids[index] != kNoValue && (has_only_outputs || !dump[index].name.starts_with("arr_"));
    tensors.push_back({is_matched ? model.values[ids[index]].name : dump[index].name, dump[index].tensor});
  }
  return tensors;
}

}  // namespace

TraceWithInputs load_trace(const DataSource& source, bool is_reference, const Graph& model, InputOptions options) {
  if (options.inputs.empty() && !source.is_in_memory() && has_numbered_inputs(source.path)) options.inputs = {source};
  InputRequest inputs = make_input_request(options, model);
  Trace trace{.source = source.path, .is_reference = is_reference};
  std::vector<Sample> input_samples;
  const auto get_inputs = [&] {
    const Graph* const models[] = {&model};
    if (input_samples.empty()) input_samples = create_samples(models, inputs);
    // `check` rejects unequal sample counts later.
    return input_samples[trace.samples.size() % input_samples.size()].values.front();
  };
  for (StoredSample& dump : read_samples(source, is_reference ? TensorRole::expected : TensorRole::outputs)) {
    for (StoredTensor& stored : dump) {
      const ValueId id = find_model_value(model, stored, dump.size() == 1);
      accept_complex_pairs(stored, id == kNoValue ? nullptr : &model.values[id]);
    }
    // A model tensor that is not real, such as a label string, is left unobserved.
    remove_unused_non_real_tensors(dump, [](const StoredTensor&) { return false; });
    std::vector<ValueId> ids;
    for (const StoredTensor& stored : dump) ids.push_back(find_model_value(model, stored, dump.size() == 1));
    interpret_raw_tensors(dump, ids, model, get_inputs);
    trace.samples.push_back(assign_model_names(dump, ids, model));
  }
  return {std::move(trace), std::move(inputs)};
}

}  // namespace tensorblame::driver
