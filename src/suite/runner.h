#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "runtime/fork_server.h"
#include "suite/job.h"
#include "suite/store.h"

namespace tensorblame::suite {

// Caches the digests of runtimes and programs, which are expensive to compute and the same for every model.
class DigestCache {
 public:
  std::string get_or_compute(const std::string& key, const std::function<std::string()>& compute);

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> digests_;
};

// Executes jobs on this machine sequentially, each in a new process. It keeps a fork server running for each runtime.
class Runner {
 public:
  // `executable` is the path of tensorblame. `runner_count` runners share the cores of this machine.
  Runner(std::filesystem::path executable, int runner_count, DigestCache& digests);

  // Returns the stored result if `job` may reuse it; otherwise runs `job` and stores the result. A failure of the model
  // is a result. Throws only if a runtime cannot start or the store is not writable.
  ModelResult run_job(Job job);

 private:
  std::string get_fork_server_directory(const Job& job, const std::string& runtime);
  std::string compute_job_digest(const Job& job);
  std::string get_program_digest(const std::string& path);
  bool is_record_current(const StoreRecord& record, const std::string& digest, const Limits& limits);
  StoreRecord run_in_child(Job job);

  std::filesystem::path executable_;
  int thread_count_;
  DigestCache& digests_;
  std::map<std::string, ForkServer> fork_servers_;
};

// `tensorblame suite-job`, which a Runner starts: reads one job and responds with the record from `execute_job`.
void serve_job(const std::function<StoreRecord(const Job&)>& execute_job);

// `tensorblame suite-worker`, which Dask starts: runs a job for each line of standard input, until an idle timeout.
void serve_worker(const std::filesystem::path& executable, int runner_count);

}  // namespace tensorblame::suite
