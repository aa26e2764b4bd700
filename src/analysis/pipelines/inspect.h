#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/encoding.h"
#include "graph/graph.h"
#include "tensorblame/report.h"

namespace tensorblame {

// An input or an output, as the file declares it.
struct Port {
  std::string name;
  std::optional<DType> type;
  std::optional<std::vector<Dimension>> shape;
};

struct OperatorCount {
  std::string op_type;
  int64_t count = 0;
};

struct WeightTotal {
  DType type = DType::f32;
  int64_t tensor_count = 0;
  int64_t element_count = 0;
  int64_t byte_count = 0;
};

struct UnsupportedNodes {
  std::string op_type;
  std::string reason;
  std::vector<std::string> nodes;
};

// Static information about a model. All counts include subgraphs.
struct Inspection {
  ModelDescription model;
  int64_t subgraph_count = 0;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<OperatorCount> operators;  // sorted by descending count
  std::vector<WeightTotal> weights;      // all constants, sorted by descending byte count
  std::vector<UnsupportedNodes> unsupported;
  std::vector<WeightEncoding> encodings;  // replaces `weights` for formats that compress weights
  std::vector<std::string> notes;
};

struct SupportedOperator {
  std::string domain;
  std::string op_type;
  int since_version = 1;  // the first supported opset version of `domain`
};

Inspection inspect(const Graph& graph);

}  // namespace tensorblame
