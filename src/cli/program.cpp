#include "cli/program.h"

#include <fmt/format.h>

#include <exception>
#include <filesystem>
#include <new>

#include "cli/command_line.h"
#include "cli/console.h"
#include "driver/commands.h"
#include "platform/process.h"
#include "support/temporary_directory.h"

namespace tensorblame::cli {
namespace {

ExitStatus to_exit_status(PassStatus status) {
  if (status == PassStatus::inconclusive) return ExitStatus::inconclusive;
  return status == PassStatus::passed ? ExitStatus::passed : ExitStatus::failed;
}

void print_reproducer_paths(const std::vector<std::filesystem::path>& scripts) {
  if (scripts.empty()) write_stderr("No finding has a reproducer.\n");
  for (const std::filesystem::path& script : scripts)
    write_stderr(fmt::format("Reproducer: {}\n", escape_unprintable(script.string())));
}

ExitStatus execute_invocation(const Invocation& invocation) {
  ProgressLine progress_line;
  driver::Environment environment{.on_progress =
                                      [&](std::string_view stage, double fraction) {
                                        // A worker's stderr is evidence for the cause of a crash.
                                        if (invocation.command != driver::CommandId::suite_worker)
                                          progress_line.update(stage, fraction);
                                      },
                                  .on_text =
                                      [&](std::string_view text) {
                                        progress_line.clear();
                                        write_stdout(text);
                                      },
                                  .text_style = detect_stdout_style()};
  if (invocation.command == driver::CommandId::suite || invocation.command == driver::CommandId::suite_worker) {
    environment.executable = get_executable_path();
  }
  const driver::Output output = driver::execute_command(invocation.command, invocation.options, environment);
  if (output.reproducer_scripts) print_reproducer_paths(*output.reproducer_scripts);
  return to_exit_status(output.status);
}

void print_syntax_error(const driver::SyntaxError& error) {
  print_error(error.what());
  if (!error.line().empty())
    write_stderr(fmt::format("  {}\n  {:>{}}\n", escape_unprintable(error.line()), '^', error.column()));
}

}  // namespace

ExitStatus run_program(int argc, const char* const* argv) {
  try {
    install_interrupt_cleanup();
    const ParsedCommandLine command_line = parse_command_line(argc, argv);
    if (command_line.invocation) return execute_invocation(*command_line.invocation);
    return command_line.is_command_missing ? ExitStatus::bad_input : ExitStatus::passed;
  } catch (const Unsupported& error) {
    print_error(error.what());
    return ExitStatus::inconclusive;
  } catch (const driver::SyntaxError& error) {
    print_syntax_error(error);
  } catch (const std::bad_alloc&) {
    print_error("out of memory; try smaller inputs with --shape");
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return ExitStatus::bad_input;
}

}  // namespace tensorblame::cli
