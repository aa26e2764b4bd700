#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "analysis/triage/model_result.h"
#include "suite/job.h"

// Local and distributed execution of jobs. Both call `on_result` once for each task, never concurrently.
namespace tensorblame::suite {

struct Batch {
  std::filesystem::path executable;  // of tensorblame
  const std::vector<Task>& tasks;
  Job job_defaults;  // copied for each job, with `task` replaced
  std::function<void(ModelResult)> on_result;
};

// A `runner_count` of 0 selects one runner for each core, limited by the available memory.
void run_local_batch(const Batch& batch, int runner_count);

// `python` must have Dask's `distributed` package installed.
void run_dask_batch(const Batch& batch, const std::string& scheduler_address, const std::string& python);

}  // namespace tensorblame::suite
