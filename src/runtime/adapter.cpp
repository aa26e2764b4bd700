#include "runtime/adapter.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "io/input_file.h"
#include "platform/process.h"
#include "runtime/llama_cpp.h"
#include "support/fail.h"
#include "support/file_writer.h"
#include "support/plain_text.h"
#include "support/suggest.h"

namespace tensorblame {
namespace {

namespace fs = std::filesystem;

// The files of python/, which CMake embeds as byte arrays.
constexpr unsigned char kServe[] = {
#include "python/worker/serve.py.inc"
};
constexpr unsigned char kAdapterSupport[] = {
#include "python/adapters/adapter_support.py.inc"
};
constexpr unsigned char kOnnxRuntime[] = {
#include "python/adapters/onnxruntime_adapter.py.inc"
};
constexpr unsigned char kOpenVino[] = {
#include "python/adapters/openvino_adapter.py.inc"
};
constexpr unsigned char kLiteRt[] = {
#include "python/adapters/litert_adapter.py.inc"
};
constexpr unsigned char kIree[] = {
#include "python/adapters/iree_adapter.py.inc"
};
constexpr unsigned char kOnnxReference[] = {
#include "python/adapters/onnx_reference_adapter.py.inc"
};
constexpr unsigned char kTorch[] = {
#include "python/adapters/torch_adapter.py.inc"
};
constexpr unsigned char kTorchProgram[] = {
#include "python/adapters/torch_program.py.inc"
};
constexpr unsigned char kTorchPrecision[] = {
#include "python/adapters/torch_precision.py.inc"
};
constexpr unsigned char kTorchPlacement[] = {
#include "python/adapters/torch_placement.py.inc"
};
constexpr unsigned char kServeRecorder[] = {
#include "python/worker/serve_recorder.py.inc"
};
constexpr unsigned char kRecorder[] = {
#include "python/tensorblame/_recorder.py.inc"
};
constexpr unsigned char kRecording[] = {
#include "python/tensorblame/_recording.py.inc"
};
constexpr unsigned char kCheckpointRequest[] = {
#include "python/adapters/checkpoint_request.py.inc"
};
constexpr unsigned char kCheckpointRecorder[] = {
#include "python/adapters/checkpoint_recorder.py.inc"
};
constexpr unsigned char kCheckpointInputs[] = {
#include "python/adapters/checkpoint_inputs.py.inc"
};
constexpr unsigned char kCheckpointLoading[] = {
#include "python/adapters/checkpoint_loading.py.inc"
};
constexpr unsigned char kCheckpointWeights[] = {
#include "python/adapters/checkpoint_weights.py.inc"
};
constexpr unsigned char kTokenizerRecorder[] = {
#include "python/adapters/tokenizer_recorder.py.inc"
};
constexpr unsigned char kLlamaCppRecorder[] = {
#include "python/adapters/llama_cpp_recorder.py.inc"
};
constexpr unsigned char kGgmlGraph[] = {
#include "python/adapters/ggml_graph.py.inc"
};
constexpr unsigned char kGgmlLibrary[] = {
#include "python/adapters/ggml_library.py.inc"
};
constexpr unsigned char kReproduce[] = {
#include "python/worker/reproduce.py.inc"
};

constexpr unsigned char kForkServer[] = {
#include "python/worker/fork_server.py.inc"
};
constexpr unsigned char kDaskDriver[] = {
#include "python/worker/dask_driver.py.inc"
};

std::string_view get_python_source(std::string_view name) {
  static const std::map<std::string_view, std::span<const unsigned char>> files = {
      {"serve.py", kServe},
      {"adapter_support.py", kAdapterSupport},
      {"onnxruntime_adapter.py", kOnnxRuntime},
      {"openvino_adapter.py", kOpenVino},
      {"litert_adapter.py", kLiteRt},
      {"iree_adapter.py", kIree},
      {"onnx_reference_adapter.py", kOnnxReference},
      {"serve_recorder.py", kServeRecorder},
      {"tensorblame/_recorder.py", kRecorder},
      {"tensorblame/_recording.py", kRecording},
      {"checkpoint_request.py", kCheckpointRequest},
      {"checkpoint_recorder.py", kCheckpointRecorder},
      {"checkpoint_inputs.py", kCheckpointInputs},
      {"checkpoint_loading.py", kCheckpointLoading},
      {"checkpoint_weights.py", kCheckpointWeights},
      {"tokenizer_recorder.py", kTokenizerRecorder},
      {"llama_cpp_recorder.py", kLlamaCppRecorder},
      {"ggml_graph.py", kGgmlGraph},
      {"ggml_library.py", kGgmlLibrary},
      {"reproduce.py", kReproduce},
      {"fork_server.py", kForkServer},
      {"dask_driver.py", kDaskDriver},
      {"torch_adapter.py", kTorch},
      {"torch_program.py", kTorchProgram},
      {"torch_precision.py", kTorchPrecision},
      {"torch_placement.py", kTorchPlacement},
  };
  const std::span<const unsigned char> bytes = files.at(name);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

struct BuiltInAdapter {
  std::string_view name;
  std::string_view packages;
  std::string_view format_name;  // FormatProperties::name of the models that it runs
};

constexpr std::array<BuiltInAdapter, 6> kBuiltInAdapters = {{
    {"onnxruntime", "onnxruntime", "ONNX"},
    {"openvino", "openvino", "ONNX"},
    {"iree", "iree-base-compiler iree-base-runtime onnx", "ONNX"},
    {"litert", "ai-edge-litert", "TFLite"},
    {"onnx_reference", "onnx", "ONNX"},
    {"torch", "torch numpy", "PyTorch"},
}};

const BuiltInAdapter* find_built_in_adapter(std::string_view name) {
  const auto* adapter_it = std::ranges::find(kBuiltInAdapters, name, &BuiltInAdapter::name);
  return adapter_it == kBuiltInAdapters.end() ? nullptr : adapter_it;
}

bool is_built_in_runtime(std::string_view name) {
  return name == kLlamaCppRuntime || find_built_in_adapter(name) != nullptr;
}

std::string get_adapter_module_name(std::string_view built_in) { return fmt::format("{}_adapter", built_in); }

// Writes the modules that the adapter `built_in` imports.
void write_adapter_dependencies(std::string_view built_in, const fs::path& directory) {
  if (built_in != "torch") return;
  for (const char* file_name : {"torch_program.py", "torch_precision.py", "torch_placement.py"})
    write_python_file(file_name, directory);
}

void write_built_in_adapter(std::string_view name, const fs::path& directory) {
  write_python_file(get_adapter_module_name(name) + ".py", directory);
  write_adapter_dependencies(name, directory);
}

// Every runtime requires NumPy, so an environment without it (as pipx creates for tensorblame) has no runtime.
bool has_numpy(const fs::path& environment) {
  std::error_code ignored;
  for (const fs::directory_entry& version : fs::directory_iterator(environment / "lib", ignored)) {
    if (fs::exists(version.path() / "site-packages" / "numpy", ignored)) return true;
  }
  return false;
}

}  // namespace

std::string find_default_python() {
  std::error_code ignored;
  const fs::path executable_directory = get_executable_path().parent_path();
  if (has_numpy(executable_directory.parent_path()) && fs::exists(executable_directory / "python", ignored))
    return executable_directory / "python";
  const char* virtual_environment = std::getenv("VIRTUAL_ENV");
  return virtual_environment != nullptr && *virtual_environment != '\0'
             ? fs::path(virtual_environment) / "bin" / "python"
             : "python3";
}

namespace {

// Returns the length of the adapter name at the start of `text`. A script's path may itself contain colons.
size_t find_adapter_name_end(const std::string& text) {
  for (size_t end = text.find(':');; end = text.find(':', end + 1)) {
    const std::string name = text.substr(0, end);
    std::error_code ignored;
    if (is_built_in_runtime(name) || fs::is_regular_file(name, ignored)) return name.size();
    if (end == std::string::npos) break;
  }
  const std::string name = text.substr(0, text.find(':'));
  std::array<std::string_view, kBuiltInAdapters.size()> built_in_names;
  std::ranges::transform(kBuiltInAdapters, built_in_names.begin(), &BuiltInAdapter::name);
  fail(
      "there is no runtime \"{}\"{}; pass onnxruntime, openvino, iree, litert, onnx_reference, torch or the path of an "
      "adapter "
      "script",
      name, format_name_suggestion(name, built_in_names));
}

// Splits `text` at each comma that precedes KEY= and does not follow a backslash.
std::vector<std::string> split_adapter_options(std::string_view text) {
  std::vector<std::string> options;
  for (const std::string_view part : split(text, ',')) {
    if (!options.empty() && options.back().ends_with('\\')) {
      options.back().back() = ',';
      options.back() += part;
    } else if (part.empty()) {
      continue;
    } else if (options.empty() || part.find('=') != std::string_view::npos) {
      options.emplace_back(part);
    } else {
      options.back().append(",").append(part);
    }
  }
  return options;
}

}  // namespace

AdapterSpec parse_adapter(const std::string& text, const std::string& python) {
  const size_t end = find_adapter_name_end(text);
  AdapterSpec spec{.name = text.substr(0, end), .python = python.empty() ? find_default_python() : python};
  if (!is_built_in_runtime(spec.name)) {
    spec.script = fs::absolute(spec.name);
    spec.name = spec.script.filename();
  }
  for (const std::string& option : split_adapter_options(text.substr(std::min(end + 1, text.size())))) {
    const size_t equals_offset = option.find('=');
    if (equals_offset == 0 || equals_offset == std::string::npos)
      fail("{}: the option \"{}\" is not KEY=VALUE", spec.name, option);
    if (!spec.options.emplace(option.substr(0, equals_offset), option.substr(equals_offset + 1)).second) {
      fail("{}: the option \"{}\" is given twice", spec.name, option.substr(0, equals_offset));
    }
  }
  if (const auto python_option = spec.options.extract("python")) spec.python = python_option.mapped();
  for (const char* key : {"backend", "load"}) {
    const auto code_option = spec.options.find(key);
    const bool is_file =
        spec.name == "torch" && code_option != spec.options.end() &&
        (code_option->second.ends_with(".py") || code_option->second.find(".py:") != std::string::npos);
    if (is_file) code_option->second = fs::absolute(code_option->second);  // a reproducer runs in another directory
  }
  return spec;
}

std::string_view get_required_packages(const AdapterSpec& spec) {
  return spec.script.empty() ? find_built_in_adapter(spec.name)->packages : "";
}

bool accepts_format(const AdapterSpec& spec, std::string_view format_name) {
  return !spec.script.empty() || find_built_in_adapter(spec.name)->format_name == format_name;
}

void write_python_file(std::string_view name, const fs::path& directory) {
  const fs::path path = directory / name;
  // The package of a module is a regular one, so that it takes precedence over an installed package of that name.
  if (fs::path(name).has_parent_path() && fs::create_directory(path.parent_path()))
    write_file(path.parent_path() / "__init__.py", "");
  write_file(path, get_python_source(name));
}

void copy_adapter(const AdapterSpec& spec, const fs::path& directory) {
  write_python_file("adapter_support.py", directory);
  if (spec.script.empty()) {
    write_file(directory / "adapter.py", get_python_source(get_adapter_module_name(spec.name) + ".py"));
    return write_adapter_dependencies(spec.name, directory);
  }
  const std::shared_ptr<Buffer> script = Buffer::map_file(spec.script);
  write_file(directory / "adapter.py", as_string_view(*script));
  for (const BuiltInAdapter& built_in_adapter : kBuiltInAdapters) {
    if (as_string_view(*script).find(get_adapter_module_name(built_in_adapter.name)) != std::string_view::npos)
      write_built_in_adapter(built_in_adapter.name, directory);
  }
}

fs::path install_adapters(const AdapterSpec& spec, const fs::path& directory) {
  write_python_file("adapter_support.py", directory);
  for (const BuiltInAdapter& built_in_adapter : kBuiltInAdapters)
    write_built_in_adapter(built_in_adapter.name, directory);
  return spec.script.empty() ? directory / (get_adapter_module_name(spec.name) + ".py") : spec.script;
}

}  // namespace tensorblame
