#include "suite/job.h"

#include <nlohmann/json.hpp>

#include "serialization/result_types.h"
#include "support/fail.h"

namespace tensorblame::suite {
namespace {

// Calls `visit(key, field)` for each field that needs no conversion. The writer and the reader share this list.
void visit_task_fields(auto& task, const auto& visit) {
  visit("name", task.name);
  visit("model", task.model);
  visit("reference", task.reference);
  visit("inputs", task.inputs);
  visit("shapes", task.shapes);
  visit("input_shapes", task.input_shapes);
  visit("seed", task.seed);
  visit("no_search", task.disable_search);
  visit("prompt", task.prompt);
  visit("prompt_file", task.prompt_path);
  visit("image", task.image_path);
  visit("audio", task.audio_path);
  visit("trust_remote_code", task.trust_remote_code);
  visit("runtime", task.runtime);
  visit("reference_runtime", task.reference_runtime);
  visit("python", task.python);
  visit("trace", task.trace);
  visit("expected", task.expected);
}

void visit_job_fields(auto& job, const auto& visit) {
  visit("timeout", job.limits.run_timeout);
  visit("model_timeout", job.limits.model_timeout);
  visit("memory", job.limits.memory_bytes);
  visit("store", job.store_directory);
  visit("run_id", job.run_id);
  visit("reuse_other_runs", job.reuse_other_runs);
  visit("forks", job.use_fork_server);
  visit("threads", job.thread_count);
  visit("scratch", job.scratch_directory);
  visit("fork_servers", job.fork_server_directories);
}

Json encode_task(const Task& task) {
  Json json = {{"version", TENSORBLAME_VERSION}};
  write_json(serialization::kGate, task.gate, json["gate"]);
  write_json(serialization::kTolerance, task.tolerance, json["tolerance"]);
  if (task.decode_step_count) json["decode_steps"] = *task.decode_step_count;
  visit_task_fields(task, [&](const char* key, const auto& value) { json[key] = value; });
  return json;
}

}  // namespace

std::string to_json_line(const Task& task) { return dump_json_line(encode_task(task)); }

std::string to_json_line(const Job& job) {
  Json json = encode_task(job.task);
  visit_job_fields(job, [&](const char* key, const auto& value) { json[key] = value; });
  return dump_json_line(json);
}

Job parse_job(std::string_view line) {
  const Json json = Json::parse(line);
  if (const auto version = json.at("version").get<std::string>(); version != TENSORBLAME_VERSION) {
    fail("a worker has tensorblame " TENSORBLAME_VERSION ", but the suite uses {}; install one version on all machines",
         version);
  }
  Job job;
  const auto read_field = [&](const char* key, auto& value) { json.at(key).get_to(value); };
  visit_task_fields(job.task, read_field);
  visit_job_fields(job, read_field);
  if (json.contains("decode_steps")) job.task.decode_step_count = json.at("decode_steps").get<uint64_t>();
  job.task.gate = read_json(serialization::kGate, json.at("gate"));
  job.task.tolerance = read_json(serialization::kTolerance, json.at("tolerance"));
  return job;
}

}  // namespace tensorblame::suite
