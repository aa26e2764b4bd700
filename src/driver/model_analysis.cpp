#include "driver/model_analysis.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "analysis/core/verdict.h"
#include "analysis/mixed_precision/conversion_simulation.h"
#include "analysis/pipelines/input_layouts.h"
#include "analysis/pipelines/layer_selection.h"
#include "driver/fixed_inputs.h"
#include "driver/gate_names.h"
#include "driver/generation_analysis.h"
#include "driver/gguf_recorder.h"
#include "driver/inputs.h"
#include "driver/model_alignment.h"
#include "driver/model_formats.h"
#include "driver/model_interpretations.h"
#include "driver/model_validation.h"
#include "driver/option_parser.h"
#include "driver/trace_loader.h"
#include "executor/revision.h"
#include "formats/model_format.h"
#include "support/fail.h"
#include "support/vector_utils.h"

namespace tensorblame::driver {
namespace {

LayerRange parse_layer_range(const std::string& text) {
  const std::vector<std::string> bounds = absl::StrSplit(text, ':');
  const auto parse_bound = [&](size_t index) -> std::optional<int64_t> {
    uint32_t bound = 0;
    if (bounds.size() != 2 || !(bounds[index].empty() || absl::SimpleAtoi(bounds[index], &bound)))
      fail("--layers must have the form A:B, as in 4:8, got \"{}\"", text);
    return bounds[index].empty() ? std::nullopt : std::optional<int64_t>(bound);
  };
  const LayerRange range{parse_bound(0).value_or(0), parse_bound(1)};
  if (range.end && *range.end <= range.first) fail("--layers {} selects no layer, because B is exclusive", text);
  return range;
}

DiffOptions make_diff_options(const SelectionOptions& selection, const CheckOptions& check_options,
                              Runtime* reference_runtime) {
  return {.inputs = check_options.inputs,
          .pairs = selection.tensor_pairs,
          .from = selection.start_tensors,
          .to = selection.end_tensors,
          .at = selection.operator_types,
          .mask = selection.mask_tensor,
          .gate = check_options.gate,
          .progress = check_options.progress,
          .runtime = check_options.runtime,
          .reference_runtime = reference_runtime,
          .reproducers = check_options.reproducers,
          .accumulate_in_fp16 = check_options.accumulate_in_fp16,
          .decompose_operators = decompose_reference,
          .collect_profile = check_options.collect_profile,
          .corrections = check_options.corrections};
}

void add_loading_diagnostics(const ReportDiagnostics& diagnostics, Report& report) {
  append(report.diagnostics.notes, diagnostics.notes);
  append(report.diagnostics.unchecked, diagnostics.unchecked);
  if (!diagnostics.unchecked.empty()) finalise_report(report);
}

Report run_pipeline(const LoadedModels& models, const CommandOptions& options, const CheckOptions& check_options,
                    Runtime* reference_runtime, std::vector<NamedSample>* used_samples) {
  const Graph& model = models.candidate;
  if (models.reference) {
    const auto compare_models = [&](const Graph& reference, const Graph& candidate, const DiffOptions& diff_options) {
      if (options.layer_range.empty()) return diff_with_layout_search(reference, candidate, diff_options);
      return diff_layers(reference, candidate, parse_layer_range(options.layer_range), diff_options);
    };
    DiffOptions unaligned_options = make_diff_options(options, check_options, reference_runtime);
    unaligned_options.disable_search = options.disable_search;
    unaligned_options.used_samples = used_samples;
    return AlignedModels(*models.reference, model, check_options.inputs).run_diff(unaligned_options, compare_models);
  }
  if (!options.precision.empty()) {
    return check_simulated_conversion(model, parse_float_type(options.precision),
                                      model.model_format->get_converter_rules(), check_options);
  }
  Report report = check(model, check_options);
  if (check_options.trace && check_options.trace->is_reference) {
    report.command = Command::diff;
    report.reference = {.path = options.trace.path, .runtime = options.trace.path};
  }
  return report;
}

}  // namespace

CheckOptions make_check_options(const LoadedModels& models, const CommandOptions& options, bool is_trace_reference) {
  CheckOptions check_options{
      .gate = options.gate(),
      .accumulate_in_fp16 = options.is_fp16_accumulation(),
      .collect_profile = options.collect_profile || !options.json_path.empty() || !options.html_path.empty()};
  if (options.trace.empty()) {
    check_options.inputs = make_input_request(options, models.input_model());
  } else {
    TraceWithInputs loaded = load_trace(options.trace, is_trace_reference, models.input_model(), options);
    check_options.inputs = std::move(loaded.inputs);
    check_options.trace = std::move(loaded.trace);
  }
  remove_unrolled_tokens(models, check_options.inputs);
  if (models.gguf_recorder && models.gguf_recorder->is_checked())
    check_options.trace = models.gguf_recorder->get_trace();
  bind_fixed_inputs({models.reference_or_null(), &models.candidate}, check_options.inputs);
  return check_options;
}

Report analyse_loaded_models(const LoadedModels& models, const CommandOptions& options,
                             const CheckOptions& check_options, Runtime* reference_runtime,
                             std::vector<NamedSample>* used_samples) {
  const auto analyse_with_runtimes = [&](const CheckOptions& stepped_options, Runtime* stepped_reference_runtime) {
    const auto analyse_models = [&](const LoadedModels& interpretation) {
      return run_pipeline(interpretation, options, stepped_options, stepped_reference_runtime, used_samples);
    };
    return analyse_with_validation(models.reference_or_null(), models.candidate, [&] {
      return analyse_interpretations(models, check_options.reproducers, analyse_models);
    });
  };
  Report report = analyse_decode_steps(models, check_options, reference_runtime, analyse_with_runtimes);
  add_loading_diagnostics(models.diagnostics, report);
  report = add_gate_names(std::move(report));
  if (models.gguf_recorder) models.gguf_recorder->complete_report(models.candidate, report);
  return report;
}

}  // namespace tensorblame::driver
