#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/triage/model_result.h"
#include "suite/job.h"

// Discovery of the models and results of a suite. See docs/suite.md.
namespace tensorblame::suite {

struct Plan {
  std::vector<Task> tasks;
  std::vector<ModelResult> recorded_results;  // read from logs or a store; nothing is run for them
};

using PathPredicate = bool (*)(const std::filesystem::path&);

// Adds the models under `directory` to `plan`. Each task is a copy of `defaults`, named `prefix` plus its relative
// path.
void scan_directory(const std::filesystem::path& directory, const std::string& prefix, const Task& defaults,
                    PathPredicate is_model_path, Plan& plan);

struct LogEntry {
  std::string name;  // empty if the log does not name the model
  int64_t line_number = 0;
  ElementMatchCounts matching;
};

// Returns every "matching values with (rtol,atol) = ..." entry in `text`. `source` appears in error messages.
std::vector<LogEntry> parse_log(std::string_view text, const std::string& source);

// If `runtime` names an adapter script, makes its path absolute, relative to `base_directory`.
std::string resolve_runtime_path(const std::string& runtime, const std::filesystem::path& base_directory);

}  // namespace tensorblame::suite
