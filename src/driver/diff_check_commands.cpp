#include <utility>

#include "driver/commands.h"
#include "driver/format_registry.h"
#include "driver/gguf_recorder.h"
#include "driver/inputs.h"
#include "driver/model_analysis.h"
#include "driver/model_formats.h"
#include "driver/reproducer_writer.h"
#include "driver/result_writer.h"
#include "driver/runtimes.h"
#include "driver/saved_inputs.h"
#include "driver/unread_files.h"
#include "io/input_file.h"
#include "report/accept_list.h"
#include "support/fail.h"
#include "support/vector_utils.h"

namespace tensorblame::driver {
namespace {

std::vector<AcceptedDifference> load_accept_list(const std::string& path) {
  if (path.empty()) return {};
  const TextFile file = open_text_file(path);
  try {
    return parse_accept_list(file.text);
  } catch (const Error& error) {
    fail("{}: {}", file.name, error.what());
  }
}

Paths list_analysis_input_paths(const LoadedModels& models, const CommandOptions& options,
                                const RuntimePair& runtimes) {
  Paths paths = list_source_paths(options.trace);
  append(paths, list_input_paths({models.reference_or_null(), &models.candidate}, options));
  append(paths, runtimes.list_script_paths());
  paths.emplace_back(options.accept_list_path);
  return paths;
}

Result<Report> execute_analysis(const CommandOptions& options, const Environment& environment,
                                bool is_trace_reference) {
  const RuntimePair runtimes = start_runtimes(options);
  ReproducerWriter reproducer_writer(options.reproducer_directory, runtimes);
  const LoadedModels models = load_models(options);
  const std::vector<AcceptedDifference> accept_list = load_accept_list(options.accept_list_path);
  const Paths input_paths = list_analysis_input_paths(models, options, runtimes);
  const ResultWriter writer(options, environment, input_paths);
  std::optional<OutputFile> saved_inputs;
  if (!options.saved_inputs_path.empty()) saved_inputs.emplace(options.saved_inputs_path, input_paths);

  CheckOptions check_options = make_check_options(models, options, is_trace_reference);
  check_options.runtime = runtimes.candidate.runtime.get();
  check_options.progress = environment.on_progress;
  check_options.reproducers = reproducer_writer.reproducers();
  std::vector<NamedSample> samples;
  Report report = analyse_loaded_models(models, options, check_options, runtimes.reference.runtime.get(), &samples);
  append(report.diagnostics.notes, describe_unread_files(options.trace));
  for (const DataSource& source : options.inputs) append(report.diagnostics.notes, describe_unread_files(source));
  apply_accepted_differences(report, accept_list);

  const PassStatus status = get_pass_status(report);
  Result<Report> result = writer.publish_report(std::move(report), status);
  result.reproducer_scripts = reproducer_writer.write_for_findings(result.report, samples);
  if (saved_inputs) {
    save_decisive_inputs(result.report, samples, saved_inputs->get_staging_path());
    saved_inputs->commit();
  }
  return result;
}

bool has_tensor_selection(const SelectionOptions& options) {
  return !options.tensor_pairs.empty() || !options.operator_types.empty() || !options.start_tensors.empty() ||
         !options.end_tensors.empty() || !options.mask_tensor.empty() || !options.layer_range.empty();
}

// Runs `check` on the candidate, with the reference as a trusted trace.
Result<Report> execute_diff_against_dump(CommandOptions options, const Environment& environment) {
  if (is_tensor_dump(resolve_model_path(options.model_path)))
    fail("REFERENCE and CANDIDATE are both tensor files; use `tensorblame compare`");
  if (has_tensor_selection(options) || !options.runtime.empty() || !options.reference_runtime.empty()) {
    fail(
        "{}: REFERENCE is a tensor dump, but --pair, --at, --from, --to, --layers, --mask and the runtimes need "
        "two models",
        options.reference.path);
  }
  if (!options.saved_inputs_path.empty())
    fail("{}: REFERENCE is a tensor dump, but --save-inputs needs two models", options.reference.path);
  options.trace = std::exchange(options.reference, {});
  return execute_analysis(redirect_gguf_reproducer(options), environment, /*is_trace_reference=*/true);
}

}  // namespace

Result<Report> execute_diff(const CommandOptions& options, const Environment& environment) {
  prepare_command(CommandId::diff, options);
  if (options.reference.is_in_memory() || is_tensor_dump(options.reference.path)) {
    return execute_diff_against_dump(options, environment);
  }
  return execute_analysis(redirect_gguf_reproducer(options), environment, /*is_trace_reference=*/false);
}

Result<Report> execute_check(const CommandOptions& options, const Environment& environment) {
  prepare_command(CommandId::check, options);
  return execute_analysis(redirect_gguf_reproducer(options), environment, /*is_trace_reference=*/false);
}

}  // namespace tensorblame::driver
