#include "driver/commands.h"
#include "driver/format_registry.h"
#include "driver/inputs.h"
#include "driver/onnx_editing.h"
#include "driver/pass_status.h"
#include "driver/result_writer.h"
#include "support/fail.h"

namespace tensorblame::driver {

Result<RewriteReport> execute_rewrite(const CommandOptions& options, const Environment& environment) {
  prepare_command(CommandId::rewrite, options);
  const Graph model = load_model(options.model_path);
  if (!is_editable(model)) fail("{}: only an ONNX model can be rewritten", options.model_path);
  Paths input_paths = list_input_paths({&model}, options.inputs);
  input_paths.insert(input_paths.end(), options.rule_paths.begin(), options.rule_paths.end());
  const ResultWriter writer(options, environment, input_paths);

  RewriteReport report = rewrite_onnx_model(model, options, input_paths, environment.on_progress);
  const PassStatus status = get_pass_status(report);
  return writer.publish_report(std::move(report), status);
}

}  // namespace tensorblame::driver
