#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analysis/core/progress.h"
#include "analysis/core/reproducer.h"
#include "analysis/inputs/inputs.h"
#include "analysis/pipelines/named_sample.h"
#include "graph/correction.h"
#include "graph/runtime.h"
#include "tensorblame/report.h"

namespace tensorblame {

struct MatchedGraphs;

struct LayerRange {
  int64_t first = 0;
  std::optional<int64_t> end;  // exclusive; unset to continue to the outputs
};

struct DiffOptions {
  InputRequest inputs;
  // Tensors, each as "NAME" or "REFERENCE_NAME=CANDIDATE_NAME".
  std::vector<std::string> pairs;            // tensors to report statistics for
  std::vector<std::string> from;             // tensors to treat as inputs
  std::vector<std::string> to;               // tensors to treat as outputs
  std::vector<std::string> at;               // operator types to report output statistics for
  std::string mask;                          // a tensor that is zero at the output positions to ignore
  std::optional<LayerRange> layers;          // set by `diff_layers`
  std::set<std::string> model_output_names;  // likewise: those of both models before it removed their later layers
  Gate gate;
  ProgressCallback progress;
  // If a model has a runtime, the model is also verified on that runtime, and the observed outputs are compared.
  Runtime* runtime = nullptr;
  Runtime* reference_runtime = nullptr;
  std::vector<Reproducer>* reproducers = nullptr;  // if not null, receives a reproducer for each reproducible finding
  bool accumulate_in_fp16 = false;                 // applies to the candidate; see PrecisionConfig
  // Optionally returns `reference` with fused operators decomposed and value ids preserved, for use in matching.
  std::function<std::optional<Graph>(const Graph& reference, const Graph& candidate)> decompose_operators;
  bool collect_profile = false;                    // see Report::profile
  std::vector<Correction>* corrections = nullptr;  // if not null, receives the corrections of the findings of `diff`
  // If not null, the graph that the model's runtime executes: see stored_graph.h.
  const Graph* stored_reference = nullptr;
  const Graph* stored_candidate = nullptr;
  bool disable_search = false;                       // restricts the verdict to the samples of `inputs`
  std::vector<NamedSample>* used_samples = nullptr;  // if not null, receives each sample of the report
  MatchedGraphs* matched_graphs = nullptr;           // if not null, receives what the search for inputs needs
};

Report diff(const Graph& reference, const Graph& candidate, const DiffOptions& options);

}  // namespace tensorblame
