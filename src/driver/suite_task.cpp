#include "driver/suite_task.h"

#include "driver/option_parser.h"

namespace tensorblame::driver {

suite::Task to_task(const CommandOptions& options) {
  suite::Task task{.name = options.task_name,
                   .model = options.model_path,
                   .reference = options.reference.path,
                   .shapes = options.shapes,
                   .seed = options.seed,
                   .disable_search = options.disable_search,
                   .prompt = options.prompt,
                   .prompt_path = options.prompt_path,
                   .decode_step_count = options.decode_step_count,
                   .image_path = options.image_path,
                   .audio_path = options.audio_path,
                   .trust_remote_code = options.trust_remote_code,
                   .runtime = options.runtime,
                   .reference_runtime = options.reference_runtime,
                   .python = options.python,
                   .trace = options.trace.path,
                   .expected = options.expected.path,
                   .gate = options.gate()};
  for (const DataSource& input : options.inputs) task.inputs.push_back(input.path);
  return task;
}

CommandOptions to_options(const suite::Task& task) {
  CommandOptions options = make_default_options(task.reference.empty() ? CommandId::check : CommandId::diff);
  options.task_name = task.name;
  options.model_path = task.model;
  options.reference.path = task.reference;
  options.shapes = task.shapes;
  options.seed = task.seed;
  options.disable_search = task.disable_search;
  options.prompt = task.prompt;
  options.prompt_path = task.prompt_path;
  options.decode_step_count = task.decode_step_count;
  options.image_path = task.image_path;
  options.audio_path = task.audio_path;
  options.trust_remote_code = task.trust_remote_code;
  options.runtime = task.runtime;
  options.reference_runtime = task.reference_runtime;
  options.python = task.python;
  options.trace.path = task.trace;
  options.expected.path = task.expected;
  static_cast<Gate&>(options) = task.gate;
  for (const std::string& path : task.inputs) options.inputs.push_back({.path = path});
  return options;
}

}  // namespace tensorblame::driver
