#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "analysis/core/progress.h"
#include "suite/sources.h"
#include "tensorblame/suite.h"

namespace tensorblame::suite {

struct Config {
  std::vector<std::string> sources;  // directories, models, manifests, logs or stores; "-" is a log on standard input
  // Its `task` has the defaults for every model. An empty `store_directory` selects one in the user's cache.
  Job job_defaults;
  bool resume_interrupted_run = true;
  int runner_count = 0;              // concurrent models; 0 selects a count automatically
  std::string scheduler_address;     // of a Dask cluster; empty runs on this machine
  std::string baseline_path;         // the JSON report of an earlier run
  std::filesystem::path executable;  // of tensorblame, which is started for each model
  PathPredicate is_model_path = nullptr;
  // Reads a .json source. Manifest keys are command options, which the driver declares.
  std::function<void(const std::filesystem::path& path, const Task& defaults, Plan& plan)> add_manifest;
};

// The constructor discovers the models and validates `config`, so that usage errors are reported before any job runs.
class Suite {
 public:
  explicit Suite(Config config);

  // Returns the paths that an output must not overwrite.
  std::vector<std::filesystem::path> list_input_paths() const;
  SuiteReport run_tasks(const ProgressCallback& progress) &&;

 private:
  void add_source(const std::string& source);
  void add_log(const std::string& source);
  void validate_unique_names() const;

  Config config_;
  Plan plan_;
  SuiteReport baseline_;
};

}  // namespace tensorblame::suite
