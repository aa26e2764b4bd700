#include "driver/generation_analysis.h"

#include <optional>

#include "analysis/generation/step_merging.h"
#include "analysis/generation/stepped_runtime.h"
#include "formats/model_format.h"

namespace tensorblame::driver {
namespace {

// In a format whose runtimes never load the user's file, they run the unrolled graph like any other.
Runtime* wrap_in_steps(Runtime* runtime, const std::vector<DecoderCall>& calls,
                       std::optional<SteppedRuntime>& wrapper) {
  if (runtime == nullptr || calls.empty()) return runtime;
  const std::optional<RuntimeSupport>& support = calls.front().file->graph.model_format->properties().runtime_support;
  return support && support->accepts_source_file ? &wrapper.emplace(*runtime, calls) : runtime;
}

}  // namespace

void remove_unrolled_tokens(const LoadedModels& models, InputRequest& request) {
  if (models.reference_calls.empty() && models.candidate_calls.empty()) return;
  for (std::vector<UserInputTensor>& sample : request.user_inputs) {
    std::erase_if(sample, [](const UserInputTensor& input) { return input.name == kTokenInputName; });
  }
}

Report analyse_decode_steps(const LoadedModels& models, const CheckOptions& options, Runtime* reference_runtime,
                            const std::function<Report(const CheckOptions&, Runtime*)>& analyse_models) {
  if (!models.tokens) return analyse_models(options, reference_runtime);
  std::optional<SteppedRuntime> candidate_wrapper;
  std::optional<SteppedRuntime> reference_wrapper;
  CheckOptions stepped_options = options;
  stepped_options.runtime = wrap_in_steps(options.runtime, models.candidate_calls, candidate_wrapper);
  Report report =
      analyse_models(stepped_options, wrap_in_steps(reference_runtime, models.reference_calls, reference_wrapper));
  merge_decode_steps(report, options.reproducers);
  return report;
}

}  // namespace tensorblame::driver
