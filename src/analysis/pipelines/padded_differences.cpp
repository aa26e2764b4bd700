#include "analysis/pipelines/padded_differences.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "analysis/core/tensor_comparison.h"
#include "analysis/core/verdict.h"
#include "analysis/inputs/diagnostics.h"
#include "analysis/inputs/padding_detection.h"
#include "analysis/root_cause/diagnostics.h"
#include "analysis/runtime_verification/diagnostics.h"
#include "graph/region.h"
#include "kernels/convert.h"
#include "kernels/distance.h"
#include "kernels/tensor_manipulation.h"
#include "numerics/error_model.h"
#include "numerics/output_error.h"
#include "numerics/tensor_reductions.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

size_t count_sample_failures(const Report& report, const Gate& gate) {
  size_t count = report.findings.size() + report.diagnostics.unchecked.size();
  for (const TensorComparison& output : report.outputs) count += check_gate(output, gate).size();
  return count;
}

bool has_nonfinite_error(const TensorComparison& output) {
  return output.statistics.unequal_nonfinite > 0 || output.statistics.actual_nans > 0;
}

// Returns true if `report` has one failure, a finding, and an output shows it at the real positions whichever they are.
// Finding the padding and repeating the analysis would then change nothing, at several times the cost.
bool is_failure_at_real_positions(const SampleAnalysis& analysis, const Report& report,
                                  const ComparedOutputs& outputs) try {
  if (report.findings.size() != 1 || count_sample_failures(report, analysis.gate) != 1 ||
      outputs.size() != report.outputs.size())
    return false;
  std::vector<Shape> shapes(outputs.size());
  std::ranges::transform(outputs, shapes.begin(), [](const ComparedOutput& output) { return output.expected.shape(); });
  const std::vector<std::vector<PositionSelection>> selections = list_possible_real_positions(analysis.model, shapes);
  if (std::ranges::all_of(selections, [](const auto& list) { return list.empty(); })) return true;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const double limit = report.findings.front().cause == Cause::precision
                             ? kMaxOutputRelativeError
                             : std::max(kMaxUndeclaredOutputError,
                                        kNoiseMargin * report.outputs[index].rounding_floor.value_or(HUGE_VAL));
    const Tensor& expected = outputs[index].expected;
    const Tensor actual = reshape(outputs[index].actual, shapes[index]);
    const auto exceeds_limit = [&](const PositionSelection& real) {
      return compute_output_error(real.apply(expected), real.apply(actual)) > limit;
    };
    if (selections[index].empty() ? compute_output_error(expected, actual) > limit
                                  : std::ranges::all_of(selections[index], exceeds_limit))
      return true;
  }
  return false;
} catch (const Error&) {
  return false;  // a marker cannot be computed
}

InstanceTransform make_masking(const OutputMask& mask) {
  return [mask](ModelInstance instance) {
    instance.mask = mask;
    return instance;
  };
}

// Returns the marker of `padding` if it is an input, and otherwise the inputs that it is computed from.
std::vector<Tensor> list_marker_inputs(const ModelInstance& instance, const SamplePadding& padding) {
  std::vector<Tensor> tensors;
  find_ancestor_nodes(instance.graph, {padding.marker}, [&](ValueId id) {
    const auto input = std::ranges::find(instance.inputs, id, &KnownValues::value_type::first);
    if (input != instance.inputs.end() && input->second.tensor.rank() == 2) tensors.push_back(input->second.tensor);
    const NodeId producer = instance.graph.values[id].producer;
    return producer != kNoNode && instance.graph.nodes[producer].has_trait(kReadsShape);
  });
  return tensors;
}

// Returns `instance` with each input that equals one of `marker_inputs` reversed along its last axis.
ModelInstance mirror_padding(ModelInstance instance, const std::vector<Tensor>& marker_inputs) {
  for (auto& entry : instance.inputs) {
    const Tensor input = entry.second.tensor;
    const auto is_input = [&](const Tensor& marker) {
      return input && input.shape() == marker.shape() && has_equal_values(input, marker);
    };
    if (std::ranges::any_of(marker_inputs, is_input)) entry.second = as_wide(flip(input, 1));
  }
  return instance;
}

// In a causal model, padding on the right cannot reach the real positions even if the mask is ignored. Returns the
// findings at the real positions with the padding on the left, or none if that tests nothing new or cannot run.
std::vector<Finding> find_mirrored_findings(const SampleAnalysis& analysis, const SamplePadding& padding) try {
  // Such operators define their results only for padding on the right.
  const auto requires_right_padding = [](const Node& node) { return node.has_trait(kHasUnspecifiedElements); };
  const ModelInstance& tested_model = analysis.candidate == nullptr ? analysis.model : *analysis.candidate;
  const std::vector<Tensor> marker_inputs = list_marker_inputs(analysis.model, padding);
  // A computed marker can include the causal mask, and then affects the real positions even on the right.
  const bool is_computed = analysis.model.graph.values[padding.marker].producer != kNoNode;
  if ((padding.affects_real_positions && !is_computed) || analysis.has_fixed_inputs || marker_inputs.empty() ||
      std::ranges::any_of(tested_model.graph.nodes, requires_right_padding))
    return {};
  const ModelInstance mirrored_model = mirror_padding(analysis.model, marker_inputs);
  const std::optional<SamplePadding> mirrored = find_padding(mirrored_model);
  if (!mirrored || !mirrored->affects_real_positions) return {};
  // An output with a NaN is compared at its padded positions too, so the candidate must also read the padded inputs.
  const auto is_finite = [](const Tensor& output) { return std::isfinite(compute_element_sum(output)); };
  if (!std::ranges::all_of(mirrored_model.run("mirroring the padding", {mirrored_model.create_policy({})}),
                           is_finite) &&
      (analysis.candidate == nullptr || find_padding(mirror_padding(*analysis.candidate, marker_inputs))))
    return {};
  const auto mirror_and_mask = [&](ModelInstance instance) {
    return make_masking(mirrored->mask)(mirror_padding(std::move(instance), marker_inputs));
  };
  ComparedOutputs outputs;
  return analysis.run(mirror_and_mask, outputs).findings;
} catch (const Error&) {
  return {};
}

// Returns the first of `padded_findings` that reaches the real positions with the padding on the left, or null.
Finding* find_leaking_finding(const SampleAnalysis& analysis, const SamplePadding& padding,
                              const std::vector<Finding*>& padded_findings) {
  const auto is_defect = [](const Finding* finding) { return finding->cause != Cause::precision; };
  if (std::ranges::none_of(padded_findings, is_defect)) return nullptr;
  for (const Finding& mirrored_finding : find_mirrored_findings(analysis, padding)) {
    for (Finding* finding : padded_findings) {
      if (is_defect(finding) && is_same_finding(mirrored_finding, *finding)) return finding;
    }
  }
  return nullptr;
}

// Returns true if the observed values of `finding` are those of a kernel that skips a node or an operand.
bool is_omission_by_kernel(const Finding* finding) {
  return std::ranges::any_of(finding->diagnostics.evidence, [](const Diagnostic& evidence) {
    return diagnostics::kOmittedNode.matches(evidence) || diagnostics::kIgnoredOperand.matches(evidence);
  });
}

// Replaces the note that `finding` has no effect with one that states where it has.
void add_padding_note(const Finding& finding, Diagnostics& notes) {
  const std::string node = finding.place.nodes.empty() ? "" : finding.place.nodes.front();
  std::erase_if(notes, [&](const Diagnostic& note) {
    return (diagnostics::kNegligibleFault.matches(note) || diagnostics::kNegligibleRuntimeFault.matches(note)) &&
           get_field(note, "node") == DiagnosticField::Value(node);
  });
  notes.push_back(diagnostics::kPaddingOnlyDifference(finding.op_type, node, finding.diagnostics.summary));
}

}  // namespace

Report analyse_real_positions(const SampleAnalysis& analysis) {
  std::vector<Reproducer> unused_reproducers;
  std::vector<Reproducer>& reproducers = analysis.reproducers == nullptr ? unused_reproducers : *analysis.reproducers;
  std::vector<Reproducer> other_reproducers = reproducers;
  ComparedOutputs outputs;
  Report report = analysis.run(make_masking({}), outputs);
  const size_t failure_count = count_sample_failures(report, analysis.gate);
  if (failure_count == 0 || report.outputs.empty() || std::ranges::any_of(report.outputs, has_nonfinite_error) ||
      is_failure_at_real_positions(analysis, report, outputs))
    return report;
  outputs.clear();
  const std::optional<SamplePadding> padding = find_padding(analysis.model);
  if (!padding) return report;

  std::swap(reproducers, other_reproducers);
  Report masked_report = analysis.run(make_masking(padding->mask), outputs);
  std::swap(reproducers, other_reproducers);
  if (count_sample_failures(masked_report, analysis.gate) >= failure_count ||
      masked_report.outputs.size() != report.outputs.size())
    return report;

  std::vector<Finding*> padded_findings;
  for (Finding& finding : report.findings) {
    if (std::ranges::none_of(masked_report.findings,
                             [&](const Finding& other) { return is_same_finding(other, finding); }))
      padded_findings.push_back(&finding);
  }
  // If the mask has no effect on the real positions, they cannot show that a kernel ignores it.
  if (!padding->affects_real_positions && std::ranges::any_of(padded_findings, is_omission_by_kernel)) return report;
  std::vector<Reproducer> unmasked_reproducers = reproducers;
  if (Finding* finding = find_leaking_finding(analysis, *padding, padded_findings)) {
    finding->diagnostics.evidence.push_back(diagnostics::kLeftPaddingLeaks());
    reproducers = std::move(unmasked_reproducers);
    return report;
  }
  reproducers = std::move(other_reproducers);
  masked_report.diagnostics.notes.push_back(padding->note);
  for (const Finding* finding : padded_findings) add_padding_note(*finding, masked_report.diagnostics.notes);
  return masked_report;
}

}  // namespace tensorblame
