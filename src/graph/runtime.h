#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "tensorblame/compilation_status.h"

namespace tensorblame {

// The information that a runtime reports about its compilation of a model.
struct CompilationInfo {
  std::map<std::string, CompilationStatus> node_statuses;  // by node name
  std::shared_ptr<const Graph> optimised_graph;            // the graph that the runtime executes, or null
  // The status of nodes that are not in `node_statuses` and that `optimised_graph` has not removed.
  CompilationStatus default_status = CompilationStatus::unknown;
  std::optional<int64_t> host_copy_count;
};

struct RuntimeResult {
  enum class Status : uint8_t {
    succeeded,
    runtime_error,  // the runtime reported a load, compile or execution error
    crashed,
    timed_out,
    adapter_error,  // the adapter could not pass the model or its tensors, which is no evidence against the runtime
  };
  Status status = Status::succeeded;
  std::string message;  // the runtime's error message, or the name of a signal
  // In the order of Graph::outputs, with the types and shapes that the runtime returned. Empty for a non-tensor output.
  std::vector<Tensor> outputs;
  std::vector<std::string> fallbacks;  // cases in which the runtime did not use the requested backend
  std::vector<std::string> notes;      // informational messages that do not reduce coverage
  CompilationInfo compilation_info;    // set after Runtime::request_compilation_info
  std::string reason;  // `message` without the runtime's captured output; may be empty if there is no such output
  bool exceeded_memory_limit = false;
  int signal_number = 0;  // of the signal that terminated the runtime, or zero
};

// A runtime under test. Its failures are returned as results; only a failure to start throws.
class Runtime {
 public:
  virtual ~Runtime() = default;

  // Returns text such as "onnxruntime 1.24.2, CPUExecutionProvider".
  virtual std::string get_description() = 0;
  // Returns the runtime option that disables `arithmetic` ("float", "int8_weights", "int8_activations" or "int16_sums")
  // where it is narrower than the model declares, or an empty string if none is known.
  virtual std::string get_precision_option(std::string_view /*arithmetic*/) { return {}; }
  // Runs the unmodified source file of `model`, if the file is safe to load. `inputs` are in the order of
  // Graph::inputs.
  virtual RuntimeResult run_file(const Graph& model, std::span<const Tensor> inputs) = 0;
  // Runs a subgraph extracted from the model under test: see graph/subgraph.h.
  virtual RuntimeResult run_subgraph(const Graph& subgraph, std::span<const Tensor> inputs) = 0;
  // Enables compilation information for all later runs, which may make them slower.
  virtual void request_compilation_info() {}
};

}  // namespace tensorblame
