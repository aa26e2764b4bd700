#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "tensorblame/error.h"
#include "tensorblame/report.h"

namespace tensorblame {

struct UserInputTensor {
  std::string name;  // empty if the file stores no name
  Tensor tensor;
  std::string file;
  bool has_explicit_name = false;  // disables matching by shape
};

// The layout of the second model's images, where the declared shapes allow several.
enum class AssumedLayout : uint8_t { same, channels_last, channels_first };

struct InputRequest {
  std::vector<std::vector<UserInputTensor>> user_inputs;  // one list for each sample
  std::map<std::string, Shape> shapes;  // keyed by input name, or by dynamic axis name with a single size
  uint64_t seed = 0;
  bool allow_unmatched_inputs = false;  // one model is a subgraph of the other
  AssumedLayout assumed_layout = AssumedLayout::same;
};

// One set of inputs, for one model or for two.
struct Sample {
  // values[m][i] is input i of model m, in its declared type. `diff` requires matched inputs to be numerically equal,
  // so each value is rounded to the narrowest of their types. Their axis order may differ, as in NCHW and NHWC.
  std::vector<std::vector<Tensor>> values;
  SampleDescription description;
  // An additional generated sample. A model may fail on this sample even though the declared shapes are satisfied.
  bool is_edge_case_sample = false;
  std::string failure_hint;  // lists the generated inputs and the options that replace them; empty if there are none
};

// Matches the inputs of `models` by name, then by shape and order. Uses the tensors in `request.user_inputs`, one
// sample for each list, and generates the missing tensors, with sizes that the first model accepts. Without user
// inputs, appends edge-case samples if the models allow it.
std::vector<Sample> create_samples(std::span<const Graph* const> models, const InputRequest& request);

// Rethrows `error`, which is being handled. Appends `sample.failure_hint` if it is the failure of a node.
[[noreturn]] void rethrow_with_input_hint(const Error& error, const Sample& sample);

}  // namespace tensorblame
