#include "driver/reproducer_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "driver/model_formats.h"
#include "driver/saved_inputs.h"
#include "io/tensor_file.h"
#include "report/messages/messages.h"
#include "report/text.h"
#include "support/file_writer.h"

namespace tensorblame::driver {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kReproducerScript = "reproduce.py";

// Skips null tensors, and writes no file if all are null.
void save_non_null_tensors(const fs::path& path, const std::vector<std::string>& names,
                           const std::vector<Tensor>& tensors) {
  std::vector<std::string> saved_names;
  std::vector<Tensor> saved_tensors;
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (!tensors[index]) continue;
    saved_names.push_back(names.at(index));
    saved_tensors.push_back(tensors[index]);
  }
  if (!saved_tensors.empty()) save_tensors(path, saved_names, [&](size_t index) { return saved_tensors[index]; });
}

// In its declared type, an expected value could overflow as the observed value did.
std::vector<Tensor> widen_to_float64(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) {
    if (tensor && is_float(tensor.type())) tensor = tensor.with_type(DType::f64);
  }
  return tensors;
}

std::vector<Tensor> get_inputs_in_declared_types(const Reproducer& reproducer) {
  std::vector<Tensor> inputs = reproducer.inputs;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const std::optional<DType> type = reproducer.model.values[reproducer.model.inputs.at(index)].type;
    if (type) inputs[index] = inputs[index].with_type(*type);
  }
  return inputs;
}

// A line of an indented Markdown code block, in which no character is markup.
std::string format_code_line(std::string_view text) { return fmt::format("    {}\n", escape_unprintable(text)); }

std::string format_node_list(const Graph& model, const std::string& file_name) {
  constexpr size_t kMaxListedNodeCount = 12;
  std::string text =
      fmt::format("`{}` has {} node{}:\n\n", file_name, model.nodes.size(), model.nodes.size() == 1 ? "" : "s");
  for (const Node& node : std::span(model.nodes).first(std::min(model.nodes.size(), kMaxListedNodeCount))) {
    text += format_code_line(fmt::format("{} \"{}\"", node.op_type, node.name));
  }
  if (model.nodes.size() > kMaxListedNodeCount) text += format_code_line("...");
  return text;
}

std::string render_readme(const Reproducer& reproducer, const RuntimeInstance& instance,
                          const std::string& model_file) {
  const std::string_view packages = get_required_packages(instance.adapter);
  std::string text = "# Reproducer\n\n" + format_code_line(render_message(reproducer.title));
  text += "\nRuntime:\n\n" +
          format_code_line(instance.runtime ? instance.runtime->get_description() : instance.adapter.name);
  text += '\n' + format_node_list(reproducer.model, model_file);
  text += "\nTo reproduce the fault, run these commands in this directory:\n\n";
  text += format_code_line(
      fmt::format("pip install numpy ml_dtypes {}", packages.empty() ? " # and the runtime" : packages));
  text += format_code_line(fmt::format("python {}", kReproducerScript));
  return text +
         fmt::format(
             "\nThe script exits with 1 if the fault is present, and with 0 if every output is within rtol {:.3g} "
             "and atol {:.3g}\nof `expected.npz`, which was computed in float64 from `inputs.npz`. {}\n"
             "`adapter.py` loads and runs the model, with the options in `case.json`.\n\n"
             "Written by tensorblame " TENSORBLAME_VERSION ".\n",
             reproducer.tolerance.rtol, reproducer.tolerance.atol,
             reproducer.observed.empty() ? "The runtime returned no outputs."
                                         : "`observed.npz` has the incorrect outputs.");
}

std::string render_case_json(const Reproducer& reproducer, const SerialisedModel& model,
                             const std::vector<Tensor>& inputs, const AdapterSpec& adapter, double timeout_seconds) {
  constexpr double kMinScriptTimeoutSeconds = 5;  // the script's timeout includes the start-up of the runtime
  nlohmann::ordered_json settings = {{"model", model.file_name},
                                     {"options", adapter.options},
                                     {"rtol", reproducer.tolerance.rtol},
                                     {"atol", reproducer.tolerance.atol},
                                     {"timeout", std::max(timeout_seconds, kMinScriptTimeoutSeconds)},
                                     {"input_types", nlohmann::ordered_json::object()},
                                     {"outputs", model.output_names}};
  for (size_t index = 0; index < inputs.size(); ++index) {
    settings["input_types"][model.input_names[index]] = get_dtype_name(inputs[index].type());
  }
  return settings.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

// Returns null if `reproducer` does not depend on a runtime under test.
const RuntimeInstance* find_faulty_runtime(const Reproducer& reproducer, const RuntimePair& runtimes) {
  using Runner = Reproducer::Runner;
  if (reproducer.runner == Runner::runtime && runtimes.candidate.runtime) return &runtimes.candidate;
  if (reproducer.runner == Runner::reference_runtime && runtimes.reference.runtime) return &runtimes.reference;
  return nullptr;
}

}  // namespace

void write_reproducer(const Reproducer& reproducer, const RuntimePair& runtimes, const fs::path& directory) {
  const RuntimeInstance default_runtime{.adapter = {.name = get_default_adapter_name(reproducer)}};
  const RuntimeInstance* faulty_runtime = find_faulty_runtime(reproducer, runtimes);
  const RuntimeInstance& instance = faulty_runtime != nullptr ? *faulty_runtime : default_runtime;

  const SerialisedModel model = serialise_model(reproducer.model, directory);
  const std::vector<Tensor> inputs = get_inputs_in_declared_types(reproducer);
  save_non_null_tensors(directory / "inputs.npz", model.input_names, inputs);
  save_non_null_tensors(directory / "expected.npz", model.output_names, widen_to_float64(reproducer.expected));
  save_non_null_tensors(directory / "observed.npz", model.output_names, reproducer.observed);
  write_file(directory / "case.json",
             render_case_json(reproducer, model, inputs, instance.adapter, runtimes.timeout_seconds));
  write_python_file(kReproducerScript, directory);
  copy_adapter(instance.adapter, directory);
  write_file(directory / "README.md", render_readme(reproducer, instance, model.file_name));
}

ReproducerWriter::ReproducerWriter(const std::string& directory, const RuntimePair& runtimes) : runtimes_(runtimes) {
  if (!directory.empty()) directories_.emplace(directory, kReproducerPrefix);
}

std::optional<Paths> ReproducerWriter::write_for_findings(const Report& report,
                                                          std::span<const NamedSample> samples) const {
  if (!directories_) return std::nullopt;
  // A runtime error has no finding; its reproducer is numbered after the last finding.
  std::map<size_t, const Reproducer*> reproducers_by_number;
  for (const Reproducer& reproducer : reproducers_) {
    const auto match = std::ranges::find_if(report.findings, [&](const Finding& finding) {
      const bool is_same_model = finding.in_reference == (reproducer.runner == Reproducer::Runner::reference_runtime);
      return is_same_model && !finding.place.nodes.empty() && finding.place.nodes.front() == reproducer.node;
    });
    if (match != report.findings.end() || reproducer.observed.empty()) {
      reproducers_by_number.emplace(match - report.findings.begin() + 1, &reproducer);
    }
  }
  Paths scripts;
  for (const auto& [number, reproducer] : reproducers_by_number)
    scripts.push_back(write_subdirectory(*reproducer, number, report, samples));
  return scripts;
}

std::optional<Paths> ReproducerWriter::write_in_order() const {
  if (!directories_) return std::nullopt;
  Paths scripts;
  for (const Reproducer& reproducer : reproducers_)
    scripts.push_back(write_subdirectory(reproducer, scripts.size() + 1));
  return scripts;
}

fs::path ReproducerWriter::write_subdirectory(const Reproducer& reproducer, size_t number, const Report& report,
                                              std::span<const NamedSample> samples) const {
  const auto write_files = [&](const fs::path& directory) {
    write_reproducer(reproducer, runtimes_, directory);
    save_searched_inputs(report, samples, reproducer, directory);
  };
  return directories_->add_directory(number, write_files) / kReproducerScript;
}

}  // namespace tensorblame::driver
