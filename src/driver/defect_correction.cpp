#include "driver/defect_correction.h"

#include <algorithm>
#include <memory>

#include "analysis/mixed_precision/correction_report.h"
#include "driver/format_registry.h"
#include "driver/onnx_output_file.h"
#include "formats/onnx/edit/correct.h"

namespace tensorblame::driver {
namespace {

// One fault can hide another in the same region, which the next round finds.
constexpr int kMaxCorrectionRoundCount = 4;

struct DiffWithCorrections {
  Report report;
  std::vector<Correction> corrections;
};

DiffWithCorrections diff_for_corrections(const LoadedModels& models, const CommandOptions& options,
                                         const ProgressCallback& progress) {
  DiffWithCorrections result;
  CheckOptions check_options = make_check_options(models, options);
  check_options.progress = progress;
  check_options.corrections = &result.corrections;
  check_options.collect_profile = false;
  result.report = analyse_loaded_models(models, options, check_options, nullptr, nullptr);
  if (result.report.verdict != Verdict::defect) result.corrections.clear();
  return result;
}

// Stages the model at `path` with `corrections`, unless none applies, and returns the names of the changed nodes.
std::set<std::string> stage_corrections(const std::string& path, const std::vector<Correction>& corrections,
                                        OnnxOutputFile& output) {
  const Graph model = load_model(path);
  onnx::ModelEditor editor(model.source);
  std::set<std::string> changed_nodes;
  editor.run_translating_parse_errors([&] {
    onnx::GraphEditor graph_editor(editor, editor.get_main_graph());
    changed_nodes = onnx::apply_corrections(graph_editor, model, corrections);
  });
  if (!changed_nodes.empty()) output.stage_model(editor);
  return changed_nodes;
}

bool includes_any_node(const Finding& finding, const std::set<std::string>& nodes) {
  const auto includes_node = [&](const Place& location) {
    return std::ranges::any_of(location.nodes, [&](const std::string& node) { return nodes.contains(node); });
  };
  return includes_node(finding.place) || std::ranges::any_of(finding.repeats, includes_node);
}

}  // namespace

std::optional<FixReport> correct_defects(const LoadedModels& models, const CommandOptions& options,
                                         const Paths& input_paths, const ProgressCallback& progress,
                                         const PrecisionRepair& repair_precision) {
  auto next_output = std::make_unique<OnnxOutputFile>(options.output_path, input_paths);
  std::unique_ptr<OnnxOutputFile> output;
  CommandOptions current_options = options;
  DiffWithCorrections current = diff_for_corrections(models, options, progress);
  CorrectionHistory history{.before = current.report};
  for (; history.round_count < kMaxCorrectionRoundCount && !current.corrections.empty(); ++history.round_count) {
    const std::set<std::string> nodes =
        stage_corrections(current_options.model_path, current.corrections, *next_output);
    if (nodes.empty()) break;
    std::ranges::copy_if(current.report.findings, std::back_inserter(history.findings),
                         [&](const Finding& finding) { return includes_any_node(finding, nodes); });
    output = std::exchange(next_output, std::make_unique<OnnxOutputFile>(options.output_path, input_paths));
    current_options.model_path = output->get_staging_path().string();
    current = diff_for_corrections(load_models(current_options), current_options, progress);
  }
  if (!output && current.report.verdict != Verdict::defect) return std::nullopt;

  FixReport report = make_correction_report(models.candidate, history, current.report);
  const bool is_verified = report.outcome == FixReport::Outcome::repaired;
  if (current.report.verdict == Verdict::precision || (is_verified && options.error_budget))
    return merge_precision_repair(report, repair_precision(load_model(current_options.model_path)));
  if (is_verified) output->commit();
  return report;
}

}  // namespace tensorblame::driver
