#include "driver/runtimes.h"

#include <chrono>

#include "driver/format_registry.h"
#include "driver/gguf_recorder.h"
#include "driver/model_formats.h"
#include "runtime/llama_cpp.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

void require_serialisable_model(std::string_view option_name, const std::string& value, const std::string& model_path) {
  if (value.empty() || is_gguf_model(model_path) || is_serialisable(model_path)) return;
  fail("{}: {} needs an ONNX, PyTorch or TFLite model; omit it, and pass outputs saved on a Mac to `check --trace`",
       model_path, option_name);
}

}  // namespace

Paths RuntimePair::list_script_paths() const {
  Paths paths;
  for (const RuntimeInstance* instance : {&candidate, &reference}) {
    if (!instance->adapter.script.empty()) paths.push_back(instance->adapter.script);
  }
  return paths;
}

RuntimePair start_runtimes(const CommandOptions& options, const SubprocessOptionsFactory& make_subprocess_options) {
  require_serialisable_model("--runtime", options.runtime, options.model_path);
  require_serialisable_model("--repro", options.reproducer_directory, options.model_path);
  require_serialisable_model("--reference-runtime", options.reference_runtime, options.reference.path);
  const auto start_instance = [&](const std::string& runtime, const std::string& model_path) -> RuntimeInstance {
    if (runtime.empty() || is_gguf_model(model_path)) return {};  // `load_models` records a GGUF model
    const AdapterSpec adapter = parse_adapter(runtime, options.python);
    if (adapter.name == kLlamaCppRuntime)
      fail("{}: {} runs only GGUF files; pass another runtime", model_path, adapter.name);
    return {adapter,
            start_runtime(adapter, std::chrono::duration<double>(options.timeout_seconds), load_optimised_graph,
                          make_subprocess_options ? make_subprocess_options(runtime) : SubprocessOptions())};
  };
  RuntimePair runtimes{.timeout_seconds = options.timeout_seconds};
  runtimes.candidate = start_instance(options.runtime, options.model_path);
  runtimes.reference = start_instance(options.reference_runtime, options.reference.path);
  return runtimes;
}

}  // namespace tensorblame::driver
