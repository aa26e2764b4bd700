// Fuzzes small text formats: rules, accept lists, manifests, logs, stored reports, suite records and einsum equations.
#include <algorithm>

#include "analysis/triage/baseline.h"
#include "analysis/triage/triage.h"
#include "driver/format_registry.h"
#include "driver/manifest.h"
#include "formats/onnx/edit/rewriter.h"
#include "harness.h"
#include "kernels/einsum.h"
#include "report/accept_list.h"
#include "report/output_format.h"
#include "report/suite_renderers.h"
#include "suite/sources.h"
#include "suite/store.h"

namespace tensorblame::fuzz {
namespace {

void apply_rules(std::string_view text) {
  const std::vector<onnx::Rule> rules = onnx::parse_rules(text, "rules");
  onnx::ModelEditor editor(std::filesystem::path(__FILE__).replace_filename("../../demo/candidate.onnx"));
  onnx::apply_rules(editor, rules);
  editor.save(write_scratch_file("edited.onnx", ""));
}

void apply_accept_list(std::string_view text) {
  Report report{.findings = {{.op_type = "Softmax", .place = {.nodes = {"softmax"}, .scope = "layers.0"}}}};
  apply_accepted_differences(report, parse_accept_list(text));
}

void read_manifest(std::string_view text) {
  suite::Plan plan;
  driver::add_manifest(write_scratch_file("manifest.json", text), {}, plan);
}

void summarise_results(std::vector<ModelResult> results) {
  Triage triage;
  for (ModelResult& result : results) triage.add_result(std::move(result));
  const SuiteReport report = std::move(triage).build_report();
  compare_with_baseline(report, report);
  render_text(report, {}, true);
}

// Parses `text` as a result list, and as each file in the directory of a SHARK run.
void read_log(std::string_view text) {
  static const std::filesystem::path inputs = write_scratch_file("run/model/input.0.bin", "");
  for (const char* name : {"inference_comparison.log", "compile.log", "commands/run.log", "model.onnx"}) {
    write_scratch_file(inputs.parent_path() / name, text);
  }
  suite::Plan plan;
  for (const char* runtime : {"", "iree"})
    suite::scan_directory(get_scratch_directory() / "run", "", {.runtime = runtime}, is_model_path, plan);
  for (const suite::LogEntry& entry : suite::parse_log(text, "log"))
    plan.recorded_results.push_back(make_result_from_log(entry.name, entry.matching));
  summarise_results(std::move(plan.recorded_results));
}

// Renders one output format per input, because each format parses the entire report again.
void parse_and_render_report(std::string_view text) {
  constexpr OutputFormat kOutputFormats[] = {OutputFormat::text, OutputFormat::html, OutputFormat::markdown,
                                             OutputFormat::junit, OutputFormat::csv};
  render_stored_report(text, kOutputFormats[text.size() % std::size(kOutputFormats)]);
}

void read_record(std::string_view text) {
  const ModelResult result = parse_store_record(text).result;
  summarise_results({result, result});
}

void evaluate_einsum(std::string_view equation) {
  const std::vector operands(std::clamp<size_t>(std::ranges::count(equation, ',') + 1, 1, 3),
                             Tensor::scalar(1).broadcast_to({2, 2, 1}));
  read_boundary_elements(einsum(equation, operands, Accumulator{}));
}

}  // namespace

std::map<char, Parser> get_parsers() {
  return {{'r', {Syntax::text, apply_rules}},
          {'a', {Syntax::text, apply_accept_list}},
          {'m', {Syntax::text, read_manifest}},
          {'l', {Syntax::text, read_log}},
          {'j', {Syntax::text, parse_and_render_report}},
          {'s', {Syntax::text, read_record}},
          {'e', {Syntax::bytes, evaluate_einsum}}};
}

}  // namespace tensorblame::fuzz
