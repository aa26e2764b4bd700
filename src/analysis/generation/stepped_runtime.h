#pragma once

#include <span>

#include "analysis/generation/unroll.h"
#include "graph/runtime.h"

namespace tensorblame {

// Runs an unrolled decoder as its caller would: the unmodified files, once for each step, on the caches that the
// runtime itself returned. `runtime` and `calls` must outlive this object.
class SteppedRuntime final : public Runtime {
 public:
  SteppedRuntime(Runtime& runtime, std::span<const DecoderCall> calls) : runtime_(runtime), calls_(calls) {}

  std::string get_description() override { return runtime_.get_description(); }
  std::string get_precision_option(std::string_view arithmetic) override {
    return runtime_.get_precision_option(arithmetic);
  }
  // `model` must have the value ids of the unrolled graph.
  RuntimeResult run_file(const Graph& model, std::span<const Tensor> inputs) override;
  RuntimeResult run_subgraph(const Graph& subgraph, std::span<const Tensor> inputs) override {
    return runtime_.run_subgraph(subgraph, inputs);
  }

 private:
  Runtime& runtime_;
  std::span<const DecoderCall> calls_;
};

}  // namespace tensorblame
