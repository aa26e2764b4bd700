#include <algorithm>

#include "driver/checkpoint_recorder.h"
#include "driver/commands.h"
#include "driver/format_registry.h"
#include "driver/gguf_recorder.h"
#include "driver/manifest.h"
#include "driver/pass_status.h"
#include "driver/result_writer.h"
#include "driver/suite_task.h"
#include "formats/aten/recording.h"
#include "formats/ggml/recording.h"
#include "suite/runner.h"
#include "suite/suite.h"
#include "support/fail.h"

namespace tensorblame::driver {
namespace {

namespace fs = std::filesystem;

// A repository that also has exports of its checkpoint is scanned for those.
bool is_suite_model_path(const fs::path& path) {
  if (is_model_path(path)) return !is_later_gguf_part(path);
  if (aten::is_recording(path) || ggml::is_recording(path)) return true;
  if (!is_checkpoint(path)) return false;
  std::error_code ignored;
  return std::none_of(fs::recursive_directory_iterator(path, ignored), fs::recursive_directory_iterator(),
                      [](const fs::directory_entry& entry) { return is_model_path(entry.path()); });
}

suite::Config make_suite_config(const CommandOptions& options, const Environment& environment) {
  constexpr double kBytesPerGib = 1 << 30;
  if (environment.executable.empty()) fail("a suite runs each model in the tensorblame executable; add it to PATH");
  return {.sources = options.sources,
          .job_defaults = {.task = to_task(options),
                           .limits = {.run_timeout = options.timeout_seconds,
                                      .model_timeout = options.model_timeout_seconds,
                                      .memory_bytes =
                                          static_cast<int64_t>(options.memory_limit_gib.value_or(0) * kBytesPerGib)},
                           .store_directory = options.store_directory,
                           .reuse_other_runs = options.reuse,
                           .use_fork_server = !options.disable_fork},
          .resume_interrupted_run = !options.rerun,
          .runner_count = static_cast<int>(options.job_count),
          .scheduler_address = options.scheduler_address,
          .baseline_path = options.baseline_path,
          .executable = environment.executable,
          .is_model_path = is_suite_model_path,
          .add_manifest = add_manifest};
}

void copy_group_reproducers(SuiteReport& report, const NumberedDirectories& directories) {
  for (size_t index = 0; index < report.groups.size(); ++index) {
    std::string& reproducer = report.groups[index].reproducer_directory;
    if (reproducer.empty()) continue;
    reproducer = directories.add_directory(index + 1, [&](const fs::path& directory) {
      fs::copy(reproducer, directory, fs::copy_options::recursive | fs::copy_options::skip_symlinks);
    });
  }
}

PassStatus get_suite_status(const SuiteReport& report, bool only_regressions) {
  if (!only_regressions) return get_pass_status(report);
  const bool has_regression = std::ranges::count(report.changes, SuiteChange::Kind::regression, &SuiteChange::kind) > 0;
  return has_regression ? PassStatus::failed : PassStatus::passed;
}

}  // namespace

Result<SuiteReport> execute_suite(const CommandOptions& options, const Environment& environment) {
  prepare_command(CommandId::suite, options);
  suite::Suite suite(make_suite_config(options, environment));
  const ResultWriter writer(options, environment, suite.list_input_paths());
  std::optional<NumberedDirectories> reproducer_directories;
  if (!options.reproducer_directory.empty()) reproducer_directories.emplace(options.reproducer_directory, "group-");

  SuiteReport report = std::move(suite).run_tasks(environment.on_progress);
  if (reproducer_directories) copy_group_reproducers(report, *reproducer_directories);
  const PassStatus status = get_suite_status(report, options.only_regressions);
  return writer.publish_report(std::move(report), status);
}

Output execute_suite_worker(const CommandOptions& options, const Environment& environment) {
  prepare_command(CommandId::suite_worker, options);
  suite::serve_worker(environment.executable, static_cast<int>(options.job_count));
  return {};
}

}  // namespace tensorblame::driver
