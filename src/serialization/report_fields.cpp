// The field tables of tensorblame/report.h.
#include <nlohmann/json.hpp>

#include "analysis/core/logit_agreement.h"
#include "serialization/derived_values.h"
#include "serialization/enum_names.h"
#include "serialization/result_types.h"
#include "serialization/scalar_types.h"

namespace tensorblame::serialization {
namespace {

constexpr Field kModelFields[] = {
    map_member<&ModelDescription::path>("path", kString, "The file's path."),
    map_member<&ModelDescription::format>("format", kString, "The file's format."),
    map_member<&ModelDescription::nodes>("nodes", kInt64, "The number of nodes."),
};

constexpr Field kModelWithRuntimeFields[] = {
    kModelFields[0],
    kModelFields[1],
    kModelFields[2],
    map_member<&ModelDescription::runtime>("runtime", kStringOrNull, "Null if the values are simulated.",
                                           kMayBeMissing),
};

constexpr Field kInputFields[] = {
    map_member<&InputDescription::name>("name", kString, "The input's name."),
    map_member<&InputDescription::dtype>("dtype", kString, "The element type."),
    map_member<&InputDescription::shape>("shape", kShape, "The shape."),
    map_member<&InputDescription::source>("source", kString, "A file path, or a description of the generator."),
};
constexpr auto kInput = make_object_type<InputDescription>(kInputFields, "input");

constexpr Field kSampleFields[] = {
    map_member<&SampleDescription::inputs>("inputs", kArrayOf<kInput>, "One entry for each model input."),
};

constexpr Field kGateFields[] = {
    map_member<&Gate::rtol>("rtol", kOptionalNumber, "The value of --rtol."),
    map_member<&Gate::atol>("atol", kOptionalNumber, "The value of --atol."),
    map_member<&Gate::min_pcc>("min_pcc", kOptionalNumber, "The minimum Pearson correlation coefficient."),
};

constexpr Field kPlaceFields[] = {
    map_member<&Place::nodes>("nodes", kStrings, "The minimal set of nodes, most relevant first."),
    map_member<&Place::reference_nodes>("reference_nodes", kStrings, "The corresponding nodes of the reference."),
    map_member<&Place::scope>("scope", kString, "The module path, or empty."),
    map_member<&Place::line>("line", kString, "The Python source line, or empty.", kMayBeMissing),
};
constexpr auto kPlace = make_object_type<Place>(kPlaceFields, "location");

constexpr Field kFindingDiagnosticsFields[] = {
    map_member<&FindingDiagnostics::summary>("summary", kDiagnostics, "The first one has the finding's code."),
    map_member<&FindingDiagnostics::evidence>("evidence", kDiagnostics, "The measurements."),
};
constexpr auto kFindingDiagnostics = make_object_type<FindingDiagnostics>(kFindingDiagnosticsFields);

constexpr auto kCause = make_enum_type<Cause>(kCauseNames);

std::optional<Cause> get_cause(const Finding& finding) { return finding.cause; }
void set_cause(Finding& finding, std::optional<Cause> cause) { finding.cause = cause.value_or(Cause::graph); }

std::string get_code(const Finding& finding) {
  return finding.diagnostics.summary.empty() ? "" : finding.diagnostics.summary.front().code;
}

bool is_empty_neighbourhood(const Neighbourhood& nodes) { return nodes.reference.empty() && nodes.candidate.empty(); }

constexpr Field kLogitSummaryFields[] = {
    map_member<&LogitSummary::output_indices>("outputs", kArrayOf<kInt64>,
                                              "Indices into `outputs`, one for each step."),
    map_member<&LogitSummary::position_count>("positions", kInt64, "The number of positions in those outputs."),
    map_member<&LogitSummary::top1>("top1", kNumber, "The fraction of positions with the same argmax."),
    map_member<&LogitSummary::kl_divergence>("kl_divergence", kNumber, "Of the softmaxes; the mean over positions."),
    map_member<&LogitSummary::first_divergent_position>("first_divergent_position", kOptionalOf<kInt64>,
                                                        "The first position that differs by more than rounding."),
};
constexpr auto kLogitSummary = make_object_type<LogitSummary>(kLogitSummaryFields, "logit_summary");

constexpr Field kFindingFields[] = {
    map_property<get_cause, set_cause>("cause", kOptionalOf<kCause>, "Null for compare, which has no model."),
    map_getter<get_code>("code", kStringOrNull, "The code of the first summary diagnostic, if any.",
                         kAddedAfterRelease),
    map_member<&Finding::op_type>("op_type", kString, "The operator type of the first node."),
    map_member<&Finding::summary>("summary", kString, "A description of the difference."),
    map_member<&Finding::evidence>("evidence", kString, "The measurements at the node."),
    map_member<&Finding::damage>("damage", kNumber, "The relative output error with only this fault."),
    map_member<&Finding::in_reference>("in_reference", kBoolean, "Whether `nodes` are nodes of the reference."),
    map_member<&Finding::sample>("sample", kInt32, "The first index into `samples` that reproduces it."),
    inline_member<&Finding::place>(kPlace),
    map_member<&Finding::repeats>("repeats", kArrayOf<kPlace>, "Other locations with the same fault."),
    map_member<&Finding::accepted>("accepted", kOptionalOf<kString>,
                                   "The reason in the accept list, if an entry matches.", kMayBeMissing),
    map_member<&Finding::map>("error_map", kOptionalOf<kErrorMap>, "Of the output of `nodes`, with a profile.",
                              kMayBeMissing),
    map_member<&Finding::neighbourhood>("neighbourhood", kNullIf<kNeighbourhood, is_empty_neighbourhood>,
                                        "The surrounding nodes, with a profile.", kMayBeMissing),
    map_diagnostics<&Finding::diagnostics>(kFindingDiagnostics),
};

constexpr Field kErrorShareFields[] = {
    map_member<&ErrorShare::op_type>("op_type", kString, "An operator type, or weights."),
    map_member<&ErrorShare::share>("share", kNumber, "The fraction of the squared rounding error."),
};
constexpr auto kErrorShare = make_object_type<ErrorShare>(kErrorShareFields, "error_share");

constexpr Field kLayerShareFields[] = {
    map_member<&LayerShare::node>("node", kString, "The quantised node."),
    map_member<&LayerShare::op_type>("op_type", kString, "The node's operator type."),
    map_member<&LayerShare::share>("share", kNumber, "The fraction of the squared error."),
    map_member<&LayerShare::error>("error", kNumber, "The output error with only this layer quantised.", kMayBeMissing),
    map_member<&LayerShare::weights>("weights", kStrings, "The compressed weights that it reads.", kMayBeMissing),
};
constexpr auto kLayerShare = make_object_type<LayerShare>(kLayerShareFields, "layer_share");

constexpr Field kHeadroomFields[] = {
    map_member<&Headroom::node>("node", kString, "The node's name."),
    map_member<&Headroom::op_type>("op_type", kString, "The node's operator type."),
    map_member<&Headroom::dtype>("dtype", kString, "The floating-point format."),
    map_member<&Headroom::inner>("inner", kStringOrNull, "An intermediate value, or null for the node's output."),
    map_member<&Headroom::largest>("largest", kNumber, "The maximum finite magnitude, before rounding."),
    map_member<&Headroom::headroom>("headroom", kNumber, "The format's maximum value divided by `largest`."),
    map_member<&Headroom::overflowed>("overflowed", kInt64, "The number of elements that overflowed."),
    map_member<&Headroom::underflowed>("underflowed", kInt64, "The number of elements that underflowed."),
};
constexpr auto kHeadroom = make_object_type<Headroom>(kHeadroomFields, "headroom");

constexpr Field kReportDiagnosticsFields[] = {
    map_member<&ReportDiagnostics::notes>("notes", kDiagnostics, "One for each note."),
    map_member<&ReportDiagnostics::unchecked>("unchecked", kDiagnostics, "One for each skipped check."),
    map_member<&ReportDiagnostics::gate_failures>("gate_failures", kDiagnostics, "One for each gate failure."),
    map_member<&ReportDiagnostics::stale_acceptances>("stale_acceptances", kDiagnostics,
                                                      "One for each unused accept list entry."),
};
constexpr auto kReportDiagnostics = make_object_type<ReportDiagnostics>(kReportDiagnosticsFields);

constexpr auto kCommand = make_enum_type<Command>(kCommandNames);

std::optional<ModelDescription> get_reference(const Report& report) {
  return report.command == Command::check ? std::nullopt : std::optional(report.reference);
}

void set_reference(Report& report, const std::optional<ModelDescription>& reference) {
  if (reference) report.reference = *reference;
}

constexpr Field kReportFields[] = {
    kSchemaVersionField,
    map_member<&Report::command>("command", kCommand, "The command that wrote the report."),
    map_member<&Report::verdict>("verdict", kVerdict, "The overall result."),
    map_getter<is_simulated>("simulated", kBoolean, "Whether all values come from simulation."),
    map_getter<summarise_logits>("logits", kOptionalOf<kLogitSummary>, "For a language model: the worst sample.",
                                 kAddedAfterRelease),
    map_property<get_reference, set_reference>("reference", kOptionalOf<kModelWithRuntime>, "Null for check."),
    map_member<&Report::candidate>("candidate", kModelWithRuntime, "The model under test."),
    map_member<&Report::findings>("findings", kArrayOf<kFinding>, "Most important first."),
    map_member<&Report::notes>("notes", kStrings, "Differences that do not affect the verdict."),
    map_member<&Report::unchecked>("unchecked", kStrings, "Skipped checks, with reasons."),
    map_member<&Report::error_shares>("error_shares", kArrayOf<kErrorShare>, "Largest first, for a rounding verdict."),
    map_member<&Report::layer_shares>("layer_shares", kArrayOf<kLayerShare>, "Largest first, for a quantised model."),
    map_member<&Report::model_error>("model_error", kOptionalNumber,
                                     "For check: the error inherent in the model's declared types."),
    map_member<&Report::gate>("gate", kGate, "The user's tolerances."),
    map_member<&Report::gate_failures>("gate_failures", kStrings, "The violations of `gate`."),
    map_member<&Report::stale_acceptances>("stale_acceptances", kStrings, "Accept list entries that match no finding.",
                                           kMayBeMissing),
    map_diagnostics<&Report::diagnostics>(kReportDiagnostics),
    map_member<&Report::paired_tensors>("paired_tensors", kInt64, "The number of activations with a match."),
    map_member<&Report::computed_tensors>("computed_tensors", kInt64, "The number of the candidate's activations."),
    map_member<&Report::checked_nodes>("checked_nodes", kInt64, "The number of executed nodes that were verified."),
    map_member<&Report::unchecked_nodes>("unchecked_nodes", kInt64, "The number of other executed nodes."),
    map_member<&Report::seed>("seed", kUint64, "The seed of the generated inputs."),
    map_member<&Report::samples>("samples", kArrayOf<kSample>, "The input samples."),
    map_member<&Report::outputs>("outputs", kArrayOf<kTensorComparison>, "The compared outputs."),
    map_member<&Report::tensors>("tensors", kArrayOf<kTensorComparison>, "The tensors that the user selected."),
    map_member<&Report::headroom>("headroom", kArrayOf<kHeadroom>, "Ascending, for types narrower than float32.",
                                  kMayBeMissing),
    map_member<&Report::profile_sample>("profile_sample", kInt32, "The index of the sample of `profile`.",
                                        kMayBeMissing),
    map_member<&Report::profile>("profile", kArrayOf<kProfilePoint>, "In topological order; empty unless requested.",
                                 kMayBeMissing | kOneElementPerLine),
};

// `compare` has no model, so it cannot determine a cause.
void clear_unknown_causes(const void* report, Json& json) {
  if (static_cast<const Report*>(report)->command != Command::compare) return;
  for (Json& finding : json["findings"]) finding["cause"] = nullptr;
}

}  // namespace

constexpr Type<Verdict> kVerdict = make_enum_type<Verdict>(kVerdictNames, "verdict");
constexpr Type<ModelDescription> kModel = make_object_type<ModelDescription>(kModelFields, "model");
constexpr Type<ModelDescription> kModelWithRuntime = make_object_type<ModelDescription>(
    kModelWithRuntimeFields, "side", "A model, and the runtime or trace that produced its values.");
constexpr Type<SampleDescription> kSample = make_object_type<SampleDescription>(kSampleFields, "sample");
constexpr Type<Gate> kGate = make_object_type<Gate>(kGateFields, "gate");
constexpr Type<Finding> kFinding = make_object_type<Finding>(kFindingFields, "finding");
constexpr Type<Report> kReport =
    make_object_type<Report>(kReportFields, "diff", "The report of diff, check and compare.", clear_unknown_causes);

}  // namespace tensorblame::serialization
