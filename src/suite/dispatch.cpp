#include "suite/dispatch.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>
#include <nlohmann/json.hpp>

#include "analysis/triage/diagnostics.h"
#include "kernels/parallel.h"
#include "platform/memory.h"
#include "report/messages/result_messages.h"
#include "serialization/json.h"
#include "suite/runner.h"
#include "support/fail.h"
#include "support/interrupt.h"

namespace tensorblame::suite {
namespace {

namespace fs = std::filesystem;

Job make_job(const Batch& batch, size_t index) {
  Job job = batch.job_defaults;
  job.task = batch.tasks.at(index);
  return job;
}

// The child process that runs python/worker/dask_driver.py.
class DaskDriver {
 public:
  DaskDriver(const fs::path& executable, std::string scheduler_address, const std::string& python)
      : scheduler_address_(std::move(scheduler_address)),
        directory_(fs::absolute(fs::temp_directory_path()) / "tensorblame-") {
    write_python_file("dask_driver.py", directory_.path());
    try {
      child_.emplace(
          std::vector<std::string>{python, directory_.path() / "dask_driver.py", scheduler_address_, executable});
    } catch (const std::system_error& error) {
      fail("cannot start {}: {}; select an interpreter with --python", python, error.code().message());
    }
    send_request("");
  }

  // There is no timeout, because the cluster may be busy or still scaling up.
  Json send_request(const std::string& request) {
    const Subprocess::Response response = child_->send_request(request, std::chrono::duration<double>::max());
    if (response.kind != Subprocess::Response::Kind::line)
      fail("the Dask client exited: {} {}", response.text, child_->take_captured_output());
    Json json = Json::parse(response.text);
    if (!json.contains("error")) return json;
    const auto error = json["error"].get<std::string>();
    const bool is_dask_missing = error.starts_with("ModuleNotFoundError");
    fail("--scheduler {}: {}{}", scheduler_address_, error,
         is_dask_missing ? "; install `distributed`, or select another interpreter with --python" : "");
  }

 private:
  std::string scheduler_address_;
  TemporaryDirectory directory_;
  std::optional<Subprocess> child_;
};

ModelResult make_failed_job_result(const Task& task, Diagnostic message) {
  ModelResult result = make_aborted_result(task.name, task.model, {.diagnostics = {.message = {std::move(message)}}});
  render_messages(result);
  return result;
}

// Throws if the job failed on its worker.
ModelResult parse_dask_result(const Task& task, const Json& response) {
  if (response.contains("job_error")) fail("the Dask job failed: {}", response["job_error"].get<std::string>());
  if (response.at("result").is_null()) return make_failed_job_result(task, diagnostics::kDaskWorkersTerminated());
  return parse_store_record(response["result"].get<std::string>()).result;
}

}  // namespace

void run_local_batch(const Batch& batch, int runner_count) {
  constexpr int64_t kMemoryBytesPerRunner = int64_t{2} << 30;
  if (runner_count == 0)
    runner_count =
        static_cast<int>(std::clamp<int64_t>(get_total_memory() / kMemoryBytesPerRunner, 1, get_thread_count()));
  runner_count = static_cast<int>(std::min<size_t>(runner_count, batch.tasks.size()));
  DigestCache digests;
  std::mutex callback_mutex;
  std::atomic<size_t> next_index = 0;
  const auto run_jobs = [&, parent_stop_token = thread_stop_token] {
    thread_stop_token = parent_stop_token;
    try {
      Runner runner(batch.executable, runner_count, digests);
      for (size_t index = next_index++; index < batch.tasks.size(); index = next_index++) {
        ModelResult result = runner.run_job(make_job(batch, index));
        const std::scoped_lock lock(callback_mutex);
        batch.on_result(std::move(result));
      }
    } catch (...) {
      next_index = batch.tasks.size();
      throw;
    }
  };
  std::vector<std::future<void>> futures(runner_count);
  for (std::future<void>& future : futures) future = std::async(std::launch::async, run_jobs);
  for (std::future<void>& future : futures) future.get();
}

void run_dask_batch(const Batch& batch, const std::string& scheduler_address, const std::string& python) {
  DaskDriver driver(batch.executable, scheduler_address, python);
  Json jobs = Json::array();
  for (size_t index = 0; index < batch.tasks.size(); ++index) jobs.push_back(to_json_line(make_job(batch, index)));
  // If every job fails, the cause is the configuration and not a model, so failed jobs are reported last.
  std::vector<std::pair<const Task*, std::string>> job_errors;
  for (Json response = driver.send_request(dump_json_line(jobs) + '\n'); response.contains("job");
       response = driver.send_request("\n")) {
    const Task& task = batch.tasks.at(response["job"].get<size_t>());
    std::optional<ModelResult> result;
    try {
      result = parse_dask_result(task, response);
    } catch (const Error& error) {
      job_errors.emplace_back(&task, error.what());
    }
    if (result) batch.on_result(*std::move(result));
  }
  if (!job_errors.empty() && job_errors.size() == batch.tasks.size()) throw Error(job_errors.front().second);
  for (const auto& [task, message] : job_errors)
    batch.on_result(make_failed_job_result(*task, diagnostics::kAnalysisAborted(message)));
}

}  // namespace tensorblame::suite
