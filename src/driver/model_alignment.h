#pragma once

#include <functional>
#include <optional>

#include "analysis/pipelines/diff.h"

namespace tensorblame::driver {

// Two models in the form in which they are compared: see ModelFormat::expand_operators and
// FormatProperties::is_channels_last. The models must outlive this object.
class AlignedModels {
 public:
  AlignedModels(const Graph& reference, const Graph& candidate, const InputRequest& request);

  const Graph& reference() const { return aligned_reference_ ? *aligned_reference_ : reference_; }
  const Graph& candidate() const { return aligned_candidate_ ? *aligned_candidate_ : candidate_; }

  // Calls `compare_models` on the aligned models, and describes the original ones in its report.
  Report run_diff(DiffOptions options,
                  const std::function<Report(const Graph&, const Graph&, const DiffOptions&)>& compare_models) const;

 private:
  const Graph& reference_;
  const Graph& candidate_;
  std::optional<Graph> aligned_reference_;
  std::optional<Graph> aligned_candidate_;
  Diagnostics notes_;
};

}  // namespace tensorblame::driver
