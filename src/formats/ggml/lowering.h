#pragma once

#include <string>
#include <vector>

#include "formats/ggml/gguf_file.h"
#include "formats/ggml/recording.h"
#include "graph/graph.h"

namespace tensorblame::ggml {

enum class WeightStorage : uint8_t {
  blocks,  // a quantised weight is a uint8 constant that its consumers decode
  floats,  // it is a deferred float32 constant, so that it can be the original of another model's weight
};

struct LoweredRecording {
  Graph graph;                       // a generation graph: see graph/generation.h
  std::vector<NamedTensor> results;  // of the nodes, as the back end computed them; empty if they were not recorded
};

// `source` names the model in messages.
LoweredRecording lower_recording(const Recording& recording, const GgufModel& model, const std::string& source,
                                 WeightStorage weight_storage);

}  // namespace tensorblame::ggml
