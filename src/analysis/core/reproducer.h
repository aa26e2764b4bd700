#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "tensorblame/diagnostic.h"
#include "tensorblame/statistics.h"

namespace tensorblame {

// Ratio of the observed maximum absolute error to a reproducer's atol, so that the error still exceeds atol when it
// varies between machines.
inline constexpr double kReproducerToleranceDivisor = 4;

// A minimal model that reproduces one finding.
struct Reproducer {
  std::string node;   // the first node of the finding's location
  Diagnostics title;  // describes the finding; the driver renders it
  Graph model;        // an extracted subgraph
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
  std::vector<Tensor> observed;  // empty if the runtime returned no outputs
  Tolerance tolerance;           // a correct run is within this tolerance and `observed` is not
  enum class Runner : uint8_t {
    runtime,            // the runtime under test
    reference_runtime,  // the runtime under test for the reference model
    any,                // a graph defect reproduces on any runtime
    declared,           // an overflow reproduces only on a runtime that computes in the declared types
  };
  Runner runner = Runner::runtime;
};

}  // namespace tensorblame
