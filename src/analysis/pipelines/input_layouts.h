#pragma once

#include "analysis/pipelines/diff.h"

namespace tensorblame {

// Runs `diff`. If it fails and the declared shapes do not show whether the candidate has the reference's channel axis,
// repeats it with the other layouts, and returns the report of the most plausible one.
Report diff_with_layout_search(const Graph& reference, const Graph& candidate, DiffOptions options);

}  // namespace tensorblame
