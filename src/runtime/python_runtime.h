#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>
#include <string>

#include <functional>
#include "graph/runtime.h"
#include "runtime/adapter.h"

namespace tensorblame {

// Options for the adapter subprocess.
struct SubprocessOptions {
  std::filesystem::path fork_server_directory;         // if empty, a new Python process is started
  int64_t memory_limit = 0;                            // in bytes; zero disables the limit
  std::set<std::string>* launched_programs = nullptr;  // if not null, receives the programs that the adapter starts
};

using GraphLoader = std::function<Graph(const std::filesystem::path&)>;

// Starts an adapter in a subprocess and returns immediately; the first use waits until it is ready. `timeout` limits
// each run, including model loading. `load_optimised_graph` reads the file in which an adapter reports its compiled
// graph.
std::unique_ptr<Runtime> start_runtime(AdapterSpec spec, std::chrono::duration<double> timeout,
                                       GraphLoader load_optimised_graph, SubprocessOptions subprocess_options = {});

// Starts the runtime, and hashes its description, its options and all the code that it has loaded. A rebuilt runtime
// therefore has a different digest, even with the same version number.
std::string compute_runtime_digest(AdapterSpec spec, SubprocessOptions subprocess_options);

}  // namespace tensorblame
