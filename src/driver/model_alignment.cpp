#include "driver/model_alignment.h"

#include <set>

#include "analysis/core/verdict.h"
#include "analysis/pipelines/output_layout.h"
#include "formats/model_format.h"
#include "support/vector_utils.h"

namespace tensorblame::driver {
namespace {

// The parts of an expanded operator have one name.
void remove_repeated_names(Place& location) {
  for (std::vector<std::string>* names : {&location.nodes, &location.reference_nodes}) {
    std::set<std::string> seen_names;
    std::erase_if(*names, [&](const std::string& name) { return !seen_names.insert(name).second; });
  }
}

}  // namespace

AlignedModels::AlignedModels(const Graph& reference, const Graph& candidate, const InputRequest& request)
    : reference_(reference),
      candidate_(candidate),
      aligned_reference_(reference.model_format->expand_operators(reference, candidate)),
      aligned_candidate_(candidate.model_format->expand_operators(candidate, reference)) {
  for (const auto& [model, position] :
       {std::pair(&candidate, ChannelPosition::last), std::pair(&reference, ChannelPosition::first)}) {
    if (!model->model_format->properties().is_channels_last || !notes_.empty()) continue;
    if (auto graph = align_output_layouts(this->reference(), this->candidate(), position, request, notes_))
      aligned_reference_ = std::move(graph);
  }
}

Report AlignedModels::run_diff(
    DiffOptions options,
    const std::function<Report(const Graph&, const Graph&, const DiffOptions&)>& compare_models) const {
  if (aligned_reference_) options.stored_reference = &reference_;
  if (aligned_candidate_) options.stored_candidate = &candidate_;
  Report report = compare_models(reference(), candidate(), options);
  if (!aligned_reference_ && !aligned_candidate_) return report;
  report.reference.nodes = describe_model(reference_).nodes;
  report.candidate.nodes = describe_model(candidate_).nodes;
  append(report.diagnostics.notes, notes_);
  for (Finding& finding : report.findings) {
    remove_repeated_names(finding.place);
    std::ranges::for_each(finding.repeats, remove_repeated_names);
  }
  return report;
}

}  // namespace tensorblame::driver
