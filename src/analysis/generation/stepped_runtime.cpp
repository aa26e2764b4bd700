#include "analysis/generation/stepped_runtime.h"

#include <map>

#include "support/vector_utils.h"

namespace tensorblame {

RuntimeResult SteppedRuntime::run_file(const Graph& model, std::span<const Tensor> inputs) {
  std::map<ValueId, Tensor> values;
  for (size_t index = 0; index < inputs.size(); ++index) values[model.inputs[index]] = inputs[index];
  RuntimeResult result;
  for (const DecoderCall& call : calls_) {
    std::vector<Tensor> arguments;
    for (const ValueId id : call.inputs) {
      arguments.push_back(model.values[id].constant ? model.values[id].constant : values[id]);
      if (arguments.back()) continue;
      return {.status = RuntimeResult::Status::adapter_error,
              .message = "the adapter returned no tensor for \"" + model.values[id].name + '"'};
    }
    RuntimeResult step_result = runtime_.run_file(call.file->graph, arguments);
    if (step_result.status != RuntimeResult::Status::succeeded) return step_result;
    for (size_t index = 0; index < step_result.outputs.size(); ++index)
      values.emplace(call.outputs[index], step_result.outputs[index]);
    append(result.fallbacks, std::move(step_result.fallbacks));
    append(result.notes, std::move(step_result.notes));
  }
  for (const ValueId id : model.outputs) result.outputs.push_back(values[id]);
  return result;
}

}  // namespace tensorblame
