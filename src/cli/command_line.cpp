// The only file that includes CLI11, which is slow to compile.
#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <map>

#include "cli/console.h"
#include "cli/help.h"
#include "driver/option_parser.h"
#include "support/fail.h"
#include "support/suggest.h"

namespace tensorblame::cli {
namespace {

using driver::OptionSpec;

std::string format_option_help(const OptionSpec& spec) {
  return spec.default_value.empty() ? std::string(spec.help)
                                    : fmt::format("{} (default {})", spec.help, spec.default_value);
}

// CLI11 only collects the raw strings. Its own conversions would split values at commas and brackets, wrap negative
// numbers and accept NaN.
CLI::Option* add_value_option(CLI::App& parser, const OptionSpec& spec, driver::CommandOptions& options) {
  const std::string name = driver::format_option_name(spec);
  const auto store_values = [&spec, &options](const CLI::results_t& values) {
    driver::set_option(options, spec, values, driver::format_option_name(spec));
    return true;
  };
  const std::string names = spec.short_name == '\0' ? name : fmt::format("-{},{}", spec.short_name, name);
  CLI::Option* option = parser.add_option(names, store_values, format_option_help(spec));
  option->type_name(std::string(spec.placeholder));
  if (spec.is_repeatable()) option->take_all();
  if (spec.is_repeatable() && spec.is_positional) option->expected(1, -1)->allow_extra_args();
  return option;
}

void register_option(CLI::App& parser, const OptionSpec& spec, driver::CommandOptions& options) {
  const auto store_flag = [&spec, &options] { driver::set_flag(options, spec); };
  CLI::Option* option =
      spec.is_flag() ? parser.add_flag_callback(driver::format_option_name(spec), store_flag, std::string(spec.help))
                     : add_value_option(parser, spec, options);
  if (spec.presence != driver::Presence::optional) option->required();
  for (const std::string_view name : spec.excluded_options) {
    if (!name.empty()) option->excludes(fmt::format("--{}", name));
  }
  if (!spec.required_option.empty()) option->needs(fmt::format("--{}", spec.required_option));
}

// The parsers keep references to the options in this map.
using InvocationMap = std::map<const CLI::App*, Invocation>;

void register_command(CLI::App& app, const CommandHelp& help, InvocationMap& invocations) {
  CLI::App* parser = app.add_subcommand(std::string(driver::get_command_name(help.command)), help.summary);
  if (help.is_hidden()) parser->group("");
  parser->footer(help.examples);
  Invocation& invocation = invocations[parser] = {help.command, driver::make_default_options(help.command)};
  for (const OptionSpec* spec : driver::list_options(help.command)) register_option(*parser, *spec, invocation.options);
}

// Returns the long options and the visible subcommands of `parser`.
std::vector<std::string> list_valid_names(CLI::App& parser) {
  std::vector<std::string> names;
  const auto is_visible = [](const CLI::App* command) { return !command->get_group().empty(); };
  for (const CLI::App* command : parser.get_subcommands(is_visible)) names.push_back(command->get_name());
  for (const CLI::Option* option : parser.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  return names;
}

// A mistyped name causes follow-on errors in the remaining arguments, so it is reported instead of `error`.
std::string describe_parse_error(CLI::App& parser, const CLI::ParseError& error) {
  const std::vector<std::string> names = list_valid_names(parser);
  const std::vector<std::string_view> name_views(names.begin(), names.end());
  const bool is_subcommand = parser.get_parent() != nullptr;
  for (const std::string& argument : parser.remaining()) {
    const bool is_option = argument.starts_with('-');
    if ((!is_option && is_subcommand) || argument == "-" || argument == "--") continue;
    const std::string name = is_option ? argument.substr(0, argument.find('=')) : argument;
    return fmt::format("unknown {} \"{}\"{}", is_option ? "option" : "command", name,
                       format_name_suggestion(name, name_views));
  }
  return error.what();
}

CLI::App* get_selected_command(CLI::App& app) {
  const std::vector<CLI::App*> commands = app.get_subcommands();
  return commands.empty() ? nullptr : commands.front();
}

}  // namespace

ParsedCommandLine parse_command_line(int argc, const char* const* argv) {
  CLI::App app("Finds the operator that makes two neural networks disagree.", "tensorblame");
  app.set_version_flag("--version", "tensorblame " TENSORBLAME_VERSION, "Print the version and exit");
  app.require_subcommand(0, 1);
  InvocationMap invocations;
  for (const CommandHelp& help : kCommandHelp) register_command(app, help, invocations);
  app.footer(kProgramExamples);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return {};
  } catch (const CLI::ParseError& error) {
    CLI::App* command = get_selected_command(app);
    fail("{}; see `tensorblame {}--help`", describe_parse_error(command == nullptr ? app : *command, error),
         command == nullptr ? "" : command->get_name() + " ");
  }
  if (const CLI::App* command = get_selected_command(app)) return {std::move(invocations.at(command))};
  write_stderr(app.help());
  return {.is_command_missing = true};
}

}  // namespace tensorblame::cli
