#include "driver/commands.h"

#include <stdexcept>

#include "driver/option_parser.h"
#include "driver/output_paths.h"
#include "kernels/parallel.h"

namespace tensorblame::driver {

Output execute_command(CommandId command, const CommandOptions& options, const Environment& environment) {
  switch (command) {
    case CommandId::diff:
      return execute_diff(options, environment);
    case CommandId::check:
      return execute_check(options, environment);
    case CommandId::compare:
      return execute_compare(options, environment);
    case CommandId::ops:
      return execute_ops(options, environment);
    case CommandId::suite:
      return execute_suite(options, environment);
    case CommandId::run:
      return execute_run(options, environment);
    case CommandId::fix:
      return execute_fix(options, environment);
    case CommandId::rewrite:
      return execute_rewrite(options, environment);
    case CommandId::inspect:
      return execute_inspect(options, environment);
    case CommandId::report:
      return execute_report(options, environment);
    case CommandId::demo:
      return execute_demo(options, environment);
    case CommandId::suite_worker:
      return execute_suite_worker(options, environment);
    case CommandId::suite_job:
      return execute_suite_job();
    case CommandId::manifest:
      break;
  }
  throw std::invalid_argument("execute_command: `command` is not executable");
}

void prepare_command(CommandId command, const CommandOptions& options) {
  validate_options(command, options);
  validate_distinct_outputs(options);
  set_thread_count(static_cast<int>(options.thread_count));
}

}  // namespace tensorblame::driver
