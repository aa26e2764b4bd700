#include "report/summary_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analysis/core/accepted_differences.h"
#include "analysis/core/logit_agreement.h"
#include "analysis/core/tensor_comparison.h"
#include "numerics/relative_error.h"
#include "report/text.h"
#include "serialization/derived_values.h"
#include "serialization/enum_names.h"
#include "support/vector_utils.h"
#include "tensor/dtype.h"

namespace tensorblame {
namespace {

const TensorComparison* find_worst_output(const Report& report) {
  const auto worst = std::ranges::max_element(report.outputs, {}, get_severity_key);
  return worst == report.outputs.end() ? nullptr : &*worst;
}

// Prefers a language model's logits to its caches, unless a finding affects only the caches.
const TensorComparison* find_headline_output(const Report& report, const std::optional<LogitSummary>& logits) {
  const TensorComparison* worst = find_worst_output(report);
  if (!logits || worst->statistics.unequal_nonfinite > 0 ||
      (!report.findings.empty() && !logits->first_divergent_position))
    return worst;
  const auto get_key = [&](int64_t index) { return get_severity_key(report.outputs[index]); };
  return &report.outputs[*std::ranges::max_element(logits->output_indices, {}, get_key)];
}

std::vector<std::string> format_logit_summary(const LogitSummary& logits) {
  std::vector<std::string> lines = {fmt::format("top-1 agreement {} over {}, KL divergence {:.2g}",
                                                format_fraction(logits.top1),
                                                format_count(logits.position_count, "position"), logits.kl_divergence)};
  if (!logits.first_divergent_position) return lines;
  const PositionAgreement& position = logits.first_divergence;
  lines.push_back(fmt::format("first divergence at position {}", *logits.first_divergent_position));
  if (position.expected_token != position.actual_token)
    lines.back() += fmt::format(" (token {}, expected {})", position.actual_token, position.expected_token);
  return lines;
}

// Returns true if the error of `output` is the fraction of unequal integers, and not a ratio of magnitudes.
bool counts_mismatches(const TensorComparison& output) {
  const std::optional<DType> type = find_dtype_by_name(output.statistics.expected_dtype);
  return type && !is_float(*type) && output.output_error == to_relative_error(output.statistics, *type);
}

std::string format_output_difference(const Report& report, const TensorComparison& output) {
  const Statistics& statistics = output.statistics;
  const std::string_view tensor_kind = report.command == Command::compare ? "tensor" : "output";
  const std::string tensor_label = fmt::format("{} \"{}\"", tensor_kind, output.name);
  const std::string message_prefix =
      tensor_label + (report.command == Command::check ? " differs from its exact value" : " differs");
  if (statistics.unequal_nonfinite > 0) {
    const bool is_in_candidate = statistics.actual_nans + statistics.actual_infinities >=
                                 statistics.expected_nans + statistics.expected_infinities;
    return fmt::format("{} by NaN or infinity in {} of {}{}", message_prefix,
                       format_integer(statistics.unequal_nonfinite), format_count(statistics.count, "element"),
                       is_in_candidate ? "" : fmt::format(", in {}", get_baseline_label(report)));
  }
  if (statistics.relative_error == 0 && statistics.actual_nans > 0) {
    return fmt::format("{} contains {}, as does {}", tensor_label, format_count(statistics.actual_nans, "NaN"),
                       get_baseline_label(report));
  }
  if (statistics.relative_error == 0) {
    return fmt::format("the compared {}s {}", tensor_kind,
                       report.command == Command::check ? "equal their exact values" : "are equal");
  }
  if (std::isinf(get_reported_error(output)))
    return fmt::format("{} by up to {:.3g} (absolute)", message_prefix, statistics.max_abs_diff);
  if (counts_mismatches(output)) {
    return fmt::format("{} in {} of {}", message_prefix, format_integer(statistics.count - statistics.equal),
                       format_count(statistics.count, "element"));
  }
  std::string text = fmt::format("{} by {}", message_prefix, format_percent(get_reported_error(output)));
  if (output.rounding_floor) text += fmt::format(" (rounding explains {})", format_percent(*output.rounding_floor));
  return text;
}

std::string format_isolated_error(const Report& report, const Finding& finding) {
  std::string text;
  if (!std::isfinite(finding.damage)) {
    text = "Output error with only this fault: not finite.";
  } else if (finding.damage > 0) {
    text = fmt::format("Output error with only this fault: {}.", format_percent(finding.damage));
  }
  if (finding.sample > 0 && report.samples.size() > 1) {
    text += fmt::format("{}First reproduced on sample {}.", text.empty() ? "" : " ", finding.sample + 1);
  }
  return text;
}

std::string format_sample_inputs(const SampleDescription& sample) {
  std::vector<std::string> inputs;
  for (const InputDescription& input : sample.inputs) {
    std::vector<std::string> sizes;
    sizes.reserve(input.shape.size());
    for (const int64_t size : input.shape) sizes.push_back(std::to_string(size));
    inputs.push_back(
        fmt::format("{} {} ({})", input.name, sizes.empty() ? "scalar" : join_strings(sizes, "x"), input.source));
  }
  return inputs.empty() ? "none" : format_truncated_list(inputs);
}

std::string format_execution_source(const Report& report) {
  if (is_simulated(report)) return "Simulated: no runtime ran.";
  if (report.command == Command::check) return fmt::format("Observed: {}.", report.candidate.runtime);
  const auto get_runtime_label = [](const ModelDescription& model) {
    return model.runtime.empty() ? "simulated" : model.runtime;
  };
  return fmt::format("Reference: {}.   Candidate: {}.", get_runtime_label(report.reference),
                     get_runtime_label(report.candidate));
}

}  // namespace

std::string format_fraction(double fraction) {
  return fraction >= 0.99 && fraction < 1 ? fmt::format("{:.2f}%", std::floor(fraction * 1e4) / 100)
                                          : format_percent(fraction);
}

std::tuple<bool, double, bool> get_severity_key(const TensorComparison& output) {
  const Statistics& statistics = output.statistics;
  return {statistics.unequal_nonfinite > 0, output.output_error.value_or(statistics.relative_error),
          statistics.actual_nans > 0};
}

std::string_view get_baseline_label(const Report& report) {
  if (report.command == Command::check) return "the exact value";
  return report.command == Command::compare ? "the expected tensor" : "the reference";
}

std::string format_score_agreement(const ScoreAgreement& scores) {
  return fmt::format("top-1 agreement {}, KL divergence {:.2g}, centred error {}", format_fraction(scores.top1),
                     scores.kl_divergence, format_percent(scores.centred_error));
}

std::string format_rounding_evidence(const Report& report) {
  double required_tolerance = 0;
  int64_t element_count = 0;
  int64_t mismatch_count = 0;
  for (const TensorComparison& output : report.outputs) {
    required_tolerance = std::max(required_tolerance, output.needed_tolerance.value_or(0));
    element_count += output.statistics.count;
    mismatch_count += output.statistics.count - output.statistics.matching;
  }
  if (report.verdict != Verdict::rounding || !std::isnormal(required_tolerance)) return {};
  std::string text;
  if (report.checked_nodes > 0 && !is_simulated(report))
    text = "Every checked node is within its rounding error bound. ";
  if (mismatch_count > 0) {
    const Tolerance& tolerance = report.outputs.front().statistics.tolerance;
    text += fmt::format("{} of {} {} outside rtol {:g}, atol {:g}. ", format_integer(mismatch_count),
                        format_count(element_count, "element"), mismatch_count == 1 ? "is" : "are", tolerance.rtol,
                        tolerance.atol);
  }
  text += fmt::format("Every element matches at rtol = atol = {:.2g}.", round_up_tolerance(required_tolerance));
  return text;
}

std::vector<std::string> format_headline(const Report& report) {
  constexpr std::string_view kIdenticalMessages[] = {
      "the outputs are bitwise equal", "the outputs equal their exact values", "the tensors are bitwise equal"};
  const std::optional<LogitSummary> logits = summarise_logits(report);
  const TensorComparison* worst = find_headline_output(report, logits);
  std::vector<std::string> lines;
  if (report.verdict == Verdict::identical) {
    lines.emplace_back(kIdenticalMessages[static_cast<size_t>(report.command)]);
  } else if (report.command == Command::compare && report.verdict == Verdict::defect &&
             (worst == nullptr || worst->statistics.unequal_nonfinite == 0)) {
    lines.emplace_back("the shapes differ");
  } else if (worst == nullptr) {
    lines.push_back(fmt::format("no {} could be compared", report.command == Command::compare ? "tensors" : "outputs"));
  } else {
    lines.push_back(format_output_difference(report, *worst));
    if (const double whole_error = worst->statistics.relative_error;
        !counts_mismatches(*worst) && worst->statistics.unequal_nonfinite == 0 &&
        format_percent(get_reported_error(*worst)) != format_percent(whole_error)) {
      lines.push_back(fmt::format("measured without its large elements or common offset; {} with them",
                                  format_percent(whole_error)));
    }
    if (worst->scores && worst->statistics.unequal_nonfinite == 0 && worst->statistics.relative_error > 0) {
      if (logits && !worst->positions.empty()) {
        append(lines, format_logit_summary(*logits));
      } else {
        lines.push_back(format_score_agreement(*worst->scores));
      }
    }
  }
  constexpr double kMinReportedModelError = 1e-4;  // omits the rounding error of float32
  if (report.command == Command::check && report.model_error && *report.model_error > kMinReportedModelError) {
    const double model_error = *report.model_error;
    lines.push_back(fmt::format("the model's own rounding or quantisation error is {}, independent of {}",
                                std::isfinite(model_error) ? format_percent(model_error) : "not finite",
                                report.candidate.runtime));
  }
  if (are_all_findings_accepted(report)) {
    lines.emplace_back(get_pass_status(report) == PassStatus::passed
                           ? "every finding is accepted, so the run passes"
                           : "every finding is accepted, but the run does not pass");
  }
  return lines;
}

std::string format_finding_title(const Finding& finding, std::string_view separator) {
  std::string title = finding.op_type;
  if (!finding.place.nodes.empty())
    title += (title.empty() ? "" : " ") + format_quoted_names({&finding.place.nodes[0], 1});
  if (finding.in_reference) title += " in the reference";
  std::vector<std::string> location_parts;
  if (!finding.place.scope.empty()) location_parts.push_back(finding.place.scope);
  if (!finding.place.line.empty()) location_parts.push_back(finding.place.line);
  if (!finding.repeats.empty())
    location_parts.push_back("and " + format_count(std::ssize(finding.repeats), "more location"));
  return location_parts.empty() ? title : fmt::format("{}{}{}", title, separator, join_strings(location_parts, ", "));
}

std::vector<std::string> format_finding_explanation(const Report& report, const Finding& finding) {
  const std::span<const std::string> nodes = finding.place.nodes;
  std::vector<std::string> other_nodes;
  for (size_t index = 1; index < nodes.size(); ++index) other_nodes.push_back(format_quoted_names({&nodes[index], 1}));
  std::vector<std::string> lines = {
      finding.summary, finding.evidence,
      nodes.size() > 1 ? fmt::format("Also involved: {}.", join_strings(other_nodes, ", ")) : "",
      format_isolated_error(report, finding), finding.accepted ? "Accepted: " + *finding.accepted : ""};
  std::erase(lines, "");
  return lines;
}

std::vector<std::pair<std::string, std::string>> format_input_summaries(const Report& report) {
  constexpr size_t kMaxSampleCount = 5;
  std::vector<std::pair<std::string, std::string>> lines;
  const size_t sample_count = report.command == Command::compare ? 0 : report.samples.size();
  lines.reserve(kMaxSampleCount + 1);
  for (size_t index = 0; index < std::min(sample_count, kMaxSampleCount); ++index) {
    lines.emplace_back(sample_count == 1 ? "Inputs: " : fmt::format("Sample {}: ", index + 1),
                       format_sample_inputs(report.samples[index]));
  }
  if (sample_count > kMaxSampleCount)
    lines.emplace_back("", fmt::format("... and {} more", sample_count - kMaxSampleCount));
  return lines;
}

std::string format_coverage_summary(const Report& report) {
  const int64_t node_count = report.checked_nodes + report.unchecked_nodes;
  std::vector<std::string> parts;
  if (report.command != Command::check && (node_count == 0 || report.computed_tensors > 0)) {
    parts.push_back(fmt::format("{} of {} paired.", format_integer(report.paired_tensors),
                                format_count(report.computed_tensors, "tensor")));
  }
  if (node_count > 0) {
    parts.push_back(
        fmt::format("{} of {} checked.", format_integer(report.checked_nodes), format_count(node_count, "node")));
  }
  if (report.command != Command::compare) {
    parts.insert(parts.end(), {fmt::format("Seed {}.", report.seed), format_execution_source(report)});
  }
  return join_strings(parts, kIndent);
}

}  // namespace tensorblame
