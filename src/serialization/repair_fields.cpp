// The field tables of tensorblame/repair.h.
#include "serialization/enum_names.h"
#include "serialization/result_types.h"
#include "serialization/scalar_types.h"

namespace tensorblame::serialization {
namespace {

constexpr Field kNodeLabelFields[] = {
    map_member<&NodeLabel::name>("name", kString, "The node's name."),
    map_member<&NodeLabel::op_type>("op_type", kString, "The node's operator type."),
    map_member<&NodeLabel::scope>("scope", kString, "The node's module path, or empty."),
};
constexpr auto kNodeLabel = make_object_type<NodeLabel>(kNodeLabelFields, "node_label");

constexpr Field kReasonDiagnosticsFields[] = {
    map_member<&ReasonDiagnostics::reason>("reason", kDiagnostics, "The parts of the reason."),
};
constexpr auto kReasonDiagnostics = make_object_type<ReasonDiagnostics>(kReasonDiagnosticsFields);

bool is_unmeasured(double error) { return !(error > 0); }

constexpr Field kRegionFields[] = {
    map_member<&HighPrecisionRegion::nodes>("nodes", kArrayOf<kNodeLabel>, "Connected nodes.", kNonEmpty),
    map_member<&HighPrecisionRegion::reason>("reason", kString, "The measurement that justifies the region."),
    map_member<&HighPrecisionRegion::error_if_removed>("error_without", kNullIf<kNumber, is_unmeasured>,
                                                       "The output error without this region, if measured."),
    map_diagnostics<&HighPrecisionRegion::diagnostics>(kReasonDiagnostics),
};
constexpr auto kRegion = make_object_type<HighPrecisionRegion>(kRegionFields, "region");

constexpr Field kExcludedNodesFields[] = {
    map_member<&ExcludedNodes::reason>("reason", kString, "Why the nodes cannot be converted."),
    map_member<&ExcludedNodes::nodes>("nodes", kArrayOf<kNodeLabel>, "The nodes, which stay in float32."),
    map_diagnostics<&ExcludedNodes::diagnostics>(kReasonDiagnostics),
};
constexpr auto kExcludedNodes = make_object_type<ExcludedNodes>(kExcludedNodesFields, "excluded_nodes");

constexpr Field kRepairedOutputFields[] = {
    map_member<&RepairedOutput::name>("name", kString, "The output's name."),
    map_member<&RepairedOutput::budget>("budget", kNumber, "The maximum permitted relative error."),
    map_member<&RepairedOutput::error_before>("before", kNumber, "The relative error with no high-precision nodes."),
    map_member<&RepairedOutput::error_after>("after", kNumber, "The relative error with all regions."),
};
constexpr auto kRepairedOutput = make_object_type<RepairedOutput>(kRepairedOutputFields, "repaired_output");

constexpr Field kFixDiagnosticsFields[] = {
    map_member<&FixDiagnostics::notes>("notes", kDiagnostics, "One for each note."),
};
constexpr auto kFixDiagnostics = make_object_type<FixDiagnostics>(kFixDiagnosticsFields);

constexpr auto kFixOutcome = make_enum_type<FixReport::Outcome>(kFixOutcomeNames);
constexpr std::string_view kFixCommandName[] = {"fix"};
constexpr auto kFixCommand = make_enum_type<Constant>(kFixCommandName);

constexpr Field kFixReportFields[] = {
    kSchemaVersionField,
    map_constant("command", kFixCommand, "The command that wrote the report."),
    map_member<&FixReport::outcome>("outcome", kFixOutcome,
                                    "The overall result; unharmed means already within budget."),
    map_member<&FixReport::model>("model", kModel, "The input model."),
    map_member<&FixReport::reference>("reference", kOptionalOf<kModel>, "The model of --reference."),
    map_member<&FixReport::precision>("precision", kString, "The precision of the nodes outside `regions`."),
    map_member<&FixReport::output_path>("output", kStringOrNull, "The written file, if any."),
    map_member<&FixReport::is_verified>("verified", kBoolean, "Whether `output` was reloaded and run."),
    map_member<&FixReport::outputs>("outputs", kArrayOf<kRepairedOutput>, "Maxima over all samples.", kNonEmpty),
    map_member<&FixReport::corrected_findings>("corrected", kArrayOf<kFinding>,
                                               "The defects whose attributes or constants were replaced.",
                                               kAddedAfterRelease),
    map_member<&FixReport::regions>("regions", kArrayOf<kRegion>, "The high-precision regions."),
    map_member<&FixReport::excluded_nodes>("left", kArrayOf<kExcludedNodes>, "The nodes excluded from conversion."),
    map_member<&FixReport::notes>("notes", kStrings, "Remarks that do not affect the outcome."),
    map_diagnostics<&FixReport::diagnostics>(kFixDiagnostics),
    map_member<&FixReport::run_count>("runs", kInt64, "The number of full and partial model executions."),
    map_member<&FixReport::seed>("seed", kUint64, "The seed of the generated inputs."),
    map_member<&FixReport::samples>("samples", kArrayOf<kSample>, "The input samples."),
};

constexpr Field kRewriteMatchFields[] = {
    map_member<&RewriteMatch::nodes>("nodes", kArrayOf<kNodeLabel>, "The matched nodes, outermost first.", kNonEmpty),
    map_member<&RewriteMatch::parent_name>("inside", kString,
                                           "The enclosing function or node; empty in the main graph."),
};
constexpr auto kRewriteMatch = make_object_type<RewriteMatch>(kRewriteMatchFields, "rewrite_match");

constexpr Field kAppliedRuleFields[] = {
    map_member<&AppliedRule::text>("rule", kString, "The rule's text."),
    map_member<&AppliedRule::matches>("places", kArrayOf<kRewriteMatch>, "The rule's matches."),
};
constexpr auto kAppliedRule = make_object_type<AppliedRule>(kAppliedRuleFields, "rule");

constexpr std::string_view kRewriteCommandName[] = {"rewrite"};
constexpr auto kRewriteCommand = make_enum_type<Constant>(kRewriteCommandName);

constexpr Field kRewriteReportFields[] = {
    kSchemaVersionField,
    map_constant("command", kRewriteCommand, "The command that wrote the report."),
    map_member<&RewriteReport::model>("model", kString, "The input model's path."),
    map_member<&RewriteReport::output_path>("output", kStringOrNull, "The written file; null if no rule matched."),
    map_member<&RewriteReport::rules>("rules", kArrayOf<kAppliedRule>, "The rules and their matches."),
    map_member<&RewriteReport::diff>("diff", kOptionalOf<kReport>, "Compares the rewritten model with the original."),
};

}  // namespace

constexpr Type<FixReport> kFixReport = make_object_type<FixReport>(kFixReportFields, "fix", "The report of fix.");
constexpr Type<RewriteReport> kRewriteReport =
    make_object_type<RewriteReport>(kRewriteReportFields, "rewrite", "The report of rewrite.");

}  // namespace tensorblame::serialization
