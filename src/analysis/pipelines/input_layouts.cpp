#include "analysis/pipelines/input_layouts.h"

#include <algorithm>
#include <exception>
#include <optional>
#include <utility>

#include "analysis/core/verdict.h"
#include "analysis/inputs/diagnostics.h"
#include "analysis/inputs/slots.h"
#include "support/error_context.h"
#include "support/vector_utils.h"

namespace tensorblame {
namespace {

struct LayoutAttempt {
  std::optional<Report> report;  // absent if `error` is set
  std::exception_ptr error;
  std::vector<Reproducer> reproducers;
  std::vector<Correction> corrections;

  int64_t count_graph_defects() const {
    return std::ranges::count_if(report->findings, [](const Finding& finding) {
      return finding.cause == Cause::graph || finding.cause == Cause::weights;
    });
  }
};

LayoutAttempt attempt_layout(const Graph& reference, const Graph& candidate, DiffOptions options) {
  LayoutAttempt attempt;
  if (options.reproducers != nullptr) options.reproducers = &attempt.reproducers;
  if (options.corrections != nullptr) options.corrections = &attempt.corrections;
  try {
    attempt.report = diff(reference, candidate, options);
  } catch (const Error& error) {
    // A usage error has no context. Under another layout, it only excludes that layout.
    if (find_error_context(error) == nullptr && options.inputs.assumed_layout == AssumedLayout::same) throw;
    attempt.error = std::current_exception();
  }
  return attempt;
}

// Returns the name of the first input that `request.assumed_layout` transposes.
std::optional<std::string> find_ambiguous_input(const Graph& reference, const Graph& candidate,
                                                const InputRequest& request) try {
  const Graph* const models[] = {&reference, &candidate};
  std::span<const UserInputTensor> user_inputs;
  if (!request.user_inputs.empty()) user_inputs = request.user_inputs.front();
  for (const inputs::InputSlot& slot : inputs::create_input_slots(models, request, user_inputs)) {
    if (slot.has_assumed_layout) return slot.name();
  }
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;  // the user's shapes exclude this layout
}

// Returns true if `attempt` removes a defect of `other`, and matches as many tensors on inputs of the same sizes.
bool is_more_plausible(const LayoutAttempt& attempt, const LayoutAttempt& other) {
  if (!attempt.report || attempt.report->outputs.empty()) return false;
  if (!other.report) return true;
  const auto have_equal_shapes = [](const SampleDescription& a, const SampleDescription& b) {
    return std::ranges::equal(a.inputs, b.inputs, {}, &InputDescription::shape, &InputDescription::shape);
  };
  return attempt.count_graph_defects() < other.count_graph_defects() &&
         attempt.report->paired_tensors >= other.report->paired_tensors &&
         std::ranges::equal(attempt.report->samples, other.report->samples, have_equal_shapes);
}

}  // namespace

Report diff_with_layout_search(const Graph& reference, const Graph& candidate, DiffOptions options) {
  LayoutAttempt best = attempt_layout(reference, candidate, options);
  const bool runs_unchanged = best.report.has_value();
  for (const AssumedLayout layout : {AssumedLayout::channels_last, AssumedLayout::channels_first}) {
    if (!options.from.empty() || (best.report && best.count_graph_defects() == 0)) break;
    options.inputs.assumed_layout = layout;
    const std::optional<std::string> input_name = find_ambiguous_input(reference, candidate, options.inputs);
    if (!input_name) continue;
    LayoutAttempt attempt = attempt_layout(reference, candidate, options);
    if (!is_more_plausible(attempt, best)) continue;
    best = std::move(attempt);
    if (!runs_unchanged) continue;
    // An unintended transposition gives the same graph.
    best.report->diagnostics.unchecked.push_back(diagnostics::kAmbiguousInputLayout(
        *input_name, layout == AssumedLayout::channels_last ? "channels-last" : "channels-first"));
    finalise_report(*best.report);
  }
  if (!best.report) std::rethrow_exception(best.error);
  if (options.reproducers != nullptr) append(*options.reproducers, std::move(best.reproducers));
  if (options.corrections != nullptr) append(*options.corrections, std::move(best.corrections));
  return *std::move(best.report);
}

}  // namespace tensorblame
