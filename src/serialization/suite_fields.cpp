// The field tables of tensorblame/suite.h.
#include <map>
#include <nlohmann/json.hpp>

#include "serialization/derived_values.h"
#include "serialization/enum_names.h"
#include "serialization/result_types.h"
#include "serialization/scalar_types.h"
#include "support/fail.h"

namespace tensorblame::serialization {
namespace {

constexpr Type<std::string_view> kMatchClass = {
    {.write = write_string_view, .schema = R"({"enum": ["exact", "near_miss", "gross_mismatch"]})"}};

constexpr Field kElementMatchCountsFields[] = {
    map_getter<get_match_class>("class", kMatchClass, "All, at least 99%, or less than 99% of elements match."),
    map_member<&ElementMatchCounts::matching_count>("matching", kInt64, "The number of elements within tolerance."),
    map_member<&ElementMatchCounts::total_count>("count", kInt64, "The number of elements."),
    inline_member<&ElementMatchCounts::tolerance>(kTolerance),
    map_getter<format_match_line>("line", kString, "The same data in the SHARK test suite's log format."),
};

constexpr Field kSuiteModelDiagnosticsFields[] = {
    map_member<&SuiteModelDiagnostics::unchecked>("unchecked", kDiagnostics, "One for each skipped check."),
    map_member<&SuiteModelDiagnostics::gate_failures>("gate_failures", kDiagnostics, "One for each gate failure."),
};
constexpr auto kSuiteModelDiagnostics = make_object_type<SuiteModelDiagnostics>(kSuiteModelDiagnosticsFields);

bool has_passed(const SuiteModel& model) { return model.has_passed(); }
// The reader rebuilds the group indices from the groups, so that the indices are always in range.
std::vector<int> get_group_indices(const SuiteModel& model) { return model.group_indices; }

constexpr Field kSuiteModelFields[] = {
    map_member<&SuiteModel::name>("name", kString, "The model's unique name."),
    map_member<&SuiteModel::verdict>("verdict", kVerdict, "The result for this model."),
    map_getter<has_passed>("passed", kBoolean, "Whether the verdict and the gate pass."),
    map_member<&SuiteModel::path>("path", kStringOrNull, "Null if the model appears only in a log."),
    map_getter<get_group_indices>("groups", kArrayOf<kInt32>, "Indices into the report's `groups`."),
    map_member<&SuiteModel::match_counts>("matching", kOptionalOf<kElementMatchCounts>,
                                          "Summed over outputs and samples."),
    map_member<&SuiteModel::required_tolerance>("needed_tolerance", kOptionalNumber,
                                                "The minimum rtol = atol at which every element matches."),
    map_member<&SuiteModel::findings>("findings", kArrayOf<kFinding>, "Most important first."),
    map_member<&SuiteModel::unchecked>("unchecked", kStrings, "Skipped checks, with reasons."),
    map_member<&SuiteModel::gate_failures>("gate_failures", kStrings, "The violations of the user's tolerances."),
    map_member<&SuiteModel::elapsed_seconds>("seconds", kNumber, "The elapsed time."),
    map_member<&SuiteModel::analysis_seconds>("analysis_seconds", kNumber,
                                              "The time spent loading, analysing and waiting for the runtime."),
    map_member<&SuiteModel::is_cached>("reused", kBoolean, "Whether the result is from an earlier run."),
    map_diagnostics<&SuiteModel::diagnostics>(kSuiteModelDiagnostics),
};
constexpr auto kSuiteModel = make_object_type<SuiteModel>(kSuiteModelFields, "suite_model");

// A group in its JSON form, which refers to models by name instead of by index.
struct NamedGroup {
  SuiteGroup group;
  std::string example_name;
  std::vector<std::string> model_names;
};

std::vector<NamedGroup> get_named_groups(const SuiteReport& report) {
  std::vector<NamedGroup> named_groups;
  for (const SuiteGroup& group : report.groups) {
    named_groups.push_back({group, report.models[group.example_index].name});
    for (const int index : group.model_indices) named_groups.back().model_names.push_back(report.models[index].name);
  }
  return named_groups;
}

void set_named_groups(SuiteReport& report, std::vector<NamedGroup>&& named_groups) {
  std::map<std::string_view, int> model_indices;
  for (int index = 0; index < std::ssize(report.models); ++index) model_indices[report.models[index].name] = index;
  const auto get_model_index = [&](const std::string& name) {
    const auto entry = model_indices.find(name);
    if (entry == model_indices.end()) fail("a group refers to unknown model {}", dump_json_line(name));
    return entry->second;
  };
  for (auto& [group, example_name, model_names] : named_groups) {
    group.example_index = get_model_index(example_name);
    for (const std::string& name : model_names) {
      group.model_indices.push_back(get_model_index(name));
      report.models[group.model_indices.back()].group_indices.push_back(static_cast<int>(report.groups.size()));
    }
    report.groups.push_back(std::move(group));
  }
}

std::string get_group_summary(const NamedGroup& named_group) { return format_group_summary(named_group.group); }

constexpr Field kSuiteGroupDiagnosticsFields[] = {
    map_member<&SuiteGroupDiagnostics::title>("title", kDiagnostics, "The parts of the title."),
    map_member<&SuiteGroupDiagnostics::evidence>("evidence", kDiagnostics, "One for each line of evidence."),
};
constexpr auto kSuiteGroupDiagnostics = make_object_type<SuiteGroupDiagnostics>(kSuiteGroupDiagnosticsFields);

constexpr auto kGroup = &NamedGroup::group;

constexpr Field kSuiteGroupFields[] = {
    map_getter<get_group_summary>("summary", kString, "The title and the number of models."),
    map_member<kGroup, &SuiteGroup::title>("title", kString, "The common cause."),
    map_member<kGroup, &SuiteGroup::kind>("kind", kFailureKind, "The failure category."),
    map_member<kGroup, &SuiteGroup::op_type>("op_type", kStringOrNull, "Null unless the cause is a single operator."),
    map_member<kGroup, &SuiteGroup::conditions>("conditions", kStrings,
                                                "Features that failing nodes have and passing nodes lack."),
    map_member<kGroup, &SuiteGroup::evidence>("evidence", kStrings, "The evidence for the cause."),
    map_member<kGroup, &SuiteGroup::required_tolerance>("needed_tolerance", kOptionalNumber,
                                                        "For rounding: the maximum over the models."),
    map_member<&NamedGroup::example_name>("example", kString, "The model with the smallest reproducer."),
    map_member<kGroup, &SuiteGroup::reproducer_directory>("reproducer", kStringOrNull, "The reproducer's directory."),
    map_member<&NamedGroup::model_names>("models", kStrings, "The names of the models."),
    map_diagnostics<kGroup, &SuiteGroup::diagnostics>(kSuiteGroupDiagnostics),
};
constexpr auto kSuiteGroup =
    make_object_type<NamedGroup>(kSuiteGroupFields, "suite_group", "The models that fail with the same cause.");

constexpr auto kSuiteChangeKind = make_enum_type<SuiteChange::Kind>(kSuiteChangeKindNames);

constexpr Field kSuiteChangeFields[] = {
    map_member<&SuiteChange::name>("name", kString, "The model's name."),
    map_member<&SuiteChange::kind>("kind", kSuiteChangeKind, "The kind of change."),
    map_member<&SuiteChange::previous_status>("before", kString, "The status in the baseline."),
    map_member<&SuiteChange::current_status>("after", kString, "The current status."),
};
constexpr auto kSuiteChange = make_object_type<SuiteChange>(kSuiteChangeFields, "suite_change");

constexpr Field kSuiteDiagnosticsFields[] = {
    map_member<&SuiteDiagnostics::notes>("notes", kDiagnostics, "One for each note."),
};
constexpr auto kSuiteDiagnostics = make_object_type<SuiteDiagnostics>(kSuiteDiagnosticsFields);

constexpr std::string_view kSuiteCommandName[] = {"suite"};
constexpr auto kSuiteCommand = make_enum_type<Constant>(kSuiteCommandName);

constexpr Field kSuiteReportFields[] = {
    kSchemaVersionField,
    map_constant("command", kSuiteCommand, "The command that wrote the report."),
    map_member<&SuiteReport::verdict>("verdict", kVerdict, "The most severe verdict among `models`."),
    map_member<&SuiteReport::runtimes>("runtimes", kStrings, "The runtimes that produced the values."),
    map_member<&SuiteReport::notes>("notes", kStrings, "Remarks on the whole suite."),
    map_diagnostics<&SuiteReport::diagnostics>(kSuiteDiagnostics),
    map_member<&SuiteReport::baseline_path>("baseline", kStringOrNull, "The baseline report, if any."),
    map_member<&SuiteReport::changes>("changes", kArrayOf<kSuiteChange>, "The changes since the baseline."),
    map_property<get_named_groups, set_named_groups>("groups", kArrayOf<kSuiteGroup>, "Largest first.", kReadLast),
    map_member<&SuiteReport::models>("models", kArrayOf<kSuiteModel>, "Sorted by name.", kOneElementPerLine),
};

}  // namespace

constexpr Type<FailureKind> kFailureKind = make_enum_type<FailureKind>(kFailureKindNames);
constexpr Type<ElementMatchCounts> kElementMatchCounts =
    make_object_type<ElementMatchCounts>(kElementMatchCountsFields, "match_counts");
constexpr Type<SuiteReport> kSuiteReport =
    make_object_type<SuiteReport>(kSuiteReportFields, "suite", "The report of suite.");

}  // namespace tensorblame::serialization
