#pragma once

#include <functional>
#include <memory>
#include <string>

#include "driver/options.h"
#include "graph/runtime.h"
#include "runtime/adapter.h"
#include "runtime/python_runtime.h"
#include "support/output_file.h"

namespace tensorblame::driver {

struct RuntimeInstance {
  AdapterSpec adapter;
  std::unique_ptr<Runtime> runtime;  // null if the option is not set
};

struct RuntimePair {
  RuntimeInstance candidate;
  RuntimeInstance reference;
  double timeout_seconds = 0;

  // The user's adapter scripts.
  Paths list_script_paths() const;
};

using SubprocessOptionsFactory = std::function<SubprocessOptions(const std::string& runtime)>;

// Starts the runtimes in child processes. Call it before loading the models, so that both proceed concurrently. Throws
// Error if a runtime or a reproducer is requested for a model that is not serialisable.
RuntimePair start_runtimes(const CommandOptions& options, const SubprocessOptionsFactory& make_subprocess_options = {});

}  // namespace tensorblame::driver
