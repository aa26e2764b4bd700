// The field tables of tensorblame/ops.h.
#include "serialization/derived_values.h"
#include "serialization/enum_names.h"
#include "serialization/result_types.h"
#include "serialization/scalar_types.h"

namespace tensorblame::serialization {
namespace {

constexpr auto kCompilationStatus = make_enum_type<CompilationStatus>(kCompilationStatusNames);
constexpr auto kIsolatedRunStatus = make_enum_type<IsolatedRunStatus>(kIsolatedRunStatusNames);

constexpr Field kAccuracyDiagnosticsFields[] = {
    map_member<&AccuracyDiagnostics::detail>("detail", kDiagnostics, "The parts of the detail."),
};
constexpr auto kAccuracyDiagnostics = make_object_type<AccuracyDiagnostics>(kAccuracyDiagnosticsFields);

std::optional<std::string> get_first_node(const OperatorSignature& signature) {
  const std::vector<std::string>& nodes = signature.location.nodes;
  return nodes.empty() ? std::nullopt : std::optional(nodes.front());
}

void set_first_node(OperatorSignature& signature, const std::optional<std::string>& node) {
  if (node) signature.location.nodes.push_back(*node);
}

constexpr auto kAccuracy = &OperatorSignature::accuracy;

constexpr Field kSignatureFields[] = {
    map_getter<format_signature>("signature", kString, "The arguments, separated by commas."),
    map_member<&OperatorSignature::arguments>("arguments", kStrings, "The type, name and value of each argument."),
    map_member<&OperatorSignature::node_count>("count", kInt64, "The number of nodes with this signature."),
    map_property<get_first_node, set_first_node>("node", kOptionalOf<kString>,
                                                 "The first such node; null for a table row."),
    map_member<&OperatorSignature::location, &Place::scope>("scope", kString, "The node's module path, or empty."),
    map_member<&OperatorSignature::location, &Place::line>("line", kString, "The node's source line, or empty."),
    map_member<&OperatorSignature::compilation_status>("status", kCompilationStatus,
                                                       "The status after the runtime compiled the whole model."),
    map_member<&OperatorSignature::isolated_status>("isolated", kIsolatedRunStatus,
                                                    "The execution status in isolation."),
    map_member<kAccuracy, &AccuracyResult::pcc>("pcc", kOptionalNumber, "The Pearson correlation coefficient."),
    map_member<&OperatorSignature::host_copy_count>("host_copies", kOptionalOf<kInt64>,
                                                    "The number of copies to the host, if reported."),
    map_member<kAccuracy, &AccuracyResult::error>(
        "error", kOptionalNumber, "The relative error; for integers, the fraction of unequal elements."),
    map_member<kAccuracy, &AccuracyResult::max_abs_diff>("max_abs_diff", kOptionalNumber,
                                                         "The maximum absolute difference."),
    map_member<kAccuracy, &AccuracyResult::verdict>("verdict", kVerdict, "The result for this signature."),
    map_member<kAccuracy, &AccuracyResult::detail>("detail", kString,
                                                   "A failure, an anomaly or a skipped check; otherwise empty."),
    map_member<&OperatorSignature::failure_number>("failure", kOptionalOf<kInt64>,
                                                   "The 1-based number of the failure."),
    map_diagnostics<kAccuracy, &AccuracyResult::diagnostics>(kAccuracyDiagnostics),
};
constexpr auto kSignature = make_object_type<OperatorSignature>(
    kSignatureFields, "variation", "One combination of shapes, types and scalar arguments.");

constexpr Type<std::string_view> kCompletionLabel = {
    {.write = write_string_view, .schema = R"({"enum": ["all", "some", "none"]})"}};

int64_t count_signatures(const OperatorSummary& summary) { return std::ssize(summary.signatures); }

constexpr Field kOperatorSummaryFields[] = {
    map_member<&OperatorSummary::op_type>("op_type", kString, "The operator type."),
    map_member<&OperatorSummary::verdict>("verdict", kVerdict, "The result for all variations."),
    map_getter<count_signatures>("input_variations", kInt64, "The number of variations."),
    map_member<&OperatorSummary::converted_count>("converted", kInt64, "The number of converted variations."),
    map_member<&OperatorSummary::removed_count>("removed", kInt64, "The number of removed variations."),
    map_member<&OperatorSummary::fallback_count>("fallback", kInt64, "The number of variations that fell back."),
    map_getter<get_completion_label>("completed", kCompletionLabel, "How many variations are converted or removed."),
    map_member<&OperatorSummary::score>("score", kNumber, "The fraction that are converted or removed."),
    map_member<&OperatorSummary::signatures>("variations", kArrayOf<kSignature>, "The distinct signatures."),
};
constexpr auto kOperatorSummary = make_object_type<OperatorSummary>(kOperatorSummaryFields, "operator");

constexpr Field kOpsDiagnosticsFields[] = {
    map_member<&OpsDiagnostics::notes>("notes", kDiagnostics, "One for each note."),
    map_member<&OpsDiagnostics::unchecked>("unchecked", kDiagnostics, "One for each skipped check."),
};
constexpr auto kOpsDiagnostics = make_object_type<OpsDiagnostics>(kOpsDiagnosticsFields);

constexpr std::string_view kOperandSourceNames[] = {"real", "random"};
constexpr auto kOperandSource = make_enum_type<bool>(kOperandSourceNames);

constexpr std::string_view kOpsCommandName[] = {"ops"};
constexpr auto kOpsCommand = make_enum_type<Constant>(kOpsCommandName);

bool has_no_runtime(const OpsReport& report) { return report.source.runtime.empty(); }

constexpr Field kOpsReportFields[] = {
    kSchemaVersionField,
    map_constant("command", kOpsCommand, "The command that wrote the report."),
    map_member<&OpsReport::verdict>("verdict", kVerdict, "The overall result."),
    map_getter<has_no_runtime>("simulated", kBoolean, "Whether all values come from simulation."),
    map_member<&OpsReport::source>("source", kModelWithRuntime, "The model or the table."),
    map_member<&OpsReport::dtype>("dtype", kString, "The type of tensors whose signature specifies none."),
    map_member<&OpsReport::random_inputs>("operands", kOperandSource, "Real activations, or random values."),
    map_member<&OpsReport::seed>("seed", kUint64, "The seed of the generated inputs."),
    map_member<&OpsReport::notes>("notes", kStrings, "Remarks that do not affect the verdict."),
    map_member<&OpsReport::unchecked>("unchecked", kStrings, "Skipped checks that no variation reports."),
    map_diagnostics<&OpsReport::diagnostics>(kOpsDiagnostics),
    map_member<&OpsReport::operators>("operators", kArrayOf<kOperatorSummary>, "Sorted by `op_type`."),
};

}  // namespace

constexpr Type<OpsReport> kOpsReport = make_object_type<OpsReport>(kOpsReportFields, "ops", "The report of ops.");

}  // namespace tensorblame::serialization
