#include "driver/onnx_editing.h"

#include <algorithm>

#include "analysis/core/diagnostics.h"
#include "analysis/pipelines/diff.h"
#include "driver/inputs.h"
#include "driver/onnx_output_file.h"
#include "formats/onnx/edit/revise.h"
#include "formats/onnx/edit/rewriter.h"
#include "formats/onnx/edit/type_rules.h"
#include "formats/onnx/format.h"
#include "io/input_file.h"
#include "report/messages/messages.h"
#include "support/fail.h"
#include "support/vector_utils.h"

namespace tensorblame::driver {
namespace {

std::vector<onnx::Rule> load_rewrite_rules(const CommandOptions& options) {
  std::vector<onnx::Rule> rules;
  for (size_t index = 0; index < options.rules.size(); ++index) {
    const std::string source = options.rules.size() == 1 ? "--rule" : fmt::format("--rule number {}", index + 1);
    append(rules, onnx::parse_rules(options.rules[index], source));
  }
  for (const std::string& path : options.rule_paths) append(rules, onnx::parse_rules(open_text_file(path).text, path));
  if (rules.empty()) fail("no rule is specified; use --rule 'PATTERN => REPLACEMENT' or --rules FILE");
  return rules;
}

std::vector<onnx::RejectedAttribute> list_rejected_attributes(const Report& report) {
  std::vector<onnx::RejectedAttribute> attributes;
  for (const Diagnostic& diagnostic : report.diagnostics.unchecked) {
    if (!diagnostics::kUnsupportedAttribute.matches(diagnostic)) continue;
    attributes.push_back({std::get<std::string>(get_field(diagnostic, "op_type")),
                          std::get<std::string>(get_field(diagnostic, "attribute"))});
  }
  return attributes;
}

}  // namespace

bool is_editable(const Graph& model) { return model.model_format == &onnx::get_model_format(); }

FixReport fix_onnx_model(const Graph& model, FixOptions fix_options, const CommandOptions& options,
                         const Paths& input_paths) {
  OnnxOutputFile output(options.output_path, input_paths);
  onnx::ModelEditor editor(model.source);
  FixReport report;
  editor.run_translating_parse_errors([&] {
    onnx::GraphEditor graph_editor(editor, editor.get_main_graph());
    fix_options.rules = onnx::make_writer_type_rules(model, fix_options.low_type, graph_editor);
    fix_options.write_model = [&](const RevisedGraph& revision) {
      onnx::apply_revision(graph_editor, model, revision);
      return output.stage_model(editor);
    };
    report = fix_precision(model, fix_options, render_message);
  });
  if (report.outcome != FixReport::Outcome::infeasible) output.commit();
  return report;
}

RewriteReport rewrite_onnx_model(const Graph& model, const CommandOptions& options, const Paths& input_paths,
                                 const ProgressCallback& progress) try {
  const std::vector<onnx::Rule> rules = load_rewrite_rules(options);
  OnnxOutputFile output(options.output_path, input_paths);
  const DiffOptions diff_options{.inputs = make_input_request(options, model),
                                 .gate = options.gate(),
                                 .progress = progress,
                                 .disable_search = options.disable_search};
  onnx::ModelEditor editor(model.source);
  RewriteReport report{.model = model.source, .rules = onnx::apply_rules(editor, rules)};
  if (std::ranges::all_of(report.rules, [](const AppliedRule& rule) { return rule.matches.empty(); })) return report;
  report.diff = diff(model, output.stage_model(editor), diff_options);
  const std::vector<onnx::RejectedAttribute> rejected_attributes = list_rejected_attributes(*report.diff);
  for (const onnx::Rule& rule : rules) onnx::reject_unknown_attributes(rule.replacement, rejected_attributes);
  report.output_path = options.output_path;
  output.commit();
  return report;
} catch (const onnx::RuleError& error) {
  throw SyntaxError(error.what(), error.position().line, error.position().column);
}

}  // namespace tensorblame::driver
