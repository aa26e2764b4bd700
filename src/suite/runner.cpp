#include "suite/runner.h"

#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <set>
#include <thread>

#include "analysis/triage/diagnostics.h"
#include "io/tensor_file.h"
#include "kernels/parallel.h"
#include "platform/memory.h"
#include "report/messages/result_messages.h"
#include "runtime/llama_cpp.h"
#include "runtime/python_runtime.h"
#include "runtime/subprocess.h"
#include "support/digest.h"
#include "support/fail.h"
#include "support/temporary_directory.h"

namespace tensorblame::suite {
namespace {

namespace fs = std::filesystem;
using Seconds = std::chrono::duration<double>;

constexpr int kRequestDescriptor = 3;
constexpr int kResponseDescriptor = 4;

std::string format_limits(const Limits& limits) {
  return fmt::format("{} s a run, {} s a model, {} bytes", limits.run_timeout, limits.model_timeout,
                     limits.memory_bytes);
}

// llama.cpp has no adapter: each job starts its own recorder, which lists the libraries of the build.
bool has_adapter(const std::string& runtime) {
  return !runtime.empty() && runtime.substr(0, runtime.find(':')) != kLlamaCppRuntime;
}

// A load error may be fixed outside the digested files, and SIGKILL or SIGTERM may come from another process.
bool is_possibly_transient(const ModelResult& result) {
  return std::ranges::count(result.failures, FailureKind::load_error, &FailureRecord::kind) > 0 || result.was_killed;
}

// Returns the result of a job whose process exited or timed out instead of responding.
ModelResult make_terminated_job_result(const Job& job, const Subprocess::Response& response) {
  const bool is_timeout = response.kind == Subprocess::Response::Kind::timed_out;
  FailureRecord failure{.exceeded_memory_limit = response.exceeded_memory_limit};
  if (is_timeout) {
    failure.kind = FailureKind::timeout;
    failure.diagnostics = {.label = {diagnostics::kLabelWholeAnalysis()},
                           .message = {diagnostics::kAnalysisTimeout(job.limits.model_timeout)}};
  } else {
    failure.diagnostics.message = {diagnostics::kAnalysisCrash(response.text)};
  }
  ModelResult result = make_aborted_result(job.task.name, job.task.model, std::move(failure));
  result.reached_limit = is_timeout || response.exceeded_memory_limit;
  result.was_killed = !result.reached_limit && (response.signal_number == SIGKILL || response.signal_number == SIGTERM);
  render_messages(result);
  return result;
}

std::string compute_tensor_files_digest(const std::string& argument) {
  if (argument.empty()) return "";
  std::error_code ignored;
  const fs::path path = fs::exists(argument, ignored) ? argument : argument.substr(argument.find('=') + 1);
  std::string digests;
  try {
    for (const fs::path& file : list_tensor_files(path)) digests += file.string() + compute_file_digest(file);
  } catch (const Error&) {
    // The job encounters the same error and reports it.
  }
  return digests;
}

// Replaces the random names of temporary directories, so that reports are deterministic.
std::string redact_scratch_paths(std::string text, const std::string& scratch_directory) {
  const std::string prefix = scratch_directory + "/tensorblame-";
  constexpr std::string_view kRandomSuffix = "XXXXXX";
  for (size_t offset = text.find(prefix); offset != std::string::npos; offset = text.find(prefix, offset)) {
    text.replace(offset, prefix.size() + kRandomSuffix.size(), "...");
  }
  return text;
}

// Returns an empty string at end of file. The peer sends one line and then waits for the response, so no buffer is
// kept.
std::string read_line(int descriptor) {
  std::string line;
  for (std::array<char, 4096> block; !line.ends_with('\n');) {
    const ssize_t count = read(descriptor, block.data(), block.size());
    if (count <= 0) return "";
    line.append(block.data(), static_cast<size_t>(count));
  }
  return line;
}

void write_line(int descriptor, std::string line) {
  line += '\n';
  for (std::string_view remaining = line; !remaining.empty();) {
    const ssize_t count = write(descriptor, remaining.data(), remaining.size());
    if (count < 0) return;  // the reader has closed the pipe
    remaining.remove_prefix(static_cast<size_t>(count));
  }
}

void register_hangup_handler(int descriptor, std::function<void()> handler) {
  std::thread([descriptor, handler = std::move(handler)] {
    for (pollfd event{descriptor, 0}; poll(&event, 1, -1) <= 0;) {
    }
    handler();
  }).detach();
}

}  // namespace

std::string DigestCache::get_or_compute(const std::string& key, const std::function<std::string()>& compute) {
  const std::scoped_lock lock(mutex_);
  const auto entry = digests_.find(key);
  return entry != digests_.end() ? entry->second : digests_.emplace(key, compute()).first->second;
}

Runner::Runner(fs::path executable, int runner_count, DigestCache& digests)
    : executable_(std::move(executable)),
      thread_count_(std::max(1, get_thread_count() / runner_count)),
      digests_(digests) {}

ModelResult Runner::run_job(Job job) {
  if (job.limits.memory_bytes == 0) job.limits.memory_bytes = get_total_memory() / 2;
  const StoreEntry entry(job.store_directory, job.task.name);
  const auto start_time = std::chrono::steady_clock::now();
  const std::string digest = compute_job_digest(job);
  if (std::optional<StoreRecord> stored = entry.read_record(); stored &&
                                                               (job.reuse_other_runs || stored->run_id == job.run_id) &&
                                                               is_record_current(*stored, digest, job.limits)) {
    stored->result.is_cached = true;
    return entry.resolve_reproducer_paths(std::move(stored->result));
  }
  entry.clear();
  StoreRecord record = run_in_child(job);
  record.run_id = job.run_id;
  if (!is_possibly_transient(record.result)) record.digest = digest;
  if (record.result.reached_limit) record.limits = format_limits(job.limits);
  for (auto& [path, program_digest] : record.programs) program_digest = get_program_digest(path);
  record.result.elapsed_seconds = Seconds(std::chrono::steady_clock::now() - start_time).count();
  entry.write_record(record);
  return entry.resolve_reproducer_paths(std::move(record.result));
}

std::string Runner::get_fork_server_directory(const Job& job, const std::string& runtime) {
  if (!job.use_fork_server) return "";
  const AdapterSpec adapter = parse_adapter(runtime, job.task.python);
  const std::string key = adapter.python + '\0' + adapter.name + '\0' + adapter.script.string();
  if (const auto entry = fork_servers_.find(key); entry != fork_servers_.end() && !entry->second.is_ready())
    fork_servers_.erase(entry);
  const ForkServer& server = fork_servers_.try_emplace(key, adapter).first->second;
  return server.is_ready() ? server.directory().string() : "";
}

std::string Runner::get_program_digest(const std::string& path) {
  return digests_.get_or_compute(path, [&] { return compute_file_digest(path); });
}

std::string Runner::compute_job_digest(const Job& job) {
  const Task& task = job.task;
  std::string digest_input = to_json_line(task) + get_program_digest(executable_);
  for (const std::string& runtime : {task.runtime, task.reference_runtime}) {
    if (!has_adapter(runtime)) continue;
    digest_input += digests_.get_or_compute(runtime + '\0' + task.python, [&] {
      return compute_runtime_digest(parse_adapter(runtime, task.python),
                                    {.fork_server_directory = get_fork_server_directory(job, runtime)});
    });
  }
  for (const std::string& model : {task.model, task.reference})
    digest_input += model.empty() ? "" : compute_file_digest(model);
  std::set<std::string> data_paths(task.inputs.begin(), task.inputs.end());  // often all the same directory
  data_paths.insert({task.trace, task.expected, task.prompt_path, task.image_path, task.audio_path});
  for (const std::string& path : data_paths) digest_input += compute_tensor_files_digest(path);
  return compute_text_digest(digest_input);
}

bool Runner::is_record_current(const StoreRecord& record, const std::string& digest, const Limits& limits) {
  return record.digest == digest && (record.limits.empty() || record.limits == format_limits(limits)) &&
         std::ranges::all_of(record.weight_files,
                             [](const auto& file) { return compute_file_digest(file.first) == file.second; }) &&
         std::ranges::all_of(record.programs,
                             [&](const auto& file) { return get_program_digest(file.first) == file.second; });
}

StoreRecord Runner::run_in_child(Job job) {
  const Task& task = job.task;
  for (const std::string& runtime : {task.runtime, task.reference_runtime}) {
    if (has_adapter(runtime)) job.fork_server_directories[runtime] = get_fork_server_directory(job, runtime);
  }
  const TemporaryDirectory scratch_directory(fs::absolute(fs::temp_directory_path()) / "tensorblame-");
  job.scratch_directory = scratch_directory.path();
  job.thread_count = thread_count_;
  Subprocess child({executable_, "suite-job"});
  // Without a fork server the runtime is a descendant of the child, so the limit must cover both processes.
  child.set_memory_limit(job.limits.memory_bytes * (job.use_fork_server ? 1 : 2));
  const Subprocess::Response response = child.send_request(to_json_line(job) + '\n', Seconds(job.limits.model_timeout));
  if (response.kind != Subprocess::Response::Kind::line) return {make_terminated_job_result(job, response)};
  return parse_store_record(redact_scratch_paths(response.text, job.scratch_directory));
}

void serve_job(const std::function<StoreRecord(const Job&)>& execute_job) {
  const std::string line = read_line(kRequestDescriptor);
  if (line.empty()) fail("only `tensorblame suite` starts this command");
  const Job job = parse_job(line);
  register_hangup_handler(kRequestDescriptor, [scratch_directory = job.scratch_directory] {
    remove_temporary_directories();
    std::error_code ignored;
    fs::remove_all(scratch_directory, ignored);
    std::raise(SIGKILL);
  });
  const rlimit zero_core_size{};
  setrlimit(RLIMIT_CORE, &zero_core_size);
  setenv("TMPDIR", job.scratch_directory.c_str(), 1);
  set_thread_count(job.thread_count);
  try {
    write_line(kResponseDescriptor, format_store_record(execute_job(job)));
  } catch (const std::exception& error) {
    write_line(kResponseDescriptor, format_error_record(error.what()));
  }
}

void serve_worker(const fs::path& executable, int runner_count) {
  constexpr int kIdleTimeoutMilliseconds = 60'000;
  register_hangup_handler(STDIN_FILENO, [] { kill(getpid(), SIGTERM); });
  DigestCache digests;
  Runner runner(executable, runner_count, digests);
  for (pollfd request{STDIN_FILENO, POLLIN}; poll(&request, 1, kIdleTimeoutMilliseconds) > 0;) {
    const std::string line = read_line(STDIN_FILENO);
    if (line.empty()) return;
    try {
      write_line(STDOUT_FILENO, format_store_record(StoreRecord{runner.run_job(parse_job(line))}));
    } catch (const std::exception& error) {
      write_line(STDOUT_FILENO, format_error_record(error.what()));
    }
  }
}

}  // namespace tensorblame::suite
