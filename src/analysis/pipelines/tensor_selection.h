#pragma once

#include <optional>
#include <string>

#include "analysis/core/layout.h"
#include "analysis/pipelines/diff.h"
#include "analysis/root_cause/lockstep.h"

// Resolves the tensors that the user selects by name.
namespace tensorblame {

struct SelectedPair {
  ValueId reference = kNoValue;
  ValueId candidate = kNoValue;
  std::optional<LayoutTransform> layout;

  bool is_complete() const { return reference != kNoValue && candidate != kNoValue; }
};

// Parses `specifier`: either "A=B" or a single name that exists in at least one model.
SelectedPair resolve_selection(const Graph& reference, const Graph& candidate, const std::string& specifier);

// Sets the missing value of `selection` to the match that `pairing` has for the other value, if any.
void complete_by_value(SelectedPair& selection, const PairingResult& pairing);

[[noreturn]] void fail_unmatched_tensor(const std::string& specifier);

// Throws for a tensor name or operator type that neither model contains. Called before any expensive run.
void validate_selected_names(const Graph& reference, const Graph& candidate, const DiffOptions& options);

}  // namespace tensorblame
