#include "driver/manifest.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "driver/option_parser.h"
#include "driver/suite_task.h"
#include "io/input_file.h"
#include "serialization/json.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

namespace fs = std::filesystem;

const OptionSpec& get_manifest_option(const std::string& key) {
  if (const OptionSpec* option = find_option(CommandId::manifest, key)) return *option;
  std::vector<std::string> keys;
  for (const OptionSpec* option : list_options(CommandId::manifest)) keys.push_back(format_option_key(*option));
  std::ranges::sort(keys);
  fail("unknown option \"{}\"; valid options are {}", key, fmt::join(keys, ", "));
}

std::string resolve_manifest_path(const std::string& value, PathSyntax syntax, const fs::path& base_directory) {
  if (syntax == PathSyntax::none) return value;
  if (syntax == PathSyntax::runtime) return suite::resolve_runtime_path(value, base_directory);
  std::error_code ignored;
  const bool may_have_name = syntax == PathSyntax::named_path && !fs::exists(base_directory / value, ignored);
  const size_t path_start = may_have_name ? value.find('=') + 1 : 0;
  return value.substr(0, path_start) + fs::absolute(base_directory / value.substr(path_start)).string();
}

void set_manifest_option(CommandOptions& options, const std::string& key, const Json& value,
                         const fs::path& base_directory) {
  const OptionSpec& option = get_manifest_option(key);
  if (value.is_null()) return;
  if (option.is_flag()) {
    if (!value.is_boolean()) fail("\"{}\" must be true or false, got {}", key, dump_json_line(value));
    options.*std::get<bool CommandOptions::*>(option.field) = value.get<bool>();
    return;
  }
  std::vector<std::string> texts;
  for (const Json& item : option.is_repeatable() && value.is_array() ? value : Json::array({value})) {
    if (option.is_numeric()) {
      texts.push_back(dump_json_line(item));  // only a JSON number parses as a number
    } else if (item.is_string() && !item.get<std::string>().empty()) {
      texts.push_back(resolve_manifest_path(item.get<std::string>(), option.path_syntax, base_directory));
    } else {
      fail("\"{}\" must be a non-empty string, got {}", key, dump_json_line(value));
    }
  }
  set_option(options, option, texts, fmt::format("\"{}\"", key));
}

CommandOptions apply_manifest_options(CommandOptions options, const Json& object, const fs::path& base_directory) {
  if (!object.is_object()) fail("expected an object, such as {{\"model\": \"a.onnx\"}}");
  for (const auto& item : object.items()) set_manifest_option(options, item.key(), item.value(), base_directory);
  return options;
}

// `task` includes inherited options; `entry` has only the entry's own keys.
void validate_manifest_entry(const suite::Task& task, const Json& entry) {
  if (task.model.empty()) fail(R"(an entry needs a "model", or a "reference" and a "candidate")");
  if (entry.contains("model") && entry.contains("candidate")) fail(R"("model" excludes "candidate")");
  if (entry.contains("trace") && entry.contains("runtime")) fail(R"("trace" excludes "runtime")");
  if (task.reference.empty() && entry.contains("candidate")) fail(R"(a "candidate" needs a "reference")");
  if (!task.reference.empty() && !(task.trace + task.expected).empty())
    fail(R"("reference" excludes "trace" and "expected")");
  if (!task.expected.empty() && (task.trace + task.runtime).empty()) {
    fail(R"("expected" needs a "runtime" or a "trace" to compare with)");
  }
}

suite::Task parse_manifest_entry(const Json& entry, const CommandOptions& defaults, const fs::path& base_directory) {
  suite::Task task =
      to_task(apply_manifest_options(defaults, entry.is_string() ? Json{{"model", entry}} : entry, base_directory));
  validate_manifest_entry(task, entry);
  if (!task.trace.empty()) task.runtime.clear();
  if (task.reference.empty()) task.reference_runtime.clear();
  if (task.name.empty()) {
    fs::path model_path = task.model;
    if (task.model.starts_with(base_directory.native())) model_path = model_path.lexically_proximate(base_directory);
    task.name = model_path.replace_extension();
  }
  return task;
}

// Returns an object that has a "models" array.
Json parse_manifest(std::string_view text) {
  Json manifest = parse_config_json(text);
  if (manifest.is_array()) manifest = {{"models", manifest}};
  if (manifest.contains("command")) fail("this is a report, not a manifest; pass it to --baseline");
  if (!manifest.contains("models") || !manifest["models"].is_array()) fail(R"(a manifest needs a list of "models")");
  if (manifest.contains("schema_version")) validate_schema_version(manifest["schema_version"]);
  manifest.erase("schema_version");
  return manifest;
}

}  // namespace

void add_manifest(const fs::path& path, const suite::Task& defaults, suite::Plan& plan) {
  const TextFile file = open_text_file(path);
  const fs::path base_directory = fs::absolute(path).parent_path();
  std::string error_context;
  try {
    Json manifest = parse_manifest(file.text);
    const Json entries = manifest["models"];
    manifest.erase("models");
    const CommandOptions shared_options = apply_manifest_options(to_options(defaults), manifest, base_directory);
    for (size_t index = 0; index < entries.size(); ++index) {
      error_context = fmt::format("model {}: ", index + 1);
      plan.tasks.push_back(parse_manifest_entry(entries[index], shared_options, base_directory));
    }
  } catch (const Error& error) {
    fail("{}: {}{}", path.string(), error_context, error.what());
  }
}

}  // namespace tensorblame::driver
