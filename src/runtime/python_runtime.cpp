#include "runtime/python_runtime.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>

#include <map>
#include <memory>
#include "formats/model_format.h"
#include "formats/model_writer.h"
#include "io/element_stream.h"
#include "io/external_data_path.h"
#include "io/input_file.h"
#include "io/npy.h"
#include "kernels/convert.h"
#include "runtime/protocol.h"
#include "runtime/subprocess.h"
#include "support/digest.h"
#include "support/error_context.h"
#include "support/fail.h"
#include "support/file_writer.h"
#include "support/temporary_directory.h"

// The protocol is described in docs/runtimes.md.
namespace tensorblame {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Seconds = std::chrono::duration<double>;
using Status = RuntimeResult::Status;

constexpr size_t kInlineWeightBytes = size_t{4} << 20;
constexpr size_t kMinMappedResultBytes = size_t{256} << 10;  // the number of mappings per process is limited
constexpr Seconds kMinStartupTimeout{120};                   // a short --timeout applies to runs, not imports

// Reports a failure of an adapter. `reason` excludes the captured output that ends the message.
class AdapterError final : public Error, public ErrorContext {
 public:
  AdapterError(ErrorContext parts, const std::string& captured_output)
      : Error(append_captured_output(parts.context + ": " + parts.reason, captured_output)),
        ErrorContext(std::move(parts)) {}
};

// Loads a tensor and removes `file`. Its disk space is freed when the tensor is destroyed.
Tensor load_and_remove_tensor_file(const fs::path& file, const Json& tensor_type) {
  std::shared_ptr<Buffer> bytes = Buffer::map_file(file);
  fs::remove(file);
  if (bytes->size() < kMinMappedResultBytes) {
    std::shared_ptr<Buffer> copy = Buffer::allocate(bytes->size());
    std::ranges::copy(bytes->bytes(), copy->data());
    bytes = std::move(copy);
  }
  const std::optional<DType> type = find_dtype_by_name(tensor_type.at("dtype").get<std::string>());
  if (!type) return {};
  return Tensor(to_npy_type(*type), tensor_type.at("shape").get<Shape>(), std::move(bytes)).with_type(*type);
}

class PythonRuntime final : public Runtime {
 public:
  PythonRuntime(AdapterSpec spec, Seconds timeout, GraphLoader load_optimised_graph,
                SubprocessOptions subprocess_options)
      : spec_(std::move(spec)),
        subprocess_options_(std::move(subprocess_options)),
        timeout_(timeout),
        load_optimised_graph_(std::move(load_optimised_graph)),
        directory_(fs::absolute(fs::temp_directory_path()) / "tensorblame-"),
        script_(install_adapters(spec_, directory_.path())) {
    write_python_file("serve.py", directory_.path());
    start_subprocess();
  }

  std::string get_description() override {
    if (description_.empty()) wait_until_ready();
    return description_;
  }

  std::string get_precision_option(std::string_view arithmetic) override {
    const auto option = precision_options_.find(std::string(arithmetic));
    return option == precision_options_.end() ? std::string() : option->second;
  }

  RuntimeResult run_file(const Graph& model, std::span<const Tensor> inputs) override {
    if (!require_runtime_support(model).accepts_source_file) return run_subgraph(model, inputs);
    ModelIoNames names;
    for (const ValueId id : model.inputs) names.inputs.push_back(model.values[id].name);
    for (const ValueId id : model.outputs) names.outputs.push_back(model.values[id].name);
    if (const auto copy = model_copies_.find(model.source); copy != model_copies_.end())
      return run_model_file(copy->second, model, names, inputs);
    RuntimeResult result = run_model_file(fs::absolute(model.source), model, names, inputs);
    const bool is_rejected = result.status == Status::runtime_error || result.status == Status::adapter_error;
    if (!is_rejected || !has_linked_external_data(model.source, model.weight_files)) return result;
    // Most runtimes refuse to follow links to external data, even those that the reader has validated.
    const fs::path copy_directory = directory_.path() / fmt::format("model-{}", model_copies_.size());
    model_copies_.emplace(model.source, copy_model_files(model.source, model.weight_files, copy_directory));
    return run_file(model, inputs);
  }

  RuntimeResult run_subgraph(const Graph& subgraph, std::span<const Tensor> inputs) override {
    const RuntimeSupport& support = require_runtime_support(subgraph);
    const fs::path staging_file = directory_.path() / "piece";
    const ModelIoNames names = get_writer(*subgraph.model_format).write_model(subgraph, staging_file.filename());
    // The file name contains a content hash, so that an adapter may cache compiled models by path.
    const size_t digest = std::hash<std::string_view>()(as_string_view(*Buffer::map_file(staging_file)));
    const fs::path file = directory_.path() / fmt::format("piece-{:016x}{}", digest, support.file_extension);
    fs::rename(staging_file, file);
    RuntimeResult result = run_model_file(file, subgraph, names, inputs);
    fs::remove(file);
    return result;
  }

  void request_compilation_info() override { collect_compilation_info_ = true; }

  std::string compute_digest() {
    const Subprocess::Response response = wait_until_ready().send_request("{}\n", timeout_);
    if (response.kind != Subprocess::Response::Kind::line)
      throw_adapter_error("it stopped: " + response.text, subprocess_->take_captured_output());
    const Json listing = parse_response(response.text);
    std::set<std::string> digests = {compute_file_digest(script_)};
    for (const Json& file : listing.at("files")) digests.insert(compute_file_digest(file.get<std::string>()));
    for (const auto& [key, value] : spec_.options) {  // such as backend=mine.py:compile
      const fs::path file = value.substr(0, value.find(':'));
      if (file.extension() == ".py") digests.insert(compute_file_digest(file));
    }
    return compute_text_digest(to_json_line(Json::array({description_, spec_.options, digests})));
  }

 private:
  // Throws if the adapter cannot run the format of `graph`.
  const RuntimeSupport& require_runtime_support(const Graph& graph) const {
    const FormatProperties& format = graph.model_format->properties();
    if (!format.runtime_support) fail("{}: a runtime cannot be given a {} model", graph.source, format.name);
    if (!accepts_format(spec_, format.name)) {
      fail("{}: {} cannot run {} operators; use {}", graph.source, spec_.name, format.name,
           format.runtime_support->adapter_suggestion);
    }
    return *format.runtime_support;
  }

  // The writer persists between runs, so that each weight is written once.
  ModelWriter& get_writer(const ModelFormat& format) {
    std::unique_ptr<ModelWriter>& writer = writers_[&format];
    if (!writer) writer = format.create_writer(directory_.path(), kInlineWeightBytes);
    return *writer;
  }

  CompilationStatus parse_compilation_status(const Json& name) const {
    const auto* status_it = std::ranges::find(kCompilationStatusNames, name.is_string() ? name.get<std::string>() : "");
    if (status_it == kCompilationStatusNames.end())
      throw_adapter_error(
          fmt::format("`explain` gives the status {}; use Done, Removed, Fallback, None or Unknown", name.dump()));
    return static_cast<CompilationStatus>(status_it - kCompilationStatusNames.begin());
  }

  CompilationInfo parse_compilation_info(const Json& explanation) const {
    CompilationInfo compilation_info{.default_status =
                                         parse_compilation_status(explanation.value("otherwise", Json("Unknown")))};
    const Json statuses = explanation.value("status", Json::object());
    for (const auto& [node, name] : statuses.items())
      compilation_info.node_statuses[node] = parse_compilation_status(name);
    if (explanation.contains("optimised")) {
      const fs::path file = explanation["optimised"].get<std::string>();
      compilation_info.optimised_graph = std::make_shared<const Graph>(load_optimised_graph_(file));
      compilation_info.host_copy_count =
          std::ranges::count(compilation_info.optimised_graph->nodes, "MemcpyToHost", &Node::op_type);
    }
    if (explanation.contains("host_copies"))
      compilation_info.host_copy_count = explanation["host_copies"].get<int64_t>();
    return compilation_info;
  }

  void start_subprocess() {
    is_ready_ = false;
    std::vector<std::string> command = {directory_.path() / "serve.py", script_, to_json_line(Json(spec_.options))};
    try {
      if (subprocess_options_.fork_server_directory.empty()) {
        command.insert(command.begin(), spec_.python);
        subprocess_.emplace(command);
      } else {
        subprocess_.emplace(subprocess_options_.fork_server_directory, command);
      }
      subprocess_->set_memory_limit(subprocess_options_.memory_limit);
    } catch (const std::system_error& error) {
      fail("{}: cannot start {}: {}; name a Python with --python", spec_.name, spec_.python, error.code().message());
    }
  }

  // Throws an error for a failure that is not caused by the runtime under test.
  [[noreturn]] void throw_adapter_error(const std::string& reason, const std::string& captured_output = "") const {
    const std::string message = append_captured_output(reason, captured_output);
    const size_t import_error_offset = message.rfind(kMissingModuleMessage);
    if (import_error_offset == std::string::npos) throw AdapterError({spec_.name, reason}, captured_output);
    const std::string_view packages = get_required_packages(spec_);
    const std::string install_hint = packages.empty()
                                         ? "for " + spec_.python
                                         : fmt::format("with `{} -m pip install {} ml_dtypes`", spec_.python, packages);
    fail("{}: {}; install it {}, or name another Python with --python", spec_.name, message.substr(import_error_offset),
         install_hint);
  }

  Json parse_response(const std::string& line) const {
    Json response = Json::parse(line, nullptr, false);
    if (!response.is_object()) throw_adapter_error("something other than tensorblame wrote to descriptor 4");
    if (response.contains("error")) throw_adapter_error(response["error"].get<std::string>());
    return response;
  }

  Subprocess& wait_until_ready() {
    if (is_ready_) return *subprocess_;
    const Subprocess::Response handshake = subprocess_->send_request("", std::max(timeout_, kMinStartupTimeout));
    if (handshake.kind != Subprocess::Response::Kind::line) {
      const std::string reason = handshake.text.empty() ? "it timed out" : handshake.text;
      throw_adapter_error(fmt::format("it did not start: {}", reason), subprocess_->take_captured_output());
    }
    const Json properties = parse_response(handshake.text);
    description_ = properties.at("description").get<std::string>();
    precision_options_ = properties.value("precision_options", decltype(precision_options_)());
    subprocess_->take_captured_output();
    is_ready_ = true;
    return *subprocess_;
  }

  fs::path get_input_path(size_t index) const { return directory_.path() / fmt::format("input-{}", index); }

  Json write_input(size_t index, const std::string& name, const Tensor& tensor, DType type) const {
    FileWriter file(get_input_path(index));
    write_encoded_elements(file, encode_tensor(tensor, type), to_npy_type(type));
    file.close();
    return {{"name", name}, {"dtype", get_dtype_name(type)}, {"shape", tensor.shape()}};
  }

  RuntimeResult run_model_file(const fs::path& file, const Graph& graph, const ModelIoNames& names,
                               std::span<const Tensor> inputs) {
    Json request = {{"model", file.string()}, {"inputs", Json::array()}, {"outputs", names.outputs}};
    if (collect_compilation_info_) request["explain"] = true;
    if (subprocess_options_.launched_programs != nullptr) request["programs"] = true;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const ValueInfo& input = graph.values[graph.inputs.at(index)];
      if (!inputs[index]) fail<Unsupported>("{}: the input \"{}\" is not a tensor", graph.source, input.name);
      request["inputs"].push_back(
          write_input(index, names.inputs[index], inputs[index], input.type.value_or(inputs[index].type())));
    }
    Subprocess& subprocess = wait_until_ready();
    const Subprocess::Response response = subprocess.send_request(to_json_line(request), timeout_);
    for (size_t index = 0; index < inputs.size(); ++index) fs::remove(get_input_path(index));
    const std::string captured_output = subprocess.take_captured_output();
    if (response.kind == Subprocess::Response::Kind::line)
      return parse_run_result(parse_response(response.text), captured_output);
    std::ifstream program_list(directory_.path() / "programs");
    for (std::string path; subprocess_options_.launched_programs != nullptr && std::getline(program_list, path);)
      subprocess_options_.launched_programs->insert(path);
    start_subprocess();
    const bool has_crashed = response.kind == Subprocess::Response::Kind::exited;
    const std::string reason =
        has_crashed ? response.text : fmt::format("no answer within {} s (--timeout)", timeout_.count());
    return {.status = has_crashed ? Status::crashed : Status::timed_out,
            .message = append_captured_output(reason, captured_output),
            .reason = reason,
            .exceeded_memory_limit = response.exceeded_memory_limit,
            .signal_number = response.signal_number};
  }

  RuntimeResult parse_run_result(const Json& response, const std::string& captured_output) const {
    RuntimeResult result{.fallbacks = response.at("fallbacks").get<std::vector<std::string>>(),
                         .notes = response.at("notes").get<std::vector<std::string>>()};
    if (subprocess_options_.launched_programs != nullptr)
      subprocess_options_.launched_programs->merge(response.at("programs").get<std::set<std::string>>());
    if (response.contains("placement")) result.compilation_info = parse_compilation_info(response["placement"]);
    if (response.contains("adapter_error")) {
      result.status = Status::adapter_error;
      result.message = fmt::format("The {} adapter failed, not the runtime: {}", spec_.name,
                                   response["adapter_error"].get<std::string>());
      return result;
    }
    if (response.contains("refused")) {
      result.status = Status::runtime_error;
      result.reason = response["refused"].get<std::string>();
      result.message = append_captured_output(result.reason, captured_output);
      return result;
    }

    for (const Json& tensor_type : response.at("outputs")) {
      const fs::path file = directory_.path() / fmt::format("output-{}", result.outputs.size());
      result.outputs.push_back(tensor_type.is_null() ? Tensor() : load_and_remove_tensor_file(file, tensor_type));
    }
    return result;
  }

  AdapterSpec spec_;
  SubprocessOptions subprocess_options_;
  Seconds timeout_;
  GraphLoader load_optimised_graph_;
  TemporaryDirectory directory_;
  fs::path script_;
  std::map<const ModelFormat*, std::unique_ptr<ModelWriter>> writers_;
  std::map<std::string, fs::path> model_copies_;  // by Graph::source
  std::optional<Subprocess> subprocess_;          // declared after `directory_`, so that it is destroyed first
  bool is_ready_ = false;
  bool collect_compilation_info_ = false;
  std::string description_;
  std::map<std::string, std::string> precision_options_;
};

}  // namespace

std::unique_ptr<Runtime> start_runtime(AdapterSpec spec, Seconds timeout, GraphLoader load_optimised_graph,
                                       SubprocessOptions subprocess_options) {
  return std::make_unique<PythonRuntime>(std::move(spec), timeout, std::move(load_optimised_graph),
                                         std::move(subprocess_options));
}

std::string compute_runtime_digest(AdapterSpec spec, SubprocessOptions subprocess_options) {
  return PythonRuntime(std::move(spec), kMinStartupTimeout, nullptr, std::move(subprocess_options)).compute_digest();
}

}  // namespace tensorblame
