#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "analysis/operator_tests/ops.h"
#include "driver/commands.h"
#include "driver/fixed_inputs.h"
#include "driver/format_registry.h"
#include "driver/gguf_recorder.h"
#include "driver/inputs.h"
#include "driver/model_formats.h"
#include "driver/model_loading.h"
#include "driver/model_validation.h"
#include "driver/option_parser.h"
#include "driver/pass_status.h"
#include "driver/reproducer_writer.h"
#include "driver/result_writer.h"
#include "formats/model_format.h"
#include "support/fail.h"
#include "support/vector_utils.h"

namespace tensorblame::driver {
namespace {

// Moves the torch adapter's `dtype=` option to `options.dtype`. The adapter would otherwise convert the operands after
// the expected results have been computed.
void extract_adapter_dtype(CommandOptions& options) {
  constexpr std::string_view kAdapterPrefix = "torch:";
  constexpr std::string_view kDtypePrefix = "dtype=";
  if (!options.runtime.starts_with(kAdapterPrefix)) return;
  std::vector<std::string> adapter_options = absl::StrSplit(options.runtime.substr(kAdapterPrefix.size()), ',');
  std::erase_if(adapter_options, [&](const std::string& option) {
    if (!option.starts_with(kDtypePrefix)) return false;
    if (!options.dtype.empty()) fail("the type is specified twice; remove dtype= from --runtime and use --dtype");
    options.dtype = option.substr(kDtypePrefix.size());
    return true;
  });
  options.runtime = std::string(kAdapterPrefix) + absl::StrJoin(adapter_options, ",");
}

OpsReport test_table_operators(const CommandOptions& options, OpsOptions ops_options) {
  if (!options.inputs.empty() || !options.shapes.empty()) {
    fail("{}: the operands of a table are generated, so --inputs and --shape need a model", options.model_path);
  }
  reject_recording_options(options);
  ops_options.inputs.seed = options.seed;
  const OperatorTable table = load_operator_table(options.model_path, ops_options.type);
  ops_options.type = table.float_type;
  return run_operator_tests(table.rows, {.path = options.model_path, .format = "a table of variations"},
                            table.missing_row_messages, ops_options);
}

OpsReport test_model_operators(const Graph& model, const CommandOptions& options, OpsOptions ops_options) {
  if (ops_options.type && !is_float_type_configurable(model)) {
    fail("{}: --dtype needs a table or a PyTorch model; convert this model to {} first", options.model_path,
         options.dtype);
  }
  ops_options.inputs = make_input_request(options, model);
  bind_fixed_inputs({&model}, ops_options.inputs);
  ops_options.random_inputs = options.random_operands;
  const auto format_arguments = [&](const OperatorTestCase& test_case, DType default_dtype) {
    return model.model_format->format_signature(test_case, default_dtype);
  };
  return run_operator_tests(model, format_arguments, ops_options);
}

}  // namespace

Result<OpsReport> execute_ops(CommandOptions options, const Environment& environment) {
  extract_adapter_dtype(options);
  if (is_gguf_model(options.model_path)) {
    fail("{}: ops runs each operator alone, and llama.cpp runs only whole models; use check, which verifies every node",
         options.model_path);
  }
  prepare_command(CommandId::ops, options);
  const RuntimePair runtimes = start_runtimes(options);
  ReproducerWriter reproducer_writer(options.reproducer_directory, runtimes);
  const std::optional<Graph> model =
      is_operator_table(options.model_path) ? std::nullopt : std::optional(load_models(options).candidate);
  if (model) require_valid_model(*model);
  Paths input_paths = model ? list_input_paths({&*model}, options) : Paths{options.model_path};
  append(input_paths, runtimes.list_script_paths());
  const ResultWriter writer(options, environment, input_paths);

  const OpsOptions ops_options{
      .type = options.dtype.empty() ? std::nullopt : std::optional(parse_float_type(options.dtype)),
      .runtime = runtimes.candidate.runtime.get(),
      .progress = environment.on_progress,
      .reproducers = reproducer_writer.reproducers()};
  OpsReport report =
      model ? test_model_operators(*model, options, ops_options) : test_table_operators(options, ops_options);

  const PassStatus status = get_pass_status(report);
  Result<OpsReport> result = writer.publish_report(std::move(report), status);
  result.reproducer_scripts = reproducer_writer.write_in_order();
  return result;
}

}  // namespace tensorblame::driver
