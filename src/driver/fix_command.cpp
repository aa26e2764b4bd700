#include <filesystem>

#include "analysis/mixed_precision/fix.h"
#include "driver/commands.h"
#include "driver/defect_correction.h"
#include "driver/fixed_inputs.h"
#include "driver/gguf_fix.h"
#include "driver/inputs.h"
#include "driver/model_formats.h"
#include "driver/model_loading.h"
#include "driver/model_validation.h"
#include "driver/onnx_editing.h"
#include "driver/option_parser.h"
#include "driver/pass_status.h"
#include "driver/quantiser_recipe.h"
#include "driver/result_writer.h"
#include "formats/model_format.h"
#include "report/messages/messages.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

// For a format that cannot be edited, the output is a Python module that lists the high-precision nodes.
FixReport fix_with_node_list(const Graph& model, FixOptions fix_options, const CommandOptions& options,
                             const Paths& input_paths) {
  if (std::filesystem::path(options.output_path).extension() != ".py") {
    fail("cannot write {}: for this format, fix writes a Python module that lists the nodes; end the name in .py",
         options.output_path);
  }
  const OutputFile output(options.output_path, input_paths);
  fix_options.rules = model.model_format->get_converter_rules();
  FixReport report = fix_precision(model, fix_options, render_message);
  if (report.outcome != FixReport::Outcome::infeasible) output.write(render_node_list_module(report, model));
  return report;
}

CommandOptions make_fix_loading_options(CommandOptions options) {
  options.reference.path = options.original_model_path;
  if (options.original_model_path.empty() && options.precision.empty()) options.precision = "fp16";
  return options;
}

DType select_low_precision_type(const Graph& model, const MixedPrecisionOptions& options) {
  if (!options.original_model_path.empty()) return find_low_precision_type(model);
  return options.precision.empty() ? DType::f16 : parse_float_type(options.precision);
}

}  // namespace

Result<FixReport> execute_fix(const CommandOptions& options, const Environment& environment) {
  prepare_command(CommandId::fix, options);
  const CommandOptions loading_options = make_fix_loading_options(options);
  const LoadedModels models = load_models(loading_options);
  const Graph& model = models.candidate;
  const std::optional<Graph>& original = models.reference;
  require_valid_model(model);
  if (original) require_valid_model(*original);
  FixOptions fix_options{.reference = original ? &*original : nullptr,
                         .low_type = select_low_precision_type(model, options),
                         .budget = options.error_budget,
                         .headroom = options.headroom,
                         .augments_images = !options.disable_augmentation,
                         .progress = environment.on_progress};
  validate_float_type(model, fix_options.low_type);
  const Paths input_paths = list_input_paths({fix_options.reference, &model}, options);
  const ResultWriter writer(options, environment, input_paths);
  fix_options.inputs = make_input_request(options, original ? *original : model);
  bind_fixed_inputs({fix_options.reference, &model}, fix_options.inputs);

  const auto fix_and_write = models.gguf_recorder          ? fix_gguf_model
                             : is_editable(model)          ? fix_onnx_model
                             : has_quantiser_recipe(model) ? fix_with_quantiser_recipe
                                                           : fix_with_node_list;
  const bool is_unrolled = !models.candidate_calls.empty();
  const auto repair_precision = [&](const Graph& graph) {
    if (is_unrolled) {
      fail(
          "{}: `fix` cannot change the precision of a decoder that is unrolled for a prompt; pass one step with "
          "--inputs",
          model.source);
    }
    return fix_and_write(graph, fix_options, options, input_paths);
  };
  // A directory may hold several decoders.
  const bool is_correctable =
      original && is_editable(model) && (!is_unrolled || std::filesystem::is_regular_file(options.model_path));
  std::optional<FixReport> corrected_report =
      is_correctable ? correct_defects(models, loading_options, input_paths, environment.on_progress, repair_precision)
                     : std::nullopt;
  FixReport report = corrected_report ? *std::move(corrected_report) : repair_precision(model);
  const PassStatus status = get_pass_status(report);
  if (status == PassStatus::passed) report.output_path = options.output_path;
  return writer.publish_report(std::move(report), status);
}

}  // namespace tensorblame::driver
