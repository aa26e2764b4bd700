#include "analysis/pipelines/inspect.h"
#include "driver/checkpoint_recorder.h"
#include "driver/commands.h"
#include "driver/format_registry.h"
#include "driver/inputs.h"
#include "driver/model_loading.h"
#include "driver/model_validation.h"
#include "driver/result_writer.h"
#include "support/fail.h"
#include "support/vector_utils.h"

namespace tensorblame::driver {

Output execute_inspect(const CommandOptions& options, const Environment& environment) {
  prepare_command(CommandId::inspect, options);
  if (options.list_operators != options.model_path.empty()) {
    fail("inspect takes either a MODEL or --operators; see `tensorblame inspect --help`");
  }
  if (options.list_operators) {
    return ResultWriter(options, environment, {}).publish_report(list_supported_operators(), PassStatus::passed);
  }
  const bool is_recorded = is_checkpoint(options.model_path);
  if (!is_recorded) reject_recording_options(options);
  const ModelMetadata metadata =
      is_recorded ? ModelMetadata{load_models(options).candidate} : load_model_metadata(options.model_path);
  const ResultWriter writer(options, environment, list_input_paths({&metadata.graph}));
  Inspection inspection = inspect(metadata.graph);
  inspection.notes = describe_invalid_nodes(metadata.graph);
  append(inspection.notes, metadata.notes);
  if (metadata.encodings) {
    inspection.weights.clear();
    inspection.encodings = *metadata.encodings;
  }
  return writer.publish_report(std::move(inspection), PassStatus::passed);
}

}  // namespace tensorblame::driver
