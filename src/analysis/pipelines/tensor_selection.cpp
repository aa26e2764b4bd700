#include "analysis/pipelines/tensor_selection.h"

#include <algorithm>

#include "support/fail.h"
#include "support/suggest.h"

namespace tensorblame {
namespace {

std::string suggest_tensor_name(std::string_view user_text, std::initializer_list<const Graph*> graphs) {
  std::vector<std::string_view> names;
  for (const Graph* graph : graphs) {
    for (const Node& node : graph->nodes) names.push_back(node.name);
    for (const ValueInfo& value : graph->values) names.push_back(value.name);
  }
  return format_name_suggestion(user_text, names);
}

}  // namespace

SelectedPair resolve_selection(const Graph& reference, const Graph& candidate, const std::string& specifier) {
  SelectedPair same_name{reference.find_value(specifier), candidate.find_value(specifier)};
  if (same_name.reference != kNoValue || same_name.candidate != kNoValue) return same_name;
  for (size_t separator = specifier.find('='); separator != std::string::npos;
       separator = specifier.find('=', separator + 1)) {
    const std::string_view reference_name = std::string_view(specifier).substr(0, separator);
    const std::string_view candidate_name = std::string_view(specifier).substr(separator + 1);
    SelectedPair selection{reference.find_value(reference_name), candidate.find_value(candidate_name)};
    if (selection.is_complete()) return selection;
    if (specifier.find('=', separator + 1) != std::string::npos) continue;
    const bool in_reference = selection.reference == kNoValue;
    const Graph& graph = in_reference ? reference : candidate;
    const std::string_view name = in_reference ? reference_name : candidate_name;
    fail("{} has no tensor or node \"{}\"{}; name the reference's first, as in REFERENCE_NAME=CANDIDATE_NAME",
         graph.source, name, suggest_tensor_name(name, {&graph}));
  }
  fail(
      "neither {} nor {} has a tensor or node \"{}\"{}; `tensorblame run MODEL --all` saves every tensor under its "
      "name",
      reference.source, candidate.source, specifier, suggest_tensor_name(specifier, {&candidate, &reference}));
}

void complete_by_value(SelectedPair& selection, const PairingResult& pairing) {
  if (selection.candidate == kNoValue) {
    const TensorMatch& match = pairing.reference_matches[selection.reference];
    selection.candidate = match.matched_value;
    if (match.matched_value != kNoValue) selection.layout = match.layout.inverse();
  } else if (selection.reference == kNoValue) {
    const TensorMatch& match = pairing.candidate_matches[selection.candidate];
    if (match.layout.slice) return;
    selection.reference = match.matched_value;
    if (match.matched_value != kNoValue) selection.layout = match.layout;
  }
}

void fail_unmatched_tensor(const std::string& specifier) {
  fail("tensor \"{}\" matches no tensor of the other model; specify both, as in REFERENCE_NAME=CANDIDATE_NAME",
       specifier);
}

void validate_selected_names(const Graph& reference, const Graph& candidate, const DiffOptions& options) {
  for (const std::vector<std::string>* names : {&options.pairs, &options.from, &options.to}) {
    for (const std::string& specifier : *names) resolve_selection(reference, candidate, specifier);
  }
  if (!options.mask.empty()) resolve_selection(reference, candidate, options.mask);
  if (options.at.empty()) return;
  std::vector<std::string_view> op_types;
  for (const Graph* graph : {&candidate, &reference}) {
    for (const Node& node : graph->nodes) op_types.push_back(node.op_type);
  }
  for (const std::string& op_type : options.at) {
    if (std::ranges::count(op_types, op_type) > 0) continue;
    fail("--at {}: neither model has such an operator{}; `tensorblame inspect MODEL` lists those that it has", op_type,
         format_name_suggestion(op_type, op_types));
  }
}

}  // namespace tensorblame
