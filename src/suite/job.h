#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorblame/report.h"

namespace tensorblame::suite {

// The analysis of one model: everything that its result depends on, except file contents. Paths are absolute.
struct Task {
  std::string name;
  std::string model;
  std::string reference;                  // empty unless the task is a `diff`
  std::vector<std::string> inputs;        // in the syntax of --inputs
  std::vector<std::string> shapes;        // in the syntax of --shape
  std::vector<std::string> input_shapes;  // "1x3x224x224", by input index; empty where unknown
  uint64_t seed = 0;
  bool disable_search = false;
  std::string prompt;
  std::string prompt_path;
  std::optional<uint64_t> decode_step_count;
  std::string image_path;
  std::string audio_path;
  bool trust_remote_code = false;
  std::string runtime;
  std::string reference_runtime;
  std::string python;
  std::string trace;     // stored outputs to verify instead of running a runtime
  std::string expected;  // stored expected outputs
  Gate gate;
  Tolerance tolerance;  // for counting matching elements if `gate` has no tolerance
};

struct Limits {
  double run_timeout = 0;    // seconds for each run of a runtime
  double model_timeout = 0;  // seconds for the whole job
  int64_t memory_bytes = 0;  // for the runtime, and separately for the analysis; 0 is half of the machine's memory
};

// A task with its execution settings, which can be sent to another machine.
struct Job {
  Task task;
  Limits limits;
  std::string store_directory;
  std::string run_id;             // see `begin_run` in suite/store.h
  bool reuse_other_runs = false;  // also accepts a stored result with a different `run_id`
  bool use_fork_server = true;
  // Set by the runner that executes the job.
  int thread_count = 1;
  std::string scratch_directory;
  std::map<std::string, std::string> fork_server_directories;  // by runtime
};

// One line of JSON each, without the line ending.
std::string to_json_line(const Task& task);
std::string to_json_line(const Job& job);
// Throws Error if `line` was written by another version of tensorblame.
Job parse_job(std::string_view line);

}  // namespace tensorblame::suite
