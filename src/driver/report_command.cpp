#include "driver/commands.h"
#include "driver/result_writer.h"
#include "io/input_file.h"
#include "support/fail.h"

namespace tensorblame::driver {

Output execute_report(const CommandOptions& options, const Environment& environment) {
  prepare_command(CommandId::report, options);
  const TextFile document = options.report_json ? TextFile{.name = options.report_path, .text = *options.report_json}
                                                : open_text_file(options.report_path);
  const ResultWriter writer(options, environment, options.report_json ? Paths() : Paths{options.report_path});
  try {
    return writer.publish_json(std::string(document.text));
  } catch (const Error& error) {
    fail("{}: {}", document.name, error.what());
  }
}

}  // namespace tensorblame::driver
