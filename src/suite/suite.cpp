#include "suite/suite.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "analysis/triage/baseline.h"
#include "analysis/triage/diagnostics.h"
#include "analysis/triage/triage.h"
#include "io/input_file.h"
#include "report/messages/result_messages.h"
#include "runtime/adapter.h"
#include "runtime/llama_cpp.h"
#include "serialization/result_json.h"
#include "suite/dispatch.h"
#include "suite/store.h"
#include "support/digest.h"
#include "support/fail.h"
#include "support/number_format.h"

namespace tensorblame::suite {
namespace {

namespace fs = std::filesystem;

// The directory depends on the sources and the runtime names only, so rebuilding a runtime overwrites its results.
fs::path get_default_store_directory(const Config& config) {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  const bool has_cache = cache != nullptr && *cache != '\0';
  if (!has_cache && home == nullptr) fail("neither XDG_CACHE_HOME nor HOME is set; pass a directory to --store");
  const Task& task = config.job_defaults.task;
  std::string key = task.runtime + '\0' + task.reference_runtime + '\0' + task.python;
  for (const std::string& source : config.sources) key += '\0' + fs::weakly_canonical(source).string();
  return (has_cache ? fs::path(cache) : fs::path(home) / ".cache") / "tensorblame" /
         compute_text_digest(key).substr(0, 12);
}

}  // namespace

std::string resolve_runtime_path(const std::string& runtime, const fs::path& base_directory) {
  const std::string name = runtime.substr(0, runtime.find(':'));
  const bool is_script = name != kLlamaCppRuntime && name.find_first_of("./") != std::string::npos;
  return is_script ? fs::absolute(base_directory / runtime).string() : runtime;
}

Suite::Suite(Config config) : config_(std::move(config)) {
  Task& defaults = config_.job_defaults.task;
  for (std::string* runtime : {&defaults.runtime, &defaults.reference_runtime}) {
    if (!runtime->empty()) parse_adapter(*runtime, defaults.python);
    *runtime = resolve_runtime_path(*runtime, fs::current_path());
  }
  if (defaults.python.find('/') != std::string::npos) defaults.python = fs::absolute(defaults.python);
  for (std::string* path : {&defaults.prompt_path, &defaults.image_path, &defaults.audio_path}) {
    if (!path->empty()) *path = fs::absolute(*path);
  }
  for (const std::string& source : config_.sources) add_source(source);
  for (Task& task : plan_.tasks) {
    if (task.reference.empty()) task.reference_runtime.clear();
  }
  validate_unique_names();
  if (config_.baseline_path.empty()) return;
  const TextFile file = open_text_file(config_.baseline_path);
  try {
    baseline_ = parse_suite_report(file.text);
  } catch (const Error& error) {
    fail("{}: {}; --baseline must be a file written by `suite --json`", config_.baseline_path, error.what());
  }
}

void Suite::add_source(const std::string& source) {
  const size_t previous_count = plan_.tasks.size() + plan_.recorded_results.size();
  const Task& defaults = config_.job_defaults.task;
  const fs::path path = source;
  std::error_code ignored;
  if (source != "-" && !fs::exists(path, ignored)) fail("{}: no such file or directory", source);
  if (is_store(path)) {
    read_store(path, [&](ModelResult result) { plan_.recorded_results.push_back(std::move(result)); });
  } else if (config_.is_model_path(path)) {
    Task& task = plan_.tasks.emplace_back(defaults);
    task.name = fs::path(path.has_filename() ? path : path.parent_path()).replace_extension();
    task.model = fs::absolute(path);
  } else if (fs::is_directory(path, ignored)) {
    scan_directory(path, config_.sources.size() == 1 ? "" : fs::canonical(path).filename().string() + '/', defaults,
                   config_.is_model_path, plan_);
  } else if (absl::EqualsIgnoreCase(path.extension().native(), ".json")) {
    config_.add_manifest(path, defaults, plan_);
  } else {
    return add_log(source);
  }
  if (plan_.tasks.size() + plan_.recorded_results.size() == previous_count)
    fail("{}: contains no model and no stored result", source);
}

void Suite::add_log(const std::string& source) {
  const TextFile log = open_text_file(source);
  const std::vector<LogEntry> entries = parse_log(log.text, log.name);
  if (entries.empty()) {
    fail(
        "{}: contains no line `matching values with (rtol,atol) = ...`; pass a log, a directory of models or a .json "
        "manifest",
        source);
  }
  std::multimap<std::string, ElementMatchCounts> seen_results;
  for (const ModelResult& result : plan_.recorded_results)
    seen_results.emplace(result.name, result.match_counts.value_or(ElementMatchCounts()));
  const fs::path path = fs::absolute(source);
  const std::string default_name = path.stem() == "inference_comparison" ? path.parent_path().filename() : path.stem();
  for (const LogEntry& log_entry : entries) {
    const std::string name = !log_entry.name.empty() ? log_entry.name
                             : entries.size() == 1   ? default_name
                                                     : fmt::format("{}:{}", default_name, log_entry.line_number);
    // A duplicated line is skipped. Different results for one model are all kept, with numbered names.
    const auto [first, last] = seen_results.equal_range(name);
    const auto is_repeated = [&](const auto& entry) {
      return entry.second.matching_count == log_entry.matching.matching_count &&
             entry.second.total_count == log_entry.matching.total_count;
    };
    if (std::any_of(first, last, is_repeated)) continue;
    plan_.recorded_results.push_back(make_result_from_log(
        first == last ? name : fmt::format("{} ({})", name, std::distance(first, last) + 1), log_entry.matching));
    seen_results.emplace(name, log_entry.matching);
  }
}

void Suite::validate_unique_names() const {
  std::set<std::string_view> names;
  const auto add_name = [&](const std::string& name) {
    if (!names.insert(name).second)
      fail(R"(two models are named "{}"; rename one, or give each a "name" in a manifest)", name);
  };
  for (const Task& task : plan_.tasks) add_name(task.name);
  for (const ModelResult& result : plan_.recorded_results) add_name(result.name);
}

std::vector<fs::path> Suite::list_input_paths() const {
  std::set<std::string> files(config_.sources.begin(), config_.sources.end());
  files.insert(config_.baseline_path);
  for (const Task& task : plan_.tasks) {
    files.insert({task.model, task.reference, task.trace, task.expected, task.prompt_path, task.image_path,
                  task.audio_path, task.runtime.substr(0, task.runtime.find(':'))});
    files.insert(task.inputs.begin(), task.inputs.end());
  }
  return {files.begin(), files.end()};
}

SuiteReport Suite::run_tasks(const ProgressCallback& progress) && {
  Triage triage;
  for (ModelResult& result : std::exchange(plan_.recorded_results, {})) {
    if (!result.is_cached) render_messages(result);  // a stored result is already rendered
    triage.add_result(std::move(result));
  }
  int64_t completed_count = 0;
  int64_t cached_count = 0;
  const auto on_result = [&](ModelResult result) {
    cached_count += result.is_cached ? 1 : 0;
    triage.add_result(std::move(result));
    const double fraction = static_cast<double>(++completed_count) / static_cast<double>(plan_.tasks.size());
    if (progress)
      progress(fmt::format("{} of {}", format_integer(completed_count), format_count(std::ssize(plan_.tasks), "model")),
               fraction);
  };
  Job& job = config_.job_defaults;
  if (!plan_.tasks.empty()) {
    job.store_directory = fs::absolute(job.store_directory.empty() ? get_default_store_directory(config_)
                                                                   : fs::path(job.store_directory));
    create_store(job.store_directory);
    job.run_id = begin_run(job.store_directory, config_.resume_interrupted_run);
    const Batch batch{config_.executable, plan_.tasks, job, on_result};
    if (config_.scheduler_address.empty()) {
      run_local_batch(batch, config_.runner_count);
    } else {
      run_dask_batch(batch, config_.scheduler_address,
                     job.task.python.empty() ? find_default_python() : job.task.python);
    }
    end_run(job.store_directory);
  }
  plan_ = {};
  SuiteReport report = std::move(triage).build_report();
  if (cached_count > 0)
    report.diagnostics.notes.push_back(diagnostics::kCachedResults(job.store_directory, cached_count));
  render_messages(report);  // the comparison with the baseline quotes the group titles
  report.baseline_path = config_.baseline_path;
  if (!report.baseline_path.empty()) report.changes = compare_with_baseline(baseline_, report);
  return report;
}

}  // namespace tensorblame::suite
