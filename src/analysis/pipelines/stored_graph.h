#pragma once

#include "analysis/core/model_instance.h"
#include "analysis/runtime_verification/node_verifier.h"

// A runtime executes the graph that its file stores, while `diff` may compare a graph that is derived from it. The
// derived graph has the same value ids, and may convert the stored graph's inputs and outputs.
namespace tensorblame {

// Returns an instance of `stored_graph` with the inputs that `instance` computes for it.
ModelInstance create_stored_instance(const ModelInstance& instance, const Graph& stored_graph);

// Returns the outputs of `instance` that follow from `observed` alone, which has outputs of the stored graph.
Observations convert_stored_outputs(const ModelInstance& instance, const Observations& observed);

}  // namespace tensorblame
