#include "tensorblame/tensorblame.h"

#include "api/arrays.h"
#include "api/sigpipe_guard.h"
#include "driver/commands.h"
#include "driver/option_parser.h"
#include "report/terminal.h"
#include "serialization/result_json.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

Tensor to_tensor(const Array& array) {
  const DType type = api::parse_element_type(array.dtype);
  const auto byte_count = static_cast<size_t>(get_element_count(array.shape) * get_dtype_info(type).bits / 8);
  if (array.bytes.size() != byte_count) {
    fail("Array::bytes must have {} bytes for {} {}, got {}", byte_count, array.dtype, to_string(array.shape),
         array.bytes.size());
  }
  return api::make_tensor_view(array.bytes.data(), type, array.shape, get_row_major_strides(array.shape));
}

driver::DataSource to_data_source(const std::string& label, const std::map<std::string, Array>& arrays) {
  StoredSample sample;
  for (const auto& [name, array] : arrays) sample.push_back({name, to_tensor(array), label});
  return {.path = label, .samples = {std::move(sample)}};
}

void copy_input_options(const Options& source, driver::InputOptions& target) {
  for (const std::string& path : source.input_files) target.inputs.push_back({.path = path});
  if (!source.inputs.empty()) target.inputs.push_back(to_data_source("<inputs>", source.inputs));
  target.shapes = source.shapes;
  target.seed = source.seed;
}

driver::CommandOptions to_command_options(driver::CommandId command, const std::filesystem::path& model,
                                          const Options& options) {
  driver::CommandOptions result = driver::make_default_options(command);
  result.model_path = model;
  copy_input_options(options, result);
  static_cast<driver::RecordingOptions&>(result) = {.prompt = options.prompt,
                                                    .prompt_path = options.prompt_file,
                                                    .decode_step_count = options.decode_steps,
                                                    .image_path = options.image,
                                                    .audio_path = options.audio,
                                                    .trust_remote_code = options.trust_remote_code,
                                                    .recording_directory = options.save_recording};
  static_cast<driver::RuntimeOptions&>(result) = {.runtime = options.runtime,
                                                  .reference_runtime = options.reference_runtime,
                                                  .python = options.python,
                                                  .timeout_seconds = options.timeout.value_or(result.timeout_seconds),
                                                  .reproducer_directory = options.repro};
  static_cast<driver::SelectionOptions&>(result) = {.tensor_pairs = options.pairs,
                                                    .operator_types = options.at,
                                                    .start_tensors = options.from,
                                                    .end_tensors = options.to,
                                                    .mask_tensor = options.mask,
                                                    .layer_range = options.layers};
  static_cast<driver::OutputOptions&>(result) = {.json_path = options.json,
                                                 .html_path = options.html,
                                                 .markdown_path = options.markdown,
                                                 .junit_path = options.junit};
  static_cast<Gate&>(result) = options.gate;
  result.trace.path = options.trace_file;
  result.precision = options.precision;
  result.disable_search = options.no_search;
  result.saved_inputs_path = options.save_inputs;
  result.accept_list_path = options.accept;
  if (!options.accumulate.empty()) result.accumulator_type = options.accumulate;
  result.thread_count = options.threads;
  result.collect_profile = options.profile;
  return result;
}

}  // namespace

Report diff(const std::filesystem::path& reference, const std::filesystem::path& candidate, const Options& options) {
  driver::CommandOptions command_options = to_command_options(driver::CommandId::diff, candidate, options);
  command_options.reference.path = reference;
  const api::SigpipeGuard sigpipe_guard;
  return driver::execute_diff(command_options).report;
}

Report check(const std::filesystem::path& model, const Options& options) {
  const api::SigpipeGuard sigpipe_guard;
  return driver::execute_check(to_command_options(driver::CommandId::check, model, options)).report;
}

Report check(const std::filesystem::path& model, const std::map<std::string, Array>& trace, const Options& options) {
  if (trace.empty()) fail("`trace` must contain at least one tensor");
  if (!options.trace_file.empty()) fail("`trace` excludes Options::trace_file");
  driver::CommandOptions command_options = to_command_options(driver::CommandId::check, model, options);
  command_options.trace = to_data_source("<trace>", trace);
  const api::SigpipeGuard sigpipe_guard;
  return driver::execute_check(command_options).report;
}

Statistics statistics(const Array& expected, const Array& actual, const Tolerance& tolerance) {
  return api::compute_array_statistics(to_tensor(expected), to_tensor(actual), tolerance);
}

bool passes(const Report& report) { return get_pass_status(report) == PassStatus::passed; }
std::string to_text(const Report& report) { return render_text(report, {}); }
std::string to_json(const Report& report) { return render_json(report); }

}  // namespace tensorblame
