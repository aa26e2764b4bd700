#include "analysis/pipelines/cache_outputs.h"

#include <algorithm>

#include "analysis/activation_matching/diagnostics.h"
#include "analysis/generation/decoder_interface.h"
#include "analysis/generation/diagnostics.h"

namespace tensorblame {
namespace {

// The caches of `model` are extra only if none of them is matched: otherwise the other model has lost some. A state
// update is extra only in another format, which may be unable to express it.
void excuse_model_caches(const Graph& model, const Graph& other_model, std::string_view label,
                         const DiagnosticSpec<diagnostics::Text>& unmatched_spec, Diagnostics& unchecked,
                         Diagnostics& notes) {
  if (std::ranges::none_of(unchecked, [&](const Diagnostic& item) { return unmatched_spec.matches(item); })) return;
  diagnostics::Texts names;
  for (const CachePort& cache : analyse_decoder_interface(model).caches) {
    if (cache.output == kNoValue || (cache.is_state && model.model_format == other_model.model_format)) continue;
    names.push_back(model.values[cache.output].name);
    if (std::ranges::find(unchecked, unmatched_spec(names.back())) == unchecked.end()) return;
  }
  for (const std::string& name : names) std::erase(unchecked, unmatched_spec(name));
  if (!names.empty()) notes.push_back(diagnostics::kExtraCacheOutputs(label, names));
}

}  // namespace

Diagnostics excuse_extra_cache_outputs(const InstancePair& instances, Diagnostics unchecked, Diagnostics& notes) {
  const auto is_unmatched_reference = [](const Diagnostic& item) {
    return diagnostics::kUnmatchedReferenceOutput.matches(item);
  };
  const auto is_unmatched_candidate = [](const Diagnostic& item) {
    return diagnostics::kUnmatchedCandidateOutput.matches(item);
  };
  // If both models have unmatched outputs, those may be the same caches with different shapes.
  if (std::ranges::any_of(unchecked, is_unmatched_reference) && std::ranges::any_of(unchecked, is_unmatched_candidate))
    return unchecked;
  const Graph& reference = instances.reference.graph;
  const Graph& candidate = instances.candidate.graph;
  excuse_model_caches(reference, candidate, "reference", diagnostics::kUnmatchedReferenceOutput, unchecked, notes);
  excuse_model_caches(candidate, reference, "candidate", diagnostics::kUnmatchedCandidateOutput, unchecked, notes);
  return unchecked;
}

}  // namespace tensorblame
